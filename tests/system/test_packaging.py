"""Installed outside the checkout, as users get it. It tests the last commit, and needs a package index."""

import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.packaging
ROOT = Path(__file__).parents[2]


def run(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_demo_works_from_a_wheel_and_from_a_git_url(home, tmp_path):
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    scripts = tmp_path / "venv" / "bin"
    run(sys.executable, "-m", "build", "--outdir", tmp_path, ROOT)
    for source in (next(tmp_path.glob("*.whl")).as_uri(), ROOT.as_uri().replace("file://", "git+file://localhost")):
        run(scripts / "pip", "install", f"sandbox-kernel[practice] @ {source}")
        assert "sandbox-practice" in run(scripts / "jupyter-kernelspec", "list")
        assert "Hello from a sandbox" in run(scripts / "sandbox-kernel", "demo")
        assert "data:image/png" in Path("sandbox-tour.html").read_text()
        Path("sandbox-tour.html").unlink()
        run(scripts / "pip", "uninstall", "--yes", "sandbox-kernel")
