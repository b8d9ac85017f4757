import io
import struct
import subprocess
import sys
import warnings
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from yoloface import ImageError
from yoloface.io.images import convert_array_to_rgb, convert_pil_to_rgb, read_image, read_image_size
from yoloface.ops.images import resize_image, warp_image

from helpers import ROOT, write_file

X, Y = np.meshgrid(np.linspace(0, 255, 96), np.linspace(0, 255, 64))
PIXELS = np.dstack([X, Y, 255 - X]).astype(np.uint8)
IMAGE = Image.fromarray(PIXELS)
GRAY = np.asarray(IMAGE.convert("L"))
ROTATION_EXIF = b"Exif\0\0MM\0*" + struct.pack(">IHHHIHHI", 8, 1, 0x0112, 3, 1, 6, 0, 0)
ROTATION_XMP = b"<x:xmpmeta><tiff:Orientation>6</tiff:Orientation></x:xmpmeta>"


def encode_image(image_format, **options):
    buffer = io.BytesIO()
    IMAGE.save(buffer, image_format, **options)
    return buffer.getvalue()


def assert_similar(actual, expected):
    assert actual.shape == expected.shape
    assert abs(actual.astype(int) - expected).mean() < 8


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        ("a.JPG", "RGB"),
        ("a.jpg", "CMYK"),
        ("a.png", "P"),
        ("a.png", "RGBA"),
        ("照片 1.webp", "RGB"),
        ("a.tif", "RGB"),
        ("a.bmp", "RGB"),
        ("a.jfif", "RGB"),
        ("a.avif", "RGB"),
        ("a.gif", "P"),
        ("a.jp2", "RGB"),
        ("a.ppm", "RGB"),
    ],
)
def test_every_format_and_mode_decodes_to_the_same_pixels(name, mode):
    IMAGE.convert(mode, palette=Image.Palette.ADAPTIVE).save(name)
    assert_similar(read_image(name)[0], PIXELS)


@pytest.mark.parametrize(
    ("name", "scale"), [("a.jpg", 1), ("a.png", 1), ("a.png", 257), ("a.tiff", 257)]
)
def test_8_and_16_bit_grayscale_decodes_to_rgb(name, scale):
    Image.fromarray(GRAY if scale == 1 else GRAY.astype(np.uint16) * scale).save(name)
    assert_similar(read_image(name)[0], np.dstack([GRAY] * 3))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp", "a.tif", "a.avif"])
def test_exif_orientation_matches_pillow(name, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    IMAGE.save(name, exif=exif)
    with open(name, "rb") as file:
        expected = ImageOps.exif_transpose(Image.open(file))
    pixels, size = read_image(name)
    assert size == read_image_size(name) == ((64, 96) if orientation > 4 else (96, 64))
    assert_similar(pixels, np.asarray(expected))
    with Image.open(name) as image:
        assert_similar(convert_pil_to_rgb(image), np.asarray(expected))


def test_heic_is_decoded_with_its_rotation():
    path = Path(__file__).with_name("gradient_orientation_6.heic")  # PIXELS, with orientation 6
    pixels, size = read_image(path)
    assert size == read_image_size(path) == (64, 96)
    assert_similar(pixels, np.rot90(PIXELS, -1))


@pytest.mark.parametrize(
    ("chunk_type", "data", "offset", "expected_size"),
    [
        (b"eXIf", ROTATION_EXIF[6:], 33, (64, 96)),
        (b"eXIf", ROTATION_EXIF[6:], -12, (64, 96)),
        (b"eXIf", ROTATION_EXIF[6:11], 33, (96, 64)),
        (b"iTXt", b"XML:com.adobe.xmp\0\0\0\0\0" + ROTATION_XMP, 33, (96, 64)),
        (
            b"tEXt",
            b"Raw profile type exif\0\nexif\n32\n" + ROTATION_EXIF.hex().encode(),
            33,
            (96, 64),
        ),
        (b"iCCP", b"profile\0\7invalid", 33, (96, 64)),
        (b"zTXt", b"large\0\0" + zlib.compress(bytes(1 << 22)), 33, (96, 64)),
    ],
    ids=["exif", "late exif", "short exif", "xmp", "text", "invalid icc", "large text"],
)
def test_png_metadata_rotates_only_if_it_is_valid_exif(chunk_type, data, offset, expected_size):
    content = encode_image("PNG")
    checksum = zlib.crc32(chunk_type + data).to_bytes(4)
    chunk = len(data).to_bytes(4) + chunk_type + data + checksum
    path = write_file("a.png", content[:offset] + chunk + content[offset:])
    pixels, size = read_image(path)
    assert size == read_image_size(path) == expected_size
    assert np.array_equal(pixels, PIXELS if size == IMAGE.size else np.rot90(PIXELS, -1))


@pytest.mark.parametrize("name", ["a.jpg", "a.webp"])
def test_xmp_orientation_is_ignored_as_in_opencv(name):
    IMAGE.save(name, xmp=ROTATION_XMP)
    assert read_image(name)[1] == read_image_size(name) == cv2.imread(name).shape[1::-1] == (96, 64)


def test_size_of_a_tiff_with_xmp_orientation_equals_its_decoded_size():
    IMAGE.save("a.tif", tiffinfo={700: ROTATION_XMP})
    assert read_image_size("a.tif") == read_image("a.tif")[0].shape[1::-1]


@given(st.integers(6, len(ROTATION_EXIF)), st.binary(max_size=12), st.sampled_from([1, 2, 13]))
def test_invalid_jpeg_metadata_never_makes_the_pixels_unreadable(
    tmp_path_factory, length, noise, app
):
    prefix = {1: ROTATION_EXIF[:length], 2: b"MPF\0", 13: b"Photoshop 3.0\08BIM"}[app]
    segment = bytes([0xFF, 0xE0 + app]) + (len(prefix + noise) + 2).to_bytes(2) + prefix + noise
    content = encode_image("JPEG")
    path = write_file(tmp_path_factory.getbasetemp() / "a.jpg", content[:2] + segment + content[2:])
    pixels, size = read_image(path)
    assert size == read_image_size(path) == pixels.shape[1::-1]
    if app != 1 or length + len(noise) < 26:  # the orientation's value ends at byte 26
        assert_similar(pixels, PIXELS)


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize(
    "ending", [b"", b"\xff", bytes(64), bytes(64) + b"\xff\xd9", b"\xff\xd9trailer"]
)
def test_jpeg_with_complete_pixel_data_is_read_whatever_its_ending(ending, progressive):
    content = encode_image("JPEG", progressive=progressive)
    pixels, _ = read_image(write_file("a.jpg", content[:-2] + ending))
    assert np.array_equal(pixels, Image.open(io.BytesIO(content)))


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "TIFF", "GIF", "BMP", "AVIF"])
@pytest.mark.parametrize("fraction", [0.01, 0.1, 0.5, 0.9])
def test_truncated_file_raises_image_error(image_format, fraction):
    content = encode_image(image_format)
    with pytest.raises(ImageError, match="a.img: cannot be read"):
        read_image(write_file("a.img", content[: int(len(content) * fraction)]))


@pytest.mark.parametrize(
    "values", [GRAY / np.float32(255), GRAY.astype(np.float32), GRAY.astype(np.int32) * 257]
)
def test_32_bit_tiff_equals_its_8_bit_copy(values):
    Image.fromarray(values).save("a.tif")
    assert np.array_equal(read_image("a.tif")[0], np.dstack([GRAY] * 3))


@pytest.mark.parametrize("values", [GRAY / 100, GRAY / 255 - 0.5, GRAY * np.nan, PIXELS / 255])
def test_float_tiff_of_unknown_scale_or_layout_is_rejected(values):
    cv2.imwrite("a.tif", values.astype(np.float32))
    with pytest.raises(ImageError, match="a.tif: .* convert it to 8 or 16 bits"):
        read_image("a.tif")


def test_camera_raw_file_is_rejected_although_it_has_a_tiff_thumbnail():
    with pytest.raises(ImageError, match="camera raw"):
        read_image(write_file("a.NEF", encode_image("TIFF")))


def test_fast_decoding_applies_only_to_a_jpeg_that_will_be_downscaled():
    path = write_file("a.jpg", encode_image("JPEG"))
    exact, approximate = (read_image(path, side, fast=True)[0] for side in (96, 64))
    assert np.array_equal(exact, Image.open(path))
    assert 0 < abs(approximate.astype(int) - exact).mean() < 2


def test_projective_warp_equals_affine_warp_for_an_affine_matrix():
    matrix = np.array([[1.7, 0.3, -9], [-0.3, 1.7, 4], [0, 0, 1]])
    actual, expected = (warp_image(PIXELS, m, (64, 64)) for m in (2 * matrix, matrix[:2]))
    np.testing.assert_allclose(actual, expected, atol=1)


def test_large_jpeg_is_decoded_downscaled_and_reports_its_full_size():
    IMAGE.resize((1920, 1280)).save("a.jpg")
    pixels, size = read_image("a.jpg", long_side=96)
    assert (pixels.shape, size) == ((160, 240, 3), (1920, 1280))
    assert_similar(resize_image(pixels, (96, 64)), PIXELS)


def test_error_names_the_unreadable_file(tmp_path):
    Image.effect_noise((300, 300), 50).save("complete.jpg")
    write_file("truncated.jpg", (tmp_path / "complete.jpg").read_bytes()[:20_000])
    write_file("empty.png", "")
    for name in ("truncated.jpg", "empty.png", "missing.jpg"):
        with pytest.raises(ImageError, match=name):
            read_image(name)


def test_oversized_image_is_rejected_from_its_header(tmp_path):
    Image.new("1", (13_000, 13_000)).save("large.png")
    header = (tmp_path / "large.png").read_bytes()[:200]  # decoding would raise a different error
    write_file("large.png", header)
    with pytest.raises(ImageError, match="160 megapixels"):
        read_image("large.png")


def test_image_below_the_pixel_limit_causes_no_warning():
    Image.new("1", (10_000, 10_000)).save("large.png")
    with warnings.catch_warnings(action="error"):
        assert read_image_size("large.png") == (10_000, 10_000)


def test_import_adds_no_warning_filter():
    script = (
        "import warnings, cv2, PIL.Image; filters = list(warnings.filters); "
        "import yoloface.io.images; assert warnings.filters == filters"
    )
    assert subprocess.run([sys.executable, "-c", script], cwd=ROOT).returncode == 0


@pytest.mark.parametrize("array", [PIXELS / 255, PIXELS.transpose(2, 0, 1), PIXELS[:0]])
def test_array_with_invalid_dtype_or_shape_is_rejected(array):
    with pytest.raises(ImageError, match="an image must be"):
        convert_array_to_rgb(array)


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize("ending", [b"\xff\xd9", bytes(50), bytes(50_000)], ids=len)
def test_truncated_jpeg_is_rejected_whatever_its_ending(ending, progressive):
    Image.effect_noise((96, 64), 50).save("a.jpg", progressive=progressive)
    content = Path("a.jpg").read_bytes()
    with pytest.raises(ImageError, match="corrupt or truncated"):
        read_image(write_file("a.jpg", content[: len(content) // 2] + ending))


@pytest.mark.parametrize("image_format", ["AVIF", "HEIC"])
def test_invalid_exif_does_not_change_the_pixels_of_avif_or_heic(image_format):
    exif = Image.Exif()
    exif.update({0x010F: "maker", 0x0112: 6})
    heic_path = Path(__file__).with_name("gradient_orientation_6.heic")
    content = encode_image("AVIF", exif=exif) if image_format == "AVIF" else heic_path.read_bytes()
    assert b"MM\0*" in content
    pixels, size = read_image(write_file("a.img", content.replace(b"MM\0*", b"????")))
    assert size == read_image_size("a.img") == (64, 96)
    assert_similar(pixels, np.rot90(PIXELS, -1))


@pytest.mark.parametrize("bit_depth", [10, 12, 14])
def test_float_tiff_with_integers_of_ambiguous_bit_depth_is_rejected(bit_depth):
    Image.fromarray(GRAY * np.float32(2 ** (bit_depth - 8))).save("a.tif")
    with pytest.raises(ImageError, match="8-bit or 16-bit scale"):
        read_image("a.tif")


def test_dark_pgm_is_scaled_by_its_declared_maximum():
    values = GRAY // 8
    content = b"P5 96 64 65535\n" + (values.astype(np.uint16) * 257).astype(">u2").tobytes()
    assert np.array_equal(read_image(write_file("a.pgm", content))[0][..., 0], values)
