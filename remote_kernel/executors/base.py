"""What both executors share: building the runner's request, and handing out its report cell by cell."""

import secrets
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ..cells import Cell, ends_in_semicolon
from ..errors import ShortWindowError, UnexpectedReplyError, UsageError, excerpt
from ..jobs import Completed, Job
from ..payment.bill import Bill, Condition, Item
from ..payment.call import Call, Response
from ..payment.exchange import pay
from ..payment.purse import Purse
from ..providers.base import Provider
from ..runner import envelope
from ..state.reach import Reach
from ..state.shipment import Shipment
from ..state.snapshot import Loss, Snapshot, loss_notices
from ..units import duration, listing, size
from . import report
from .report import End, Event, Report

MAX_SHARED_CELLS = 200
MAX_PACKAGES = 2000
OUTPUT_BYTES = 4_000_000
RUNNER_BYTES = 40_000
SMALLEST_REPLY = 24_000


class NoResultError(UnexpectedReplyError):
    """The provider ran the job, but the runner's report is not in what it printed."""


@dataclass
class Load:
    """Cells with all that they need, ready to send."""

    cells: list[Cell]
    reach: Reach
    shipment: Shipment
    cargo: bytes
    marker: str = ""
    seconds: float = 0
    has_state: bool = True

    def __post_init__(self) -> None:
        self.wanted = frozenset(self.reach.snapshot.wanted)  # held back before, and now on board


@dataclass(frozen=True)
class Estimate:
    """Of calls that each run jobs."""

    purpose: str
    calls: int
    price: int  # of them all
    seconds: float  # the most that one may take
    timeout: float | None  # if the user gave one


@dataclass
class Flight:
    """Cells that were sent together, and whose results have not all been handed out."""

    cells: deque[Cell]
    events: deque[Event] = field(default_factory=deque)
    losses: dict[str, Loss] = field(default_factory=dict)

    @property
    def is_over(self) -> bool:
        return True


class Executor(ABC):
    def __init__(self, provider: Provider, keeps_state: bool = True) -> None:
        self.provider, self.keeps_state = provider, keeps_state
        self.snapshot = Snapshot()
        self.token = secrets.token_hex(6)
        self.flight: Flight | None = None

    @abstractmethod
    def launch(self, cells: list[Cell], purse: Purse) -> None:
        """Send the first cell, and as many of the others as can share its call."""

    @abstractmethod
    def fresh(self) -> "Executor":
        """An executor on the same provider that neither reads nor keeps state."""

    def poll(self, purse: Purse) -> None:
        raise self.provider.unexpected("the run did not end", "")

    def prepare(self, estimate: Estimate, purse: Purse) -> Sequence[Event]:
        """Get ready to `submit` jobs, and set their price aside."""
        purse.plan(Bill(estimate.purpose, [Item(estimate.price, "to run it")]))
        return ()

    def submit(self, jobs: list[Job], purse: Purse) -> list[Completed]:
        """One call. Jobs with no time limit of their own get one that fits the provider's payment window."""
        try:
            response = self.send(self.call_for(jobs), purse)
        except ShortWindowError as error:
            window = self.provider.window = error.seconds - 1
            if window < 1 or any(job.timeout for job in jobs):
                raise
            jobs = [replace(job, timeout=window) for job in jobs]
            response = self.send(self.call_for(jobs), purse)
        return self.provider.read(response, jobs)

    def call_for(self, jobs: list[Job]) -> Call:
        return self.provider.request(jobs)

    def send(self, call: Call, purse: Purse) -> Response:
        if purse.tab.has_question:  # even the request for a quote would carry the data
            purse.plan(Bill("This cell", [Item(purse.account.likely_price(call), "to run it")]))
        return pay(call, purse)

    def settle(self, purse: Purse, repeated_by: Cell | None = None) -> Iterator[Event]:
        """Find out what became of a run that was left behind."""
        yield from ()

    def send_files(self, purse: Purse) -> Sequence[Event]:
        """Where the sandbox keeps files, put the snapshot's new ones there now."""
        return ()

    def live_values(self) -> list[str]:
        """What a living sandbox holds and the snapshot lacks, by the names that the user knows."""
        return []

    def consent_to_leave(self, why: str) -> list[Condition]:
        """What the user must agree to before `end_interpreter`."""
        return []

    def catch_up(self, purse: Purse, is_leaving: bool = False) -> None:
        """Bring into the snapshot what happened in the sandbox unseen. If that fails, say so and go on."""
        return

    def leave_flight(self, purse: Purse) -> None:
        """Nobody will ask for the results that are still in hand."""
        if self.flight:
            ran = list(self.flight.cells)[: sum(isinstance(event, End) for event in self.flight.events)]
            purse.notice(
                f"These cells ran, and their changes count: {listing([str(cell.number) for cell in ran], 30)}."
            )
        self.flight = None

    def files_changed(self, names: set[str]) -> None:
        """The snapshot has these from somewhere other than the sandbox."""
        return

    def lacks_files(self, names: list[str]) -> bool:
        """Whether these, from `files_changed`, are known not to have reached a sandbox that keeps them."""
        return True

    def end_interpreter(self, purse: Purse) -> None:
        """From here on the snapshot is all there is."""
        self.flight = None

    def take_over(self, snapshot: Snapshot, purse: Purse) -> None:
        """Its names replace ours."""
        self.end_interpreter(purse)
        replaced = snapshot.files.keys() & self.snapshot.files.keys()  # the others go when a cell needs them
        self.snapshot.absorb(snapshot)
        self.files_changed(replaced)

    def reset(self, purse: Purse) -> None:
        self.snapshot = Snapshot()
        self.end_interpreter(purse)

    def has_time(self, seconds: float) -> bool:
        return True

    def time_left(self) -> float | None:
        return None

    def has_sent(self, cell: Cell) -> bool:
        return bool(self.flight and self.flight.cells and self.flight.cells[0].same_work(cell))

    def holds_result(self, cell: Cell) -> bool:
        return self.has_sent(cell)

    def allowance(self, cell: Cell) -> float:
        provider = self.provider
        if cell.options.timeout and cell.options.timeout > provider.max_seconds:
            raise UsageError(
                f"{provider.name} allows a cell {duration(provider.max_seconds)} at most. "
                "Give a shorter --timeout, or use blockrun, where a cell can run for hours."
            )
        return cell.options.timeout or max(1, min(provider.default_seconds, self.longest_run))

    @property
    def longest_run(self) -> float:
        return self.provider.window - self.provider.grace - self.provider.margin

    def run(self, cell: Cell, ahead: list[Cell], purse: Purse) -> Iterator[Event]:
        """The events of `cell`, ending with its `End`. Cells `ahead` may run too, and wait their turn."""
        if not self.holds_result(cell):
            self.launch([cell, *ahead], purse)
        yield from self.events(purse)

    def events(self, purse: Purse) -> Iterator[Event]:
        """Those of the next cell in flight."""
        while self.flight:
            flight = self.flight
            while flight.events:
                event = flight.events.popleft()
                if isinstance(event, End):
                    self._finish_cell(flight, purse)
                    yield event
                    return
                yield event
            self.poll(purse)

    def _finish_cell(self, flight: Flight, purse: Purse) -> None:
        number = flight.cells.popleft().number
        if not flight.cells or flight.is_over and not any(isinstance(event, End) for event in flight.events):
            self.flight = None  # the remaining cells never started
        due = {name: loss for name, loss in flight.losses.items() if loss.cell <= number or not self.flight}
        flight.losses = {name: loss for name, loss in flight.losses.items() if name not in due}
        for notice in loss_notices(due):
            purse.notice(notice)

    def accept(self, flight: Flight, reply: Report, live: bool = False) -> None:
        ends = sum(isinstance(event, End) for event in (*flight.events, *reply.events))
        if ends > len(flight.cells) or not (ends or reply.running):
            raise self.provider.unexpected("its results do not match the cells", "")
        self.take_note(reply.events)
        flight.events += reply.events
        if self.keeps_state:
            flight.losses |= self.snapshot.apply(reply.changes, flight.cells[ends - 1].number, live)

    def take_note(self, events: list[Event]) -> None:
        for event in events:
            if isinstance(event, report.Wanted):
                self.snapshot.wanted.add(event.name)
            elif isinstance(event, report.Installed):
                merged = list((self.snapshot.packages | event.packages).items())[:MAX_PACKAGES]
                self.snapshot.packages = {name: requirement for name, requirement in merged if requirement}

    def open_report(self, done: Completed, marker: str) -> Report:
        try:
            body = envelope.unframe(done.stdout, marker, done.spilled)
            if body is not None:
                return report.parse(envelope.decode(body))
        except envelope.CutShort as error:
            failure, provider = self.provider.unexpected(str(error), done.stdout[-300:]), self.provider
            fitting = max(0, envelope.bytes_within(len(done.stdout)))
            if provider.spill_files or fitting >= SMALLEST_REPLY:
                provider.stdout_bytes = min(provider.stdout_bytes, fitting)
                failure.add(f"It cuts output at {size(len(done.stdout))}. Later replies allow for that: run it again.")
            raise failure from None
        except ValueError as error:
            raise self.provider.unexpected(str(error), done.stdout[-300:]) from None
        printed = (done.stderr or done.stdout).strip()[-300:]
        if done.error:
            detail = f" It printed {excerpt(printed)}." if printed else ""
            raise NoResultError(f"The cell gave no result on {self.provider.name}. {done.error.value}{detail}")
        raise self.provider.unexpected("the cell's result is not in it", printed)

    def reach(self, cells: list[Cell]) -> tuple[Reach, list[dict[str, Any]]]:
        """What the cells can touch, and each cell as the runner takes it."""
        reach, orders = Reach(self.snapshot), []
        for cell in cells:
            loaded, source = len(reach.variables), cell.source
            reach.add(source, {*self.snapshot.wanted, *cell.options.outputs}, set(cell.inputs))
            reach.modules |= cell.input_modules
            lines = source.rstrip().count("\n") + 1  # a cell magic becomes one line, which tracebacks show as typed
            shown = (
                "\n".join(cell.text.lstrip("\n").split("\n")[:lines])
                if lines == 1 or lines == cell.text.rstrip().count("\n") + 1
                else ""
            )
            orders.append(
                {
                    "source": source,
                    "shown": shown if cell.text.strip() != source.strip() else "",
                    "number": cell.number,
                    "quiet": ends_in_semicolon(source),
                    "seconds": self.allowance(cell),
                    "stdin": cell.options.stdin,
                    "env": cell.options.env,
                    "inputs": cell.inputs,
                    "outputs": list(cell.options.outputs),
                    "load": None if reach.is_dynamic else reach.variables[loaded:],
                }
            )
        return reach, orders

    def limits(self, seconds: float, reply_bytes: int, value_bytes: int) -> dict[str, Any]:
        provider = self.provider
        output = min(OUTPUT_BYTES, reply_bytes // 2)
        return {
            "seconds": seconds,
            "grace": provider.grace,
            "cpu_share": provider.cpu_share,
            "memory": provider.memory,
            "reply": reply_bytes,
            "output": output,
            "value": value_bytes,
            "returned": reply_bytes - 20_000,
        }

    def note_held_files(self, load: Load, purse: Purse) -> None:
        if load.shipment.held_files:
            held = [f"{name[2:]} ({self.snapshot.size_of(name)})" for name in load.shipment.held_files]
            purse.notice(f"Not sent with this cell, which does not name them: {listing(held)}.")


def may_have_run(cells: list[Cell]) -> str:
    numbers = listing([str(cell.number) for cell in cells], 30)
    return f"Cell{'s' * (len(cells) > 1)} {numbers} may have run in the sandbox."
