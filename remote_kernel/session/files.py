"""Moves files between the local folder and the sandbox's working directory. Nothing unnamed is sent."""

import fnmatch
import os
import secrets
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import TypeVar

from ..errors import CapError, NoTimeError, RefusedError, RemoteError, TooLargeError, UsageError, excerpt
from ..executors.base import Executor
from ..executors.turn import Turn
from ..model.cells import Cell
from ..model.results import Result
from ..model.units import counted, listing, size
from ..payment.bill import Bill, Condition, DeclinedError
from ..payment.purse import Purse
from ..providers import registry
from ..state.snapshot import Snapshot
from ..system.storage import write_file
from ..wire.envelope import inflate
from ..wire.names import bare, file_name, is_file
from .folder import Folder
from .session import Session

T = TypeVar("T")
MAX_FILES = 5000
MAX_FILE_BYTES = 160_000_000
MAX_DOWNLOAD_BYTES = 2_000_000_000


def upload(session: Session, folder: Folder, patterns: Iterable[str], turn: Turn) -> str:
    executor = session.executor()
    files: dict[str, Path] = {}
    with session.spending(executor, turn, receipt=False):
        for pattern in patterns:
            for path, name in folder.expand(pattern):
                if files.setdefault(name, path) != path:
                    raise UsageError(f"Two files would both be {name!r} in the sandbox. Rename one.")
                if len(files) > MAX_FILES:
                    raise TooLargeError(f"That is over {MAX_FILES:,} files. Put them in an archive.")
        if not files:
            raise UsageError("There is no file to send there. A folder's hidden files and links are left out.")
        conditions = folder.consent(files.values(), f"send {{}} to {executor.provider.name}")
        list(executor.settle(turn))
        with _staged(files, executor, conditions, turn.purse) as summary:
            executor.send_files(turn)
            turn.purse.plan(Bill("This upload"))  # where sending costs nothing, the question is still to be put
    return summary


@contextmanager
def _staged(files: dict[str, Path], executor: Executor, conditions: Sequence[Condition], purse: Purse) -> Iterator[str]:
    """The files are in the snapshot before the user is asked, so that the question can give their price.

    They leave it again without a yes, and also if they could not be sent: every later cell would pay for them.
    """
    names = [file_name(name) for name in files]
    before = executor.snapshot.files_copy(names)
    has_failed = True
    summary = _stage(files, executor)
    with purse.asking(conditions):
        try:
            yield summary
            has_failed = False
        finally:
            if purse.has_question or (has_failed and executor.lacks_files(names)):
                executor.snapshot.absorb(before, removing=names)
                executor.files_changed(set())


def _stage(files: dict[str, Path], executor: Executor) -> str:
    """Put the files in the snapshot, all or none."""
    provider = executor.provider
    staged = Snapshot()
    total = 0
    limit = executor.largest_file
    for name, path in files.items():
        try:
            status = path.stat()
            if not stat.S_ISREG(status.st_mode):
                raise UsageError(f"{path} is not an ordinary file.")
            total += status.st_size
            if total > MAX_FILE_BYTES:
                raise TooLargeError(
                    f"That is over {size(MAX_FILE_BYTES)}. "
                    f"On {registry.LEASING.name}, a cell can fetch it from the web."
                )
            mode = 0o755 if status.st_mode & stat.S_IXUSR else 0o644
            compressed = staged.put_file(name, path.read_bytes(), mode, status.st_mtime_ns, limit)
        except OSError as error:
            raise UsageError(f"{path} cannot be read: {error.strerror}.") from error
        if not compressed:
            raise TooLargeError(
                f"{name} is {size(status.st_size)}, and even compressed is over the {size(limit)} that "
                f"{provider.name} takes. {registry.advice_for_size(status.st_size, provider)}"
            )
    executor.snapshot.absorb(staged)
    executor.files_changed(set(staged.files))
    return f"Uploaded {listing(list(files))} ({counted(len(files), 'file')}, {size(total)}) for {provider.name}."


def offering(session: Session, folder: Folder, cell: Cell, turn: Turn, run: Callable[[], T]) -> T:
    """Call `run` with the files that `cell` names, or after a no, without them."""
    purse = turn.purse
    executor = session.executor(cell.options.provider)
    named = (
        {}
        if cell.is_free or executor.has_sent(cell)
        else folder.would_offer(cell, executor.snapshot, turn.console.can_ask)
    )
    if named and executor.flight:  # a cell that is still to be collected may have written them
        with session.spending(executor, turn, receipt=False):
            list(executor.settle(turn))
        named = folder.would_offer(cell, executor.snapshot, turn.console.can_ask)
    allowed = {name: path for name, path in named.items() if folder.is_allowed(path)}
    offered = {name: path for name, path in named.items() if name not in allowed}
    with session.lock:
        if offered:
            offer = _offer(offered, executor)
            number = session.last_number
            try:
                with _staged(named, executor, [offer], purse):
                    return run()
            except DeclinedError as refusal:
                if offer not in refusal.conditions:
                    raise
            except (TooLargeError, NoTimeError, CapError):  # a name in a cell need not be one that it reads
                if offer.key in purse.agreed or turn.ask(f"{offer.fact} Does the cell need to have that?"):
                    raise
            folder.declined.update(offered.values())
            session.last_number = number
        with _staged(allowed, executor, [], purse) if allowed else nullcontext():
            return run()


def run_cell(session: Session, folder: Folder, cell: Cell, turn: Turn, ahead: Sequence[Cell] = ()) -> Result:
    """Offer the files that the cell names, run it, and raise its error."""

    def hint(error: RemoteError) -> str:
        snapshot = session.executor(cell.options.provider).snapshot
        names = [name for path in error.missing for name in folder.beside(path, snapshot)]
        if not names:
            return ""
        quoted = f'"{names[0]}"' if " " in names[0] else names[0]
        return f"{names[0]} is beside the notebook, not in the sandbox. Send it with `%sandbox upload {quoted}`."

    result = offering(session, folder, cell, turn, lambda: session.run(cell, turn, ahead, hint))
    result.raise_for_error()
    return result


def download(session: Session, folder: Folder, patterns: Iterable[str], turn: Turn, force: bool = False) -> str:
    executor = session.executor()
    if force and folder.guarded:
        raise RefusedError("--force is refused here, where a notebook may replace no file. Move the old file away.")
    with session.spending(executor, turn, receipt=False):
        executor.catch_up(turn)
        snapshot = executor.snapshot
        names = [name for pattern in patterns for name in _matching(snapshot, pattern, bool(executor.live_values()))]
        targets = {name: folder.target(bare(name), force) for name in names}
        if len({os.path.normcase(path) for path in targets.values()}) < len(targets):
            raise UsageError("Two of those files would have the same name here. Download them one at a time.")
        groups = {name: group for name in targets if (group := snapshot.group(name))}
        live = [name for name in targets if name not in groups]
        fetcher = executor.live_files(turn) if live else None
        large = fetcher.measure(live) if fetcher else {}
        total = sum(group.size for group in groups.values()) + sum(large.values())
        if total > MAX_DOWNLOAD_BYTES:
            raise TooLargeError(f"That is {size(total)}; the limit is 2 GB. Download a part at a time.")
        conditions = folder.consent(targets.values(), f"save {{}} ({size(total)}) from the sandbox beside the notebook")
        bill = fetcher.bill(list(large.values())) if fetcher else Bill("This download")
        turn.purse.plan(replace(bill, conditions=conditions))
        for name, path in targets.items():
            try:
                if fetcher and name in large:
                    content: Iterable[bytes] = fetcher.parts(name, large[name])
                else:
                    content = inflate(groups[name].blob, min(groups[name].size, MAX_FILE_BYTES * 4))[:1]
                path.parent.mkdir(parents=True, exist_ok=True)
                write_file(path, content, replace=force)
            except (OSError, ValueError) as error:
                raise UsageError(f"{bare(name)!r} could not be saved: {error}.") from error
    return f"Downloaded {listing([bare(name) for name in targets])} ({counted(len(targets), 'file')}, {size(total)})."


def _offer(files: dict[str, Path], executor: Executor) -> Condition:
    names = listing([f"{name!r} ({size(path.stat().st_size)})" for name, path in files.items()], 40)
    verb, them = ("are", "them") if len(files) > 1 else ("is", "it")
    fact = f"This cell names {names}, which {verb} here but not in the sandbox."
    return Condition(secrets.token_hex(8), fact, f"send {them} to {executor.provider.name}", "")


def _matching(snapshot: Snapshot, pattern: str, sandbox_lives: bool) -> list[str]:
    wanted = PurePosixPath(pattern.replace(os.sep, "/")).parts

    def matches(name: str) -> bool:
        parts = PurePosixPath(name).parts
        named = len(parts) >= len(wanted) and all(
            part == given or (fnmatch.fnmatchcase(part, given) and not part.startswith("."))
            for part, given in zip(parts, wanted, strict=False)
        )
        return named and not any(part.startswith(".") for part in parts[len(wanted) :])

    lost = [name for name in snapshot.lost if is_file(name) and matches(name)]
    for name in lost:
        loss = snapshot.lost[name]
        if not (loss.live and sandbox_lives):
            how = "again" if loss.live or loss.was_live else f"in smaller parts, or on {registry.LEASING.name}"
            raise UsageError(
                f"{excerpt(bare(name))} is not available: {loss.why}. "
                f"Write it {how}, and download it while the sandbox lives."
            )
    names = [name for name in snapshot.files if matches(name) and snapshot.group(name)] + lost
    if not names:
        there = listing([excerpt(bare(name), 60) for name in snapshot.files]) or "nothing"
        raise UsageError(f"Nothing matches {pattern!r} in the sandbox's working directory, which holds {there}.")
    return [file_name(pattern)] if file_name(pattern) in names else names
