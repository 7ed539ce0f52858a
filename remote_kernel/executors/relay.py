"""Calls to a resident interpreter through BlockRun's `exec`, with cargo in resumable chunks."""

import base64
import secrets
import zlib

from ..console import bar
from ..errors import ProviderError, ShortWindowError
from ..jobs import Completed
from ..payment.call import Call
from ..payment.exchange import pay
from ..payment.purse import Purse
from ..providers.blockrun import CHUNK_BYTES, BlockRun, is_unknown_sandbox
from ..runner import envelope
from ..units import dollars, size

_OVERHEAD_SECONDS = 4


class SandboxGone(ProviderError):
    """The provider no longer has the sandbox, so the command did not run."""


def folder(token: str, sandbox_id: str) -> str:
    """Unisolated practice sandboxes share one /tmp, and a new one must not find the old one's resident."""
    return f"/tmp/resident-{token}-{zlib.crc32(sandbox_id.encode()):x}"


class Relay:
    def __init__(self, provider: BlockRun, sandbox_id: str, token: str) -> None:
        self.provider, self.sandbox_id, self.token = provider, sandbox_id, token
        self.stored: dict[int, int] = {}  # the checksum of the chunk at each offset of the sandbox's cargo file
        self.longest_wait = 55.0

    def missing(self, cargo: bytes) -> list[int]:
        """Offsets of the chunks that need a call of their own. The last rides with the question."""
        offsets = range(0, len(cargo), CHUNK_BYTES)[:-1]
        return [at for at in offsets if self.stored.get(at) != zlib.crc32(cargo[at : at + CHUNK_BYTES])]

    def _call(self, offset: int, chunk: bytes, start: bool, question: str, seconds: float) -> Call:
        program = envelope.relay_program(folder(self.token, self.sandbox_id), offset, start, question)
        return self.provider.execute(self.sandbox_id, program, base64.b85encode(chunk).decode(), seconds)

    def price(self, purse: Purse) -> int:
        return purse.account.likely_price(self._call(0, b"", False, "", 1))

    def _send(self, call: Call, purse: Purse, reserved: bool = False) -> Completed:
        try:
            return self.provider.read(pay(call, purse, reserved), [])[0]
        except ProviderError as error:
            raise SandboxGone("The sandbox is gone.") if is_unknown_sandbox(error) else error from None

    def upload(self, cargo: bytes, purse: Purse) -> None:
        offsets = self.missing(cargo)
        for done, offset in enumerate(offsets):
            price = dollars(len(offsets) * self.price(purse))
            purse.console.activity = f"blockrun · sending {size(len(cargo))} for {price} · {bar(done, len(offsets))}"
            purse.console.tick()
            chunk = cargo[offset : offset + CHUNK_BYTES]
            self.stored.pop(offset, None)
            stored = self._send(self._call(offset, chunk, False, "", 15), purse)
            if stored.error:
                raise self.provider.unexpected(stored.error.value, stored.stderr[-300:])
            self.stored[offset] = zlib.crc32(chunk)

    def ask(
        self,
        verb: str,
        sequence: int,
        wait: float,
        first_event: int,
        purse: Purse,
        cargo: bytes = b"",
        start: bool = False,
    ) -> tuple[Completed, str]:
        """What the `exec` printed, and the marker of the reply in it."""
        marker, offset = secrets.token_hex(6), max(0, len(cargo) - 1) // CHUNK_BYTES * CHUNK_BYTES
        if cargo:
            self.stored.pop(offset, None)
        while True:
            wait = min(wait, self.longest_wait)
            question = f"{verb} {sequence} {marker} {wait} {first_event} {len(cargo)} {zlib.crc32(cargo)}"
            call = self._call(offset, cargo[offset:], start, question, wait + _OVERHEAD_SECONDS)
            try:
                return self._send(call, purse, reserved=verb == "stop"), marker
            except ShortWindowError as error:
                if error.seconds < _OVERHEAD_SECONDS + 1:
                    raise
                self.longest_wait = error.seconds - _OVERHEAD_SECONDS
