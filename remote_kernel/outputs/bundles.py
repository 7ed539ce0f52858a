"""A MIME bundle from a sandbox, reduced to the types that can be made safe."""

import base64
import json
from typing import Any

from ..errors import excerpt
from .images import check_picture
from .text import has_active_tex, safe_text

PICTURES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_TEXTS = ("text/plain", "text/html", "text/markdown", "text/latex", "image/svg+xml")
MAX_TEXT = 10_000_000
MAX_JSON_DEPTH = 100


def safe_bundle(data: dict[str, Any], metadata: dict[str, Any], notices: list[str]) -> tuple[Any, Any]:
    """The safe data and metadata. Says in `notices` what was left out."""
    kept: dict[str, Any] = {}
    for mime, value in data.items():
        try:
            kept = _safe_entry(mime, value, notices) | kept
        except (ValueError, RecursionError) as error:
            notices.append(f"An output of type {excerpt(mime, 60)} was dropped: {error}.")
    sizes = {
        mime: {key: given[key] for key in ("width", "height") if type(given.get(key)) is int and 0 < given[key] < 1e5}
        for mime, given in metadata.items()
        if mime in PICTURES and isinstance(given, dict)
    }
    return kept, {mime: size for mime, size in sizes.items() if size}


def _safe_entry(mime: str, value: Any, notices: list[str]) -> dict[str, Any]:
    if mime in PICTURES and isinstance(value, str | bytes):
        picture = base64.b64decode(value) if isinstance(value, str) else value
        return {check_picture(picture): base64.b64encode(picture).decode()}
    if mime == "application/json":
        return {mime: _safe_json(value, 0)}
    if mime not in _TEXTS:
        raise ValueError("script and widgets from a sandbox are not run here")
    if not isinstance(value, str) or len(value) > MAX_TEXT:
        raise ValueError("it is not text of a usable length")
    text = safe_text(value)
    if mime == "text/latex" and has_active_tex(text):
        raise ValueError("it has TeX that makes links, styles or macros")
    if mime == "image/svg+xml":
        from .svg import safe_svg

        return {mime: safe_svg(text, notices)}
    if mime in ("text/html", "text/markdown"):
        from .html import safe_html, safe_markdown

        return {mime: safe_html(text, notices)} if mime == "text/html" else safe_markdown(text, notices)
    return {mime: text}


def _safe_json(value: Any, depth: int) -> Any:
    if depth > MAX_JSON_DEPTH or isinstance(value, bytes):
        raise ValueError("it is not JSON of a usable depth")
    if isinstance(value, dict):
        return {safe_text(key): _safe_json(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        return [_safe_json(item, depth + 1) for item in value]
    if isinstance(value, float) and json.dumps(value) != repr(value):  # NaN and infinity are not JSON
        return repr(value)
    return safe_text(value) if isinstance(value, str) else value
