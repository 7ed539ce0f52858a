"""What a cell reaches, what travels with it, and how a snapshot takes changes."""

import pytest

from remote_kernel.state.reach import Reach, mentions
from remote_kernel.state.shipment import ship
from remote_kernel.state.snapshot import loss_notices
from remote_kernel.wire.names import bare, is_file, is_library, is_result
from tests.support.snapshots import changes, saved, snapshot_of


def reach_of(snapshot, source):
    reach = Reach(snapshot)
    reach.add(source, set(), set())
    return reach


@pytest.mark.parametrize(
    ("source", "reached"),
    [
        ("a + 1", {"a"}),
        ("a = 1; a", set()),
        ("a += 1", {"a"}),
        ("if b: a = 1\na", {"a", "b"}),
        ("f()", {"f", "g", "b"}),
        ("frame.eval('a')", {"a"}),
        ("def a(): pass\na()", set()),
        ("this is not Python, a", {"a"}),
    ],
)
def test_a_cell_reaches_what_it_and_its_functions_read(source, reached):
    snapshot = snapshot_of(a=saved(), b=saved(), f=saved(reads="g"), g=saved(reads="b f"))
    assert set(reach_of(snapshot, source).variables) == reached


@pytest.mark.parametrize(("source", "is_dynamic"), [("globals()", True), ("dir()", True), ("dir(a)", False)])
def test_looking_names_up_reaches_everything(source, is_dynamic):
    assert reach_of(snapshot_of(), source).is_dynamic == is_dynamic


def test_modules_come_from_imports_and_from_values():
    assert mentions("import a.b; from c.d import e").imports == {"a", "c"}
    assert reach_of(snapshot_of(x=saved(modules="numpy")), "x").modules == {"numpy"}


@pytest.mark.parametrize(
    ("source", "room", "present", "sent"),
    [
        ("1", 10**6, set(), {"small", "<random>"}),
        ("large", 0, set(), {"large", "<random>"}),
        ("large", 0, {"group large", "group <random>"}, set()),
        ("locals()", 10**6, set(), {"small", "large", "<random>"}),
        ("open('data.csv')", 0, set(), {"./data.csv", "<random>"}),
    ],
)
def test_what_is_needed_travels_and_what_is_cheap_may(source, room, present, sent):
    snapshot = snapshot_of(small=saved(), large=saved(50_000), **{"<random>": saved(), "./data.csv": saved(40_000)})
    shipment = ship(snapshot, reach_of(snapshot, source), present, room, every_name=False)
    assert shipment.blobs.keys() == {f"group {name}" for name in sent}


def test_a_group_goes_with_its_last_name():
    snapshot = snapshot_of(a=saved(100))
    snapshot.apply({"names": {"b": ("group a", 0), "a": None}}, 2, live=False)
    assert snapshot.bytes == 100 and list(snapshot.variables) == ["b"]
    snapshot.apply({"names": {"b": None}}, 3, live=False)
    assert not snapshot and not snapshot.groups and snapshot.bytes == 0


def test_a_value_that_did_not_fit_keeps_no_older_one():
    snapshot = snapshot_of(b=saved())
    losses = snapshot.apply({"names": {"b": ("new", 0)}, "groups": {"new": saved(0)}}, 2, live=False)
    assert losses["b"].reason == "no room" and not snapshot.place("b")
    assert not snapshot.apply(changes(b=saved()), 3, live=False) and not snapshot.lost


def test_a_live_value_is_told_as_lost_once_its_interpreter_ends():
    snapshot, lost = snapshot_of(), {"g": {"reason": "unsaveable", "detail": "a {generator}", "cell": 2}}
    assert loss_notices(snapshot.apply({"lost": lost}, 2, live=True)) == [] and snapshot.live_only() == ["g"]
    assert snapshot.interpreter_ended() == ["`g` will not reach later cells: it cannot be saved (a {generator})."]
    assert snapshot.interpreter_ended() == []


@pytest.mark.parametrize(
    ("name", "kind", "plain"),
    [("./a/_", is_file, "a/_"), ("<os>", is_library, "os"), ("_12", is_result, "_12"), ("_a", None, "_a")],
)
def test_names(name, kind, plain):
    assert [test for test in (is_file, is_library, is_result) if test(name)] == ([kind] if kind else [])
    assert bare(name) == plain
