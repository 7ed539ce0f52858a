"""On a resident sandbox: install what a cell lacks, and report what is installed, for the next sandbox."""

from __future__ import annotations

import os
import sys

from ..base.channel import channel


def _installed() -> set[str]:
    folders = [path for path in sys.path if path.endswith("-packages") and os.path.isdir(path)]
    return {f"{path}/{name}" for path in folders for name in os.listdir(path) if name.endswith(".dist-info")}


_reported = _installed()


def provide(pinned: list[str], known: dict[str, str]) -> None:
    """Install `pinned` as it is, then the packages in `known` (module to package) that are missing."""
    if pinned:
        _pip(pinned, "--no-deps")
    if known:
        from importlib.util import find_spec

        missing = [package for module, package in known.items() if not find_spec(module)]
        if missing and _pip(missing):
            channel.notice(f"Installed {', '.join(missing)} first, because the sandbox lacked it.")


def _pip(requirements: list[str], *options: str) -> bool:
    import importlib
    import subprocess

    command = [sys.executable, "-m", "pip", "install", "--quiet", *options, *requirements]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    importlib.invalidate_caches()
    if done.returncode:
        channel.notice(f"Could not install {', '.join(requirements)}: {done.stdout.strip()[-500:]}")
    return not done.returncode


def _requirement(folder: str) -> tuple[str, str]:
    name, _, version = os.path.basename(folder)[: -len(".dist-info")].rpartition("-")
    if os.path.exists(f"{folder}/direct_url.json"):
        import json

        with open(f"{folder}/direct_url.json") as file:
            source = json.load(file)
        checkout = source.get("vcs_info")
        url = f"{checkout['vcs']}+{source['url']}@{checkout['commit_id']}" if checkout else source["url"]
        return name, f"{name} @ {url}"
    return name, f"{name}=={version}"


def report() -> None:
    global _reported
    now = _installed()
    if now != _reported:
        removed = {os.path.basename(folder).rpartition("-")[0].rpartition("-")[0] for folder in _reported - now}
        added = dict(map(_requirement, now - _reported))
        channel.send({"kind": "installed", "packages": {**dict.fromkeys(removed), **added}})
        _reported = now
