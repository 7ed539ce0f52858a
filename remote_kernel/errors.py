"""Every error of ours, sorted by what the user must do.

SandboxError
├── UsageError              the cell, option or setting is wrong
├── WalletError             there is no wallet, or it cannot be opened
├── RefusedError            we declined to pay
│   ├── CapError            a spending cap is in the way
│   ├── QuoteError          the provider's terms are outside the policy
│   └── TooLargeError       the provider cannot take this much
├── ProviderError           the provider did not do the job
│   ├── ProviderDownError       it could not be reached
│   ├── PaymentError            it did not accept the payment
│   ├── UnexpectedReplyError    its reply makes no sense
│   └── UnknownOutcomeError     the call may have run, and may have been charged
└── RemoteError             the code itself failed in the sandbox
"""

import re
from typing import Any


class SandboxError(Exception):
    """`add` appends what became of the cell and of the money, as each layer comes to know it."""

    def add(self, sentence: str) -> None:
        self.args = (f"{self} {sentence}".strip(),)


class UsageError(SandboxError):
    pass


class WalletError(SandboxError):
    pass


class RefusedError(SandboxError):
    pass


class CapError(RefusedError):
    def __init__(self, message: str, cap: str = "") -> None:
        super().__init__(message)
        self.cap = cap


class QuoteError(RefusedError):
    pass


class ShortWindowError(QuoteError):
    """The provider's payment window is too short for the run. `seconds` is what would fit."""

    def __init__(self, message: str, seconds: float = 0) -> None:
        super().__init__(message)
        self.seconds = seconds


class TooLargeError(RefusedError):
    pass


class ProviderError(SandboxError):
    def __init__(self, message: str, status: int = 0, body: str = "") -> None:
        super().__init__(message)
        self.status, self.body = status, body


class ProviderDownError(ProviderError):
    pass


class PaymentError(ProviderError):
    pass


class UnexpectedReplyError(ProviderError):
    pass


class UnknownOutcomeError(ProviderError):
    pass


class RemoteError(SandboxError):
    def __init__(self, name: str, value: str = "", traceback: list[str] | None = None) -> None:
        super().__init__(f"{name}: {value}")
        self.name, self.value, self.traceback = name, value, traceback or []


class Interrupted(KeyboardInterrupt):
    """An interrupt, with what became of the cell and of the money."""

    def add(self, sentence: str) -> None:
        self.args = (f"{self} {sentence}".strip(),)


def excerpt(text: str | bytes, length: int = 300) -> str:
    """A stranger's text, short and with nothing in it that a terminal would act on."""
    start = text[:length].decode(errors="replace") if isinstance(text, bytes) else text[:length]
    return repr(start) + ("..." if len(text) > length else "")


def expect(holder: object, **kinds: Any) -> None:
    """Check the types of attributes that a program of the user's supplied."""
    for name, kind in kinds.items():
        value = getattr(holder, name)
        if not isinstance(value, kind):
            raise UsageError(f"{name} must be {getattr(kind, '__name__', kind)}, not {type(value).__name__}.")
        if isinstance(value, str) and not value.isascii() and re.search("[\ud800-\udfff]", value):
            raise UsageError(f"{name} holds half of a character (a lone surrogate). Write it as an escape.")
