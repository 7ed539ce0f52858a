"""Keeps a set's order across a snapshot.

Order depends on the size of the hash table and on the history of its collisions, which adding the same
items again does not repeat. So each item's slot is read from CPython's table and put back. Whatever is
not as expected (another interpreter, no ctypes, other hashes) leaves an ordinary set with the right items.
"""

from __future__ import annotations

import sys
from typing import Any

from .reducing import Recipe

FILL, USED, MASK, TABLE, HASH, FINGER = range(6)
EMPTY, ITEM, REMOVED = range(3)
KNOWN_VERSIONS = range(8, 16)  # of CPython 3, whose layout of a set has been tested


def _table(container: Any) -> Any:
    """The set's header and its table, in which each slot is an address and a hash."""
    if sys.implementation.name != "cpython" or sys.version_info[1] not in KNOWN_VERSIONS or "t" in sys.abiflags:
        raise ImportError("an unknown interpreter")
    import ctypes

    header = (ctypes.c_ssize_t * 6).from_address(id(container) + object.__basicsize__)
    slots = max(8, (container.__sizeof__() - set.__basicsize__) // 16)
    if (header[USED], header[MASK] + 1) != (len(container), slots):
        raise ImportError("an unknown set layout")
    return header, (ctypes.c_ssize_t * (2 * slots)).from_address(header[TABLE])


def _slot(address: int, code: int) -> int:
    if not address:
        return EMPTY
    return REMOVED if code == -1 else ITEM


def recipe(container: Any) -> Recipe | None:
    try:
        header, table = _table(container)
    except ImportError:
        return None
    layout = bytes(_slot(key, code) for key, code in zip(table[::2], table[1::2]))
    state = (list(container), layout, sum(map(hash, container)), header[FINGER])
    if type(container) is frozenset:
        return Recipe(make_frozenset, (state,))
    return Recipe(set, (), state, None, None, fill_set)


def make_frozenset(state: Any) -> Any:
    items = state[0]
    for source in (items, dict.fromkeys(items), set(items)):  # each starts from another table size
        container = frozenset(source)
        if _arrange(container, state, 0):
            break
    return container


def fill_set(container: set[Any], state: Any) -> None:
    items, layout = state[:2]
    mark = 0
    try:
        # Grow the table to the size it had: a dict's keys make room for twice their number.
        filler = range(len(layout) // 3 if len(layout) > 8 else 1)
        container.update(dict.fromkeys(filler))
        for number in filler:
            container.discard(number)
        header, table = _table(container)
        mark = table[0]
        table[:] = [0] * len(table)
        header[FILL] = 0
    except ImportError:
        pass
    container.update(items)
    _arrange(container, state, mark)


def _arrange(container: Any, state: Any, mark: int) -> bool:
    items, layout, checksum, finger = state
    try:
        header, table = _table(container)
    except ImportError:
        return False
    same = (len(table), len(container), sum(map(hash, items))) == (2 * len(layout), len(items), checksum)
    if not same or (REMOVED in layout and not mark):
        return False
    entries = iter([(id(item), hash(item)) for item in items])
    vacant = {EMPTY: (0, 0), REMOVED: (mark, -1)}
    slots = [next(entries) if kind == ITEM else vacant[kind] for kind in layout]
    table[:] = [field for slot in slots for field in slot]
    header[FILL] = len(layout) - layout.count(EMPTY)
    header[FINGER] = finger
    return True
