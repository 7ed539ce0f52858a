"""Import hooks: a stand-in for the `IPython` package, and callbacks for when a library is imported."""

from __future__ import annotations

import sys
from typing import Any, Callable

from . import compiler
from .shell import ZMQInteractiveShell, get_ipython, shell

Spec: Any = type(sys.__spec__)

# Even where IPython is installed, its `display` would not reach our channel.
_STAND_INS = (
    " .core .core.display .core.display_functions .core.getipython .core.interactiveshell .core.pylabtools .display"
    " .lib .lib.display .lib.latextools .lib.pretty .terminal .terminal.interactiveshell"
).split(" ")
_callbacks: dict[str, list[Callable[[Any], Any]]] = {}
on_own_module: list[Callable[[Any], Any]] = []


def when_imported(name: str, callback: Callable[[Any], Any]) -> None:
    if name in sys.modules:
        callback(sys.modules[name])
    else:
        _callbacks.setdefault(name, []).append(callback)


def load(name: str) -> Any:
    __import__(name)
    return sys.modules[name]


def is_own(spec: Any) -> bool:
    """Whether the module is the user's, from the working directory."""
    origin = getattr(spec, "origin", None) or ""
    return origin.startswith(shell.folder + "/") and "site-packages" not in origin


class _StandIn:
    def create_module(self, spec: Any) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        name = module.__name__
        vars(module).update(
            __path__=[],
            __version__="9.0.0",
            version_info=(9, 0, 0, ""),
            get_ipython=get_ipython,
            latex_to_png=lambda *formula, **options: None,
            InteractiveShell=ZMQInteractiveShell,
            TerminalInteractiveShell=type("TerminalInteractiveShell", (), {}),
        )

        def look_up(attribute: str) -> Any:
            if f"{name}.{attribute}"[7:] in _STAND_INS:
                return load(f"{name}.{attribute}")
            if attribute == "__all__" or attribute[0] != "_":
                return getattr(load(f"{__package__}.{'pretty' if 'pretty' in name else 'display'}"), attribute)
            raise AttributeError(attribute)

        module.__getattr__ = look_up


class _Watched:
    """Wraps a module's loader, for one import, to run callbacks after it."""

    def __init__(self, loader: Any, callbacks: list[Callable[[Any], Any]]) -> None:
        self.loader, self.callbacks = loader, callbacks

    def __getattr__(self, name: str) -> Any:
        return getattr(self.loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self.loader
        self.loader.exec_module(module)
        for callback in self.callbacks:
            callback(module)


class _Finder:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name.startswith("IPython") and name[7:] in _STAND_INS:
            return Spec(name, _StandIn(), is_package=True)
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec:
                callbacks = on_own_module if is_own(spec) else _callbacks.get(name)
                if callbacks and spec.loader and not target:
                    spec.loader = _Watched(spec.loader, callbacks)  # type: ignore[assignment]
                return spec
        return None


def install() -> None:
    shell.activate()
    sys.meta_path.insert(0, _Finder())
    when_imported(
        "linecache", lambda module: module.cache.update({k: (0, None, v, k) for k, v in compiler.lines.items()})
    )
    when_imported("matplotlib", _draw_inline)


def _draw_inline(matplotlib: Any) -> None:
    # The backend turns interactive mode on when it first loads, which may have been in an earlier call.
    interactive = shell.config.get("interactive", False)
    matplotlib.rcParams.update(backend=f"module://{__package__}.plots", interactive=interactive)
