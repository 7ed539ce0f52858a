"""Pickles values, noting which mutable objects they hold. Plain data needs no reducer."""

from __future__ import annotations

import _pickle
import sys
import zlib
from _blake2 import blake2b
from typing import Any

from ...wire.messages import SavedGroup
from ..base import blobs
from .reducing import Notes, Recipe, TooLarge, attribute, nan, words

# Built-in values that code compares by identity, or changes in place for all to see
_SINGLETONS = (
    ("__main__", "__dict__"),
    ("builtins", "__dict__"),
    ("sys", "path"),
    ("sys", "modules"),
    ("sys", "argv"),
    ("argparse", "SUPPRESS"),
    ("math", "nan"),
    ("numpy", "nan"),
)
_NAN = b"G\x7f\xf8\0\0\0\0\0\0"  # as pickled; floats leave no trace in the memo


class Pickler(_pickle.Pickler):
    notes: Dump

    def reducer_override(self, value: Any) -> Any:
        if type(value) is Recipe:
            return NotImplemented
        from .reducers import reduce

        return reduce(value, self.notes)


class CarefulPickler(Pickler):
    """Also stands in for some built-in containers, for which only this far slower hook is called."""

    def persistent_id(self, value: Any) -> Any:
        notes = self.notes
        if type(value) in (set, frozenset) and id(value) not in notes.recipes:
            from .sets import recipe

            notes.recipes[id(value)] = recipe(value)
            notes.alive.append(value)
            if type(value) is set:
                notes.shared[id(value)] = value
        return notes.recipes.get(id(value))


class Dump(Notes):
    """One attempt, and the file that it writes to."""

    def __init__(self, *terms: Any) -> None:
        super().__init__(*terms)
        self.chunks: list[bytes] = []
        self.hash = blake2b(digest_size=12)
        self.estimate = 0.0  # of the compressed size
        self.blob = b""
        self.alive: list[Any] = []
        self.recipes: dict[int, Any] = {
            id(getattr(sys.modules[module], name)): Recipe(nan if name == "nan" else attribute, (module, name))
            for module, name in _SINGLETONS
            if hasattr(sys.modules.get(module), name)
        }

    def attempt(self, values: list[Any], is_careful: bool) -> bool:
        """Pickle the values. False means that it must be done again, with care."""
        if not is_careful and not self.recipes.keys().isdisjoint(map(id, values)):
            return False
        pickler = CarefulPickler(self, 4) if is_careful else Pickler(self, 4)
        pickler.notes = self
        try:
            for value in values:
                pickler.dump(value)
                if type(value) is str and len(value) < 200:
                    self.reads.update(words(value))
        except Exception:
            if not is_careful and self.size < 1_000_000 and self.recipes.keys() & pickler.memo.copy().keys():
                return False
            raise
        memo = pickler.memo.copy()
        if not is_careful and (self.recipes.keys() & memo.keys() or any(_NAN in chunk for chunk in self.chunks)):
            return False
        self.digest = self.hash.digest()
        self.pickled_views = {root for root, _, _ in self.views if root in memo}
        self.shared.update((key, memo[key][1]) for key in memo.keys() & self.watched)
        for key, (_, item) in memo.items():
            if type(item) in (list, dict, set):
                self.shared[key] = item
            if self.has_own_hashes and type(item) in (dict, set) and len(set(iter(item))) < len(item):
                raise TypeError("it holds a dict or set two of whose keys have become equal")
            if type(item) in (set, frozenset) and not is_careful and _needs_layout(item):
                return False
        return True

    def write(self, chunk: bytes) -> None:
        self.make_room(len(chunk))
        self.size += len(chunk)
        if self.size > self.limit:
            self._sample(chunk)
        self.hash.update(chunk)
        self.chunks.append(chunk)

    def _sample(self, chunk: bytes) -> None:
        """Tell early that a value is hopeless, before pickling all of it uses up the memory."""
        for start in range(0, len(chunk), 1 << 17):
            sample = memoryview(chunk)[start : start + (1 << 14)]
            self.estimate += len(zlib.compress(sample, 1)) / len(sample) * min(1 << 17, len(chunk) - start)
            if self.estimate > 2 * self.limit:
                raise TooLarge(self.limit)

    def compressed(self, limit: int) -> bytes:
        """Gives up as soon as it is longer than `limit`."""
        self.blob = self.blob or blobs.compress(self.chunks, limit)
        return self.blob

    def as_group(self, limit: int) -> SavedGroup:
        secret_words = words(" ".join(blobs.secrets.values()))
        reads = [word for word in self.reads if word not in secret_words and blobs.hide(word) == word]
        return {
            "blob": self.compressed(limit),
            "size": self.size,
            "reads": " ".join(sorted(reads)),
            "modules": " ".join(sorted(self.modules)),
        }


def _needs_layout(container: Any) -> bool:
    rebuilt = type(container)(list(container))
    return list(rebuilt) != list(container) or rebuilt.__sizeof__() != container.__sizeof__()


def dump(values: list[Any], limit: int, watched: Any = (), thrifty: bool = False) -> Dump:
    """`Notes` explains the arguments. Each attempt that falls short changes one thing for the next."""
    whole: set[int] = set()
    gently = plainly = is_careful = is_deep = False
    while True:
        result = Dump(limit, thrifty, watched, whole, gently)
        result.plainly = plainly
        try:
            if is_deep:
                is_done = _with_deep_stack(result.attempt, values, is_careful)
            else:
                is_done = result.attempt(values, is_careful)
        except Exception as error:
            if isinstance(error, RecursionError) and not is_deep:
                is_deep = True
            elif isinstance(error, (TooLarge, MemoryError)) and not (result.has_hooks and not gently):
                raise
            elif result.has_hooks and not gently:
                gently = True  # a `__getstate__` may leave out a cache that we should keep, or a lock that we cannot
            elif not plainly and isinstance(error, RecursionError):
                plainly = gently = True
            else:
                raise
            continue
        if not is_done:
            is_careful = True
            continue
        views = sorted(result.views)
        overlapping = {a[0] for a, b in zip(views, views[1:]) if a[0] == b[0] and b[1] < a[2]}
        if not (overlapping | result.pickled_views) - whole:
            return result
        whole = whole | overlapping | result.pickled_views


def _with_deep_stack(function: Any, *arguments: Any) -> Any:
    """Pickling recurses, so a linked list of a few hundred nodes is already too deep for the usual limit."""
    import threading
    from concurrent.futures import ThreadPoolExecutor

    size = threading.stack_size(64 << 20)
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(100_000)
    try:
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(function, *arguments).result()
    finally:
        threading.stack_size(size)
        sys.setrecursionlimit(limit)
