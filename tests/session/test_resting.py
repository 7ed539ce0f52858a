"""A resident does not pickle what a cell cannot have changed, and never misses what it did change."""

import pytest

from tests.support.helpers import paid, value

# Counts how often it is pickled.
SPY = """
import builtins
builtins.pickled = 0
class Spy:
    def __getstate__(self):
        builtins.pickled += 1
        return {}
    __getstate__.__module__ = "a library"
"""


@pytest.mark.parametrize(
    "making",
    [
        "from dataclasses import dataclass\n@dataclass\nclass P:\n    x: list\nbig = [P([n]) for n in range(9)]",
        "big = [{'n': n} for n in range(9)]\ndef total(): return len(big)",
        "import collections as c; N = c.namedtuple('N', 'a'); big = [N({1}), c.Counter('a'), c.defaultdict(list)]",
        "import pandas as pd; big = [pd.DataFrame({'a': [1], 'b': ['x'], 'c': pd.to_datetime(['2020'])})]",
        "import pandas as pd; big = [pd.DataFrame({'a': [1], 'b': [2.0]})]; column = big[0]['a']",
    ],
)
def test_what_a_cell_cannot_reach_is_not_pickled(box, making):
    value(box, SPY, making, "big.append(Spy()); big")
    before = value(box, "pickled")
    assert value(box, "n = 1", "import math; print(math.pi); [n] * 2", "pickled") == before
    assert value(box, "len(big)", "pickled") != before


HIDDEN_WAYS = {
    "a function": ("def f(): big.append(1)\ndef g(): f()", "g()"),
    "a method": ("class A:\n    def f(self): big.append(1)\na = A()", "a.f()"),
    "an alias inside another value": ("box = {'inner': [big]}", "box['inner'][0].append(1)"),
    "a library that holds it": ("sys.held = (big,)", "sys.held[0].append(1)"),
    "a library that holds its method": ("sys.held = big.append", "sys.held(1)"),
    "a library that holds a part": ("big.append([]); sys.held = big[0]", "sys.held.append(1)"),
    "a library that holds a function": ("sys.held = lambda: big.append(1)", "sys.held()"),
    "a callback that is dropped": ("sys.held = [lambda: big.append(1)]", "sys.held.pop()()"),
    "a named function that a library holds too": ("def f(): big.append(1)\nsys.held = f", "sys.held()"),
    "a generator": ("def f():\n    yield big.append(1)\ng = f(); del f", "next(g)"),
    "a weak reference": (
        "import weakref\nclass A(list): pass\nbig = A(); sys.held = weakref.ref(big)",
        "sys.held().append(1)",
    ),
    "a view": ("import numpy; big = numpy.zeros(9); sys.held = big[:1]", "sys.held += 1"),
    "an array's base": ("import numpy; sys.held = numpy.zeros(9); big = sys.held[:]", "sys.held += 1"),
    "shared memory": (
        "import numpy; sys.held = bytearray(9); big = numpy.frombuffer(sys.held, 'u1')",
        "sys.held[0] = 1",
    ),
    "a result": ("big", "_.append(1)"),
    "a numbered result": ("big", "Out[2].append(1)"),
    "the namespace": ("names = globals()", "names['b' + 'ig'].append(1)"),
    "a computed name": ("pass", "globals()['b' + 'ig'].append(1)"),
    "a module's import of __main__": (
        "open('m.py', 'w').write('def f():\\n import __ma' + 'in__ as m; m.b' + 'ig.append(1)'); import m",
        "m.f()",
    ),
    "a library that holds the namespace": ("sys.held = globals()", "sys.held['b' + 'ig'].append(1)"),
    "the shell's namespace": ("sys.held = get_ipython()", "getattr(sys.held, 'user' + '_ns')['b' + 'ig'].append(1)"),
    "a function from exec": ("exec('def f(): big.append(1)'); sys.held = f; del f", "sys.held()"),
    "another view": (
        "import numpy; whole = numpy.zeros(9000); big = whole[:9]; part = whole[:1]; del whole",
        "part += 1",
    ),
    "Arrow's view": ("import numpy, pyarrow; a = numpy.zeros(3); big = pyarrow.table({'x': a})", "a += 1"),
    "a capsule's view": ("import numpy; a = numpy.zeros(3); big = numpy.from_dlpack(a)", "a += 1"),
    "a finalizer": ("class A:\n    def __del__(self): big.append(1)\nsys.held = A(); del A", "del sys.held"),
    "a thread": (
        "import threading; sys.go = threading.Event()\n"
        "sys.held = threading.Thread(target=lambda: (sys.go.wait(), big.append(1))); sys.held.start()",
        "sys.go.set(); sys.held.join()",
    ),
}


@pytest.mark.parametrize("way", HIDDEN_WAYS)
def test_no_change_is_missed(box, way):
    arranging, changing = HIDDEN_WAYS[way]
    if "pyarrow" in arranging:
        pytest.importorskip("pyarrow")
    value(box, "import sys; big = []", arranging, "n = 1", changing, "n = 2")
    box.run("import os; os._exit(1)")  # only the snapshot is left
    assert value(box, "'1' in repr(big)") == "True"


@pytest.mark.parametrize("name", ["\u00b5", "सूची"])
def test_nor_under_a_name_that_python_spells_differently(open_book, practice, name):
    book = open_book("blockrun")
    book.run_all(f"{name} = []", f"{name}.append(1)")
    practice.blockrun.expire()
    assert book.run(name).text == "[1]"


def test_unrelated_frames_travel_apart(sandbox, practice):
    box = sandbox()
    value(box, "import numpy, pandas as pd; large = pd.DataFrame(numpy.random.rand(50_000)); small = pd.DataFrame([1])")
    assert value(box, "len(small)") == "1" and paid(practice)[-1].bytes < 100_000
