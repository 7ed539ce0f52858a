"""Practice execbox: Judge0 with its stock limits, for each language whose toolchain is installed."""

import os
import re
import shutil
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from .chain import PlayChain
from .machine import SYSTEM_PATH, Limits, Machine
from .service import Rejected, Reply, Request, Service, require

# id: name, file, compile command, run command
_LANGUAGES = {
    71: ("Python (3.8.1)", "script.py", "", "python3 script.py"),
    46: ("Bash (5.0.0)", "script.sh", "", "bash script.sh"),
    50: ("C (GCC 9.2.0)", "main.c", "gcc main.c {}", "./a.out"),
    54: ("C++ (GCC 9.2.0)", "main.cpp", "g++ main.cpp {}", "./a.out"),
    60: ("Go (1.13.5)", "main.go", "go build {} main.go", "./main"),
    63: ("JavaScript (Node.js 12.14.0)", "script.js", "", "node script.js"),
    72: ("Ruby (2.7.0)", "script.rb", "", "ruby script.rb"),
    73: ("Rust (1.40.0)", "main.rs", "rustc {} main.rs", "./main"),
    74: ("TypeScript (3.7.4)", "script.ts", "tsc {} script.ts", "node script.js"),
    80: ("R (4.0.0)", "script.r", "", "Rscript script.r"),
    85: ("Perl (5.28.1)", "script.pl", "", "perl script.pl"),
}
_STATUSES = {3: "Accepted", 5: "Time Limit Exceeded", 6: "Compilation Error", 11: "Runtime Error (NZEC)"}
_RUN = Limits(wall=10, memory=128_000_000, cpu=5, file_bytes=1 << 20)
_COMPILE = Limits(wall=20, memory=512_000_000, cpu=15)


def _is_installed(identity: int) -> bool:
    program = (_LANGUAGES[identity][2] or _LANGUAGES[identity][3]).split()[0]
    return program == "python3" or bool(shutil.which(program, path=None if program == "node" else SYSTEM_PATH))


class Execbox(Service):
    def __init__(self, machine: Machine, chain: PlayChain) -> None:
        super().__init__(machine, chain)
        self._workers = threading.Semaphore(os.cpu_count() or 2)
        self._lock = threading.Lock()
        self.queued = self.longest_queue = 0

    def get(self, path: str) -> Reply:
        if path != "/languages":
            return super().get(path)
        return Reply(200, [{"id": key, "name": entry[0]} for key, entry in _LANGUAGES.items() if _is_installed(key)])

    def accept(self, request: Request) -> tuple[int, Callable[[], Reply]]:
        if request.path != "/batch":
            raise Rejected("not found", 404)
        submissions: Any = request.json().get("submissions")
        require(isinstance(submissions, list) and 1 <= len(submissions) <= 20, "submissions must hold 1 to 20 items")
        for item in submissions:
            require(isinstance(item.get("source_code"), str) and len(item["source_code"]) <= 100_000, "bad source_code")
            require(type(item.get("language_id")) is int, "language_id must be a number")
        return 1_500, lambda: self._batch(submissions)

    def _batch(self, submissions: list[dict[str, Any]]) -> Reply:
        with self._lock:
            if self.queued + len(submissions) > 100:
                return Reply(503, {"error": "queue is full"})
            self.queued += len(submissions)
            self.longest_queue = max(self.longest_queue, self.queued)
        try:
            with ThreadPoolExecutor(len(submissions)) as pool:
                return Reply(200, list(pool.map(self._judge, submissions)))
        except UnicodeDecodeError:
            return Reply(400, {"error": "some attributes cannot be converted to UTF-8, use base64_encoded=true"})
        finally:
            with self._lock:
                self.queued -= len(submissions)

    def _judge(self, item: dict[str, Any]) -> dict[str, Any]:
        if item["language_id"] not in _LANGUAGES or not _is_installed(item["language_id"]):
            return {}
        name, file, build, command = _LANGUAGES[item["language_id"]]
        options, arguments = (
            re.sub("[$&;<>|`]", "", item.get(key, ""))[:512] for key in ("compiler_options", "command_line_arguments")
        )
        answer: dict[str, Any] = {"stdout": None, "stderr": None, "language": {"id": item["language_id"], "name": name}}
        python = self.machine.shared_python("none", "python3.8")
        with self._workers, self.machine.box() as work:
            (work / file).write_text(item["source_code"], encoding="utf-8")
            if build:
                built = self.machine.run(["sh", "-c", build.format(options)], work, python, _COMPILE)
                answer["compile_output"] = (built.stdout + built.stderr).decode() or None
                if built.code:
                    return answer | {"exit_code": None, "time": None, "status": {"id": 6, "description": _STATUSES[6]}}
            run = ["sh", "-c", f"exec {command} {arguments}"] if arguments else command.split()
            done = self.machine.run(run, work, python, _RUN, item.get("stdin", "").encode())
        status = 11 if done.code else 3  # under Judge0's bash, a signal is an exit code
        if done.timed_out:
            status = 5
        return answer | {
            "stdout": done.stdout.decode() or None,
            "stderr": done.stderr.decode() or None,
            "exit_code": done.code if status == 11 else 0,
            "time": f"{done.seconds:.3f}",
            "status": {"id": status, "description": _STATUSES[status]},
        }
