"""Practice PayWeave: an IPython cell, or a Node script, paid for before it runs. It speaks x402 v1."""

import json
from collections.abc import Callable
from typing import Any

from .machine import GUEST, Limits
from .service import Rejected, Reply, Request, Service, require

_COMMANDS = {
    "python": ["python", "-P", str(GUEST / "cell_executor.py")],
    "javascript": ["node", "--print", "-"],
    "typescript": ["node", "--no-warnings", "--experimental-strip-types", "--input-type=module-typescript", "-"],
}


class PayWeave(Service):
    version = 1
    settles_first = True

    def accept(self, request: Request) -> tuple[int, Callable[[], Reply]]:
        if request.path != "/run":
            raise Rejected("not found", 404)
        body = {"language": "python", "timeout_ms": 30_000, "env": {}} | request.json()
        require(isinstance(body.get("code"), str), "code is required")
        require(body["language"] in _COMMANDS, "unknown interpreter")
        require(type(body["timeout_ms"]) is int and 1000 <= body["timeout_ms"] <= 60_000, "timeout_ms is out of range")
        return 10_000, lambda: Reply(200, self._run(body))

    def _run(self, body: dict[str, Any]) -> dict[str, Any]:
        limits = Limits(body["timeout_ms"] / 1000, 1_000_000_000)
        python = self.machine.shared_python("all")
        with self.machine.box() as work:
            done = self.machine.run(
                _COMMANDS[body["language"]], work, python, limits, body["code"].encode(), body["env"]
            )
        stdout, stderr = (stream.decode(errors="replace") for stream in (done.stdout, done.stderr))
        answer: dict[str, Any] = {"stdout": stdout, "stderr": stderr, "results": [], "error": None}
        if body["language"] == "python" or done.timed_out:
            try:
                answer = json.loads(stdout if not done.timed_out else "")
            except ValueError:  # the real reader would wait for valid JSON until its time ran out
                error = {"name": "TimeoutError", "message": "Execution timed out", "traceback": []}
                answer |= {"stdout": "", "stderr": "", "error": error}
        elif done.code:
            line = next((line for line in stderr.splitlines() if "Error: " in line), f"Error: {stderr.strip()}")
            if "bad option" in stderr:
                line = "Error: practice runs TypeScript only with Node 22.6 or later"
            name, _, message = line.partition(": ")
            answer |= {"stderr": "", "error": {"name": name, "message": message, "traceback": [line]}}
        elif body["language"] == "javascript":
            printed, newline, value = stdout[:-1].rpartition("\n")
            answer |= {"stdout": printed + newline, "results": [] if value == "undefined" else [{"text": value}]}
        logs = {name: [answer[name]] if answer[name] else [] for name in ("stdout", "stderr")}
        outcome = {"success": not answer["error"], "results": answer["results"], "error": answer["error"]}
        return {"language": body["language"], "logs": logs, **outcome}
