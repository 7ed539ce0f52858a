"""The codec's numpy, pandas and PIL types, taken apart and built through public constructors only."""

from __future__ import annotations

import re
from typing import Any

from . import columns
from .base import Lazy, Unsupported, exactly, zone, zone_name, zone_parts

_MASKED = r"U?Int(8|16|32|64)|Float(32|64)|boolean"


np, pd, pl, Image = map(Lazy, ("numpy", "pandas", "polars", "PIL.Image"))
_IMAGE_INFO = (int, float, str, bytes, tuple)


def split(value: Any) -> list[Any]:
    """A tag and the parts that its builder takes."""
    kind = type(value)
    splitter = {"polars": _split_polars, "numpy": _split_numpy, "pandas": _split_pandas, "PIL": _split_image}
    parts = splitter.get(kind.__module__.partition(".")[0], lambda value: None)(value)
    if not parts:
        raise Unsupported(f"an object of type {kind.__module__}.{kind.__qualname__}".replace("builtins.", ""))
    return parts


def _split_numpy(value: Any) -> Any:
    if isinstance(value, np.generic):
        return ["scalar", np.asarray(value)]
    if type(value) is np.ma.MaskedArray:
        return ["masked", np.asarray(value.data), np.ma.getmaskarray(value), value.fill_value, value.hardmask]
    if type(value) is not np.ndarray:
        return None
    if value.flags.f_contiguous and not value.flags.c_contiguous:
        return ["transposed", value.T]
    if value.dtype.names:
        if len(value.dtype.fields) > len(value.dtype.names):
            raise Unsupported("an array whose fields have titles")
        return ["records", value.shape, {name: value[name] for name in value.dtype.names}]
    if value.dtype.kind == "T":
        if hasattr(value.dtype, "na_object"):
            raise Unsupported("strings with a marker for missing values")
        return ["texts", value.astype(object)]
    if value.dtype.kind == "O":
        return ["objects", value.shape, value.ravel().tolist()]
    return ["array", value.dtype.str, value.shape, value.tobytes()]


def _column(holder: Any) -> Any:
    """The values of a Series or Index: a numpy array, or one of pandas' own."""
    return holder.to_numpy() if isinstance(holder.dtype, np.dtype) else holder.array


def _split_pandas(value: Any) -> Any:
    if value is pd.NA or value is pd.NaT:
        return ["NA" if value is pd.NA else "NaT"]
    if isinstance(value, (pd.Timestamp, pd.Timedelta, pd.Period, pd.Interval)):
        return ["element", pd.Index([value])]
    if isinstance(value, pd.DataFrame):
        return [
            "frame",
            dict(value.attrs),
            value.index,
            value.columns,
            *(_column(column) for _, column in value.items()),
        ]
    if isinstance(value, pd.Series):
        return ["series", value.index, value.name, _column(value), dict(value.attrs)]
    if isinstance(value, pd.RangeIndex):
        return ["range_index", range(value.start, value.stop, value.step), value.name]
    if isinstance(value, pd.MultiIndex):
        return ["multi_index", list(value.levels), [np.asarray(c) for c in value.codes], list(value.names)]
    if isinstance(value, pd.Index):
        frequency = getattr(value, "freqstr", None) if value.dtype.kind in "mM" else None
        return ["index", _column(value), value.name, frequency]
    return _split_extension(value, value.dtype) if hasattr(value, "dtype") else None


def _split_extension(array: Any, dtype: Any) -> Any:
    if isinstance(dtype, pd.CategoricalDtype):
        return ["categorical", np.asarray(array.codes), array.categories, bool(array.ordered)]
    if isinstance(dtype, pd.DatetimeTZDtype):
        return ["zoned", array.tz_convert(None).to_numpy(), zone_parts(dtype.tz)]
    if isinstance(dtype, pd.PeriodDtype):
        return ["periods", array.asi8, array.freqstr]
    if isinstance(dtype, pd.IntervalDtype):
        return ["intervals", array.left, array.right, array.closed]
    if isinstance(dtype, pd.StringDtype):
        return ["strings", dtype.name, array.to_numpy(object, na_value=None).tolist(), dtype.storage]
    if type(dtype).__name__ == "ArrowDtype":
        return ["arrow", *columns.split_arrow(array.__arrow_array__())]
    if re.fullmatch(_MASKED, dtype.name):
        return ["nullable", array.to_numpy(dtype.numpy_dtype, na_value=0), array.isna()]
    raise Unsupported(f"a column of dtype {dtype}")


def _split_image(image: Any) -> Any:
    if not isinstance(image, Image.Image):
        return None
    if getattr(image, "n_frames", 1) > 1:
        raise Unsupported("an image of several frames")
    info = {key: item for key, item in image.info.items() if type(item) in _IMAGE_INFO}
    info = {key: tuple(map(float, item)) if key == "dpi" else item for key, item in info.items()}
    mode = image.palette.mode if image.palette else "RGB"
    return ["image", image.mode, image.size, image.tobytes(), image.getpalette(mode), mode, info, image.format]


def _split_polars(value: Any) -> Any:
    if isinstance(value, pl.DataFrame):
        return ["polars_frame", *value.get_columns()]
    return ["polars_series", value.name, *columns.split_polars(value)] if isinstance(value, pl.Series) else None


def _array(dtype: str, shape: Any, data: bytes) -> Any:
    if not re.fullmatch(r"[<>|][biufcSUmM]\d+(\[\w+\])?", dtype):
        raise ValueError("a bad dtype")
    return np.frombuffer(exactly(bytes, data), dtype).reshape(exactly(tuple, shape)).copy()


def _objects(shape: Any, items: list[Any]) -> Any:
    array = np.empty(len(exactly(list, items)), object)
    for index, item in enumerate(items):
        array[index] = item
    return array.reshape(exactly(tuple, shape))


def _records(shape: Any, fields: dict[str, Any]) -> Any:
    if not fields or any(field.shape[: len(shape)] != shape for field in fields.values()):
        raise ValueError("fields of different shapes")
    array = np.empty(shape, [(name, f.dtype, f.shape[len(shape) :]) for name, f in fields.items()])
    for name, field in fields.items():
        array[name] = field
    return array


def _values(values: Any) -> Any:
    """A range or a scalar here would be expanded to any length."""
    if not isinstance(values, (np.ndarray, pd.api.extensions.ExtensionArray)) or values.ndim != 1:
        raise ValueError("a column that is no array")
    return values


def _labels(index: Any) -> Any:
    if not isinstance(index, pd.Index) or len(index) > 200_000_000:
        raise ValueError("a bad index")
    return index


def _series(index: Any, name: Any, values: Any, attributes: Any = None) -> Any:
    series = pd.Series(_values(values), index=_labels(index), name=name, dtype=values.dtype)
    series.attrs = exactly(dict, attributes or {})
    return series


def _frame(attributes: Any, index: Any, columns: Any, *values: Any) -> Any:
    frame = pd.DataFrame({i: _series(pd.RangeIndex(len(index)), None, v) for i, v in enumerate(values)})
    frame = frame if values else pd.DataFrame(index=_labels(index))
    frame.index = _labels(index)
    frame.columns = _labels(columns)
    frame.attrs = exactly(dict, attributes)
    return frame


def _index(values: Any, name: Any, frequency: str | None) -> Any:
    index = pd.Index(_values(values), name=name, dtype=values.dtype, tupleize_cols=False)
    try:
        return type(index)(index, freq=frequency) if frequency else index
    except ValueError:  # a frequency that this version spells differently
        return index


def _small(index: Any) -> Any:
    if isinstance(_labels(index), pd.RangeIndex) and len(index) > 10_000_000:
        raise ValueError("too many labels")
    return index


def _strings(name: str, items: list[Any], storage: str) -> Any:
    if name == "string":
        return pd.array(exactly(list, items), dtype=pd.StringDtype(exactly(str, storage)))
    if int(pd.__version__.partition(".")[0]) >= 3:  # whose default storage depends on what is installed
        return pd.array(exactly(list, items), dtype="str")
    return _objects((len(items),), [float("nan") if item is None else item for item in items])


def _nullable(values: Any, missing: Any) -> Any:
    kind = {"b": "Boolean", "f": "Floating"}.get(_values(values).dtype.kind, "Integer")
    return getattr(pd.arrays, f"{kind}Array")(values, _values(missing))


def _image(mode: str, size: Any, data: bytes, palette: Any, palette_mode: str, info: Any, kind: Any) -> Any:
    if max(size[0], 1) * max(size[1], 1) > 8 * len(exactly(bytes, data)) + 65_536:
        raise ValueError("an image larger than its data")
    image = Image.frombytes(mode, size, data)
    if palette:
        image.putpalette(exactly(list, palette), exactly(str, palette_mode))
    image.info.update(exactly(dict, info))
    image.format = kind and exactly(str, kind)
    return image


BUILDERS: dict[str, Any] = {
    "array": _array,
    "objects": _objects,
    "records": _records,
    "scalar": lambda array: exactly(np.ndarray, array)[()],
    "transposed": lambda array: exactly(np.ndarray, array).T,
    "texts": lambda array: exactly(np.ndarray, array).astype("T"),
    "masked": lambda data, mask, fill, is_hard: np.ma.MaskedArray(
        exactly(np.ndarray, data), exactly(np.ndarray, mask), fill_value=fill, hard_mask=bool(is_hard)
    ),
    "arrow": lambda *parts: pd.arrays.ArrowExtensionArray(columns.build_arrow(*parts)),
    "polars_series": columns.build_polars,
    "polars_frame": lambda *series: pl.DataFrame([exactly(pl.Series, each) for each in series]),
    "NA": lambda: pd.NA,
    "NaT": lambda: pd.NaT,
    "element": lambda index: _labels(index)[0],
    "frame": _frame,
    "series": _series,
    "index": _index,
    "range_index": lambda span, name: pd.RangeIndex(exactly(range, span), name=name),
    "multi_index": lambda levels, codes, names: pd.MultiIndex(
        list(map(_small, levels)), list(map(_values, codes)), names=exactly(list, names)
    ),
    "categorical": lambda codes, labels, ordered: pd.Categorical.from_codes(_values(codes), _small(labels), ordered),
    "zoned": lambda utc, place: (
        pd.DatetimeIndex(_values(utc)).tz_localize("UTC").tz_convert(zone_name(place) or zone(place)).array
    ),
    "periods": lambda ordinals, frequency: pd.arrays.PeriodArray(_values(ordinals), pd.PeriodDtype(frequency)),
    "intervals": lambda left, right, closed: pd.arrays.IntervalArray.from_arrays(_small(left), _small(right), closed),
    "strings": _strings,
    "nullable": _nullable,
    "image": _image,
}
