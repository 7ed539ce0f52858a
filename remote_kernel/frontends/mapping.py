"""`%%sandbox --map`: each item's outputs in order, and `-o` as lists."""

from collections.abc import Iterable, Mapping, MutableMapping
from typing import Any

from ..cells import Cell
from ..console import Console
from ..fanout import FanOut
from ..outputs.translate import safe_error
from ..transfer import Files
from ..units import listing


def run_map(
    cell: Cell, lists: Mapping[str, Iterable[Any]], files: Files, console: Console, names: MutableMapping[str, Any]
) -> None:
    fan_out = FanOut(files.session, console, cell.options.provider, shows_outputs=True)
    is_empty = False
    try:
        files.offering(cell, console, lambda: fan_out.run_map(cell, lists))
        is_empty = not fan_out.results
    finally:
        # Keep what was paid for. Where nothing ran, the old values are worth more than a list of None.
        has_results = any(result.status in ("ok", "failed") for result in fan_out.results)
        if is_empty or has_results:
            for name in cell.options.outputs:
                names[name] = [result.variables.get(name) for result in fan_out.results]
    problems = {index: result for index, result in enumerate(fan_out.results) if result.error}
    if problems:
        by_status: dict[str, list[str]] = {}
        for index, result in problems.items():
            by_status.setdefault(result.status, []).append(str(index))
        summary = "; ".join(f"{status}: item {listing(items)}" for status, items in by_status.items())
        kept = " The -o variables are as they were."
        if has_results:
            kept = " Their places in the -o lists hold None; the other results are kept."
        kept = kept if cell.options.outputs else ""
        error = safe_error(
            "MapError", f"{len(problems):,} of {len(fan_out.results):,} items gave no result ({summary}).{kept}"
        )
        first = next(iter(problems.values())).error
        error.traceback[:0] = [*(first.traceback if first else ()), ""]
        raise error
