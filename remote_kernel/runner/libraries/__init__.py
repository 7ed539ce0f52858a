"""What is particular to a library: how its objects are saved and shown, and how its settings are carried.

Settings have a function that reads them as a dict, and one that applies some of them.
"""

from __future__ import annotations

import sys
from typing import Any

from ..base import imports, namespace, registry

MATPLOTLIB_BACKEND = f"module://{imports.RUNNER}.display.plots"
_FORMATTING = f"{imports.RUNNER}.display.formatting"
# A module that has settings, the file here that has its `read_NAME` and `apply_NAME`, and that name
_SETTINGS = (
    ("random", "stdlib", "random"),
    ("decimal", "stdlib", "decimal"),
    ("warnings", "stdlib", "warnings"),
    ("logging", "stdlib", "logging"),
    ("numpy", "numpy", "numpy"),
    ("numpy.random", "numpy", "numpy_random"),
    ("pandas", "pandas", "pandas"),
    ("matplotlib", "matplotlib", "matplotlib"),
    ("sympy", "sympy", "sympy"),
    ("mpmath", "sympy", "mpmath"),
)


def _read_printers(main: Any) -> dict[Any, Any]:
    """Those that cells registered. A library registers its own again."""
    formatters = sys.modules[_FORMATTING].formatter.formatters if _FORMATTING in sys.modules else {}
    return {
        (mime, kind): printer
        for mime, formatter in formatters.items()
        for kind, printer in (*formatter.type_printers.items(), *formatter.deferred_printers.items())
        if getattr(printer, "__module__", None) == "__main__"
    }


def _apply_printers(main: Any, settings: dict[Any, Any]) -> None:
    for (mime, kind), printer in settings.items():
        formatter = imports.load(_FORMATTING).formatter.formatters[mime]
        printers = formatter.deferred_printers if isinstance(kind, tuple) else formatter.type_printers
        printers[kind] = printer


def _draw_inline(matplotlib: Any) -> None:
    # The backend turns interactive mode on when it first loads, which may have been in an earlier call.
    matplotlib.rcParams.update(backend=MATPLOTLIB_BACKEND, interactive=namespace.config.get("interactive", False))


def register() -> None:
    for package in ("numpy", "pandas", "matplotlib", "sympy"):
        registry.reducers[package] = imports.later(f"libraries.{package}", "reduce")
    for module, file, name in _SETTINGS:
        home = f"libraries.{file}"
        registry.settings[module] = imports.later(home, f"read_{name}"), imports.later(home, f"apply_{name}")
    registry.settings["sklearn"] = lambda sklearn: sklearn.get_config(), lambda sklearn, new: sklearn.set_config(**new)
    registry.settings["__main__"] = _read_printers, _apply_printers
    # These change how plain lists and numbers show, or what any code may warn of.
    registry.shown_unasked += ["sympy", "warnings"]
    render = imports.later("display.plots", "render")
    for mime, kind in (("image/png", "png"), ("image/jpeg", "jpeg"), ("image/svg+xml", "svg")):
        registry.printers[mime] = {("matplotlib.figure", "Figure"): lambda figure, kind=kind: render(figure, kind)}
    imports.when_imported("matplotlib", _draw_inline)
