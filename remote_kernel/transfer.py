"""Files between the notebook's folder and the sandbox's working directory. Nothing unnamed is sent."""

import fnmatch
import glob
import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path, PurePosixPath, PureWindowsPath

from . import providers
from .cells import Cell
from .console import Console
from .errors import RefusedError, TooLargeError, UsageError, excerpt
from .executors import fetch
from .executors.base import RUNNER_BYTES, Executor
from .executors.resident import Resident
from .runner.envelope import inflate
from .session import Session
from .state.reach import mentions
from .state.snapshot import Snapshot, is_file
from .storage import write_file
from .units import counted, listing, size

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

    def _confirm(self, paths: list[Path], question: str, console: Console) -> None:
        unapproved = [path for path in paths if not self._is_allowed(path)]
        if self.guarded and unapproved:
            names = listing([repr(self._remote_name(path)) for path in unapproved], 40)
            if not console.ask(question.format(names)):
                raise RefusedError(
                    f"Moving {names} needs your yes. Answer y at the prompt, or with `sandbox-kernel run` "
                    "give --allow-file PATH."
                )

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
            self._confirm(list(files.values()), f"Send {{}} to {executor.provider.name}?", console)
            list(executor.settle(purse))
            with _taken_back_on(BaseException, executor, files):
                summary = self._stage(files, executor)
                list(executor.send_files(purse))
        return summary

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

    @contextmanager
    def offering(self, cell: Cell, console: Console) -> Iterator[None]:
        """Ask about each file that `cell` names, for the run of it that is inside this block."""
        executor, accepted = self.session.executor(cell.options.provider), {}
        for name, path in (
            {} if cell.is_free or self.session.has_result(cell) else self.would_offer(cell, console).items()
        ):
            question = (
                f"This cell names {name!r} ({size(path.stat().st_size)}), which is here but not in the sandbox. "
                f"Send it to {executor.provider.name}?"
            )
            if self._is_allowed(path) or console.ask(question):
                accepted[name] = path
            else:
                self._declined.add(path)
        with _taken_back_on(RefusedError, executor, accepted):
            if accepted:
                self._stage(accepted, executor)
            yield

    # Downloads

    def download(self, patterns: Iterable[str], console: Console, force: bool = False) -> str:
        executor = self.session.executor()
        if force and self.guarded:
            raise RefusedError("--force is refused here, where a notebook may replace no file. Move the old file away.")
        with self.session.spending(executor, console, receipt=False) as purse:
            executor.catch_up(purse)
            snapshot = executor.snapshot
            names = [name for pattern in patterns for name in _matching(snapshot, pattern, bool(executor.time_left()))]
            targets = {name: self._target(name[2:], force) for name in names}
            if len({os.path.normcase(path) for path in targets.values()}) < len(targets):
                raise UsageError("Two of those files would have the same name here. Download them one at a time.")
            groups = {name: group for name in targets if (group := snapshot.group(name))}
            large = fetch.measure(executor, [name for name in targets if name not in groups], purse)
            total = sum(group.size for group in groups.values()) + sum(large.values())
            if total > MAX_DOWNLOAD_BYTES:
                raise TooLargeError(f"That is {size(total)}; the limit is 2 GB. Download a part at a time.")
            question = f"Save {{}} ({size(total)}) from the sandbox beside the notebook?"
            self._confirm(list(targets.values()), question, console)
            if large:
                purse.plan(fetch.price(executor, large), "This download")
            for name, path in targets.items():
                try:
                    if name in large:
                        content: Iterable[bytes] = fetch.parts(executor, name, large[name], purse)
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


@contextmanager
def _taken_back_on(failure: type[BaseException], executor: Executor, files: Iterable[str]) -> Iterator[None]:
    """Files that could not be sent leave the snapshot, or every later cell would try to pay for them again."""
    names = [f"./{name}" for name in files]
    before = executor.snapshot.files_copy(names)
    try:
        yield
    except failure:
        if names and not executor.flight:
            executor.snapshot.absorb(before, removing=names)
            executor.files_changed(set())
        raise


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
            "Write it in smaller parts, or on blockrun, and download it while the sandbox lives."
        )
    names = [name for name in snapshot.files if matches(name) and snapshot.group(name)] + lost
    if not names:
        there = listing([excerpt(name[2:], 60) for name in snapshot.files]) or "nothing"
        raise UsageError(f"Nothing matches {pattern!r} in the sandbox's working directory, which holds {there}.")
    return [f"./{pattern}"] if f"./{pattern}" in names else names
