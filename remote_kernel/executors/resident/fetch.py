"""Reads a file that is too large for the snapshot straight out of a living sandbox, a part a call."""

import json
import math
import secrets
from collections.abc import Iterator

from ...errors import NoTimeError
from ...model.units import bar, counted, duration, size
from ...payment.bill import Bill, Item
from ...wire import envelope
from ..turn import Turn
from .relay import Relay, covered_caps

PART_BYTES = 4_000_000
_SIZES = "R=json.dumps([os.path.getsize(name) for name in Q]).encode()"
_PART = "name,start,length=Q;file=open(name,'rb');file.seek(start);R=zlib.compress(file.read(length),1)"


class Fetcher:
    def __init__(self, relay: Relay, token: str, turn: Turn) -> None:
        self.relay, self.token, self.turn, self.provider = relay, token, turn, relay.provider

    def _ask(self, statements: str, question: object) -> bytes | None:
        marker = secrets.token_hex(6)
        program = envelope.reading_program(self.token, statements, marker)
        answer = self.relay.execute(program, json.dumps(question), 15, self.turn, collects=True)
        return self.relay.unframe(answer.done, marker)

    @property
    def _part_bytes(self) -> int:
        return min(PART_BYTES, self.provider.limits.stdout_bytes * 99 // 100)  # compressing can add a little

    def measure(self, names: list[str]) -> dict[str, int]:
        self.relay.afford(1, "Measuring those files", self.turn)
        answer = self._ask(_SIZES, names) or b""
        try:
            return {name: abs(int(length)) for name, length in zip(names, json.loads(answer), strict=True)}
        except (ValueError, TypeError, OverflowError, RecursionError) as error:
            raise self.provider.unexpected("these are not the files' sizes", answer) from error

    def bill(self, lengths: list[int]) -> Bill:
        """Raises if the sandbox would end first."""
        calls = sum(math.ceil(length / self._part_bytes) for length in lengths)
        leases, lease = self.relay.leases, self.relay.lease
        if calls * leases.pace.seconds > lease.left:
            raise NoTimeError(
                f"Fetching {size(sum(lengths))} takes {counted(calls, 'call')} of about {duration(leases.pace.seconds)}"
                f", but the sandbox ends in {duration(lease.left)}. Download a smaller file."
            )
        price = calls * leases.call_price(self.turn)
        return Bill("This download", [Item(price, "for its calls")], waived=covered_caps(lease.gpu, calls))

    def parts(self, name: str, length: int) -> Iterator[bytes]:
        """Raises ValueError if a part is damaged, or the file has changed size."""
        start = 0
        while start < length:
            self.turn.activity = f"{self.provider.name} · fetching {size(length)} · {bar(start, length)}"
            wanted = min(self._part_bytes, length - start)
            packed = self._ask(_PART, [name, start, wanted])
            if packed is None:  # the parts must be smaller, so there are more to pay for
                self.turn.purse.plan(self.bill([length - start]))
                continue
            part = envelope.inflate(packed, wanted)[0]
            if len(part) != wanted:
                raise ValueError("it changed while it was being read")
            start += wanted
            yield part
