"""BlockRun, its paywall and its sandboxes, in memory and on a simulated clock. It keeps the truth, to judge by.

A cell is a comment that says what it does. The simulated interpreter has three variables: `log`, to which each
cell adds its name; `big`, which takes several calls to send; and `g`, which cannot be saved.
"""

import ast
import base64
import json
import marshal
import random
import threading
import zlib
from dataclasses import dataclass, field
from datetime import UTC, datetime
from email.utils import formatdate

import httpx

from remote_kernel.practice.chain import TOKEN, PlayChain
from remote_kernel.practice.service import encoded
from remote_kernel.wire import alphabets, envelope, frames

BIG = random.Random(0).randbytes(300_000)
REFUSALS = {
    "HTML 404": (404, b"<html><title>Not Found</title></html>"),
    "route 404": (404, {"message": "Route POST:/api/v1/modal/sandbox/exec not found"}),
    "bare 400": (400, {"error": "Bad Request"}),
    "other 422": (422, {"error": "Bad Request", "details": {"detail": "unknown field: region"}}),
    "403": (403, b"blocked"),
    "500": (500, {"error": "internal"}),
    "502": (502, {"error": "Sandbox service error"}),
    "503": (503, {"error": "paused"}),
    "429": (429, {}),
    "unfunded": (402, {"code": "PAYMENT_UNFUNDED"}),
}
BEFORE = (*REFUSALS, "unreachable", "hang up before", "late start", "sandbox dies", "interpreter dies")
AFTER = ("hang up after", "502 after", "400 after", "garbage", "no receipt", "unsettled", "late reply", "time-out")
MEANWHILE = ("interrupt", "laptop sleeps", "clock jumps", "disk fills", "dies in the call")
FAULTS = BEFORE + AFTER + MEANWHILE
DEAD = (
    (400, {"error": "Bad Request", "details": {"error": "Sandbox not found"}}),
    (502, {"error": "Sandbox service error"}),
    (404, {"error": "Bad Request"}),
)


class Time:
    def __init__(self):
        self.true, self.skew, self.slept = 1_800_000_000.0, 0.0, 0.0

    def wall(self):
        return self.true + self.skew

    def monotonic(self):
        return self.true - self.slept - 1_799_000_000

    def wait(self, seconds):
        self.true += seconds

    def sleep_laptop(self, seconds):
        self.true += seconds
        self.slept += seconds


@dataclass
class Supervisor:
    closed: int = 0
    sequence: int = 0
    names: dict | None = None  # the interpreter's; None when there is none
    waiting: list = field(default_factory=list)
    events: list = field(default_factory=list)
    changes: dict = field(default_factory=dict)
    started: float = 0
    keeps: bool = True
    replies: dict = field(default_factory=dict)


@dataclass
class Box:
    gpu: str
    ends: float
    is_known: bool = False  # its id reached the client
    store: bytearray = field(default_factory=bytearray)
    supervisors: dict = field(default_factory=dict)
    closed: dict = field(default_factory=dict)


class Gateway:
    def __init__(self, chance, time, judge):
        self.chance, self.time, self.judge = chance, time, judge
        self.pace, self.boot = chance.choice([0.05, 1, 2.4]), chance.choice([0, 5, 15])
        self.has_date, self.has_node = chance.random() < 0.7, chance.random() < 0.7
        self.has_created_at = chance.random() < 0.5
        self.stdout_limit = chance.choice([10**9, 10**9, 50_000])
        self.price = chance.choice([2_000, 2_000, 3_000])
        self.dead_reply = chance.choice(DEAD)
        self.chain = PlayChain()
        self.chain.now = lambda: int(time.true)
        self.usable = 0
        self.boxes, self.faults, self.authorizations = {}, [], []
        self.released, self._lock = threading.Event(), threading.Lock()

    def living(self):
        return [box for box in self.boxes.values() if box.ends > self.time.true]

    def handle(self, request):
        with self._lock:
            has_payment = "payment-signature" in request.headers
            fault = self.faults.pop(0) if has_payment and self.faults else None
            status, body, headers = self._answer(request, fault)
            if self.has_date:
                headers["Date"] = formatdate(self.time.true, usegmt=True)
        if fault == "interrupt":  # the reply comes after the client has stopped waiting
            self.judge.turn.cancel()
            assert self.released.wait(60)
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        return httpx.Response(status, headers=headers, stream=httpx.ByteStream(content))

    def _answer(self, request, fault):
        body, action = json.loads(request.read()), request.url.path.rpartition("/")[2]
        if "jsonrpc" in body:
            if not self.has_node:
                raise httpx.ConnectError("no node")
            return 200, {"result": self.chain.answer(body["method"], body["params"])}, {}
        if fault == "unreachable":
            raise httpx.ConnectError("no route")
        if "payment-signature" not in request.headers:
            return self._challenge(action, body)
        payment = json.loads(base64.b64decode(request.headers["payment-signature"]))["payload"]["authorization"]
        self.authorizations.append(payment)
        self.judge.authorized(payment)
        self.time.wait(self.pace / 2)
        if fault in REFUSALS:
            return *REFUSALS[fault], {}
        if fault == "hang up before":
            raise httpx.ReadError("reset")
        if self.chain.objection(payment):
            return 402, {"code": "PAYMENT_UNFUNDED"}, {}
        self._strike(fault)
        status, answer = getattr(self, f"_{action}")(body, fault)
        self.time.wait(self.pace / 2)
        if status >= 400:
            return status, answer, {}
        return self._settle(payment, answer, fault)

    def _challenge(self, action, body):
        price = self.price
        if action == "create":
            flat, hourly = (51_000, 1_500_000) if body.get("gpu") else (11_000, 100_000)
            price = flat if body["timeout"] <= 300 else -(-hourly * body["timeout"] // 3600) + 1000
        offer = {"scheme": "exact", "network": "eip155:8453", "asset": TOKEN, "payTo": "0x" + "1" * 40}
        offer |= {"amount": str(price), "maxTimeoutSeconds": 300}
        return 402, {}, {"PAYMENT-REQUIRED": encoded({"x402Version": 2, "accepts": [offer]})}

    def _strike(self, fault):
        for box in self.living():
            if fault == "sandbox dies":
                box.ends = self.time.true
            for supervisor in box.supervisors.values() if fault == "interpreter dies" else ():
                self._advance(supervisor)
                if supervisor.waiting:
                    supervisor.events.append({"kind": "end", "status": "died", "exit_code": -9})
                supervisor.names, supervisor.waiting = None, []
        if fault == "disk fills":
            self.judge.fill_disk()

    def _settle(self, payment, answer, fault):
        if fault in ("502 after", "400 after", "unsettled"):
            failure = (402, {"error": "Payment settlement failed"})
            return *{"502 after": REFUSALS["502"], "400 after": REFUSALS["bare 400"]}.get(fault, failure), {}
        transfer = self.chain.settle(payment)
        if fault == "laptop sleeps":
            self.time.sleep_laptop(self.chance.choice([30, 720, 2000]))
        if fault == "clock jumps":
            self.time.skew = self.chance.choice([-100, 0, 720])
        if fault == "time-out":
            self.time.wait(60)
            raise httpx.ReadTimeout("slow")
        if fault == "hang up after" or (fault == "laptop sleeps" and self.chance.random() < 0.5):
            raise httpx.ReadError("reset")
        receipt = {"PAYMENT-RESPONSE": encoded({"success": True, "transaction": transfer.transaction})}
        if fault == "garbage":
            return 200, b"<html>Welcome</html>", receipt
        if "created_at" in answer:
            self.boxes[answer["sandbox_id"]].is_known = True
        return 200, answer, {} if fault == "no receipt" else receipt

    def _create(self, body, fault):
        self.judge.creating(body.get("gpu", ""))
        self.time.wait(self.boot)
        identity, now = f"sb-{len(self.boxes)}", self.time.true
        self.boxes[identity] = Box(body.get("gpu", ""), now + body["timeout"])
        created_at = datetime.fromtimestamp(now, UTC).isoformat() if self.has_created_at else None
        return 200, {"sandbox_id": identity, "created_at": created_at}

    def _status(self, body, fault):
        return 200, {"status": "running" if self.boxes[body["sandbox_id"]].ends > self.time.true else "terminated"}

    def _exec(self, body, fault):
        box = self.boxes[body["sandbox_id"]]
        if box.ends <= self.time.true:
            return self.dead_reply
        stdout = "" if fault == "late start" else self._relay(box, body["command"])
        if fault == "dies in the call":
            box.ends = self.time.true
        if box.ends <= self.time.true:
            return DEAD[1]
        if fault in ("late start", "late reply"):
            self.time.wait(30)
            return 200, {"stdout": "", "returncode": -1}
        return 200, {"stdout": stdout[: self.stdout_limit], "returncode": 0}

    def _relay(self, box, command):
        lines = dict(line.split("=", 1) for line in command[1][2:].split("\n") if line.startswith(("STORE,", "D,")))
        if "STORE,OFFSET,SIZE,CRC" in lines:
            _, offset, size, _ = ast.literal_eval(lines["STORE,OFFSET,SIZE,CRC"])
            box.store.extend(bytes(max(0, offset - len(box.store))))
            box.store[offset : offset + size] = _decoded(command[2:], size)
        if "D,SEQUENCE,ASK" not in lines:
            return ""
        folder, sequence, question = ast.literal_eval(lines["D,SEQUENCE,ASK"])
        start = "Popen" in command[1]
        asked = json.loads(question)
        verb, marker, wait, usable = (asked[key] for key in ("verb", "marker", "wait", "usable"))
        if folder not in box.supervisors and not start:
            box.closed[folder] = int(sequence)
            return envelope.RESIDENT_ABSENT
        supervisor = box.supervisors.setdefault(folder, Supervisor(box.closed.get(folder, 0)))
        first, crc, position, length = (asked[key] for key in ("first_event", "cargo_crc", "position", "length"))
        if verb != "more":
            offset, size = asked["cargo"]
            spans = marshal.loads(box.store[offset : offset + size]) if verb == "run" else []
            cargo = b"".join(box.store[offset : offset + size] for offset, size in spans)
            assert zlib.crc32(cargo) == crc
            self.usable = float(usable)
            reply = self._ask(box, supervisor, verb, int(sequence), float(wait), first, cargo)
            supervisor.replies[marker] = frames.encode(reply)
        reply = supervisor.replies[marker]
        return frames.frame(len(reply).to_bytes(4) + reply[position : position + length], marker).decode()

    def _ask(self, box, supervisor, verb, sequence, wait, first, cargo):
        is_new, supervisor.closed = sequence > supervisor.closed, max(sequence, supervisor.closed)
        self._advance(supervisor)
        if verb == "run" and is_new:
            request, blobs = frames.open_cargo(cargo)
            if not request["restart"] and supervisor.names is None:
                return {"refusal": "interpreter died"}
            for cell in request["cells"]:
                cell["seconds"] = min(cell["seconds"], self.usable)
            self._begin(box, supervisor, sequence, request, blobs)
        if sequence != supervisor.sequence:
            return {"refusal": "unknown run" if is_new else "forgotten run"}
        if verb == "stop" and supervisor.waiting:
            self._end(supervisor, "interrupt")
        deadline = min(self.time.true + wait, box.ends)
        while supervisor.waiting and self.time.true < deadline:
            self.time.true = min(deadline, self._due(supervisor))
            self._advance(supervisor)
        events = supervisor.events[first:]
        changes = supervisor.changes if any(event["kind"] == "end" for event in events) else {}
        is_alive = supervisor.names is not None and (supervisor.keeps or bool(supervisor.waiting))
        return {"events": events, "changes": changes, "running": bool(supervisor.waiting), "alive": is_alive}

    def _begin(self, box, supervisor, sequence, request, blobs):
        assert not supervisor.waiting or request["restart"], "a run was sent on top of another"
        if request["keep"]:
            self.judge.session_runs_in(box, supervisor, request["restart"])
        if request["restart"]:
            supervisor.names = {"log": []}
        for name, (group, _) in (request["state"] or {"names": {}})["names"].items():
            if name == "log":
                supervisor.names["log"] = group  # until its blob comes
        if isinstance(supervisor.names["log"], str) and supervisor.names["log"] in blobs:
            supervisor.names["log"] = json.loads(blobs[supervisor.names["log"]])
        supervisor.sequence, supervisor.events, supervisor.changes = sequence, [], {}
        supervisor.waiting, supervisor.started, supervisor.keeps = request["cells"], self.time.true, request["keep"]
        self._start_cell(supervisor)

    def _start_cell(self, supervisor):
        script = _script(supervisor.waiting[0])
        if script:
            self.judge.started(script["name"])

    def _due(self, supervisor):
        cell = supervisor.waiting[0]
        return supervisor.started + min(_script(cell).get("seconds", 0), cell["seconds"])

    def _advance(self, supervisor):
        while supervisor.waiting and self._due(supervisor) <= self.time.true:
            cell = supervisor.waiting[0]
            self._end(supervisor, "timeout" if _script(cell).get("seconds", 0) > cell["seconds"] else None)

    def _end(self, supervisor, stopped):
        """A cell's effects are its first act, so a stopped one has them too."""
        due, cell = self._due(supervisor), supervisor.waiting.pop(0)
        script, names = _script(cell), supervisor.names
        changes = {part: supervisor.changes.setdefault(part, {}) for part in ("names", "lost", "groups")}

        def save(name, blob):
            group = f"{name}{zlib.crc32(blob)}"
            changes["names"][name], changes["groups"][group] = [group, 0], {"blob": blob, "size": len(blob)}

        if script:
            names["log"] = [*names["log"], script["name"]]
            save("log", json.dumps(names["log"]).encode())
            supervisor.events.append({"kind": "stream", "stream": "stdout", "text": json.dumps(names["log"])})
        if script.get("does") == "make big":
            save("big", BIG)
        if script.get("does") == "make g":
            names["g"], changes["names"]["g"] = True, None
            changes["lost"]["g"] = {"reason": "unsaveable", "detail": "it is live", "cell": cell["number"]}
        if script.get("does") == "delete g" and names.pop("g", None):
            changes["names"]["g"] = None
            changes["lost"].pop("g", None)
        seconds = min(due, self.time.true) - supervisor.started
        status = "error" if stopped else "ok"
        supervisor.events.append({"kind": "end", "status": status, "stopped": stopped, "seconds": seconds})
        if stopped or seconds > 5:
            supervisor.waiting = []
        supervisor.started = due
        if supervisor.waiting:
            self._start_cell(supervisor)


def _script(cell):
    return json.loads(cell["source"].partition("#")[2] or "{}")


def _decoded(strings, size, known={}):  # noqa: B006  Most strings come again, and base85 is slow.
    if strings and not strings[0].isascii():
        scope = {"T": "".join(strings).encode(), "SIZE": size}
        exec(alphabets.DENSE.decoder, scope)
        return scope["B"]
    if len(known) > 5000:
        known.clear()
    for text in strings:
        if text not in known:
            known[text] = base64.b85decode(text)
    return b"".join(known[text] for text in strings)
