"""Tells whether a file is what its name says, and whether its end is there."""

from __future__ import annotations

import mmap
import re
import struct
import zlib
from collections.abc import Callable
from mmap import mmap as Bytes

_PDF_TAIL_BYTES = 2048
_JPEG_SCAN = 0xDA
# The tags that give the offsets and the lengths of strips, and of tiles.
_TIFF_PARTS = ((273, 279), (324, 325))
_TIFF_NUMBERS = {3: "H", 4: "I", 16: "Q"}


def format_fault(path: str, extension: str) -> str | None:
    """Why a file that is not empty does not fit its extension. Unknown extensions fit."""
    if extension not in _FORMATS:
        return None
    name, signature, is_whole = _FORMATS[extension]
    with open(path, "rb") as file, Bytes(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        if not re.match(signature, content[:4096], re.DOTALL):
            return f"it is not a {name} file, whatever its name says"
        try:
            if is_whole is None or is_whole(content):
                return None
        except (struct.error, IndexError, KeyError, OverflowError):  # an offset leads nowhere
            pass
    return f"it is a truncated or damaged {name} file"


def _pdf(content: Bytes) -> bool:
    return b"%%EOF" in content[-_PDF_TAIL_BYTES:]


def _png(content: Bytes) -> bool:
    at, kind = 8, b""
    while kind != b"IEND":
        length, kind = struct.unpack_from(">I4s", content, at)
        (checksum,) = struct.unpack_from(">I", content, at + 8 + length)
        if zlib.crc32(content[at + 4 : at + 8 + length]) != checksum:
            return False
        at += length + 12
    return True


def _jpeg(content: Bytes) -> bool:
    # Go past the segments first: the thumbnail in one has an end marker of its own.
    at = 2
    while content[at] == 0xFF and content[at + 1] != _JPEG_SCAN:
        is_padding = content[at + 1] == 0xFF
        at += 1 if is_padding else 2 + struct.unpack_from(">H", content, at + 2)[0]
    return content.find(b"\xff\xd9", at) > 0


def _gif(content: Bytes) -> bool:
    return content[-1024:].rstrip(b"\0\r\n").endswith(b"\0;")


def _webp(content: Bytes) -> bool:
    return int.from_bytes(content[4:8], "little") + 8 <= len(content)


def _tiff(content: Bytes) -> bool:
    """Every page's directory, strips and tiles lie within the file."""
    order = "<" if content[:2] == b"II" else ">"

    def read(layout: str, at: int) -> tuple[int, ...]:
        return struct.unpack_from(order + layout, content, at)

    count, offset, width = ("Q", "Q", 8) if read("H", 2) == (43,) else ("H", "I", 4)
    (page,), seen = read(offset, width), set()
    while page and page not in seen:
        seen.add(page)
        start, entry_bytes = page + struct.calcsize(count), 4 + 2 * width
        end = start + read(count, page)[0] * entry_bytes
        tags = {}
        for at in range(start, end, entry_bytes):
            tag, kind, length, pointer = read(f"HH{offset}{offset}", at)
            if any(tag in pair for pair in _TIFF_PARTS):
                layout = f"{length}{_TIFF_NUMBERS[kind]}"
                is_inline = struct.calcsize(layout) <= width
                tags[tag] = read(layout, at + 4 + width if is_inline else pointer)
        for offsets, lengths in _TIFF_PARTS:
            parts = zip(tags.get(offsets, ()), tags.get(lengths, ()), strict=False)
            if any(sum(part) > len(content) for part in parts):
                return False
        (page,) = read(offset, end)
    return bool(seen)


_Format = tuple[str, bytes, Callable[[Bytes], bool] | None]
_KNOWN: dict[str, _Format] = {
    ".pdf": ("PDF", rb".{0,1024}?%PDF-", _pdf),
    ".png": ("PNG", rb"\x89PNG\r\n\x1a\n", _png),
    ".jpg .jpeg": ("JPEG", rb"\xff\xd8\xff", _jpeg),
    ".gif": ("GIF", rb"GIF8[79]a", _gif),
    ".webp": ("WebP", rb"RIFF....WEBP", _webp),
    ".tif .tiff": ("TIFF", rb"II[*+]\0|MM\0[*+]", _tiff),
    # These are then read through by their libraries.
    ".zip": ("ZIP", rb"PK", None),
    ".gz .tgz": ("gzip", rb"\x1f\x8b", None),
    ".nc .nc4": ("NetCDF", rb"CDF[\x01\x02\x05]|(.{512}|.{1024}|.{2048})?\x89HDF", None),
}
_FORMATS = {extension: known for names, known in _KNOWN.items() for extension in names.split()}
