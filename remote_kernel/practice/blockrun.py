"""Practice BlockRun: sandboxes that keep their files and processes until they expire, with a local pip."""

import json
import math
import secrets
import subprocess
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from .chain import PlayChain
from .machine import GUEST, Limits, Machine, host_packages
from .service import Rejected, Reply, Request, Service, require

# The flat price, fee included, and the hourly rate
_RATES = {
    None: (0.011, 0.10),
    "T4": (0.051, 1.50),
    "L4": (0.081, 2.00),
    "A10G": (0.101, 2.50),
    "A100": (0.201, 4.00),
    "H100": (0.401, 8.00),
}
_PREFIX = "/api/v1/modal/sandbox/"


class _Sandbox:
    """One long-lived agent, which starts each command, so that what they leave running shares its walls."""

    def __init__(self, machine: Machine, config: dict[str, Any], wheels: Path | None) -> None:
        self.expires = time.time() + config["timeout"]
        self._answers: dict[str, Future[dict[str, Any]]] = {}
        self._lock = threading.Lock()
        self._started: Future[subprocess.Popen[bytes]] = Future()
        threading.Thread(target=self._live, args=(machine, config["memory"] << 20, wheels), daemon=True).start()
        self._agent = self._started.result(30)
        threading.Thread(target=self._listen, daemon=True).start()

    def _live(self, machine: Machine, memory: int, wheels: Path | None) -> None:
        python = machine.new_python("none")
        python.visible += [*host_packages(), *([wheels] if wheels else [])]
        (python.packages / "pip.py").symlink_to(GUEST / "local_pip.py")
        for name in ("pip", "pip3"):
            (python.prefix / "bin" / name).write_text('#!/bin/sh\nexec python -m pip "$@"\n')
            (python.prefix / "bin" / name).chmod(0o755)
        env = {"PRACTICE_PACKAGES": ":".join(map(str, host_packages())), "PRACTICE_WHEELS": str(wheels or "")}
        writable = ["--bind", str(python.packages), str(python.packages), "--die-with-parent"]
        command, pipe = ["python", "-P", str(GUEST / "agent.py")], subprocess.PIPE
        with machine.box() as work:
            agent = machine.start(command, work, python, Limits(0, memory), env, writable, stdin=pipe, stdout=pipe)
            self._started.set_result(agent)
            machine.watch(agent, memory, lambda: not self.is_running)
        self.expires = 0

    def _listen(self) -> None:
        assert self._agent.stdin and self._agent.stdout
        with self._agent.stdout as lines:
            for answer in map(json.loads, (line for line in lines if line.endswith(b"\n"))):
                self._answers.pop(answer.pop("id")).set_result(answer)
        with self._lock:
            self.expires = 0
            self._agent.stdin.close()
            for waiting in self._answers.values():
                waiting.set_result({})

    @property
    def is_running(self) -> bool:
        return time.time() < self.expires

    def execute(self, command: list[str], timeout: int) -> dict[str, Any]:
        """Empty if the sandbox ended first."""
        assert self._agent.stdin
        identity, answer = secrets.token_hex(8), Future[dict[str, Any]]()
        with self._lock:
            if not self.is_running:
                return {}
            self._answers[identity] = answer
            self._agent.stdin.write(json.dumps([identity, command, timeout]).encode() + b"\n")
            self._agent.stdin.flush()
        return answer.result()


class BlockRun(Service):
    def __init__(self, machine: Machine, chain: PlayChain) -> None:
        super().__init__(machine, chain)
        self.wheels: Path | None = None
        self.sandboxes: dict[str, _Sandbox] = {}
        self.created: list[dict[str, Any]] = []

    def expire(self) -> None:
        for sandbox in self.sandboxes.values():
            sandbox.expires = 0

    def accept(self, request: Request) -> tuple[int, Callable[[], Reply]]:
        action, body = request.path.removeprefix(_PREFIX), request.json()
        if action == "create":
            config = {"image": "python:3.11", "timeout": 300, "cpu": 1, "memory": 512, "gpu": None}
            require(
                body.keys() <= config.keys() and body.get("image", "python:3.11") == "python:3.11", "Invalid request"
            )
            config |= body
            return self._price(config), lambda: self._create(config)
        if action not in ("exec", "status", "terminate"):
            raise Rejected("Not Found", 404)
        require(isinstance(body.get("sandbox_id"), str), "Invalid request: sandbox_id")
        if action == "exec":
            command, timeout = body.get("command"), body.get("timeout", 60)
            require(isinstance(command, list) and 1 <= len(command) <= 32, "Invalid request: 32 strings at most")
            require(
                all(len(word.encode("utf-16-le")) <= 4000 for word in command or ()),
                "Invalid request: 2000 characters at most",
            )
            require(type(timeout) is int and 1 <= timeout <= 60, "Invalid request: timeout")
        return 2_000, lambda: self._act(action, body)

    def _price(self, config: dict[str, Any]) -> int:
        most_cpu, most_memory = (8, 32_768) if config["gpu"] else (1, 1024)
        require(config["gpu"] in _RATES and type(config["timeout"]) is int, "Invalid request")
        require(
            10 <= config["timeout"] <= 86_400 and config["cpu"] <= most_cpu and config["memory"] <= most_memory,
            "Invalid request",
        )
        flat, hourly = (round(rate * 1e6) for rate in _RATES[config["gpu"]])
        return flat if config["timeout"] <= 300 else math.ceil(hourly * config["timeout"] / 3600) + 1000

    def _create(self, config: dict[str, Any]) -> Reply:
        identity = f"sb-{secrets.token_hex(11)}"
        self.sandboxes[identity] = _Sandbox(self.machine, config, self.wheels)
        self.created.append(config)
        return Reply(200, {"sandbox_id": identity, "status": "running", "config": config})

    def _act(self, action: str, body: dict[str, Any]) -> Reply:
        identity = {"sandbox_id": body["sandbox_id"]}
        sandbox = self.sandboxes.get(body["sandbox_id"])
        if not sandbox or (action == "exec" and not sandbox.is_running):
            return Reply(400, {"error": "Bad Request", "details": {"error": "Sandbox not found"}})
        if action == "exec":
            answer = sandbox.execute(body["command"], body.get("timeout", 60))
            return Reply(200, identity | answer) if answer else Reply(502, {"error": "Sandbox service error"})
        if action == "terminate":
            sandbox.expires = 0
        return Reply(200, identity | {"status": "running" if sandbox.is_running else "terminated"})
