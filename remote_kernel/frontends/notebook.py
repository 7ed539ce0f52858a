"""A notebook in which plain cells run remotely: the kernel's, or one given to `sandbox-kernel run`.

Its author may be a stranger, so nothing in it runs locally, and its file commands are guarded.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ..cells import Cell, Options
from ..console import Console
from ..errors import RefusedError, SandboxError, UsageError
from ..executors.base import MAX_SHARED_CELLS
from ..results import Result
from ..session import Session
from ..transfer import Files
from .commands import run_command
from .directives import parse_command, parse_header

_HEADER = re.compile(r"\s*%%sandbox(?:[ \t]([^\n]*))?(?:\n|\Z)")
_COMMAND = re.compile(r"%(?:sandbox(?:\s(.*))?|%?sandbox(\?)\??|(?:re)?load_ext\s+remote_kernel)\s*")


@dataclass
class _Parts:
    before: list[str]
    cell: Cell
    after: list[str]
    wants_practice: bool = False


def _split(text: str, number: int) -> _Parts:
    text = text.removeprefix("\ufeff").replace("\r\n", "\n")
    if found := _HEADER.match(text):
        header = parse_header(found[1] or "")
        if header.inputs or header.options.outputs or header.mapped:
            raise UsageError(
                "-i, -o and --map need local variables, and this kernel has none: its variables are all in the "
                "sandbox. Use them in an ordinary Python kernel, after `%load_ext remote_kernel`."
            )
        return _Parts([], Cell(text[found.end() :], header.options, number), [], header.practice)
    if "%" not in text or text.lstrip().startswith("%%") and not _COMMAND.fullmatch(text.strip()):
        return _Parts([], Cell(text, Options(), number), [])
    lines = text.split("\n")

    def take(indexes: Iterable[int]) -> list[str]:
        commands = []
        for index in indexes:
            if found := _COMMAND.fullmatch(lines[index].strip() if index == 0 else lines[index]):
                commands += [] if "load_ext" in found[0][:11] else ["help" if found[2] else found[1] or ""]
                lines[index] = ""  # line numbers stay as the user sees them
            elif lines[index].strip()[:1] not in ("", "#"):
                break
        return commands

    before, after = take(range(len(lines))), take(reversed(range(len(lines))))
    return _Parts(before, Cell("\n".join(lines), Options(), number), after[::-1])


class Notebook:
    def __init__(self, session: Session, folder: Path, allowed: Iterable[Path] = ()) -> None:
        self.session = session
        self.files = Files(session, folder, guarded=True, allowed=allowed)
        self._last_sent = ""

    def execute(
        self, text: str, number: int, console: Console, queued: Callable[[], Sequence[tuple[str, int]]]
    ) -> None:
        """Raises if the cell fails. `queued` gives the text and number of the cells that follow unless it does."""
        parts = self._split(text, number)
        if not self.session.has_result(parts.cell):  # else it has run already, and must not run again
            self.session.follow_settings(console)
        # A cell that is run again to collect its result has had its commands, which would discard that result.
        is_repeat = text == self._last_sent and self.session.executor().has_sent(parts.cell)
        for line in [] if is_repeat else parts.before:
            run_command(parse_command(line), self.files, console)
        if not parts.cell.is_free:
            self._last_sent = text
        ahead = (
            []
            if parts.after or parts.cell.is_free or self.session.has_result(parts.cell)
            else self._plain_cells(queued(), console)
        )
        run_cell(parts.cell, self.files, console, ahead)
        for line in parts.after:
            run_command(parse_command(line), self.files, console)

    def check(self, text: str) -> None:
        """Raises if the cell asks for a provider, or for practice, that it may not have."""
        with suppress(UsageError):  # it is reported when its turn comes
            parts = self._split(text, 0)
            self.session.executor(parts.cell.options.provider)
            for command in map(parse_command, (*parts.before, *parts.after)):
                self.session.executor(getattr(command, "provider", None))

    def _split(self, text: str, number: int) -> _Parts:
        parts = _split(text, number)
        lines = (*parts.before, *parts.after)
        if parts.wants_practice or any("--practice" in line.split() for line in lines):
            account = self.session.account
            if not (account.practice or account.reload().asks_for_practice):
                raise RefusedError(
                    "--practice would run this notebook's code on this machine, which is for you to choose and not "
                    "for a notebook. Pick the “Sandbox (practice)” kernel, or give `sandbox-kernel run` --practice."
                )
        return parts

    def _plain_cells(self, queued: Sequence[tuple[str, int]], console: Console) -> list[Cell]:
        cells = []
        for text, number in queued[:MAX_SHARED_CELLS]:
            try:
                parts = self._split(text, number)
                if parts.before or parts.after or self.files.would_offer(parts.cell, console):
                    break
            except SandboxError:  # it is reported when its turn comes
                break
            cells.append(parts.cell)
        return cells


def run_cell(cell: Cell, files: Files, console: Console, ahead: Sequence[Cell] = ()) -> dict[str, object]:
    """Offer the files that the cell names, run it, and raise its error. Returns its `-o` variables."""

    def run() -> Result:
        return files.session.run(cell, console, ahead, hint=lambda error: _upload_hint(error, cell, files))

    result = files.offering(cell, console, run)
    result.raise_for_error()
    return result.variables


def _upload_hint(error: str, cell: Cell, files: Files) -> str:
    snapshot = files.session.executor(cell.options.provider).snapshot
    mentioned = [*re.findall(r"'([^']+)'", error)[:5], error.partition(" not found")[0]]
    missing = mentioned if re.search("No such file|not found|No module", error) and not cell.is_raw else []
    names = [name for text in missing for form in (text, f"{text}.py") for name in files.beside(form, snapshot)]
    if not names:
        return ""
    quoted = f'"{names[0]}"' if " " in names[0] else names[0]
    return f"{names[0]} is beside the notebook, not in the sandbox. Send it with `%sandbox upload {quoted}`."
