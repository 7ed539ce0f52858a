"""The paths that code spells out. It may find too many or too few: the runner sees what is really looked for."""

import ast
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

from ..model.cells import PYTHON_BODIES, parse

MAX_CHARACTERS = 200_000  # of source that is looked at
_JOINS = ("Path", "PurePath", "PosixPath", "joinpath", "join")
_SAME_PATH = ("str", "fspath", "abspath", "normpath", "realpath", "resolve", "absolute")
_WRITES_ARGUMENT = re.compile(
    r"(to|sink|write|save|export)(_\w+)?|save\w+|im(save|write)|dump|\w*Writer|makedirs|mkdir"
)
_WRITES_ITSELF = ("write_text", "write_bytes", "touch", "mkdir")
_WRITES_SECOND = ("copy", "copy2", "copyfile", "urlretrieve")
_GLOBS = {"glob": "", "iglob": "", "rglob": "**/"}
_GLOB = re.compile(r"[\w./*-]*\*[\w./*-]*\.\w+")
_COMMANDS = ("run", "call", "check_call", "check_output", "Popen", "popen")
_SHELL_WORD = re.compile(r"""(>>?|(?<!\S)-[oO] )?\s*(?:"([^"]*)"|'([^']*)'|([^\s;|&<>()=]+))""")


@dataclass(frozen=True)
class Paths:
    """An unknown part of a path is a `*`."""

    read: tuple[str, ...] = ()  # or perhaps not used as paths at all
    written: tuple[str, ...] = ()  # before they are read, if they ever are
    modules: tuple[str, ...] = ()


def is_pattern(path: str) -> bool:
    return "*" in path or "?" in path or "[" in path


@lru_cache(256)
def paths_in(source: str, is_shell: bool = False) -> Paths:
    finder = _Finder()
    if len(source) <= MAX_CHARACTERS:
        with suppress(RecursionError):
            (finder.shell if is_shell else finder.python)(source)
    for name in finder.unused:
        finder.note(finder.values[name], is_written=False)
    read = tuple(path for path, is_written in finder.found.items() if not is_written)
    written = tuple(path for path, is_written in finder.found.items() if is_written)
    return Paths(read, written, tuple(dict.fromkeys(finder.modules)))


def absolute_paths(source: str) -> list[str]:
    """Without the system's own folders."""
    found = paths_in(source) if "/" in source else Paths()
    paths = [path for path in (*found.written, *found.read) if re.match(r"/\w", path)]
    return [path for path in paths if not re.match(r"/(bin|dev|etc|lib\w*|proc|sbin|sys|usr)(/|$)", path)][:50]


def globs_in(text: str) -> Paths:
    """For a file of settings. A reader in C would expand those unseen."""
    words = re.findall(r"[\w./*-]+", text[:MAX_CHARACTERS])
    return Paths(tuple(word for word in words if len(word) < 250 and _GLOB.fullmatch(word)))


def _called(node: ast.Call) -> str:
    return getattr(node.func, "attr", None) or getattr(node.func, "id", "")


class _Finder(ast.NodeVisitor):
    def __init__(self) -> None:
        self.found: dict[str, bool] = {}  # whether its first use writes it
        self.modules: list[str] = []
        self.values: dict[str, str] = {}  # of names that were given a path
        self.unused: dict[str, None] = {}  # those left for a later cell

    def note(self, path: str, is_written: bool, is_glob: bool = False) -> None:
        path = path.removeprefix("sqlite:///")
        # A star in prose, or one that stands for a whole unknown value, is no pattern.
        is_shaped = is_glob or "*" not in path or re.search(r"\w/|/\w|\*\.\w+$|\w.*\.\w+$", path)
        is_anywhere = not is_glob and path.startswith("*/") and is_pattern(path[2:].partition("/")[0])
        if 0 < len(path) < 250 and path.isprintable() and is_shaped and not is_anywhere:
            self.found.setdefault(path, is_written)
            if path.startswith("*/") and not is_pattern(path[2:].partition("/")[0]):  # it may stand for this folder
                self.found.setdefault(path[2:], is_written)

    def python(self, source: str) -> None:
        if tree := parse(source):
            self.visit(tree)

    def shell(self, command: str) -> None:
        for redirection, *forms in _SHELL_WORD.findall(command):
            word = re.sub(r"\$?\{[^}]*\}|\$\w+", "*", "".join(forms))
            self.note(word, is_written=redirection not in ("", ">>"))

    def visit(self, node: ast.AST) -> None:
        self._use(node, is_written=False)

    def _use(self, node: ast.AST, is_written: bool) -> None:
        path = self._path(node) if isinstance(node, ast.expr) else None
        if path is None:
            return super().visit(node)
        self.note(path, is_written, is_glob=isinstance(node, ast.Constant) and bool(_GLOB.fullmatch(path)))
        for quoted in re.findall(r"'([^']+)'", path[:10_000]):  # as in SQL
            self.note(quoted, is_written)
        return None

    def _part(self, node: ast.expr) -> str:
        path = self._path(node)
        if path is None:
            super().visit(node)
        return "*" if path is None else path

    def _path(self, node: ast.expr) -> str | None:
        """None, with nothing visited, for an expression that builds no path."""
        match node:
            case ast.Constant(value=str(text)):
                return text
            case ast.Name(id=name, ctx=ast.Load()) if name in self.values:
                self.unused.pop(name, None)
                return self.values[name]
            case ast.FormattedValue(value=value):
                return self._part(value)
            case ast.JoinedStr(values=parts):
                return _joined("", [self._part(part) for part in parts])
            case ast.BinOp(op=ast.Add(), left=ast.Constant(), right=ast.Constant()):
                return None  # no way to write a path
            case ast.BinOp(op=ast.Div() | ast.Add() as operator, left=left, right=right):
                return _joined("/" if isinstance(operator, ast.Div) else "", [self._part(left), self._part(right)])
            case ast.BinOp(op=ast.Mod(), left=ast.Constant(value=str(text)), right=right):
                self.visit(right)
                return re.sub(r"%[-#0-9.]*[a-z]", "*", text)
            case ast.Call():
                return self._path_of_call(node)
        return None

    def _path_of_call(self, call: ast.Call) -> str | None:
        name = _called(call)
        owner = getattr(call.func, "value", None)
        if name in ("cwd", "getcwd"):
            return "."
        if isinstance(owner, ast.Constant):
            if name != "format" or not isinstance(owner.value, str):
                return None
            for argument in (*call.args, *call.keywords):
                self.visit(argument)
            return re.sub(r"\{[^}]*\}", "*", owner.value)
        if name not in (*_JOINS, *_SAME_PATH) or call.keywords:
            return None
        if name == "join" and len(call.args) < 2:
            return None
        is_method = owner and name in ("joinpath", "resolve", "absolute")
        return _joined("/", [self._part(part) for part in ([owner] if owner and is_method else []) + call.args]) or "."

    def visit_Call(self, call: ast.Call) -> None:
        name = _called(call)
        owner = getattr(call.func, "value", None)
        texts = [each.value for each in call.args if isinstance(each, ast.Constant) and isinstance(each.value, str)]
        if name in ("run_line_magic", "run_cell_magic", "system", "getoutput") and texts:
            return self._magic(texts if name.endswith("magic") else ["system", *texts])
        if name in _COMMANDS and call.args and " " in (command := self._path(call.args[0]) or ""):
            self.shell(command)
        if name in ("import_module", "__import__"):
            self.modules += texts[:1]
        if name in _GLOBS and call.args:
            is_module = owner is None or getattr(owner, "id", "") == "glob"
            base = "" if owner is None or is_module else f"{self._part(owner)}/"
            pattern = f"{base}{_GLOBS[name]}{self._part(call.args[0])}"
            is_known = isinstance(call.args[0], ast.Constant) and not base.startswith("*")
            return self.note(pattern, is_written=False, is_glob=is_known)
        is_emptying = _opens_to_write(call)
        self._use(owner or call.func, is_written=name in _WRITES_ITSELF or is_emptying)
        for index, argument in enumerate([*call.args, *(keyword.value for keyword in call.keywords)]):
            is_target = (_WRITES_ARGUMENT.fullmatch(name) and not _adds(call)) or (
                name in _WRITES_SECOND and index == 1
            )
            self._use(argument, is_written=bool(is_target) or is_emptying or name in _WRITES_ITSELF)
        return None

    def _magic(self, texts: list[str]) -> None:
        name, *rest = texts
        for text in rest:
            if name in PYTHON_BODIES:
                self.python(re.sub(r"^(\s*-[a-z] ?\d*)+\s", "", text))
            elif name in ("writefile", "file"):
                return self.shell(text.replace("-a ", ">> ") if "-a " in text else f"> {text}")
            else:
                self.shell(text)
        return None

    def visit_Assign(self, node: ast.Assign) -> None:
        target = node.targets[0]
        path = self._path(node.value) if isinstance(target, ast.Name) else None
        if not isinstance(target, ast.Name) or path is None:
            self.generic_visit(node)
            return
        if target.id in self.unused:
            self.note(self.values[target.id], is_written=False)
        self.values[target.id] = path
        self.unused[target.id] = None

    def visit_Name(self, node: ast.Name) -> None:
        if node.id in self.unused:
            self.note(self.values[node.id], is_written=False)
        self.values.pop(node.id, None)  # it is being given something else
        self.unused.pop(node.id, None)

    def visit_Subscript(self, node: ast.Subscript) -> None:
        self.visit(node.value)
        self._skip_key(node.slice)

    def visit_Dict(self, node: ast.Dict) -> None:
        for key, value in zip(node.keys, node.values, strict=True):
            if key:
                self._skip_key(key)
            self.visit(value)

    def _skip_key(self, key: ast.expr) -> None:
        """`frame['data']` is not about a folder."""
        if not (isinstance(key, ast.Constant) and str(key.value).isidentifier()):
            self.visit(key)

    def visit_Import(self, node: ast.Import) -> None:
        self.modules += (alias.name for alias in node.names)

    def visit_ImportFrom(self, node: ast.ImportFrom) -> None:
        if node.module and not node.level:
            self.modules += (f"{node.module}.{alias.name}" for alias in node.names)


def _joined(separator: str, parts: list[str]) -> str:
    """Two unknown parts in a row are one, and not a `**`."""
    text = ""
    for part in parts:
        text += separator if text else ""
        text += part.removeprefix("*") if text.endswith("*") else part
    return text[:10_000]


def _adds(call: ast.Call) -> bool:
    """Whether a writer may be keeping what the file holds."""
    given = [keyword.value for keyword in call.keywords if keyword.arg in ("mode", "append", "if_exists")]
    return _called(call) == "to_hdf" or any(
        getattr(value, "value", "") not in ("w", "wb", "x", False) for value in given
    )


def _opens_to_write(call: ast.Call) -> bool:
    if not re.search("open$|File$", _called(call)):
        return False
    modes = [*call.args[-2:], *(keyword.value for keyword in call.keywords if keyword.arg == "mode")]
    if not isinstance(call.func, ast.Attribute):
        modes = [mode for mode in modes if mode not in call.args[:1]]
    return any(isinstance(mode, ast.Constant) and re.fullmatch(r"[wx][bt+]*(:\w+)?", str(mode.value)) for mode in modes)
