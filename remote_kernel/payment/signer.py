"""Holds the key and signs EIP-3009 authorizations for USDC on Base, and for nothing else."""

import re
import sys
from functools import cache
from typing import Any

from ..errors import WalletError
from ..model.parsing import parsing
from .protocol import CHAIN_ID, TOKEN_NAME, TOKEN_VERSION, USDC

_CURVE_ORDER = 0xFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFEBAAEDCE6AF48A03BBFD25E8CD0364141
_DOMAIN = {"name": TOKEN_NAME, "version": TOKEN_VERSION, "chainId": CHAIN_ID, "verifyingContract": USDC}
_FIELDS = {
    "from": "address",
    "to": "address",
    "value": "uint256",
    "validAfter": "uint256",
    "validBefore": "uint256",
    "nonce": "bytes32",
}
_TYPES = {"TransferWithAuthorization": [{"name": name, "type": kind} for name, kind in _FIELDS.items()]}


@cache
def accounts() -> Any:
    """eth-account's `Account`. Its import lifts the recursion limit so far that runaway code segfaults."""
    limit = sys.getrecursionlimit()
    try:
        with parsing():  # the import parses grammars, most often in the background
            from eth_account import Account
    finally:
        if limit < 100_000 <= sys.getrecursionlimit():
            sys.setrecursionlimit(limit)
    return Account


class Secret:
    """Text that tracebacks and debuggers which print local variables do not show."""

    __slots__ = ("reveal",)

    def __init__(self, text: str) -> None:
        self.reveal = lambda: text

    def __bool__(self) -> bool:
        return bool(self.reveal())


class Signer:
    def __init__(self, key: Secret, origin: str) -> None:
        if not _is_key(key):
            raise WalletError(f"{origin} is not a private key: that is 64 hexadecimal digits, with or without 0x.")
        self._account = accounts().from_key(bytes.fromhex(_digits(key)))
        self.address: str = self._account.address

    def sign(self, authorization: dict[str, str]) -> str:
        message = {
            name: int(value) if _FIELDS[name] == "uint256" else value.lower() for name, value in authorization.items()
        }
        return "0x" + bytes(self._account.sign_typed_data(_DOMAIN, _TYPES, message).signature).hex()

    def export(self) -> Secret:
        return Secret("0x" + bytes(self._account.key).hex())


def _digits(key: Secret) -> str:
    return key.reveal().strip().strip("\ufeff\"'").lower().removeprefix("0x")


def _is_key(key: Secret) -> bool:
    return bool(re.fullmatch("[0-9a-f]{64}", _digits(key))) and 0 < int(_digits(key), 16) < _CURVE_ORDER
