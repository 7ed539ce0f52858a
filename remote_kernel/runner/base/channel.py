"""The worker's line to the supervisor, and the `sys.stdout` and `sys.stderr` that write to it."""

from __future__ import annotations

import _thread
import io
import os
import select
import time
from typing import Any

from ...wire.messages import Clear, Event, Rich, Saved
from . import system


class Channel:
    def __init__(self) -> None:
        self.lock: Any = _thread.RLock()
        self.depth = 0
        self.deferred: BaseException | None = None
        self.forked = False
        self.muted = 0
        self.diverted: list[Rich | Clear] | None = None  # under %%capture
        self.image_bytes = 0
        self.errors_shown = 0

    def connect(self, reports: int, raw_pipes: tuple[int, int]) -> None:
        self.reports = reports
        self.unread = select.poll()
        for descriptor in raw_pipes:
            self.unread.register(descriptor, select.POLLIN)
        self.thread = _thread.get_ident()
        os.register_at_fork(after_in_child=lambda: setattr(self, "forked", True))

    def send(self, message: Event | Saved | tuple[str, bytes]) -> None:
        """A tuple is a stream's name and what was written to it."""
        if self.forked:
            return
        with self.lock:
            self.depth += 1
            try:
                # What a child process or C code wrote came first, so let the supervisor read that first.
                for _ in range(2000):
                    if not any(flags & select.POLLIN for _, flags in self.unread.poll(0)):
                        break
                    time.sleep(0.0001)
                system.post(self.reports, message)
            finally:
                self.depth -= 1
        if self.deferred and _thread.get_ident() == self.thread:
            error = self.deferred
            self.deferred = None
            raise error

    def interrupt(self, error: BaseException) -> None:
        """Raise `error` from a signal handler, but never in the middle of a message."""
        if self.depth and self.lock._is_owned():
            self.deferred = error
        else:
            raise error

    def show(self, event: Rich | Clear) -> None:
        if self.diverted is not None:
            self.diverted.append(event)
        elif not self.muted:
            self.send(event)

    def notice(self, text: str) -> None:
        self.send({"kind": "notice", "text": text})

    def __enter__(self) -> None:
        """Within `with channel:` nothing is shown: saving and restoring are not the cell's doing."""
        self.muted += 1

    def __exit__(self, *error: Any) -> None:
        self.muted -= 1


channel = Channel()


class WholeWrites(io.FileIO):
    """An unbuffered file may take only a part of a write, and callers of `sys.stdout.buffer` never check."""

    def write(self, data: Any) -> int:
        view = memoryview(data).cast("B")
        system.write_all(self.fileno(), view)
        return len(view)


class Stream(io.TextIOBase):
    encoding = "UTF-8"

    def __init__(self, name: str, descriptor: int) -> None:
        self.name, self.descriptor = name, descriptor
        self.buffer = WholeWrites(descriptor, "wb", closefd=False)

    def write(self, text: str) -> int:
        if not isinstance(text, str):
            raise TypeError(f"write() argument must be str, not {type(text)}")
        if text and not channel.muted:
            data = text.encode(errors="replace")
            if channel.forked:
                system.write_all(self.descriptor, data)
            else:
                channel.send((self.name, data))
        return len(text)

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self.descriptor

    def close(self) -> None:
        pass

    def reconfigure(self, **settings: Any) -> None:
        pass


stdout, stderr = Stream("stdout", 1), Stream("stderr", 2)
