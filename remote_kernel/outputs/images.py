"""Checks that bytes are a picture of a sane size, without decoding its pixels."""

import io
import warnings

MAX_PIXELS = 50_000_000


def check_picture(data: bytes) -> str:
    """Its real MIME type. Raises ValueError."""
    from PIL import Image

    try:
        with warnings.catch_warnings(action="ignore"):
            with Image.open(io.BytesIO(data), formats=("PNG", "JPEG", "GIF", "WEBP")) as image:
                pixels = image.width * image.height
                kind = str(image.format)
                image.verify()
            with Image.open(io.BytesIO(data), formats=("PNG", "JPEG", "GIF", "WEBP")) as image:
                frames = getattr(image, "n_frames", 1)
    except Image.DecompressionBombError:
        pixels = MAX_PIXELS + 1
        frames = 1
    except Exception:  # Pillow reports damage with many kinds of exception
        raise ValueError("it is not a valid PNG, JPEG, GIF or WebP") from None
    if pixels > MAX_PIXELS or pixels * frames > 10 * MAX_PIXELS:
        raise ValueError(f"it has over {MAX_PIXELS:,} pixels")
    return "image/jpeg" if kind == "MPO" else f"image/{kind.lower()}"
