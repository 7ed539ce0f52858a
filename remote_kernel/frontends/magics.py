"""`%%sandbox` and `%sandbox` in an ordinary IPython kernel. Heavy modules load in the background."""

import atexit
import sys
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from IPython.core.error import UsageError as MagicUsageError
from IPython.core.magic import no_var_expand

from ..errors import RemoteError, SandboxError, UsageError
from ..import_guard import guarded
from .help import CELL_HELP, LINE_HELP
from .preload import Preload, notebook_name

if TYPE_CHECKING:
    from ..console import Console
    from ..session import Session
    from ..transfer import Files

_TO_PRACTISE = "run this line in a cell, and then your cell again:\n      %env SANDBOX_KERNEL_PRACTICE=1"


class SandboxMagics:
    def __init__(self, shell: Any) -> None:
        self.shell = shell
        self.preload = Preload()
        self._session: Session | None = None
        self._files: dict[Session, Files] = {}
        self._lock = threading.Lock()
        self._cell_text = ""

    def note_cell(self, info: Any) -> None:
        self._cell_text = info.raw_cell or ""

    def files(self, console: "Console", practice: bool) -> "Files":
        from ..session import Session
        from ..transfer import Files

        with self._lock:
            if not self._session:
                request = getattr(self.shell, "parent_header", None) or {}
                self._session = Session(None, notebook_name(request.get("metadata", {})), _TO_PRACTISE)
                atexit.register(self._session.close)
            self._session.follow_settings(console)
            session = self._session.rehearsal() if practice else self._session
            return self._files.setdefault(session, Files(session))

    @no_var_expand
    def command(self, line: str) -> None:
        self._show_errors(lambda console: self._run_command(line, console), owns_cell=False)

    @no_var_expand
    def cell(self, line: str, body: str) -> None:
        owns_cell = self._cell_text.lstrip().startswith("%%sandbox")
        self._show_errors(lambda console: self._run_cell(line, body, console), owns_cell)

    command.__doc__, cell.__doc__ = LINE_HELP, CELL_HELP

    def _show_errors(self, action: Callable[["Console"], None], owns_cell: bool) -> None:
        with guarded():
            self.preload.join()
            from .consoles import shell_console

            console = shell_console(self.shell, owns_cell)
            try:
                return action(console)
            except (SandboxError, KeyboardInterrupt) as error:
                failure = _without_local_frames(error)
            finally:
                console.finish()
        raise failure  # outside the `except`, or IPython might show the chain after all

    def _run_command(self, line: str, console: "Console") -> None:
        from .commands import run_command
        from .directives import parse_command

        command = parse_command(line)
        run_command(command, self.files(console, command.practice), console)

    def _run_cell(self, line: str, body: str, console: "Console") -> None:
        from .. import variables
        from ..cells import Cell
        from .directives import parse_header
        from .mapping import run_map
        from .notebook import run_cell

        header, names = parse_header(line), self.shell.user_ns
        for name in (*header.inputs, *header.mapped.values()):
            if name not in names:
                raise UsageError(f"`{name}` is not defined here, so it cannot be sent. Nothing was charged.")
        inputs = variables.encode({name: names[name] for name in header.inputs})
        cell = Cell(body, header.options, self.shell.displayhook.prompt_count, *inputs)
        files = self.files(console, header.practice)
        if header.mapped:
            run_map(cell, {name: names[source] for name, source in header.mapped.items()}, files, console, names)
        else:
            names.update(run_cell(cell, files, console))

    def complete(self, context: Any) -> dict[str, Any]:
        """An IPython matcher for the magics' own words, and for the sandbox's names in a `%%sandbox` cell."""
        matches: list[str] = []
        if "%sandbox" in context.full_text:
            with guarded():
                self.preload.join()
                from .editing import complete

                lines = context.full_text.split("\n")
                cursor = sum(len(line) + 1 for line in lines[: context.cursor_line]) + context.cursor_position
                if context.full_text.lstrip().startswith("%%sandbox") or context.text_until_cursor.startswith(
                    "%sandbox "
                ):
                    session = self._session
                    if "--practice" in context.full_text.lstrip().partition("\n")[0]:
                        session = next((each for each in self._files if each.account.practice), None)
                    found, start = complete(context.full_text, cursor, session)
                    typed = context.full_text[start:cursor]
                    matches = [
                        context.token.removesuffix(typed) + match for match in found if len(typed) <= len(context.token)
                    ]
        simple = sys.modules["IPython.core.completer"].SimpleCompletion
        return {"completions": [simple(match) for match in matches], "suppress": bool(matches)}

    complete.matcher_api_version, complete.matcher_priority = 2, 101  # type: ignore[attr-defined]


def _without_local_frames(error: BaseException) -> Exception:
    """An exception that IPython shows by the remote name and traceback alone."""
    from ..outputs.translate import error_output

    if type(error) is UsageError:
        return MagicUsageError(str(error))
    shown = error_output(error)
    members = {"_render_traceback_": lambda self: shown["traceback"], "__str__": lambda self: shown["evalue"]}
    if isinstance(error, RemoteError):
        return type(error.name, (RemoteError,), members)(error.name, error.value, error.traceback)
    return type(shown["ename"], (type(error),), members)(str(error))


def load(shell: Any) -> None:
    if shell.find_cell_magic("sandbox"):  # %reload_ext must not start the session cap afresh
        return
    magics = SandboxMagics(shell)
    shell.register_magic_function(magics.command, "line", "sandbox")
    shell.register_magic_function(magics.cell, "cell", "sandbox")
    shell.events.register("pre_run_cell", magics.note_cell)
    shell.Completer.custom_matchers.append(magics.complete)
    magics.preload.start()
