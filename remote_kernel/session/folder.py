"""The local folder: which of its files a command may read or write, and which of them a cell names."""

import glob
import os
import re
import secrets
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path, PurePosixPath, PureWindowsPath

from ..errors import RefusedError, UsageError, excerpt
from ..model.cells import Cell
from ..model.units import listing
from ..payment.bill import Condition
from ..settings import find_home
from ..state.reach import mentions
from ..state.snapshot import Snapshot
from ..wire.names import file_name


class Folder:
    """With `guarded`, the names come from a notebook that may be a stranger's: they stay inside the folder,
    touch nothing hidden, replace nothing, and move only with the user's yes or by being `allowed`."""

    def __init__(self, path: Path | None = None, guarded: bool = False, allowed: Iterable[Path] = ()) -> None:
        """Without a `path`, it is whatever the current directory is."""
        self._path, self.guarded = path, guarded
        self._home = find_home()
        self.allowed = [_resolved(path) for path in allowed]
        self.declined: set[Path] = set()

    @property
    def path(self) -> Path:
        return (self._path or Path.cwd()).resolve()

    def _is_open(self, path: Path) -> bool:
        """Inside the folder and not hidden, both as it is written and once links are followed."""
        return all(
            form.is_relative_to(self.path)
            and not any(part.startswith(".") for part in form.relative_to(self.path).parts)
            for form in (Path(os.path.abspath(path)), _resolved(path))
        ) and not _resolved(path).is_relative_to(self._home)

    def is_allowed(self, path: Path) -> bool:
        return any(_resolved(path).is_relative_to(allowed) for allowed in self.allowed)

    def consent(self, paths: Iterable[Path], action: str) -> list[Condition]:
        """`action` has a `{}` for the names."""
        unapproved = [repr(self._remote_name(path)) for path in paths if self.guarded and not self.is_allowed(path)]
        if not unapproved:
            return []
        names = listing(unapproved, 40)
        refusal = (
            f"Moving {names} needs your yes. Answer y at the prompt, or with `sandbox-kernel run` "
            "give --allow-file PATH."
        )
        return [Condition(secrets.token_hex(8), "", action.format(names), refusal)]

    def _remote_name(self, path: Path) -> str:
        return Path(os.path.abspath(path)).relative_to(self.path).as_posix()

    def expand(self, pattern: str) -> Iterator[tuple[Path, str]]:
        """Each local file, and its name in the sandbox."""
        if "\0" in pattern:
            raise UsageError(f"{pattern!r} is not a file name.")
        named = self.path / os.path.expanduser(pattern)
        if self.guarded and not self._is_open(named):
            raise RefusedError(
                f"{pattern!r} is outside the notebook's folder, or hidden. Copy the file beside the notebook."
            )
        if os.path.lexists(named):
            matches = [named]
        else:
            matches = [
                self.path / match
                for match in sorted(glob.glob(os.path.expanduser(pattern), root_dir=self.path, recursive=True))
            ]
        if not matches:
            raise UsageError(f"Nothing matches {pattern!r} in {self.path}. Quote a name that has spaces.")
        for match in (Path(os.path.abspath(match)) for match in matches):
            base = self.path if match.is_relative_to(self.path) else match.parent
            for path in _files_under(match) if match.is_dir() else [match]:
                if self.guarded and not self._is_open(path):
                    raise RefusedError(
                        f"A match of {pattern!r} leads outside the notebook's folder, or to something hidden."
                    )
                yield path, path.relative_to(base).as_posix()

    def _named_in(self, cell: Cell, snapshot: Snapshot) -> dict[str, Path]:
        """Files beside the notebook that the cell names and the sandbox lacks."""
        if cell.is_raw or cell.options.fresh or len(cell.text) > 100_000:
            return {}
        found = mentions(cell.source)
        if "writefile" in found.words:
            return {}
        words = [word for text in found.strings for word in text.split()] if "get_ipython" in found.words else []
        files: dict[str, Path] = {}
        modules = list(found.imports)
        for module in modules:  # a module beside the notebook may import another
            for path in self.beside(f"{module}.py", snapshot).values():
                source = path.read_text("utf-8-sig", "replace") if path.stat().st_size < 1_000_000 else ""
                modules += [name for name in mentions(source).imports if name not in modules]
        joined = map("/".join, pairwise(found.strings)) if found.words & {"join", "Path"} else ()
        for text in dict.fromkeys([*found.strings, *words, *joined, *(f"{module}.py" for module in modules)]):
            files |= self.beside(text, snapshot)
        return files

    def beside(self, text: str, snapshot: Snapshot) -> dict[str, Path]:
        """The file of that name, if it is open to the notebook and the sandbox lacks it."""
        if 0 < len(text) < 250 and text.isprintable() and os.path.isfile(path := self.path / text):
            name = self._remote_name(path) if self._is_open(path) and not os.path.isabs(text) else ""
            if name and file_name(name) not in snapshot.files:
                return {name: path}
        return {}

    def would_offer(self, cell: Cell, snapshot: Snapshot, can_ask: bool) -> dict[str, Path]:
        return {
            name: path
            for name, path in self._named_in(cell, snapshot).items()
            if self.is_allowed(path) or (can_ask and path not in self.declined)
        }

    def target(self, name: str, force: bool) -> Path:
        """Where a name that the sandbox chose may be written."""
        path = self.path / name
        parts = PurePosixPath(name).parts
        escapes = name.startswith("/") or ".." in parts or "\0" in name or not parts
        if os.name == "nt":
            escapes = escapes or bool(re.search(r"[\\:]", name)) or PureWindowsPath(name).is_reserved()
        if escapes or not _resolved(path).is_relative_to(self.path) or _resolved(path).is_relative_to(self._home):
            raise RefusedError(f"{excerpt(name)} would be written outside {self.path}, so nothing was downloaded.")
        if self.guarded and not self._is_open(path):
            raise RefusedError(f"{excerpt(name)} is a hidden path. Give the file an ordinary name in the sandbox.")
        if os.path.lexists(path) and not force:
            way_out = "Move it away, or rename the sandbox's file." if self.guarded else "Add --force to replace it."
            raise RefusedError(f"{excerpt(name)} already exists here, so nothing was downloaded. {way_out}")
        return path


def _resolved(path: Path) -> Path:
    return Path(os.path.realpath(path))  # unlike `resolve`, it does not raise on a loop of links


def _files_under(folder: Path) -> Iterator[Path]:
    """Hidden entries are not what a user means by the folder, and links could lead anywhere."""
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name != "__pycache__")
        paths = (Path(parent, name) for name in sorted(names) if not name.startswith("."))
        yield from (path for path in paths if not path.is_symlink())
