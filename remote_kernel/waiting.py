"""Threads, waits and interrupts.

While a cell is being handled an interrupt is only noted, and is raised at the next wait. So it can never
land between a signature and its ledger entry, or halfway through applying a reply. A second one is
raised at once. Blocking work runs on other threads, which also keeps waits interruptible on Windows.
"""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from typing import Any, TypeVar

from .errors import Interrupted
from .import_guard import guarded

T = TypeVar("T")
TICK = 0.1
_requested = False


def _on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def keep_interrupt(*signal_arguments: Any) -> None:
    global _requested
    _requested = True


def note_interrupt(*signal_arguments: Any) -> None:
    check()
    keep_interrupt()


def forget_interrupt() -> None:
    global _requested
    _requested = False


def check() -> None:
    if _requested and _on_main_thread():
        forget_interrupt()
        raise Interrupted


@contextmanager
def _handled_by(handler: Any) -> Iterator[None]:
    if not _on_main_thread() or signal.getsignal(signal.SIGINT) is None:
        yield
        return
    previous = signal.signal(signal.SIGINT, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)


@contextmanager
def interrupts_deferred() -> Iterator[None]:
    outermost = signal.getsignal(signal.SIGINT) is not note_interrupt
    try:
        with _handled_by(note_interrupt):
            yield
    except BaseException:
        if outermost and _on_main_thread():
            forget_interrupt()
        raise
    if outermost:
        check()


def interrupts_allowed() -> Any:
    check()
    return _handled_by(signal.default_int_handler)


def in_background(function: Callable[[], T]) -> Future[T]:
    future: Future[T] = Future()

    def run() -> None:
        try:
            with guarded():
                future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True, name="sandbox-kernel").start()
    return future


def result_of(future: Future[T], tick: Callable[[], None], seconds: float = float("inf")) -> T:
    """Raises TimeoutError after `seconds`."""
    deadline = time.monotonic() + seconds
    while not wait([future], TICK).done:
        check()
        if time.monotonic() > deadline:
            raise TimeoutError
        if _on_main_thread():
            tick()
    return future.result()


def pause(seconds: float, tick: Callable[[], None]) -> None:
    result_of(in_background(lambda: time.sleep(seconds)), tick)
