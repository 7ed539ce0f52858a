"""`text/plain` as IPython writes it: 79 columns, sorted sets, outer brackets broken before inner ones."""

from __future__ import annotations

from typing import Any, Callable, Iterable

WIDTH = 79
MAX_ITEMS = 1000


class _Group:
    def __init__(self, depth: int) -> None:
        self.depth = depth
        self.broken = self.settled = False


class _Scope:
    def __init__(self, leave: Callable[[], Any]) -> None:
        self.leave = leave

    def __enter__(self) -> None:
        pass

    def __exit__(self, *error: Any) -> None:
        self.leave()


class Printer:
    """What `_repr_pretty_` receives. Text waits in `pending` until it is known which spaces break."""

    verbose = False

    def __init__(self, find_printer: Callable[[type], Any] = lambda kind: None) -> None:
        self.find_printer = find_printer
        self.written: list[str] = []
        self.pending: list[tuple[str, _Group | None, int]] = []
        self.column = self.pending_width = self.indentation = 0
        self.groups = [_Group(0)]
        self.visiting: list[int] = []

    def text(self, text: str, group: _Group | None = None) -> None:
        if group or self.pending:
            self.pending.append((text, group, self.indentation))
            self.pending_width += len(text)
            while self.column + self.pending_width > WIDTH and self._break_outermost():
                pass
        else:
            self.written.append(text)
            self.column += len(text)

    def breakable(self, separator: str = " ") -> None:
        if self.groups[-1].broken:
            self._write(len(self.pending))
            self._new_line(self.indentation)
        else:
            self.text(separator, self.groups[-1])

    def break_(self) -> None:
        self._break_outermost()
        self._write(len(self.pending))
        self._new_line(self.indentation)

    def _new_line(self, indentation: int) -> None:
        self.written.append("\n" + " " * indentation)
        self.column = indentation

    def _break_outermost(self) -> bool:
        spaces = [(g.depth, -i, g) for i, (_, g, _) in enumerate(self.pending) if g and not g.settled]
        chosen = min(spaces, default=None)
        for group in self.groups[: chosen[0] if chosen else None]:
            group.broken = group.broken or not group.settled
        if chosen:
            chosen[2].broken = True
            end = 1 - chosen[1]
            while end < len(self.pending) and not self.pending[end][1]:
                end += 1
            self._write(end)
        return bool(chosen)

    def _write(self, count: int) -> None:
        done, self.pending = self.pending[:count], self.pending[count:]
        for text, group, indentation in done:
            self.pending_width -= len(text)
            if group and group.broken:
                self._new_line(indentation)
            else:
                self.written.append(text)
                self.column += len(text)
                if group and all(other is not group for _, other, _ in self.pending):
                    group.settled = True

    def begin_group(self, indent: int = 0, open: str = "") -> None:
        if open:
            self.text(open)
        self.groups.append(_Group(len(self.groups)))
        self.indentation += indent

    def end_group(self, dedent: int = 0, close: str = "") -> None:
        self.indentation -= dedent
        self.groups.pop()
        if close:
            self.text(close)

    def group(self, indent: int = 0, open: str = "", close: str = "") -> _Scope:
        self.begin_group(indent, open)
        return _Scope(lambda: self.end_group(indent, close))

    def indent(self, indent: int) -> _Scope:
        self.indentation += indent
        return _Scope(lambda: setattr(self, "indentation", self.indentation - indent))

    def pretty(self, value: Any) -> None:
        cycle = id(value) in self.visiting
        self.visiting.append(id(value))
        self.begin_group()
        for kind in value.__class__.__mro__:
            printer = (
                self.find_printer(kind)
                or _PRINTERS.get(f"{kind.__module__}.{kind.__name__}")
                or vars(kind).get("_repr_pretty_")
                or (_by_repr if vars(kind).get("__repr__") else None)
            )
            if callable(printer):
                printer(value, self, cycle)
                break
        self.end_group()
        self.visiting.pop()

    def items(self, open: str, items: Iterable[Any], close: str, show: Any = None) -> None:
        self.begin_group(len(open), open)
        for index, item in enumerate(items):
            if index:
                self.text(",")
                self.breakable()
            if index == MAX_ITEMS:
                self.text("...")
                break
            (show or self.pretty)(item)
        self.end_group(len(open), close)

    def call(self, name: str, /, *arguments: Any, **keywords: Any) -> None:
        def show(item: tuple[str, Any]) -> None:
            with self.group(len(item[0]), item[0]):
                self.pretty(item[1])

        labelled = [("", item) for item in arguments] + [(f"{k}=", v) for k, v in keywords.items()]
        self.items(name + "(", labelled, ")", show)

    def render(self, value: Any) -> str:
        self.pretty(value)
        self._write(len(self.pending))
        return "".join(self.written)


class _Verbatim(str):
    def __repr__(self) -> str:
        return str(self)


def _by_repr(value: Any, p: Printer, cycle: bool) -> None:
    for index, line in enumerate(repr(value).splitlines()):
        if index:
            p.break_()
        p.text(line)


def _sequence(open: str, close: str) -> Any:
    def show(value: Any, p: Printer, cycle: bool) -> None:
        if cycle:
            p.text(f"{open}...{close}")
        else:
            p.items(open, value, ",)" if open == "(" and len(value) == 1 else close)

    return show


def _in_order(items: Any) -> Any:
    for key in (None, str):
        try:
            return sorted(items, key=key)
        except Exception:
            pass
    return items


def _set(open: str, close: str) -> Any:
    def show(value: Any, p: Printer, cycle: bool) -> None:
        if not value:
            return p.text(f"{type(value).__name__}()")
        if len(value) < MAX_ITEMS:
            value = _in_order(value)
        return _sequence(open, close)(value, p, cycle)

    return show


def _mapping(open: str, close: str) -> Any:
    def show(value: Any, p: Printer, cycle: bool) -> None:
        def pair(key: Any) -> None:
            p.pretty(key)
            p.text(": ")
            p.pretty(value[key])

        if cycle:
            p.text("{...}")
        else:
            p.items(open, value.keys(), close, pair)

    return show


def _call(arguments: Callable[[Any], Any], keywords: Any = lambda value: {}, name: str = "") -> Any:
    def show(value: Any, p: Printer, cycle: bool) -> None:
        title = name or value.__class__.__name__
        if cycle:
            p.call(title, _Verbatim("..."))
        else:
            p.call(title, *arguments(value), **keywords(value))

    return show


def _full_name(value: Any) -> str:
    module = getattr(value, "__module__", None)
    return value.__qualname__ if module in (None, "builtins") else f"{module}.{value.__qualname__}"


def _class(value: Any, p: Printer, cycle: bool) -> None:
    plain = next(kind for kind in type(value).__mro__ if "__repr__" in vars(kind)) is type
    if plain:
        p.text(_full_name(value))
    else:
        _by_repr(value, p, cycle)


def _function(value: Any, p: Printer, cycle: bool) -> None:
    import inspect

    try:
        signature = str(inspect.signature(value))
    except ValueError:
        signature = ""
    p.text(f"<function {_full_name(value)}{signature}>")


def _pattern(value: Any, p: Printer, cycle: bool) -> None:
    import re

    names = ("IGNORECASE", "LOCALE", "MULTILINE", "DOTALL", "UNICODE", "VERBOSE", "DEBUG")
    flags = "|".join(f"re.{name}" for name in names if value.flags & getattr(re, name))
    literal = "r" + repr(value.pattern).replace("\\\\", "\\")
    p.call("re.compile", *map(_Verbatim, [literal, flags] if value.flags else [literal]))


def _object(value: Any, p: Printer, cycle: bool) -> None:
    with p.group(1, "<", f" at {id(value):#x}>"):
        p.pretty(value.__class__)


_PRINTERS = {
    "builtins.object": _object,
    "builtins.list": _sequence("[", "]"),
    "builtins.tuple": _sequence("(", ")"),
    "builtins.set": _set("{", "}"),
    "builtins.frozenset": _set("frozenset({", "})"),
    "builtins.dict": _mapping("{", "}"),
    "builtins.mappingproxy": _mapping("mappingproxy({", "})"),
    "os._Environ": _mapping("environ{", "}"),
    "builtins.type": _class,
    "builtins.function": _function,
    "builtins.builtin_function_or_method": _function,
    "builtins.BaseException": lambda value, p, cycle: p.call(_full_name(type(value)), *value.args),
    "builtins.super": lambda value, p, cycle: p.items("<super: ", (value.__thisclass__, value.__self__), ">"),
    "re.Pattern": _pattern,
    "types.SimpleNamespace": _call(lambda value: (), vars, "namespace"),
    "collections.defaultdict": _call(lambda value: (value.default_factory, dict(value))),
    "collections.OrderedDict": _call(lambda value: [list(value.items())] if value else []),
    "collections.Counter": _call(lambda value: [dict(value.most_common())] if value else []),
    "collections.UserList": _call(lambda value: [value.data]),
    "collections.deque": _call(
        lambda value: [list(value)], lambda value: {} if value.maxlen is None else {"maxlen": value.maxlen}
    ),
}


def pretty(value: Any, **options: Any) -> str:
    return Printer().render(value)


def pprint(value: Any, **options: Any) -> None:
    print(pretty(value))
