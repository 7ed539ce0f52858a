"""The BlockRun sandbox that a session has bought. Its lifetime is fixed when it is created."""

import os
import time
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import replace

from .. import waiting
from ..errors import Interrupted, ProviderError, RefusedError, UnknownOutcomeError, UsageError
from ..payment.call import Call, Response
from ..payment.exchange import Exchange, pay
from ..payment.purse import Purse
from ..providers.blockrun import FLAT_SECONDS, MAX_LIFETIME, RATES, BlockRun
from ..units import dollars, duration

LONG_SECONDS = 1800
HOUR_SECONDS = 3900  # an hour of work, with its start and its last cell


class Lease:
    def __init__(self, provider: BlockRun, token: str, reattaches: bool = True) -> None:
        self.provider, self.token, self.reattaches = provider, token, reattaches
        self._booting: tuple[Future[None], float] | None = None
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
        before, started, lifetime, gpu = purse.paid, time.time(), self.provider.lifetime_of(call), self.chosen_gpu
        why = "The sandbox expired. " if self.bought and started >= self.expires else ""
        is_news = self.bought or lifetime != FLAT_SECONDS or gpu
        booted: Future[None] = Future()

        def adopt(response: Response) -> None:
            """What was paid for is kept, even if the user has stopped waiting for it."""
            with suppress(ProviderError, InvalidStateError):
                try:
                    if response.ok:
                        self.sandbox_id = self.provider.read_created(response)
                        self.expires, self.lifetime, self.gpu = started + lifetime, lifetime, gpu
                        self.predecessor, self.bought = "", self.bought + 1
                        self._remember(purse) if gpu else None
                finally:
                    booted.set_result(None)

        purse.console.activity = "blockrun · starting a sandbox"
        try:
            self.provider.read_created(pay(replace(call, on_reply=adopt), purse))
        except UnknownOutcomeError as error:
            error.add("A sandbox may have been created that cannot be reached; it expires by itself.")
            raise
        except Interrupted as error:
            if purse.paid > before:
                self._booting = booted, time.monotonic() + call.seconds + call.patience
                error.add("The sandbox that was starting is kept for the next cell or `%sandbox use`.")
            raise
        if is_news:
            kind = f"{gpu} sandbox".strip()
            purse.notice(f"{why}Bought a new {kind} for {duration(lifetime)}: {dollars(purse.paid - before)}.")

    def _remember(self, purse: Purse) -> None:
        account = purse.account
        account.ledger.rent(
            self.sandbox_id, account.origin("blockrun"), self.gpu, self.expires, account.notebook, self.token
        )

    def look_for_paid_sandbox(self, purse: Purse) -> None:
        """One that is still starting after an interrupt, or a GPU from before a restart."""
        while self._booting and not self._booting[0].done() and time.monotonic() < self._booting[1]:
            purse.console.activity = "blockrun · starting a sandbox"
            waiting.pause(waiting.TICK, purse.console.tick)
            purse.console.tick()
        self._booting = None
        if not self.sandbox_id and self.reattaches:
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
