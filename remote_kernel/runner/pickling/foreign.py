"""Pickles the objects of libraries that nothing here knows. Their own hooks may drop state without an error.

So the first object of each class is copied through its hooks and compared. If that loses something, the class is
pickled attribute by attribute, like the user's own. Where that cannot be done either, the loss is named.
"""

from __future__ import annotations

import sys
from typing import Any

from .classes import reduce_instance
from .reducing import ATOMS, Notes, is_native, words

_HOOKS = ("__reduce__", "__reduce_ex__", "__getstate__", "__setstate__")
_TRUSTED = ("scipy", "sklearn", "torch", "logging", "enum", "pathlib", "uuid", "typing", "dataclasses")
_dropped: dict[int, list[str] | None] = {}  # by a class's id; None if its hooks refuse


def reduce_foreign(value: Any, notes: Notes) -> Any:
    kind = type(value)
    base: Any = next(filter(is_native, kind.__mro__))
    has_hooks = any(hook in vars(parent) for parent in kind.__mro__ if not is_native(parent) for hook in _HOOKS)
    is_awkward = issubclass(kind, (dict, list, set)) or hasattr(kind, "__getattr__")  # `pickle` would call into it
    is_trusted = kind.__module__.partition(".")[0] in _TRUSTED or (has_hooks and hasattr(kind, "__del__"))
    if is_trusted or not (has_hooks or is_awkward):
        return _note_paths(value, notes) if base is kind else NotImplemented
    if base is kind or (kind.__module__ == "collections" and not getattr(value, "__dict__", None)):
        return NotImplemented
    if id(kind) not in _dropped:
        _dropped[id(kind)] = _try_hooks(value) if has_hooks and kind.__module__ != "collections" else None
    dropped = _dropped[id(kind)]
    if dropped == []:
        return _note_paths(value, notes)
    if notes.gently and has_hooks:
        return leave_to_hooks(value, notes)
    notes.has_hooks |= has_hooks
    return reduce_instance(value, notes, ignores_hooks=True)


def leave_to_hooks(value: Any, notes: Notes) -> Any:
    kind = type(value)
    if id(kind) not in _dropped:
        _dropped[id(kind)] = [] if hasattr(kind, "__del__") else _try_hooks(value)
    notes.dropped.update(f"{kind.__name__}.{name}" for name in _dropped[id(kind)] or () if name[0] != "_")
    return NotImplemented


def _try_hooks(value: Any) -> list[str] | None:
    """The attributes that do not come back as they were."""
    import copy

    try:
        reduction = value.__reduce_ex__(4)
        twin = value if isinstance(reduction, str) else copy._reconstruct(value, None, *reduction)  # type: ignore[attr-defined]
    except Exception:
        return None
    now = getattr(twin, "__dict__", {})
    differing = [name for name, item in getattr(value, "__dict__", {}).items() if not _is_kept(item, now.get(name))]
    return [name for name in differing if "cache" not in name.lower() and "lock" not in name.lower()]


def _is_kept(item: Any, twin: Any) -> bool:
    if item is twin or item is None:
        return True
    if type(item) is not type(twin):
        return False
    if type(item) in (list, tuple):  # whose members something else may hold
        return len(item) == len(twin) and all(a is b or type(a) in ATOMS for a, b in zip(item, twin))
    return type(item) not in (*ATOMS, dict, set) or bool(len(item) == len(twin) if type(item) is dict else item == twin)


def _note_paths(value: Any, notes: Notes) -> Any:
    """A lazy reader holds the names of its files, and will open them without Python's seeing it."""
    if "re" not in sys.modules or type(value).__module__.partition(".")[0] not in ("polars", "pyarrow"):
        return NotImplemented
    reduction = value.__reduce_ex__(4)
    parts = [*reduction[1], *reduction[2:3]] if isinstance(reduction, tuple) else []
    for part in parts:
        if type(part) in (bytes, str) and len(part) < 200_000:
            text = part.decode("latin-1") if isinstance(part, bytes) else part
            for path in sys.modules["re"].findall(r"(?a)[\w*/-][\w*./-]{0,200}\.[a-z]{3,7}", text):
                notes.reads.update([path, "path", *words(path)])
    return reduction
