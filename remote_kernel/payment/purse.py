"""What one cell may spend, and what it did. Every payment is checked here and written down first."""

import secrets
import threading
from collections.abc import Callable
from dataclasses import dataclass

from ..console import Console
from ..errors import CapError, ProviderError, RefusedError
from ..units import dollars
from .account import Account


@dataclass
class Charge:
    amount: int
    status: str = "unknown"


class Purse:
    def __init__(self, account: Account, console: Console) -> None:
        self.account, self.console = account, console
        self.charges: dict[str, Charge] = console.charges
        self._earlier = set(self.charges)
        self._is_open = True
        self.notices: list[str] = []
        self.shared = False  # an earlier cell's call ran this one too
        self._identity = secrets.token_hex(8)
        self._held = self._approved = 0
        self._thread = threading.current_thread()

    @property
    def total(self) -> int:
        return sum(charge.amount for charge in list(self.charges.values()) if charge.status != "unspent")

    @property
    def paid(self) -> int:
        """The part of `total` that went through this purse."""
        charges = [charge for nonce, charge in list(self.charges.items()) if nonce not in self._earlier]
        return sum(charge.amount for charge in charges if charge.status != "unspent")

    @property
    def room(self) -> int:
        """What all the caps still allow this cell."""
        usage, settings = self.account.ledger.usage(self.account.session, self._identity), self.account.settings
        left = (settings.max_per_session - usage.session, settings.max_per_day - usage.day)
        return min(settings.max_per_cell - self.total, *left)

    def notice(self, text: str) -> None:
        if text and text not in self.notices:
            self.notices.append(text)

    def approve(self, amount: int) -> None:
        """The user agreed to this much more, even over the cell and session caps."""
        self._approved = max(self._approved, self.total + amount)

    def plan(self, amount: int, purpose: str, ask: bool = True) -> None:
        """Set aside the price of several calls before the first, so that none is paid for in vain."""

        def hold() -> None:
            self.account.ledger.hold(self._identity, self.account.session, amount)
            self._held = amount

        self._within_caps(amount, purpose, hold, ask)

    def record(self, provider: str, authorization: dict[str, str], reserved: bool = False) -> None:
        """Put an authorization in the ledger, before it is signed. A `reserved` one was allowed already."""
        account, nonce, amount = self.account, authorization["nonce"], int(authorization["value"])
        extra = max(0, amount - (self.charges[nonce].amount if nonce in self.charges else 0))

        def write() -> None:
            if not (self._is_open or reserved):
                raise RefusedError("The job was not sent, as the run was interrupted.")
            account.ledger.record(authorization, account.session, account.notebook, provider)
            if self._held:
                self._held = max(0, self._held - extra)
                account.ledger.hold(self._identity, account.session, self._held)
            self.charges[nonce] = Charge(amount)

        if reserved and extra <= self._held:
            self.approve(extra)
        self._within_caps(extra, f"This call to {provider}", write, ask=not reserved)

    def mark(self, nonce: str, status: str, transaction: str = "") -> None:
        self.charges[nonce].status = status
        self.account.ledger.mark(nonce, status, transaction)

    def _within_caps(self, amount: int, purpose: str, write: Callable[[], None], ask: bool) -> None:
        reconciled = False
        while True:
            try:
                self.account.reload()
                with self.account.ledger.transaction(durable=True):
                    self._check(amount, purpose)
                    return write()
            except CapError as refusal:
                if refusal.cap != "cell" and not reconciled:
                    reconciled = True
                    self._reconcile()
                    continue
                may_ask = ask and refusal.cap != "day" and threading.current_thread() is self._thread
                reason = str(refusal).partition(" To raise")[0]
                if not (may_ask and self.console.ask(f"{reason} Pay {dollars(amount)} anyway, this once?")):
                    raise
                self.approve(amount)

    def _reconcile(self) -> None:
        """Lapsed authorizations may be all that is in the way."""
        try:
            self.account.chain(self.console.tick).reconcile(self.account.ledger)
        except ProviderError:
            pass

    def _check(self, amount: int, purpose: str) -> None:
        settings = self.account.settings
        usage = self.account.ledger.usage(self.account.session, self._identity)
        caps = {"day": usage.day, "session": usage.session, "cell": self.total}
        for cap, used in caps.items():
            name = f"max_per_{cap}"
            limit, source = getattr(settings, name), settings.sources.get(name, "")
            if used + amount > limit and (cap == "day" or self.total + amount > self._approved):
                remedy = f"`sandbox-kernel config set {name} AMOUNT` (no restart needed)"
                raise CapError(
                    f"{purpose} needs {dollars(amount)}, but {dollars(used)} of the {cap} cap of {dollars(limit)} "
                    f"is used. To raise it: {f'change {source}' if source.isupper() else remedy}.",
                    cap,
                )

    def stop_paying(self) -> None:
        """Other threads may be about to pay. After this, what `statement` says stays true."""
        with self.account.ledger.lock:
            self._is_open = False

    def statement(self) -> str:
        """Whether money moved. "Nothing was charged" is said only when that is known."""
        unknown = sum(charge.amount for charge in list(self.charges.values()) if charge.status == "unknown")
        sentences = [f"{dollars(self.total - unknown)} was charged."] * (self.total > unknown)
        if unknown:
            sentences.append(
                f"{dollars(unknown)} was authorized and may have been charged; it counts against your caps "
                "until the chain decides (`%sandbox spend` asks it)."
            )
        return " ".join(sentences) or "Nothing was charged."

    def close(self) -> None:
        if self._held:
            with self.account.ledger.transaction():
                self.account.ledger.hold(self._identity, self.account.session, 0)
