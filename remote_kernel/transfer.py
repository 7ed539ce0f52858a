"""Files between the notebook's folder and the sandbox's working directory. Nothing unnamed is sent."""

import fnmatch
import glob
import os
import re
import secrets
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from itertools import pairwise
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import TypeVar

from . import providers
from .cells import Cell
from .console import Console
from .errors import CapError, RefusedError, TooLargeError, UsageError, excerpt
from .executors.base import RUNNER_BYTES, Executor
from .executors.resident.executor import Resident
from .executors.resident.plan import NoTimeError
from .payment.bill import Bill, Condition, DeclinedError
from .payment.purse import Tab
from .runner.envelope import inflate
from .session import Session
from .state.reach import mentions
from .state.snapshot import Snapshot, is_file
from .storage import write_file
from .units import counted, listing, size

T = TypeVar("T")
MAX_FILES = 5000
MAX_FILE_BYTES = 160_000_000
MAX_DOWNLOAD_BYTES = 2_000_000_000


class Files:
    """With `guarded`, the names come from a notebook that may be a stranger's: they stay inside `folder`,
    touch nothing hidden, replace nothing, and move only with the user's yes or by being `allowed`."""

    def __init__(
        self, session: Session, folder: Path | None = None, guarded: bool = False, allowed: Iterable[Path] = ()
    ) -> None:
        self.session, self._folder, self.guarded = session, folder, guarded
        self.allowed = [_resolved(path) for path in allowed]
        self._declined: set[Path] = set()

    @property
    def folder(self) -> Path:
        return (self._folder or Path.cwd()).resolve()

    def _is_open(self, path: Path) -> bool:
        """Inside the folder and not hidden, both as it is written and once links are followed."""
        return all(
            form.is_relative_to(self.folder)
            and not any(part.startswith(".") for part in form.relative_to(self.folder).parts)
            for form in (Path(os.path.abspath(path)), _resolved(path))
        ) and not _resolved(path).is_relative_to(self.session.account.settings.home)

    def _is_allowed(self, path: Path) -> bool:
        return any(_resolved(path).is_relative_to(allowed) for allowed in self.allowed)

    def _consent(self, paths: Iterable[Path], action: str) -> list[Condition]:
        """`action` has a `{}` for the names."""
        unapproved = [repr(self._remote_name(path)) for path in paths if self.guarded and not self._is_allowed(path)]
        if not unapproved:
            return []
        names = listing(unapproved, 40)
        refusal = (
            f"Moving {names} needs your yes. Answer y at the prompt, or with `sandbox-kernel run` "
            "give --allow-file PATH."
        )
        return [Condition(secrets.token_hex(8), "", action.format(names), refusal)]

    # Uploads

    def _remote_name(self, path: Path) -> str:
        return Path(os.path.abspath(path)).relative_to(self.folder).as_posix()

    def _expand(self, pattern: str) -> Iterator[tuple[Path, str]]:
        """Each local file, and its name in the sandbox."""
        if "\0" in pattern:
            raise UsageError(f"{pattern!r} is not a file name.")
        named = self.folder / os.path.expanduser(pattern)
        if self.guarded and not self._is_open(named):
            raise RefusedError(
                f"{pattern!r} is outside the notebook's folder, or hidden. Copy the file beside the notebook."
            )
        if os.path.lexists(named):
            matches = [named]
        else:
            matches = [
                self.folder / match
                for match in sorted(glob.glob(os.path.expanduser(pattern), root_dir=self.folder, recursive=True))
            ]
        if not matches:
            raise UsageError(f"Nothing matches {pattern!r} in {self.folder}. Quote a name that has spaces.")
        for match in (Path(os.path.abspath(match)) for match in matches):
            base = self.folder if match.is_relative_to(self.folder) else match.parent
            for path in _files_under(match) if match.is_dir() else [match]:
                if self.guarded and not self._is_open(path):
                    raise RefusedError(
                        f"A match of {pattern!r} leads outside the notebook's folder, or to something hidden."
                    )
                yield path, path.relative_to(base).as_posix()

    def upload(self, patterns: Iterable[str], console: Console) -> str:
        executor = self.session.executor()
        files: dict[str, Path] = {}
        with self.session.spending(executor, console, receipt=False) as purse:
            for pattern in patterns:
                for path, name in self._expand(pattern):
                    if files.setdefault(name, path) != path:
                        raise UsageError(f"Two files would both be {name!r} in the sandbox. Rename one.")
                    if len(files) > MAX_FILES:
                        raise TooLargeError(f"That is over {MAX_FILES:,} files. Put them in an archive.")
            if not files:
                raise UsageError("There is no file to send there. A folder's hidden files and links are left out.")
            conditions = self._consent(files.values(), f"send {{}} to {executor.provider.name}")
            list(executor.settle(purse))
            with self._staged(files, executor, conditions, purse.tab) as summary:
                executor.send_files(purse)
                purse.plan(Bill("This upload"))  # where sending costs nothing, the question is still to be put
        return summary

    @contextmanager
    def _staged(
        self, files: dict[str, Path], executor: Executor, conditions: Sequence[Condition], tab: Tab
    ) -> Iterator[str]:
        """The files are in the snapshot before the user is asked, so that the question can give their price.

        They leave it again without a yes, and also if they could not be sent: every later cell would pay for them.
        """
        names = [f"./{name}" for name in files]
        before, has_failed = executor.snapshot.files_copy(names), True
        summary = self._stage(files, executor)
        with tab.asking(conditions):
            try:
                yield summary
                has_failed = False
            finally:
                if tab.has_question or (has_failed and executor.lacks_files(names)):
                    executor.snapshot.absorb(before, removing=names)
                    executor.files_changed(set())

    def _stage(self, files: dict[str, Path], executor: Executor) -> str:
        """Put the files in the snapshot, all or none."""
        provider, staged, total = executor.provider, Snapshot(), 0
        limit = 100_000_000 if isinstance(executor, Resident) else provider.request_bytes - RUNNER_BYTES
        for name, path in files.items():
            try:
                status = path.stat()
                if not stat.S_ISREG(status.st_mode):
                    raise UsageError(f"{path} is not an ordinary file.")
                total += status.st_size
                if total > MAX_FILE_BYTES:
                    raise TooLargeError(
                        f"That is over {size(MAX_FILE_BYTES)}. On blockrun, a cell can fetch it from the web."
                    )
                mode = 0o755 if status.st_mode & stat.S_IXUSR else 0o644
                compressed = staged.put_file(name, path.read_bytes(), mode, status.st_mtime_ns, limit)
            except OSError as error:
                raise UsageError(f"{path} cannot be read: {error.strerror}.") from None
            if not compressed:
                raise TooLargeError(
                    f"{name} is {size(status.st_size)}, and even compressed is over the {size(limit)} that "
                    f"{provider.name} takes. {providers.advice_for_size(status.st_size, provider.name)}"
                )
        executor.snapshot.absorb(staged)
        executor.files_changed(set(staged.files))
        return f"Uploaded {listing(list(files))} ({counted(len(files), 'file')}, {size(total)}) for {provider.name}."

    def named_in(self, cell: Cell) -> dict[str, Path]:
        """Files beside the notebook that the cell names and the sandbox lacks."""
        if cell.is_raw or cell.options.fresh or len(cell.text) > 100_000:
            return {}
        found, snapshot = mentions(cell.source), self.session.executor(cell.options.provider).snapshot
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
        if 0 < len(text) < 250 and text.isprintable() and os.path.isfile(path := self.folder / text):
            name = self._remote_name(path) if self._is_open(path) and not os.path.isabs(text) else ""
            if name and f"./{name}" not in snapshot.files:
                return {name: path}
        return {}

    def would_offer(self, cell: Cell, console: Console) -> dict[str, Path]:
        return {
            name: path
            for name, path in self.named_in(cell).items()
            if self._is_allowed(path) or (console.can_ask and path not in self._declined)
        }

    def offering(self, cell: Cell, console: Console, run: Callable[[], T]) -> T:
        """Call `run` with the files that `cell` names, or after a no, without them."""
        session, tab = self.session, Tab.of(console)
        executor = session.executor(cell.options.provider)
        named = {} if cell.is_free or executor.has_sent(cell) else self.would_offer(cell, console)
        if named and executor.flight:  # a cell that is still to be collected may have written them
            with session.spending(executor, console, receipt=False) as purse:
                list(executor.settle(purse))
            named = self.would_offer(cell, console)
        allowed = {name: path for name, path in named.items() if self._is_allowed(path)}
        offered = {name: path for name, path in named.items() if name not in allowed}
        with session.lock:
            if offered:
                offer, number = _offer(offered, executor), session.last_number
                try:
                    with self._staged(named, executor, [offer], tab):
                        return run()
                except DeclinedError as refusal:
                    if offer not in refusal.conditions:
                        raise
                except (TooLargeError, NoTimeError, CapError):  # a name in a cell need not be one that it reads
                    if offer.key in tab.agreed or console.ask(f"{offer.fact} Does the cell need to have that?"):
                        raise
                self._declined.update(offered.values())
                session.last_number = number
            with self._staged(allowed, executor, [], tab) if allowed else nullcontext():
                return run()

    # Downloads

    def download(self, patterns: Iterable[str], console: Console, force: bool = False) -> str:
        executor = self.session.executor()
        if force and self.guarded:
            raise RefusedError("--force is refused here, where a notebook may replace no file. Move the old file away.")
        with self.session.spending(executor, console, receipt=False) as purse:
            executor.catch_up(purse)
            snapshot = executor.snapshot
            names = [
                name for pattern in patterns for name in _matching(snapshot, pattern, bool(executor.live_values()))
            ]
            targets = {name: self._target(name[2:], force) for name in names}
            if len({os.path.normcase(path) for path in targets.values()}) < len(targets):
                raise UsageError("Two of those files would have the same name here. Download them one at a time.")
            groups = {name: group for name in targets if (group := snapshot.group(name))}
            live = [name for name in targets if name not in groups]
            fetcher = executor.fetcher(purse) if live and isinstance(executor, Resident) else None
            large = fetcher.measure(live) if fetcher else {}
            total = sum(group.size for group in groups.values()) + sum(large.values())
            if total > MAX_DOWNLOAD_BYTES:
                raise TooLargeError(f"That is {size(total)}; the limit is 2 GB. Download a part at a time.")
            conditions = self._consent(
                targets.values(), f"save {{}} ({size(total)}) from the sandbox beside the notebook"
            )
            bill = fetcher.bill(list(large.values())) if fetcher else Bill("This download")
            purse.plan(replace(bill, conditions=conditions))
            for name, path in targets.items():
                try:
                    if fetcher and name in large:
                        content: Iterable[bytes] = fetcher.parts(name, large[name])
                    else:
                        content = inflate(groups[name].blob, min(groups[name].size, MAX_FILE_BYTES * 4))[:1]
                    path.parent.mkdir(parents=True, exist_ok=True)
                    write_file(path, content, replace=force)
                except (OSError, ValueError) as error:
                    raise UsageError(f"{name[2:]!r} could not be saved: {error}.") from None
        return f"Downloaded {listing([name[2:] for name in targets])} ({counted(len(targets), 'file')}, {size(total)})."

    def _target(self, name: str, force: bool) -> Path:
        """Where a name that the sandbox chose may be written."""
        path, parts = self.folder / name, PurePosixPath(name).parts
        escapes = name.startswith("/") or ".." in parts or "\0" in name or not parts
        if os.name == "nt":
            escapes = escapes or bool(re.search(r"[\\:]", name)) or PureWindowsPath(name).is_reserved()
        if (
            escapes
            or not _resolved(path).is_relative_to(self.folder)
            or _resolved(path).is_relative_to(self.session.account.settings.home)
        ):
            raise RefusedError(f"{excerpt(name)} would be written outside {self.folder}, so nothing was downloaded.")
        if self.guarded and not self._is_open(path):
            raise RefusedError(f"{excerpt(name)} is a hidden path. Give the file an ordinary name in the sandbox.")
        if os.path.lexists(path) and not force:
            way_out = "Move it away, or rename the sandbox's file." if self.guarded else "Add --force to replace it."
            raise RefusedError(f"{excerpt(name)} already exists here, so nothing was downloaded. {way_out}")
        return path


def _offer(files: dict[str, Path], executor: Executor) -> Condition:
    names = listing([f"{name!r} ({size(path.stat().st_size)})" for name, path in files.items()], 40)
    verb, them = ("are", "them") if len(files) > 1 else ("is", "it")
    fact = f"This cell names {names}, which {verb} here but not in the sandbox."
    return Condition(secrets.token_hex(8), fact, f"send {them} to {executor.provider.name}", "")


def _resolved(path: Path) -> Path:
    return Path(os.path.realpath(path))  # unlike `resolve`, it does not raise on a loop of links


def _files_under(folder: Path) -> Iterator[Path]:
    """Hidden entries are not what a user means by the folder, and links could lead anywhere."""
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name != "__pycache__")
        paths = (Path(parent, name) for name in sorted(names) if not name.startswith("."))
        yield from (path for path in paths if not path.is_symlink())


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
    for name in (name for name in lost if not (snapshot.lost[name].live and sandbox_lives)):
        raise UsageError(
            f"{excerpt(name[2:])} is not available: {snapshot.lost[name].reason}. "
            + (
                "Write it again, and download it while the sandbox lives."
                if snapshot.lost[name].live or snapshot.lost[name].was_live
                else "Write it in smaller parts, or on blockrun, and download it while the sandbox lives."
            )
        )
    names = [name for name in snapshot.files if matches(name) and snapshot.group(name)] + lost
    if not names:
        there = listing([excerpt(name[2:], 60) for name in snapshot.files]) or "nothing"
        raise UsageError(f"Nothing matches {pattern!r} in the sandbox's working directory, which holds {there}.")
    return [f"./{pattern}"] if f"./{pattern}" in names else names
