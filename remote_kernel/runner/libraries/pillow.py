"""Pickles the pixels of a PIL image, so that the image around them can be saved with all that it holds."""

from __future__ import annotations

import sys
from typing import Any

from ..pickling.classes import reduce_instance
from ..pickling.reducing import Notes


def reduce(value: Any, notes: Notes) -> Any:
    """An image's own hooks keep one frame, and forget its format and its file."""
    images = sys.modules.get("PIL.Image")
    if images and isinstance(value, images.Image) and not notes.gently:
        notes.has_hooks = True
        return reduce_instance(value, notes, ignores_hooks=True)
    return None


def reduce_pixels(pixels: Any, notes: Notes) -> Any:
    image = sys.modules["PIL.Image"].Image()._new(pixels)
    palette = None
    if pixels.mode in ("P", "PA"):
        palette = pixels.getpalettemode(), pixels.getpalette(pixels.getpalettemode(), pixels.getpalettemode())
    return make_pixels, (pixels.mode, pixels.size, image.tobytes(), palette)


def make_pixels(mode: str, size: tuple[int, int], data: bytes, palette: Any) -> Any:
    from PIL import Image

    image = Image.frombytes(mode, size, data)
    if palette:
        image.putpalette(palette[1], palette[0])
    return image.im
