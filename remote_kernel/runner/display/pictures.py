"""Draws figures, and shrinks pictures to fit a reply."""

from __future__ import annotations

import io
from typing import Any

from ..base.channel import channel


def print_figure(figure: Any, fmt: str = "png", **options: Any) -> Any:
    picture = io.BytesIO()
    defaults = {"facecolor": figure.get_facecolor(), "edgecolor": figure.get_edgecolor(), "dpi": figure.dpi}
    figure.canvas.print_figure(picture, format=fmt, **{"bbox_inches": "tight", **defaults, **options})
    return picture.getvalue().decode() if fmt == "svg" else picture.getvalue()


def shrunk(picture: bytes) -> bytes:
    try:
        from PIL import Image

        original = Image.open(io.BytesIO(picture))
        scale = 1.0
        while len(picture) > channel.image_bytes:
            scale *= 0.9 * (channel.image_bytes / len(picture)) ** 0.5
            size = (max(1, int(original.width * scale)), max(1, int(original.height * scale)))
            smaller = io.BytesIO()
            original.resize(size).save(smaller, original.format)
            picture = smaller.getvalue()
    except Exception:  # no Pillow, or no picture: the supervisor cuts it, with a notice
        return picture
    channel.notice(f"A picture was shrunk to {size[0]}x{size[1]} to fit the provider's reply.")
    return picture
