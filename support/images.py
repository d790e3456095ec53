"""The one image loader: whatever the file holds, an upright 8-bit RGB picture comes out."""

import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

MAX_BYTES = 200_000_000
MAX_PIXELS = 150_000_000  # above a 100-megapixel camera's frame

# Kept from before any import of ultralytics, which swaps in a version that installs packages.
_open = Image.open


class BadImage(Exception):
    """The message is a short reason with no path in it, so that skips can be counted by reason."""


def load_image(path: Path) -> Image.Image:
    """Decode the whole file: a truncated JPEG passes every cheaper check."""
    if not path.is_file():
        raise BadImage("missing file")
    if path.stat().st_size > MAX_BYTES:
        raise BadImage(f"larger than {MAX_BYTES // 10**6} MB")
    too_many_pixels = BadImage(f"more than {MAX_PIXELS // 10**6} megapixels")
    try:
        with warnings.catch_warnings(action="ignore"), _open(path) as image:
            if image.width * image.height > MAX_PIXELS:
                raise too_many_pixels
            image.load()
            return to_rgb(ImageOps.exif_transpose(image))
    except Image.DecompressionBombError as error:
        raise too_many_pixels from error
    except Image.UnidentifiedImageError as error:
        raise BadImage("not an image") from error
    except PermissionError as error:
        raise BadImage("no permission to read") from error
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise BadImage("damaged or cut off") from error


def to_rgb(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips 16-bit grey to white and shows what transparency hides."""
    if image.mode.startswith("I"):
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
