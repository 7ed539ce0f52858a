"""Questions to a resident interpreter, through calls that carry only so much each way.

Cargo goes in chunks, and an upload resumes where it broke off. A long reply comes in parts. Every command
here can safely be sent twice, so one that the provider did not start in time is simply sent again.
"""

import base64
import math
import secrets
import zlib
from collections.abc import Callable
from dataclasses import replace

from ...errors import NoTimeError, ProviderError, ShortWindowError, UnknownOutcomeError
from ...model.jobs import Completed
from ...model.units import bar, dollars, size
from ...payment.bill import Bill, Cap, Item
from ...wire import envelope, frames
from ...wire.envelope import Cargo, Parcel
from ...wire.messages import Question, Report, Verb
from .. import report
from ..turn import Turn
from .lease import Lease, Standing
from .leases import Leases
from .plan import LEAST_SECONDS, closing_seconds

LONGEST_WAIT = 55.0
_OVERHEAD_SECONDS = 4
_TRIES = 3
_SMALLEST_PART = 2_000
# The size of part to ask for after each failure in a row: a gateway may drop a long reply rather than cut it.
_CAUTIOUS_PARTS = (700_000, 180_000, 45_000)


class TooSlow(NoTimeError):
    def __init__(self) -> None:
        super().__init__("At the pace of its calls so far, the upload would not end in the sandbox's time.")


def parcel_path(token: str, parcel: Parcel) -> str:
    return f"/tmp/parcels-{token}/{parcel.name}"


def folder(token: str, sandbox_id: str) -> str:
    """Unisolated practice sandboxes share one /tmp, and a new one must not find the old one's resident."""
    return f"/tmp/resident-{token}-{zlib.crc32(sandbox_id.encode()):x}"


def covered_caps(gpu: str, calls: int = 1) -> tuple[Cap, ...]:
    """The yes that bought a GPU covers the calls that use it, but many at once are a decision of their own."""
    if not gpu:
        return ()
    return ("session",) if calls > 2 else ("cell", "session")


class Relay:
    def __init__(self, leases: Leases, lease: Lease, token: str) -> None:
        self.leases, self.lease, self.provider = leases, lease, leases.provider
        self.cargo_path = f"{folder(token, lease.sandbox_id)}/cargo"
        self.stored: dict[tuple[str, int], int] = {}  # the checksum of each chunk there, by its file and offset
        self.answered = 0  # calls
        self._failures = 0
        self._last_seconds = 0.0  # of a call, without any wait for a rate limit or a question

    def afford(self, calls: int, purpose: str, turn: Turn, ask: bool = True, sends_data: bool = False) -> None:
        """Set aside the price of `calls` more, and of the one that stops the cell."""
        price = self.leases.call_price(turn)
        items = [Item(calls * price, "for calls"), Item(price, "kept back to stop the cell")]
        turn.purse.plan(Bill(purpose, items, waived=covered_caps(self.lease.gpu), sends_data=sends_data), ask)

    def execute(
        self, program: str, text: str, seconds: float, turn: Turn, reserved: bool = False, collects: bool = False
    ) -> tuple[Completed, int]:
        """What a command printed, and how many times it was sent."""
        call = replace(self.provider.execute(self.lease.sandbox_id, program, text, seconds), collects=collects)
        for attempt in range(1, _TRIES + 1):
            response = self.leases.call(self.lease, call, turn, reserved)
            self.answered += 1
            self._last_seconds = response.seconds
            (done,) = self.provider.read(response, [])
            if not self.provider.was_late(done):
                return done, attempt
            if reserved:
                break
            if attempt < _TRIES:
                self.afford(1, "Waiting for the sandbox to start", turn)
        raise UnknownOutcomeError(f"The sandbox did not answer in the time that {self.provider.name} gives a call.")

    # Sending

    def _last_chunk(self, cargo: bytes) -> int:
        """The offset of the one that rides with the question."""
        return max(0, len(cargo) - 1) // self.provider.limits.chunk_bytes * self.provider.limits.chunk_bytes

    def _missing(self, path: str, data: bytes) -> list[int]:
        step = self.provider.limits.chunk_bytes
        return [
            at for at in range(0, len(data), step) if self.stored.get((path, at)) != zlib.crc32(data[at : at + step])
        ]

    def chunks_for(self, cargo: Cargo) -> int:
        return len(self._missing(self.cargo_path, cargo.data[: self._last_chunk(cargo.data)]))

    def send_ahead(self, cargo: Cargo, turn: Turn) -> None:
        self._upload(self.cargo_path, cargo.data[: self._last_chunk(cargo.data)], turn)

    def store(self, parcel: Parcel, turn: Turn) -> None:
        if parcel.name not in self.lease.parcels:
            self._upload(parcel_path(self.leases.token, parcel), parcel.data, turn)
            self.lease.parcels.add(parcel.name)

    def _upload(self, path: str, data: bytes, turn: Turn) -> None:
        offsets = self._missing(path, data)
        pace = self.leases.pace
        price = dollars(len(offsets) * self.leases.call_price(turn))
        for done, offset in enumerate(offsets):
            needed = (len(offsets) - done) * pace.seconds + LEAST_SECONDS + closing_seconds(self.lease.lifetime)
            if done >= 3 and self.lease.left < needed:
                raise TooSlow
            turn.activity = f"{self.provider.name} · sending {size(len(data))} for {price} · {bar(done, len(offsets))}"
            turn.tick()
            chunk = data[offset : offset + self.provider.limits.chunk_bytes]
            self.stored.pop((path, offset), None)
            program = envelope.relay_program(path, offset)
            stored, _ = self.execute(program, base64.b85encode(chunk).decode(), 15, turn)
            if stored.error:
                raise self.provider.unexpected(stored.error.value, stored.stderr[-300:])
            self.stored[path, offset] = zlib.crc32(chunk)
            pace.note(self._last_seconds)

    # Asking

    def ask(
        self,
        verb: Verb,
        sequence: int,
        wait: float,
        first_event: int,
        turn: Turn,
        cargo: bytes = b"",
        start: bool = False,
        reserved: bool = False,
    ) -> Report:
        """The answer is held for up to `wait` s while the run goes on."""
        marker = secrets.token_hex(6)

        def put(verb: Verb, position: int, cargo: bytes = b"") -> tuple[Completed, int]:
            offset = self._last_chunk(cargo)
            if cargo:
                self.stored.pop((self.cargo_path, offset), None)
            text = base64.b85encode(cargo[offset:]).decode()
            while True:
                held = 0 if verb == "more" else min(wait, self.provider.limits.window - _OVERHEAD_SECONDS)
                usable = max(1, self.lease.left - closing_seconds(self.lease.lifetime))
                question: Question = {
                    "verb": verb,
                    "sequence": sequence,
                    "marker": marker,
                    "wait": held,
                    "usable": round(usable, 1),
                    "first_event": first_event,
                    "cargo_bytes": len(cargo),
                    "cargo_crc": zlib.crc32(cargo),
                    "position": position,
                    "length": self._part_bytes,
                }
                program = envelope.relay_program(self.cargo_path, offset, question, start and verb == "run")
                try:
                    return self.execute(program, text, held + _OVERHEAD_SECONDS, turn, reserved, verb != "run")
                except ShortWindowError as error:
                    if error.seconds < _OVERHEAD_SECONDS + 1:
                        raise
                    self.provider.limits.window = error.seconds

        try:
            done, attempts = put(verb, 0, cargo)
            took = self._last_seconds
            reserved = False
            if done.stdout.strip() == envelope.RESIDENT_ABSENT:
                return frames.refusal("no supervisor" if attempts == 1 else "forgotten run")
            body = self._gather(done, marker, lambda position: put("more", position)[0], turn)
        except ProviderError as error:
            if error.status >= 500 and self.lease.standing is Standing.READY:
                self._failures += 1
            raise
        reply = report.parse(body, self.provider)
        if verb == "run" and not start and not reply["running"]:
            self.leases.pace.note(took - sum(end["seconds"] for end in report.ends(reply["events"])))
        return reply

    @property
    def _part_bytes(self) -> int:
        sizes = (self.provider.limits.stdout_bytes, *_CAUTIOUS_PARTS[: self._failures])
        return min(sizes)

    def unframe(self, done: Completed, marker: str) -> bytes | None:
        """None if the provider cut it short. Its limit is then known, and a smaller part will pass."""
        try:
            part = envelope.unframe(done.stdout, marker)
        except envelope.CutShort as error:
            fitting = envelope.bytes_within(len(done.stdout))
            if not _SMALLEST_PART <= fitting < self.provider.limits.stdout_bytes:
                raise self.provider.unexpected(str(error), done.stdout[-300:]) from error
            self.provider.limits.stdout_bytes = fitting
            return None
        except ValueError as error:
            raise self.provider.unexpected(str(error), done.stdout[-300:]) from error
        if part is None:
            problem = done.error.value if done.error else "the result is not in it"
            raise self.provider.unexpected(problem, (done.stderr or done.stdout).strip()[-300:])
        return part

    def _gather(self, done: Completed, marker: str, more: Callable[[int], Completed], turn: Turn) -> bytes:
        body = bytearray()
        total = 0
        while True:
            part = self.unframe(done, marker)
            if part is not None:
                stated = int.from_bytes(part[:4])
                data = part[4:]
                is_short = len(data) < min(self._part_bytes, stated - len(body))
                if not 0 < stated <= 2 * self.provider.limits.reply_bytes or total not in (0, stated) or is_short:
                    raise self.provider.unexpected("its parts do not fit together", "")
                body += data
                total = stated
                if len(body) >= total:
                    break
            self.afford(math.ceil((total - len(body)) / self._part_bytes) or 1, "Fetching this cell's result", turn)
            done = more(len(body))
        if total > self._part_bytes:  # it was the size that made those calls fail
            self.provider.limits.stdout_bytes = self._part_bytes
        self._failures = 0
        return bytes(body)
