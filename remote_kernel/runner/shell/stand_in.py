"""A stand-in for the `IPython` package. Even where that is installed, its `display` would not reach our channel."""

from __future__ import annotations

import sys
from typing import Any

from ..base import imports

Spec: Any = type(sys.__spec__)
_MODULES = (
    " .core .core.display .core.display_functions .core.getipython .core.interactiveshell .core.pylabtools .display"
    " .lib .lib.display .lib.latextools .lib.pretty .terminal .terminal.interactiveshell"
).split(" ")


def _stands_in(name: str) -> bool:
    return name.startswith("IPython") and name[len("IPython") :] in _MODULES


def latex_to_png(*formula: Any, **options: Any) -> None:
    """sympy takes this to mean that there is no picture, and shows LaTeX alone."""


class StandIn:
    """A finder and loader. Each of its modules has `members`."""

    def __init__(self, **members: Any) -> None:
        self.members = members

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        return Spec(name, self, is_package=True) if _stands_in(name) else None

    def create_module(self, spec: Any) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        name = module.__name__

        def look_up(attribute: str) -> Any:
            if _stands_in(f"{name}.{attribute}"):
                return imports.load(f"{name}.{attribute}")
            if attribute == "__all__" or not attribute.startswith("_"):
                home = "pretty" if name.endswith("pretty") else "objects"
                return getattr(imports.load(f"{imports.RUNNER}.display.{home}"), attribute)
            raise AttributeError(attribute)

        vars(module).update(
            self.members,
            __getattr__=look_up,
            __version__="9.0.0",
            version_info=(9, 0, 0, ""),
            latex_to_png=latex_to_png,
            TerminalInteractiveShell=type("TerminalInteractiveShell", (), {}),
        )
