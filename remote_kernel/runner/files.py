"""The working directory's part of the snapshot. Its names start with `./`, and their places are

    [digest, "MODE MTIME_NS"]   a file; the group is its compressed content
    ["folder", ""]              an empty folder
    ["link", target]            a symbolic link

A file that is lost or was held back is a dangling link: it is listed, but nothing can read it.
"""

from __future__ import annotations

import os
import stat
import sys
import time
import zlib
from typing import Any

from .channel import channel
from .pickling import TooLarge, blake2b
from .shell import shell
from .wire import compress

MAX_ENTRIES = 5000
_NOWHERE = "/sandbox-absent/"


class LostFileError(Exception):
    """Not an OSError, which code takes to mean that the file never existed."""


class Folder:
    def __init__(self) -> None:
        self.seen: dict[str, tuple[Any, list[Any]]] = {}
        self.absent: list[tuple[str, list[Any]]] = []

    def restore(self, name: str, place: list[Any], blob: bytes | None) -> None:
        path, (group, detail) = shell.folder + name[1:], place
        has_content = blob is not None or group in ("folder", "link")
        if os.path.islink(path) and os.readlink(path).startswith(_NOWHERE):  # perhaps an earlier worker's
            os.remove(path)
        if os.path.lexists(path) and (not has_content or os.path.isdir(path)):
            return
        os.makedirs(path if group == "folder" else os.path.dirname(path), exist_ok=True)
        if group == "folder":
            return
        if os.path.lexists(path):
            os.remove(path)
        if group == "link":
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

    def _absent(self, path: Any) -> tuple[str, list[Any]] | None:
        try:
            target = os.fsdecode(os.readlink(path))
        except (OSError, TypeError, ValueError):
            return None
        index = target[len(_NOWHERE) :] if target.startswith(_NOWHERE) else ""
        return self.absent[int(index)] if index.isdecimal() and int(index) < len(self.absent) else None

    def _watch_for_use(self) -> None:
        def refuse(name: str, place: list[Any]) -> None:
            if place[0] == "lost":
                raise LostFileError(place[1])
            channel.send({"kind": "wanted", "name": name})
            raise LostFileError(f"`{name[2:]}` was held back, as the cell does not name it. Run the cell again.")

        def audit(event: str, arguments: Any) -> None:
            absent = self._absent(arguments[0]) if event == "open" else None
            if absent:
                os.remove(arguments[0]) if arguments[2] & os.O_TRUNC else refuse(*absent)

        def checked_stat(path: Any, real_stat: Any = os.stat, **options: Any) -> Any:
            absent = self._absent(path)
            if absent and absent[1][0] != "lost" and options.get("follow_symlinks", True):
                refuse(*absent)
            return real_stat(path, **options)

        sys.addaudithook(audit)
        os.stat = checked_stat

    def scan(self, save: Any, limit: int) -> None:
        """Add every entry of the working directory to `save`."""
        os.makedirs(shell.folder, exist_ok=True)
        carried = {place[0] for place in save.keeper.places.values()}
        seen, self.seen = self.seen, {}
        room = MAX_ENTRIES
        for top in sorted(os.scandir(shell.folder), key=lambda entry: entry.is_dir(follow_symlinks=False)):
            paths = _walk(top.path, room)
            if len(paths) > room:
                save.lost[f"./{top.name}"] = f"the working directory has over {MAX_ENTRIES:,} files"
                continue
            room -= len(paths)
            for path in paths:
                name = "." + path[len(shell.folder) :]
                try:
                    save.places[name] = self._place(name, path, seen.get(name), carried, save.groups, limit)
                except OSError as error:
                    save.lost[name] = f"it cannot be read ({error.strerror})"

    def _place(self, name: str, path: str, before: Any, carried: set[str], groups: Any, limit: int) -> Any:
        status = os.lstat(path)
        if stat.S_ISLNK(status.st_mode):
            absent = self._absent(path)
            return absent[1] if absent else ["link", os.readlink(path)]
        if not stat.S_ISREG(status.st_mode):
            return ["folder", ""] if stat.S_ISDIR(status.st_mode) else ["lost", "it is not an ordinary file"]
        if before and before[0] == _signature(status):
            place = before[1]
        elif status.st_size > limit * 32:
            place = ["lost", str(TooLarge(limit))]
        else:
            with open(path, "rb") as file:
                content = file.read()
            group = blake2b(content, digest_size=12).hexdigest()
            place = [group, f"{stat.S_IMODE(status.st_mode)} {status.st_mtime_ns}"]
            if group not in carried:
                blob = compress([content], limit)
                if len(blob) > limit:
                    place = ["lost", str(TooLarge(limit))]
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
            found += [] if inside else [path]
            todo += inside
    return found
