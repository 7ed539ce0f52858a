"""Which names a cell may touch, judged from its words. It may say too much; `placeholder` catches the rest."""

import ast
import re
from dataclasses import dataclass
from functools import lru_cache

from ..model.cells import parse
from ..wire.names import DYNAMIC_WORDS, IMPORT, bare, is_module, library_name
from .paths import paths_in
from .snapshot import Snapshot

_WORD = re.compile(r"[^\W\d]\w*")


@dataclass(frozen=True)
class Mentions:
    words: frozenset[str]  # all of them, those in strings too
    reads: frozenset[str]  # without the names that are only assigned, or assigned before they are read
    imports: frozenset[str]
    strings: tuple[str, ...]


@lru_cache(256)
def mentions(source: str) -> Mentions:
    tree = parse(source)
    if not tree:
        everything = frozenset(_WORD.findall(source))
        return Mentions(everything | {"exec"}, everything, frozenset(), ())
    words: set[str] = set()
    reads: set[str] = set()
    bound: set[str] = set()
    imports: set[str] = set()
    strings: list[str] = []
    has_magics = "get_ipython" in source
    for statement in tree.body:
        used: set[str] = set()
        for node in ast.walk(statement):
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
                used.add(node.id)
            elif isinstance(node, ast.Name):
                words.add(node.id)
            elif isinstance(node, ast.ExceptHandler) and node.name:  # it is deleted when the block ends
                words.add(node.name)
            elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
                used.add(node.target.id)
            elif isinstance(node, ast.Attribute):
                used.add(node.attr)
            elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                used.update(_WORD.findall(node.value))
                strings.append(node.value)
                if has_magics:  # whose bodies are strings
                    imports.update(re.findall(r"(?m)^(?:import|from) +(\w+)", node.value))
            elif isinstance(node, ast.Import | ast.ImportFrom):
                modules = [alias.name for alias in node.names] if isinstance(node, ast.Import) else [node.module or ""]
                words.update(alias.asname or "import" for alias in node.names)
                imports.update(module.partition(".")[0] for module in modules)
                used.update(["import", *_WORD.findall(" ".join([*modules, *(alias.name for alias in node.names)]))])
            elif isinstance(node, ast.Call) and getattr(node.func, "id", "") in ("dir", "vars") and not node.args:
                used.add("globals")
            elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                words.add(node.name)
        words |= used
        reads |= used - bound
        bound |= _always_assigned(statement)
    return Mentions(frozenset(words), frozenset(reads), frozenset(imports), tuple(strings))


def _always_assigned(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return {statement.name}
    targets = statement.targets if isinstance(statement, ast.Assign) else []
    nodes = (node for target in targets for node in ast.walk(target))
    return {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}


class Reach:
    """Grows cell by cell: a function that one cell defines may be called by the next."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.words: set[str] = set()
        self.modules: set[str] = set()
        self.strings: list[str] = []
        self.paths: list[str] = []  # that they may read
        self.variables: list[str] = []
        self.own_modules: list[str] = []
        self.groups: set[str] = set()
        self._followed: set[str] = set()
        for name in snapshot.libraries:
            if (group := snapshot.group(name)) and not is_module(name):
                self.follow(group.reads)
        if library_name("sympy") in snapshot.libraries:  # it shows even plain lists its own way
            self.modules.add("sympy")

    @property
    def is_dynamic(self) -> bool:
        return not DYNAMIC_WORDS.isdisjoint(self.words)

    def add(self, source: str, also: set[str], given: set[str]) -> None:
        found = mentions(source)
        self.words |= found.words
        self.modules |= found.imports
        self.strings += found.strings
        if self.snapshot.files:
            self.paths += paths_in(source).read
        self.follow((found.reads - given) | also)
        if "Out" in self.words:
            self.follow(self.snapshot.results)
        while name := next(filter(self._is_newly_imported, self.snapshot.libraries), None):
            self.own_modules.append(name)
            self.follow(self._enter(self.snapshot.libraries[name][0]))

    def _is_newly_imported(self, name: str) -> bool:
        is_reached = self.is_dynamic or name in self._followed or bare(name).partition(".")[0] in self.modules
        return is_module(name) and is_reached and name not in self.own_modules

    def follow(self, words: set[str] | frozenset[str]) -> None:
        todo = list(words - self._followed)
        while todo:
            word = todo.pop()
            if word in self._followed:
                continue
            self._followed.add(word)
            self.words.add(word)
            place = self.snapshot.variables.get(word)
            if place:
                self.variables.append(word)
                if place[0] == IMPORT:
                    self.modules.add(re.split("[. ]", str(place[1]))[0])
                    self.words.update(_WORD.findall(str(place[1])))
                elif place[0] not in self.groups:
                    self.groups.add(place[0])
                    todo += self._enter(place[0])

    def _enter(self, identity: str) -> frozenset[str]:
        group = self.snapshot.groups.get(identity)
        if not group:
            return frozenset()
        self.modules |= group.modules
        self.paths += (word for word in group.reads if "." in word)  # which a lazy reader holds
        return group.reads
