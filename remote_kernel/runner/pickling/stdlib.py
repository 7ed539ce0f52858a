"""Pickles standard-library objects that `pickle` refuses: files, views, matches, caches and the like."""

from __future__ import annotations

import gc
import os
import sys
import types
from typing import Any

from ..base import imports
from .reducing import Notes, attribute, identity, is_importable, set_attributes, words


def reduce(value: Any, notes: Notes) -> Any:
    reducer = _REDUCERS.get(type(value).__name__)
    return reducer(value, notes) if reducer else NotImplemented


def _dict_view(view: Any, notes: Notes) -> Any:
    owner, _, kind = type(view).__name__.partition("_")
    base = dict if owner == "dict" else sys.modules["collections"].OrderedDict
    return getattr(base, kind), (gc.get_referents(view)[0],)


def _file(file: Any, notes: Notes) -> Any:
    if file is sys.stdin:
        return attribute, ("sys", "stdin")
    path = os.devnull
    position = 0
    if not file.closed:
        path = os.readlink(f"/proc/self/fd/{file.fileno()}")
        if not os.path.isfile(path):
            raise TypeError("it is an open pipe, socket or deleted file")
        position = _position(file)
        notes.reads.update(["open", *words(path)])
    options = {key: getattr(file, key) for key in ("encoding", "errors") if hasattr(file, key)}
    if options:  # a text file tells no one its `newline`
        texts = [part for part in gc.get_referents(file) if type(part) is str]
        options["newline"] = texts[1] if texts[1] in ("", "\n", "\r", "\r\n") else None
    if type(file).__name__ == "FileIO":
        options["buffering"] = 0
    return reopen, (str(file.name), file.mode, options, path, position)


def _position(file: Any) -> int:
    """After `next`, a text file will not tell. So read on to where it does, and then find the way back."""
    try:
        return file.tell()
    except OSError:
        file.flush()
    buffered = file.buffer.tell()
    text = ""
    for line in iter(file.readline, ""):
        text += line
        if file.buffer.tell() != buffered:
            break
    end = file.tell()
    ends, unit = text.count("\n"), len("  ".encode(file.encoding)) - len(" ".encode(file.encoding))
    length = len(f" {text}".encode(file.encoding, file.errors)) - len(" ".encode(file.encoding))
    for returns in (0, ends, *range(1, ends)):  # those of CRLF are not in the text
        start = end - length - returns * unit
        if start >= 0 and file.seek(start) == start and file.read(len(text)) == text and file.tell() == end:
            return file.seek(start)
    raise TypeError("its position in the file cannot be found")


def reopen(name: str, mode: str, options: dict[str, Any], path: str, position: int) -> Any:
    def keep_contents(_: str, flags: int) -> int:
        return os.open(path, flags & ~(os.O_TRUNC | os.O_CREAT | os.O_EXCL))

    file = open(name, mode, opener=keep_contents, **options)
    if path == os.devnull:
        file.close()
    else:
        file.seek(position)
    return file


def _dict_iterator(iterator: Any, notes: Notes) -> Any:
    """`pickle` would make a list of what is left."""
    mapping = next((part for part in gc.get_referents(iterator) if isinstance(part, dict)), None)
    if mapping is None:
        return NotImplemented
    view = type(iterator).__name__[len("dict_") : -len("iterator")] + "s"
    return make_dict_iterator, (mapping, view, len(mapping) - iterator.__length_hint__())


def make_dict_iterator(mapping: Any, view: str, taken: int) -> Any:
    iterator = iter(getattr(dict, view)(mapping))
    for _ in range(taken):
        next(iterator)
    return iterator


class Lines:
    """What a csv reader reads. Blank lines first bring its `line_num` to what it was."""

    def __init__(self, source: Any, blank: int) -> None:
        self.source, self.blank = source, blank

    def __iter__(self) -> Lines:
        return self

    def __next__(self) -> str:
        self.blank -= 1
        return "" if self.blank >= 0 else next(self.source)


def _csv(table: Any, notes: Notes) -> Any:
    fields = "delimiter doublequote escapechar lineterminator quotechar quoting skipinitialspace strict".split()
    options = {name: getattr(table.dialect, name) for name in fields}
    source = next(part for part in gc.get_referents(table) if part is not table.dialect and part is not type(table))
    if hasattr(table, "writerow"):
        return call, (sys.modules["_csv"].writer, [source.__self__], options)
    return make_reader, (source.source if type(source) is Lines else source, table.line_num, options)


def make_reader(source: Any, line: int, options: dict[str, Any]) -> Any:
    reader = imports.load("_csv").reader(Lines(source, line), **options)
    for _ in range(line):
        next(reader)
    return reader


def set_local(local: Any, attributes: dict[str, Any]) -> None:
    vars(local).update(attributes)


def _lock(lock: Any, notes: Notes) -> Any:
    """One inside an object is that object's business. One with a name of its own may be shared with a thread."""
    if id(lock) in notes.watched:
        return NotImplemented
    if not lock.acquire(False):
        raise TypeError("it is a lock that is held")
    lock.release()
    if getattr(lock, "_is_owned", bool)():
        raise TypeError("it is a lock that is held")
    return call_method, (imports.load("_thread"), "RLock" if hasattr(lock, "_is_owned") else "allocate_lock")


def _type_alias(alias: Any, notes: Notes) -> Any:
    if alias.__module__ != "__main__" and alias.__module__ not in imports.own:
        return NotImplemented
    if alias.__type_params__:
        return make_type_alias, (alias.__name__, [alias.__value__], alias.__type_params__)
    held: list[Any] = []  # filled afterwards, as the value may hold the alias itself
    return make_type_alias, (alias.__name__, held, ()), (held, alias.__value__), None, None, fill_type_alias


def make_type_alias(name: str, held: list[Any], parameters: tuple[Any, ...]) -> Any:
    scope = {"__name__": "__main__", "_held": held, "_parameters": parameters, "_typing": imports.load("typing")}
    lazily = f"type {name} = _held[0]"
    exec(f"{name} = _typing.TypeAliasType({name!r}, _held[0], type_params=_parameters)" if held else lazily, scope)
    return scope[name]


def fill_type_alias(alias: Any, state: tuple[list[Any], Any]) -> None:
    state[0].append(state[1])


def _generator(generator: Any, notes: Notes) -> Any:
    frame, code = generator.gi_frame, generator.gi_code
    if frame is None:
        return make_finished_generator, (generator.__name__, generator.__qualname__)
    import inspect

    if inspect.getgeneratorstate(generator) != inspect.GEN_CREATED or code.co_freevars:
        raise TypeError("it is a generator in use; keep a list instead")
    function = types.FunctionType(code, frame.f_globals)
    values = dict(frame.f_locals)
    positional, rest, keywords = inspect.getargs(code)
    arguments = [values[name] for name in positional[: code.co_argcount]] + list(values.get(rest or "", ()))
    named = {name: values[name] for name in positional[code.co_argcount :]}
    return call, (function, arguments, {**named, **values.get(keywords or "", {})})


def call(function: Any, arguments: Any, keywords: Any) -> Any:
    return function(*arguments, **keywords)


def make_finished_generator(name: str, qualified_name: str) -> Any:
    generator: Any = (item for item in "")
    generator.__name__, generator.__qualname__ = name, qualified_name
    generator.close()
    return generator


def _match(match: Any, notes: Notes) -> Any:
    for start in (match.pos, match.start()):
        for method in (match.re.search, match.re.match, match.re.fullmatch):
            again = method(match.string, start, match.endpos)
            if again and again.regs == match.regs:
                return call_method, (match.re, method.__name__, match.string, start, match.endpos)
    return NotImplemented


def call_method(target: Any, name: str, *arguments: Any) -> Any:
    return getattr(target, name)(*arguments)


def _memory(view: Any, notes: Notes) -> Any:
    whole = memoryview(view.obj)
    if (view.shape, view.strides, view.format) != (whole.shape, whole.strides, whole.format):
        return NotImplemented
    return memoryview, (view.obj,)


def _cache(wrapper: Any, notes: Notes) -> Any:
    """`lru_cache`, with its entries, so that nothing is computed or printed again."""
    if is_importable(wrapper):
        return NotImplemented
    _, _, size, count = wrapper.cache_info()
    parts = [part for part in gc.get_referents(wrapper) if part is not vars(wrapper)]
    table = next(part for part in reversed(parts) if type(part) is dict)
    marks = [part for part in parts[-5:] if type(part) is object]  # Python 3.8 does not report it
    entries = list(table.items())
    if size is not None:  # its links, oldest first, are reported as key, result and perhaps a type
        if parts[0] is type(wrapper):
            del parts[0]
        step = 3 if count and getattr(parts[2], "__name__", "") == "_lru_list_elem" else 2
        entries = list(zip(parts[::step], parts[1::step]))[:count]
    typed = wrapper.cache_parameters()["typed"] if hasattr(wrapper, "cache_parameters") else False
    calls = []
    for key, result in entries:
        key = list(key) if type(key) is tuple else [key]
        at = next((index for index, part in enumerate(key) if type(part) is object and part in (marks or [part])), None)
        if typed:
            key = key[: len(key) // 2 if at is None else at + 1 + (len(key) - 2 * at - 1) // 3 * 2]
        named = [] if at is None else key[at + 1 :]
        calls.append((key[:at], dict(zip(named[::2], named[1::2])), result))
    attributes = {key: value for key, value in vars(wrapper).items() if key != "cache_parameters"}
    return make_cache, (size, typed), (attributes, calls), None, None, fill_cache


def make_cache(size: int | None, typed: bool) -> Any:
    import functools

    return functools.lru_cache(size, typed)(functools.partial(identity))


def fill_cache(wrapper: Any, state: Any) -> None:
    attributes, calls = state
    stand_in = wrapper.__wrapped__  # the wrapper's function is fixed, but a partial's can be replaced
    for arguments, keywords, result in calls:
        stand_in.__setstate__((lambda *_, _result=result, **__: _result, (), {}, None))
        wrapper(*arguments, **keywords)
    stand_in.__setstate__((attributes["__wrapped__"], (), {}, None))
    vars(wrapper).update(attributes)


def _by_call(*names: str) -> Any:
    return lambda value, notes: (type(value), tuple(getattr(value, name) for name in names))


def _wrapper(*names: str) -> Any:
    def reducer(value: Any, notes: Notes) -> Any:
        state = {k: v for k, v in getattr(value, "__dict__", {}).items() if k != "lock"}
        return (*_by_call(*names)(value, notes), state, None, None, set_attributes)

    return reducer


def _type_variable(value: Any, notes: Notes) -> Any:
    home = value.__module__
    if home not in ("__main__", *imports.own) and getattr(sys.modules.get(home), value.__name__, 0) is value:
        return NotImplemented
    names = ("bound", "covariant", "contravariant", "infer_variance", "default")
    options = {name: getattr(value, f"__{name}__") for name in names if getattr(value, f"__{name}__", None)}
    if not getattr(value, "has_default", bool)():
        options.pop("default", None)
    making = (type(value), (value.__name__, *getattr(value, "__constraints__", ())), options)
    return call, making, {"__module__": home}, None, None, set_attributes


def reduce_handler(handler: Any) -> Any:
    state = {name: value for name, value in vars(handler).items() if name != "lock"}
    return call_method, (object, "__new__", type(handler)), state, None, None, fill_handler


def fill_handler(handler: Any, state: dict[str, Any]) -> None:
    vars(handler).update(state)
    handler.createLock()


def _decimal_context(context: Any, notes: Notes) -> Any:
    decimal = sys.modules["decimal"]
    return (call_method, (decimal, "getcontext")) if context is decimal.getcontext() else NotImplemented


def _path(path: Any, notes: Notes) -> Any:
    notes.reads.update(["path", *words(path.name)])
    return call_method, (sys.modules["pathlib"], "Path", str(path))


def _weak_reference(reference: Any, notes: Notes) -> Any:
    if reference.__callback__:
        return NotImplemented
    return call_method, (imports.load("weakref"), "ref", set() if reference() is None else reference())


_REDUCERS = {
    **{f"{owner}_{kind}": _dict_view for owner in ("dict", "odict") for kind in ("keys", "values", "items")},
    **dict.fromkeys(("TextIOWrapper", "BufferedReader", "BufferedWriter", "BufferedRandom", "FileIO"), _file),
    **dict.fromkeys(("weakref", "ReferenceType"), _weak_reference),
    **dict.fromkeys(("WeakKeyDictionary", "WeakValueDictionary"), lambda v, _: (type(v), (list(v.items()),))),
    "WeakSet": lambda value, notes: (type(value), (list(value),)),
    "mappingproxy": lambda value, notes: (type(value), (gc.get_referents(value)[0],)),
    "generator": _generator,
    "Match": _match,
    "Struct": lambda value, notes: (call_method, (imports.load("struct"), "Struct", value.format)),
    "memoryview": _memory,
    "_lru_cache_wrapper": _cache,
    "property": _by_call("fget", "fset", "fdel", "__doc__"),
    "classmethod": _wrapper("__func__"),
    "staticmethod": _wrapper("__func__"),
    "cached_property": _wrapper("func"),
    **dict.fromkeys(("TypeVar", "ParamSpec", "TypeVarTuple"), _type_variable),
    **{f"dict_{kind}iterator": _dict_iterator for kind in ("key", "value", "item")},
    **dict.fromkeys(("lock", "RLock"), _lock),
    **dict.fromkeys(("reader", "writer"), _csv),
    "_local": lambda local, notes: (type(local), (), dict(vars(local)), None, None, set_local),
    "TypeAliasType": _type_alias,
    "ImagingCore": imports.later("libraries.pillow", "reduce_pixels"),
    "NewType": _wrapper("__name__", "__supertype__"),
    "ForwardRef": _by_call("__forward_arg__"),
    "Context": _decimal_context,
    "PosixPath": _path,
}
