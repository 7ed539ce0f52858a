"""What the user lets in from the local folder, and the files that this is at present."""

import fnmatch
import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from operator import attrgetter

from ..errors import TooLargeError
from ..state.paths import is_pattern

MAX_VISITS = 100_000  # to entries, in the search for one pattern
signature_of = attrgetter("st_size", "st_mtime_ns", "st_mode", "st_ctime_ns", "st_ino")


class Kind(Enum):
    PATH = auto()  # a file, or a folder with all that is in it
    GLOB = auto()
    EMPTY = auto()  # a folder without its files, to write in


class Local:
    """A file or a folder, as it was when it was found. Thousands are made before each cell."""

    __slots__ = ("path", "signature")

    def __init__(self, path: str, status: os.stat_result | None) -> None:
        """A folder needs no `status`."""
        self.path = path
        self.signature: tuple[int, ...] = signature_of(status) if status else ()

    @property
    def is_folder(self) -> bool:
        return not self.signature

    @property
    def size(self) -> int:
        return self.signature[0] if self.signature else 0

    @property
    def modified_ns(self) -> int:
        return self.signature[1]

    @property
    def is_executable(self) -> bool:
        return bool(self.signature[2] & stat.S_IXUSR)


@dataclass(frozen=True)
class Grant:
    folder: str  # the notebook's. What is inside it keeps its path in the sandbox, and what is not, its name.
    text: str  # an absolute path or pattern
    kind: Kind
    follows_links: bool = False  # that it names or matches itself. Those inside a folder are never followed.

    @property
    def shown(self) -> str:
        inside = os.path.relpath(self.text, self.folder) if is_within(self.text, self.folder) else self.text
        return inside.replace(os.sep, "/")

    @property
    def root(self) -> str:
        """All that it can ever match is there."""
        return self._split()[0]

    def _split(self) -> tuple[str, list[str]]:
        root = self.text
        parts: list[str] = []
        while self.kind is Kind.GLOB and is_pattern(root.removeprefix(self.folder)):
            root, part = os.path.split(root)
            parts.insert(0, part)
        return root, parts

    def covers(self, other: "Grant") -> bool:
        return self == other or (self.kind is Kind.PATH and is_within(other.root, self.text))

    def entries(self, home: str, listings: dict[str, list[str]]) -> Iterator[tuple[str, Local]]:
        """Files and empty folders, by their paths in the sandbox. Nothing is taken from inside `home`.

        What each folder on the way held is left in `listings`.
        """
        root, parts = self._split()
        search = _Search(self, home, listings)
        is_inside = is_within(root, self.folder)
        for match in search.matches(root, parts):
            base = self.folder if is_inside or is_within(match, self.folder) else os.path.dirname(match)
            start = len(base.rstrip(os.sep)) + 1
            for local in search.files(match):
                if local.path != base:
                    yield local.path[start:].replace(os.sep, "/"), local


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)


class _Search:
    def __init__(self, grant: Grant, home: str, listings: dict[str, list[str]]) -> None:
        self.grant, self.home, self.listings = grant, home, listings
        self.visits = 0

    def _list(self, folder: str) -> list[os.DirEntry[str]]:
        try:
            entries = list(os.scandir(folder))
        except OSError:
            entries = []
        self.listings[folder] = [entry.name for entry in entries]
        entries = [entry for entry in entries if entry.name != "__pycache__" and entry.path != self.home]
        self.visits += len(entries)
        if self.visits > MAX_VISITS:
            raise TooLargeError(f"There are over {MAX_VISITS:,} files to search for {self.grant.shown!r}. Name a part.")
        return sorted(entries, key=attrgetter("name"))

    def _visible(self, folder: str) -> list[os.DirEntry[str]]:
        """Hidden entries are not what a user means by the folder, and links could lead anywhere."""
        return [entry for entry in self._list(folder) if entry.name[0] != "." and not entry.is_symlink()]

    def matches(self, path: str, parts: list[str]) -> Iterator[str]:
        if not parts or parts == ["**"]:
            yield path
            return
        part, *rest = parts
        if part == "**":
            yield from self.matches(path, rest)
            for entry in self._visible(path):
                yield from self.matches(entry.path, parts) if entry.is_dir() else ()
            return
        follows_links = self.grant.follows_links
        for entry in self._list(path) if follows_links else self._visible(path):
            if fnmatch.fnmatch(entry.name, part) and (entry.name[0] != "." or part[0] == "."):
                yield from self.matches(entry.path, rest)

    def files(self, path: str) -> Iterator[Local]:
        try:
            status = os.stat(path, follow_symlinks=self.grant.follows_links)
        except (OSError, ValueError):
            return
        if stat.S_ISREG(status.st_mode):
            yield Local(path, status)
        folders = [path] if stat.S_ISDIR(status.st_mode) else []
        for folder in folders:
            inside = self._visible(folder) if self.grant.kind is not Kind.EMPTY else []
            if not inside:
                yield Local(folder, None)
            for entry in inside:
                try:
                    if entry.is_file():
                        yield Local(entry.path, os.lstat(entry.path))
                    elif entry.is_dir():
                        folders.append(entry.path)
                except OSError:  # it went meanwhile
                    pass
