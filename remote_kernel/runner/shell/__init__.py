"""Runs a cell's source in the user's namespace, and shows its value."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from typing import Protocol

    class Shell(Protocol):
        """All that the worker asks of a shell. Its variables are in `namespace.user_ns`."""

        result_failed: bool  # showing the cell's value raised

        def activate(self) -> None: ...

        def run_cell(self, source: str, number: int, shown: str, quiet: bool) -> None: ...

        def after_cell(self) -> None: ...

        def ev(self, expression: str) -> Any: ...
