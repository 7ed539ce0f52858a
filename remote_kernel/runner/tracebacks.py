"""An exception as an output event, with the runner's frames left out."""

from __future__ import annotations

import traceback
from typing import Any

_HIDDEN = ("<sandbox>", "<frozen importlib._bootstrap")
MAX_CHARACTERS = 20_000


def _prune(summary: Any, seen: set[int]) -> None:
    if summary is None or id(summary) in seen:
        return
    seen.add(id(summary))
    frames = [frame for frame in summary.stack if not frame.filename.startswith(_HIDDEN)]
    if len(frames) < len(summary.stack):  # before the user's first frame there is only our event loop
        while frames and not frames[0].filename.startswith("<cell"):
            del frames[0]
    summary.stack[:] = frames
    for inner in (summary.__cause__, summary.__context__, *(getattr(summary, "exceptions", None) or ())):
        _prune(inner, seen)


def _shorten(text: str) -> str:
    half = MAX_CHARACTERS // 2
    return text if len(text) <= MAX_CHARACTERS else f"{text[:half]}\n[...]\n{text[-half:]}"


def describe(error: BaseException) -> dict[str, Any]:
    summary = traceback.TracebackException.from_exception(error)
    _prune(summary, set())
    text, kind = "".join(summary.format()), type(error)
    if kind.__module__.startswith(f"{__package__}."):
        text = text.replace(f"{kind.__module__}.", "")
    try:
        value = str(error)
    except Exception:
        value = "<exception str() failed>"
    return {"kind": "error", "name": kind.__name__, "value": _shorten(value), "traceback": _shorten(text)}
