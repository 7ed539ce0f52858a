"""Builds a cell's `Result` from what the sandbox reported, showing each output on the way."""

import re

from . import variables
from .cells import Cell
from .console import Console, Output
from .errors import RemoteError
from .executors import report
from .executors.base import Executor
from .jobs import Completed
from .outputs.text import safe_text
from .outputs.translate import Translator, error_output, safe_error
from .providers import PROVIDERS
from .results import Result
from .units import duration, size

MAX_NOTICES = 20
MAX_RAW_CHARACTERS = 4_000_000
_KILLED = -9


class Outcome:
    def __init__(self, cell: Cell, executor: Executor, translator: Translator, console: Console) -> None:
        self.cell, self.executor, self.translator, self.console = cell, executor, translator, console
        self.result = Result(executor.provider.name)
        self._failure: RemoteError | None = None

    def _show(self, output: Output | None) -> None:
        if output:
            self.result.collector.add(output)
            self.console.output(output)

    def _notice(self, text: str) -> None:
        if text not in self.result.notices and len(self.result.notices) < MAX_NOTICES:
            self.result.notices.append(text)

    def _rich(self, kind: str, data: object, metadata: object, identity: str | None = None) -> None:
        notices: list[str] = []
        self._show(self.translator.rich(kind, data, metadata, identity, notices))
        for notice in notices:
            self._notice(notice)

    def take(self, event: report.Event) -> None:
        # The last error is the cell's own, and is shown last. One before it came from some `_repr_html_`.
        if self._failure and isinstance(event, report.Failure):
            self._show(error_output(self._failure))
        match event:
            case report.Stream():
                self._show(self.translator.stream(event.stream, event.text))
            case report.Rich():
                self._rich(event.kind, event.data, event.metadata, event.id)
            case report.Clear():
                self._show({"output_type": "clear_output", "wait": event.wait})
            case report.Failure():
                self._failure = safe_error(event.name, event.value, event.traceback)
            case report.Notice():  # marked, so that it cannot pass for a receipt
                self._notice("From the sandbox: " + " ".join(safe_text(event.text[:700]).split()))
            case report.Values():
                self._receive(event.blobs)
            case report.End():
                self._end(event)

    def _receive(self, blobs: dict[str, bytes]) -> None:
        try:
            self.result.variables = variables.decode(blobs, self.cell.options.outputs)
        except ValueError as error:
            self.result.fail(safe_error("TransferError", f"{error} The cell itself ran."))

    def _end(self, end: report.End) -> None:
        provider = self.executor.provider
        self.result.seconds = end.seconds
        if end.cut:
            self._notice(
                f"The output was cut: {size(int(end.cut))} more did not fit in {provider.name}'s reply. "
                "Print less, or write to a file and `%sandbox download` it."
            )
        if end.status == "ok":
            self._show(error_output(self._failure) if self._failure else None)
        elif end.stopped == "timeout":
            kept = "Its changes to variables do not count." if end.status == "died" else "What it had assigned is kept."
            lines = self._failure.traceback[:-1] if self._failure else []
            self._fail("TimeLimitError", f"{self._time_limit(end)} {kept}", lines)
        elif end.status == "died":
            self._died(end.exit_code)
        else:
            self.result.fail(self._failure or RemoteError("RemoteError", "The cell failed without a reason."))
            self._advise(self._failure)

    def _fail(self, name: str, message: str, lines: list[str] | None = None) -> None:
        error = safe_error(name, message)
        error.traceback[:0] = lines or []
        self.result.fail(error)

    def _time_limit(self, end: report.End) -> str:
        provider = self.executor.provider
        cpu = f" (CPU time counts {1 / provider.cpu_share:.0f}x here)" if provider.cpu_share < 1 else ""
        most = "" if provider.name == "blockrun" else f", up to {duration(provider.max_seconds)}, or use blockrun"
        return (
            f"The cell was stopped after {duration(end.seconds)}, at its time limit{cpu}. Give it more with "
            f"`%%sandbox --timeout`{most}."
        )

    def _died(self, code: int) -> None:
        consequence = "Its changes to variables do not count; earlier ones are kept."
        if code == _KILLED:
            self._fail(
                "OutOfMemoryError",
                f"The cell was killed, most likely for lack of memory. {self._memory()} {consequence}",
            )
        else:
            how = f"was ended by signal {-code}" if code < 0 else f"exited with code {code}"
            self._fail("CrashError", f"The interpreter {how}. {consequence}")

    def _memory(self) -> str:
        provider = self.executor.provider
        other = "" if provider.name == "blockrun" else ", or use blockrun (1 GB; 32 GB with a GPU)"
        return f"Work on less data at a time{other}."

    def _advise(self, error: RemoteError | None) -> None:
        provider = self.executor.provider
        missing = re.match(r"No module named '(\w+)", error.value) if error else None
        if missing and missing[1] != "IPython":
            module = missing[1]
            having = [
                p.name for p in PROVIDERS.values() if module in p.packages.split(", ") and p.name != provider.name
            ]
            self._notice(
                f"{provider.name} does not have {module}. "
                + (f"{' and '.join(having)} has it. " if having else "")
                + ("" if provider.name == "blockrun" else "On blockrun, ")
                + f"`%pip install` gets any package. A module of your own: `%sandbox upload {module}.py`."
            )
        elif error and error.name.endswith("MemoryError"):
            self._notice(f"{provider.name} ran out of memory. {self._memory()}")

    def take_raw(self, done: Completed) -> None:
        for name, text in (("stdout", done.stdout), ("stderr", done.stderr)):
            self._show(self.translator.stream(name, text[:MAX_RAW_CHARACTERS]))
            if len(text) > MAX_RAW_CHARACTERS:
                self._notice(f"The output was cut: {size(len(text) - MAX_RAW_CHARACTERS)} more is not shown.")
        for bundle in done.bundles:
            is_value = bundle is done.bundles[-1] and "image/png" not in bundle
            self._rich("result" if is_value else "display", bundle, {})
        self.result.exit_code = done.exit_code
        if done.error:
            error = safe_error(
                done.error.name, done.error.value, "\n".join(line.rstrip("\n") for line in done.error.traceback)
            )
            self.result.fail(error, "failed" if done.ran else "not run")
