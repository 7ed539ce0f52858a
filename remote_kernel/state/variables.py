"""Variables on their way into and out of a sandbox, through the runner's data-only codec."""

import keyword
from collections.abc import Mapping
from typing import Any

from ..errors import UsageError
from ..wire.codec import values as codec

_LIBRARY_TAGS = {
    "numpy": ("array", "objects", "records"),
    "pandas": ("frame", "series", "index", "range_index", "multi_index", "NA", "NaT"),
    "PIL": ("image",),
    "polars": ("polars_series", "polars_frame"),
    "pyarrow": ("arrow",),
}


def check_name(name: str) -> str:
    if not isinstance(name, str) or not name.isidentifier() or keyword.iskeyword(name):
        raise UsageError(f"{name!r} is not a variable's name. Assign the value to a variable, and give that name.")
    return name


def encode(values: Mapping[str, Any]) -> tuple[dict[str, bytes], frozenset[str]]:
    """Each value's bytes, and the libraries that the sandbox needs to decode them."""
    if not values:
        return {}, frozenset()
    if not isinstance(values, Mapping):
        raise UsageError("inputs maps names to values, like inputs={'a': a}.")
    tags: set[str] = set()
    try:
        blobs = {check_name(name): codec.dumps(value, name, tags) for name, value in values.items()}
    except codec.TransferError as error:
        raise UsageError(f"{error} Nothing was charged.") from error
    return blobs, frozenset(library for library, own in _LIBRARY_TAGS.items() if tags.intersection(own))


def decode(blobs: Mapping[str, bytes], names: tuple[str, ...]) -> dict[str, Any]:
    """Only the names that were asked for: a sandbox may not choose what to assign here. Raises ValueError."""
    return {name: codec.loads(blobs.get(name, b""), name) for name in names}
