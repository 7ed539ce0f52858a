"""Carries out cells and jobs in a sandbox. The client still keeps a snapshot, to fill the next one with."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from ...errors import CapError, Interrupted, ProviderError, SandboxError, SandboxGone
from ...model.cells import Cell, Options
from ...model.jobs import Completed, Job, RunnerJob
from ...model.units import duration, listing, size
from ...payment.bill import Bill, Condition
from ...payment.call import Call, Response
from ...providers.base import Leasing
from ...state.shipment import describe, ship
from ...state.snapshot import title
from ...wire.envelope import Cargo, Parcel, pack_request, pack_shared
from ...wire.messages import Event, ResidentRequest
from .. import packing
from ..base import Estimate, Executor
from ..packing import RUNNER_BYTES, Load
from ..turn import Turn
from . import packages
from .fetch import Fetcher
from .flight import State
from .follower import Follower
from .interior import Interior, Runner
from .lease import Lease
from .leases import Choice, Leases
from .placement import Placement, Work, consent_to_lose
from .plan import ASSURED_SECONDS, LEAST_SECONDS, Need
from .relay import Relay, TooSlow, folder, parcel_path

DEFAULT_SECONDS = 600  # or what is left of the sandbox
MAX_ATTEMPTS = 4
SMALLEST_CHUNK = 5_000
_ERRAND = Cell("pass")  # takes files there, and brings changes to them back
_LOOK_AT_FILES = Cell("pass", Options(timeout=5))


class Resident(Follower):
    def __init__(self, provider: Leasing, leases: Leases | None = None) -> None:
        """Given another executor's `leases`, it shares those sandboxes and keeps no state."""
        super().__init__(provider, keeps_state=leases is None)
        self.leases = leases or Leases(provider, self.token)

    @property
    def largest_file(self) -> int:
        return 100_000_000

    def fresh(self) -> Executor:
        return Resident(self.provider, self.leases)

    def allowance(self, cell: Cell) -> float:
        return cell.options.timeout or (
            self.provider.assumed.longest_lifetime if self.leases.choice.gpu else DEFAULT_SECONDS
        )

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

    def reset(self, turn: Turn) -> None:
        before = self.snapshot
        super().reset(turn)
        if self.interior.left:  # they stay installed
            self.snapshot.keep_packages_of(before)
        self.interior = replace(
            self.interior, stale_files=set(), has_old_files=bool(self.interior.relay), has_unseen_files=False
        )

    # Choosing a sandbox

    def choose_machine(self, gpu: str, lifetime: float | None, turn: Turn) -> None:
        """A GPU is bought at once, so that the user is asked while the choice is fresh."""
        leases = self.leases
        before = self.leases.choice
        chosen = Choice.parse(self.provider, gpu, lifetime)
        for lease in leases.in_doubt():
            if not leases.inquire(lease, turn, reserved=False) and lease.is_usable:
                self._give_up(lease, turn)
        leases.has_chosen = True
        leases.choice = chosen
        try:
            if gpu:
                list(self.settle(turn))
                work = Work("This", Need(None, calls=0), lambda interior: 0, lambda interior: "")
                self._place(Placement(leases, work, turn))
        except BaseException:
            if not (leases.is_starting or leases.longest_lived()):  # else the GPU is paid for, and is to be used
                leases.choice = before
            raise

    def _give_up(self, lease: Lease, turn: Turn) -> None:
        if lease is self.interior.lease:
            conditions = self.consent_to_leave("The sandbox does not answer, and would be given up.")
            turn.purse.plan(Bill("This", conditions=conditions, sends_data=False))
        turn.notice(f"Gave up the sandbox that does not answer, with {duration(lease.left)} left.")
        self.leases.give_up(lease)

    def _place(self, placement: Placement) -> None:
        turn = placement.turn
        lease = placement.find(self.interior, self.live_values, lambda: self._look_at_files(turn))
        if lease is not self.interior.lease:
            self._enter(lease, turn)

    def _enter(self, lease: Lease, turn: Turn) -> None:
        self._note_unseen_files(turn)
        self.end_interpreter(turn)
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
        restart = interior.runner is not Runner.LIVE
        with_runner = interior.runner is Runner.ABSENT
        reach, orders = packing.orders(cells, self.snapshot, self.allowance)
        room = (
            provider.limits.chunk_bytes
            - (RUNNER_BYTES if with_runner else 4000)
            - sum(len(cell.text) for cell in cells)
        )
        shipment = ship(self.snapshot, reach, interior.groups, room, restart, files | interior.stale_files)
        if not restart:  # the interpreter knows every name; only files can be new to it
            arriving = {name for identity in shipment.blobs for name in self.snapshot.groups[identity].names}
            arriving = (arriving | interior.stale_files) & self.snapshot.files.keys()
            shipment.names = {name: shipment.names[name] for name in arriving}
            shipment.lost = {}
        if with_runner:
            orders[0]["pinned"] = list(self.snapshot.packages.values())
        for order, cell in zip(orders, cells, strict=True):
            order["well_known"] = packages.well_known(cell, reach)
        limits = packing.limits(provider.limits, 0, provider.limits.reply_bytes, provider.limits.reply_bytes - 200_000)
        request: ResidentRequest = {
            "token": self.token,
            "wipe": interior.has_old_files,
            "keep": self.keeps_state,
            "cells": orders,
            "state": packing.state(shipment, [], save=True) if self.keeps_state else None,
            "limits": {**limits, "grace": 8, "memory": 10**15},
            "restart": restart,
            "evict": folder(lease.predecessor, lease.sandbox_id) if lease and lease.predecessor else "",
        }
        runner = packing.runner(is_resident=True, has_state=True, moves_values=True) if with_runner else b""
        cargo = Cargo(pack_shared(shipment.blobs, runner), pack_request(request))
        return Load(cells, shipment, cargo, frozenset(self.snapshot.wanted))

    def _chunks(self, load: Load, interior: Interior) -> int:
        if interior.relay:
            return interior.relay.chunks_for(load.cargo)
        return (len(load.cargo) - 1) // self.provider.limits.chunk_bytes

    def _describe(self, load: Load) -> str:
        return describe(self.snapshot, load.shipment, load.cells[0].inputs) or size(len(load.cargo))

    def launch(self, cells: list[Cell], turn: Turn) -> None:
        first = cells[0]

        def load_for(interior: Interior) -> Load:
            return self._pack([first], interior)

        def installs() -> bool:
            reaches = (packing.orders([cell], self.snapshot, self.allowance)[0] for cell in cells)
            return any(map(packages.will_install, cells, reaches))

        work = Work(
            "This cell",
            Need(first.options.timeout, calls=1, installs=installs),
            lambda interior: self._chunks(load_for(interior), interior),
            lambda interior: self._describe(load_for(interior)),
            self.allowance(first),
        )
        self._deliver(work, lambda: self._send(cells, frozenset(), turn), turn)
        if self.interior.left < ASSURED_SECONDS and (names := self.live_values()):
            turn.notice(f"The sandbox ends in {duration(self.interior.left)}, and with it {listing(names)}.")

    def _deliver(self, work: Work, attempt: Callable[[], bool], turn: Turn) -> None:
        """Get a sandbox and start `work` in it. An `attempt` is false if it provably did not start."""
        placement = Placement(self.leases, work, turn)
        try:
            for _ in range(MAX_ATTEMPTS):
                self._place(placement)
                if attempt():
                    return
        except (SandboxError, Interrupted) as error:
            if placement.bought and self.interior.left and not isinstance(error, ProviderError):
                error.add("The sandbox that was bought is kept for the next cell.")
            raise
        raise ProviderError(f"The sandbox turned this away {MAX_ATTEMPTS} times, so it did not run. Try again later.")

    def _send(self, cells: list[Cell], files: frozenset[str], turn: Turn) -> bool:
        """False if the run provably did not start, and another attempt may do better."""
        interior, provider, activity = self.interior, self.provider, turn.activity
        load = self._pack(cells, interior, files)
        if cells[1:]:  # further cells ride along only where that costs no call
            most = self._chunks(self._pack(cells[:1], interior, files), interior)
            while self._chunks(load, interior) > most:
                cells = cells[: len(cells) // 2]
                load = self._pack(cells, interior, files)
        try:
            self.relay.send_ahead(load.cargo, turn)
            turn.activity = activity
            run = self.start(load, turn)
        except (TooSlow, SandboxGone):
            return False
        except ProviderError as error:
            if (
                error.status != 413
                or self.flight
                or min(len(load.cargo), provider.limits.chunk_bytes) < 2 * SMALLEST_CHUNK
            ):
                raise
            provider.limits.chunk_bytes = min(len(load.cargo), provider.limits.chunk_bytes) // 2
            self.relay.stored.clear()
            turn.notice(
                f"{provider.name} refused a full call, so each now carries {size(provider.limits.chunk_bytes)}."
            )
            return False
        return run.state is not State.NOT_RUN

    # Files, and programs that run without the interpreter

    def _lacks(self, files: frozenset[str], interior: Interior) -> bool:
        places = filter(None, map(self.snapshot.place, files))
        groups = {place[0] for place in places} & self.snapshot.groups.keys()
        return bool(interior.stale_files or interior.has_old_files or groups - interior.groups)

    def _provide(
        self, purpose: str, need: Need, files: frozenset[str], parcel: Parcel | None, turn: Turn
    ) -> Sequence[Event]:
        """Be in a sandbox that has `files` and `parcel`, and time for `need` after that."""

        def chunks(interior: Interior) -> int:
            count = 0
            if parcel and not (interior.lease and parcel.name in interior.lease.parcels):
                count += math.ceil(len(parcel.data) / self.provider.limits.chunk_bytes)
            if self._lacks(files, interior):
                count += 1 + self._chunks(self._pack([_ERRAND], interior, files), interior)
            return count

        def cargo(interior: Interior) -> str:
            return size(len(parcel.data)) if parcel else self._describe(self._pack([_ERRAND], interior, files))

        def attempt() -> bool:
            try:
                if parcel:
                    self.relay.store(parcel, turn)
            except (TooSlow, SandboxGone):
                return False
            return not self._lacks(files, self.interior) or self._send([_ERRAND], files, turn)

        def provide() -> Iterator[Event]:
            self._deliver(Work(purpose, need, chunks, cargo), attempt, turn)
            yield from self.events(turn)

        return list(self.attend(provide(), turn))

    def send_files(self, turn: Turn) -> Sequence[Event]:
        return self._provide("This upload", Need(None, calls=0), frozenset(), None, turn)

    def prepare(self, estimate: Estimate, turn: Turn) -> Sequence[Event]:
        need = Need(estimate.timeout, estimate.calls, self.provider.limits.calls_in_flight, wanted=estimate.seconds)
        return self._provide(estimate.purpose, need, frozenset(self.snapshot.files), estimate.parcel, turn)

    @property
    def _job_bytes(self) -> int:
        return min(self.provider.limits.request_bytes, self.provider.limits.chunk_bytes)

    def runner_job(self, cargo: Cargo, seconds: float, seeded: bool) -> Job:
        """What does not fit in the job's own call goes ahead of it, in chunks."""
        if len(cargo) <= self._job_bytes:
            return super().runner_job(cargo, seconds, seeded)
        head, tail = cargo.own[: -self._job_bytes], cargo.own[-self._job_bytes :]
        parcels = (cargo.shared, Parcel(head)) if head else (cargo.shared,)
        paths = [parcel_path(self.leases.token, parcel) for parcel in parcels]
        return replace(self.provider.runner_job(tail, seconds, seeded, paths), parcels=parcels)

    def chunks_for(self, own_bytes: int) -> int:
        return math.ceil(max(0, own_bytes - self._job_bytes) / self.provider.limits.chunk_bytes)

    def call_for(self, jobs: list[Job]) -> Call:
        return self.provider.request_in(self.relay.lease.sandbox_id, jobs, self.token if self.keeps_state else "")

    def send(self, call: Call, turn: Turn) -> Response:
        return self.leases.call(self.relay.lease, call, turn)

    def submit(self, jobs: list[Job], turn: Turn) -> list[Completed]:
        for job in jobs:
            if isinstance(job, RunnerJob):
                for parcel in job.parcels:
                    self.relay.store(parcel, turn)
        earlier, before = self.interior.has_unseen_files, turn.purse.paid
        self.interior.has_unseen_files = self.keeps_state
        try:
            return super().submit(jobs, turn)
        except SandboxError as error:
            if turn.purse.paid == before or (isinstance(error, SandboxGone) and not error.may_have_run):
                self.interior.has_unseen_files = earlier
            raise

    def _look_at_files(self, turn: Turn) -> bool:
        """Bring into the snapshot what programs did to the files, if they ran and there is time."""
        if not self.interior.has_unseen_files or self.interior.left < self.leases.pace.seconds + LEAST_SECONDS:
            return False

        def look() -> Iterator[Event]:
            self.relay.afford(1, "Saving the sandbox's files", turn, sends_data=True)
            if any(self.interior.left and self._send([_LOOK_AT_FILES], frozenset(), turn) for _ in range(2)):
                yield from self.events(turn)

        list(self.attend(look(), turn))
        self._note_unseen_files(turn)
        return True

    def _note_unseen_files(self, turn: Turn) -> None:
        if self.interior.has_unseen_files:
            self.interior.has_unseen_files = False
            turn.notice(
                "Any change that --lang or --raw cells made to files since the last Python cell went with "
                "the old sandbox."
            )

    def catch_up(self, turn: Turn, is_leaving: bool = False) -> None:
        try:
            list(self.settle(turn))
            if self.interior.has_unseen_files or self.snapshot.live_only():
                self.leases.review(turn)
            self._look_at_files(turn)
            self._note_unseen_files(turn)
        except (ProviderError, CapError) as error:
            if is_leaving and isinstance(error, CapError):
                error.add("That was to fetch the latest changes first. Nothing has moved.")
                raise
            fate = "do not count" if is_leaving else "are not included"
            turn.notice(f"Changes that had not yet come back from {self.provider.name} {fate}. {error}")

    def live_files(self, turn: Turn) -> Fetcher:
        return Fetcher(self.relay, self.token, turn)
