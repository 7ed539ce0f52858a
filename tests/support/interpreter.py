"""The runner as it is packed, in a fresh interpreter, with no provider or payment in between."""

import os
import subprocess
import sys
from collections import deque
from functools import cache

import pytest

from remote_kernel.executors import packing, report
from remote_kernel.executors.base import Flight
from remote_kernel.executors.oneshot import OneShot
from remote_kernel.model.cells import Cell
from remote_kernel.model.jobs import Completed
from remote_kernel.outputs.translate import Translator
from remote_kernel.providers.payweave import PayWeave
from remote_kernel.session.builder import ResultBuilder
from remote_kernel.wire import envelope

PYTHONS = [f"python3.{minor}" for minor in range(8, 16)]


@cache
def _starts(python):
    return subprocess.run(f"{python} -V", shell=True, capture_output=True).returncode == 0


def require(python):
    """CI installs them all."""
    if not (_starts(python) or os.environ.get("CI")):
        pytest.skip(f"needs {python}")


def unpack(folder):
    """Write the runner to `folder`, as the package `packed`."""
    for name, source in packing.sources().items():
        path = folder / "packed" / f"{name}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(source)
    return folder


class Interpreter:
    """Each cell runs in a new process, on what the earlier ones saved."""

    def __init__(self, python=sys.executable):
        self.python, self.executor = python, OneShot(PayWeave())
        self.snapshot, self.number = self.executor.snapshot, 0

    def run(self, text):
        self.number += 1
        cell, provider = Cell(text, number=self.number), self.executor.provider
        load = self.executor.pack([cell])
        command = [self.python, "-c", envelope.one_shot_program("sys.stdin.buffer.read()")]
        env = os.environ | {"PYTHONHASHSEED": "0"}
        done = subprocess.run(command, input=load.cargo.data, capture_output=True, env=env, check=True)
        reply = report.of_job(Completed(done.stdout.decode()), load.request["marker"], provider)
        self.executor.accept(Flight(deque([cell])), reply)
        builder = self.builder = ResultBuilder(provider, Translator())
        for event in reply["events"]:
            builder.take(event)
        return builder.result
