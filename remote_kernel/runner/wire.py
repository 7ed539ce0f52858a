"""The sandbox's end of the wire format; `envelope` is the client's.

A reply is one line of ASCII: `MARKER:crc32:base64:MARKER`. The base64 holds a compressed JSON header
followed by the bytes that the header points to. When it is too long for stdout it is left empty, and
the same bytes go to files.
"""

from __future__ import annotations

import _json  # `json` would import `re`, which doubles the runner's start
import binascii
import marshal
import os
import zlib
from typing import Any, Iterable


def encode(message: Any) -> bytes:
    tail = bytearray()

    def point_to(blob: bytes) -> dict[str, list[int]]:
        tail.extend(blob)
        return {"\0": [len(tail) - len(blob), len(tail)]}

    return zlib.compress(to_json(message, point_to)) + tail


def to_json(value: Any, default: Any = None) -> bytes:
    settings: Any = (None, default, _json.encode_basestring_ascii, None, ":", ",", False, False, True)
    return "".join(_json.make_encoder(*settings)(value, 0)).encode()


def compress(chunks: Iterable[bytes], limit: int) -> bytes:
    """Gives up as soon as the result is longer than `limit`."""
    stream, result = zlib.compressobj(), bytearray()
    for chunk in chunks:
        for start in range(0, len(chunk), 1 << 18):
            result += stream.compress(memoryview(chunk)[start : start + (1 << 18)])
            if len(result) > limit:
                return bytes(result)
    return bytes(result + stream.flush())


def frame(body: bytes, marker: str, inline: bool = True) -> bytes:
    text = binascii.b2a_base64(body, newline=False) if inline else b""
    return b"\n%s:%d:%s:%s\n" % (marker.encode(), zlib.crc32(body), text, marker.encode())


def open_cargo(cargo: bytes) -> dict[str, Any]:
    blobs, _, packed = marshal.loads(cargo)
    return dict(marshal.loads(zlib.decompress(packed)), blobs=blobs)


def write_all(descriptor: int, data: bytes | memoryview) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(descriptor, rest) :]


def post(descriptor: int, message: Any) -> None:
    """Send a message between the supervisor and its worker."""
    data = marshal.dumps(message)
    write_all(descriptor, len(data).to_bytes(4, "big") + data)


def work_folder(token: str) -> str:
    """The same path on every call, so that a path kept in a variable stays true."""
    return f"{'/workspace' if os.access('/workspace', os.W_OK) else '/tmp'}/sandbox-{token}"


def remove_tree(path: str) -> None:
    try:
        os.rmdir(path)
    except FileNotFoundError:
        pass
    except OSError:
        import shutil

        shutil.rmtree(path, ignore_errors=True)
