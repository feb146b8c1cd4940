"""One file becomes the right pixels."""

import io
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from image_samples import photo, saved
from PIL import ExifTags, Image, ImageOps

from steadfit.data.read.images.files import (
    ImageStack,
    ImageTooLarge,
    UnreadableImage,
    encode_image,
    open_image,
    upright_size,
)
from steadfit.schema.inputs import ImageInput

COLOUR = ImageInput(height=32, width=32, channels=3)
GREY = ImageInput(height=32, width=32, channels=1)


def gap(first, second):
    return np.abs(np.asarray(first, int) - np.asarray(second, int)).mean()


def png(width, height, depth, colour_type, rows):
    """Pillow cannot write 16-bit colour."""
    chunks = [
        b"IHDR" + struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0),
        b"IDAT" + zlib.compress(b"".join(b"\0" + row for row in rows)),
        b"IEND",
    ]
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def colour_tiff(values, order, deflate):
    data = values.astype(f"{order}u2").tobytes()
    data = zlib.compress(data) if deflate else data
    height, width, _ = values.shape
    tags = {256: width, 257: height, 258: 16, 259: 8 if deflate else 1, 262: 2, 273: 8, 277: 3, 279: len(data)}
    entries = b"".join(struct.pack(f"{order}HHIHH", tag, 3, 1, value, 0) for tag, value in tags.items())
    header = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(data))
    return header + data + struct.pack(f"{order}H", len(tags)) + entries + bytes(4)


@pytest.mark.parametrize(
    ("file_format", "tolerance"),
    [("PNG", 0), ("BMP", 0), ("TIFF", 0), ("JPEG", 7), ("WEBP", 7), ("GIF", 7), ("HEIF", 7), ("AVIF", 7)],
)
def test_each_format_gives_the_picture(file_format, tolerance):
    assert gap(encode_image(saved(photo(0), file_format), COLOUR), photo(0)) <= tolerance


@pytest.mark.parametrize(("mode", "file_format"), [("CMYK", "JPEG"), ("CMYK", "TIFF"), ("P", "PNG"), ("RGBA", "PNG")])
def test_each_mode_keeps_its_colour(mode, file_format):
    image = Image.new("RGB", (50, 70), (204, 51, 0)).convert(mode)
    assert gap(encode_image(saved(image, file_format), COLOUR), (204, 51, 0)) < 1


def test_grey_and_colour_convert_both_ways():
    assert (encode_image(saved(Image.new("L", (9, 9), 77)), COLOUR) == 77).all()
    assert (encode_image(saved(Image.new("1", (9, 9), 1)), GREY) == 255).all()
    assert (encode_image(saved(Image.new("RGB", (9, 9), (255, 0, 0))), GREY) == 76).all()


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "WEBP", "TIFF", "HEIF"])
def test_exif_rotation_is_applied_once(file_format):
    upright = photo(1, 32, 48)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    file = saved(upright.transpose(Image.Transpose.ROTATE_90), file_format, exif=exif.tobytes())
    assert gap(encode_image(file, ImageInput(height=48, width=32, channels=3)), upright) < 7
    with open_image(file) as image:
        assert upright_size(image) == (48, 32)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_agrees_with_pillow(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    file = saved(photo(1), exif=exif)
    assert gap(encode_image(file, COLOUR), ImageOps.exif_transpose(Image.open(io.BytesIO(file)))) == 0


def test_damaged_exif_does_not_lose_the_photo():
    assert gap(encode_image(saved(photo(1), exif=b"Exif\0\0nonsense"), COLOUR), photo(1)) == 0


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
@pytest.mark.parametrize(("ink", "background"), [(0, 255), (128, 255), (255, 0)])
def test_a_transparent_drawing_stays_visible(mode, ink, background):
    drawing = Image.new("RGBA", (32, 32), (ink, ink, ink, 0))
    drawing.paste((ink, ink, ink, 255), (8, 8, 16, 16))
    pixels = encode_image(saved(drawing.convert(mode)), GREY)
    assert (pixels[10, 10, 0], pixels[0, 0, 0]) == (ink, background)


def test_resizing_keeps_the_edges_and_does_not_alias():
    stripes = np.tile(np.array([0, 255], np.uint8), (40, 320))
    stripes[:, :60], stripes[:, -60:] = 10, 240
    pixels = encode_image(saved(Image.fromarray(stripes)), GREY)[..., 0]
    assert (pixels[:, 0] == 10).all() and (pixels[:, -1] == 240).all()
    assert gap(pixels[:, 5:-5], 128) <= 1


@pytest.mark.parametrize(("file_format", "dtype"), [("PNG", "<u2"), ("TIFF", ">u2"), ("TIFF", "i4"), ("TIFF", "f4")])
def test_deep_grey_follows_the_stored_range(file_format, dtype):
    file = saved(Image.fromarray(np.array([[0, 100, 1120, 4180, 9000]], dtype)), file_format)
    spec = ImageInput(height=1, width=5, channels=1, value_range=(100, 4180))
    assert encode_image(file, spec).ravel().tolist() == [0, 0, 64, 255, 255]


@pytest.mark.parametrize(
    "write",
    [
        lambda values: png(32, 32, 16, 2, [row.astype(">u2").tobytes() for row in values]),
        lambda values: colour_tiff(values, "<", deflate=False),
        lambda values: colour_tiff(values, ">", deflate=False),
        lambda values: colour_tiff(values, ">", deflate=True),
    ],
)
def test_12_bit_colour_keeps_every_level(write):
    file = write(np.asarray(photo(2), np.uint16) * 16)
    assert gap(encode_image(file, COLOUR.model_copy(update={"value_range": (0, 255 * 16)})), photo(2)) == 0


def test_several_frames():
    def two_frames(file_format):
        return saved(photo(3), file_format, save_all=True, append_images=[photo(4)])

    for file_format in ("MPO", "GIF"):
        assert gap(encode_image(two_frames(file_format), COLOUR), photo(3)) < 7
    with pytest.raises(ImageStack):
        encode_image(two_frames("TIFF"), COLOUR)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [11_000, 60_000])
def test_the_header_is_enough_to_refuse_a_huge_image(side):
    with pytest.raises(ImageTooLarge, match="120,000,000 pixels"):
        encode_image(png(side, side, 8, 0, []), GREY)


@given(st.sampled_from(["PNG", "JPEG", "WEBP", "BMP", "GIF", "TIFF", "HEIF"]), st.floats(0, 0.9))
def test_a_truncated_file_is_never_half_read(file_format, share):
    file = saved(photo(5), file_format)
    with pytest.raises(UnreadableImage):
        encode_image(file[: int(share * len(file))], COLOUR)
