"""Writing files so that a crash leaves the old one whole, and nothing is replaced by accident."""

import os
import secrets
from collections.abc import Iterable
from pathlib import Path


def write_file(path: Path, content: Iterable[bytes], replace: bool, mode: int = 0o666) -> None:
    """Raises FileExistsError unless `replace`."""
    draft = path.with_name(f".{secrets.token_hex(6)}.part")
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.writelines(content)
            file.flush()
            os.fsync(file.fileno())
        if not replace:
            path.touch(mode, exist_ok=False)  # claims the name, atomically
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_private(path: Path, content: bytes, replace: bool) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_file(path, [content], replace, 0o600)
