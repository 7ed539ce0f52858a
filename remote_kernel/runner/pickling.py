"""Pickles values, noting which mutable objects they hold. Plain data needs no other module."""

from __future__ import annotations

import _functools
import io
import sys
import zlib
from _blake2 import blake2b
from typing import Any

from .wire import compress

# `_pickle` wants only `partial` of `functools`, whose import would take a seventh of a short cell's time.
_functools_module = sys.modules.setdefault("functools", _functools)
import _pickle  # noqa: E402

if _functools_module is _functools:
    del sys.modules["functools"]

ATOMS = (int, float, complex, bool, str, bytes, type(None))
MAX_RAW_BYTES = 96_000_000
# Built-in values that code compares by identity, or changes in place for all to see
_SINGLETONS = {
    "__main__": "__dict__",
    "builtins": "__dict__",
    "sys": "path modules argv",
    "argparse": "SUPPRESS",
    "math": "nan",
    "numpy": "nan",
}
_NAN = b"G\x7f\xf8\0\0\0\0\0\0"  # as pickled; floats leave no trace in the memo


class TooLarge(Exception):
    def __init__(self, limit: int) -> None:
        super().__init__(f"it is too large to carry (over {limit:,} bytes)")


class Recipe:
    """Pickles as the call it describes."""

    def __init__(self, *reduction: Any) -> None:
        self.reduction = reduction

    def __reduce__(self) -> Any:
        return self.reduction


def attribute(module: str, name: str) -> Any:
    __import__(module)
    return getattr(sys.modules[module], name) if name else sys.modules[module]


def _nan(module: str, name: str) -> float:
    try:
        return attribute(module, name)
    except ImportError:
        return float("nan")


def words(text: str) -> list[str]:
    return "".join(c if c.isalnum() or c == "_" else " " for c in text).split()


class Pickler(_pickle.Pickler):
    dump_in_hand: Dump

    def reducer_override(self, value: Any) -> Any:
        if value is attribute or value is _nan or type(value) is Recipe:
            return NotImplemented
        from .reducers import reduce

        return reduce(value, self.dump_in_hand)


class CarefulPickler(Pickler):
    """Also stands in for some built-in containers, for which only this far slower hook is called."""

    def persistent_id(self, value: Any) -> Any:
        dump = self.dump_in_hand
        if type(value) in (set, frozenset) and id(value) not in dump.recipes:
            from .setorder import recipe

            dump.recipes[id(value)] = recipe(value)
            dump.shared.update({id(value): value} if type(value) is set else {})
            dump.alive.append(value)
        return dump.recipes.get(id(value))


class Dump:
    def __init__(
        self, values: list[Any], limit: int, thrifty: bool, whole: set[int], watched: Any, gently: bool
    ) -> None:
        self.values, self.limit, self.thrifty = values, limit, thrifty
        self.watched = watched
        self.gently = gently  # let the user's classes say how they are pickled
        self.whole = whole  # arrays that must be saved whole, because views of them overlap
        self.recipes: dict[int, Any] = {
            id(getattr(sys.modules[module], name)): Recipe(_nan if name == "nan" else attribute, (module, name))
            for module, names in _SINGLETONS.items()
            if hasattr(sys.modules.get(module), names.split()[0])
            for name in names.split()
        }
        self.blob = b""

    def run(self) -> None:
        if not self.attempt(Pickler):
            self.attempt(CarefulPickler)

    def attempt(self, kind: type[Pickler]) -> bool:
        """Pickle the values. False means that a `CarefulPickler` has to do it."""
        if kind is Pickler and not self.recipes.keys().isdisjoint(map(id, self.values)):
            return False
        self.chunks: list[bytes] = []
        self.estimate = 0.0  # of the compressed size
        self.size, self.hash = 0, blake2b(digest_size=12)
        self.shared: dict[int, Any] = {}  # holding each object keeps its id from being reused
        self.alive: list[Any] = []
        self.views: list[tuple[int, int, int]] = []  # copied out of a much larger array: its id, the span
        self.kinds: dict[type, bool] = {}  # whether each class met is the user's own
        self.layouts: dict[Any, Any] = {}
        self.reads: set[str] = set()
        self.modules: set[str] = set()
        pickler = kind(self, 4)
        pickler.dump_in_hand = self
        try:
            for value in self.values:
                pickler.dump(value)
                self.reads.update(words(value) if type(value) is str and len(value) < 200 else ())
        except Exception:
            if kind is Pickler and self.size < 1_000_000 and self.recipes.keys() & pickler.memo.copy().keys():
                return False
            raise
        memo = pickler.memo.copy()
        if kind is Pickler and (self.recipes.keys() & memo.keys() or any(_NAN in chunk for chunk in self.chunks)):
            return False
        self.digest = self.hash.digest()
        self.pickled_views = {root for root, _, _ in self.views if root in memo}
        self.shared.update((key, memo[key][1]) for key in memo.keys() & self.watched)
        for key, (_, item) in memo.items():
            if type(item) in (list, dict, set, frozenset):
                self.modules.update([] if type(item) in (list, dict) else [f"{__package__}.setorder"])
                if kind is Pickler and _needs_layout(item):
                    return False
                self.shared.update({} if type(item) is frozenset else {key: item})
        return True

    def write(self, chunk: bytes) -> None:
        self.make_room(len(chunk))
        self.size += len(chunk)
        # Samples tell early that a value is hopeless, before pickling all of it uses up the memory.
        for start in range(0, len(chunk), 1 << 17) if self.size > self.limit else ():
            sample = memoryview(chunk)[start : start + (1 << 14)]
            self.estimate += len(zlib.compress(sample, 1)) / len(sample) * min(1 << 17, len(chunk) - start)
            if self.estimate > 2 * self.limit:
                raise TooLarge(self.limit)
        self.hash.update(chunk)
        self.chunks.append(chunk)

    def make_room(self, size: int) -> None:
        if self.size + size > min(self.limit * (1 if self.thrifty else 32), MAX_RAW_BYTES):
            raise TooLarge(self.limit)

    def compressed(self, limit: int) -> bytes:
        """Gives up as soon as it is longer than `limit`."""
        self.blob = self.blob or compress(self.chunks, limit)
        return self.blob

    def describe(self, limit: int) -> dict[str, Any]:
        return {
            "blob": self.compressed(limit),
            "size": self.size,
            "reads": " ".join(sorted(self.reads)),
            "modules": " ".join(sorted(self.modules)),
        }


def _needs_layout(container: Any) -> bool:
    if type(container) in (list, dict):
        return False
    rebuilt = type(container)(list(container))
    return list(rebuilt) != list(container) or rebuilt.__sizeof__() != container.__sizeof__()


def dump(values: list[Any], limit: int, watched: Any = (), thrifty: bool = False) -> Dump:
    """`limit` is on the compressed size, unless `thrifty`. Sharing of the `watched` ids is noted too."""
    whole: set[int] = set()
    gently = False
    while True:
        result = Dump(values, limit, thrifty, whole, watched, gently)
        try:
            result.run()
        except RecursionError:
            from .salvage import with_deep_stack

            with_deep_stack(result.run)
        except Exception:
            # A `__getstate__` may leave out a cache that we should keep, or a lock that we cannot.
            if gently or "hooks" not in result.layouts:
                raise
            gently = True
            continue
        views = sorted(result.views)
        overlapping = {a[0] for a, b in zip(views, views[1:]) if a[0] == b[0] and b[1] < a[2]}
        if not (overlapping | result.pickled_views) - whole:
            return result
        whole = whole | overlapping | result.pickled_views


class Failure:
    def __init__(self, error: BaseException) -> None:
        self.error = error


class Lookups:
    def persistent_load(self, value: Any) -> Any:
        return value

    def find_class(self, module: str, name: str) -> Any:
        if module == "__main__":  # it would find whatever has that name by now
            raise ImportError(f"{name} can be saved only by name")
        return super().find_class(module, name)  # type: ignore[misc]


class Unpickler(Lookups, _pickle.Unpickler):
    pass


def loads(blob: bytes) -> list[Any]:
    """The values of a group, with a `Failure` for each that will not load."""
    data = zlib.decompress(blob)
    source, values = io.BufferedReader(io.BytesIO(data)), []
    unpickler = Unpickler(source)
    try:
        while source.peek(1):
            value = unpickler.load()
            values.append(sys.intern(value) if type(value) is str and value.isidentifier() else value)
    except Exception as error:
        if not values and "salvage" not in sys.modules[__package__].sources:  # it is one value alone
            return [Failure(error)]
        from .salvage import salvage

        return salvage(data)
    return values
