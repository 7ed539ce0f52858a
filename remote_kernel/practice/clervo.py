"""Practice Clervo: quotes bound to an idempotency key, two price classes, and free replay."""

import base64
import hashlib
import re
import secrets
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .chain import PlayChain
from .machine import Limits, Machine
from .sandboxd import is_own_file, is_relative, put
from .service import Rejected, Reply, Request, Service

# The most in the short class, and the most at all, which is also the default
_LIMITS = {
    "cpuMillis": (5_000, 30_000),
    "wallTimeMs": (10_000, 60_000),
    "memoryBytes": (256 << 20, 512 << 20),
    "processes": (16, 64),
    "diskBytes": (64 << 20, 1 << 30),
    "outputBytes": (1 << 16, 1 << 20),
    "artifactBytes": (1 << 20, 1 << 20),
}
_FIELDS = {"command", "runtime", "code", "args", "files", "artifactPaths", "stdinBase64", "limits"}
_KEPT_OPERATIONS = 200


@dataclass
class _Operation:
    request_hash: str
    offer: dict[str, Any]
    started: float = 0
    spoiled: bool = False
    result: dict[str, Any] | None = None


def _problem(code: str, status: int = 400) -> Rejected:
    return Rejected(code, status, code=code, retryable=status >= 500)


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


class Clervo(Service):
    window = 60

    def __init__(self, machine: Machine, chain: PlayChain) -> None:
        super().__init__(machine, chain)
        self._operations: dict[str, _Operation] = {}
        self._running = threading.Lock()

    def accept(self, request: Request) -> tuple[int, Callable[[], Reply]]:
        if request.path != "/v1/sandbox/execute" or len(request.body) > 1_500_000:
            raise _problem("invalid_request", 400 if len(request.body) <= 1_500_000 else 413)
        body = request.json()
        if body.keys() - _FIELDS:
            raise _problem("sandbox_request_additional_property")
        inline = {"python": ["python3", "-c"], "node": ["node", "-e"]}.get(body.get("runtime", ""), [])
        command = body.get("command") or [*inline, body.get("code", ""), *body.get("args", [])]
        if ("command" in body) == bool(inline) or len(command) > 32 or not all(command):
            raise _problem("sandbox_command_invalid")
        if re.search("[\x00-\x1f\x7f]", "".join(command)) or ("command" in body and max(map(len, command)) > 4096):
            raise _problem("sandbox_command_invalid")
        files = {file["path"]: base64.b64decode(file["contentBase64"], validate=True) for file in body.get("files", [])}
        wanted = [artifact["path"] for artifact in body.get("artifactPaths", [])]
        if not all(is_relative(path) and re.fullmatch(r"[A-Za-z0-9._ /-]{1,256}", path) for path in [*files, *wanted]):
            raise _problem("sandbox_path_invalid")
        stdin = base64.b64decode(body.get("stdinBase64", ""), validate=True)
        if sum(map(len, [stdin, *files.values(), *(word.encode() for word in command)])) > 1 << 20:
            raise _problem("sandbox_request_input_too_large", 503)
        limits = {name: body.get("limits", {}).get(name, most) for name, (_, most) in _LIMITS.items()}
        if any(not 1 <= limits[name] <= most for name, (_, most) in _LIMITS.items()):
            raise _problem("internal_error", 503)
        is_short = all(limits[name] <= short for name, (short, _) in _LIMITS.items())
        return 10_000 if is_short else 60_000, lambda: self._run(command, files, wanted, stdin, limits)

    def post(self, request: Request) -> Reply:
        price, work = self.accept(request)
        key = request.headers.get("idempotency-key", "")
        digest = hashlib.sha256(request.body).hexdigest()
        if not key and not self.payment(request):
            return self.challenge(request, self.offer(request, 10_000), "a sample that cannot be paid")
        if not re.fullmatch("[A-Za-z0-9][A-Za-z0-9._:-]{7,127}", key):
            raise _problem("invalid_idempotency_key")
        offer = self.offer(request, price)
        offer["extra"]["clervo"] = {"quoteId": f"quote_{secrets.token_hex(8)}", "requestHash": f"sha256:{digest}"}
        operation = self._operations.setdefault(key, _Operation(digest, offer))
        for old in list(self._operations)[:-_KEPT_OPERATIONS]:
            del self._operations[old]
        if operation.request_hash != digest:
            raise _problem("idempotency_conflict", 409)
        if operation.result and not operation.spoiled:
            return Reply(200, operation.result | {"replayed": True}, {"Idempotency-Replayed": "true"})
        if operation.started:
            operation.spoiled = operation.spoiled or time.monotonic() - operation.started > 30
            raise (
                _problem("execution_unknown", 503) if operation.spoiled else _problem("idempotency_in_progress", 409)
            )
        if not self.payment(request):
            return self.challenge(request, operation.offer, "Payment required")
        if self.objection(request, operation.offer):
            raise _problem("internal_error", 503)
        if not self._running.acquire(blocking=False):
            raise _problem("sandbox_overloaded", 503)
        try:
            operation.started = time.monotonic()
            self.runs = self.runs + 1
            reply = work()
        finally:
            self._running.release()
        transfer = None if operation.spoiled else self.chain.settle(self.authorization(request))
        if not transfer:
            operation.spoiled = True
            raise _problem("settlement_unknown", 503)
        operation.result = reply.body
        return Reply(200, reply.body, self.receipt(transfer.transaction))

    def _run(
        self, command: list[str], files: dict[str, bytes], wanted: list[str], stdin: bytes, limits: dict[str, int]
    ) -> Reply:
        bounds = Limits(
            limits["wallTimeMs"] / 1000, limits["memoryBytes"], -(-limits["cpuMillis"] // 1000), limits["diskBytes"]
        )
        with self.machine.box() as work:
            for path, content in files.items():
                put(work, path, content)
            done = self.machine.run(command, work, self.machine.shared_python("none", "python3.12"), bounds, stdin)
            artifacts = {path: (work / path).read_bytes() for path in wanted if is_own_file(work, path)}
        too_much = len(done.stdout + done.stderr) > limits["outputBytes"]
        too_large = sum(map(len, artifacts.values())) > limits["artifactBytes"] or not all(artifacts.values())
        killed = done.timed_out or too_much or too_large
        output = {
            "kind": "execution",
            "exitCode": 137 if killed else done.code,
            "stdoutBase64": _base64(done.stdout[: limits["outputBytes"] // 2] if too_much else done.stdout),
            "stderrBase64": _base64(b"" if too_much else done.stderr),
            "artifacts": [
                {"filename": path.rpartition("/")[2], "bytes": len(content), "contentBase64": _base64(content)}
                for path, content in ({} if killed else artifacts).items()
            ],
        }
        receipt = {"settlement": {"status": "settled"}}
        return Reply(200, {"state": "RECEIPTED", "replayed": False, "result": {"output": output}, "receipt": receipt})
