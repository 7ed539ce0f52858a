"""Reads a file that is too large for the snapshot straight out of a living sandbox, a part a call."""

import base64
import json
import math
from collections.abc import Iterator

from ..console import bar
from ..jobs import Job
from ..payment.purse import Purse
from ..runner.envelope import inflate
from ..units import dollars, size
from .base import Executor

PART_BYTES = 4_000_000
_SIZES = "import json,os,sys;print([os.path.getsize(name) for name in json.load(sys.stdin)])"
_PART = f"""import base64,json,sys,zlib
name,start=json.load(sys.stdin);file=open(name,'rb');file.seek(start)
print(base64.b64encode(zlib.compress(file.read({PART_BYTES}),1)).decode())"""


def _ask(executor: Executor, program: str, question: object, purse: Purse) -> str:
    (done,) = executor.submit([Job(program, stdin=json.dumps(question))], purse)
    if done.error:
        raise executor.provider.unexpected("the file could not be read", done.stderr[-300:])
    return done.stdout


def measure(executor: Executor, names: list[str], purse: Purse) -> dict[str, int]:
    answer = _ask(executor, _SIZES, names, purse) if names else "[]"
    try:
        return {name: abs(int(length)) for name, length in zip(names, json.loads(answer), strict=True)}
    except (ValueError, TypeError, OverflowError, RecursionError):
        raise executor.provider.unexpected("these are not the files' sizes", answer) from None


def price(executor: Executor, lengths: dict[str, int]) -> int:
    return sum(math.ceil(length / PART_BYTES) for length in lengths.values()) * executor.provider.price


def parts(executor: Executor, name: str, length: int, purse: Purse) -> Iterator[bytes]:
    """Raises ValueError if a part is damaged, or the file has changed size."""
    starts = range(0, length, PART_BYTES)
    for index, start in enumerate(starts):
        cost = dollars(price(executor, {name: length}))
        purse.console.activity = f"blockrun · fetching {size(length)} for {cost} · {bar(index, len(starts))}"
        part = inflate(base64.b64decode(_ask(executor, _PART, [name, start], purse)), PART_BYTES)[0]
        if len(part) != min(PART_BYTES, length - start):
            raise ValueError("it changed while it was being read")
        yield part
