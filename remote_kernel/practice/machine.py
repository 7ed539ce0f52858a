"""Runs a practice provider's commands: isolated by bubblewrap, limited, and with a Python of its own."""

import contextlib
import os
import shutil
import signal
import site
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import psutil

GUEST = Path(__file__).parent / "guest"
SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc/alternatives", "/etc/fonts", "/etc/ld.so.cache")
_ISOLATION = ("--unshare-all", "--cap-drop", "ALL", "--proc", "/proc", "--dev", "/dev")
# Its stdin closes when this process ends, however that happens. A sandbox that was only starting then does not
# die with it, so whatever still works in the folder is ended.
_JANITOR = """read closed || {
    sleep 1
    kill -9 $(find /proc -maxdepth 2 -name cwd -lname "$1/*" | cut -d/ -f3)
}
chmod -R u+rwX "$1"; rm -rf "$1\""""
_JUPYTER_ONLY = ("IPython", "ipython", "ipykernel", "matplotlib_inline", "remote_kernel", "sandbox_kernel")


@dataclass(frozen=True)
class Limits:
    wall: float
    memory: int
    cpu: int = 0
    file_bytes: int = 1 << 30


@dataclass
class Finished:
    code: int  # 128 + N after signal N
    stdout: bytes
    stderr: bytes
    timed_out: bool
    seconds: float


@dataclass
class Python:
    """A prefix laid out like a virtual environment, and the folders that it needs to see."""

    prefix: Path
    packages: Path
    visible: list[Path] = field(default_factory=list)


def _read_only(paths: Sequence[str | Path]) -> list[str]:
    return [word for path in paths for word in ("--ro-bind-try", str(path), str(path))]


def bubblewrap_works() -> bool:
    program = shutil.which("bwrap", path=os.pathsep.join(filter(os.path.isabs, os.get_exec_path())))
    return bool(program) and _starts(str(program))


@cache
def _starts(program: str) -> bool:
    command = [program, *_read_only(_SYSTEM), *_ISOLATION, "/bin/sh", "-c", ":"]
    return subprocess.run(command, capture_output=True, env={}).returncode == 0


def host_packages() -> list[Path]:
    folders = [*site.getsitepackages(), *([site.getusersitepackages()] if site.ENABLE_USER_SITE else [])]
    return [Path(folder) for folder in folders if os.path.isdir(folder)]


@cache
def _interpreter(name: str) -> tuple[Path, str]:
    """The real executable and version of `name`, if it is installed, or else of this Python."""
    probe = "import sys;print(sys.executable);print('%d.%d'%sys.version_info[:2])"
    if name and shutil.which(name):
        plain = {key: value for key, value in os.environ.items() if key in ("PATH", "HOME") or "PYENV" in key}
        found = subprocess.run([name, "-I", "-c", probe], capture_output=True, text=True, env=plain, cwd="/")
        if found.returncode == 0:
            return Path(found.stdout.split("\n")[0]).resolve(), found.stdout.split("\n")[1]
    return Path(getattr(sys, "_base_executable", sys.executable)).resolve(), "{}.{}".format(*sys.version_info)


class Machine:
    def __init__(self, isolated: bool) -> None:
        self.isolated = isolated
        self.root = Path(tempfile.mkdtemp(prefix="sandbox-practice-")).resolve()
        (self.root / "fonts").mkdir()  # matplotlib's cache, which a real image has built already
        self._janitor = subprocess.Popen(
            ["/bin/sh", "-c", _JANITOR, "sh", self.root],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env={"PATH": SYSTEM_PATH},
            start_new_session=True,
        )
        self._processes: set[subprocess.Popen[bytes]] = set()
        self._pythons: dict[tuple[str, str], Python] = {}
        self._lock = threading.Lock()

    def shared_python(self, packages: str, interpreter: str = "") -> Python:
        with self._lock:
            if (packages, interpreter) not in self._pythons:
                self._pythons[packages, interpreter] = self.new_python(packages, interpreter)
            return self._pythons[packages, interpreter]

    def new_python(self, packages: str, interpreter: str = "", prefix: Path | None = None) -> Python:
        """`packages` is `none`, `all` of those at hand, or all `but IPython`. A `prefix` is made only once."""
        executable, version = _interpreter(interpreter)
        prefix = prefix or Path(tempfile.mkdtemp(dir=self.root))
        python = Python(prefix, prefix / "lib" / f"python{version}" / "site-packages")
        python.visible = [prefix, GUEST, executable, executable.parents[1] / "lib"]
        if (prefix / "bin").exists():
            return python
        python.packages.mkdir(parents=True)
        (prefix / "bin").mkdir()
        (prefix / "pyvenv.cfg").write_text(f"home = {executable.parent}\ninclude-system-site-packages = false\n")
        for name in ("python", "python3"):
            (prefix / "bin" / name).symlink_to(executable)
        if node := shutil.which("node"):
            (prefix / "bin" / "node").symlink_to(Path(node).resolve())
            python.visible.append(Path(node).resolve())
        if packages == "none":
            return python
        for folder in host_packages():
            python.visible.append(folder)
            for entry in folder.iterdir():
                hidden = entry.suffix == ".pth" or (packages != "all" and entry.name.startswith(_JUPYTER_ONLY))
                if not hidden and not os.path.lexists(python.packages / entry.name):
                    (python.packages / entry.name).symlink_to(entry)
        return python

    @contextlib.contextmanager
    def box(self) -> Iterator[Path]:
        """A fresh working directory, with a /tmp of its own beside it."""
        folder = Path(tempfile.mkdtemp(dir=self.root))
        for name in ("work", "tmp"):
            (folder / name).mkdir()
        try:
            yield folder / "work"
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def start(
        self,
        command: Sequence[str],
        work: Path,
        python: Python,
        limits: Limits,
        env: dict[str, str] | None = None,
        extra: Sequence[str] = (),
        **streams: Any,
    ) -> subprocess.Popen[bytes]:
        environment = {
            "PATH": f"{python.prefix}/bin:{SYSTEM_PATH}",
            "HOME": str(work),
            "LANG": "C.UTF-8",
            "MPLCONFIGDIR": str(self.root / "fonts"),
            "OPENBLAS_NUM_THREADS": "1",
            **{key: value for key, value in os.environ.items() if key.startswith("OPENBLAS_")},
        }
        # Memory is limited by `watch`, as it is used. Libraries reserve far more than they use.
        ulimits = f"ulimit -f {limits.file_bytes // 512}"
        if limits.cpu:
            ulimits += f"; ulimit -t {limits.cpu + 1}; ulimit -S -t {limits.cpu}"
        settings = [f"{key}={value}" for key, value in (env or {}).items()]  # these must not reach bubblewrap itself
        wrapped = ["/bin/sh", "-c", f'{ulimits}; exec "$@"', "sh", *(["env", *settings] if settings else []), *command]
        if self.isolated:
            writable = [word for path in (work, self.root / "fonts") for word in ("--bind", str(path), str(path))]
            view = [*_read_only(_SYSTEM), "--bind", str(work.parent / "tmp"), "/tmp", *_read_only(python.visible)]
            wrapped = [str(shutil.which("bwrap")), *view, *writable, *extra, *_ISOLATION, "--remount-ro", "/", *wrapped]
        process = subprocess.Popen(wrapped, cwd=work, env=environment, start_new_session=True, **streams)
        self._processes.add(process)
        return process

    def run(
        self,
        command: Sequence[str],
        work: Path,
        python: Python,
        limits: Limits,
        stdin: bytes = b"",
        env: dict[str, str] | None = None,
    ) -> Finished:
        with contextlib.ExitStack() as stack:
            given, out, err = (stack.enter_context(tempfile.TemporaryFile("a+b", dir=self.root)) for _ in range(3))
            given.write(stdin)
            given.seek(0)
            started = time.monotonic()
            process = self.start(
                command, work, python, limits, env, ["--die-with-parent"], stdin=given, stdout=out, stderr=err
            )
            code = self.watch(process, limits.memory, lambda: time.monotonic() > started + limits.wall)
            seconds = time.monotonic() - started
            code = 128 - code if code < 0 else code
            out.seek(0)
            err.seek(0)
            timed_out = seconds >= limits.wall or code == 128 + signal.SIGXCPU
            return Finished(code, out.read(50_000_000), err.read(50_000_000), timed_out, seconds)

    def watch(self, process: subprocess.Popen[bytes], memory: int, is_over: Callable[[], bool]) -> int:
        """Wait for `process`. Past `memory`, kill its largest descendant, as Linux would."""
        ended = threading.Event()

        def guard() -> None:
            while not ended.wait(0.15):
                if is_over():
                    _kill_tree(process)
                with contextlib.suppress(psutil.Error):
                    root = psutil.Process(process.pid)
                    sizes = {member: _private_bytes(member) for member in (root, *root.children(recursive=True))}
                    if sum(sizes.values()) > memory:  # a forked process shares its parent's pages: count them once
                        sizes = {member: min(most, _own_share(member)) for member, most in sizes.items()}
                    if sum(sizes.values()) > memory:
                        max(sizes, key=sizes.__getitem__).kill()

        threading.Thread(target=guard, daemon=True).start()
        try:
            return process.wait()
        finally:
            ended.set()
            self._processes.discard(process)
            with contextlib.suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)

    def close(self) -> None:
        for process in list(self._processes):
            _kill_tree(process)
        if self._janitor.poll() is None:
            self._janitor.communicate(b"\n")


def _private_bytes(process: psutil.Process) -> int:
    memory = process.memory_info()
    return int(memory.rss - getattr(memory, "shared", 0))


def _own_share(process: psutil.Process) -> int:
    try:
        memory = process.memory_full_info()
    except psutil.AccessDenied:
        return _private_bytes(process)
    return int(getattr(memory, "pss", memory.uss))


def _kill_tree(process: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(psutil.Error):
        root = psutil.Process(process.pid)
        for member in (*root.children(recursive=True), root):
            with contextlib.suppress(psutil.Error):
                member.kill()
