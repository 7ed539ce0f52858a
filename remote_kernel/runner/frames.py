"""Pickles pandas objects so that copies stay copies, and declines figures that only `_` holds."""

from __future__ import annotations

import sys
from typing import Any

from .pickling import Dump


def reduce(value: Any, dump: Dump) -> Any:
    pandas, artist = sys.modules.get("pandas"), sys.modules.get("matplotlib.artist")
    if artist and dump.thrifty and isinstance(value, artist.Artist):
        raise TypeError("a figure is kept only under a name of its own")
    if pandas and isinstance(value, (pandas.DataFrame, pandas.Series)):
        return _reduce_frame(value, dump, pandas)
    if pandas and isinstance(value, pandas.Index):  # its values never change, so it need share none
        return value.copy(deep=True).__reduce_ex__(4)
    return None


def _reduce_frame(frame: Any, dump: Dump, pandas: Any) -> Any:
    dump.make_room(int(sys.modules["numpy"].sum(frame.memory_usage(index=False))))
    if int(pandas.__version__.partition(".")[0]) < 3 and pandas.options.mode.copy_on_write is not True:
        return None
    # Under copy-on-write, frames share memory only until one changes. Restored views would not know that.
    source, blocks = frame, frame._mgr.blocks
    is_over_an_array = any(
        id(array) in dump.watched
        for b in blocks
        for array in (b.values, getattr(b.values, "base", b))
        if array is not None
    )  # copy=False
    if not is_over_an_array or any(block.refs.has_reference() for block in blocks):
        source = frame.copy(deep=True)
        source._mgr.axes = list(frame._mgr.axes)
    *recipe, state = source.__reduce_ex__(4)[:3]
    return (*recipe, {**{name: item for name, item in vars(frame).items() if name[0] != "_"}, **state})
