"""The one image loader: whatever the file holds, an upright 8-bit RGB picture comes out."""

import os
import warnings
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

MAX_BYTES = 200_000_000
MAX_PIXELS = 150_000_000  # above a 100-megapixel camera's frame
TURNS = {  # what makes a picture upright, by its EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

# Kept from before any import of ultralytics, which swaps in a version that installs packages.
_open = Image.open


class BadImage(Exception):
    """The message is a short reason with no path in it, so that skips can be counted by reason."""


def load_image(path: Path) -> Image.Image:
    """Decode the whole file: a truncated JPEG passes every cheaper check."""
    if not os.path.isfile(path):  # noqa: PTH113 (pathlib raises on an overlong name)
        raise BadImage("missing file")
    if path.stat().st_size > MAX_BYTES:
        raise BadImage(f"larger than {MAX_BYTES // 10**6} MB")
    try:
        _admit_heic(path)
        with warnings.catch_warnings(action="ignore"), _open(path) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            image.load()
            return _upright(image)
    except Image.DecompressionBombError as error:
        raise BadImage(f"more than {MAX_PIXELS // 10**6} megapixels") from error
    except Image.UnidentifiedImageError as error:
        raise BadImage("not an image") from error
    except PermissionError as error:
        raise BadImage("no permission to read") from error
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise errors of many kinds
        raise BadImage("damaged or cut off") from error


def _admit_heic(path: Path) -> None:
    """By its first bytes, as phones' pictures often get the name .jpg on their way."""
    with path.open("rb") as file:
        if file.read(12)[4:].startswith((b"ftyphe", b"ftypmif1", b"ftypmsf1")):
            from pillow_heif import register_heif_opener

            register_heif_opener()


def _upright(image: Image.Image) -> Image.Image:
    """Pillow's exif_transpose writes all the tags anew, and fails on any of an unusual type."""
    turn = TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    image = to_rgb(image)
    image.info.clear()  # so that no library turns it again
    return image if turn is None else image.transpose(turn)


def to_rgb(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips 16-bit grey to white and shows what transparency hides."""
    if image.mode.startswith(("I", "F")):
        image = Image.fromarray(_eight_bits(np.asarray(image)))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _eight_bits(grey: np.ndarray) -> np.ndarray:
    """No file says which value is white: 1, 255 or 65,535 if the values suit one, else the most."""
    values = grey.astype(np.float32)
    values[~(np.abs(values) < 1e30)] = 0  # NaN, infinity and other marks for "no data"
    black, white = min(0, values.min()), values.max()
    if black == 0 and 65535 / 16 < white <= 65535:
        return (values // 256).astype(np.uint8)
    white = next((usual for usual in (1, 255) if usual / 16 < white <= usual), white)
    return ((values - black) * (255 / (white - black or 1))).round().astype(np.uint8)
