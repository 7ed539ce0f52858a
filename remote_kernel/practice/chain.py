"""Play money: a USDC that exists only in memory, and the few JSON-RPC methods that the client asks of Base."""

import secrets
import threading
import time
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

TOKEN = "0x833589fCD6eDb6E08f4c7C32D4f71b54bdA02913"
_USED = "0x98de503528ee59b575ef0c0a2576a82497bfc029a5685b209e9ec333479b10a5"
_TRANSFER = "0xddf252ad1be2c89b69c2b068fc378daa952ba7f163c4a11628f55a4df523b3ef"


@dataclass(frozen=True)
class Transfer:
    payer: str
    nonce: str
    amount: int
    transaction: str


class PlayChain:
    def __init__(self) -> None:
        self.opening_balance = 1_000_000_000
        self.clock_offset = 0.0
        self.transfers: dict[tuple[str, str], Transfer] = {}
        self._paid: defaultdict[str, int] = defaultdict(int)
        self._lock = threading.Lock()

    def now(self) -> int:
        return int(time.time() + self.clock_offset)

    def balance(self, address: str) -> int:
        return self.opening_balance - self._paid[address.lower()]

    def objection(self, authorization: dict[str, str]) -> str:
        if (authorization["from"].lower(), authorization["nonce"].lower()) in self.transfers:
            return "invalid_exact_evm_nonce_already_used"
        if int(authorization["validAfter"]) >= self.now():
            return "invalid_exact_evm_payload_authorization_valid_after"
        if int(authorization["validBefore"]) < self.now() + 6:
            return "invalid_exact_evm_payload_authorization_valid_before"
        return "insufficient_funds" if self.balance(authorization["from"]) < int(authorization["value"]) else ""

    def settle(self, authorization: dict[str, str]) -> Transfer | None:
        with self._lock:
            if self.objection(authorization):
                return None
            key = (authorization["from"].lower(), authorization["nonce"].lower())
            self.transfers[key] = Transfer(*key, int(authorization["value"]), "0x" + secrets.token_hex(32))
            self._paid[key[0]] += self.transfers[key].amount
            return self.transfers[key]

    def answer(self, method: str, parameters: list[Any]) -> Any:
        if method == "eth_chainId":
            return hex(8453)
        if method == "eth_getBlockByNumber":
            return {"number": hex(self.now() // 2), "timestamp": hex(self.now())}
        if method == "eth_call":
            data = parameters[0]["data"].lower()
            address = "0x" + data[34:74]
            is_used = ("0x" + data[34:74], "0x" + data[74:]) in self.transfers
            return f"0x{self.balance(address) if data.startswith('0x70a08231') else int(is_used):064x}"
        if method == "eth_getLogs":
            _, payer, nonce = parameters[0]["topics"]
            transfer = self.transfers.get(("0x" + payer[26:], nonce))
            return [{"transactionHash": transfer.transaction}] if transfer else []
        for transfer in list(self.transfers.values()):
            if method == "eth_getTransactionReceipt" and transfer.transaction == parameters[0]:
                used = [_USED, f"0x{transfer.payer[2:]:0>64}", transfer.nonce]
                logs = [(used, "0x"), ([_TRANSFER], hex(transfer.amount))]
                return {"logs": [{"address": TOKEN, "topics": topics, "data": data} for topics, data in logs]}
        return None
