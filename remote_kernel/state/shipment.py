"""Chooses what travels with a call: all that its cells reach, and as much else as comes cheap."""

import re
from collections.abc import Set
from dataclasses import dataclass, field
from itertools import islice
from pathlib import PurePosixPath

from ..model.units import listing, size
from ..wire.messages import Place
from ..wire.names import bare, is_file, is_library
from .reach import Reach
from .snapshot import Loss, Snapshot

SPARE_BYTES = 12_000  # of unreached variables, and as much again of files
RECENT_NAMES = 100
_USES_FILES = re.compile(
    "open|read|load|path|file|dir|glob|walk|stat|exist|import|system|getoutput|magic|connect|shutil|subprocess|run"
    "|from_|memmap|parse|^os$|^to_|save|write",
    re.IGNORECASE,
)
_LISTS_FILES = {"glob", "iglob", "rglob", "listdir", "scandir", "iterdir", "walk", "copytree", "make_archive"}


@dataclass
class Shipment:
    names: dict[str, Place] = field(default_factory=dict)
    lost: dict[str, Loss] = field(default_factory=dict)
    blobs: dict[str, bytes] = field(default_factory=dict)
    held_files: list[str] = field(default_factory=list)  # though the cells might use them
    bytes: int = 0


def _is_named(name: str, reach: Reach) -> bool:
    path = PurePosixPath(name)
    parts = [set(re.findall(r"[^\W\d]\w*", part)) for part in (path.stem, *path.parent.parts)]
    literal = any(path.name in text for text in reach.strings)
    return literal or any(words and words <= reach.words for words in parts)


def ship(
    snapshot: Snapshot, reach: Reach, present: set[str], room: int, every_name: bool, files: Set[str] = frozenset()
) -> Shipment:
    """What is needed travels whatever its size. What is only prudent travels while there is `room`.

    `present` holds the groups that the sandbox has already. `files` are needed, whatever the cells say.
    """
    shipment = Shipment()

    def add(name: str, budget: float = float("inf")) -> bool:
        identity = snapshot.table(name)[name][0]
        group = snapshot.groups.get(identity)
        if group and identity not in present and identity not in shipment.blobs:
            if shipment.bytes + len(group.blob) > budget:
                return False
            shipment.blobs[identity] = group.blob
            shipment.bytes += len(group.blob) + 30
            names.update(group.names)  # a name left out would keep the old copy of a shared value
        return True

    recent = list(islice(reversed(snapshot.variables), RECENT_NAMES))
    everything = every_name or reach.is_dynamic
    names = {*(snapshot.variables if everything else recent), *reach.variables, *snapshot.libraries, *snapshot.files}
    names.update(name for name in (*reach.words, *snapshot.results) if name in snapshot.variables)
    uses_files = bool(snapshot.files) and any(map(_USES_FILES.search, reach.words))
    wanted = snapshot.wanted | files
    named = [name for name in snapshot.files if name in wanted or (uses_files and _is_named(name, reach))]
    for name in sorted([*snapshot.libraries, *reach.variables, *named]):
        add(name)

    budget = room if reach.is_dynamic else min(room, shipment.bytes + SPARE_BYTES)
    for name in _smallest_first(snapshot, list(snapshot.variables) if reach.is_dynamic else recent):
        add(name, budget)
    budget = room if uses_files else min(room, shipment.bytes + SPARE_BYTES)
    held = [name for name in _smallest_first(snapshot, list(snapshot.files)) if not add(name, budget)]
    if not _LISTS_FILES.isdisjoint(reach.words) or (uses_files and not named):
        shipment.held_files = held

    shipment.names = {name: snapshot.table(name)[name] for name in sorted(names)}
    lost = list(snapshot.lost)
    if not everything:
        lost = [*filter(is_file, lost[-50:]), *reach.words, *snapshot.results]
    shipment.lost = {name: snapshot.lost[name] for name in lost if name in snapshot.lost and not is_library(name)}
    return shipment


def _smallest_first(snapshot: Snapshot, names: list[str]) -> list[str]:
    return sorted(names, key=lambda name: len(group.blob) if (group := snapshot.group(name)) else 0)


def describe(snapshot: Snapshot, shipment: Shipment, inputs: dict[str, bytes]) -> str:
    """The largest things in a shipment, for an error."""
    items = [(len(blob), name) for name, blob in inputs.items()]
    for identity, blob in shipment.blobs.items():
        name = max(snapshot.groups[identity].names, key=lambda name: not name.startswith("_"))
        items.append((len(blob), bare(name)))
    return listing([f"{name} {size(length)}" for length, name in sorted(items, reverse=True) if length > 1000], 5)
