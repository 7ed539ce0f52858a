"""How to pickle what `pickle` refuses or gets wrong: first of all, functions defined in cells."""

from __future__ import annotations

import marshal
import sys
import types
from typing import Any

from . import compiler, imports
from .channel import stderr, stdout
from .pickling import Dump, attribute, words
from .placeholder import Placeholder, present

_HEAP_TYPE = 1 << 9
_owned: dict[str, tuple[int, dict[int, str]]] = {}


def is_importable(value: Any) -> bool:
    module = getattr(value, "__module__", None)
    if module == "__main__" or not isinstance(module, str):
        return False
    try:  # a class may give as its home a submodule that loads only on demand
        found = imports.load(module) if module.partition(".")[0] in sys.modules else None
    except ImportError:
        return False
    for part in getattr(value, "__qualname__", "").split("."):
        found = getattr(found, part, None)
    return found is value


def is_native(kind: type) -> bool:
    """Whether the class is written in C, so that its instances may hold more than their attributes show."""
    made_in_c = (types.MethodDescriptorType, types.WrapperDescriptorType, types.BuiltinFunctionType)
    return not kind.__flags__ & _HEAP_TYPE or any(
        type(member) in made_in_c and kind in (getattr(member, "__objclass__", 0), getattr(member, "__self__", 0))
        for member in vars(kind).values()
    )


def _package(kind: type) -> str:
    return (kind.__module__ or "builtins").partition(".")[0]


def _extends_library(kind: type) -> bool:
    return any(_package(parent) in ("numpy", "pandas", "matplotlib") for parent in kind.__mro__)


def _owner(value: Any) -> tuple[str, str] | None:
    """Where its type's module keeps `value`: `os.environ`, `rcParams`, the generator behind `random`."""
    name = type(value).__module__
    module = sys.modules.get(name)
    if module is None or name == "__main__" or imports.is_own(getattr(module, "__spec__", None)):
        return None
    names = vars(module)
    if _owned.get(name, [0])[0] != len(names):
        _owned[name] = len(names), {id(item): key for key, item in names.items() if key != "_"}
    key = _owned[name][1].get(id(value))
    return (name, key) if key and names.get(key) is value else None


def reduce(value: Any, dump: Dump) -> Any:
    kind: Any = type(value)
    if kind is Placeholder:
        return identity, (present(value),)
    if value is stdout or value is stderr:
        return attribute, ("sys", value.name)
    if kind is types.FunctionType or issubclass(kind, type):
        if is_importable(value):
            module = value.__module__
            dump.modules.add(module if module.startswith(f"{__package__}.") else module.partition(".")[0])
            return NotImplemented
        dump.shared[id(value)] = value
        if kind is types.FunctionType:
            return _reduce_function(value, dump)
        from .classes import reduce_class

        return reduce_class(value, dump)
    if issubclass(kind, types.ModuleType):
        if value is not sys.modules.get(value.__name__, sys):
            return kind, (value.__name__,), dict(vars(value))
        dump.modules.add(value.__name__.partition(".")[0])
        return attribute, (value.__name__, "")
    if kind is types.CodeType:
        if id(value) in compiler.origins:
            return compiler.rebuild, compiler.origins[id(value)][1]
        return _bytecode, (sys.version_info[:2], marshal.dumps(value, 2))
    owner = _owner(value)
    if owner:
        dump.modules.add(owner[0].partition(".")[0])
        return attribute, owner
    if kind not in dump.kinds:
        dump.kinds[kind] = not (is_importable(kind) or is_native(kind))
        dump.modules.add(_package(kind).replace("__main__", "builtins"))
    if kind is types.BuiltinFunctionType:
        dump.modules.add((value.__module__ or "builtins").partition(".")[0])
    users_own = dump.kinds[kind]
    if users_own or kind.__hash__ in (None, object.__hash__):  # what hashes by value does not change
        dump.shared[id(value)] = value
    return _reduce_object(value, kind, dump, users_own)


def _reduce_object(value: Any, kind: Any, dump: Dump, users_own: bool) -> Any:
    if kind is types.CellType:
        try:
            return _cell, (), (value.cell_contents,), None, None, _fill_cell
        except ValueError:
            return _cell, ()
    if kind is types.MethodType:
        return _method, (value.__func__, value.__self__)
    if hasattr(kind, "is_Atom") and "sympy" in sys.modules and len(getattr(value, "_args", "")):
        from .oddities import reduce_expression

        return reduce_expression(value)
    if _extends_library(kind):
        from . import arrays

        reduction = arrays.reduce(value, dump)
        if reduction:
            return reduction
    if "logging" in sys.modules and isinstance(value, sys.modules["logging"].Handler):
        from .oddities import reduce_handler

        return reduce_handler(value)
    if users_own or isinstance(value, BaseException):
        from .classes import reduce_instance

        return reduce_instance(value, dump)
    if _package(kind).lstrip("_") in _ODD_MODULES and kind not in _ORDINARY:
        if "oddities" in sys.modules[__package__].sources:  # without it, `pickle` refuses what it cannot do
            from . import oddities

            dump.modules.add(f"{__package__}.oddities")
            return oddities.reduce(value, dump)
    return NotImplemented


_ODD_MODULES = "builtins io re weakref weakrefset functools typing decimal pathlib struct sqlite3".split()
_ORDINARY = (complex, range, slice, bytearray, types.BuiltinFunctionType, object)


def identity(value: Any) -> Any:
    return value


def _reduce_function(function: Any, dump: Dump) -> Any:
    names, codes = set(), [function.__code__]
    for code in codes:
        names.update(code.co_names)
        for constant in code.co_consts:
            if isinstance(constant, types.CodeType):
                codes.append(constant)
            elif type(constant) is str and constant is not function.__doc__ and len(constant) < 500:
                names.update(words(constant))
    scope = function.__globals__
    home = sys.modules.get(scope.get("__name__"))
    if home is not None and vars(home) is scope:
        scope = home
        dump.reads.update({"def", *names} if home.__name__ == "__main__" else ())
    elif len(scope) > 200:  # made by `exec` in a copy of some library's namespace
        scope = {name: scope[name] for name in sorted(names) if name in scope}
    slots = ("__name__", "__qualname__", "__module__", "__doc__", "__defaults__", "__kwdefaults__", "__dict__")
    state = {slot: getattr(function, slot) for slot in (*slots, "__annotations__")}
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or ()))
    return _function, (function.__code__, scope, cells), state, None, None, set_attributes


def _function(code: Any, scope: Any, cells: dict[str, Any]) -> Any:
    scope = scope if isinstance(scope, dict) else vars(scope)
    return types.FunctionType(code, scope, closure=tuple(cells[name] for name in code.co_freevars))


def set_attributes(target: Any, state: dict[str, Any]) -> None:
    for name, value in state.items():
        object.__setattr__(target, name, value)


def _bytecode(version: tuple[int, int], data: bytes) -> Any:
    if version != sys.version_info[:2]:
        raise ImportError("it holds generated code for Python {}.{}".format(*version))
    return marshal.loads(data)


def _cell() -> Any:
    return types.CellType()


def _fill_cell(cell: Any, state: tuple[Any]) -> None:
    (cell.cell_contents,) = state


def _method(function: Any, instance: Any) -> Any:
    return types.MethodType(function, instance)
