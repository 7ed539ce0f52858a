"""Loads a group of values, or as many of them as will load."""

from __future__ import annotations

import _pickle
import io
import sys
from typing import Any

from ..base import blobs, imports


class Failure:
    def __init__(self, error: BaseException) -> None:
        self.error = error


class Lookups:
    def persistent_load(self, value: Any) -> Any:
        return value

    def find_class(self, module: str, name: str) -> Any:
        if module == "__main__":  # it would find whatever has that name by now
            raise ImportError(f"{name} can be saved only by name")
        if imports.originals:
            return imports.original(module, name)
        return super().find_class(module, name)  # type: ignore[misc]


class Unpickler(Lookups, _pickle.Unpickler):
    pass


def loads(blob: bytes) -> list[Any]:
    """The values of a group, with a `Failure` for each that will not load."""
    try:
        data = b"".join(blobs.expand(blob))
    except ValueError as error:
        return [Failure(error)]
    source = io.BufferedReader(io.BytesIO(data))
    values = []
    unpickler = Unpickler(source)
    try:
        while source.peek(1):
            value = unpickler.load()
            values.append(sys.intern(value) if type(value) is str and value.isidentifier() else value)
    except Exception:
        return _salvage(data)
    return values


class _Missing(Exception):
    """The value shares a part with one that did not load."""


class _Memo(dict):  # type: ignore[type-arg]
    """The next index is the memo's length, so a value that fails must still use up its indexes."""

    length = 0

    def __len__(self) -> int:
        return self.length

    def __setitem__(self, index: int, value: Any) -> None:
        super().__setitem__(index, value)
        self.length += 1

    def __missing__(self, index: int) -> None:
        raise _Missing


def _salvage(data: bytes) -> list[Any]:
    """Python's own unpickler is slower, but can go on after a value that fails."""
    import pickle
    import pickletools

    class Salvager(Lookups, pickle._Unpickler):
        pass

    source = io.BytesIO(data)
    memo = _Memo()
    values = []
    while source.tell() < len(data):
        start = source.tell()
        first = len(memo)
        count = sum(opcode.name == "MEMOIZE" for opcode, _, _ in pickletools.genops(source))
        unpickler = Salvager(io.BytesIO(data[start : source.tell()]))
        unpickler.memo = memo  # type: ignore[attr-defined]
        try:
            values.append(unpickler.load())
        except Exception as error:
            first_error = next((value.error for value in values if isinstance(value, Failure)), error)
            values.append(Failure(first_error if isinstance(error, _Missing) else error))
            for index in range(first, first + count):
                memo.pop(index, None)
        memo.length = first + count
    return values
