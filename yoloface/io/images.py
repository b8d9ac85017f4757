"""Image decoding and encoding. In memory, an image is EXIF-oriented uint8 RGB [H,W,3]."""

import importlib
import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import BinaryIO, NamedTuple

import cv2
import numpy as np
import simplejpeg
from PIL import Image

from yoloface.errors import ImageError
from yoloface.io.image_headers import (
    JPEG_SIGNATURE,
    PNG_SIGNATURE,
    ImageHeader,
    disable_heif_exif,
    parse_exif_orientation,
    read_jpeg_header,
    read_png_header,
    strip_png_metadata,
)
from yoloface.ops.images import apply_exif_orientation, get_downscale_factor, get_image_size
from yoloface.structures import Array, Size

_JPEG_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".jif", ".pjpeg", ".mpo")
WRITABLE_IMAGE_SUFFIXES = (*_JPEG_SUFFIXES, ".png", ".bmp", ".webp", ".tif", ".tiff")
IMAGE_SUFFIXES = (
    *WRITABLE_IMAGE_SUFFIXES,
    *(".heic", ".heif", ".hif", ".avif", ".gif", ".apng", ".dib", ".jp2", ".j2k"),
    *(".ppm", ".pgm", ".pbm", ".pnm"),
)
# Camera raw files are TIFF containers, of which Pillow would decode only the thumbnail.
_CAMERA_RAW_SUFFIXES = (
    *(".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dng", ".erf", ".iiq", ".kdc", ".mrw", ".nef"),
    *(".nrw", ".orf", ".pef", ".raf", ".raw", ".rw2", ".rwl", ".sr2", ".srw", ".x3f"),
)
_UNSUPPORTED_IMAGE_SUFFIXES = (
    *_CAMERA_RAW_SUFFIXES,
    *(".bpg", ".dcm", ".dds", ".dpx", ".eps", ".exr", ".fits", ".hdr", ".ico", ".jpf", ".jpx"),
    *(".jxl", ".jxr", ".pam", ".pcx", ".pfm", ".psb", ".psd", ".qoi", ".ras", ".sgi", ".svg"),
    *(".tga", ".wdp", ".xcf"),
)
MAX_PIXELS = 160_000_000

_PILLOW_PLUGINS = ("Png", "Bmp", "WebP", "Tiff", "Gif", "Avif", "Jpeg2K", "Ppm")
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_JPEG_END_MARKER = b"\xff\xd9"
_JPEG_MISSING_DATA_ERROR = "premature end of data segment"
_JPEG_DOWNSCALE_FLAGS = {
    1: cv2.IMREAD_COLOR_RGB,
    2: cv2.IMREAD_COLOR_RGB | cv2.IMREAD_REDUCED_GRAYSCALE_2,
    4: cv2.IMREAD_COLOR_RGB | cv2.IMREAD_REDUCED_GRAYSCALE_4,
    8: cv2.IMREAD_COLOR_RGB | cv2.IMREAD_REDUCED_GRAYSCALE_8,
}


class DecodedImage(NamedTuple):
    """The result of `read_image` for `path`, which a Detector accepts in place of the path."""

    pixels: Array  # RGB [H,W,3], possibly resized
    size: Size  # the full (width, height) of the file
    path: str


def is_image_path(path: str | PurePath) -> bool:
    """Return whether `path` has the suffix of a supported image format."""
    return os.fspath(path).lower().endswith(IMAGE_SUFFIXES)


def is_unsupported_image_path(path: str | PurePath) -> bool:
    """Return whether `path` has the suffix of an image format that `read_image` rejects."""
    return os.fspath(path).lower().endswith(_UNSUPPORTED_IMAGE_SUFFIXES)


def has_image_signature(prefix: bytes) -> bool:
    """Return whether a file that starts with `prefix` is an image of a supported format."""
    # The two-letter signatures of BMP and PNM also start ordinary text.
    image_format = _identify_image_format(prefix[:16])
    if image_format == "BMP":
        return prefix[6:10] == bytes(4)  # the reserved fields
    return image_format not in (None, "PPM")


def read_image_size(path: str | Path) -> Size:
    """Return the EXIF-oriented (width, height) of an image file, without decoding its pixels."""
    with _wrap_codec_errors(f"{path}: cannot be read"), open(path, "rb") as file:
        return _read_header(file, path).oriented_size


def read_image(path: str | Path, long_side: int = 0, fast: bool = False) -> tuple[Array, Size]:
    """Return the RGB pixels [H,W,3] of an image file and its full (width, height).

    Of an animation or a multi-page file, the first image is returned.

    Args:
        long_side: The long side to which the caller will resize the image, or 0. A much larger
            JPEG is decoded at a fraction of its size, so the pixels can be smaller than the
            returned size.
        fast: Decodes a JPEG that is larger than `long_side` with libjpeg's approximate inverse DCT
            and chroma upsampling, which takes 15% less time.
    """
    with _wrap_codec_errors(f"{path}: cannot be read"):
        with open(path, "rb", buffering=0) as raw_file:
            signature = raw_file.read(16)
            _validate_signature(signature)  # before reading what could be a large video
            content = signature + raw_file.readall()
        file = io.BytesIO(content)
        header = _read_header(file, path)
        if content.startswith(JPEG_SIGNATURE):
            pixels = _decode_jpeg(content, header.stored_size, long_side, fast)
        else:
            if content.startswith(PNG_SIGNATURE):
                file = io.BytesIO(strip_png_metadata(file))
            pixels = _decode_pil_image(_open_with_pillow(file))
            if get_image_size(pixels) != header.stored_size:
                raise ValueError(
                    f"its header declares the size {header.stored_size}, "
                    f"but its pixels have the size {get_image_size(pixels)}"
                )
        return apply_exif_orientation(pixels, header.orientation), header.oriented_size


def convert_pil_to_rgb(image: Image.Image) -> Array:
    """Return a PIL image of any mode as EXIF-oriented uint8 RGB [H,W,3]."""
    with _wrap_codec_errors(f"{getattr(image, 'filename', '') or 'PIL image'}: cannot be read"):
        pixels = _decode_pil_image(image)
    return apply_exif_orientation(pixels, parse_exif_orientation(image.info.get("exif") or b""))


def convert_array_to_rgb(array: Array, bgr: bool = False) -> Array:
    """Return a uint8 or uint16 array [H,W] or [H,W,1|3|4] as uint8 RGB [H,W,3]."""
    shape = array.shape
    if array.ndim == 2:
        array = array[..., None]
    if array.ndim != 3 or array.shape[2] not in (1, 3, 4) or array.size == 0:
        raise ImageError(f"an image must be [H,W] or [H,W,C] with 1, 3 or 4 channels, got {shape}")
    if array.dtype == np.uint16:
        array = (array >> 8).astype(np.uint8)
    if array.dtype != np.uint8:
        raise ImageError(f"an image must be uint8 (0..255) or uint16, got {array.dtype}")
    if array.shape[2] == 1:
        return cv2.cvtColor(array, cv2.COLOR_GRAY2RGB)
    return cv2.cvtColor(array, cv2.COLOR_BGR2RGB) if bgr else np.ascontiguousarray(array[..., :3])


def write_image(path: Path, image: Array) -> None:
    """Write an RGB image in the format of the suffix of `path`, creating parent directories."""
    suffix = path.suffix.lower()
    if suffix not in WRITABLE_IMAGE_SUFFIXES:
        raise ImageError(
            f"{path}: the suffix must be .jpg, .png, .bmp, .webp or .tif, got {suffix!r}"
        )
    with _wrap_codec_errors(f"{path}: cannot be written"):
        is_encoded, encoded = cv2.imencode(
            ".jpg" if suffix in _JPEG_SUFFIXES else suffix, cv2.cvtColor(image, cv2.COLOR_RGB2BGR)
        )
        if not is_encoded:
            raise ValueError(f"the format does not support the size {get_image_size(image)}")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(encoded.data)


def _identify_image_format(signature: bytes) -> str | None:
    """Return Pillow's name of the supported format that starts with these 16 bytes, or None."""
    if signature.startswith(JPEG_SIGNATURE):
        return "JPEG"
    for plugin in _PILLOW_PLUGINS:
        importlib.import_module(f"PIL.{plugin}ImagePlugin")
        image_format = {"Jpeg2K": "JPEG2000"}.get(plugin, plugin.upper())
        accepts_signature = Image.OPEN[image_format][1]
        if accepts_signature and accepts_signature(signature) is True:
            return image_format
    return "HEIF" if signature[4:8] == b"ftyp" and signature[8:12] in _HEIF_BRANDS else None


def _validate_signature(signature: bytes) -> str:
    """Return the name of the image format, or raise ValueError if it is not supported."""
    if image_format := _identify_image_format(signature):
        return image_format
    raise ValueError(
        "it is not a JPEG, PNG, HEIC, AVIF, WebP, GIF, BMP, TIFF, JPEG 2000 or PNM image"
        if signature
        else "the file is empty"
    )


def _read_header(file: BinaryIO, path: str | Path) -> ImageHeader:
    """Return the size and orientation. Labels and decoding both use this, so they always agree."""
    if os.fspath(path).lower().endswith(_CAMERA_RAW_SUFFIXES):
        raise ValueError("camera raw files are not supported; convert it to JPEG or PNG")
    signature = file.read(16)
    if signature.startswith(JPEG_SIGNATURE):
        header = read_jpeg_header(file)
    elif signature.startswith(PNG_SIGNATURE):
        header = read_png_header(file)
    else:  # the TIFF and HEIF decoders apply the orientation, and leave none in `info`
        image = _open_with_pillow(file)
        header = ImageHeader(image.size, parse_exif_orientation(image.info.get("exif") or b""))
    width, height = header.stored_size
    if not width * height:
        raise ValueError("its header is corrupt or truncated")
    if width * height > MAX_PIXELS:
        raise ValueError(
            f"its size of {width}x{height} exceeds {MAX_PIXELS // 10**6} megapixels; downscale it"
        )
    return header


def _open_with_pillow(file: BinaryIO) -> Image.Image:
    """Return a lazily decoded image.

    `Image.open` warns about images well below MAX_PIXELS, and a warning filter is process-wide,
    so this calls Pillow's format plugins directly.
    """
    file.seek(0)
    signature = file.read(16)
    image_format = _validate_signature(signature)
    file.seek(0)
    if image_format in ("AVIF", "HEIF"):  # their decoders also read the whole file at once
        file = io.BytesIO(disable_heif_exif(file.read()))
    try:
        if image_format == "HEIF" or signature[8:12] in _HEIF_BRANDS:
            return _open_heif(file)
        image = Image.OPEN[image_format][0](file, "")
    except SyntaxError as error:
        raise ValueError(
            f"it is corrupt, or an unsupported kind of {image_format} ({error}); "
            "convert it to 8 or 16 bits per channel"
        ) from error
    return image


def _open_heif(file: BinaryIO) -> Image.Image:
    """Return a lazily decoded HEIC image, or an AVIF image with one of the generic HEIF brands."""
    is_avif = b"avif" in file.read(min(int.from_bytes(file.read(4)), 256))
    file.seek(0)
    if is_avif:
        return Image.OPEN["AVIF"][0](file, "")
    from pi_heif import HeifImageFile

    return HeifImageFile(file)


def _decode_jpeg(content: bytes, size: Size, long_side: int, fast: bool) -> Array:
    factor = min(get_downscale_factor(size, long_side), 8)
    # With the end marker appended, libjpeg reports an error only if pixel data is missing.
    terminated = content if content.endswith(_JPEG_END_MARKER) else content + _JPEG_END_MARKER
    fast = fast and 0 < long_side < max(size)
    # Constraining only the long side selects exactly 1 / factor among libjpeg's scales.
    dimension = "min_width" if size[0] >= size[1] else "min_height"
    try:
        return simplejpeg.decode_jpeg(
            terminated, fastdct=fast, fastupsample=fast, **{dimension: -(-max(size) // factor)}
        )
    except ValueError as error:
        # simplejpeg rejects rare chroma layouts and harmless defects, such as padding before a
        # marker. OpenCV accepts those, but also fills in missing pixel data with gray.
        has_complete_scan = "before marker 0xd9" in str(error)
        if _JPEG_MISSING_DATA_ERROR in str(error) or (
            has_complete_scan and _is_jpeg_scan_zero_filled(content)
        ):
            raise ValueError("the JPEG data is corrupt or truncated") from error
    pixels = cv2.imdecode(
        np.frombuffer(terminated if has_complete_scan else content, np.uint8),
        _JPEG_DOWNSCALE_FLAGS[factor] | cv2.IMREAD_IGNORE_ORIENTATION,
    )
    if pixels is None:
        raise ValueError("the JPEG data is corrupt or truncated")
    return pixels


def _is_jpeg_scan_zero_filled(content: bytes) -> bool:
    """Return whether trailing zeros replace pixel data, as after an interrupted download."""
    data_length = len(content.rstrip(b"\0")) + 4  # a complete scan can end with a few zeros
    if data_length < len(content):
        try:
            simplejpeg.decode_jpeg(content[:data_length] + _JPEG_END_MARKER, min_width=1)
        except ValueError as error:
            return _JPEG_MISSING_DATA_ERROR in str(error)
    return False


def _decode_pil_image(image: Image.Image) -> Array:
    """Return the pixels as uint8 RGB [H,W,3], without applying the orientation in `image.info`."""
    # Pillow's own conversion clips values above 255. It scales a deep PGM to 16 bits, in mode I.
    if image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM"):
        return convert_array_to_rgb(np.asarray(image).astype(np.uint16))
    if image.mode in ("I", "F"):
        return convert_array_to_rgb(_quantize_gray_values(np.asarray(image)))
    if image.mode == "P":  # a palette with transparency converts only through RGBA
        image = image.convert("RGBA")
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def _quantize_gray_values(values: Array) -> Array:
    """Return int32 or float32 values [H,W] as uint8 or uint16, if their scale is unambiguous."""
    minimum, maximum = values.min(), values.max()
    if minimum >= 0 and maximum <= 1:
        return (values * 255).round().astype(np.uint8)
    # A maximum between these ranges is either bright 10- to 14-bit data or dark 16-bit data.
    has_known_depth = maximum <= 255 or 16384 <= maximum <= 65535
    if minimum >= 0 and has_known_depth and np.array_equal(values, values.round()):
        return values.astype(np.uint8 if maximum <= 255 else np.uint16)
    raise ValueError(
        "32-bit pixel values must be in [0, 1] or be integers on an 8-bit or 16-bit scale, "
        f"got {minimum:g} to {maximum:g}; convert it to 8 or 16 bits per channel"
    )


@contextmanager
def _wrap_codec_errors(message: str) -> Iterator[None]:
    """Convert any exception of a codec or of file access to an ImageError with `message`."""
    try:
        yield
    except Exception as error:  # on corrupt data, decoders raise many unrelated exception types
        cause = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
        raise ImageError(f"{message}: {cause}") from error
