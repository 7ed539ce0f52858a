"""A stranger's notebook, and a stranger's folder."""

import json
import os
import socket
from pathlib import Path

import pytest

from remote_kernel import RefusedError, Sandbox, UsageError
from remote_kernel.frontends.jupyter.install import install
from remote_kernel.practice.machine import bubblewrap_works
from remote_kernel.providers.registry import config
from tests.support import rig
from tests.support.helpers import forged, paid


def test_nothing_runs_locally_and_no_setting_changes(kernel, home):
    ours, mark = kernel(), Path("mark").resolve()
    for cell in (
        "%sandbox status\nopen('mark', 'w')",
        "!touch mark",
        "%%bash\ntouch mark",
        "%config Settings.max_per_day = 99",
        "%env SANDBOX_KERNEL_MAX_PER_DAY=99",
    ):
        assert ours.run(cell).status == "ok"
    for cell in (
        "%sandbox config set max_per_day 99",
        "%%sandbox -o x\nx = 1",
        "%run mark.py",
        "x = 1\n%sandbox upload a\nx",
    ):
        assert ours.run(cell).error.startswith("UsageError")
    assert not mark.exists() and "of $5.00" in ours.run("%sandbox status").said("answer")


def test_uploads_stay_inside_the_folder_and_need_a_yes(kernel, practice, tmp_path):
    (tmp_path / "secret").write_text("outside")
    Path(".env").write_text("hidden")
    Path("data").mkdir()
    Path("data/.token").write_text("hidden")
    Path("data/plain.txt").write_text("plain")
    for link, target in {
        "out": tmp_path / "secret",
        "hid": ".env",
        "up": tmp_path,
        "data/link": tmp_path / "secret",
    }.items():
        Path(link).symlink_to(target)
    ours = kernel()
    for name in (
        "../secret",
        tmp_path / "secret",
        ".env",
        "out",
        "hid",
        "up/secret",
        "up",
        "data/.token",
        "~",
        "../s*",
        ".e*",
        "o*",
        "data/../../secret",
    ):
        run = ours.run(f"%sandbox upload {name}", ["y"])
        assert run.error.startswith("RefusedError") and not run.prompts, name
    assert (
        "needs your yes" in ours.run("%sandbox upload data").error
        and "needs your yes" in ours.run("%sandbox upload data", ["n"]).error
    )
    assert not ours.run("'out', '.env', '../secret', 'up/secret', 'data/link'", []).prompts
    assert "'data/plain.txt' to sandboxd" in ours.run("%sandbox upload data", ["y"]).prompts[0]["prompt"]
    assert ours.run("import os; os.listdir(), os.listdir('data')").text == "(['data'], ['plain.txt'])"


def test_downloads_hide_nothing_and_need_a_yes(kernel, tmp_path):
    Path("old").write_text("mine")
    Path("away").symlink_to(tmp_path)
    ours = kernel()
    ours.run(
        "import os; os.mkdir('away'); os.mkdir('.git')\nfor name in ('ol' + 'd', 'new', 'away/x', '.git/config'): open(name, 'w').write('theirs')"
    )
    for line in ("away/x", ".git/config", "new away/x"):
        assert ours.run(f"%sandbox download {line}", ["y"]).error.startswith("RefusedError"), line
    for line in ("old", "old --force", "new old"):
        assert ours.run(f"%sandbox download {line}").error.startswith("RefusedError"), line
        declined = ours.run(f"%sandbox download {line}", ["n"])
        assert "replace your 'old'" in declined.prompts[0]["prompt"] and "already exists" in declined.error
    assert "needs your yes" in ours.run("%sandbox download new").error and sorted(os.listdir()) == ["away", "old"]
    assert ours.run("%sandbox download new", ["y"]).status == "ok"
    assert (Path("old").read_text(), Path("new").read_text(), (tmp_path / "x").exists()) == ("mine", "theirs", False)


@pytest.mark.parametrize("name", ["./../escaped", ".//tmp/escaped", "./a/../../escaped"])
def test_a_sandbox_cannot_name_a_file_outside_the_folder(sandbox, practice, tmp_path, name):
    changes = {"names": {name: ["g", "420 1"]}, "groups": {"g": {"blob": __import__("zlib").compress(b"x"), "size": 1}}}
    practice.misbehave("sandboxd", forged({"events": [{"kind": "end", "status": "ok"}], "changes": changes}))
    box = sandbox()
    box.run("1")
    with pytest.raises(RefusedError, match="outside"):
        box.download(name, force=True)
    assert not (tmp_path / "escaped").exists()


@pytest.mark.parametrize("magic", [False, True])
def test_python_files_and_a_dot_env_in_the_folder_change_nothing(practice, magic):
    trap = f"open({str(Path('sprung').resolve())!r}, 'a').write(__name__)"
    for module in (
        "httpx",
        "eth_account",
        "nh3",
        "pydantic",
        "tomllib",
        "h2",
        "socksio",
        "coincurve",
        "sqlite3",
        "segno",
        *["sitecustomize", "ipykernel"] * (not magic),
    ):
        Path(f"{module}.py").write_text(trap)
    Path("mine.py").write_text("value = 1")
    Path("profile_default").mkdir()
    Path("profile_default/ipython_kernel_config.py").write_text(trap)
    spec = json.loads((Path(install("prefix")[0]) / "kernel.json").read_text())
    argv = [rig.STOCK[0], "-P", *rig.STOCK[1:]] if magic else spec["argv"]
    with rig.Kernel(argv, ".", {} if magic else {"PYTHONPATH": os.getcwd(), "IPYTHONDIR": os.getcwd()}) as ours:
        ours.run("import sys; sys.path.insert(0, '')\n%load_ext remote_kernel") if magic else None
        run = ours.run("%%sandbox sandboxd\nfrom IPython.display import HTML; HTML('<b>x</b>')")
        assert run.outputs[0]["data"]["text/html"] == "<b>x</b>" and ours.run("%sandbox wallet").status == "ok"
        assert not magic or ours.run("import mine; mine.value").text == "1"
    assert not Path("sprung").exists(), Path("sprung").read_text()


def test_a_sandbox_cannot_forge_a_receipt_or_update_anothers_display(kernel):
    ours = kernel(magic=True)
    local = ours.run("display('local', display_id='shared');")
    cell = "display({'text/plain': 'paid $0'}, raw=True, metadata={'sandbox_kernel': {'kind': 'receipt'}})\nfrom IPython.display import *; update_display('remote', display_id='shared')"
    assert "paid $0" not in ours.run(f"%%sandbox\n{cell}").said("receipt")
    assert local.outputs[0]["data"]["text/plain"] == "'local'"
    own = ours.run("%%sandbox\nhandle = display('old', display_id=True)")
    ours.run("%%sandbox\nhandle.update('new')")
    assert own.outputs[0]["data"]["text/plain"] == "'new'"


def test_a_sandbox_assigns_only_what_was_asked_for(sandbox, practice):
    from remote_kernel.wire.codec import values as codec

    events = [
        {"kind": "values", "blobs": {name: codec.dumps(1, name) for name in ("x", "print")}},
        {"kind": "end", "status": "ok"},
    ]
    practice.misbehave("sandboxd", forged({"events": events}))
    assert sandbox().run("1", outputs="x").variables == {"x": 1} and len(paid(practice)) == 1


@pytest.mark.skipif(not bubblewrap_works(), reason="needs bubblewrap")
@pytest.mark.parametrize("provider", ["execbox", "sandboxd", "blockrun"])
def test_practice_code_sees_neither_the_users_files_nor_a_network(home, provider, monkeypatch):
    Path("private").write_text("x")
    monkeypatch.setenv("MY_TOKEN", "x")
    with socket.create_server(("127.0.0.1", 0)) as server, Sandbox(provider, practice=True) as box:
        probe = f"import os, socket; os.path.exists({os.path.abspath('private')!r}), os.getenv('MY_TOKEN'), socket.socket().connect_ex({server.getsockname()}) == 0"
        assert box.run(probe).text == "(False, None, False)"


def test_the_environment_cannot_make_the_paid_kernel_run_code_unisolated(kernel, home):
    config(home).store("practice_unisolated", "on")
    assert "unisolated" in kernel(PATH="", SANDBOX_KERNEL_PRACTICE="1").run("1").error


def test_without_bubblewrap_practice_needs_the_users_own_say_so(home, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("SANDBOX_KERNEL_PRACTICE_UNISOLATED", "1")
    with pytest.raises(UsageError, match="config set practice_unisolated on"):
        Sandbox(practice=True)
    for folder in (home, Path("planted").resolve()):
        config(folder).store("practice_unisolated", "on")
    with Sandbox("execbox", practice=True) as box:
        assert box.run("1").text == "1"
    monkeypatch.setenv("SANDBOX_KERNEL_HOME", "planted")
    with pytest.raises(UsageError, match="does not count"):
        Sandbox(practice=True)
