"""One provider's variables, files and library settings. `runner.keeper` describes names and places."""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from ..runner.wire import compress
from ..units import listing, size

if TYPE_CHECKING:
    from ..executors.report import About, Changes

Place = tuple[str, int | str]
WITHOUT_BLOB = ("import", "folder", "link")
MAX_BYTES = 512_000_000


@dataclass
class Group:
    blob: bytes
    size: int  # before compression
    names: set[str]
    reads: frozenset[str] = frozenset()  # words that its functions and short strings mention
    modules: frozenset[str] = frozenset()  # what loading it imports


@dataclass
class Loss:
    reason: str
    cell: int
    live: bool  # still there in a resident interpreter, for as long as that lasts
    was_live: bool = False

    def message(self, name: str) -> str:
        way_out = "Create it again."
        if not (self.live or self.was_live):
            way_out = (
                "Create it again in the cell that uses it, or work on blockrun, where it lasts as long as the sandbox."
            )
        return f"{title(name)} was lost after cell {self.cell}: {self.reason}. {way_out}"


def is_file(name: str) -> bool:
    return name.startswith("./")


def is_result(name: str) -> bool:
    return bool(re.fullmatch(r"_{1,3}|_\d+", name))


def title(name: str, inside_sentence: bool = False) -> str:
    the = "the" if inside_sentence else "The"
    if name.startswith("<"):
        return f"{the} state of {name[1:-1]}"
    return f"{the} file `{name[2:]}`" if is_file(name) else f"`{name}`"


class Snapshot:
    def __init__(self) -> None:
        self.variables: dict[str, Place] = {}  # the most recently changed last
        self.files: dict[str, Place] = {}
        self.libraries: dict[str, Place] = {}
        self.groups: dict[str, Group] = {}
        self.lost: dict[str, Loss] = {}
        self.about: dict[str, About] = {}
        self.members: dict[str, str] = {}  # attribute names by type, for completion
        self.packages: dict[str, str] = {}  # requirements that cells installed
        self.wanted: set[str] = set()  # held back, and then touched after all
        self.results: set[str] = set()  # `_`, `_7` and the like, kept or lost
        self.bytes = 0

    def __bool__(self) -> bool:
        return bool(self.variables or self.files or self.libraries or self.lost)

    def table(self, name: str) -> dict[str, Place]:
        return self.files if is_file(name) else self.libraries if name.startswith("<") else self.variables

    def place(self, name: str) -> Place | None:
        return self.table(name).get(name)

    def group(self, name: str) -> Group | None:
        place = self.place(name)
        return self.groups.get(place[0]) if place else None

    def _update(self, places: dict[str, Place | None], groups: dict[str, Group]) -> None:
        for identity, group in groups.items():
            if identity not in self.groups:
                self.groups[identity] = group
                self.bytes += len(group.blob)
        touched = set(groups)
        self.results = {name for name in self.results if name in self.variables or name in self.lost}
        self.results.update(filter(is_result, places))
        for name, place in places.items():
            old = self.table(name).pop(name, None)
            self.lost.pop(name, None)
            self.about.pop(name, None)
            if old and old[0] in self.groups:
                self.groups[old[0]].names.discard(name)
                touched.add(old[0])
            if place:
                self.table(name)[name] = place
                if place[0] in self.groups:
                    self.groups[place[0]].names.add(name)
        for identity in touched:
            if not self.groups[identity].names:
                self.bytes -= len(self.groups.pop(identity).blob)

    def apply(self, changes: "Changes", cell: int, live: bool) -> dict[str, Loss]:
        """Take in what a call changed, and return what it lost. No name keeps an older value."""
        room, groups = MAX_BYTES - self.bytes, {}
        for identity, group in changes.groups.items():
            if 0 < len(group.blob) <= room:
                room -= len(group.blob)
                words, modules = frozenset(group.reads.split()), frozenset(group.modules.split())
                groups[identity] = Group(group.blob, group.size, set(), words, modules)
        losses = {name: Loss(reason[:300], number, live) for name, (reason, number) in changes.lost.items()}
        places: dict[str, Place | None] = {**changes.names, **dict.fromkeys(losses)}
        for name, place in changes.names.items():
            if place and place[0] not in WITHOUT_BLOB and place[0] not in groups and place[0] not in self.groups:
                places[name] = None
                losses[name] = Loss("it did not fit in the reply beside the cell's other changes", cell, live)
        self._update(places, groups)
        self.lost.update(losses)
        self.about.update((name, about) for name, about in changes.about.items() if name in places)
        self.members.update(changes.members)
        while len(self.members) > 200:
            del self.members[next(iter(self.members))]
        return losses

    def put_file(self, path: str, content: bytes, mode: int, modified_ns: int, limit: int) -> bool:
        """False if it is over `limit` even when compressed."""
        identity, blob = hashlib.blake2b(content, digest_size=12).hexdigest(), compress([content], limit)
        if len(blob) <= limit:
            self._update(
                {f"./{path}": (identity, f"{mode} {modified_ns}")}, {identity: Group(blob, len(content), set())}
            )
        return len(blob) <= limit

    def files_copy(self, names: list[str]) -> "Snapshot":
        copy = Snapshot()
        copy.files = {name: self.files[name] for name in names if name in self.files}
        copy.groups = {key: self.groups[key] for key, _ in copy.files.values() if key in self.groups}
        return copy

    def absorb(self, other: "Snapshot", removing: Iterable[str] = ()) -> None:
        """Take over everything in `other`. Its names replace ours."""
        groups = {key: replace(group, names=set()) for key, group in other.groups.items()}
        self._update(
            {**dict.fromkeys([*removing, *other.lost]), **other.variables, **other.files, **other.libraries}, groups
        )
        self.lost.update(other.lost)
        self.about.update(other.about)
        self.members.update(other.members)
        self.packages.update(other.packages)

    def live_only(self) -> list[str]:
        return [name for name, loss in self.lost.items() if loss.live and not is_result(name)]

    def interpreter_ended(self) -> list[str]:
        """What only the resident interpreter held is now really lost. Returns notices."""
        losses = {name: loss for name, loss in self.lost.items() if loss.live}
        for loss in losses.values():
            loss.live, loss.was_live = False, True
        return loss_notices(losses)

    def size_of(self, name: str) -> str:
        group = self.group(name)
        if not group:
            return ""
        values = {self.place(other) for other in group.names if not is_result(other)}
        return size(group.size) + (" (shared)" if len(values) > 1 and not is_file(name) else "")


def loss_notices(losses: dict[str, Loss]) -> list[str]:
    by_reason: dict[str, list[str]] = {}
    for name, loss in losses.items():
        if not loss.live and not is_result(name):
            by_reason.setdefault(loss.reason, []).append(title(name))
    return [
        f"{listing(names)} will not reach later cells{': ' if len(names) == 1 else '. Of each: '}{reason}."
        for reason, names in by_reason.items()
    ]
