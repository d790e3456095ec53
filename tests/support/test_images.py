import random
import struct
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from support import images
from support.images import BadImage, load_image

NOISE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (24, 40, 3), dtype=np.uint8))
WHITE = (255, 255, 255)


def reloaded(path, image, **options):
    image.save(path, **options)
    return load_image(path)


@pytest.mark.parametrize(
    ("name", "mode", "colour", "expected"),
    [
        ("grey.jpg", "L", 90, (90, 90, 90)),
        ("bilevel.png", "1", 1, WHITE),
        ("cmyk.jpg", "CMYK", (0, 255, 255, 0), (255, 0, 0)),
        ("palette.png", "P", (10, 200, 30), (10, 200, 30)),
        ("palette.gif", "P", (10, 200, 30), (10, 200, 30)),
        ("clear.png", "RGBA", (0, 0, 0, 0), WHITE),
        ("half clear.png", "RGBA", (0, 0, 255, 128), (127, 127, 255)),
        ("clear grey.png", "LA", (0, 0), WHITE),
        ("16-bit.png", "I;16", 90 * 257, (90, 90, 90)),
        ("16-bit.tif", "I;16B", 90 * 257, (90, 90, 90)),
        ("café.webp", "RGB", (10, 200, 30), (10, 200, 30)),
        ("clear.webp", "RGBA", (0, 0, 0, 0), WHITE),
    ],
)
@pytest.mark.parametrize("size", [(16, 12), (1, 1)])
def test_every_kind_of_file_gives_its_colour_in_rgb(tmp_path, name, mode, colour, expected, size):
    image = reloaded(tmp_path / name, Image.new(mode, size, colour))
    assert (image.mode, image.size) == ("RGB", size)
    assert image.getpixel((0, 0)) == pytest.approx(expected, abs=3)


@pytest.mark.parametrize(
    ("kind", "black", "white"),
    [("f4", 0, 1), ("f4", 0, 1.02), ("f4", 0, 255), ("f4", -1, 1), ("f4", 0, 1e-4), ("f4", 0, 3e6)]
    + [("i4", 0, 255), ("i4", 0, 65535), ("i4", 0, 2**31 - 1), ("i4", -900, 900), ("u2", 0, 4095)],
)
def test_a_deep_grey_ramp_runs_from_black_to_white(tmp_path, kind, black, white):
    ramp = Image.fromarray(np.linspace(black, white, 256)[None].astype(kind))
    assert np.asarray(reloaded(tmp_path / "a.tif", ramp))[0, :, 0] == pytest.approx(
        range(256), abs=1
    )


def test_no_data_in_a_float_image_is_black(tmp_path):
    values = Image.fromarray(np.float32([[np.nan, -3e38, np.inf, 0.4]]))
    assert np.asarray(reloaded(tmp_path / "a.tif", values))[0, :, 0].tolist() == [0, 0, 0, 102]


@pytest.mark.parametrize("name", ["IMG_1.HEIC", "renamed.jpg"])
def test_a_phones_heic_picture_is_turned_upright_once(tmp_path, name):
    import pillow_heif

    image = Image.new("RGB", (128, 64), "red")
    image.paste("blue", (64, 0, 128, 64))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    pillow_heif.encode("RGB", image.size, image.tobytes(), tmp_path / name, exif=exif.tobytes())
    loaded = load_image(tmp_path / name)
    assert loaded.size == (64, 128)
    assert loaded.getpixel((32, 10)) == pytest.approx((255, 0, 0), abs=10)


@pytest.mark.parametrize("name", ["a.png", "a.gif"])
def test_a_transparent_palette_entry_is_white(tmp_path, name):
    image = reloaded(tmp_path / name, Image.new("P", (4, 4), (0, 0, 0)), transparency=0)
    assert image.getpixel((0, 0)) == WHITE


@pytest.mark.parametrize("orientation", range(10))
@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp"])
def test_every_orientation_is_undone_as_by_pillow_and_only_once(tmp_path, name, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    image = reloaded(tmp_path / name, NOISE, exif=exif)
    with Image.open(tmp_path / name) as stored:
        assert np.array_equal(image, ImageOps.exif_transpose(stored))
    assert np.array_equal(image, ImageOps.exif_transpose(image))


def test_a_tag_of_the_wrong_type_does_not_cost_the_picture(tmp_path):
    tags = struct.pack("<HHII HHI4s", 274, 3, 1, 6, 282, 2, 3, b"72")  # a resolution as text
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + tags + bytes(4)
    assert reloaded(tmp_path / "a.jpg", NOISE, exif=exif, dpi=(72, 72)).size == (24, 40)


def test_the_content_decides_and_not_the_name(tmp_path):
    assert np.array_equal(reloaded(tmp_path / "a.jpg", NOISE, format="PNG"), NOISE)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp", "a.gif"])
def test_a_truncated_file(tmp_path, name):
    NOISE.save(tmp_path / name)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-200])
    with pytest.raises(BadImage, match="cut off"):
        load_image(tmp_path / name)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp", "a.gif", "a.tif", "a.bmp"])
def test_a_damaged_header_gives_a_picture_or_a_reason(tmp_path, monkeypatch, name):
    monkeypatch.setattr(images, "MAX_PIXELS", 100_000)
    exif = Image.Exif()
    exif.update({ExifTags.Base.Orientation: 6, ExifTags.Base.Make: "A camera", 282: 72.0})
    NOISE.save(tmp_path / name, exif=exif)
    sound, rng, outcomes = (tmp_path / name).read_bytes(), random.Random(0), set()
    for _ in range(200):
        data = bytearray(sound)
        data[rng.randrange(160)] = rng.choice([rng.randrange(13), rng.randrange(256)])
        (tmp_path / name).write_bytes(data)
        try:
            outcomes.add(load_image(tmp_path / name).mode)
        except BadImage:
            outcomes.add("refused")
    assert outcomes == {"RGB", "refused"}


@pytest.mark.parametrize("content", [b"", b"<html>Not found</html>"])
def test_a_file_that_is_no_image(tmp_path, content):
    (tmp_path / "a.jpg").write_bytes(content)
    with pytest.raises(BadImage, match="^not an image$"):
        load_image(tmp_path / "a.jpg")


@pytest.mark.parametrize("name", ["a.jpg", "", "a" * 5000], ids=["absent", "folder", "overlong"])
def test_a_missing_file(tmp_path, name):
    with pytest.raises(BadImage, match="^missing file$"):
        load_image(tmp_path / name)


@pytest.mark.parametrize("side", [12_500, 100_000])
def test_too_many_pixels_are_refused_before_decoding(tmp_path, side):
    NOISE.save(tmp_path / "a.png")
    data = bytearray((tmp_path / "a.png").read_bytes())
    data[16:24] = struct.pack(">II", side, side)  # the header's size, then its checksum
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    (tmp_path / "a.png").write_bytes(data)
    with pytest.raises(BadImage, match="more than 150 megapixels"):
        load_image(tmp_path / "a.png")


def test_too_many_bytes_are_refused(tmp_path):
    with (tmp_path / "a.jpg").open("wb") as file:
        file.truncate(images.MAX_BYTES + 1)
    with pytest.raises(BadImage, match="larger than 200 MB"):
        load_image(tmp_path / "a.jpg")
