"""Compresses what goes into the snapshot, and expands what comes from it. A secret's value stays out of it."""

from __future__ import annotations

import zlib
from typing import Iterator

from ...wire import frames
from ...wire.names import secret_variables

secrets: dict[str, str] = {}  # see `Request`


def compress(chunks: list[bytes], limit: int) -> bytes:
    """Gives up as soon as the blob is longer than `limit`."""
    if not secrets:
        return frames.compress(chunks, limit)
    from ...wire import pieces

    return pieces.without_secrets(b"".join(chunks), secrets, limit)


def expand(blob: bytes) -> Iterator[bytes]:
    if blob[:1] == b"x":  # the usual kind, which is not worth compiling `pieces` for
        yield zlib.decompress(blob)
        return
    from ...wire import pieces

    if len(blob) < 1_000_000:
        yield from pieces.expand(blob, secrets, 1 << 40)
        return
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(2) as pool:
        yield from pieces.expand(blob, secrets, 1 << 40, pool.map)


def hide(text: str) -> str:
    for value in secrets.values():
        text = text.replace(value, "***")
    return text


def environment() -> dict[str, str]:
    return secret_variables(secrets)
