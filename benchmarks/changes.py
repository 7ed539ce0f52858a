"""Measures what finding a cell's changes to libraries adds, beside an install that does not look for them.

python -m benchmarks.changes OTHER/bin/python
"""

import statistics
import sys

from benchmarks.folder import Bench
from tests.support import sockets

SET_UP = "import pandas as pd, numpy as np; frame = pd.DataFrame({'k': np.arange(999) % 7, 'x': np.arange(999.0)})"
CELLS = {
    "plain": "n = sum(range(99)); print(n)",
    "pandas": "frame['y'] = frame.x * 2; frame.sort_values('y', inplace=True)\npd.crosstab(frame.k, frame.x > 9).shape",
    "one that changes pandas": "pd.DataFrame.mine = 1",
}

if __name__ == "__main__":
    sockets.use_for_kernels()
    bench = Bench(sys.argv[1], [])
    print("| Cell | Provider | Ours, against the baseline |\n|---|---|---|")
    try:
        for provider in ("sandboxd", "blockrun"):
            with bench.kernel(sys.executable, provider) as ours, bench.kernel(sys.argv[1], provider) as other:
                for kernel in (ours, other):
                    bench.measure(kernel, SET_UP)
                for name, cell in CELLS.items():
                    times = [[bench.measure(kernel, cell).seconds for kernel in (ours, other)] for _ in range(11)]
                    mine, theirs = map(statistics.median, zip(*times, strict=True))
                    print(
                        f"| {name} | {provider} | {mine / theirs:.2f}x ({mine * 1e3:.0f} ms, {theirs * 1e3:.0f} ms) |"
                    )
    finally:
        bench.practice.close()
