"""Practice Sandboxd: a shell command, paid for before it runs, with the packages at hand but no IPython."""

import base64
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .machine import Limits
from .service import Rejected, Reply, Request, Service, require

_MB = 1_000_000


def is_relative(path: object) -> bool:
    return isinstance(path, str) and not {"", ".", ".."} & set(path.split("/"))


def put(work: Path, path: str, content: bytes) -> None:
    (work / path).parent.mkdir(parents=True, exist_ok=True)
    (work / path).write_bytes(content)


def is_own_file(work: Path, path: str) -> bool:
    """The server reads it from outside the sandbox, so it may follow no link."""
    return (work / path).resolve() == work / path and (work / path).is_file()


class Sandboxd(Service):
    settles_first = True
    has_python = True

    def accept(self, request: Request) -> tuple[int, Callable[[], Reply]]:
        if request.path != "/v1/execute-command":
            raise Rejected("not found", 404)
        body: dict[str, Any] = {"files": {}, "outputs": [], "env": {}, "timeout": 60} | request.json()
        sizes = [len(text.encode()) for text in body["files"].values()]
        require(isinstance(body.get("command"), str) and len(body["command"].encode()) <= 64_000, "bad command")
        require(type(body["timeout"]) is int and 1 <= body["timeout"] <= 120, "timeout is out of range")
        require(len(sizes) <= 50 and max(sizes, default=0) <= _MB and sum(sizes) <= 4 * _MB, "files are too large")
        require(len(body["outputs"]) <= 20 and all(map(is_relative, [*body["files"], *body["outputs"]])), "bad paths")
        require(all(re.fullmatch("[A-Za-z_][A-Za-z0-9_]*", key) for key in body["env"]), "bad env key")
        return 2_000, lambda: Reply(200, self._run(body))

    def _run(self, body: dict[str, Any]) -> dict[str, Any]:
        answer: dict[str, Any] = {"outputFiles": {}, "tooLargeOutputs": [], "missingOutputs": []}
        env = body["env"] | ({} if self.has_python else {"PATH": "/nowhere"})
        with self.machine.box() as work:
            for path, text in body["files"].items():
                put(work, path, text.encode())
            python = self.machine.shared_python("but IPython")
            limits = Limits(body["timeout"], 1000 * _MB)
            done = self.machine.run(["/bin/sh", "-c", body["command"]], work, python, limits, env=env)
            for path in body["outputs"]:
                if not is_own_file(work, path):
                    answer["missingOutputs"].append(path)
                elif (work / path).stat().st_size > _MB:
                    answer["tooLargeOutputs"].append(path)
                else:
                    answer["outputFiles"][path] = base64.b64encode((work / path).read_bytes()).decode()
        streams = {"stdout": done.stdout.decode(errors="replace"), "stderr": done.stderr.decode(errors="replace")}
        return answer | streams | {"exitCode": 124 if done.timed_out else done.code}
