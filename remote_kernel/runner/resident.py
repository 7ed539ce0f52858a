"""Entry point on a provider that keeps processes: a supervisor that answers one question a call.

A question is `VERB SEQUENCE MARKER SECONDS FIRST_EVENT CARGO_BYTES CARGO_CRC`. Each run has a sequence
number and starts at most once. Its reply is kept until the next run, so a lost one can be collected.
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
from .supervisor import Supervisor


class Resident(Supervisor):
    def __init__(self) -> None:
        super().__init__()
        self.listener = socket.socket(fileno=os.dup(0))
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        self.callers: list[tuple[socket.socket, str, float, int]] = []
        self.sequence = 0  # of the run in hand
        self.closed_to = 0  # a run up to this number that arrives late is refused
        if os.path.exists("closed"):  # the client has been told that those did not run
            with open("closed") as file:
                self.closed_to = int(file.read() or 0)
        self.expires = time.monotonic() + 60

    def serve(self) -> None:
        while time.monotonic() < self.expires:
            if self.watch([self.listener]):
                self._answer(self.listener.accept()[0])
            for caller in self.callers[:]:
                connection, marker, deadline, first_event = caller
                if not self.running or time.monotonic() > deadline:
                    self.callers.remove(caller)
                    _send(connection, wire.frame(self.reply(first_event), marker))
            if self.sequence and not self.running and not self.request["keep"]:
                self.kill()
        self.kill()
        if self.sequence and not self.request["keep"]:  # a session's folder may be its next resident's by now
            wire.remove_tree(wire.work_folder(self.request["token"]))
        wire.remove_tree(os.getcwd())

    def _answer(self, connection: socket.socket) -> None:
        verb, number, marker, seconds, first_event, size, crc = connection.makefile().readline().split()
        sequence, is_new = int(number), int(number) > self.closed_to
        self.closed_to = max(sequence, self.closed_to)
        if verb == "quit":
            self.expires = 0
        self.callers.append((connection, marker, time.monotonic() + float(seconds), int(first_event)))
        refusal = "unknown run"
        if verb == "run" and is_new:
            refusal = self._run(sequence, int(size), int(crc))
        if sequence != self.sequence:
            self.callers.pop()
            _send(connection, wire.frame(wire.encode({"refusal": refusal}), marker))
        elif verb == "stop":
            self.stop("interrupt")

    def _run(self, sequence: int, size: int, crc: int) -> str:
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
        self.expires = time.monotonic() + request["lifetime"]
        if request["evict"]:
            _evict(request["evict"])
        if not self.pid:
            self.adopt(fork_worker([self.listener, *(caller[0] for caller in self.callers)]))
        self.begin(request)
        return ""


def _send(connection: socket.socket, data: bytes) -> None:
    with connection:
        try:
            connection.sendall(data)
        except OSError:  # the caller's `exec` was ended; it will ask again
            pass


def _evict(folder: str) -> None:
    """End the resident of a kernel that has gone, which may still hold the GPU's memory."""
    with socket.socket(socket.AF_UNIX) as connection:
        if not connection.connect_ex(f"{folder}/socket"):
            connection.sendall(b"quit -1 - 0 0 0 0\n")


def main() -> None:
    gc.enable()
    Resident().serve()
