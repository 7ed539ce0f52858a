"""Runs the resident interpreter under gVisor, as Modal does, in a container that starts 5 s late.

    python -m benchmarks.gvisor        # as root, with Debian's runsc

Python's output is unbuffered there, and the gateway cuts stdout at 1 MiB.
"""

import os
import random
import signal
import tempfile
import threading
from dataclasses import replace
from pathlib import Path

from remote_kernel import Sandbox
from remote_kernel.practice.machine import Machine
from remote_kernel.practice.server import Practice
from tests.support import rig


class GVisor(Machine):
    def start(self, command, work, python, limits, env=None, extra=(), **streams):
        wrapped = ["runsc", "--network=none", "--ignore-cgroups", "do", "--quiet", f"--cwd={work}", *command]
        unlimited = replace(limits, file_bytes=1 << 50)  # gVisor keeps its memory in a file
        return super().start(wrapped, work, python, unlimited, {**(env or {}), "PYTHONUNBUFFERED": "1"}, **streams)


def check(name, seen, expected):
    print(f"{'ok' if seen == expected else 'FAILED'}: {name}: {seen!r:.100}", flush=True)
    return seen == expected


def interrupted(box):
    threading.Timer(2, os.kill, (os.getpid(), signal.SIGINT)).start()
    try:
        box.run("z = 1; time.sleep(100); z = 2")
    except KeyboardInterrupt:
        return box.run("z").text
    return None


def checks(box, practice):
    first = box.run("import numpy as np, time; g = (n for n in range(9)); next(g); int(np.arange(4).sum())")
    yield check(f"a first cell that installs, in {first.seconds:.0f} s", first.text, "6")
    yield check("the kernel is gVisor's", "gVisor" in box.run("dmesg", lang="sh").stdout, True)
    yield check("a live object", box.run("next(g)").text, "1")
    yield check("a long cell", box.run("print('a'); time.sleep(7); print('b')").stdout, "a\nb\n")
    yield check("300 kB of output", len(box.run("print(np.random.bytes(150_000).hex())").stdout), 300_001)
    unbuffered = box.run("import sys; sys.stdout.buffer.write(b'x' * 300_000);")
    yield check("300 kB in one write", len(unbuffered.stdout), 300_000)
    box.run("import random; big = random.Random(0).randbytes(1_500_000)")
    box.run("open('model', 'wb').write(random.Random(1).randbytes(6_000_000))")
    box.download("model")
    yield check("a 6 MB download", Path("model").read_bytes() == random.Random(1).randbytes(6_000_000), True)
    yield check("an interrupt", interrupted(box), "1")
    yield check("a time limit", box.run("time.sleep(30)", timeout=1).error.name, "TimeLimitError")
    yield check("one sandbox so far", len(practice.blockrun.created), 1)
    practice.blockrun.expire()
    restored = box.run("big == random.Random(0).randbytes(1_500_000)")
    yield check("a 1.5 MB variable, in the next sandbox", restored.text, "True")


def main():
    practice = Practice(isolated=False)
    service, post = practice.blockrun, practice.blockrun.post
    service.machine, service.start_delay = GVisor(isolated=False), 5

    def cutting(request):
        reply = post(request)
        if "stdout" in reply.body:
            reply.body["stdout"] = reply.body["stdout"][: 1 << 20]
        return reply

    service.post = cutting
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ.update(rig.environment(practice, Path(folder, "home")))
        try:
            with Sandbox("blockrun") as box:
                return int(not all(list(checks(box, practice))))
        finally:
            service.machine.close()
            practice.close()


if __name__ == "__main__":
    raise SystemExit(main())
