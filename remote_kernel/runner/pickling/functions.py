"""Pickles functions defined in cells: their code as source, with their closures and defaults."""

from __future__ import annotations

import marshal
import sys
import types
from typing import Any

from ..base import compiler
from .reducing import Notes, set_attributes, words


def reduce_code(code: Any) -> Any:
    if id(code) in compiler.origins:
        return compiler.code_from_source, compiler.origins[id(code)][1]
    return code_from_bytes, (sys.version_info[:2], marshal.dumps(code, 2))


def reduce_cell(cell: Any) -> Any:
    try:
        return make_cell, (), (cell.cell_contents,), None, None, fill_cell
    except ValueError:  # it is empty
        return make_cell, ()


def words_in(outermost: Any, doc: str | None = None) -> set[str]:
    """All by which that code could reach a variable."""
    names = set()
    codes = [outermost]
    for code in codes:
        names.update(code.co_names)
        for constant in code.co_consts:
            if isinstance(constant, types.CodeType):
                codes.append(constant)
            elif type(constant) is str and constant is not doc and len(constant) < 500:
                names.update(words(constant))
    return names


def reduce_function(function: Any, notes: Notes) -> Any:
    names = words_in(function.__code__, function.__doc__)
    scope = function.__globals__
    home = sys.modules.get(scope.get("__name__"))
    if home is not None and vars(home) is scope:
        scope = home
        if home.__name__ == "__main__":
            notes.reads.update(names)
    elif len(scope) > 200:  # made by `exec` in a copy of some library's namespace
        scope = {name: scope[name] for name in sorted(names) if name in scope}
    slots = ("__name__", "__qualname__", "__module__", "__doc__", "__defaults__", "__kwdefaults__", "__dict__")
    state = {slot: getattr(function, slot) for slot in (*slots, "__annotations__")}
    if getattr(function, "__type_params__", None):
        state["__type_params__"] = function.__type_params__
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or ()))
    return make_function, (function.__code__, scope, cells), state, None, None, set_attributes


def make_function(code: Any, scope: Any, cells: dict[str, Any]) -> Any:
    scope = scope if isinstance(scope, dict) else vars(scope)
    return types.FunctionType(code, scope, closure=tuple(cells[name] for name in code.co_freevars))


def code_from_bytes(version: tuple[int, int], data: bytes) -> Any:
    if version != sys.version_info[:2]:
        raise ImportError("it holds generated code for Python {}.{}".format(*version))
    return marshal.loads(data)


def make_cell() -> Any:
    return types.CellType()


def fill_cell(cell: Any, state: tuple[Any]) -> None:
    (cell.cell_contents,) = state


def make_method(function: Any, instance: Any) -> Any:
    return types.MethodType(function, instance)
