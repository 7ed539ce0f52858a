"""The working directory's part of the snapshot.

A file that is lost or was held back is a dangling link: it is listed, but nothing can read it.
"""

from __future__ import annotations

import os
import stat
import sys
import time
import zlib
from _blake2 import blake2b
from typing import Any

from ...wire.frames import compress
from ...wire.messages import SavedGroup
from ...wire.names import FOLDER, LINK, bare, file_name
from ..base import namespace
from ..base.channel import channel
from ..base.placeholder import LOST, Missing

MAX_ENTRIES = 5000
_NOWHERE = "/sandbox-absent/"


class LostFileError(Missing):
    """Not an OSError, which code takes to mean that the file never existed."""


class Folder:
    def __init__(self) -> None:
        self.seen: dict[str, tuple[Any, tuple[str, Any]]] = {}
        self.absent: list[tuple[str, tuple[str, Any]]] = []

    def restore(self, name: str, place: tuple[str, Any], blob: bytes | None) -> None:
        path = f"{namespace.folder}/{bare(name)}"
        (group, detail) = place
        has_content = blob is not None or group in (FOLDER, LINK)
        if os.path.islink(path) and os.readlink(path).startswith(_NOWHERE):  # perhaps an earlier worker's
            os.remove(path)
        if os.path.lexists(path) and (not has_content or os.path.isdir(path)):
            return
        os.makedirs(path if group == FOLDER else os.path.dirname(path), exist_ok=True)
        if group == FOLDER:
            return
        if os.path.lexists(path):
            os.remove(path)
        if group == LINK:
            os.symlink(detail, path)
        elif blob is None:
            if not self.absent:
                self._watch_for_use()
            os.symlink(f"{_NOWHERE}{len(self.absent)}", path)
            self.absent.append((name, place))
        else:
            mode, modified = map(int, detail.split())
            with open(path, "wb") as file:
                file.write(zlib.decompress(blob))
            os.chmod(path, mode)
            os.utime(path, ns=(modified, modified))
            if time.time_ns() - modified > 50_000_000:
                self.seen[name] = _signature(os.lstat(path)), place
        vars(sys)["path_importer_cache"].pop(os.path.dirname(path), None)

    def _absent(self, path: Any) -> tuple[str, tuple[str, Any]] | None:
        try:
            target = os.fsdecode(os.readlink(path))
        except (OSError, TypeError, ValueError):
            return None
        index = target[len(_NOWHERE) :] if target.startswith(_NOWHERE) else ""
        return self.absent[int(index)] if index.isdecimal() and int(index) < len(self.absent) else None

    def _watch_for_use(self) -> None:
        def refuse(name: str, place: tuple[str, Any]) -> None:
            if place[0] == LOST:
                raise LostFileError(place[1][1])
            channel.send({"kind": "wanted", "name": name})
            raise LostFileError(f"`{bare(name)}` was held back, as the cell does not name it. Run the cell again.")

        def audit(event: str, arguments: Any) -> None:
            absent = self._absent(arguments[0]) if event == "open" else None
            if absent and arguments[2] & os.O_TRUNC:
                os.remove(arguments[0])
            elif absent:
                refuse(*absent)

        def checked_stat(path: Any, real_stat: Any = os.stat, **options: Any) -> Any:
            absent = self._absent(path)
            if absent and absent[1][0] != LOST and options.get("follow_symlinks", True):
                refuse(*absent)
            return real_stat(path, **options)

        sys.addaudithook(audit)
        os.stat = checked_stat

    def scan(self, carried: set[str], groups: dict[str, SavedGroup], limit: int) -> dict[str, tuple[str, Any]]:
        """The place of every entry of the working directory. Content that is not `carried` is added to `groups`."""
        os.makedirs(namespace.folder, exist_ok=True)
        seen = self.seen
        self.seen = {}
        places: dict[str, tuple[str, Any]] = {}
        room = MAX_ENTRIES
        for top in sorted(os.scandir(namespace.folder), key=lambda entry: entry.is_dir(follow_symlinks=False)):
            paths = _walk(top.path, room)
            if len(paths) > room:
                places[file_name(top.name)] = (LOST, ("crowded", f"{MAX_ENTRIES:,}"))
                continue
            room -= len(paths)
            for path in paths:
                name = file_name(path[len(namespace.folder) + 1 :])
                try:
                    places[name] = self._place(name, path, seen.get(name), carried, groups, limit)
                except OSError as error:
                    places[name] = (LOST, ("unreadable", str(error.strerror)))
        return places

    def _place(self, name: str, path: str, before: Any, carried: set[str], groups: Any, limit: int) -> Any:
        status = os.lstat(path)
        if stat.S_ISLNK(status.st_mode):
            absent = self._absent(path)
            return absent[1] if absent else (LINK, os.readlink(path))
        if not stat.S_ISREG(status.st_mode):
            return (FOLDER, "") if stat.S_ISDIR(status.st_mode) else (LOST, ("special", ""))
        too_large = (LOST, ("too large", f"{limit:,}"))
        if before and before[0] == _signature(status):
            place = before[1]
        elif status.st_size > limit * 32:
            place = too_large
        else:
            with open(path, "rb") as file:
                content = file.read()
            group = blake2b(content, digest_size=12).hexdigest()
            place = (group, f"{stat.S_IMODE(status.st_mode)} {status.st_mtime_ns}")
            if group not in carried:
                blob = compress([content], limit)
                if len(blob) > limit:
                    place = too_large
                else:
                    groups[group] = {"blob": blob, "size": len(content)}
        # The clock that stamps files is coarse: a write in the same tick would go unnoticed.
        if time.time_ns() - status.st_mtime_ns > 50_000_000:
            self.seen[name] = _signature(status), place
        return place


def _signature(status: os.stat_result) -> tuple[int, ...]:
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def _walk(top: str, limit: int) -> list[str]:
    """Files, links and empty folders, stopping soon after `limit`."""
    found: list[str] = []
    todo = [top]
    while todo and len(found) <= limit:
        path = todo.pop()
        if not path.endswith("/__pycache__"):
            inside = os.listdir(path) if stat.S_ISDIR(os.lstat(path).st_mode) else []
            inside = [f"{path}/{name}" for name in inside if name != "__pycache__"]
            todo += inside
            if not inside:
                found.append(path)
    return found
