"""Asks a Base node for a balance, and for what became of an authorization."""

import json
import sqlite3
import time
from collections.abc import Callable
from typing import Any

from ..errors import ProviderError, excerpt
from .call import Response
from .ledger import Ledger
from .protocol import USDC

_AUTHORIZATION_STATE, _BALANCE_OF = "0xe94a0102", "0x70a08231"
_AUTHORIZATION_USED = "0x98de503528ee59b575ef0c0a2576a82497bfc029a5685b209e9ec333479b10a5"
_TRANSFER = "0xddf252ad1be2c89b69c2b068fc378daa952ba7f163c4a11628f55a4df523b3ef"
_BLOCK_SECONDS = 2
_MALFORMED = (ValueError, KeyError, TypeError, IndexError, AttributeError, RecursionError)


def _word(hexadecimal: str) -> str:
    return hexadecimal[2:].lower().rjust(64, "0")


class Chain:
    def __init__(self, post: Callable[[bytes], Response]) -> None:
        self._post = post

    def _ask(self, read: Callable[[Any], Any], method: str, *parameters: Any) -> Any:
        response = self._post(json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": parameters}).encode())
        try:
            return read(json.loads(response.body)["result"])
        except _MALFORMED as error:
            raise ProviderError(
                f"The Base node did not answer {method}: {response.broken or excerpt(response.body, 150)}. "
                "Try later, or set rpc_url to another node."
            ) from error

    def _call(self, data: str, block: str) -> int:
        return self._ask(lambda result: int(result, 16), "eth_call", {"to": USDC, "data": data}, block)

    def balance(self, address: str) -> int:
        return self._call(_BALANCE_OF + _word(address), "latest")

    def head(self) -> tuple[int, int]:
        """The latest block's number and time."""
        return self._ask(
            lambda head: (int(head["number"], 16), min(int(head["timestamp"], 16), 2**40)),
            *("eth_getBlockByNumber", "latest", False),
        )

    def reconcile(self, ledger: Ledger) -> None:
        """Close every open payment that the chain has decided."""
        payments = ledger.open_payments()
        for index, payment in enumerate(payments):
            if index % 50 == 0:  # nodes keep the state of recent blocks only
                block, now = self.head()
                lapsed_before = min(now, time.time())  # a node's word alone must not free money that can still be taken
            # Asking about the block whose time we read: "unused" is final only once that is past the expiry.
            if self._call(_AUTHORIZATION_STATE + _word(payment["payer"]) + _word(payment["nonce"]), hex(block)):
                transaction, amount = self._settlement(payment, block, now)
                ledger.mark(payment["nonce"], "settled", transaction, amount)
            elif lapsed_before >= payment["valid_before"]:
                ledger.mark(payment["nonce"], "unspent", final_amount=payment["amount"])

    def _settlement(self, payment: sqlite3.Row, block: int, now: int) -> tuple[str, int]:
        """Its transaction and amount. Not every node serves logs, and the ledger is right without them."""
        transaction = ""
        amount = payment["amount"] if payment["status"] == "settled" else payment["counted"]
        first = max(0, block - int(now - payment["time"]) // _BLOCK_SECONDS - 1000)
        search = {
            "address": USDC,
            "topics": [_AUTHORIZATION_USED, "0x" + _word(payment["payer"]), "0x" + _word(payment["nonce"])],
            "fromBlock": hex(min(first, block)),
            "toBlock": hex(min(block, first + 1900)),
        }

        def read_amount(receipt: Any) -> int:
            logs = [log for log in receipt["logs"] if log["address"].lower() == USDC.lower()]
            used = [log["topics"] for log in logs].index(search["topics"])
            values = [int(log["data"], 16) for log in logs[used:] + logs[:used] if log["topics"][0] == _TRANSFER]
            return [value for value in values if value in (payment["amount"], payment["rival"])][0]

        try:
            transaction = self._ask(lambda logs: f"0x{int(logs[0]['transactionHash'], 16):064x}", "eth_getLogs", search)
            if payment["rival"]:
                amount = self._ask(read_amount, "eth_getTransactionReceipt", transaction)
        except ProviderError:
            pass
        return transaction, amount
