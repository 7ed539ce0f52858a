"""A value is a JSON tree followed by raw bytes, all compressed. Every JSON array is `[tag, part, ...]`.

The client decodes replies with this module, so decoding builds only the types in `BUILDERS` and
`arrays.BUILDERS`, and is bounded in bytes, values and depth.
"""

from __future__ import annotations

import _json
import zlib
from typing import Any

from ..frames import to_json
from .base import Lazy, Unsupported, datetime, exactly, re, zone, zone_parts

MAX_BYTES = 128_000_000
MAX_VALUES = 2_000_000
MAX_DEPTH = 100
_SHAREABLE = ("list", "set", "dict", "OrderedDict", "Counter", "deque")  # one that is held twice stays one
SUPPORTED = (
    "numbers, text, bytes, dates, Decimal, plain lists, tuples, sets and dicts, and arrays, frames and images of those"
)


collections, decimal = Lazy("collections"), Lazy("decimal")


class TransferError(ValueError):
    pass


def _clock(value: Any, moment: Any) -> list[Any]:
    fields = [value.hour, value.minute, value.second, value.microsecond]
    return [value.fold, zone_parts(value.tzinfo, moment), *fields]


def _pairs(mapping: Any) -> list[Any]:
    return [part for item in mapping.items() for part in item]


SPLITTERS: dict[str, Any] = {
    **dict.fromkeys(("list", "tuple", "set", "frozenset"), list),
    **dict.fromkeys(("dict", "OrderedDict", "Counter"), _pairs),
    "deque": lambda value: [value.maxlen, *value],
    "int": lambda value: [hex(value)],
    "complex": lambda value: [value.real, value.imag],
    "range": lambda value: [value.start, value.stop, value.step],
    "bytearray": lambda value: [bytes(value)],
    "Decimal": lambda value: [str(value)],
    "date": lambda value: [value.year, value.month, value.day],
    "time": lambda value: _clock(value, None),
    "datetime": lambda value: [*_clock(value, value), value.year, value.month, value.day],
    "timedelta": lambda value: [value.days, value.seconds, value.microseconds],
}


def _keys(keys: Any) -> Any:
    if len(keys) > 1000 and len(set(map(hash, keys))) < len(keys) - 1000:
        raise ValueError("its keys collide")  # building the table would take quadratic time
    return keys


def _mapping(*parts: Any) -> dict[Any, Any]:
    return dict(zip(_keys(parts[::2]), parts[1::2]))


def _datetime(fold: int, place: Any, *fields: int) -> Any:
    return datetime.datetime(*fields[4:], *fields[:4], tzinfo=zone(place), fold=fold)


BUILDERS: dict[str, Any] = {
    "list": lambda *parts: list(parts),
    "tuple": lambda *parts: parts,
    "set": lambda *parts: set(_keys(parts)),
    "frozenset": lambda *parts: frozenset(_keys(parts)),
    "dict": _mapping,
    "OrderedDict": lambda *parts: collections.OrderedDict(_mapping(*parts)),
    "Counter": lambda *parts: collections.Counter(_mapping(*parts)),
    "deque": lambda size, *parts: collections.deque(parts, size),
    "int": lambda text: int(text, 16),
    "complex": lambda real, imaginary: complex(exactly(float, real), exactly(float, imaginary)),
    "range": lambda *ends: range(*(exactly(int, end) for end in ends)),
    "bytearray": lambda data: bytearray(exactly(bytes, data)),
    "Decimal": lambda text: decimal.Decimal(exactly(str, text)),
    "date": lambda *fields: datetime.date(*fields),
    "time": lambda fold, place, *fields: datetime.time(*fields, tzinfo=zone(place), fold=fold),
    "datetime": _datetime,
    "timedelta": lambda *fields: datetime.timedelta(*fields),
}


def dumps(value: Any, name: str, tags: set[str] | None = None) -> bytes:
    """Adds to `tags` those of the library types that it meets."""
    tail = bytearray()
    count = 0
    seen: dict[int, tuple[int, int, Any]] = {}  # of each value that can change: its number, its count, and itself

    def encode(item: Any, depth: int) -> Any:
        nonlocal count
        count += 1
        kind = type(item)
        if count > MAX_VALUES or len(tail) > MAX_BYTES:
            raise Unsupported(f"over {MAX_VALUES:,} values or {MAX_BYTES:,} bytes")
        if kind in (str, float, bool, type(None)) or (kind is int and item.bit_length() < 64):
            return item
        if depth > MAX_DEPTH:
            raise Unsupported(f"itself, or containers over {MAX_DEPTH} deep")
        if kind is bytes:
            tail.extend(item)
            return ["bytes", len(item)]
        if id(item) in seen:
            count += seen[id(item)][1]
            return ["again", seen[id(item)][0]]
        before = count
        if kind.__name__ in SPLITTERS and kind.__module__ in ("builtins", "collections", "datetime", "decimal"):
            tag = kind.__name__
            parts = SPLITTERS[kind.__name__](item)
        else:
            from .arrays import split

            tag, *parts = split(item)
            if tags is not None:
                tags.add(tag)
        node = [tag, *[encode(part, depth + 1) for part in parts]]
        if tag in _SHAREABLE:
            seen[id(item)] = (len(seen), count - before, item)
        return node

    try:
        data = to_json(encode(value, 0)) + b"\n" + tail
        if len(data) > MAX_BYTES:
            raise Unsupported(f"over {MAX_BYTES:,} bytes")
    except Unsupported as error:
        kind = type(value).__name__
        raise TransferError(
            f"`{name}` ({kind}) cannot be transferred: it holds {error}. Convert it first. These can be: {SUPPORTED}."
        ) from None
    return zlib.compress(data)


class _Parsing:
    strict, object_hook = True, None
    parse_int, parse_float, parse_constant = int, float, float

    @staticmethod
    def object_pairs_hook(pairs: Any) -> None:
        raise ValueError("a JSON object")


_PARSING: Any = _Parsing


def loads(blob: bytes, name: str) -> Any:
    position = count = 0
    seen: list[tuple[Any, int]] = []

    def decode(node: Any, depth: int) -> Any:
        nonlocal position, count
        count += 1
        if type(node) is not list:
            return node
        if depth > MAX_DEPTH:
            raise ValueError("it is nested too deeply")
        if node[0] == "bytes":
            start = position
            position = position + node[1]
            if not start <= position <= len(data):
                raise ValueError("it points outside itself")
            return data[start:position]
        if node[0] == "again":
            value, length = seen[node[1]]
            count += length
            if count > 2 * MAX_VALUES:  # or showing it would never end
                raise ValueError("it repeats too much")
            return value
        before = count
        builder = BUILDERS.get(node[0])
        if not builder:
            from . import arrays

            builder = arrays.BUILDERS[node[0]]
        value = builder(*[decode(part, depth + 1) for part in node[1:]])
        if node[0] in _SHAREABLE:
            seen.append((value, count - before))
        return value

    try:
        stream = zlib.decompressobj()
        data = stream.decompress(blob, MAX_BYTES + 1)
        position = data.index(b"\n") + 1
        header = data[:position]
        if len(data) > MAX_BYTES or not stream.eof or _count_values(header) > 2 * MAX_VALUES:
            raise ValueError("it is too large or cut short")
        return decode(_json.make_scanner(_PARSING)(header.decode(), 0)[0], 0)
    except ImportError as error:
        raise TransferError(f"`{name}` needs the package {error.name}, which the receiving side lacks.") from None
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # as polars' panics are
        raise TransferError(f"`{name}` could not be decoded: {type(error).__name__}: {error!s:.200}") from None


def _count_values(header: bytes) -> int:
    """An upper bound, found without parsing. Commas in text count only if there are too many to ignore."""
    count = header.count(b",") + header.count(b"[")
    if count > 2 * MAX_VALUES:
        outside = re.sub(rb"\\.", b"", header).split(b'"', 4 * MAX_VALUES)[::2]
        count = sum(part.count(b",") + part.count(b"[") for part in outside)
    return count
