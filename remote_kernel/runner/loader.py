"""Becomes the package `_sandbox`: imports the runner's other modules from the sources that travelled."""

from __future__ import annotations

import sys
from typing import Any

sources: dict[str, str] = globals().get("sources", {})  # the boot line sets it
FILENAME = "<sandbox>"
Spec: Any = type(sys.__spec__)  # `importlib.machinery.ModuleSpec`, without importing `importlib`


def _file(name: str) -> str:
    path = "/".join(name.split(".")[1:])
    return path if path in sources else f"{path}/__init__"


class Loader:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name.startswith(f"{__name__}.") and _file(name) in sources:
            return Spec(name, self, is_package=_file(name).endswith("/__init__"))
        return None

    def create_module(self, spec: Any) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        exec(compile(sources[_file(module.__name__)], FILENAME, "exec"), vars(module))


sys.meta_path.insert(0, Loader())
