"""The BlockRun sandbox that a session has bought. Its lifetime is fixed when it is created."""

import os
import time
from dataclasses import replace

from ..errors import RefusedError, UnknownOutcomeError, UsageError
from ..payment.call import Call, Response
from ..payment.exchange import Exchange, pay
from ..payment.purse import Purse
from ..providers.blockrun import FLAT_SECONDS, MAX_LIFETIME, RATES, BlockRun
from ..units import dollars, duration

LONG_SECONDS = 1800
HOUR_SECONDS = 3900  # an hour of work, with its start and its last cell


class Lease:
    def __init__(self, provider: BlockRun, token: str) -> None:
        self.provider, self.token = provider, token
        self.sandbox_id = ""
        self.expires = 0.0
        self.lifetime = 0
        self.gpu = ""  # of the sandbox in hand
        self.chosen_gpu = ""
        self.chosen_lifetime = 0
        self.bought = 0
        self.predecessor = ""  # the token of a kernel that had this sandbox before a restart

    @property
    def left(self) -> float:
        return max(0.0, self.expires - time.time()) if self.sandbox_id and self.gpu == self.chosen_gpu else 0.0

    @property
    def is_brief(self) -> bool:
        return self.lifetime == FLAT_SECONDS and not self.chosen_lifetime

    @property
    def assured_seconds(self) -> float:
        """With less left, a cell gets a new sandbox. A GPU is too dear to leave while it can run anything."""
        return 5 if self.chosen_gpu else min(80, (self.chosen_lifetime or FLAT_SECONDS * 2) / 4)

    def drop(self) -> None:
        self.expires = 0.0

    def choose(self, gpu: str, lifetime: float | None) -> None:
        name = gpu.strip().upper()
        if name not in RATES:
            raise UsageError(f"blockrun has no GPU {gpu!r}. Choose from {', '.join(filter(None, RATES))}.")
        if name and not lifetime:
            raise UsageError("A GPU is prepaid and not refundable, so say for how long: --lifetime 20m.")
        if lifetime and not 30 <= lifetime <= MAX_LIFETIME:
            raise UsageError("--lifetime goes from 30s to 24h.")
        self.chosen_gpu, self.chosen_lifetime = name, int(lifetime or 0)

    def next_call(self, needed: float, is_heavy: bool, upload_price: int, room: int) -> Call:
        """How to create the next sandbox. The dearer it is to fill, the longer it should last."""
        lifetime = LONG_SECONDS if self.bought or is_heavy else FLAT_SECONDS
        hour, half = (self.provider.create(seconds).list_price for seconds in (HOUR_SECONDS, LONG_SECONDS))
        if upload_price > (hour - half) // 3 and hour <= room:
            lifetime = HOUR_SECONDS
        elif half > room:  # better a short sandbox than a refusal
            lifetime = FLAT_SECONDS
        lifetime = self.chosen_lifetime or min(MAX_LIFETIME, max(lifetime, int(needed) + 30))
        return self.provider.create(lifetime, self.chosen_gpu)

    def confirm_gpu(self, call: Call, purse: Purse) -> Call:
        """Show the provider's real price and ask. A GPU is never bought unasked."""
        exchange = Exchange(call, purse)
        purse.account.wallet.address()
        offer = exchange.quote()
        if isinstance(offer, Response):
            raise self.provider.unexpected("it named no price", offer.body)
        exchange.check(offer)
        lead = "The GPU's time is up, or too short for this cell. " if self.gpu else ""
        terms = f"{self.chosen_gpu} for {duration(self.chosen_lifetime)} costs {dollars(offer.amount)}"
        if not purse.console.ask(f"{lead}{terms}, prepaid and not refundable. Buy it?"):
            raise RefusedError(f"{lead}{terms}, and was not approved. `%sandbox use blockrun` goes on without a GPU.")
        purse.approve(offer.amount + 10 * self.provider.price)
        return replace(call, approved_price=offer.amount)

    def buy(self, call: Call, purse: Purse) -> None:
        before, started, lifetime = purse.total, time.time(), self.provider.lifetime_of(call)
        purse.console.activity = "blockrun · starting a sandbox"
        try:
            sandbox_id = self.provider.read_created(pay(call, purse))
        except UnknownOutcomeError as error:
            error.add("A sandbox may have been created that cannot be reached; it expires by itself.")
            raise
        kind = f"{self.chosen_gpu} sandbox" if self.chosen_gpu else "sandbox"
        if self.bought or lifetime != FLAT_SECONDS or self.chosen_gpu:
            why = "The sandbox expired. " if self.bought and time.time() >= self.expires else ""
            purse.notice(f"{why}Bought a new {kind} for {duration(lifetime)}: {dollars(purse.total - before)}.")
        self.sandbox_id, self.expires, self.lifetime = sandbox_id, started + lifetime, lifetime
        self.gpu, self.predecessor = self.chosen_gpu, ""
        self.bought += 1
        if self.gpu:
            self._remember(purse)

    def _remember(self, purse: Purse) -> None:
        account = purse.account
        account.ledger.rent(
            self.sandbox_id, account.origin("blockrun"), self.gpu, self.expires, account.notebook, self.token
        )

    def look_for_rental(self, purse: Purse) -> None:
        if not self.sandbox_id:
            self.reattach(purse)

    def reattach(self, purse: Purse) -> bool:
        """Take over a GPU that is still paid for: one of the chosen kind, or else this notebook's own."""
        import psutil

        account = purse.account
        for rental in account.ledger.rentals(account.origin("blockrun")):
            abandoned = rental["pid"] == os.getpid() or not psutil.pid_exists(rental["pid"])
            is_ours = rental["gpu"] == self.chosen_gpu if self.chosen_gpu else rental["notebook"] == account.notebook
            if abandoned and is_ours and rental["expires"] > time.time() + 20:
                self.predecessor = rental["token"] if rental["token"] != self.token else ""
                self.sandbox_id, self.expires = rental["sandbox_id"], rental["expires"]
                self.gpu = self.chosen_gpu = rental["gpu"]
                self.lifetime = self.chosen_lifetime = self.chosen_lifetime or max(FLAT_SECONDS, int(self.left))
                self._remember(purse)
                purse.notice(f"Reattached to the {self.gpu} that is already paid for: {duration(self.left)} left.")
                return True
        return False
