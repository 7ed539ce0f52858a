"""Sees which files a cell looks for: to refuse those that were held back, and to report those that are not there."""

from __future__ import annotations

import os
import sys
from typing import Any

from ...wire.names import HELD, file_name
from ..base import imports, namespace
from ..base.channel import channel
from ..base.placeholder import LOST, Missing
from .files import Folder

MAX_NOTED = 300
_LISTINGS = ("os.listdir", "os.scandir")
_GLOBS = {"glob.glob": "{}", "pathlib.Path.glob": "{}/{}", "pathlib.Path.rglob": "{}/**/{}"}
_CHANGES = ("os.chdir", "os.mkdir", "os.remove", "os.rename", "os.rmdir", "os.chmod", "os.truncate", "sqlite3.connect")
_PROCESSES = ("subprocess.Popen", "os.system", "os.posix_spawn", "os.exec", "os.fork")
_EVENTS = frozenset(("open", *_LISTINGS, *_GLOBS, *_CHANGES, *_PROCESSES))


class LostFileError(Missing):
    """Not an OSError, which code takes to mean that the file never existed."""


class _Asking:
    """In the place of a function of `os` that has no audit event. A class, as old `pathlib` would bind a function."""

    lookups: Lookups

    def __init__(self, name: str) -> None:
        self.__name__ = self.__qualname__ = name
        self.__wrapped__ = getattr(os, name)
        self.__module__, self.__doc__ = "os", self.__wrapped__.__doc__
        for functions in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks, os.supports_effective_ids):
            if self.__wrapped__ in functions:
                functions.add(self)

    def __call__(self, path: Any, *arguments: Any, **options: Any) -> Any:
        if options.get("dir_fd") is None:
            follows_links = self.__name__ != "lstat" and options.get("follow_symlinks", True)
            self.lookups.look_for(path, refused=(HELD,) if follows_links else ())
        return self.__wrapped__(path, *arguments, **options)

    def __reduce__(self) -> Any:
        return self.__name__

    def __repr__(self) -> str:
        return repr(self.__wrapped__)


class Lookups:
    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.noted: dict[str, dict[str, None]] = {"missed": {}, "patterns": {}, "modules": {}}
        self._lstat = os.lstat
        _Asking.lookups = self
        for name in ("stat", "lstat", "access"):
            setattr(os, name, _Asking(name))
        imports.on_missing.append(self._miss_module)

        def audit(event: str, arguments: Any) -> None:  # called for every `id()`, too
            if event in _EVENTS and not folder.is_busy:
                self._hear(event, arguments)

        sys.addaudithook(audit)

    def take(self) -> dict[str, list[str]]:
        taken = {kind: list(names) for kind, names in self.noted.items()}
        self.noted = {kind: {} for kind in self.noted}
        return taken

    def _note(self, kind: str, name: str) -> None:
        if len(self.noted[kind]) < MAX_NOTED and len(name) < 1000 and name.isprintable():
            self.noted[kind][name] = None

    def _enter(self, path: Any) -> str:
        """The name of a path in the working directory, which is then made complete; else nothing."""
        try:
            whole = os.path.abspath(os.fsdecode(path))
        except (TypeError, ValueError, OSError):
            return ""
        name = "" if self.folder.is_busy else self.folder.name_of(whole)
        if name:
            self.folder.link_held()
        return name

    def _hear(self, event: str, arguments: Any) -> None:
        if event == "open" and arguments[2] & (os.O_TRUNC | os.O_EXCL):
            is_emptying = arguments[2] & os.O_TRUNC and not channel.muted  # restoring a file object empties nothing
            if self._enter(arguments[0]) and is_emptying and self.folder.absent(arguments[0]):
                os.remove(arguments[0])
        elif event == "open":
            self.look_for(arguments[0])
        elif event in _GLOBS:
            name = self._enter(_GLOBS[event].format(*arguments))
            if name:
                self._note("patterns", name)
        elif event in _LISTINGS:
            self._list(arguments[0] or ".", sys._getframe(2).f_code)
        elif event in _PROCESSES:
            self.folder.link_held()
        else:
            self._enter(arguments[0])

    def _list(self, path: Any, caller: Any) -> None:
        if "importlib" in caller.co_filename:
            return
        name = self._enter(path)
        is_matching = ("glob" in caller.co_filename or "pathlib" in caller.co_filename) and caller.co_name != "iterdir"
        if name and not is_matching:
            self._note("patterns", f"{name}/*")

    def look_for(self, path: Any, refused: tuple[str, ...] = (HELD, LOST)) -> None:
        name = self._enter(path)
        if not name:
            return None
        try:
            self._lstat(path)
        except (OSError, ValueError):
            return self._note("missed", name)
        place = self.folder.absent(path)
        if not place or place[0] not in refused:
            return None
        if place[0] == LOST:
            raise LostFileError(place[1][1])
        channel.send({"kind": "wanted", "name": file_name(name)})
        raise LostFileError(f"`{name}` was held back, as the cell does not name it. Run the cell again.")

    def _miss_module(self, module: str) -> None:
        self._note("modules", module)
        path = module.replace(".", "/")
        for name in (f"{path}.py", f"{path}/__init__.py"):
            if file_name(name) in self.folder.unlinked or self.folder.absent(f"{namespace.folder}/{name}"):
                self.look_for(f"{namespace.folder}/{name}")
