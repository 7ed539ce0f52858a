"""A quote that is within the policy."""

from remote_kernel.practice.chain import TOKEN

OFFER = {
    "scheme": "exact",
    "network": "eip155:8453",
    "amount": "2000",
    "asset": TOKEN,
    "payTo": "0x" + "ab" * 20,
    "maxTimeoutSeconds": 300,
    "extra": {"name": "USD Coin", "version": "2", "assetTransferMethod": "eip3009", "paymentFlow": "authorization"},
}
QUOTE = {
    "x402Version": 2,
    "accepts": [OFFER],
    "resource": {"url": "/"},
    "extensions": {"payment-identifier": {"info": {}}},
}
