"""Files in and out, and the offer to send one that a cell names."""

import os
import random
from pathlib import Path

import pytest

from remote_kernel import RefusedError, UsageError
from tests.support.helpers import paid, value

NAMES = [
    "plain.txt",
    "with space.csv",
    "café 漢.bin",
    "-dash",
    "[1].txt",
    "$(touch x);'q\".txt",
    "back\\slash",
    "empty",
]


@pytest.mark.parametrize("provider", ["execbox", "clervo", "blockrun"])
def test_byte_for_byte_with_any_name(sandbox, provider, tmp_path, monkeypatch):
    contents = {name: b"\xef\xbb\xbfa\r\n" + random.Random(name).randbytes(9_000) for name in NAMES} | {"empty": b""}
    for name, content in contents.items():
        Path(name).write_bytes(content)
    box = sandbox(provider)
    box.upload(*NAMES)
    value(
        box, "import os, shutil; os.mkdir('copy')\nfor name in set(os.listdir()) - {'copy'}: shutil.copy(name, 'copy')"
    )
    box.download("copy")
    assert {path.name: path.read_bytes() for path in Path("copy").iterdir()} == contents


def test_folders_globs_and_modules_and_nothing_unnamed(sandbox, tmp_path):
    for name in ("helper.py", "a.csv", "b.csv", "unnamed.txt", "data/deep/c.txt", "data/.secret", "../elsewhere.txt"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text("answer = 42")
    box = sandbox()
    box.upload("helper.py", "*.csv", "data", tmp_path / "elsewhere.txt")
    listed = value(
        box,
        "import helper, pathlib; ' '.join(sorted(str(p) for p in pathlib.Path().rglob('*.*') if p.suffix != '.pyc'))",
    )
    assert listed == "'a.csv b.csv data/deep/c.txt elsewhere.txt helper.py'" and value(box, "helper.answer") == "42"
    with pytest.raises(UsageError, match="Nothing matches 'typo.csv'"):
        box.upload("a.csv", "typo.csv")


@pytest.mark.parametrize("provider", ["sandboxd", "blockrun"])
def test_a_second_upload_replaces_the_first(sandbox, provider):
    box = sandbox(provider)
    for text in ("one", "two", "one"):
        Path("f").write_text(text)
        box.upload("f")
        assert value(box, "open('f').read()") == repr(text)


def test_a_download_replaces_a_file_only_when_forced(sandbox, practice):
    Path("b").write_text("mine")
    box = sandbox()
    value(box, "for name in 'ab': open(name, 'w').write('theirs')")
    with pytest.raises(RefusedError, match="--force"):
        box.download("*")
    assert os.listdir() == ["b"]
    box.download("*", force=True)
    assert Path("b").read_text() == "theirs" and len(paid(practice)) == 1


def test_a_file_too_large_for_the_provider_is_refused_at_once(sandbox, practice):
    Path("big").write_bytes(os.urandom(1_000_000))
    with pytest.raises(RefusedError, match="sandboxd"):
        sandbox("execbox").upload("big")
    assert not practice.log


@pytest.mark.parametrize("magic", [False, True])
def test_a_file_that_a_cell_names_is_offered_before_paying(kernel, practice, magic):
    for name in ("my data.csv", "other.csv", "inner.py"):
        Path(name).write_text("x = 1")
    Path("helper.py").write_text("from inner import x")
    ours = kernel(magic=magic)
    accepted = ours.run("%%sandbox\nimport helper; open('my data.csv').read(), helper.x", ["y"])
    (question,) = accepted.prompts
    assert all(part in question["prompt"] for part in ("my data.csv", "helper.py", "inner.py", "$0.002"))
    assert accepted.text == "('x = 1', 1)" and len(paid(practice)) == 1
    declined = ours.run("%%sandbox\nopen('other.csv')", ["n"])
    assert declined.error.startswith("FileNotFoundError") and "%sandbox upload other.csv" in declined.said("notice")
    assert not ours.run("%%sandbox\n'other.csv', 'my data.csv'", []).prompts
