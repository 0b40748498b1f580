"""Compresses an output file as its name asks, and reads it back."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from typing import BinaryIO, Literal, cast

from dataloader.files.datafile import metered

_GZIP_LEVEL = 4  # the default, 9, takes several times as long for a slightly smaller file
_XZ_PRESET = 2


def through_codec(
    file: BinaryIO, name: str, mode: Literal["rb", "wb"]
) -> AbstractContextManager[BinaryIO]:
    """`file` stays open. Each format lets what is written follow an earlier stream."""
    codec: object
    match name.rpartition(".")[2].lower():
        case "gz" | "gzip":
            from gzip import GzipFile

            # Without a name and a time, the same rows give the same bytes.
            codec = GzipFile("", mode, _GZIP_LEVEL, file, mtime=0)
        case "bz2":
            from bz2 import BZ2File

            codec = BZ2File(file, mode)
        case "xz":
            from lzma import LZMAFile

            preset = _XZ_PRESET if mode == "wb" else None
            codec = LZMAFile(file, mode, preset=preset)  # noqa: SIM115
        case _:
            return nullcontext(file)
    return metered(codec, name) if mode == "rb" else cast(BinaryIO, codec)
