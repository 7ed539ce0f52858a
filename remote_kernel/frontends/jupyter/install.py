"""Registers the two kernelspecs, for a Jupyter that lives in another environment."""

import json
import shutil
import sys
import tempfile
from pathlib import Path

NAMES = ("sandbox", "sandbox-practice")


def bundled(path: str) -> Path:
    """A file that the wheel carries inside the package, and a checkout beside it."""
    package = Path(__file__).parents[2]
    return next(folder / path for folder in (package / "bundled", package.parent) if (folder / path).exists())


def install(prefix: str | None = None) -> list[str]:
    """Into `prefix`, or for the current user. Returns the folders."""
    from jupyter_client.kernelspec import KernelSpecManager

    folders = []
    for name in NAMES:
        with tempfile.TemporaryDirectory() as staging:
            source = Path(shutil.copytree(bundled("kernelspec") / name, Path(staging, name)))
            spec = json.loads((source / "kernel.json").read_bytes())
            spec["argv"][0] = sys.executable  # VS Code hides a kernel whose interpreter it cannot find
            (source / "kernel.json").write_text(json.dumps(spec, indent=1))
            folders.append(KernelSpecManager().install_kernel_spec(str(source), name, user=not prefix, prefix=prefix))
    return folders
