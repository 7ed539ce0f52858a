"""Entry point on providers that forget: run the request, print the reply, leave nothing behind."""

from __future__ import annotations

import os

from . import wire
from .process import fork_worker


def _has_bzip2() -> bool:
    try:
        return bool(__import__("_bz2"))
    except ImportError:
        return False


def main(cargo: bytes) -> None:
    worker = fork_worker()
    from .supervisor import Supervisor

    request, supervisor = wire.open_cargo(cargo), Supervisor()
    supervisor.adopt(worker)
    supervisor.begin(request)
    while supervisor.running:
        supervisor.watch()
    body = supervisor.reply(bzip2=_has_bzip2())
    supervisor.kill()
    inline = len(body) <= request["inline_bytes"]
    if not inline:
        size = request["spill_bytes"]
        for index, start in enumerate(range(0, len(body), size)):
            with open(f"r{index}", "wb") as file:
                file.write(body[start : start + size])
    wire.write_all(1, wire.frame(body, request["marker"], inline))
    wire.remove_tree(wire.work_folder(request["token"]))
    os._exit(0)
