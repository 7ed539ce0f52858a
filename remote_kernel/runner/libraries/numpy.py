"""Pickles numpy arrays so that views stay views, and carries its settings."""

from __future__ import annotations

from typing import Any

from ..pickling.reducing import Notes, words


def reduce(value: Any, notes: Notes) -> Any:
    if type(value).__name__ == "NpzFile" and value.fid:
        notes.reads.update(["load", *words(value.fid.name)])
        return numpy.load, (value.fid.name, None, value.allow_pickle)
    if type(value).__name__ == "MaskedArray":
        return make_masked_array, (value.data, value._mask, value._fill_value, value._hardmask)
    if isinstance(value, numpy.flatiter):
        return make_flat_iterator, (value.base, value.index)
    if isinstance(value, numpy.ndarray) and type(value).__reduce__ is numpy.ndarray.__reduce__:
        return _reduce_array(value, notes) if value.dtype.kind != "T" else None
    return None


def _address(array: Any) -> int:
    return array.__array_interface__["data"][0]


def _reduce_array(array: Any, notes: Notes) -> Any:
    root, base = array, array.base
    while base is not None:
        root = base if isinstance(base, numpy.ndarray) else root
        base = base.obj if isinstance(base, memoryview) else getattr(base, "base", None)
        if isinstance(base, bytearray) and not array.dtype.hasobject:
            root = base
    extras = (type(array), array.flags.writeable, getattr(array, "__dict__", None))
    if root is not array and array.size:
        memory = numpy.frombuffer(root, "u1") if isinstance(root, bytearray) else root
        offset = _address(array) - _address(memory)
        is_dense = memory.flags.owndata or memory.flags.forc
        if is_dense and (id(root) in notes.whole or memory.nbytes <= max(2 * array.nbytes, 4096)):
            return make_view, (root, array.dtype, array.shape, array.strides, offset, extras)
        reach = [(length - 1) * stride for length, stride in zip(array.shape, array.strides)]
        low, high = (offset + sum(step for step in reach if step * sign > 0) for sign in (-1, 1))
        notes.views.append((id(root), low, high + array.itemsize))
        notes.shared[id(root)] = root
    notes.make_room(array.nbytes)
    plain = numpy.asarray(array)
    layout = (array.dtype, array.shape, array.strides if array.flags.owndata or array.flags.forc else None)
    if array.dtype.hasobject:
        return make_array, (*layout, None, extras), plain.ravel().tolist(), None, None, fill_array
    return make_array, (*layout, plain.tobytes(), extras)


def _finish(array: Any, extras: Any) -> Any:
    _, array.flags.writeable, attributes = extras
    if attributes:
        vars(array).update(attributes)
    return array


def make_array(dtype: Any, shape: Any, strides: Any, data: bytes | None, extras: Any) -> Any:
    array = numpy.ndarray.__new__(extras[0], shape, dtype, strides=strides if all(shape) else None)
    if data:
        numpy.asarray(array)[...] = numpy.frombuffer(data, dtype).reshape(shape)
    return _finish(array, extras)


def fill_array(array: Any, items: list[Any]) -> None:
    writeable = array.flags.writeable
    array.flags.writeable = True
    for index, item in zip(numpy.ndindex(array.shape), items):
        numpy.ndarray.__setitem__(array, index, item)
    array.flags.writeable = writeable


def make_view(root: Any, dtype: Any, shape: Any, strides: Any, offset: int, extras: Any) -> Any:
    if isinstance(root, numpy.ndarray) and not root.flags.forc:
        root = root.transpose(numpy.argsort(root.strides)[::-1])
    if dtype.hasobject:
        start = numpy.asarray(root).ravel("K")[offset // dtype.itemsize :]
        view = numpy.lib.stride_tricks.as_strided(start, shape, strides).view(extras[0])
    else:
        view = numpy.ndarray.__new__(extras[0], shape, dtype, root, offset, strides)
    return _finish(view, (extras[0], extras[1] and view.flags.writeable, extras[2]))


def make_masked_array(data: Any, mask: Any, fill: Any, is_hard: bool) -> Any:
    return numpy.ma.MaskedArray(data, mask, fill_value=fill, hard_mask=is_hard)


def make_flat_iterator(array: Any, position: int) -> Any:
    iterator = array.flat
    for _ in range(position):
        next(iterator)
    return iterator


def read_numpy(module: Any) -> dict[str, Any]:
    return dict(module.get_printoptions(), errors=module.geterr())


def apply_numpy(module: Any, settings: dict[str, Any]) -> None:
    module.seterr(**settings.get("errors", {}))
    module.set_printoptions(**{name: value for name, value in settings.items() if name != "errors"})


def read_numpy_random(random: Any) -> dict[str, Any]:
    name, keys, *rest = random.get_state()
    return {"state": (name, keys.tobytes(), *rest)}


def apply_numpy_random(random: Any, settings: dict[str, Any]) -> None:
    name, keys, *rest = settings["state"]
    random.set_state((name, memoryview(keys).cast("I").tolist(), *rest))


# Last, because importing numpy calls back into the functions above.
import numpy  # noqa: E402
