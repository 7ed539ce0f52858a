"""The small `get_ipython()` that cells and libraries find in the sandbox."""

from __future__ import annotations

import _ast
import builtins
import sys
from typing import Any

from ..base import compiler, imports, namespace, registry
from ..base.channel import channel
from ..base.placeholder import is_same, present
from .stand_in import StandIn

COROUTINE = 0x80
RESULTS_KEPT = 5


class Results(dict):  # type: ignore[type-arg]
    def __missing__(self, number: int) -> Any:
        if f"_{number}" not in namespace.user_ns:
            raise KeyError(f"{number}: a sandbox keeps the last {RESULTS_KEPT} results; name what you need")
        return present(namespace.user_ns[f"_{number}"])


class Events:
    def __init__(self) -> None:
        self.callbacks: dict[str, list[Any]] = {"post_execute": namespace.after_cell}

    def register(self, event: str, function: Any) -> None:
        self.callbacks.setdefault(event, []).append(function)

    def unregister(self, event: str, function: Any) -> None:
        self.callbacks[event].remove(function)


class ZMQInteractiveShell:
    """pandas and others look at this name, and for `kernel`, to tell a notebook from a terminal."""

    kernel = None
    colors = "neutral"

    def __init__(self) -> None:
        self.config = namespace.config
        self.events = Events()
        self.execution_count = 0
        self.snippets = 0
        self.result_failed = False
        self.loop: Any = None

    def activate(self) -> None:
        namespace.shell = self
        self.boot_module = sys.modules["__main__"]  # held, or its globals would be cleared
        sys.modules["__main__"] = namespace.main
        sys.meta_path.insert(0, StandIn(get_ipython=get_ipython, InteractiveShell=ZMQInteractiveShell))
        imports.when_imported("linecache", compiler.share_lines)
        vars(builtins).update(
            get_ipython=get_ipython, display=builtin_display, Out=Results(), __IPYTHON__=True, _sandbox_present=present
        )
        vars(builtins).update(dict.fromkeys(("_", "__", "___"), ""))

    def run_cell(self, source: str, number: int = 0, shown: str = "", quiet: bool = False) -> None:
        self.execution_count = number or self.execution_count
        value = self.evaluate(source, f"<cell {number}>" if number else "", shown)
        if value is not None and not quiet:
            self._show_result(value)

    def evaluate(self, source: str, filename: str = "", shown: str = "", scope: Any = None) -> Any:
        """Run `source` and return the value of its last line, if that is an expression."""
        if not filename:
            self.snippets += 1
            filename = f"<cell {self.execution_count}, part {self.snippets}>"
        compiler.remember_lines(filename, shown or source)
        statements = compiler.parse(source, filename)
        compiler.future_flags |= compiler.future_flags_of(statements)
        namespace.statements.extend(statements)
        has_value = bool(statements) and isinstance(statements[-1], _ast.Expr)
        codes = compiler.compile_statements(statements, source, filename, compiler.future_flags, has_value)
        names = namespace.user_ns
        if any(code.co_flags & COROUTINE for code in codes):
            return registry.watch(statements, names, names, lambda: self._run_awaiting(codes))
        value = None
        for statement, code in zip(statements, codes):
            value = registry.watch([statement], code.co_names, names, lambda: eval(code, names, scope))  # noqa: B023
        return value

    def _run_awaiting(self, codes: list[Any]) -> Any:
        import asyncio

        async def run() -> Any:
            for code in codes:
                value = eval(code, namespace.user_ns)
                if code.co_flags & COROUTINE:
                    value = await value
            return value

        self.loop = self.loop or asyncio.new_event_loop()
        asyncio.set_event_loop(self.loop)
        task = self.loop.create_task(run())
        try:
            return self.loop.run_until_complete(task)
        finally:
            task.cancel()

    def _show_result(self, value: Any) -> None:
        names = namespace.user_ns
        numbered = sorted((int(name[1:]), name) for name in names if name[:1] == "_" and name[1:].isdecimal())
        numbered = [(number, name) for number, name in numbered if number <= self.execution_count]
        # Like IPython, leave the underscores alone once the user has assigned to `_`.
        if "_" not in names or (numbered and is_same(names["_"], names[numbered[-1][1]])):
            names.update(_=value, __=names.get("_", ""), ___=names.get("__", ""))
        names[f"_{self.execution_count}"] = value
        for _, name in numbered[: 1 - RESULTS_KEPT]:
            del names[name]
        errors = channel.errors_shown
        data, metadata = self.display_formatter.format(value)
        self.result_failed = channel.errors_shown > errors  # as in ipykernel, this fails the cell
        if data:
            channel.show({"kind": "result", "data": data, "metadata": metadata, "id": None})

    def after_cell(self) -> None:
        for callback in namespace.after_cell[:]:
            try:
                callback()
            except Exception as error:
                from ..base.tracebacks import show_error

                show_error(error)

    def ev(self, expression: str) -> Any:
        return present(eval(expression, namespace.user_ns))

    def enable_gui(self, gui: Any = None) -> None:
        pass

    @property
    def user_ns(self) -> dict[str, Any]:
        return namespace.main.__dict__  # which notes that every variable is within reach

    user_global_ns = user_ns

    @property
    def display_formatter(self) -> Any:
        from ..display.formatting import formatter

        return formatter

    def __getattr__(self, name: str) -> Any:
        if name not in ("run_line_magic", "run_cell_magic", "system", "getoutput"):
            raise AttributeError(f"the sandbox's small get_ipython() has no {name!r}")
        from . import magics

        return getattr(magics, name)


shell = ZMQInteractiveShell()


def get_ipython() -> ZMQInteractiveShell:
    return shell


def builtin_display(*objects: Any, **options: Any) -> Any:
    from ..display.objects import display

    return display(*objects, **options)
