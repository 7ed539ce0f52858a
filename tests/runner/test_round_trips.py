"""Values through a fresh interpreter for each cell."""

import pickletools
import subprocess
import sys
import zlib

import pytest

from tests.support.interpreter import PYTHONS, Interpreter, require, unpack


@pytest.mark.parametrize(
    ("cells", "shown"),
    [
        (["import numpy as np; np.random.seed(0); cfg = {'rng': np.random}", "round(cfg['rng'].rand(), 4)"], "0.5488"),
        (["import random; random.seed(1); r = [random]; del random", "1", "r[0].randint(0, 999)"], "137"),
        (["from types import MappingProxyType as M; m = M({'a': 1})", "m", "m"], "mappingproxy({'a': 1})"),
        (["t = ()\nfor _ in range(3000): t = (t,)", "n = 0\nwhile t: t, n = t[0], n + 1\nn"], "3000"),
        (["import sys, functools; sys.modules['functools'].reduce(max, [1, 2])"], "2"),
    ],
)
def test_nothing_depends_on_a_cells_words(cells, shown):
    interpreter = Interpreter()
    results = [interpreter.run(cell) for cell in cells]
    assert results[-1].text == shown and not interpreter.snapshot.lost


def test_a_long_string_is_not_cut_in_silence():
    result = Interpreter().run("'x' * 2_000_000")
    assert result.text.endswith("...") and "cut short" in result.notices[0]


def test_a_pickle_names_nothing_of_ours_but_one_function():
    interpreter = Interpreter()
    interpreter.run(
        "import numpy as np, enum, sys; from IPython.display import HTML, display_html\n"
        "class A(enum.Enum): x = 1\n"
        "all = [A.x, lambda: 1, np.arange(9)[::2], HTML('a'), display, display_html, get_ipython(), input, sys.stdout.write]"
    )
    pickles = [zlib.decompress(group.parcels[0].data) for group in interpreter.snapshot.groups.values()]
    texts = {text for data in pickles for _, text, _ in pickletools.genops(data) if isinstance(text, str)}
    assert {text for text in texts if "_sandbox" in text} == {"_sandbox.runner.pickling.rebuild"}
    assert not any("_sandbox" in name for name in interpreter.snapshot.libraries) and not interpreter.snapshot.lost
    assert interpreter.run("all[6] is get_ipython(), all[3].data, all[1]()").text == "(True, 'a', 1)"


def test_every_name_that_a_pickle_may_use_is_there(tmp_path):
    check = """
from packed.runner.pickling import rebuild
for name, module in rebuild.MODULES.items():
    assert rebuild.find(1, name).__module__ == module, name
rebuild.find(rebuild.FORMAT + 1, 'identity')
"""
    done = subprocess.run([sys.executable, "-c", check], cwd=unpack(tmp_path), capture_output=True, text=True)
    assert done.stderr.endswith("ImportError: it was saved by a newer sandbox-kernel\n")


@pytest.mark.parametrize(
    ("cell", "missing", "advice"),
    [
        ("import no_such.thing", ("no_such",), True),
        ("import pathlib; pathlib.Path('a b.csv').read_text()", ("a b.csv",), False),
        ("try: open('a')\nexcept OSError as error: raise RuntimeError(str(error))", ("a",), False),
        ("raise ValueError(\"No module named 'x'; No such file: 'y'\")", (), False),
    ],
)
def test_what_is_missing_is_known_from_the_error_and_not_from_its_words(cell, missing, advice):
    interpreter = Interpreter()
    interpreter.run(cell)
    told = interpreter.builder.files
    assert (*told.fatal_files, *told.fatal_modules) == missing and bool(told.module_advice) == advice


def test_a_file_that_numpy_misses_is_known_too():
    interpreter = Interpreter()
    interpreter.run("import numpy; numpy.loadtxt('a' + '.txt')")
    assert "a.txt" in interpreter.builder.files.fatal_files


MAKE_SETS = """
import random
chance, sets = random.Random(0), []
for _ in range(300):
    kind = chance.choice([int, str, float, lambda n: (n, 'a')])
    made = {kind(chance.randrange(10 ** chance.randint(1, 9))) for _ in range(chance.choice([0, 3, 20, 200]))}
    for item in chance.sample(list(made), chance.randint(0, len(made)) // 2):
        made.remove(item)
    sets.append(frozenset(made) if chance.random() < 0.3 else made)
"""
USE_SETS = """
import zlib
before = repr([list(each) for each in sets])
for each in sets:
    if type(each) is set:
        each.update(range(7)); each.pop()
zlib.crc32(before.encode()), zlib.crc32(repr([list(each) for each in sets]).encode())
"""


@pytest.mark.parametrize("python", PYTHONS)
def test_random_sets_keep_their_order_and_go_on_alike(python):
    require(python)
    apart = Interpreter(python)
    assert apart.run(MAKE_SETS).ok
    together = Interpreter(python).run(MAKE_SETS + USE_SETS)
    assert together.ok and apart.run(USE_SETS).text == together.text


@pytest.mark.parametrize(("given", "code"), [("", 0), ("200", 200), ("-1", 255), ("'5'", None), ("[]", None)])
def test_only_a_number_or_none_is_an_exit_code(given, code):
    assert Interpreter().run(f"raise SystemExit({given})").error.exit_code == code
