"""The data inside the user's own modules, read and applied like a library's settings (see `libraries`)."""

from __future__ import annotations

from _blake2 import blake2b
from typing import Any

from ..pickling.dump import dump

STAMP = ""


def _stamp(module: Any) -> bytes:
    with open(module.__spec__.origin, "rb") as source:
        return blake2b(source.read(), digest_size=4).digest()


class OwnModule:
    def __init__(self, module: Any) -> None:
        self.module = module
        self.stamp = _stamp(module)

    def read(self) -> dict[Any, Any]:
        """Its globals, its classes' attributes and its functions' defaults, each by its path."""
        data: dict[Any, Any] = {}
        for name, value in vars(self.module).items():
            if name[:2] != "__":
                data[name,] = value
                if callable(value) and getattr(value, "__module__", None) == self.module.__name__:
                    inner = {**getattr(value, "__dict__", {}), "__defaults__": getattr(value, "__defaults__", None)}
                    data.update({(name, k): v for k, v in inner.items() if k[:2] != "__" or k == "__defaults__"})
        return data

    def fingerprints(self, data: dict[Any, Any]) -> dict[Any, bytes]:
        digests = {}
        for path, value in data.items():
            try:
                digests[path] = b"" if callable(value) and path[1:] else dump([value], 1_000_000).digest
            except Exception:  # it starts afresh, like other state inside modules
                pass
        return digests

    def apply(self, data: dict[Any, Any]) -> None:
        if data[STAMP] == self.stamp:  # values from an older version of the file do not belong to it
            for path, value in data.items():
                if path:
                    setattr(getattr(self.module, path[0]) if path[1:] else self.module, path[-1], value)

    def name_of(self, value: Any) -> str:
        return next((name for name, item in vars(self.module).items() if item is value and name[:2] != "__"), "")
