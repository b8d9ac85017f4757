"""Reads the size and EXIF orientation of JPEG and PNG files, and removes unused metadata.

Pillow interprets all metadata when it opens these formats, and rejects valid pixel data if an
ICC profile, a text chunk or a checksum in the metadata is invalid.
"""

import os
import re
import struct
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from yoloface.structures import Size

JPEG_SIGNATURE = b"\xff\xd8\xff"
PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"

_EXIF_PREFIX = b"Exif\0\0"
_EXIF_ORIENTATION_TAG = 0x0112
_EXIF_INTEGER_FORMATS = {1: "B", 3: "H", 4: "I", 8: "h", 9: "i"}  # by TIFF field type
_JPEG_APP1, _JPEG_START_OF_SCAN = 0xE1, 0xDA
_JPEG_START_OF_FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_PNG_PIXEL_CHUNKS = (b"IHDR", b"PLTE", b"IDAT", b"IEND")


class ImageHeader(NamedTuple):
    """The stored (width, height) of an image, and the EXIF orientation (1 to 8) to apply to it."""

    stored_size: Size
    orientation: int = 1

    @property
    def oriented_size(self) -> Size:
        """The (width, height) after the orientation is applied."""
        width, height = self.stored_size
        return (height, width) if self.orientation >= 5 else (width, height)


def parse_exif_orientation(exif: bytes) -> int:
    """Return the orientation (1 to 8) in an EXIF block, or 1 if it is missing or invalid."""
    exif = exif.removeprefix(_EXIF_PREFIX)
    try:
        byte_order = {b"II": "<", b"MM": ">"}[exif[:2]]
        (directory_offset,) = struct.unpack_from(byte_order + "I", exif, 4)
        (entry_count,) = struct.unpack_from(byte_order + "H", exif, directory_offset)
        for offset in range(directory_offset + 2, directory_offset + 2 + 12 * entry_count, 12):
            tag, field_type = struct.unpack_from(byte_order + "HH", exif, offset)
            if tag == _EXIF_ORIENTATION_TAG:
                value_format = byte_order + _EXIF_INTEGER_FORMATS[field_type]
                (orientation,) = struct.unpack_from(value_format, exif, offset + 8)
                return orientation if 1 <= orientation <= 8 else 1
    except KeyError, struct.error:
        pass
    return 1


def read_jpeg_header(file: BinaryIO) -> ImageHeader:
    """Return the header of a JPEG file. Raise ValueError if it ends before the pixel data."""
    size, exif = None, b""
    file.seek(2)
    while byte := file.read(1):
        if byte != b"\xff":  # decoders skip stray bytes between segments
            continue
        while (byte := file.read(1)) == b"\xff":
            pass
        marker = int.from_bytes(byte)
        if marker == _JPEG_START_OF_SCAN and size:
            return ImageHeader(size, parse_exif_orientation(exif))
        if marker < 0xC0 or 0xD0 <= marker <= 0xD9:  # these markers have no payload
            continue
        payload = file.read(max(int.from_bytes(file.read(2)) - 2, 0))
        if marker in _JPEG_START_OF_FRAME_MARKERS:
            size = int.from_bytes(payload[3:5]), int.from_bytes(payload[1:3])
        elif marker == _JPEG_APP1 and not exif and payload.startswith(_EXIF_PREFIX):
            exif = payload
    raise ValueError("the JPEG header is corrupt or truncated")


def read_png_header(file: BinaryIO) -> ImageHeader:
    """Return the header of a PNG file. Its EXIF chunk can precede or follow the pixel data."""
    size, exif = (0, 0), b""
    for chunk_type, _, length in _iter_png_chunks(file):
        if chunk_type == b"IHDR":
            size = int.from_bytes(file.read(4)), int.from_bytes(file.read(4))
        elif chunk_type == b"eXIf":
            exif = file.read(min(length, 1 << 20))
            break
    return ImageHeader(size, parse_exif_orientation(exif))


def strip_png_metadata(file: BinaryIO) -> bytes:
    """Return the content of a PNG file with only the chunks that define its pixels."""
    file.seek(0)
    content = memoryview(file.read())
    chunks = [
        content[offset : offset + length + 12]
        for chunk_type, offset, length in _iter_png_chunks(file)
        if chunk_type in _PNG_PIXEL_CHUNKS
    ]
    return b"".join([PNG_SIGNATURE, *chunks])


def disable_heif_exif(content: bytes) -> bytes:
    """Return an AVIF or HEIC file whose EXIF items have an unknown type, which decoders skip.

    libavif rejects a file with invalid EXIF. The orientation is stored in separate properties.
    """
    # An item info entry: the version and flags, the item ID, the protection index and the type.
    return re.sub(rb"(infe(?:\x02.{7}|\x03.{9}))Exif", rb"\1skip", content, flags=re.DOTALL)


def _iter_png_chunks(file: BinaryIO) -> Iterator[tuple[bytes, int, int]]:
    """Yield (type, file offset, data length) per chunk, with `file` positioned at the data."""
    offset = len(PNG_SIGNATURE)
    file_size = file.seek(0, os.SEEK_END)
    while offset + 8 <= file_size:
        file.seek(offset)
        length, chunk_type = struct.unpack(">I4s", file.read(8))
        if not chunk_type.isalpha():
            return
        yield chunk_type, offset, length
        if chunk_type == b"IEND":
            return
        offset += length + 12  # the length, type and checksum fields take 4 bytes each
