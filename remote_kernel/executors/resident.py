"""Runs cells in an interpreter that stays alive in a BlockRun sandbox.

The client still keeps a snapshot, to fill the next sandbox when this one expires. A run whose reply was
lost stays in `flight`; the next cell collects it first, so no cell is ever applied twice.
"""

import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import takewhile

from .. import waiting
from ..cells import Cell, Options
from ..errors import (
    CapError,
    Interrupted,
    PaymentError,
    ProviderDownError,
    ProviderError,
    SandboxError,
    UnexpectedReplyError,
    UnknownOutcomeError,
    UsageError,
    excerpt,
)
from ..payment.call import Call
from ..payment.purse import Purse
from ..providers.blockrun import CHUNK_BYTES, FLAT_SECONDS, MAX_LIFETIME, BlockRun
from ..runner import envelope
from ..state.shipment import describe, ship
from ..units import dollars, duration, size
from . import bundle, packages
from .base import RUNNER_BYTES, Executor, Flight, Load, explain_lost_call, too_large
from .lease import Lease
from .leased import Leased
from .relay import Relay, SandboxGone, folder
from .report import End, Event, Failure, Report, Stream

DEFAULT_SECONDS = 600  # or what is left of the sandbox, at least `Lease.assured_seconds`
CLOSING_SECONDS = 12  # to stop a cell and collect its variables before the sandbox ends
FIRST_WAIT, LONGEST_WAIT = 5.0, 55.0
SECONDS_PER_CHUNK = 3
STOP_PATIENCE = 0.7  # an interrupt returns within a second
_LOOK_AT_FILES = Cell("pass", Options(timeout=5))
_TO_BE_COLLECTED = (
    "The next cell first collects the result and says whether its changes count; "
    "running this same cell again shows that result rather than running it twice."
)


@dataclass
class ResidentFlight(Flight):
    sequence: int = 0
    load: Load | None = None  # until the sandbox is known to have it
    started: float = field(default_factory=lambda: time.time())
    stopped: bool = False
    wait: float = 0
    orphaned: bool = False  # its cell has already ended in an error here
    failed_collections: int = 0
    stop: Future[Report] | None = None


class Resident(Leased):
    flight: ResidentFlight | None

    def __init__(self, provider: BlockRun, lease: Lease | None = None) -> None:
        super().__init__(provider, lease)
        self.relay = Relay(provider, "", self.token)
        self.sequence = 0
        self.has_supervisor = self.has_interpreter = False
        self.present: set[str] = set()  # groups that the sandbox has
        self.unsent_files: set[str] = set()
        self.wipes_folder = False

    def fresh(self, seconds: float | None = None) -> Executor:
        lease = self.lease
        would_renew = 0 < lease.left < (seconds or lease.assured_seconds) + CLOSING_SECONDS
        if would_renew and not lease.gpu and self.snapshot.live_only():  # they would go with the old sandbox
            lease = Lease(self.provider, self.token, reattaches=False)
        return Resident(self.provider, lease)

    def leave_flight(self, purse: Purse) -> None:
        if self.flight:
            self.flight.orphaned = True

    def allowance(self, cell: Cell) -> float:
        most = (self.lease.chosen_lifetime or MAX_LIFETIME - 60) - CLOSING_SECONDS - 10
        if (cell.options.timeout or 0) > most:
            raise UsageError(f"The sandbox's lifetime leaves a cell {duration(most)}. Give a shorter --timeout.")
        return cell.options.timeout or (MAX_LIFETIME if self.lease.chosen_gpu else DEFAULT_SECONDS)

    def holds_result(self, cell: Cell) -> bool:
        return super().holds_result(cell) and not (self.flight and self.flight.orphaned)

    def end_interpreter(self, purse: Purse) -> None:
        self.flight, self.has_interpreter = None, False
        self.present &= {place[0] for place in self.snapshot.files.values()}
        for notice in self.snapshot.interpreter_ended():
            purse.notice(notice)

    def files_changed(self, names: set[str]) -> None:
        self.unsent_files = (self.unsent_files | names) & self.snapshot.files.keys()
        self.present -= {self.snapshot.files[name][0] for name in names}

    def reset(self, purse: Purse) -> None:
        packages = self.snapshot.packages if self.lease.left else {}  # they stay installed
        super().reset(purse)
        self.snapshot.packages, self.unsent_files, self.wipes_folder = packages, set(), True
        self.jobs_ran_in = None

    def _follow_lease(self, purse: Purse) -> None:
        if self.relay.sandbox_id != self.lease.sandbox_id:
            self.note_unseen_files(purse)
            self.end_interpreter(purse)
            self.relay = Relay(self.provider, self.lease.sandbox_id, self.token)
            self.has_supervisor, self.present = False, set()

    # Starting a run

    def _pack(self, cells: list[Cell], new_sandbox: bool, left: float) -> Load:
        restart = new_sandbox or not self.has_interpreter
        reach, orders = self.reach(cells)
        self.snapshot.wanted |= self.unsent_files
        present = set() if new_sandbox else self.present
        with_runner = new_sandbox or not self.has_supervisor
        room = CHUNK_BYTES - (RUNNER_BYTES if with_runner else 4000) - sum(len(cell.text) for cell in cells)
        shipment = ship(self.snapshot, reach, present, room, every_name=restart)
        if not restart:  # the interpreter knows every name; only files can be new to it
            arriving = {name for identity in shipment.blobs for name in self.snapshot.groups[identity].names}
            arriving = (arriving | self.unsent_files) & self.snapshot.files.keys()
            shipment.names, shipment.lost = {name: shipment.names[name] for name in arriving}, {}
        pinned = list(self.snapshot.packages.values()) if with_runner else []
        for order, cell in zip(orders, cells, strict=True):
            order["seconds"] = min(order["seconds"], left - CLOSING_SECONDS - (6 if cells[1:] else 0))
            order["seconds"] = cell.options.timeout or max(1, order["seconds"])
            order["install"] = [pinned, packages.well_known(cell, reach)]
            pinned = []
        request = {
            "token": self.token,
            "cells": orders,
            "state": {"names": shipment.names, "lost": shipment.lost} if self.keeps_state else None,
            "save": True,
            "keep": self.keeps_state,
            "restart": restart,
            "wipe": self.wipes_folder,
            "lifetime": left + 60 if self.keeps_state else min(left, orders[0]["seconds"] + 120),
            "evict": self.lease.predecessor and folder(self.lease.predecessor, self.lease.sandbox_id),
            "limits": self.limits(left - CLOSING_SECONDS, self.provider.reply_bytes - 200_000)
            | {"grace": 8, "memory": 10**15},
        }
        modules = bundle.packed(bundle.EVERYTHING | {"resident"}, use_bzip2=False) if with_runner else b""
        return Load(cells, reach, shipment, envelope.pack_cargo(shipment.blobs, modules, request))

    def _installs(self, cell: Cell) -> bool:
        return packages.will_install(cell, self.reach([cell])[0])

    def _next_sandbox(self, cell: Cell, purse: Purse) -> tuple[Load, int, Call | None]:
        """The cell alone, the calls that its data takes, and how to create a sandbox if it needs a new one."""
        lease, price = self.lease, self.relay.price(purse)
        load = self._pack([cell], not lease.left, lease.left or FLAT_SECONDS)
        chunks = len(self.relay.missing(load.cargo))
        needed = (cell.options.timeout or lease.assured_seconds) + CLOSING_SECONDS + chunks * SECONDS_PER_CHUNK
        is_heavy = chunks > 5 or self._installs(cell)
        # Work that is dear to repeat deserves a sandbox that lasts, unless moving would lose live objects.
        is_outgrown = is_heavy and lease.is_brief and self.keeps_state and not self.snapshot.live_only()
        if cell is not _LOOK_AT_FILES and (lease.left < needed or is_outgrown):
            renewed = self._pack([cell], True, FLAT_SECONDS) if lease.left else load
            again = (len(renewed.cargo) - 1) // CHUNK_BYTES
            create = lease.next_call(needed, is_heavy, again * price, purse.room - (again + 4) * price)
            if lease.left < needed or self.provider.lifetime_of(create) > FLAT_SECONDS:
                return renewed, again, create
        return load, chunks, None

    def _plan(self, cell: Cell, purse: Purse) -> tuple[Load, Call | None]:
        """Price the whole cell."""
        load, chunks, create = self._next_sandbox(cell, purse)
        if create and self._has_unseen_files:
            list(self.collect_files(purse))
            load, chunks, create = self._next_sandbox(cell, purse)
        price = self.relay.price(purse)
        try:  # one call runs the cell, and one is kept back to stop it
            return load, self.plan_with(create, (chunks + 2) * price, purse, "This cell")
        except CapError as refusal:
            if chunks > 1:
                what = describe(self.snapshot, load.shipment, cell.inputs)
                limit = f"blockrun takes {size(CHUNK_BYTES)} a call, at {dollars(price)} each"
                refusal.add(too_large(load, what, limit, self.provider))
            raise

    def launch(self, cells: list[Cell], purse: Purse, attempts: int = 2) -> None:
        self.lease.look_for_paid_sandbox(purse)
        self._follow_lease(purse)
        alone, create = self._plan(cells[0], purse)
        activity = purse.console.activity
        if create:
            self.lease.buy(create, purse)
            self._follow_lease(purse)
        if self.lease.is_brief:  # a cell that installs goes next, on a sandbox that lasts
            cells = [cells[0], *takewhile(lambda cell: not self._installs(cell), cells[1:])]
        chunks = (len(alone.cargo) - 1) // CHUNK_BYTES
        left = self.lease.left - chunks * SECONDS_PER_CHUNK
        while len((load := self._pack(cells, False, left)).cargo) > (chunks + 1) * CHUNK_BYTES and cells[1:]:
            cells = cells[: len(cells) // 2]
        try:
            self.relay.upload(load.cargo, purse)
            purse.console.activity = activity
            self._start(load, purse)
        except SandboxGone:
            self.lease.drop()
        if not self.flight:  # it provably did not run
            if cells[0] is _LOOK_AT_FILES and not self.lease.left:
                return
            if attempts == 1:
                raise ProviderError("blockrun lost its sandbox twice before the cell could start. Try again later.")
            self.launch(cells, purse, attempts - 1)

    def _start(self, load: Load, purse: Purse) -> None:
        self.sequence += 1
        flight = self.flight = ResidentFlight(deque(load.cells), sequence=self.sequence, load=load, wait=FIRST_WAIT)
        charges = len(purse.charges)
        try:
            self._take(flight, self._ask("run", flight, flight.wait, purse, load.cargo), purse)
        except (SandboxGone, PaymentError, ProviderDownError):
            self.flight = None
            raise
        except BaseException:
            if len(purse.charges) == charges:  # nothing was signed, so nothing was sent
                self.flight = None
            raise
        self.note_held_files(load, purse)

    def _ask(self, verb: str, flight: ResidentFlight, wait: float, purse: Purse, cargo: bytes = b"") -> Report:
        start = verb == "run" and not self.has_supervisor
        done, marker = self.relay.ask(verb, flight.sequence, wait, flight.received, purse, cargo, start)
        if done.stdout.strip() == envelope.RESIDENT_ABSENT:
            return Report(refusal="no supervisor")
        return self.open_report(done, marker)

    def _take(self, flight: ResidentFlight, reply: Report, purse: Purse) -> None:
        if reply.refusal:
            self.flight = None
            self.relay.stored.clear()
            self.has_supervisor = self.has_supervisor and reply.refusal != "no supervisor"
            if reply.refusal in ("no supervisor", "interpreter died"):
                self.end_interpreter(purse)
            return
        if flight.load:
            self.snapshot.wanted.clear()
        self.accept(flight, reply, live=True)
        if any(isinstance(event, End) for event in reply.events):  # the next cell has its own allowance
            flight.started = time.time()
        if flight.load:  # it has arrived
            self.present |= flight.load.shipment.blobs.keys()
            self.unsent_files.clear()
            flight.load, self.lease.predecessor = None, ""
            self.wipes_folder, self.jobs_ran_in = False, None
        self.present |= reply.changes.groups.keys()
        self.present &= self.snapshot.groups.keys()
        self.has_supervisor = self.has_interpreter = True
        if not reply.alive:
            self.end_interpreter(purse)
            self.flight = flight

    # Following a run

    def run(self, cell: Cell, ahead: list[Cell], purse: Purse) -> Iterator[Event]:
        try:
            yield from self.settle(purse, repeated_by=cell)
            yield from super().run(cell, ahead, purse)
        except (Interrupted, CapError) as error:
            if self.flight and self.flight.running and not self.flight.orphaned:
                yield from self._stop(self.flight, error, purse)
            raise
        except ProviderError as error:
            if self.flight and not self.flight.orphaned:
                self.flight.orphaned = True
                explain_lost_call(error, list(self.flight.cells), purse, _TO_BE_COLLECTED * self.keeps_state)
            raise

    def poll(self, purse: Purse) -> None:
        flight, price = self.flight, self.relay.price(purse)
        assert flight
        seconds = min(self.lease.left, flight.started + self.allowance(flight.cells[0]) + 60 - time.time())
        try:
            if seconds <= 0:
                self.lease.drop()
                raise SandboxGone("The sandbox ran out of time.")
            try:
                purse.plan(2 * price, "Waiting for this cell", ask=False)
            except CapError:  # ask once for the whole wait, rather than at every poll
                purse.plan((int(seconds / LONGEST_WAIT) + 5) * price, "Waiting for this cell")
            flight.wait = min(2 * flight.wait, LONGEST_WAIT)
            purse.console.activity = f"blockrun · running · {dollars(purse.paid + price)} so far"
            self._take(flight, self._ask("stop" if flight.stopped else "poll", flight, flight.wait, purse), purse)
        except SandboxGone:
            self.lease.drop()
            self.end_interpreter(purse)
        if not self.flight and not flight.orphaned:
            raise ProviderError("The sandbox ended while the cell was running. None of the cell's changes count.")

    def _stop(self, flight: ResidentFlight, error: Interrupted | CapError, purse: Purse) -> Iterator[Event]:
        flight.orphaned = flight.stopped = True
        flight.stop = waiting.in_background(lambda: self._ask("stop", flight, 12, purse))
        wait([flight.stop], STOP_PATIENCE if isinstance(error, Interrupted) else 15)
        if flight.stop.done() and not flight.stop.exception():
            self._take(flight, flight.stop.result(), purse)
            flight.stop = None
        if self.flight and flight.running:
            error.add(
                "The cell is being stopped, with one more call."
                + " The next cell says whether its changes count." * self.keeps_state
            )
        else:
            yield from (event for event in flight.events if not isinstance(event, End | Failure))
            error.add(self._verdict(flight))
            self.flight = None

    def _verdict(self, flight: ResidentFlight) -> str:
        ends = [event for event in flight.events if isinstance(event, End)]
        words = {"ok": "ran; its changes count", "error": "ended early; what it had assigned is kept"}
        verdicts = [words.get(end.status, "was killed; its changes to variables do not count") for end in ends]
        verdicts = verdicts or ["did not run, or its sandbox is gone; none of its changes count"]
        return " ".join(f"Cell {cell.number} {verdict}." for cell, verdict in zip(flight.cells, verdicts, strict=False))

    def settle(self, purse: Purse, repeated_by: Cell | None = None) -> Iterator[Event]:
        """Find out what became of a run that was left behind, and say so."""
        flight = self.flight
        if not flight or (repeated_by and self.holds_result(repeated_by)):
            return
        flight.orphaned, flight.started = True, time.time()
        try:
            if flight.stop:
                stop, flight.stop = flight.stop, None
                with suppress(SandboxError):  # it is then asked again, below
                    self._take(flight, waiting.result_of(stop, purse.console.tick), purse)
            while self.flight and flight.running:
                if self.relay.sandbox_id != self.lease.sandbox_id:
                    self.end_interpreter(purse)
                else:
                    self.poll(purse)
        except Interrupted as error:
            yield from self._stop(flight, error, purse)
            raise
        except ProviderError as error:
            flight.failed_collections += isinstance(error, UnknownOutcomeError | UnexpectedReplyError)
            if flight.failed_collections < 2:
                error.add(f"That call was to collect cell {flight.cells[0].number}. This cell did not run.")
                raise
            self.lease.drop()
            self.end_interpreter(purse)
        if self.flight and repeated_by and not flight.stopped and flight.cells[0].same_work(repeated_by):
            flight.orphaned = False
            purse.notice(f"This is the result of cell {flight.cells[0].number}, which did run. It was not run again.")
            return
        self.flight = None
        printed = "".join(event.text for event in flight.events if isinstance(event, Stream))
        purse.notice(self._verdict(flight) + (f" It printed {excerpt(printed, 2000)}." if printed else ""))
        yield from (event for event in flight.events if event.kind == "display")

    # Files, for programs that run without the interpreter

    @property
    def _has_unseen_files(self) -> bool:
        return self.keeps_state and self.jobs_ran_in == self.lease.sandbox_id and self.lease.left > 2 * CLOSING_SECONDS

    def send_files(self, purse: Purse) -> Iterator[Event]:
        is_same = self.lease.left > self.lease.assured_seconds + CLOSING_SECONDS
        if not is_same:
            yield from self.collect_files(purse)
        groups = {place[0] for place in self.snapshot.files.values()} & self.snapshot.groups.keys()
        is_same = is_same and self.relay.sandbox_id == self.lease.sandbox_id
        if self.unsent_files or (self.wipes_folder and is_same) or groups - (self.present if is_same else set()):
            self.snapshot.wanted |= self.snapshot.files.keys()
            yield from self.run(Cell("pass"), [], purse)

    def collect_files(self, purse: Purse) -> Iterator[Event]:
        self._follow_lease(purse)
        if self._has_unseen_files:
            yield from self.run(_LOOK_AT_FILES, [], purse)
        self.note_unseen_files(purse)

    def catch_up(self, purse: Purse, is_leaving: bool = False) -> None:
        try:
            list(self.settle(purse))
            list(self.collect_files(purse))
        except (ProviderError, CapError) as error:
            fate = "do not count" if is_leaving else "are not included"
            purse.notice(f"Changes that had not yet come back from blockrun {fate}, as fetching them failed: {error}")
