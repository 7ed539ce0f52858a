"""Entry point on a provider that keeps processes: a supervisor that answers one question a call.

A question is `VERB SEQUENCE MARKER WAIT USABLE FIRST_EVENT CARGO_BYTES CARGO_CRC POSITION LENGTH`, where USABLE
is the seconds that the sandbox has left for cells. Each run has a sequence number and starts at most once. Its
events are kept until the next run, so a lost reply can be asked for again. A reply is framed as its whole length,
in four bytes, and then at most LENGTH of its bytes from POSITION on; the verb `more` asks for a further part of
the reply to MARKER.
"""

from __future__ import annotations

import gc
import os
import socket
import time
import zlib
from typing import Any

from . import wire
from .process import fork_worker
from .supervisor import SHARING_SECONDS, Supervisor


class Resident(Supervisor):
    def __init__(self) -> None:
        super().__init__()
        self.listener = socket.socket(fileno=os.dup(0))
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        self.callers: list[tuple[socket.socket, str, float, int, int]] = []
        self.replies: dict[str, bytes] = {}  # the latest, by marker
        self.sequence = 0  # of the run in hand
        self.closed_to = 0  # a run up to this number that arrives late is refused
        if os.path.exists("closed"):  # by an earlier supervisor, or by a relay that found none
            with open("closed") as file:
                self.closed_to = int(file.read() or 0)
        self.expires = time.monotonic() + 60

    def serve(self) -> None:
        while time.monotonic() < self.expires:
            if self.watch([self.listener]):
                self._answer(self.listener.accept()[0])
            for caller in self.callers[:]:
                connection, marker, deadline, first_event, length = caller
                if not self.running or time.monotonic() > deadline:
                    self.callers.remove(caller)
                    self._respond(connection, marker, self.reply(first_event), 0, length)
            if self.sequence and not self.running and not self.request["keep"]:
                self.kill()
        self.kill()
        if self.sequence and not self.request["keep"]:  # a session's folder may be its next resident's by now
            wire.remove_tree(wire.work_folder(self.request["token"]))
        wire.remove_tree(os.getcwd())

    def _respond(self, connection: socket.socket, marker: str, body: bytes, position: int, length: int) -> None:
        self.replies = dict(list(self.replies.items())[-1:], **{marker: body})  # a poll and a stop can cross
        part = len(body).to_bytes(4, "big") + body[position : position + length]
        with connection:
            try:
                connection.sendall(wire.frame(part, marker))
            except OSError:  # the caller's `exec` was ended; it will ask again
                pass

    def _answer(self, connection: socket.socket) -> None:
        verb, *words = connection.makefile().readline().split() or [""]
        if verb == "quit":
            self.expires = 0
        if verb in ("quit", ""):  # the latter's `exec` was ended before it spoke
            return connection.close()
        number, marker, seconds, usable, *numbers = words
        first_event, size, crc, position, length = map(int, numbers)
        if verb == "more":
            return self._respond(connection, marker, self.replies.get(marker, b""), position, length)
        sequence, is_new = int(number), int(number) > self.closed_to
        if is_new:
            self.closed_to = sequence
            with open("closed", "w") as file:
                file.write(number)
        self.callers.append((connection, marker, time.monotonic() + float(seconds), first_event, length))
        refusal = "unknown run" if is_new else "forgotten run"
        if verb == "run" and is_new:
            refusal = self._run(sequence, size, crc, float(usable))
        if sequence != self.sequence:
            self.callers.pop()
            self._respond(connection, marker, wire.encode({"refusal": refusal}), 0, length)
        elif verb == "stop":
            self.stop("interrupt")
        return None

    def _run(self, sequence: int, size: int, crc: int, usable: float) -> str:
        with open("cargo", "rb") as file:
            cargo = file.read(size)
        if zlib.crc32(cargo) != crc:
            return "damaged upload"
        request: dict[str, Any] = wire.open_cargo(cargo)
        if request["restart"] or self.running:
            self.kill()
        if not request["restart"] and not self.pid:
            return "interpreter died"
        self.sequence = sequence
        _fit(request, usable)
        lasts = usable if request["keep"] else request["cells"][0]["seconds"]
        self.expires = time.monotonic() + lasts + 180
        if request["evict"]:
            _evict(request["evict"])
        if not self.pid:
            self.adopt(fork_worker([self.listener, *(caller[0] for caller in self.callers)]))
        self.begin(request)
        return ""


def _fit(request: dict[str, Any], usable: float) -> None:
    """Cut the cells' time to what the sandbox has left. A further cell starts only if all of its own is left."""
    cells, request["limits"]["seconds"] = request["cells"], usable
    for cell in cells:
        if not cell["has_timeout"]:
            cell["seconds"] = max(1, min(cell["seconds"], usable - (SHARING_SECONDS + 1 if cells[1:] else 0)))
    cells[0]["seconds"] = min(cells[0]["seconds"], usable)


def _evict(folder: str) -> None:
    """End the resident of a kernel that has gone, which may still hold the GPU's memory."""
    with socket.socket(socket.AF_UNIX) as connection:
        if not connection.connect_ex(f"{folder}/socket"):
            connection.sendall(b"quit -1 - 0 0 0 0\n")


def main() -> None:
    gc.enable()
    Resident().serve()
