"""Measures large data and untouched state, side by side with another install of sandbox-kernel.

    python -m benchmarks.folder --baseline OTHER/bin/python [--csv FILE ...] [--only NAME ...]

Both kernels pay the same practice providers, which add 100 ms to every round trip.
"""

import argparse
import os
import random
import shutil
import statistics
import sys
import tempfile
import threading
import time
import zlib
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

import psutil

from tests.support import rig, sockets

READ = "import zlib; zlib.crc32(open('data.csv', 'rb').read())"
REGIONS = ("north", "south", "east", "west")


def sales(draw, number):
    day = f"2026-{draw.randint(1, 12):02}-{draw.randint(1, 28):02}"
    return (
        f"{number},{day},{draw.choice(REGIONS)},p{draw.randrange(300)},{draw.randint(1, 20)},{draw.random() * 500:.2f}"
    )


def readings(draw, number):
    when = datetime(2026, 1, 1) + timedelta(seconds=number)
    return f"{when},{draw.choice(REGIONS)},{draw.gauss(20, 3):.3f},{draw.gauss(0, 1):.6f}"


def noise(draw, number):
    return ",".join(repr(draw.random()) for _ in range(4))


def write_table(path, make_row, size):
    draw, written = random.Random(0), 0
    with open(path, "w") as file:
        for number in range(10**9):
            written += file.write(make_row(draw, number) + "\n")
            if written >= size:
                return


@dataclass
class Cost:
    seconds: float
    calls: int
    dollars: float
    run: rig.Run

    def __str__(self):
        return f"{self.calls} calls, {self.seconds:.1f} s, ${self.dollars:.3f}"


def row(work, ours, baseline, verdict, is_met):
    print(f"| {work} | {ours} | {baseline} | {verdict} | {'met' if is_met else 'MISSED'} |", flush=True)


class Bench:
    def __init__(self, baseline, tables):
        self.practice = rig.start_providers()
        self.practice.latency = 0.1
        self.pythons, self.tables = (sys.executable, baseline), tables

    @contextmanager
    def kernel(self, python, provider="blockrun", **caps):
        with tempfile.TemporaryDirectory() as folder:
            env = rig.environment(self.practice, Path(folder, "home"), provider=provider, **caps)
            with rig.Kernel([python, *rig.OURS[1:]], Path(folder, "work"), env) as kernel:
                kernel.folder = Path(folder, "work")
                time.sleep(2)
                yield kernel
            self.practice.blockrun.expire()

    def measure(self, kernel, cell):
        """Every question is answered with yes."""
        chain = self.practice.chain.transfers
        before, started = len(chain), time.perf_counter()
        run = kernel.run(cell, ["y"] * 5)
        seconds = time.perf_counter() - started
        assert run.status == "ok", run.error
        paid = list(chain.values())[before:]
        return Cost(seconds, len(paid), sum(transfer.amount for transfer in paid) / 1e6, run)

    def read(self, kernel, before=""):
        cost = self.measure(kernel, before + READ)
        assert cost.run.text == str(zlib.crc32((kernel.folder / "data.csv").read_bytes()))
        return cost

    def large_csv(self):
        made = {
            kind.__name__: lambda path, kind=kind: write_table(path, kind, 30e6) for kind in (sales, readings, noise)
        }
        given = {table.name: lambda path, table=table: shutil.copy(table, path) for table in self.tables}
        for name, make in (made | given).items():
            firsts, edits = [], []
            for python in self.pythons:
                with self.kernel(python, max_per_session=10) as kernel:
                    path = kernel.folder / "data.csv"
                    make(path)
                    megabytes = path.stat().st_size / 1e6
                    firsts.append(self.read(kernel))
                    # The baseline does not notice an edit, so it is told to send the file again.
                    before = "" if python == sys.executable else "%sandbox upload data.csv\n"
                    edits.append([self.read(kernel, before) for _ in self._add_rows(path)])
            ours, base = firsts
            is_capped = any("cap" in prompt["prompt"] for prompt in ours.run.prompts)
            fewer, faster = base.calls / ours.calls, base.seconds / ours.seconds
            verdict = f"{fewer:.1f}x fewer, {faster:.1f}x faster, {'over' if is_capped else 'within'} the cell cap"
            row(f"{megabytes:.0f} MB, {name}", ours, base, verdict, fewer >= 3 and faster >= 5 and not is_capped)
            for where, mine, theirs in zip(("at its end", "in the middle"), *edits, strict=True):
                row(f"A row {where}", mine, theirs, "3 calls", mine.calls <= 3)

    def _add_rows(self, path):
        lines = path.read_bytes().splitlines(keepends=True)
        for position in (len(lines), len(lines) // 2):
            lines.insert(position, lines[7])
            path.write_bytes(b"".join(lines))
            yield

    def untouched(self):
        objects = "from dataclasses import dataclass\n@dataclass\nclass P:\n    x: int\n    tags: list\n"
        setups = {
            "100,000 instances": objects + "things = [P(n, [n]) for n in range(100_000)]",
            "100,000 dicts, and a function on them": "rows = [{'n': n} for n in range(100_000)]\n"
            "def total(): return sum(row['n'] for row in rows)",
            "1,000 variables of 100 lists": "for k in range(1000): globals()[f'v{k}'] = [[n] for n in range(100)]",
            "5,000 files, let in": "%sandbox upload data",
            "5,000 files, not let in": "pass",
        }
        for provider in ("blockrun", "sandboxd"):
            for name, setup in setups.items():
                ratios = [self._beside(python, provider, setup, "files" in name) for python in self.pythons]
                shown = [f"{full / empty:.2f}x ({full * 1e3:.0f} ms, {empty * 1e3:.0f} ms)" for full, empty in ratios]
                row(f"`n += 1` beside {name}, {provider}", *shown, "1.5x", ratios[0][0] <= 1.5 * ratios[0][1])

    def _beside(self, python, provider, setup, has_files):
        """Two sessions take turns, so that the machine's drift falls on both alike."""
        with ExitStack() as stack:
            full, empty = (stack.enter_context(self.kernel(python, provider)) for _ in range(2))
            for number in range(5000 if has_files else 0):
                path = full.folder / "data" / str(number % 50) / f"note{number}.txt"
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(f"note {number}\n" * 10)
            self.measure(full, setup)
            for kernel in (full, empty):
                self.measure(kernel, "n = 1")
            times = []
            while len(times) < 11 and (len(times) < 3 or sum(map(sum, times)) < 10):
                times.append([self.measure(kernel, "n += 1").seconds for kernel in (full, empty)])
        return tuple(map(statistics.median, zip(*times, strict=True)))

    def growth(self):
        figures = []
        for python in self.pythons:
            small, large = (self._send(python, size) for size in (10e6, 100e6))
            figures.append((large[0] / small[0], large[1] / small[1], *large))
        shown = [
            f"{a:.1f}x the time ({seconds:.0f} s), {b:.1f}x the memory ({most:.0f} MB)"
            for a, b, seconds, most in figures
        ]
        row("100 MB against 10 MB", *shown, "10x", max(figures[0][:2]) <= 10)

    def _send(self, python, size):
        """Its seconds, and the kernel's largest size."""
        with self.kernel(python, max_per_session=10) as kernel:
            write_table(kernel.folder / "data.csv", sales, size)
            process, sizes, is_done = psutil.Process(kernel.manager.provisioner.pid), [], threading.Event()

            def watch():
                while not is_done.wait(0.02):
                    sizes.append(process.memory_info().rss / 1e6)

            threading.Thread(target=watch).start()
            try:
                return self.read(kernel).seconds, max(sizes)
            finally:
                is_done.set()

    def resuming(self):
        figures = []
        for python in self.pythons:
            with self.kernel(python) as whole, self.kernel(python) as kernel:
                for each in (whole, kernel):
                    write_table(each.folder / "data.csv", sales, 30e6)
                unbroken = self.read(whole).calls
                chain = self.practice.chain.transfers
                before = len(chain)
                threading.Thread(target=self._interrupt, args=(kernel, before + unbroken // 2)).start()
                assert "Interrupt" in kernel.run(READ, ["y"] * 5).error
                self.read(kernel)
                figures.append((len(chain) - before, unbroken))
        shown = [f"{calls} calls in all, against {unbroken}" for calls, unbroken in figures]
        row("An upload interrupted halfway", *shown, "resumes", figures[0][0] <= figures[0][1] + 2)

    def _interrupt(self, kernel, payments):
        while len(self.practice.chain.transfers) < payments:
            time.sleep(0.005)
        os.kill(kernel.manager.provisioner.pid, 2)


PARTS = ("large_csv", "untouched", "growth", "resuming")

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--baseline", required=True, help="the Python of an environment with the other install")
    parser.add_argument("--csv", nargs="+", type=Path, default=[], help="tables of your own, to send as well")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    given = parser.parse_args()
    sockets.use_for_kernels()
    bench = Bench(given.baseline, given.csv)
    print("| Work | Ours | Baseline | Against the target | |\n|---|---|---|---|---|")
    try:
        for part in given.only:
            getattr(bench, part)()
    finally:
        bench.practice.close()
