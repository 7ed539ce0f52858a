"""Carries out cells and jobs in a sandbox. The client still keeps a snapshot, to fill the next one with."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ...cells import Cell, Options
from ...errors import CapError, Interrupted, ProviderError, SandboxError
from ...jobs import Completed, Job
from ...payment.bill import Bill, Condition
from ...payment.call import Call, Response
from ...payment.purse import Purse
from ...providers.blockrun import MAX_LIFETIME, BlockRun
from ...runner import envelope
from ...state.shipment import describe, ship
from ...state.snapshot import title
from ...units import duration, listing, size
from .. import bundle
from ..base import RUNNER_BYTES, Estimate, Executor, Load
from ..report import Event
from . import packages
from .fetch import Fetcher
from .flight import State
from .follower import Follower
from .interior import Interior, Runner
from .lease import Lease
from .leases import Choice, Leases, SandboxGone
from .placement import Placement, Work, consent_to_lose
from .plan import ASSURED_SECONDS, LEAST_SECONDS, Need
from .relay import Relay, TooSlow, folder

DEFAULT_SECONDS = 600  # or what is left of the sandbox
MAX_ATTEMPTS = 4
SMALLEST_CHUNK = 5_000
_ERRAND = Cell("pass")  # takes files there, and brings changes to them back
_LOOK_AT_FILES = Cell("pass", Options(timeout=5))


class Resident(Follower):
    def __init__(self, provider: BlockRun, leases: Leases | None = None) -> None:
        """Given another executor's `leases`, it shares those sandboxes and keeps no state."""
        super().__init__(provider, keeps_state=leases is None)
        self.leases = leases or Leases(provider, self.token)

    def fresh(self) -> Executor:
        return Resident(self.provider, self.leases)

    def allowance(self, cell: Cell) -> float:
        return cell.options.timeout or (MAX_LIFETIME if self.leases.choice.gpu else DEFAULT_SECONDS)

    def has_time(self, seconds: float) -> bool:
        return self.interior.left >= seconds

    def time_left(self) -> float | None:
        other = self.leases.longest_lived()
        return self.interior.left or (other.left if other else None)

    def live_values(self) -> list[str]:
        return [title(name, inside_sentence=True) for name in self.snapshot.live_only()] if self.interior.left else []

    def consent_to_leave(self, why: str) -> list[Condition]:
        names = self.live_values()
        if self.interior.left and self.interior.has_unseen_files:
            names.append("what --lang or --raw cells wrote to files")
        return [consent_to_lose(names, why, "Nothing has changed.")] if names else []

    def files_changed(self, names: set[str]) -> None:
        interior = self.interior
        interior.stale_files = (interior.stale_files | names) & self.snapshot.files.keys()
        interior.groups -= {self.snapshot.files[name][0] for name in names}

    def lacks_files(self, names: list[str]) -> bool:
        is_on_its_way = (
            self.flight and self.flight.load and not self.flight.load.shipment.names.keys().isdisjoint(names)
        )
        return self.interior.stale_files.issuperset(names) and not is_on_its_way

    def reset(self, purse: Purse) -> None:
        installed = self.snapshot.packages if self.interior.left else {}  # they stay installed
        super().reset(purse)
        self.snapshot.packages = installed
        self.interior = replace(
            self.interior, stale_files=set(), has_old_files=bool(self.interior.relay), has_unseen_files=False
        )

    # Choosing a sandbox

    def choose_machine(self, gpu: str, lifetime: float | None, purse: Purse) -> None:
        """A GPU is bought at once, so that the user is asked while the choice is fresh."""
        leases, before, chosen = self.leases, self.leases.choice, Choice.parse(gpu, lifetime)
        for lease in leases.in_doubt():
            if not leases.inquire(lease, purse, reserved=False) and lease.is_usable:
                self._give_up(lease, purse)
        leases.has_chosen = True
        leases.choice = chosen
        try:
            if gpu:
                list(self.settle(purse))
                work = Work("This", Need(None, calls=0), lambda interior: 0, lambda interior: "")
                self._place(Placement(leases, work, purse))
        except BaseException:
            if not (leases.is_starting or leases.longest_lived()):  # else the GPU is paid for, and is to be used
                leases.choice = before
            raise

    def _give_up(self, lease: Lease, purse: Purse) -> None:
        if lease is self.interior.lease:
            conditions = self.consent_to_leave("The sandbox does not answer, and would be given up.")
            purse.plan(Bill("This", conditions=conditions, sends_data=False))
        purse.notice(f"Gave up the sandbox that does not answer, with {duration(lease.left)} left.")
        self.leases.give_up(lease)

    def _place(self, placement: Placement) -> None:
        purse = placement.purse
        lease = placement.find(self.interior, self.live_values, lambda: self._look_at_files(purse))
        if lease is not self.interior.lease:
            self._enter(lease, purse)

    def _enter(self, lease: Lease, purse: Purse) -> None:
        self._note_unseen_files(purse)
        self.end_interpreter(purse)
        self.interior = self.interior.successor(Relay(self.leases, lease, self.token))
        if self.keeps_state:
            lease.was_entered = True
        else:
            self.interior.has_old_files = False

    # Starting a run

    def _pack(self, cells: list[Cell], interior: Interior, files: frozenset[str] = frozenset()) -> Load:
        """The request for a sandbox that holds `interior`, which must then have `files`.

        It changes nothing, and does not depend on the time, so that what was uploaded of it stays good.
        """
        lease, provider = interior.lease, self.provider
        restart, with_runner = interior.runner is not Runner.LIVE, interior.runner is Runner.ABSENT
        reach, orders = self.reach(cells)
        room = provider.chunk_bytes - (RUNNER_BYTES if with_runner else 4000) - sum(len(cell.text) for cell in cells)
        shipment = ship(self.snapshot, reach, interior.groups, room, restart, files | interior.stale_files)
        if not restart:  # the interpreter knows every name; only files can be new to it
            arriving = {name for identity in shipment.blobs for name in self.snapshot.groups[identity].names}
            arriving = (arriving | interior.stale_files) & self.snapshot.files.keys()
            shipment.names, shipment.lost = {name: shipment.names[name] for name in arriving}, {}
        pinned = list(self.snapshot.packages.values()) if with_runner else []
        for order, cell in zip(orders, cells, strict=True):
            order["has_timeout"] = bool(cell.options.timeout)
            order["install"] = [pinned, packages.well_known(cell, reach)]
            pinned = []
        request = {
            "token": self.token,
            "cells": orders,
            "state": {"names": shipment.names, "lost": shipment.lost} if self.keeps_state else None,
            "save": True,
            "keep": self.keeps_state,
            "restart": restart,
            "wipe": interior.has_old_files,
            "evict": folder(lease.predecessor, lease.sandbox_id) if lease and lease.predecessor else "",
            "limits": self.limits(0, provider.reply_bytes, provider.reply_bytes - 200_000)
            | {"grace": 8, "memory": 10**15},
        }
        modules = bundle.packed(bundle.EVERYTHING | {"resident"}, use_bzip2=False) if with_runner else b""
        return Load(cells, reach, shipment, envelope.pack_cargo(shipment.blobs, modules, request))

    def _chunks(self, load: Load, interior: Interior) -> int:
        if interior.relay:
            return len(interior.relay.missing(load.cargo))
        return (len(load.cargo) - 1) // self.provider.chunk_bytes

    def _describe(self, load: Load) -> str:
        return describe(self.snapshot, load.shipment, load.cells[0].inputs) or size(len(load.cargo))

    def launch(self, cells: list[Cell], purse: Purse) -> None:
        first = cells[0]

        def load_for(interior: Interior) -> Load:
            return self._pack([first], interior)

        def installs() -> bool:
            return any(packages.will_install(cell, self.reach([cell])[0]) for cell in cells)

        work = Work(
            "This cell",
            Need(first.options.timeout, calls=1, installs=installs),
            lambda interior: self._chunks(load_for(interior), interior),
            lambda interior: self._describe(load_for(interior)),
            self.allowance(first),
        )
        self._deliver(work, cells, frozenset(), purse)
        if self.interior.left < ASSURED_SECONDS and (names := self.live_values()):
            purse.notice(f"The sandbox ends in {duration(self.interior.left)}, and with it {listing(names)}.")

    def _deliver(self, work: Work, cells: list[Cell], files: frozenset[str], purse: Purse) -> None:
        """Get a sandbox and start `cells` in it, trying again only where they provably did not start."""
        placement = Placement(self.leases, work, purse)
        try:
            for _ in range(MAX_ATTEMPTS):
                self._place(placement)
                if (cells == [_ERRAND] and not self._lacks(files, self.interior)) or self._send(cells, files, purse):
                    return
        except (SandboxError, Interrupted) as error:
            if placement.bought and self.interior.left and not isinstance(error, ProviderError):
                error.add("The sandbox that was bought is kept for the next cell.")
            raise
        raise ProviderError(f"The sandbox turned this away {MAX_ATTEMPTS} times, so it did not run. Try again later.")

    def _send(self, cells: list[Cell], files: frozenset[str], purse: Purse) -> bool:
        """False if the run provably did not start, and another attempt may do better."""
        interior, provider, activity = self.interior, self.provider, purse.console.activity
        load = self._pack(cells, interior, files)
        if cells[1:]:  # further cells ride along only where that costs no call
            most = self._chunks(self._pack(cells[:1], interior, files), interior)
            while self._chunks(load, interior) > most:
                cells = cells[: len(cells) // 2]
                load = self._pack(cells, interior, files)
        try:
            self.relay.upload(load.cargo, purse)
            purse.console.activity = activity
            run = self.start(load, purse)
        except (TooSlow, SandboxGone):
            return False
        except ProviderError as error:
            if error.status != 413 or self.flight or min(len(load.cargo), provider.chunk_bytes) < 2 * SMALLEST_CHUNK:
                raise
            provider.chunk_bytes = min(len(load.cargo), provider.chunk_bytes) // 2
            self.relay.stored.clear()
            purse.notice(f"{provider.name} refused a full call, so each now carries {size(provider.chunk_bytes)}.")
            return False
        return run.state is not State.NOT_RUN

    # Files, and programs that run without the interpreter

    def _lacks(self, files: frozenset[str], interior: Interior) -> bool:
        places = filter(None, map(self.snapshot.place, files))
        groups = {place[0] for place in places} & self.snapshot.groups.keys()
        return bool(interior.stale_files or interior.has_old_files or groups - interior.groups)

    def _provide(self, purpose: str, need: Need, files: frozenset[str], purse: Purse) -> Iterator[Event]:
        """Be in a sandbox that has `files`, and time for `need` after that."""

        def chunks(interior: Interior) -> int:
            if not self._lacks(files, interior):
                return 0
            return 1 + self._chunks(self._pack([_ERRAND], interior, files), interior)

        work = Work(purpose, need, chunks, lambda interior: self._describe(self._pack([_ERRAND], interior, files)))
        self._deliver(work, [_ERRAND], files, purse)
        yield from self.events(purse)

    def send_files(self, purse: Purse) -> Sequence[Event]:
        return list(self.attend(self._provide("This upload", Need(None, calls=0), frozenset(), purse), purse))

    def prepare(self, estimate: Estimate, purse: Purse) -> Sequence[Event]:
        need = Need(estimate.timeout, estimate.calls, self.provider.calls_in_flight, wanted=estimate.seconds)
        return list(self.attend(self._provide(estimate.purpose, need, frozenset(self.snapshot.files), purse), purse))

    def call_for(self, jobs: list[Job]) -> Call:
        return self.provider.request(jobs, self.relay.lease.sandbox_id, self.token if self.keeps_state else "")

    def send(self, call: Call, purse: Purse) -> Response:
        return self.leases.call(self.relay.lease, call, purse)

    def submit(self, jobs: list[Job], purse: Purse) -> list[Completed]:
        earlier, before = self.interior.has_unseen_files, purse.paid
        self.interior.has_unseen_files = self.keeps_state
        try:
            return super().submit(jobs, purse)
        except SandboxError as error:
            if purse.paid == before or (isinstance(error, SandboxGone) and not error.may_have_run):
                self.interior.has_unseen_files = earlier
            raise

    def _look_at_files(self, purse: Purse) -> bool:
        """Bring into the snapshot what programs did to the files, if they ran and there is time."""
        if not self.interior.has_unseen_files or self.interior.left < self.leases.pace.seconds + LEAST_SECONDS:
            return False

        def look() -> Iterator[Event]:
            self.relay.afford(1, "Saving the sandbox's files", purse, sends_data=True)
            if any(self.interior.left and self._send([_LOOK_AT_FILES], frozenset(), purse) for _ in range(2)):
                yield from self.events(purse)

        list(self.attend(look(), purse))
        self._note_unseen_files(purse)
        return True

    def _note_unseen_files(self, purse: Purse) -> None:
        if self.interior.has_unseen_files:
            self.interior.has_unseen_files = False
            purse.notice(
                "Any change that --lang or --raw cells made to files since the last Python cell went with "
                "the old sandbox."
            )

    def catch_up(self, purse: Purse, is_leaving: bool = False) -> None:
        try:
            list(self.settle(purse))
            if self.interior.has_unseen_files or self.snapshot.live_only():
                self.leases.review(purse)
            self._look_at_files(purse)
            self._note_unseen_files(purse)
        except (ProviderError, CapError) as error:
            if is_leaving and isinstance(error, CapError):
                error.add("That was to fetch the latest changes first. Nothing has moved.")
                raise
            fate = "do not count" if is_leaving else "are not included"
            purse.notice(f"Changes that had not yet come back from {self.provider.name} {fate}. {error}")

    def fetcher(self, purse: Purse) -> Fetcher:
        return Fetcher(self.relay, self.token, purse)
