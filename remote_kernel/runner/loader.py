"""Becomes the package `_sandbox`: imports the runner's other modules from the sources that travelled."""

from __future__ import annotations

import sys
from typing import Any

sources: dict[str, str] = globals().get("sources", {})  # the boot line sets it
FILENAME = "<sandbox>"
Spec: Any = type(sys.__spec__)  # `importlib.machinery.ModuleSpec`, without importing `importlib`


class Loader:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        package, _, module = name.partition(".")
        return Spec(name, self) if package == __name__ and module in sources else None

    def create_module(self, spec: Any) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        source = sources[module.__name__.partition(".")[2]]
        exec(compile(source, FILENAME, "exec"), vars(module))


sys.meta_path.insert(0, Loader())
