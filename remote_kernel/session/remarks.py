"""What is said of files after a cell: what was sent, what it missed beside the notebook, and what it wrote."""

import posixpath
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from ..errors import TooLargeError
from ..executors.base import Executor
from ..model.cells import Cell
from ..model.units import listing
from ..state.paths import Paths, paths_in
from ..state.snapshot import Snapshot
from ..wire.names import file_name
from .builder import ResultBuilder
from .folder import Folder
from .grants import Grant, Kind, Local
from .mirror import Mirror

MAX_NAMED = 8
MAX_LISTED = 1000


def _paths(cell: Cell) -> Paths:
    return paths_in(cell.source, is_shell=cell.options.lang != "python")


def meant_by(cell: Cell, folder: Folder, executor: Executor) -> list[Grant]:
    """Judged by its text."""
    if not folder.offers or not executor.shows_files_to(cell):
        return []
    return folder.meant_by(_paths(cell), makes_folders="mkdir" in cell.text or "makedirs" in cell.text)


def wanting(grant: Grant, folder: Folder, mirror: Mirror, snapshot: Snapshot) -> Iterator[Local]:
    if not mirror.covers(grant):
        with suppress(TooLargeError):  # it matched nothing in all that was searched
            for path, local in folder.entries(grant):
                if mirror.is_wanting(file_name(path), local, snapshot):
                    yield local


def command(verb: str, paths: list[str]) -> str:
    words = []
    for path in paths:
        word = "".join("?" if not letter.isprintable() or letter in '"`' else letter for letter in path)
        word = f"./{word}" if word.startswith("-") else word
        words.append(f'"{word}"' if any(letter in word for letter in " '#") else word)
    return f"`%sandbox {verb} {' '.join(words)}`"


class Remarks:
    def __init__(self, folder: Folder, mirror: Mirror, executor: Executor, cell: Cell) -> None:
        self.folder, self.mirror, self.executor, self.cell = folder, mirror, executor, cell

    def on(self, builder: ResultBuilder | None) -> list[str]:
        """Of a cell that has run."""
        lines = self.mirror.tell(self.executor) if self.executor.shows_files_to(self.cell) else []
        if builder and not any(map(self.folder.module, builder.missing_modules)):  # else pip would get a namesake
            lines.append(builder.module_advice)
        missed = list(dict.fromkeys(grant.shown for grant in self._missed(builder)))
        if missed:
            verb, them = ("are", "them") if len(missed) > 1 else ("is", "it")
            lines.append(
                f"{listing(missed, MAX_NAMED)} {verb} beside the notebook, but the cell did not get {them}. "
                f"Send {them} with {command('upload', missed[:MAX_NAMED])}."
            )
        return [*lines, *self._written(builder.files["written"] if builder else [])]

    def _missed(self, builder: ResultBuilder | None) -> Iterator[Grant]:
        folder = self.folder
        if not self.executor.shows_files_to(self.cell):
            return
        certain = list(self._looked_for(builder)) if builder else []
        possible = meant_by(self.cell, folder, self.executor)  # these are told once
        if builder and "./*" in builder.files["patterns"]:
            possible += sorted(islice(folder.top_entries(), MAX_LISTED), key=lambda grant: grant.text)
        possible = [grant for grant in possible if grant not in self.mirror.told and self._is_wanting(grant)]
        self.mirror.told.update(certain, possible)
        yield from certain
        yield from (grant for grant in possible if not any(other.covers(grant) for other in certain))

    def _looked_for(self, builder: ResultBuilder) -> Iterator[Grant]:
        folder, use = self.folder, builder.files
        written = {posixpath.normpath(path) for path in _paths(self.cell).written}
        for path in dict.fromkeys([*use["missed"], *builder.missing_files]):
            grant = folder.beside(path) if path not in written else None
            if grant and grant.kind is Kind.PATH:
                # The cell may have gone on to write its own.
                is_replaced = path in use["written"] and not self.mirror.follows(file_name(path))
                if self._is_wanting(grant) or (is_replaced and any(folder.entries(grant))):
                    yield grant
            elif path in builder.missing_files and (parent := folder.to_write_in(path)) and self._is_wanting(parent):
                yield parent
        listed = (folder.beside(pattern.removesuffix("/*")) for pattern in use["patterns"])
        modules = map(folder.module, dict.fromkeys([*use["modules"], *builder.missing_modules]))
        yield from (grant for grant in (*listed, *modules) if grant and self._is_wanting(grant))

    def _is_wanting(self, grant: Grant) -> bool:
        return any(wanting(grant, self.folder, self.mirror, self.executor.snapshot))

    def _written(self, paths: list[str]) -> list[str]:
        snapshot, told = self.executor.snapshot, self.mirror.told
        fetchable = [
            path
            for path in paths
            if "/." not in f"/{path}" and (snapshot.group(file_name(path)) or self._is_live(file_name(path)))
        ]
        tops = Counter(path.partition("/")[0] for path in fetchable)
        names = [path.partition("/")[0] if tops[path.partition("/")[0]] > 3 else path for path in fetchable]
        names = [name for name in dict.fromkeys(names) if name not in told and name.partition("/")[0] not in told]
        told.update(names)
        if not names:
            return []
        sizes = [snapshot.size_of(file_name(name)) for name in names[:MAX_NAMED]]
        shown = [f"{name} ({size})" if size else name for name, size in zip(names, sizes, strict=False)]
        them = "them" if len(fetchable) > 1 else "it"
        fetch = command("download", names if len(names) <= MAX_NAMED else ["*"])
        return [
            f"Written in the sandbox only: {listing(shown + names[MAX_NAMED:], MAX_NAMED)}. {fetch} fetches {them}."
        ]

    def _is_live(self, name: str) -> bool:
        lost = self.executor.snapshot.lost
        return name in lost and lost[name].live
