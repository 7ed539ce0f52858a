"""Arrow's and polars' columns, as a description of their type and a list of plain values.

Neither library's own reader is trusted with a sandbox's bytes. Times travel as integers, to keep their nanoseconds.
"""

from __future__ import annotations

from typing import Any

from .base import Lazy, Unsupported, exactly, re

MAX_BLANKS = 50_000_000  # the values that a column's nulls may stand for
_POLARS_PLAIN = r"U?Int(8|16|32|64|128)|Float(32|64)|Boolean|String|Binary|Null|Date|Time"
_POLARS_STORAGE = {"Date": "Int32", "Time": "Int64", "Datetime": "Int64", "Duration": "Int64"}
_POLARS_STORAGE.update(Categorical="String", Enum="String")

pa, pl = Lazy("pyarrow"), Lazy("polars")


def split_arrow(column: Any) -> list[Any]:
    if pa.types.is_dictionary(column.type):
        whole = column.unify_dictionaries().combine_chunks()
        return [("dictionary", column.type.ordered), [split_arrow(whole.indices), split_arrow(whole.dictionary)]]
    described = _describe_arrow(column.type)
    return [described, column.cast(_arrow_type(described, True)).to_pylist()]


def _describe_arrow(kind: Any) -> tuple[Any, ...]:
    name = str(kind).partition("<")[0].partition("(")[0]
    if name in ("list", "large_list", "fixed_size_list"):
        return name, _describe_arrow(kind.value_type), getattr(kind, "list_size", 1)
    if name == "struct":
        return name, {field.name: _describe_arrow(field.type) for field in kind}
    if name in ("decimal128", "decimal256"):
        return name, kind.precision, kind.scale
    if name.startswith("timestamp"):
        return "timestamp", kind.unit, kind.tz
    if "<" in str(kind):
        raise Unsupported(f"a column of Arrow's type {kind}")
    return (name,)


def _arrow_type(described: Any, is_storage: bool) -> Any:
    name, *details = described
    if name in ("list", "large_list", "fixed_size_list"):
        inner = _arrow_type(details[0], is_storage)
        return pa.large_list(inner) if name == "large_list" else pa.list_(inner, -1 if name == "list" else details[1])
    if name == "struct":
        return pa.struct({key: _arrow_type(inner, is_storage) for key, inner in details[0].items()})
    kind = getattr(pa, name)(*details) if name in ("decimal128", "decimal256", "timestamp") else pa.type_for_alias(name)
    return getattr(pa, f"int{kind.bit_width}")() if is_storage and pa.types.is_temporal(kind) else kind


def build_arrow(described: Any, values: list[Any]) -> Any:
    if described[0] == "dictionary":
        return pa.DictionaryArray.from_arrays(*(build_arrow(*part) for part in values), ordered=bool(described[1]))
    return pa.array(_bounded(described, values), _arrow_type(described, True)).cast(_arrow_type(described, False))


def split_polars(series: Any) -> list[Any]:
    described = _describe_polars(series.dtype)
    return [described, series.cast(_polars_type(described, True)).to_list()]


def _describe_polars(kind: Any) -> tuple[Any, ...]:
    name = kind.base_type().__name__
    if name in ("List", "Array"):
        return name, _describe_polars(kind.inner), getattr(kind, "size", 1)
    if name == "Struct":
        return name, {field.name: _describe_polars(field.dtype) for field in kind.fields}
    if name == "Enum":
        return name, kind.categories.to_list()
    details = {"Datetime": "time_unit time_zone", "Duration": "time_unit", "Decimal": "precision scale"}
    if name not in (*details, "Categorical") and not re.fullmatch(_POLARS_PLAIN, name):
        raise Unsupported(f"a column of polars' type {name}")
    return (name, *(getattr(kind, detail) for detail in details.get(name, "").split()))


def _polars_type(described: Any, is_storage: bool) -> Any:
    name, *details = described
    if name in ("List", "Array"):
        inner = _polars_type(details[0], is_storage)
        return pl.List(inner) if name == "List" else pl.Array(inner, details[1])
    if name == "Struct":
        return pl.Struct({key: _polars_type(inner, is_storage) for key, inner in details[0].items()})
    if name not in (*_POLARS_STORAGE, "Decimal") and not re.fullmatch(_POLARS_PLAIN, name):
        raise ValueError("a bad type")
    return getattr(pl, _POLARS_STORAGE[name]) if is_storage and name in _POLARS_STORAGE else getattr(pl, name)(*details)


def build_polars(name: str, described: Any, values: list[Any]) -> Any:
    stored = pl.Series(exactly(str, name), _bounded(described, values), _polars_type(described, True))
    return stored.cast(_polars_type(described, False))


def _bounded(described: Any, values: list[Any]) -> list[Any]:
    """A null, or a struct with fields left out, takes the room of a whole value."""
    items = exactly(list, values)[:]
    width = _width(described)
    for item in items if width > 1 else ():
        items += item if type(item) is list else item.values() if type(item) is dict else ()
    if sum(item is None or type(item) is dict for item in items) * width > MAX_BLANKS:
        raise ValueError("too many blank values")
    return values


def _width(described: Any) -> int:
    name, *details = described
    if name.lower() == "struct":
        return max(1, sum(map(_width, details[0].values())))
    return max(1, exactly(int, details[1])) * _width(details[0]) if name.lower().endswith(("list", "array")) else 1
