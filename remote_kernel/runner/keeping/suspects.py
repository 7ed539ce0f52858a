"""Finds, before a statement runs, the libraries that it may change: in itself, and in the user's code that it calls."""

from __future__ import annotations

import _ast
import sys
import types
from typing import Any, Callable, Iterator

from ..base import compiler, imports, registry
from ..base.placeholder import Placeholder
from ..pickling.reducers import home_of
from ..pickling.reducing import is_importable
from .libraries import imported_as, note_statements, source_of

_SETTERS = tuple(
    "set_ setdefault register unregister deregister add_ seed "
    "manual_seed enable disable config install patch activate reset_ use_ init_".split()
)
_OTHER_SETTERS = "set use init pickle stack_size".split()
_MUTATORS = "add append clear discard extend insert pop remove reverse sort update".split()
SUBCLASSING = "class"
_FUNCTIONS = (_ast.FunctionDef, _ast.AsyncFunctionDef)


class Suspect:
    def __init__(self, module: str, path: list[str], call: str, is_deliberate: bool) -> None:
        """`path` leads from the module to what is called or stored into."""
        self.module, self.path, self.call, self.is_deliberate = module, path, call, is_deliberate
        self.package = module.partition(".")[0]
        self.is_subclassing = call == SUBCLASSING
        is_called = bool(call) and not self.is_subclassing
        self.may_patch_others = is_called and _is_installed(module) and self.package not in registry.reducers


def _is_installed(module: str) -> bool:
    """Rather than of the standard library, or of the user's. One that is not imported yet may be."""
    package = module.partition(".")[0]
    if package not in sys.modules:
        return package not in sys.builtin_module_names
    return "-packages" in (getattr(sys.modules[package], "__file__", None) or "")


def watch(statements: list[Any], scope: dict[str, Any], run: Callable[[], Any]) -> Any:
    note_statements()
    search = Search()
    search.look(statements, scope)
    if not any(suspect.is_deliberate or suspect.may_patch_others for suspect in search.suspects):
        return run()
    from .patches import Survey

    return Survey(search.suspects).around(run)


def _children(node: Any) -> Iterator[Any]:
    for name in ("decorator_list",) if isinstance(node, _FUNCTIONS) else node._fields:
        value = getattr(node, name, None)
        yield from (item for item in (value if type(value) is list else [value]) if isinstance(item, _ast.AST))


def _chain(node: Any) -> list[str]:
    """Of a.b["c"].d, that is a, b, "" and d. Nothing if it starts from no name, or from what a call makes."""
    steps: list[str] = []
    while not isinstance(node, _ast.Name):
        if isinstance(node, (_ast.Attribute, _ast.Subscript)):
            steps.append(getattr(node, "attr", ""))
            node = node.value
        elif isinstance(node, _ast.Call) and "".join(_chain(node.func)[-1:]).startswith("get"):
            steps.append("")
            node = node.func
        else:
            return []
    return [node.id, *reversed(steps)]


class Search:
    def __init__(self) -> None:
        self.suspects: list[Suspect] = []
        self._seen: set[int] = set()

    def look(self, statements: list[Any], scope: dict[str, Any]) -> None:
        nodes = statements[:]
        for node in nodes:
            nodes += _children(node)
        aliases = imported_as(nodes)
        for_effect = {id(node.value) for node in nodes if isinstance(node, _ast.Expr)}
        for node in nodes:
            for decorator in getattr(node, "decorator_list", ()):
                self._call(_chain(getattr(decorator, "func", decorator)), True, scope, aliases)
            for base in node.bases if isinstance(node, _ast.ClassDef) else ():
                self._inherit(_chain(base), scope, aliases)
            if isinstance(node, _ast.Call):
                if _chain(node.func) in (["setattr"], ["delattr"]) and node.args:
                    self._note(_chain(node.args[0]), "", True, scope, aliases)
                self._call(_chain(node.func), id(node) in for_effect, scope, aliases)
            elif isinstance(node, (_ast.Attribute, _ast.Subscript)) and not isinstance(node.ctx, _ast.Load):
                self._note(_chain(node)[: -1 if isinstance(node, _ast.Subscript) else None], "", True, scope, aliases)
            elif isinstance(node, _ast.AugAssign):
                self._note(_chain(node.target), "", True, scope, aliases)

    def _call(self, chain: list[str], is_for_effect: bool, scope: dict[str, Any], aliases: Any) -> None:
        if not chain:
            return None
        *holders, callee = _follow(scope.get(chain[0]), chain[1:])
        if isinstance(callee, type) and not is_importable(callee):
            callee = getattr(callee, "__init__", None)
        code = getattr(getattr(callee, "__func__", callee), "__code__", None) if callable(callee) else None
        if code and id(code) in compiler.origins:
            return self._enter(getattr(callee, "__func__", callee))
        name = chain[-1]
        is_mutating = name in _MUTATORS and len(chain) > 1 and not isinstance(holders[-1], types.ModuleType)
        is_deliberate = is_mutating or name.startswith(_SETTERS) or name in _OTHER_SETTERS
        if name.startswith("set") and holders and isinstance(holders[-1], types.ModuleType):
            is_deliberate |= f"g{name[1:]}" in vars(holders[-1]) or name[3:] in vars(holders[-1])
        if is_deliberate or (is_for_effect and not isinstance(callee, type)):
            self._note(chain, name, is_deliberate, scope, aliases)
        return None

    def _inherit(self, chain: list[str], scope: dict[str, Any], aliases: Any) -> None:
        """A library's base class may enter its subclasses in a registry."""
        base = _follow(scope.get(chain[0]), chain[1:])[-1] if chain else None
        if not isinstance(base, type):
            return
        hooks = [type(base), *(parent for parent in base.__mro__ if "__init_subclass__" in vars(parent))]
        if any(_is_installed(hook.__module__) for hook in hooks):
            self._note(chain, SUBCLASSING, True, scope, aliases)

    def _enter(self, function: Any) -> None:
        """All the functions of the statement that defined it: a class's methods call one another."""
        filename, _, text = compiler.origins[id(function.__code__)][1][:3]
        if id(text) not in self._seen:
            self._seen.add(id(text))
            nodes = compiler.parse(text, filename)
            for node in nodes:
                nodes += node.body if isinstance(node, _FUNCTIONS) else _children(node)
            bodies = [part for node in nodes if isinstance(node, _FUNCTIONS) for part in node.body]
            self.look(bodies + [node for node in nodes if isinstance(node, _ast.Lambda)], function.__globals__)

    def _note(self, chain: list[str], call: str, is_deliberate: bool, scope: dict[str, Any], aliases: Any) -> None:
        origin = chain and (aliases.get(chain[0]) or _origin(chain[0], scope))
        if not origin or origin[0] in imports.own or origin[0].startswith(("__main__", "IPython", imports.RUNNER)):
            return
        suspect = Suspect(origin[0], [*filter(None, origin[1].split(".")), *chain[1:]], call, is_deliberate)
        if registry.carried_calls.isdisjoint(
            (suspect.package, word) for word in (*suspect.module.split("."), *suspect.path)
        ):
            self.suspects.append(suspect)


def _follow(start: Any, steps: list[str]) -> list[Any]:
    """Without running a property. What cannot be known is None."""
    found = [None if type(start) is Placeholder else start]
    for step in steps:
        holder = found[-1]
        kind = holder if isinstance(holder, type) else type(holder)
        spaces = [vars(holder)] if isinstance(holder, types.ModuleType) else map(vars, kind.__mro__)
        found.append(next((space[step] for space in spaces if step in space), None))
    return found


def _origin(name: str, scope: dict[str, Any]) -> tuple[str, str] | None:
    """The module, and the dotted name in it, of a value that is a library's."""
    value = scope.get(name)
    if type(value) is Placeholder or value is None:
        return None
    if isinstance(value, types.ModuleType):
        return value.__name__, ""
    if isinstance(value, (type, types.FunctionType, types.BuiltinFunctionType)) and is_importable(value):
        return source_of(name, value) or (value.__module__, value.__qualname__)
    return source_of(name, value) or home_of(value)
