"""Carries what cells change in libraries, like variables: patches, registries, options and generators.

A change is found by comparing copies, made before a statement that `suspects` points to, of what the library holds.
From then on that place is saved after every cell, and put back when its package is next imported.
"""

from __future__ import annotations

import abc
import sys
import types
from typing import Any, Callable

from ...wire.names import library_name
from ..base import imports
from ..pickling import reducers
from ..pickling.reducing import ATOMS, is_importable, is_native
from .libraries import Unsaveable, places, unsaveable

DEPTH = 4  # from a module
MOST_ITEMS = 100  # of a dict whose values are looked into
_NOISE = ("cache", "memo", "lock", "__warningregistry__", "__slotnames__", "__builtins__", "_abc_impl", "__annotations")
_LEAVES = {*ATOMS, tuple, frozenset, property, staticmethod, classmethod, types.BuiltinFunctionType, types.ModuleType}
_IMMUTABLE, _HEAP_TYPE = 1 << 8, 1 << 9
_ABSENT = object()


def _is_noise(key: Any) -> bool:
    return type(key) is str and any(word in key.lower() for word in _NOISE)


def _resolve(path: tuple[Any, ...]) -> Any:
    """A path is a module's name, and then attributes, or keys in 1-tuples."""
    found = imports.load(path[0])
    for step in path[1:]:
        found = getattr(found, step) if type(step) is str else found[step[0]]
    return found


def _label(path: tuple[Any, ...]) -> str:
    return "".join(f".{step}" if type(step) is str else f"[{step[0]!r:.40}]" for step in path)[1:]


def _generator_state(holder: Any) -> Any:
    """Its functions to get and set it, if it is a generator of random numbers."""
    for getter, setter in (("getstate", "setstate"), ("get_state", "set_state")):
        if hasattr(type(holder), getter) and hasattr(type(holder), "seed"):
            return getattr(holder, getter), getattr(holder, setter)
    return None


def _content(holder: Any) -> Any:
    """A shallow copy of what can change in it."""
    if isinstance(holder, dict):
        return dict(dict.items(holder))
    if isinstance(holder, (list, set)):
        return list(holder)
    if _generator_state(holder):
        return repr(_generator_state(holder)[0]())
    content = dict(getattr(holder, "__dict__", ()))
    for name, slot in _slots(holder).items():
        try:
            content[name] = slot.__get__(holder)
        except AttributeError:
            pass
    return content


def _slots(holder: Any) -> dict[str, Any]:
    kinds = [kind for kind in type(holder).__mro__ if "__slots__" in vars(kind)]
    members = [item for kind in kinds for item in vars(kind).items()]
    return {name: slot for name, slot in members if type(slot) is types.MemberDescriptorType}


def _getter(module: Any, setter: str) -> Any:
    return getattr(module, f"g{setter[1:]}", None) or getattr(module, setter[4:])


class Place:
    """Some keys of a holder in a library, or with None all of it; or a setting that only a pair of functions reach."""

    def __init__(self, path: tuple[Any, ...], keys: Any, setter: str = "") -> None:
        self.path, self.keys, self.setter = path, keys, setter
        self.holder = _resolve(path)

    def read(self) -> Any:
        holder = self.holder
        if self.setter == "register":
            state: Any = [kind() for kind in sys.modules["_abc"]._get_dump(holder)[0] if kind()]
            state = [kind for kind in state if kind in self.keys]
        elif self.setter:
            state = _getter(holder, self.setter)()
        elif self.keys is None:
            state = _generator_state(holder)[0]() if _generator_state(holder) else list(holder)
        else:
            space = _content(holder)
            state = {key: space[key] for key in self.keys if key in space}
        return self.path, self.keys, self.setter, state


def restore(name: str, saved: Any) -> None:
    path, keys, setter, state = saved
    place = places[name] = Place(path, keys, setter)
    holder = place.holder
    if setter == "register":
        for kind in state:
            holder.register(kind)
    elif setter:
        arguments = state if type(state) is tuple else [] if type(state) is dict else [state]
        getattr(holder, setter)(*arguments, **(state if type(state) is dict else {}))
    elif keys is None and _generator_state(holder):
        _generator_state(holder)[1](state)
    elif keys is None:
        holder.clear()
        (holder.update if isinstance(holder, set) else holder.extend)(state)
    for key in () if setter else keys or ():
        if not isinstance(holder, dict):
            _note_original(path, holder, key, _content(holder).get(key, _ABSENT))
        _put(holder, key, state.get(key, _ABSENT))


def _put(holder: Any, key: Any, value: Any) -> None:
    if isinstance(holder, type):
        if value is not _ABSENT:
            type.__setattr__(holder, key, value)
        elif key in vars(holder):
            type.__delattr__(holder, key)
        return
    if not isinstance(holder, dict) and key in _slots(holder):
        if value is not _ABSENT:
            object.__setattr__(holder, key, value)
        return
    space = holder if isinstance(holder, dict) else vars(holder)
    if value is _ABSENT:
        space.pop(key, None)
    else:
        (type(space) if hasattr(space, "move_to_end") else dict).__setitem__(space, key, value)


def _note_original(path: tuple[Any, ...], holder: Any, key: str, value: Any) -> None:
    """A patch most often calls what it replaced, which can then no longer be found by its name."""
    value = getattr(value, "__func__", value) if type(value) is staticmethod else value
    if all(type(step) is str for step in path) and (id(holder), key) not in imports.patched:
        imports.patched.add((id(holder), key))
        if value is not _ABSENT:
            imports.originals[id(holder), key] = value
        if callable(value):
            reducers.replaced[id(value)] = (path[0], ".".join([*path[1:], key]))


def _track(path: tuple[Any, ...], keys: Any, setter: str = "", label: str = "") -> None:
    name = library_name(label or _label(path))
    for other, place in list(places.items()):  # an attribute that is saved is saved with all that it holds
        is_attribute = place.keys and not place.setter and not isinstance(place.holder, dict)
        if is_attribute and not setter and path[: len(place.path) + 1] == (*place.path, *place.keys):
            return
        if label and not setter and place.path[: len(path) + 1] == (*path, *keys):
            del places[other]
    earlier = places[name].keys if name in places else None
    places[name] = Place(path, list(dict.fromkeys([*earlier, *keys])) if earlier and keys else keys, setter)


class Survey:
    """What some libraries hold before a statement."""

    def __init__(self, suspects: list[Any]) -> None:
        self.deliberate = [suspect for suspect in suspects if suspect.is_deliberate]
        self.packages = {name for suspect in self.deliberate for name in (suspect.package, f"_{suspect.package}")}
        self.watches_classes = any(suspect.may_patch_others for suspect in suspects)
        self.copies: dict[int, tuple[Any, ...]] = {}
        self.classes: dict[int, tuple[type, dict[str, Any]]] = {}
        self.registered: dict[int, Any] = {}
        self.modules: set[str] = set()

    def around(self, run: Callable[[], Any]) -> Any:
        self._extend()
        imports.on_import.append(self._extend)
        try:
            return run()
        finally:
            imports.on_import.remove(self._extend)
            self._compare()

    def _extend(self) -> None:
        """To what has been imported since."""
        new = sorted(sys.modules.keys() - self.modules)
        self.modules.update(new)
        todo: list[Any] = [(path, holder, 1) for suspect in self.deliberate for path, holder in _along(suspect)]
        for name in new:  # `sys` holds all the rest, and pyplot its figures
            if name.partition(".")[0] in self.packages and not name.endswith(("sys", "pyplot", "_pylab_helpers")):
                todo.append(((name,), sys.modules[name], 0))
        for path, holder, depth in todo:
            if id(holder) not in self.copies and _is_holder(holder):
                content = _content(holder)
                self.copies[id(holder)] = (path, holder, content)
                if isinstance(holder, abc.ABCMeta):
                    self.registered[id(holder)] = sys.modules["_abc"]._get_dump(holder)[0]
                if depth < DEPTH and type(content) is dict and holder is not sys:
                    todo += self._inside(path, holder, content, depth + 1)
        kinds = [object] if self.watches_classes else []
        for kind in kinds:
            kinds += (other for other in type.__subclasses__(kind) if other.__bases__[0] is kind)
            if id(kind) not in self.classes and kind.__flags__ & (_IMMUTABLE | _HEAP_TYPE) == _HEAP_TYPE:
                self.classes[id(kind)] = kind, vars(kind).copy()

    def _inside(self, path: tuple[Any, ...], holder: Any, content: dict[Any, Any], depth: int) -> list[Any]:
        is_dict = isinstance(holder, dict)
        if is_dict and len(content) > MOST_ITEMS:
            return []
        inside = []
        for key, item in content.items():
            if type(item) in _LEAVES or type(key) not in ATOMS or _is_noise(key) or str(key)[:2] == "__":
                continue
            if type(item) is types.FunctionType and not vars(item):
                continue
            if not isinstance(item, type) or str(item.__module__).partition(".")[0] in self.packages:
                inside.append(((*path, (key,) if is_dict else key), item, depth))
        return inside

    def _compare(self) -> None:
        has_changed = False
        for path, holder, before in self.copies.values():
            if not all(suspect.is_subclassing for suspect in self.deliberate):
                has_changed |= _compare(path, holder, before)
            elif isinstance(holder, type):  # a class may get a registry of its own with the first entry
                _compare(path, holder, before, [key for key, item in vars(holder).items() if _holds_users(item)])
            elif _holds_users(holder):
                is_dict = isinstance(holder, dict)
                entries = [item[0] for item in dict.items(holder) if any(map(_is_users, item))] if is_dict else None
                _compare(path, holder, before, entries)
            if isinstance(holder, abc.ABCMeta):
                new = [kind() for kind in sys.modules["_abc"]._get_dump(holder)[0] - self.registered[id(holder)]]
                if new:
                    has_changed = True
                    _track(path, new, "register")
        for kind, before in self.classes.values():
            now = vars(kind)
            if id(kind) not in self.copies and not _is_same(before, now) and is_importable(kind):
                patched = {key for key in now if now[key] is not before.get(key) and _is_from_outside(now[key], kind)}
                _compare((kind.__module__, *kind.__qualname__.split(".")), kind, before, patched)
        for suspect in () if has_changed else self.deliberate:
            _carry_unseen(suspect)


def _along(suspect: Any) -> list[Any]:
    path: tuple[str, ...] = (suspect.module,)
    found = [(path, sys.modules[suspect.module])] if suspect.module in sys.modules else []
    for step in suspect.path if found else ():
        try:
            holder = getattr(found[-1][1], step)
        except Exception:
            break
        path = (holder.__name__,) if isinstance(holder, types.ModuleType) else (*path, step)
        if isinstance(holder, types.MethodType) and not isinstance(holder.__self__, type):
            path, holder = (*path, "__self__"), holder.__self__
        found.append((path, holder))
    return found


def _is_holder(item: Any) -> bool:
    if isinstance(item, type):
        return not is_native(item) or isinstance(item, abc.ABCMeta)
    kind = type(item)
    return issubclass(kind, (dict, list, set)) or bool(kind.__dictoffset__ or _generator_state(item) or _slots(item))


def _is_same(before: Any, now: Any) -> bool:
    if type(before) is str or len(before) != len(now):
        return type(before) is str and before == now
    if type(before) is list:
        return list(map(id, before)) == list(map(id, now))
    return list(before) == list(now) and list(map(id, before.values())) == list(map(id, now.values()))


def _is_users(value: Any) -> bool:
    """Whether it is a class of the user's, or a method of one."""
    kind = value.__self__ if type(value) is types.MethodType else value
    return isinstance(kind, type) and kind.__module__ in ("__main__", *imports.own)


def _holds_users(holder: Any) -> bool:
    if isinstance(holder, dict):
        holder = [*dict.keys(holder), *dict.values(holder)]
    return isinstance(holder, (list, set)) and any(map(_is_users, holder))


def _is_from_outside(value: Any, kind: type) -> bool:
    home = getattr(getattr(value, "fget", None) or getattr(value, "__func__", value), "__module__", None)
    return isinstance(home, str) and home.partition(".")[0] not in (kind.__module__.partition(".")[0], "builtins")


def _compare(path: tuple[Any, ...], holder: Any, before: Any, only: Any = None) -> bool:
    now = _content(holder)
    if _is_same(before, now):
        return False
    if type(now) is not dict:
        _track(path, None)
        return True
    keys = [key for key in {**before, **now} if now.get(key, _ABSENT) is not before.get(key, _ABSENT)]
    keys = [key for key in keys if not _is_noise(key) and (only is None or key in only)]
    if isinstance(holder, dict):
        if keys:
            _track(path, keys)
        return bool(keys)
    keys = [key for key in keys if key in before or not isinstance(now[key], types.ModuleType)]
    for key in keys:
        _note_original(path, holder, key, before.get(key, _ABSENT))
        _track(path, [key], label=_label((*path, key)))
    return bool(keys)


def _carry_unseen(suspect: Any) -> None:
    """A setting that is held in C: by its getter, if there is one."""
    along = _along(suspect)
    if not suspect.call or len(along) < 2:
        return
    (path, holder), (_, function) = along[-2:]
    call, label = suspect.call, _label((*path, suspect.call))
    is_known = any(place.keys is None and place.path[0].startswith(suspect.package) for place in places.values())
    is_native_setter = not isinstance(function, (type, types.FunctionType, types.MethodType)) and isinstance(
        holder, types.ModuleType
    )
    try:
        is_read = call.startswith("set") and isinstance(holder, types.ModuleType) and Place(path, (), call).read()
    except Exception:  # there is none, or it takes arguments
        is_read = False
    if is_read:
        _track(path, (), call, label)
    elif ("seed" in call and not is_known) or (is_native_setter and call.startswith(("set", "register", "enable"))):
        unsaveable[library_name(label)] = Unsaveable(TypeError("the library keeps it out of Python's reach"))
