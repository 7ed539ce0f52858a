"""Measures sandbox-kernel against the official x402 client posting each cell, side by side in one run.

    python -m benchmarks.speed [--notebooks FOLDER] [--only NAME ...]

Both pay the same practice providers, which add 100 ms to every round trip where a row says so.
"""

import argparse
import itertools
import os
import secrets
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import nbformat
import psutil
from eth_account import Account
from x402 import x402ClientSync
from x402.http.clients import x402_requests
from x402.mechanisms.evm import EthAccountSigner
from x402.mechanisms.evm.exact.register import register_exact_evm_client

from benchmarks import fidelity
from remote_kernel import Sandbox
from remote_kernel.payment.ledger import Ledger
from remote_kernel.providers.registry import PROVIDERS
from tests.support import rig, sockets

CELLS = ["total = 0", *(f"total += {number}\nprint(total)" for number in range(29))]
# What a client that kept state with dill would move: the session, compressed, out and back with every cell.
DILL_SIZE = """
def _size():
    import dill, zlib
    hidden, kept = get_ipython().user_ns_hidden, {}
    for name, value in list(globals().items()):
        if not name.startswith('_') and name not in hidden:
            try: kept[name] = value if dill.dumps(value, recurse=True) else None
            except Exception: pass
    return len(zlib.compress(dill.dumps(kept, recurse=True)))
print(_size())
"""


def timed(action):
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def median_time(action, repeats):
    return statistics.median(timed(action) for _ in range(repeats))


def row(work, measured, target, is_met):
    print(f"| {work} | {measured} | {target} | {'met' if is_met else 'MISSED'} |", flush=True)


class Bench:
    def __init__(self, notebooks):
        self.practice, self.notebooks = rig.start_providers(), notebooks
        client = x402ClientSync()
        register_exact_evm_client(client, EthAccountSigner(Account.create()))
        self.official = x402_requests(client)
        self.official.trust_env = False

    @contextmanager
    def fresh(self, latency=0.0, provider="sandboxd"):
        """A new home, wallet and folder."""
        with tempfile.TemporaryDirectory() as folder:
            caps = {"max_per_cell": 100, "max_per_session": 1000, "max_per_day": 1000}
            os.environ.update(rig.environment(self.practice, Path(folder, "home"), provider=provider, **caps))
            self.practice.latency = latency
            yield Path(folder)

    @contextmanager
    def kernel(self, latency=0.0, provider="sandboxd", magic=False):
        """Started, and left alone for as long as a person takes to press a key."""
        with (
            self.fresh(latency, provider) as folder,
            rig.Kernel(rig.STOCK if magic else rig.OURS, folder / "work") as kernel,
        ):
            kernel.run("%load_ext remote_kernel") if magic else None
            time.sleep(2)
            yield kernel

    def measure(self, action):
        """Seconds, millionths paid, and requests."""
        self.practice.log.clear()
        before = len(self.practice.chain.transfers)
        seconds = timed(action)
        return (
            seconds,
            sum(t.amount for t in list(self.practice.chain.transfers.values())[before:]),
            len(self.practice.log),
        )

    def post(self, code):
        body = {"command": "python3 main.py", "files": {"main.py": code}}
        self.official.post(
            self.practice.url("sandboxd") + "/v1/execute-command", json=body, timeout=60
        ).raise_for_status()

    def run_all(self):
        trials = []
        for _ in range(3):
            with self.kernel(0.1) as kernel:
                trials.append(self.measure(lambda kernel=kernel: succeed(kernel.run_all(CELLS))))
        ours, base = sorted(trials)[1], self.measure(lambda: [self.post(cell) for cell in CELLS])
        faster, cheaper = base[0] / ours[0], base[1] / ours[1]
        measured = f"{faster:.1f}x faster ({ours[0]:.2f} s, {base[0]:.1f} s), {cheaper:.0f}x cheaper"
        row(
            "30 short stateful cells, Run All in a new kernel, 100 ms", measured, "15x, 15x", min(faster, cheaper) >= 15
        )

    def one_cell(self):
        with self.kernel(0.1) as kernel:
            succeed([kernel.run("total = 0")])
            pairs = [
                (self.measure(lambda: succeed([kernel.run(CELLS[5])])), timed(lambda: self.post(CELLS[5])))
                for _ in range(31)
            ]
        ours, base = (statistics.median(pair[0][0] for pair in pairs), statistics.median(pair[1] for pair in pairs))
        requests = max(pair[0][2] for pair in pairs)
        measured = f"{requests} request, {base / ours:.2f}x faster ({ours * 1e3:.0f} ms, {base * 1e3:.0f} ms)"
        row("One short stateful cell, 100 ms", measured, "1 request, 1.4x", requests == 1 and base / ours >= 1.4)

    def notebook_traffic(self):
        if not self.notebooks:
            return print("| Notebooks | not measured: give --notebooks FOLDER | | |")
        self.practice.latency, alone, shared, dill_bytes = 0, fidelity.Tally(), fidelity.Tally(), 0
        for name, cells in fidelity.notebooks(self.notebooks):
            stock = [fidelity.run_stock(cells), fidelity.run_stock(cells)]
            fidelity.compare(name, cells, stock, self.practice, "sandboxd", alone)
            fidelity.compare(name, cells, stock, self.practice, "sandboxd", shared, run_all=True)
            with tempfile.TemporaryDirectory() as folder, rig.Kernel(rig.STOCK, folder) as kernel:
                sizes = [
                    int(kernel.run(DILL_SIZE, store_history=False).stdout or 0) for cell in cells if kernel.run(cell)
                ]
            dill_bytes += sum(before + after for before, after in itertools.pairwise(sizes))
        count, calls = alone.verdicts.total(), len(shared.call_bytes)
        measured = (
            f"{count / calls:.1f}x fewer ({calls} calls, {count} cells); {shared.verdicts['matched']} match, "
            f"against {alone.verdicts['matched']} cell by cell"
        )
        row(
            "Notebooks, Run All",
            measured,
            "10x, fidelity no lower",
            count >= 10 * calls and shared.verdicts["matched"] >= alone.verdicts["matched"],
        )
        total, median = sum(alone.call_bytes), statistics.median(alone.call_bytes)
        measured = (
            f"{dill_bytes / total:.1f}x fewer bytes ({total / 1e6:.1f} MB, {dill_bytes / 1e6:.0f} MB); median "
            f"{median / 1e3:.1f} kB a call"
        )
        return row(
            "Notebooks, cell by cell, against `dill`",
            measured,
            "10x",
            dill_bytes >= 10 * total,
        )

    def ignored_variable(self):
        with self.kernel() as kernel:
            succeed([kernel.run("import os; big = os.urandom(400_000); n = 0"), kernel.run("n += 1")])
        size = self.practice.log[-1].bytes
        row("A cell that ignores a 400 kB variable", f"{size / 1e3:.0f} kB", "60 kB", size <= 60_000)

    def fan_out(self):
        def post_each():
            for number in range(200):
                body = {"submissions": [{"language_id": 71, "source_code": f"print({number} ** 2)"}]}
                self.official.post(self.practice.url("execbox") + "/batch", json=body, timeout=60).raise_for_status()

        with self.fresh(0.1), Sandbox("execbox") as sandbox:
            ours, base = self.measure(lambda: sandbox.map("x ** 2", x=range(200))), self.measure(post_each)
            assert [result.text for result in sandbox.last_results] == [str(number**2) for number in range(200)]
        faster, cheaper = base[0] / ours[0], base[1] / ours[1]
        measured = f"{cheaper:.0f}x cheaper, {faster:.1f}x faster ({ours[0]:.1f} s, {base[0]:.0f} s)"
        row("200 items through `map` on execbox, 100 ms", measured, "20x, 10x", cheaper >= 20 and faster >= 10)

    def start(self):
        stock, ours, loads = [], [], []
        with self.fresh() as folder:
            for _ in range(9):
                with rig.Kernel(rig.STOCK, folder) as kernel:
                    stock.append(kernel.start_seconds)
                    loads.append(timed(lambda kernel=kernel: succeed([kernel.run("%load_ext remote_kernel")])))
                with rig.Kernel(rig.OURS, folder) as kernel:
                    ours.append(kernel.start_seconds)
        stock, ours, load = map(statistics.median, (stock, ours, loads))
        row("Kernel start", f"{ours / stock:.2f}x stock ({ours:.2f} s, {stock:.2f} s)", "1.1x", ours <= 1.1 * stock)
        row("`%load_ext`", f"{load / stock:.2f} of that start ({load * 1e3:.0f} ms)", "0.2", load < stock / 5)

    def long_session(self):
        for provider in ("sandboxd", "blockrun"):
            # Two sessions take turns, so that the machine's drift falls on both alike.
            with self.kernel(provider=provider) as young, self.kernel(provider=provider) as old:
                for kernel, count in ((young, 10), (old, 2000)):
                    for number in range(count):
                        succeed([kernel.run(f"v{number % 100} = [{number}]; v{number % 100}")])
                times = [
                    [timed(lambda k=kernel: succeed([k.run("v1.append(0); len(v1)")])) for kernel in (young, old)]
                    for _ in range(21)
                ]
                memory = [
                    psutil.Process(kernel.manager.provisioner.pid).memory_info().rss / 1e6 for kernel in (young, old)
                ]
            early, late = map(statistics.median, zip(*times, strict=True))
            measured = (
                f"{late / early:.2f}x cell 10 ({late * 1e3:.0f} ms, {early * 1e3:.0f} ms); {memory[1]:.0f} MB, "
                f"{memory[0]:.0f} MB"
            )
            row(f"Cell 2,000, with 100 variables, on {provider}", measured, "1.2x", late <= 1.2 * early)

    def long_ledger(self):
        with self.kernel() as empty, self.kernel() as full:
            ledger = Ledger(Path(os.environ["SANDBOX_KERNEL_HOME"], "ledger.sqlite3"))
            with ledger.transaction():
                for _ in range(100_000):
                    ledger.record(
                        {"nonce": secrets.token_hex(32), "from": "a", "to": "b", "value": "1", "validBefore": "0"},
                        "s",
                        "n",
                        "p",
                    )
            times = [[timed(lambda k=kernel: succeed([k.run("x = 1")])) for kernel in (empty, full)] for _ in range(21)]
        small, large = map(statistics.median, zip(*times, strict=True))
        row(
            "A ledger of 100,000 rows, all of today", f"{large / small:.2f}x an empty one", "1.2x", large <= 1.2 * small
        )

    def growth(self):
        cells = {
            "output (20,000 lines)": lambda scale: f"for n in range({2_000 * scale}): print(n, 'x' * 50)",
            "variables (5,000)": lambda scale: f"globals().update({{f'v{{n}}': [n] for n in range({500 * scale})}})",
            "data (2 MB)": lambda scale: f"import os; data = os.urandom({200_000 * scale})",
        }
        for name, cell in cells.items():
            figures = []
            for scale in (1, 10):
                with self.kernel() as kernel:
                    kernel.run("0")
                    seconds = median_time(lambda k=kernel, c=cell, s=scale: succeed([k.run(c(s))]), 3)
                    figures.append((seconds, psutil.Process(kernel.manager.provisioner.pid).memory_info().rss))
            slower, larger = (after / before for before, after in zip(*figures, strict=True))
            row(
                f"Ten times the {name}",
                f"{slower:.1f}x the time ({figures[1][0]:.2f} s), {larger:.2f}x the memory",
                "10x",
                max(slower, larger) <= 10,
            )

    def interrupt(self):
        for provider in ("sandboxd", "blockrun"):
            with self.kernel(0.1, provider) as kernel:
                kernel.run("import time")
                run = kernel.send("time.sleep(5)")
                time.sleep(1)
                seconds = timed(lambda k=kernel, run=run: (k.manager.interrupt_kernel(), k.wait(run)))
            row(
                f"An interrupt on {provider}, 100 ms",
                f"{seconds:.2f} s",
                "1 s",
                seconds < 1 and "Interrupt" in run.error,
            )

    def front_ends(self):
        print(
            "\n| ms, 100 ms round trip | kernel | magic | API | command line, 30 cells, with its start "
            "|\n|---|---|---|---|---|"
        )
        for provider in PROVIDERS:
            figures = []
            for magic in (False, True):
                with self.kernel(0.1, provider, magic) as kernel:
                    kernel.run("%%sandbox\ntotal = 0")
                    figures.append(median_time(lambda k=kernel: succeed([k.run(f"%%sandbox\n{CELLS[5]}")]), 7))
            with self.fresh(0.1, provider) as folder, Sandbox() as sandbox:
                sandbox.run("total = 0")
                figures.append(median_time(lambda: sandbox.run(CELLS[5]).raise_for_error(), 7))
                nbformat.write(
                    nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in CELLS]),
                    folder / "n.ipynb",
                )
                command = [
                    sys.executable,
                    "-c",
                    "from remote_kernel.frontends.cli import main; main()",
                    "run",
                    folder / "n.ipynb",
                ]
                figures.append(
                    median_time(lambda command=command: subprocess.run(command, check=True, capture_output=True), 3)
                )
            print(f"| {provider} | {' | '.join(f'{figure * 1e3:.0f}' for figure in figures)} |", flush=True)


def succeed(runs):
    assert all(run.status == "ok" for run in runs), [run.error for run in runs]


PARTS = (
    "run_all one_cell notebook_traffic ignored_variable fan_out start long_session long_ledger growth "
    "interrupt front_ends"
).split()

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--notebooks", help="a folder of notebooks that you trust: they run on this machine")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    given = parser.parse_args()
    sockets.use_for_kernels()
    bench = Bench(given.notebooks)
    print("| Work | Measured (ours, then the baseline) | Target | |\n|---|---|---|---|")
    try:
        for part in given.only:
            getattr(bench, part)()
    finally:
        bench.practice.close()
