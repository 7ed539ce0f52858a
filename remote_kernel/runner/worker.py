"""The process that runs user code: restore what a cell reaches, run it, report what changed."""

from __future__ import annotations

import _signal
import builtins
import gc
import marshal
import os
import sys
from typing import Any

from . import channel as streams
from . import imports, wire
from .channel import channel
from .shell import shell


class TimeLimitError(BaseException):
    pass


class StdinNotImplementedError(EOFError):
    pass


def _refuse_input(prompt: Any = "") -> str:
    raise StdinNotImplementedError(
        "a sandbox cannot wait for typing. Give the text with the cell: %%sandbox --stdin 'first\\nsecond'"
    )


class Worker:
    def __init__(self) -> None:
        self.in_cell = False
        self.stop: BaseException | None = None
        self.keeper: Any = None
        self.read_line = builtins.input

    def on_signal(self, number: int, frame: Any) -> None:
        self.stop = KeyboardInterrupt() if number == _signal.SIGINT else TimeLimitError()
        if self.in_cell:
            channel.interrupt(self.stop)

    def set_up(self, request: dict[str, Any]) -> None:
        is_new = not shell.folder
        if is_new:
            shell.folder = wire.work_folder(request["token"])
            if request.get("wipe", True):
                wire.remove_tree(shell.folder)
            os.makedirs(shell.folder, exist_ok=True)
            os.chdir(shell.folder)
            sys.path[0], sys.argv[:] = "", [""]
            imports.install()
        self.request = request
        channel.image_bytes = request["limits"]["output"] // 2
        if request["state"] is not None:
            from .keeper import Keeper

            self.keeper = self.keeper or Keeper()
            self.keeper.described.update(request.get("described", ()))
            self.keeper.receive(request["state"], request.pop("blobs"), request["limits"]["value"])
        if is_new:
            gc.enable()

    def run(self, cell: dict[str, Any]) -> None:
        self.stop = channel.deferred = None
        self._connect_stdin(cell["stdin"])
        outer: dict[str, str | None] = {}
        failure, shell.result_failed = None, False
        try:
            try:
                self.in_cell = True
                self._prepare(cell)
                outer = {key: os.environ.get(key) for key in cell["env"]}
                os.environ.update(cell["env"])
                shell.run_cell(cell["source"], cell["number"], cell["shown"], cell["quiet"])
                if cell["outputs"]:
                    self._send_values(cell["outputs"])
            finally:
                self.in_cell = False
        except BaseException as error:
            if channel.forked:
                os._exit(1)
            failure = type(error)
            shell.show_error(error)
        if channel.forked:
            os._exit(0)
        shell.after_cell()
        for key, value in outer.items():
            os.environ.pop(key, None)
            os.environ.update({} if value is None else {key: value})
        changes = self.keeper.finish(cell, failure, self.request["save"]) if self.keeper else {}
        if self.request["keep"]:
            from . import packages

            packages.report()
        channel.send({"kind": "end", "status": "error" if failure or shell.result_failed else "ok", "changes": changes})

    def _prepare(self, cell: dict[str, Any]) -> None:
        if self.stop:
            raise self.stop
        if "install" in cell:
            from . import packages

            packages.provide(*cell["install"])
        if self.keeper:
            self.keeper.restore(cell["load"])
        if cell["inputs"]:
            from . import codec

            for name, blob in cell["inputs"].items():
                shell.user_ns[name] = codec.loads(blob, name)

    def _send_values(self, names: list[str]) -> None:
        from . import codec

        blobs = {name: codec.dumps(shell.ev(name), name) for name in names}
        size, limit = sum(map(len, blobs.values())), self.request["limits"]["returned"]
        if size > limit:
            raise codec.TransferError(
                f"{', '.join(names)}: {size:,} bytes compressed, but this provider's reply has room "
                f"for {limit:,}. Return a part at a time, or use sandboxd."
            )
        channel.send({"kind": "values", "blobs": blobs})

    def _connect_stdin(self, text: str | None) -> None:
        path = os.devnull if text is None else f"{shell.folder}.stdin"
        with open(path, "w+b") as file:
            file.write((text or "").encode(errors="replace"))
            file.seek(0)
            os.dup2(file.fileno(), 0)
        if text is not None:
            os.remove(path)
        sys.stdin = open(0, encoding="utf-8", closefd=False)
        builtins.input = _refuse_input if text is None else self.read_line


def serve(orders: int, reports: int, raw_pipes: tuple[int, int]) -> None:
    channel.connect(reports, raw_pipes)
    sys.stdout, sys.stderr = streams.stdout, streams.stderr
    worker = Worker()
    for number in (_signal.SIGINT, _signal.SIGUSR2):
        _signal.signal(number, worker.on_signal)
    with open(orders, "rb") as source:
        for header in iter(lambda: source.read(4), b""):
            request, cell = marshal.loads(source.read(int.from_bytes(header, "big")))
            if request:
                worker.set_up(request)
            worker.run(cell)
