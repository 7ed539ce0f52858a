"""Importing by name, and callbacks for when a module is imported."""

from __future__ import annotations

import sys
from typing import Any, Callable

from . import namespace

RUNNER = __name__.rpartition(".base.")[0]
_callbacks: dict[str, list[Callable[[Any], Any]]] = {}
on_own_module: list[Callable[[Any], Any]] = []
on_missing: list[Callable[[str], Any]] = []


def when_imported(name: str, callback: Callable[[Any], Any]) -> None:
    if name in sys.modules:
        callback(sys.modules[name])
    else:
        _callbacks.setdefault(name, []).append(callback)


def load(name: str) -> Any:
    __import__(name)
    return sys.modules[name]


def later(module: str, function: str) -> Callable[..., Any]:
    """A function of the runner's, whose module is compiled only when it is first called."""
    return lambda *arguments: getattr(load(f"{RUNNER}.{module}"), function)(*arguments)


def is_own(spec: Any) -> bool:
    """Whether the module is the user's, from the working directory."""
    origin = getattr(spec, "origin", None) or ""
    return origin.startswith(namespace.folder + "/") and "site-packages" not in origin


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
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec:
                callbacks = on_own_module if is_own(spec) else _callbacks.get(name)
                if callbacks and spec.loader and not target:
                    spec.loader = _Watched(spec.loader, callbacks)  # type: ignore[assignment]
                return spec
        for callback in on_missing:
            callback(name)
        return None


def install() -> None:
    sys.meta_path.insert(0, _Finder())
