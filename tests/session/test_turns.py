"""A cell's stream of events, cancelling it, and what its errors carry."""

import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from decimal import Decimal

import httpx
import pytest

from remote_kernel import CapError, ProviderError
from remote_kernel.errors import Interrupted
from remote_kernel.model.cells import Cell, Options
from remote_kernel.model.console import Console
from remote_kernel.model.events import Finished, Notice, Receipt, Shown
from remote_kernel.providers.registry import config
from remote_kernel.session.session import Session
from tests.support.helpers import paid


@pytest.fixture
def session(practice):
    with closing(Session()) as opened:
        yield opened


def run(session, text, provider="blockrun"):
    return session.run(Cell(text, Options(provider)), session.begin(Console()))


def test_a_cell_is_a_stream_of_typed_events(session):
    cell = Cell("print(1); import threading; lock = threading.Lock(); 2", Options("sandboxd"))
    events = list(session.stream(cell, session.begin(Console())))
    assert [type(event) for event in events] == [Shown, Shown, Notice, Receipt, Finished]
    assert [event.output for event in events[:2]] == events[-1].result.outputs


@pytest.mark.parametrize("on_main_thread", [True, False])
def test_cancelling_works_from_any_thread(session, quick_polls, on_main_thread):
    turn, is_running = session.begin(Console()), threading.Event()

    def follow():
        for _ in session.stream(Cell("import time; x = 1; print('on'); time.sleep(500); x = 2"), turn):
            is_running.set()

    def cancel():
        assert is_running.wait(60)
        turn.cancel()

    with ThreadPoolExecutor(1) as pool, pytest.raises(Interrupted) as raised:
        other = pool.submit(cancel if on_main_thread else follow)
        follow() if on_main_thread else cancel()
        other.result()
    assert raised.value.money_moved and run(session, "x").text == "1"


def test_a_turn_that_is_cancelled_first_pays_nothing_and_stops_no_other(session, practice):
    turn = session.begin(Console())
    turn.cancel()
    with pytest.raises(Interrupted, match="Nothing was charged") as raised:
        session.run(Cell("1"), turn)
    assert raised.value.money_moved is False and not paid(practice) and run(session, "1").ok


def test_a_stream_that_is_dropped_leaves_its_cell_to_be_collected(session, quick_polls):
    with closing(
        session.stream(Cell("import time; print(1); time.sleep(1); x = 2"), session.begin(Console()))
    ) as events:
        assert isinstance(next(events), Shown)
    result = run(session, "x")
    assert result.text == "2" and "Cell 1 ran" in result.notices[0]


def test_an_interrupt_while_showing_still_says_what_was_charged(session):
    class Impatient(Console):
        def show(self, event):
            if isinstance(event, Shown):
                raise KeyboardInterrupt

    with pytest.raises(Interrupted, match=r"\$0.002 was charged"):
        session.run(Cell("1", Options("sandboxd")), session.begin(Impatient()))


@pytest.mark.parametrize(
    ("fault", "fields"),
    [("fail with receipt", (True, Decimal("0.002"), 0)), ("fail before running", (None, 0, Decimal("0.002")))],
)
def test_an_error_carries_whether_money_moved(sandbox, practice, fault, fields):
    practice.misbehave("sandboxd", fault)
    with pytest.raises(ProviderError) as raised:
        sandbox().run("1")
    assert (raised.value.money_moved, raised.value.paid, raised.value.undecided) == fields


def test_a_refusal_moved_none(sandbox, home):
    config(home).store("max_per_cell", "0.001")
    with pytest.raises(CapError) as raised:
        sandbox().run("1")
    assert raised.value.money_moved is False


def test_an_error_keeps_its_cause(sandbox, monkeypatch):
    with closing(socket.socket()) as unheard:
        unheard.bind(("127.0.0.1", 0))
        monkeypatch.setenv("SANDBOX_KERNEL_SANDBOXD_URL", f"http://127.0.0.1:{unheard.getsockname()[1]}")
        with pytest.raises(ProviderError) as raised:
            sandbox().run("1")
    assert isinstance(raised.value.__cause__, httpx.ConnectError)


def test_a_failed_cells_error_carries_its_price(sandbox):
    box = sandbox()
    assert box.run("1 / 0").error.paid == box.map("1 / x", x=[0])[0].error.paid == Decimal("0.002")


def test_an_interrupt_that_comes_too_late_says_what_was_charged(session):
    class Late(Console):
        def show(self, event):
            if isinstance(event, Shown):
                signal.raise_signal(signal.SIGINT)

    with pytest.raises(Interrupted, match=r"too late.*\$0.002 was charged"):
        session.run(Cell("x = 1; x", Options("sandboxd")), session.begin(Late()))
    assert run(session, "x", "sandboxd").text == "1"
