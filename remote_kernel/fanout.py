"""Many isolated jobs, in as few calls as the provider allows. One job's failure spoils no other."""

from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, replace
from typing import Any

from . import variables, waiting
from .cells import Cell
from .console import Console, bar
from .errors import (
    Interrupted,
    ProviderError,
    RemoteError,
    SandboxError,
    ShortWindowError,
    UnexpectedReplyError,
    UnknownOutcomeError,
    UsageError,
)
from .executors.base import Estimate, Executor, Load
from .executors.oneshot import OneShot
from .executors.resident.leases import SandboxGone
from .jobs import Completed, Job
from .outcome import MAX_NOTICES, Outcome
from .outputs.translate import safe_error
from .payment.purse import Purse
from .providers.execbox import NOT_TEXT, is_encoding_failure
from .results import Result, Status
from .session import Session
from .units import as_decimal, counted, dollars

MAX_JOBS = 100_000
MAX_FAILED_CALLS = 3  # in a row


@dataclass
class Task:
    make: Callable[[], Job]  # called when it is sent, so that large jobs are not all in memory at once
    outcome: Outcome
    finish: Callable[[Completed], None]


class FanOut:
    """`results` is filled in as calls return, so whatever stops the run keeps what was paid for."""

    def __init__(self, session: Session, console: Console, provider: str | None, shows_outputs: bool = False) -> None:
        self.session, self.console, self.shows_outputs = session, console, shows_outputs
        self.home = session.executor(provider)
        self.executor: Executor = self.home.fresh()
        self.results: list[Result] = []
        self.queue: deque[Sequence[Task]] = deque()
        self.done = 0
        self.failures = 0
        self.idle_rounds = 0  # in a row, each with a sandbox that ended before any job ran
        self.timeout: float | None = None  # the longest that the user gave a job

    def _outcome(self, cell: Cell) -> Outcome:
        outcome = Outcome(cell, self.executor, self.session.translator, Console())
        outcome.result.fail(RemoteError("NotRunError", "The job was not sent."), "not run")
        self.results.append(outcome.result)
        return outcome

    def run_jobs(self, jobs: Iterable[Job]) -> None:
        with self.session.spending(self.home, self.console) as purse:
            tasks = []
            if not isinstance(jobs, Iterable):
                raise UsageError("run_many takes a list of jobs: run_many([Job(source, lang, stdin)]).")
            for index, given in enumerate(_bounded(jobs)):
                if not isinstance(given, Job):
                    raise UsageError(
                        f"Item {index} is a {type(given).__name__}. Wrap each program: Job(source, lang, stdin)."
                    )
                try:
                    job = self.session.job_for(given, self.executor, self.console)
                    self.executor.provider.request([job])
                except SandboxError as error:
                    error.add(f"(Job {index}.)")
                    raise
                self.timeout = max(self.timeout or 0, job.timeout or 0) or None
                outcome = self._outcome(Cell(""))
                tasks.append(Task(lambda job=job: job, outcome, outcome.take_raw))  # type: ignore[misc]
            self._run(tasks, purse)

    def run_map(self, cell: Cell, lists: Mapping[str, Iterable[Any]]) -> None:
        """Run `cell` once for each position in `lists`. It may read the session's state, and changes none."""
        with self.session.spending(self.home, self.console) as purse:
            if cell.is_raw:
                raise UsageError(
                    "--map works only with Python, and not with --raw. For programs, use Sandbox.run_many."
                )
            try:
                columns = {name: _bounded(items) for name, items in lists.items()}
            except TypeError as error:
                raise UsageError(f"Only a list or other iterable can be mapped over: {error}.") from None
            if len({len(column) for column in columns.values()}) != 1:
                raise UsageError("Give one or more lists to map over, all of the same length.")
            packer = OneShot(self.executor.provider, keeps_state=not cell.options.fresh)
            if not cell.options.fresh:
                self.home.catch_up(purse)
                packer.snapshot = self.home.snapshot
            purse.notice(self.session.check(cell, packer))
            cell.number = self.session.last_number = max(cell.number, self.session.last_number + 1)
            cells, self.timeout = [], cell.options.timeout
            self.results.clear()  # of an attempt at which the user declined a file
            self.queue.clear()
            for row in zip(*columns.values(), strict=True):
                blobs, modules = variables.encode(dict(zip(columns, row, strict=True)))
                cells.append(replace(cell, inputs=cell.inputs | blobs, input_modules=cell.input_modules | modules))
            if cells:  # refuse before paying if the largest cannot fit
                largest = max(cells, key=lambda item: sum(map(len, item.inputs.values())))
                self.session.check(largest, packer)
                packer.fit([largest], isolated=True)
            self._run([self._map_task(packer, item) for item in cells], purse)

    def _map_task(self, packer: OneShot, cell: Cell) -> Task:
        outcome, markers = self._outcome(cell), []

        def make() -> Job:
            load: Load = packer.pack([cell], isolated=True)
            markers.append(load.marker)
            return packer.job(load)

        def finish(done: Completed) -> None:
            if not done.ran:
                return outcome.take_raw(done)
            try:
                events = packer.open_report(done, markers[-1]).events
                if [event.kind for event in events].count("end") != 1:
                    raise packer.provider.unexpected("its results do not match the cell", "")
                packer.take_note(events)
                for event in events:
                    outcome.take(event)
            except UnexpectedReplyError as error:
                outcome.result.fail(safe_error(type(error).__name__, str(error)))
            return None

        return Task(make, outcome, finish)

    def _run(self, tasks: list[Task], purse: Purse) -> None:
        if not tasks:
            return
        step = self.executor.provider.jobs_per_call
        self.queue += (tasks[at : at + step] for at in range(0, len(tasks), step))
        try:
            while self.queue:  # again only if BlockRun's sandbox runs out
                before = self.done
                self._drain(self._prepare(purse), purse)
                self.idle_rounds = self.idle_rounds + 1 if self.done == before else 0
                if self.idle_rounds == 2:
                    purse.notice("Two sandboxes ended before a job could start. Try again later.")
                    self.queue.clear()
        finally:
            sent = [result for result in self.results if result.status != "not run"]
            for result in sent:
                result.cost = as_decimal(round(purse.paid / len(sent)))
                if self.shows_outputs:
                    self._show(result, purse)
            if 0 < len(sent) < len(tasks):
                purse.notice(
                    f"{len(tasks) - len(sent):,} of {counted(len(tasks), 'job')} did not run; each result says why."
                )

    def _show(self, result: Result, purse: Purse) -> None:
        for output in result.outputs:  # a cell has one result, so each item's is a display
            is_result = output["output_type"] == "execute_result"
            self.console.output(output | {"output_type": "display_data"} if is_result else output)
        for notice in result.notices if len(purse.notices) < MAX_NOTICES else ():
            purse.notice(notice)

    def _prepare(self, purse: Purse) -> float:
        """Price all that is queued, before any of it. Returns how long one call may take."""
        provider, account, queue = self.executor.provider, self.session.account, self.queue
        sample = provider.request([task.make() for task in queue[0]])
        if sample.terms is None:  # each request has a price of its own
            price = sum(provider.request([task.make() for task in batch]).list_price for batch in queue)
        else:
            price = account.likely_price(sample) * len(queue)
        purpose = f"Running {counted(sum(map(len, queue)), 'job')} in {counted(len(queue), 'call')}"
        account.wallet.address()
        self.executor.prepare(Estimate(purpose, len(queue), price, sample.seconds, self.timeout), purse)
        account.wallet.signer(self.console)  # a password is asked for here, not on a worker thread
        return sample.seconds

    def _drain(self, seconds: float, purse: Purse) -> None:
        """Keep calls in flight until the queue is empty, or the sandbox has less than `seconds` left."""
        provider, interrupt = self.executor.provider, None
        flying = dict([self._start(purse)])
        while flying:
            while self.queue and len(flying) < provider.calls_in_flight and self.executor.has_time(seconds):
                flying.update([self._start(purse)])
            state = "finishing what is paid for; interrupt again to abandon it" if interrupt else dollars(purse.paid)
            self.console.activity = f"{provider.name} · {bar(self.done, len(self.results))} · {state}"
            self.console.tick()
            for future in wait(flying, waiting.TICK, FIRST_COMPLETED).done:
                self._land(flying.pop(future), future, purse)
            try:
                waiting.check()
            except Interrupted as error:
                if interrupt:
                    raise
                interrupt = error
                purse.stop_paying()
            if interrupt or self.failures >= MAX_FAILED_CALLS:
                self.queue.clear()
        if interrupt:
            interrupt.add("The results of the jobs that ran are kept.")
            raise interrupt

    def _start(self, purse: Purse) -> tuple[Future[list[Completed]], Sequence[Task]]:
        batch = self.queue.popleft()
        _mark(batch, UnknownOutcomeError("The reply was not waited for."))
        return waiting.in_background(lambda: self._send(batch, purse)), batch

    def _land(self, batch: Sequence[Task], future: Future[list[Completed]], purse: Purse) -> None:
        try:
            for task, completed in zip(batch, future.result(), strict=True):
                task.outcome.result.status, task.outcome.result.error = "ok", None
                task.finish(completed)
            self.failures = 0
        except SandboxError as error:
            _mark(batch, error)
            if isinstance(error, SandboxGone) and not error.may_have_run:
                self.queue.appendleft(batch)
                return
            if self._split(batch, error, purse):
                return
            purse.notice(str(error))
            self.failures += 1 if isinstance(error, ProviderError) else MAX_FAILED_CALLS
        self.done += len(batch)

    def _send(self, batch: Sequence[Task], purse: Purse) -> list[Completed]:
        try:
            return self.executor.submit([task.make() for task in batch], purse)
        except ShortWindowError:  # now that the window is known, the default time limits fit it
            return self.executor.submit([task.make() for task in batch], purse)

    def _split(self, batch: Sequence[Task], error: SandboxError, purse: Purse) -> bool:
        """Halve a batch that failed because of one job's output, or its size, until that job is alone."""
        status = error.status if type(error) is ProviderError and self.executor.provider.jobs_per_call > 1 else 0
        not_text = status in (400, 422) and is_encoding_failure(getattr(error, "body", ""))
        if not_text and len(batch) == 1:
            batch[0].outcome.result.fail(safe_error(NOT_TEXT.name, NOT_TEXT.value))
        elif len(batch) > 1 and (not_text or status == 413):
            why = (
                "A job printed bytes that are not UTF-8, which fails its whole batch"
                if not_text
                else "A batch was too large"
            )
            purse.notice(f"{why}. It was split and sent again, in further calls.")
            self.queue.extendleft((batch[len(batch) // 2 :], batch[: len(batch) // 2]))
        else:
            return False
        return True


def _mark(batch: Sequence[Task], error: SandboxError) -> None:
    is_unknown = isinstance(error, UnknownOutcomeError | UnexpectedReplyError) or getattr(error, "may_have_run", False)
    status: Status = "unknown" if is_unknown else "not run"
    for task in batch:
        task.outcome.result.fail(safe_error(type(error).__name__, str(error)), status)


def _bounded(items: Iterable[Any]) -> list[Any]:
    taken = [item for item, _ in zip(items, range(MAX_JOBS + 1), strict=False)]
    if len(taken) > MAX_JOBS:
        raise UsageError(f"There are over {MAX_JOBS:,} jobs. Run a part at a time.")
    return taken
