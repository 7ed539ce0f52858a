"""The sandbox's end of the wire format; `envelope` is the client's.

A reply is one line of ASCII: `MARKER:crc32:base64:MARKER`. The base64 holds a compressed JSON header
followed by the bytes that the header points to. When it is too long for stdout it is left empty, and
the same bytes go to files.
"""

from __future__ import annotations

import _json  # `json` would import `re`, which doubles the runner's start
import binascii
import marshal
import zlib
from typing import TYPE_CHECKING, Any, Iterable

if TYPE_CHECKING:
    from .messages import Refusal, Report


def encode(report: Report) -> bytes:
    tail = bytearray()

    def point_to(blob: bytes) -> dict[str, list[int]]:
        tail.extend(blob)
        return {"\0": [len(tail) - len(blob), len(tail)]}

    return zlib.compress(to_json(report, point_to)) + tail


def to_json(value: Any, default: Any = None) -> bytes:
    settings: Any = (None, default, _json.encode_basestring_ascii, None, ":", ",", False, False, True)
    return "".join(_json.make_encoder(*settings)(value, 0)).encode()


def compress(chunks: Iterable[bytes], limit: int) -> bytes:
    """Gives up as soon as the result is longer than `limit`."""
    stream = zlib.compressobj()
    result = bytearray()
    for chunk in chunks:
        for start in range(0, len(chunk), 1 << 18):
            result += stream.compress(memoryview(chunk)[start : start + (1 << 18)])
            if len(result) > limit:
                return bytes(result)
    return bytes(result + stream.flush())


def frame(body: bytes, marker: str, inline: bool = True) -> bytes:
    text = binascii.b2a_base64(body, newline=False) if inline else b""
    return b"\n%s:%d:%s:%s\n" % (marker.encode(), zlib.crc32(body), text, marker.encode())


def refusal(why: Refusal) -> Report:
    return {"events": [], "changes": {}, "running": False, "alive": False, "refusal": why}


def open_cargo(cargo: bytes) -> tuple[Any, dict[str, bytes]]:
    """The request and its blobs (see `envelope.Cargo`)."""
    request_bytes = int.from_bytes(cargo[-4:], "big")
    request, spans = marshal.loads(zlib.decompress(cargo[-4 - request_bytes : -4]))
    return request, {name: cargo[start:end] for name, (start, end) in spans.items()}
