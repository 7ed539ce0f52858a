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
    UnexpectedReplyError,
    UnknownOutcomeError,
    UsageError,
)
from .executors.base import Executor, Load
from .executors.oneshot import OneShot
from .jobs import Completed, Job
from .outcome import MAX_NOTICES, Outcome
from .outputs.translate import safe_error
from .payment.purse import Purse
from .providers.execbox import NOT_TEXT, is_encoding_failure
from .results import Result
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

    def _outcome(self, cell: Cell) -> Outcome:
        outcome = Outcome(cell, self.executor, self.session.translator, Console())
        outcome.result.fail(RemoteError("NotRunError", "The job was not sent."), "not run")
        self.results.append(outcome.result)
        return outcome

    def run_jobs(self, jobs: Iterable[Job]) -> None:
        with self.session.spending(self.home, self.console) as purse:
            tasks = []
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
                raise UsageError("Give one or more lists to map over, all of the same length: --map x=xs")
            packer = OneShot(self.executor.provider, keeps_state=not cell.options.fresh)
            if not cell.options.fresh:
                list(self.home.settle(purse))
                packer.snapshot = self.home.snapshot
            purse.notice(self.session.check(cell, packer))
            cell.number = self.session.last_number = max(cell.number, self.session.last_number + 1)
            cells = []
            for row in zip(*columns.values(), strict=True):
                blobs, modules = variables.encode(dict(zip(columns, row, strict=True)))
                cells.append(replace(cell, inputs=cell.inputs | blobs, input_modules=cell.input_modules | modules))
            if cells:  # refuse before paying if the largest cannot fit
                packer.fit([max(cells, key=lambda item: sum(map(len, item.inputs.values())))], isolated=True)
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
                for event in events:
                    outcome.take(event)
            except UnexpectedReplyError as error:
                outcome.result.fail(safe_error(type(error).__name__, str(error)))
            return None

        return Task(make, outcome, finish)

    def _run(self, tasks: list[Task], purse: Purse) -> None:
        if not tasks:
            return
        provider, account = self.executor.provider, self.session.account
        step = provider.jobs_per_call
        queue: deque[Sequence[Task]] = deque(tasks[at : at + step] for at in range(0, len(tasks), step))
        sample = provider.request([task.make() for task in queue[0]])
        if sample.terms is None:  # each request has a price of its own
            price = sum(provider.request([task.make() for task in batch]).list_price for batch in queue)
        else:
            price = account.likely_price(sample) * len(queue)
        account.wallet.signer(self.console)  # a password is asked for here, not on a worker thread
        self.executor.prepare(
            price,
            sample.seconds + len(queue),
            purse,
            f"Running {counted(len(tasks), 'job')} in {counted(len(queue), 'call')}",
        )
        try:
            self._drain(queue, len(tasks), purse)
        finally:
            sent = [result for result in self.results if result.status != "not run"]
            for result in sent:
                result.cost = as_decimal(round(purse.total / len(sent)))
                if self.shows_outputs:
                    self._show(result, purse)
            if len(sent) < len(tasks):
                purse.notice(
                    f"{len(tasks) - len(sent):,} of {counted(len(tasks), 'job')} did not run; each result says why."
                )

    def _show(self, result: Result, purse: Purse) -> None:
        for output in result.outputs:  # a cell has one result, so each item's is a display
            is_result = output["output_type"] == "execute_result"
            self.console.output(output | {"output_type": "display_data"} if is_result else output)
        for notice in result.notices if len(purse.notices) < MAX_NOTICES else ():
            purse.notice(notice)

    def _drain(self, queue: deque[Sequence[Task]], total: int, purse: Purse) -> None:
        flying: dict[Future[list[Completed]], Sequence[Task]] = {}
        interrupt, done, failures = None, 0, 0
        while queue or flying:
            while queue and len(flying) < self.executor.provider.calls_in_flight:
                batch = queue.popleft()
                for task in batch:
                    task.outcome.result.fail(
                        RemoteError("UnknownOutcomeError", "The reply was not waited for."), "unknown"
                    )
                flying[waiting.in_background(lambda batch=batch: self._send(batch, purse))] = batch  # type: ignore[misc]
            state = "finishing what is paid for; interrupt again to abandon it" if interrupt else dollars(purse.total)
            self.console.activity = f"{self.executor.provider.name} · {bar(done, total)} · {state}"
            self.console.tick()
            for future in wait(flying, waiting.TICK, FIRST_COMPLETED).done:
                batch = flying.pop(future)
                try:
                    for task, completed in zip(batch, future.result(), strict=True):
                        task.outcome.result.status, task.outcome.result.error = "ok", None
                        task.finish(completed)
                    done, failures = done + len(batch), 0
                except SandboxError as error:
                    if not self._split(batch, error, queue, purse):
                        done, failures = done + len(batch), failures + 1
                        self._fail(batch, error, purse)
                        if failures >= MAX_FAILED_CALLS or not isinstance(error, ProviderError):
                            queue.clear()
            try:
                waiting.check()
            except Interrupted as error:
                if interrupt:
                    raise
                interrupt = error
            if interrupt:
                queue.clear()
        if interrupt:
            interrupt.add("The results of the jobs that ran are kept.")
            raise interrupt

    def _send(self, batch: Sequence[Task], purse: Purse) -> list[Completed]:
        return self.executor.submit([task.make() for task in batch], purse)

    def _split(self, batch: Sequence[Task], error: SandboxError, queue: deque[Sequence[Task]], purse: Purse) -> bool:
        """Halve a batch that failed because of one job's output, or its size, until that job is alone."""
        status = error.status if isinstance(error, ProviderError) else 0
        not_text = status in (400, 422, 500) and is_encoding_failure(getattr(error, "body", ""))
        if not_text and len(batch) == 1:
            batch[0].outcome.result.fail(safe_error(NOT_TEXT.name, NOT_TEXT.value))
        elif len(batch) > 1 and (not_text or status == 413):
            why = (
                "A job printed bytes that are not UTF-8, which fails its whole batch"
                if not_text
                else "A batch was too large"
            )
            purse.notice(f"{why}. It was split and sent again, in further calls.")
            queue.extendleft((batch[len(batch) // 2 :], batch[: len(batch) // 2]))
        else:
            return False
        return True

    def _fail(self, batch: Sequence[Task], error: SandboxError, purse: Purse) -> None:
        may_have_run = isinstance(error, UnknownOutcomeError | UnexpectedReplyError)
        purse.notice(str(error))
        for task in batch:
            task.outcome.result.fail(
                safe_error(type(error).__name__, str(error)), "unknown" if may_have_run else "not run"
            )


def _bounded(items: Iterable[Any]) -> list[Any]:
    taken = [item for item, _ in zip(items, range(MAX_JOBS + 1), strict=False)]
    if len(taken) > MAX_JOBS:
        raise UsageError(f"There are over {MAX_JOBS:,} jobs. Run a part at a time.")
    return taken
