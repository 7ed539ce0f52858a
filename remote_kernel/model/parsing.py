"""Keeps parses of Python source apart: in CPython 3.11, two at once fail each other with a SystemError."""

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_lock = threading.RLock()


@contextmanager
def parsing() -> Iterator[None]:
    """A parse gives way to other threads only while collecting garbage, and not every thread takes our lock."""
    with _lock:
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if was_collecting:
                gc.enable()
