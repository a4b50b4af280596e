import struct
import zlib
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pictures import encoded, picture
from PIL import Image, PngImagePlugin

from fedgeom.data.images.decoding import UnusableImageError, decode, has_false_alpha

COLOUR = picture()
GREY = COLOUR.convert("L")
LEVELS = np.array(GREY)


def turned(orientation, method):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return encoded(COLOUR.transpose(method), exif=exif)


SAME = {
    "rotated by EXIF": (turned(6, Image.Transpose.ROTATE_90), COLOUR),
    "mirrored by EXIF": (turned(2, Image.Transpose.FLIP_LEFT_RIGHT), COLOUR),
    "grey": (encoded(GREY), GREY),
    "grey with alpha": (encoded(GREY.convert("LA")), GREY),
    "one bit": (encoded(GREY.convert("1")), GREY.convert("1")),
    "palette": (encoded(COLOUR.quantize(), "GIF"), COLOUR.quantize()),
    "opaque alpha": (encoded(COLOUR.convert("RGBA")), COLOUR),
    "CMYK": (encoded(COLOUR.convert("CMYK"), "TIFF"), COLOUR),
    "WebP": (encoded(COLOUR, "WEBP", lossless=True), COLOUR),
    "BMP": (encoded(COLOUR, "BMP"), COLOUR),
    "16-bit PNG": (encoded(Image.fromarray(LEVELS.astype("<u2") * 257)), GREY),
    "16-bit big-endian TIFF": (encoded(Image.fromarray((LEVELS.astype("u2") * 257).astype(">u2")), "TIFF"), GREY),
    "12 bits in 16": (encoded(Image.fromarray(np.rint(LEVELS * (4095 / 255)).astype("u2")), "TIFF"), GREY),
    "8 bits in 16": (encoded(Image.fromarray(LEVELS.astype("u2"))), GREY),
    "float TIFF": (encoded(Image.fromarray(LEVELS.astype("f4") / 255), "TIFF"), GREY),
    "two pages": (encoded(COLOUR, "TIFF", save_all=True, append_images=[GREY.copy()]), COLOUR),
    "array": (np.array(COLOUR), COLOUR),
    "floats, channels first": (np.array(COLOUR).transpose(2, 0, 1) / 255, COLOUR),
    "Pillow image": (GREY, GREY),
}


@pytest.mark.parametrize("kind", SAME)
def test_each_kind_of_file_gives_the_picture_that_a_viewer_shows(kind):
    source, expected = SAME[kind]
    assert np.array_equal(decode(source), expected.convert("RGB"))


def test_a_cmyk_jpeg_is_not_inverted():
    flat = Image.new("RGB", (16, 16), (200, 40, 40))
    np.testing.assert_allclose(decode(encoded(flat.convert("CMYK"), "JPEG", quality=95)), np.array(flat), atol=3)


def test_what_is_transparent_becomes_white_whatever_lies_under_it():
    hidden = COLOUR.convert("RGBA")
    hidden.putalpha(0)
    for content in (encoded(hidden), encoded(Image.new("P", (4, 4)), transparency=0)):
        assert np.array(decode(content)).min() == 255


@pytest.mark.parametrize(("dtype", "top"), [("u2", 255), ("u2", 4095), ("f4", 1)])
def test_one_hot_pixel_barely_changes_a_deep_image(dtype, top):
    usual, hot = (np.array([[top / 2, highest]]).astype(dtype) for highest in (top, top * 1.01))
    assert abs(int(np.array(decode(usual))[0, 0, 0]) - int(np.array(decode(hot))[0, 0, 0])) < 8


def test_a_16_bit_tiff_in_which_zero_is_white():
    content = bytearray(encoded(Image.fromarray(65535 - LEVELS.astype("<u2") * 257), "TIFF"))
    content[content.index(struct.pack("<HHI", 262, 3, 1)) + 8] = 0
    assert np.array_equal(decode(bytes(content)), GREY.convert("RGB"))


def test_signed_values_are_stretched_not_clipped():
    scan = Image.fromarray(np.array([[-1000, 0, 3000]], np.int32))
    assert np.array(decode(encoded(scan, "TIFF")))[0, :, 0].tolist() == [0, 64, 255]


def tiff_of(pixels, extra_samples=None, order="<", deflated=False):
    """Pillow writes neither 16-bit colour nor a fourth band that is not plain transparency."""
    height, width, bands = pixels.shape
    strip = pixels.astype(pixels.dtype.newbyteorder(order)).tobytes()
    strip = zlib.compress(strip) if deflated else strip
    tags = {256: width, 257: height, 258: 8 * pixels.itemsize, 259: 8 if deflated else 1, 262: 2, 273: 8, 277: bands}
    tags |= {279: len(strip)} | ({} if extra_samples is None else {338: extra_samples})
    entries = b"".join(struct.pack(f"{order}HHIHH", tag, 3, 1, value, 0) for tag, value in tags.items())
    header = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(strip))
    return header + strip + struct.pack(f"{order}H", len(tags)) + entries + bytes(4)


def png_of(pixels):
    """In 16-bit colour."""
    height, width, _ = pixels.shape
    lines = zlib.compress(b"".join(b"\0" + line.astype(">u2").tobytes() for line in pixels))
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", width, height, 16, 2, 0, 0, 0), b"IDAT" + lines, b"IEND"]
    sealed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return encoded(COLOUR)[:8] + b"".join(sealed)


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("write", [tiff_of, partial(tiff_of, order=">"), partial(tiff_of, deflated=True), png_of])
def test_deep_colour_is_like_its_eight_bit_twin(write, bits):
    detail = np.random.default_rng(0).integers(2 ** (bits - 8), size=(30, 40, 3), dtype="u2")
    assert np.array_equal(decode(write((np.array(COLOUR, "u2") << (bits - 8)) + detail)), COLOUR)


@pytest.mark.parametrize("factor", [256, 257])
def test_a_dark_image_that_was_widened_to_16_bits_stays_dark(factor):
    dark = np.array(COLOUR) // 16
    assert np.array_equal(decode(tiff_of(dark.astype("u2") * factor)), dark)


INFRARED = np.dstack([COLOUR, np.array(picture((90, 0, 0), seed=1))[..., 0]])
FOURTH_BANDS = {
    "unmarked": (tiff_of(INFRARED), False),
    "marked as unspecified": (tiff_of(INFRARED, 0), False),
    "marked as premultiplied": (tiff_of(INFRARED, 1), True),
    "marked as alpha": (tiff_of(INFRARED, 2, deflated=True), True),
    "of 12 bits": (tiff_of(INFRARED.astype("u2") << 4, 2), True),
    "in a PNG": (encoded(Image.fromarray(INFRARED)), True),
}


@pytest.mark.parametrize("kind", FOURTH_BANDS)
def test_a_fourth_band_that_is_a_measurement_is_dropped(kind):
    content, is_warned_of = FOURTH_BANDS[kind]
    assert np.array_equal(decode(content), COLOUR)
    assert has_false_alpha(content) == is_warned_of


@pytest.mark.parametrize("extra_samples", [None, 2])
def test_a_tiff_with_a_cut_out_is_still_laid_on_white(extra_samples):
    content = tiff_of(np.dstack([COLOUR, np.tri(30, 40, dtype="u1") * 255]), extra_samples)
    assert np.array_equal(decode(content), np.where(np.tri(30, 40)[..., None], COLOUR, 255))
    assert not has_false_alpha(content)


def png_claiming(width, height):
    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    return encoded(COLOUR)[:12] + header + struct.pack(">I", zlib.crc32(header)) + encoded(COLOUR)[33:]


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "not an image"),
        (encoded(COLOUR, "JPEG")[:-200], "damaged"),
        (encoded(COLOUR, "EPS"), "not an image"),
        (bytes(128) + b"DICM" + bytes(50), "dcmj2pnm"),
        (b"\0\0\0\x18ftypheic" + bytes(50), "magick mogrify"),
        (png_claiming(13_000, 12_000), "over the limit of 150,000,000 pixels"),
        (png_claiming(10**6, 10**6), "over the limit of 150,000,000 pixels"),
        (png_claiming(1, 5000), "times as long"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_an_unusable_file_says_why(content, reason):
    with pytest.raises(UnusableImageError, match=reason):
        decode(content)


@given(st.sampled_from(["PNG", "JPEG", "WEBP", "GIF"]), st.integers(0, 400), st.binary(min_size=1, max_size=3))
def test_a_corrupted_file_is_a_picture_or_is_skipped(form, place, damage):
    content = encoded(COLOUR, form)
    try:
        assert decode(content[:place] + damage + content[place + len(damage) :]).mode == "RGB"
    except UnusableImageError as error:
        assert str(error).startswith(("it ", "at ", "one side"))


def test_a_png_with_megabytes_of_metadata_is_read():
    (notes := PngImagePlugin.PngInfo()).add_itxt("XML:com.adobe.xmp", "history " * 2**18, zip=True)
    assert np.array_equal(decode(encoded(COLOUR, pnginfo=notes)), COLOUR)
