"""Cells in; safe outputs and a receipt out. Every front end is a thin layer over one session."""

import copy
import re
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from . import providers, waiting
from . import settings as config
from .cells import MAX_SOURCE_CHARACTERS, Cell, Options
from .console import Console
from .errors import Interrupted, ProviderDownError, RefusedError, SandboxError, TooLargeError, UsageError
from .executors.base import Estimate, Executor
from .executors.oneshot import OneShot
from .executors.resident.executor import Resident
from .executors.resident.leases import SandboxGone
from .import_guard import guarded
from .jobs import Job
from .outcome import Outcome
from .outputs.translate import Translator
from .payment.account import Account
from .payment.bill import Bill
from .payment.call import Response
from .payment.ledger import LedgerError
from .payment.purse import Purse
from .providers.base import canonical
from .providers.blockrun import BlockRun
from .results import Result
from .state.snapshot import is_result
from .units import as_decimal, counted, duration, listing, paid_and_undecided, size


class Session:
    def __init__(self, practice: bool | None = None, notebook: str = "", to_practise: str = "") -> None:
        self.account = Account(config.load(practice=practice), notebook, to_practise=to_practise)
        self.account.yields_to_practice = practice is None
        self.provider = providers.find(self.account.settings.provider)
        self.is_bound = False  # to that provider, whatever a cell says
        self.translator = Translator()
        self.last_number = 0
        self.lock = threading.RLock()  # a stock kernel's subshells run magics side by side
        self._executors: dict[str, Executor] = {}
        self._languages: dict[str, Response] = {}
        self._said: set[str] = set()
        self._rehearsal: Session | None = None
        self._accounts = [self.account]
        self._is_closed = False

    def executor(self, name: str | None = None) -> Executor:
        provider = providers.find(name) if name else self.provider
        if self.is_bound and provider.name != self.provider.name:
            raise RefusedError(
                f"A cell asks for {provider.name}, but --provider binds this run to {self.provider.name}. "
                "Change the cell, or leave out --provider."
            )
        if provider.name not in self._executors:
            own = copy.copy(provider)
            self._executors[provider.name] = Resident(own) if isinstance(own, BlockRun) else OneShot(own)
        return self._executors[provider.name]

    def rehearsal(self) -> "Session":
        """For `--practice` on one cell: a session beside this one, in play money, with variables of its own."""
        with self.lock:
            if self.account.practice:
                return self
            if not self._rehearsal:
                self._rehearsal = Session(True, self.account.notebook)
                self._rehearsal.provider = self.provider
                self._accounts.append(self._rehearsal.account)
            return self._rehearsal

    def follow_settings(self, console: Console) -> None:
        """Before each command. Practice holds as soon as it is turned on, and ends only with the session."""
        with self.lock, guarded():
            if self._is_closed:
                raise UsageError("This Sandbox is closed. Make a new one. Nothing was charged.")
            account, settings = self.account, self.account.reload()
            if account.is_superseded:
                console.say("notice", self._go_over_to_practice())
            elif account.practice and account.yields_to_practice and not settings.asks_for_practice:
                account.yields_to_practice = False
                console.say("notice", "Practice was turned off, but holds here until a restart, so nothing is paid.")

    def _go_over_to_practice(self) -> str:
        rehearsal, told = self.rehearsal(), ["Practice is on from this cell, in play money."]
        assert rehearsal.account.practice
        for name, real in self._executors.items():
            if real.flight:
                told.append(f"What {name} had not yet sent back does not count.")
            if live := real.live_values():
                told.append(f"Only the real sandbox holds {listing(live)}.")
            real.snapshot.interpreter_ended()
            if real.snapshot and rehearsal.account.practice.machine.isolated:
                rehearsal.executor(name).take_over(real.snapshot, Purse(rehearsal.account, Console()))
            elif real.snapshot:
                told.append(f"Variables and files from {name} stay behind: unisolated, loading them would not be safe.")
        self.account, self._executors, self._languages = rehearsal.account, rehearsal._executors, {}
        self.account.yields_to_practice = True
        return " ".join(told)

    @contextmanager
    def spending(self, executor: Executor, console: Console, receipt: bool = True) -> Iterator[Purse]:
        """The frame around everything that can pay: however it ends, the user learns what it cost."""
        with self.lock, guarded(), waiting.interrupts_deferred():
            purse = Purse(self.account, console)
            console.activity = f"{executor.provider.name} · running"
            try:
                self._warn_once(purse)
                yield purse
            except KeyboardInterrupt as interrupt:
                purse.stop_paying()
                error = interrupt if isinstance(interrupt, Interrupted) else Interrupted()
                error.add(purse.statement())
                raise error from None
            except SandboxError as error:
                if isinstance(error, ProviderDownError) and executor.provider.closed:
                    error.add(f"{executor.provider.name}'s service was shut down.")
                error.add(purse.statement())
                receipt = False
                raise
            finally:
                console.activity = ""
                purse.close()
                for notice in purse.notices:
                    console.say("notice", notice)
                if (receipt or purse.paid) and self.account.settings.receipts:
                    console.say("receipt", self._receipt(executor, purse, time.monotonic() - console.started))

    def _warn_once(self, purse: Purse) -> None:
        warnings = [
            f"{variable} is ignored: the environment may not raise a cap, change an address or end practice "
            "for a stored wallet. "
            "Use `sandbox-kernel config set`."
            for variable in self.account.reload().ignored
        ]
        for warning in set(warnings) - self._said:
            self._said.add(warning)
            purse.notice(warning)

    def _receipt(self, executor: Executor, purse: Purse, seconds: float) -> str:
        left, cost = executor.time_left(), paid_and_undecided(purse.paid, purse.undecided)
        parts = [
            executor.provider.name + (" (practice, play money)" if self.account.practice else ""),
            duration(seconds),
            cost + (" (shared call)" if purse.shared and not purse.paid else ""),
            f"session {self.cost()}",
            *([f"sandbox {duration(left)} left"] if left else []),
        ]
        return " · ".join(parts)

    @property
    def payer(self) -> Account:
        """The account that matters most: the real one, if it paid anything before practice was turned on."""
        first = self._accounts[0]
        return first if first is self.account or first.session_total() else self.account

    def cost(self, account: Account | None = None) -> str:
        account = account or self.account
        try:
            return paid_and_undecided(account.session_total(), account.session_undecided())
        except LedgerError:  # no reason to lose the result that this goes with
            return "not known, as the ledger cannot be read"

    def has_result(self, cell: Cell) -> bool:
        """Whether the cell has run already, in an earlier cell's call."""
        return self.executor(cell.options.provider).holds_result(cell)

    def run(
        self, cell: Cell, console: Console, ahead: Sequence[Cell] = (), hint: Callable[[str], str] | None = None
    ) -> Result:
        """Cells `ahead` are certain to be run next, and may share this one's call. `hint` may explain an error."""
        home = self.executor(cell.options.provider)
        if cell.is_free:
            return Result(home.provider.name)
        with self.spending(home, console) as purse:
            executor = home.fresh() if cell.options.fresh else home
            cell.number = self.last_number = max(cell.number, self.last_number + 1)
            outcome = Outcome(cell, executor, self.translator, console)
            try:
                if cell.is_raw:
                    self._run_raw(cell, executor, outcome, purse)
                else:
                    purse.notice(self.check(cell, executor))
                    purse.shared = executor.holds_result(cell)
                    sharing = [] if purse.shared else self._sharing(cell, ahead, executor)
                    for event in executor.run(cell, sharing, purse):
                        outcome.take(event)
            except KeyboardInterrupt:
                executor.leave_flight(purse)
                raise
            finally:
                result = outcome.result
                purse.notice(hint(result.error.value) if hint and result.error else "")
                purse.notices[:] = result.notices = [*purse.notices, *result.notices]
                console.started -= result.seconds if purse.shared and not purse.paid else 0  # it ran earlier
                result.cost, result.seconds = as_decimal(purse.paid), time.monotonic() - console.started
        return result

    def check(self, cell: Cell, executor: Executor) -> str:
        """Refuse a Python cell that could only waste its price. Returns a warning, if there is one."""
        provider = executor.provider
        if len(cell.text) > MAX_SOURCE_CHARACTERS:
            raise TooLargeError(
                f"The cell's source is {size(len(cell.text))}; the limit is 10 MB. Upload data as a file."
            )
        if cell.options.args or cell.options.compiler_options:
            raise UsageError("--args and --compiler-options are for --raw and for other languages.")
        if cell.input_modules and provider.packages == "none":
            raise UsageError(
                f"{provider.name} has no {min(cell.input_modules)} to hold that variable. Send plain lists "
                "and dicts, or use blockrun."
            )
        executor.allowance(cell)
        installs = r"get_ipython\(\)\.(run_line_magic\('pip', |system\(['\"](python3? -m )?pip3? )['\"]?install"
        if not isinstance(executor, Resident) and re.search(installs, cell.source):
            if provider.network is False:
                raise UsageError(f"{provider.name} has no network, so pip cannot install. `%sandbox use blockrun` can.")
            return (
                f"{provider.name} may have no network, and forgets an install after this cell. On blockrun it "
                "works and lasts."
            )
        return ""

    def _sharing(self, first: Cell, ahead: Sequence[Cell], executor: Executor) -> list[Cell]:
        cells: list[Cell] = []
        for cell in [] if first.options.fresh or first.options.outputs else ahead:
            try:
                if cell.is_raw or cell.options.fresh or self.executor(cell.options.provider) is not executor:
                    break
                if self.check(cell, executor):
                    break
            except SandboxError:  # it is reported when its turn comes
                break
            if not cell.is_free:
                cell.number = max(cell.number, (cells[-1] if cells else first).number + 1)
                cells.append(cell)
        return cells

    def job_for(self, job: Job, executor: Executor, console: Console) -> Job:
        """`job` with its language as the provider names it. Refuses what the provider cannot run."""
        provider, language = executor.provider, canonical(job.lang)

        def fetch(path: str) -> Response:
            if path not in self._languages or not self._languages[path].ok:
                self._languages[path] = self.account.send(provider.name, path, None, console.tick)
            return self._languages[path]

        found = provider.find_language(language, fetch)
        if not found:
            others = [name for name in providers.that_run(language) if name != provider.name]
            advice = f"{' or '.join(others)} does: %%sandbox {others[0]} --lang {language}" if others else ""
            advice = advice or "execbox has the longest list; `%sandbox providers` shows the usual ones."
            raise UsageError(f"{provider.name} does not run {job.lang!r}. {advice}")
        most = provider.max_seconds + provider.grace + provider.margin
        if (job.timeout or 0) > most:
            raise UsageError(f"{provider.name} allows a program {duration(most)} at most. Give a shorter --timeout.")
        return replace(job, lang=found)

    def _run_raw(self, cell: Cell, executor: Executor, outcome: Outcome, purse: Purse) -> None:
        if cell.inputs or cell.options.outputs:
            raise UsageError("-i and -o work only with Python, and not with --raw. Use --stdin and the output.")
        job = self.job_for(as_job(cell.text, cell.options), executor, purse.console)
        call = executor.provider.request([job])

        def attempt() -> None:
            estimate = Estimate("This cell", 1, self.account.likely_price(call), call.seconds, job.timeout)
            for event in (*executor.settle(purse), *executor.prepare(estimate, purse)):
                outcome.take(event)
            outcome.take_raw(executor.submit([job], purse)[0])

        self.account.wallet.address()
        try:
            attempt()
        except SandboxGone as gone:
            if gone.may_have_run:
                gone.add("It is not run again by itself.")
                raise
            attempt()

    def use(self, name: str, console: Console, gpu: str = "", lifetime: float | None = None) -> list[str]:
        """Make `name` the default provider and move the state there. Returns what to tell the user."""
        old, new = self.executor(), self.executor(name)
        if (gpu or lifetime) and not isinstance(new, Resident):
            raise UsageError("--gpu and --lifetime are for blockrun: %sandbox use blockrun --gpu T4 --lifetime 20m")
        with self.spending(new, console, receipt=False) as purse:
            told = [f"Cells now run on {new.provider.name}."]
            if new.provider.closed and not self.account.practice:
                told.append("Its service was shut down, so expect no answer.")
            if new is not old:
                old.catch_up(purse, is_leaving=True)
                new.catch_up(purse)
            is_moving = new is not old and bool(old.snapshot)
            why = f"Moving to {new.provider.name} takes along only what is saved."
            conditions = old.consent_to_leave(why) if new is not old else []
            if is_moving:
                conditions += new.consent_to_leave(why)
            with purse.tab.asking(conditions):  # together with a GPU's price, if there is one
                if isinstance(new, Resident):
                    new.choose_machine(gpu, lifetime, purse)
                if conditions:
                    purse.plan(Bill("This"))
            if is_moving:
                told.append(_move_state(old, new, purse))
            elif new is not old:
                old.reset(purse)
            self.provider = new.provider
        return told

    def reset(self, console: Console) -> None:
        with self.spending(self.executor(), console, receipt=False) as purse:
            for executor in self._executors.values():
                executor.reset(purse)

    def close(self) -> None:
        """Pays for nothing: a sandbox is left to expire."""
        self._is_closed = True
        for account in self._accounts:
            account.close()


def as_job(source: str, options: Options) -> Job:
    return Job(
        source, options.lang, options.stdin, options.args, options.compiler_options, options.env, options.timeout
    )


def _move_state(old: Executor, new: Executor, purse: Purse) -> str:
    old.end_interpreter(purse)
    moved = old.snapshot
    new.take_over(moved, purse)
    old.reset(purse)
    variables = sum(not is_result(name) for name in moved.variables)
    return f"Moved {counted(variables, 'variable')} and {counted(len(moved.files), 'file')} from {old.provider.name}."
