"""What every reducer has to hand."""

from __future__ import annotations

import sys
import types
from typing import Any

from ..base import imports

ATOMS = (int, float, complex, bool, str, bytes, type(None))
MAX_RAW_BYTES = 96_000_000
_HEAP_TYPE = 1 << 9


class TooLarge(Exception):
    def __init__(self, limit: int) -> None:
        self.limit = limit


class Notes:
    """What reducers are told, and what they find out, in one attempt at pickling some values."""

    def __init__(self, limit: int, thrifty: bool, watched: Any, whole: set[int], gently: bool) -> None:
        self.limit = limit  # on the compressed size, unless `thrifty`
        self.thrifty = thrifty  # the values are only results, which are not worth much
        self.watched = watched  # the ids of other variables
        self.whole = whole  # arrays that must be saved whole, because views of them overlap
        self.gently = gently  # let the user's classes say how they are pickled
        self.plainly = False  # leave to `pickle` all but functions and classes
        self.size = 0
        self.shared: dict[int, Any] = {}  # mutable objects; holding each keeps its id from being reused
        self.views: list[tuple[int, int, int]] = []  # copied out of a much larger array: its id, the span
        self.kinds: dict[type, bool] = {}  # whether each class met is the user's own
        self.reducers: dict[type, list[Any]] = {}
        self.hashes: dict[type, Any] = {}
        self.layouts: dict[type, Any] = {}
        self.has_own_hashes = False  # one of them hashes by what may change
        self.has_hooks = False  # one of those classes says how it is pickled
        self.dropped: set[str] = set()  # attributes that a library leaves out, and that we cannot save
        self.reads: set[str] = set()  # words that may name other variables, or files
        self.modules: set[str] = set()  # what loading imports

    def hash_of(self, kind: type) -> Any:
        """Not by `getattr`, at which a mock makes another mock."""
        if kind not in self.hashes:
            self.hashes[kind] = next(vars(parent)["__hash__"] for parent in kind.__mro__ if "__hash__" in vars(parent))
        return self.hashes[kind]

    def make_room(self, size: int) -> None:
        most = self.limit if self.thrifty else 32 * self.limit
        if self.size + size > min(most, MAX_RAW_BYTES):
            raise TooLarge(self.limit)


class Recipe:
    """Pickles as the call it describes."""

    def __init__(self, *reduction: Any) -> None:
        self.reduction = reduction

    def __reduce__(self) -> Any:
        return self.reduction


def attribute(module: str, name: str) -> Any:
    return imports.original(module, name)


def nan(module: str, name: str) -> float:
    try:
        return attribute(module, name)
    except ImportError:
        return float("nan")


def words(text: str) -> list[str]:
    return "".join(c if c.isalnum() or c == "_" else " " for c in text).split()


def identity(value: Any) -> Any:
    return value


def set_attributes(target: Any, state: dict[str, Any]) -> None:
    for name, value in state.items():
        object.__setattr__(target, name, value)


def is_importable(value: Any) -> bool:
    module = getattr(value, "__module__", None)
    if module == "__main__" or not isinstance(module, str) or module in imports.own:
        return False
    try:  # a class may give as its home a submodule that loads only on demand
        found = imports.load(module) if module.partition(".")[0] in sys.modules else None
    except ImportError:
        return False
    for part in getattr(value, "__qualname__", "").split("."):
        found = imports.originals.get((id(found), part), getattr(found, part, None))
    return found is value


def is_native(kind: type) -> bool:
    """Whether the class is written in C, so that its instances may hold more than their attributes show."""
    made_in_c = (types.MethodDescriptorType, types.WrapperDescriptorType, types.BuiltinFunctionType)
    return not kind.__flags__ & _HEAP_TYPE or any(
        type(member) in made_in_c and kind in (getattr(member, "__objclass__", 0), getattr(member, "__self__", 0))
        for member in vars(kind).values()
    )
