"""Second attempts: loading what can be loaded of a group, and pickling what is very deep."""

from __future__ import annotations

import io
import pickle
import pickletools
import sys
import threading
from typing import Any

from .pickling import Failure, Lookups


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


class _Unpickler(Lookups, pickle._Unpickler):
    pass


def salvage(data: bytes) -> list[Any]:
    source, memo, values = io.BytesIO(data), _Memo(), []
    while source.tell() < len(data):
        start, first = source.tell(), len(memo)
        count = sum(opcode.name == "MEMOIZE" for opcode, _, _ in pickletools.genops(source))
        unpickler = _Unpickler(io.BytesIO(data[start : source.tell()]))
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


def with_deep_stack(function: Any) -> None:
    """Pickling recurses, so a linked list of a few hundred nodes is already too deep for the usual limit."""
    from concurrent.futures import ThreadPoolExecutor

    size, limit = threading.stack_size(64 << 20), sys.getrecursionlimit()
    sys.setrecursionlimit(100_000)
    try:
        with ThreadPoolExecutor(1) as pool:
            pool.submit(function).result()
    finally:
        threading.stack_size(size)
        sys.setrecursionlimit(limit)
