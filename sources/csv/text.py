"""A file's content as UTF-8, a block at a time."""

from __future__ import annotations

import codecs
import re
import select
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from dataloader.errors import ConfigError, LoadError
from dataloader.files import DataFile
from dataloader_sources.csv.encoding import detect_encoding

BLOCK_BYTES = 4 << 20
PATIENCE_SECONDS = 1.0
"""How long rows wait for a slow pipe to fill their block."""

LINE_END = re.compile(rb"\r\n?|\n")


class Text:
    """The unread text is `data[position:]`, and begins on line `line`."""

    def __init__(self, file: DataFile, encoding: str | None) -> None:
        self.label = file.label
        self.data = b""
        self.position = 0
        self.line = 1
        self.ended = False
        """All that is left is in `data`."""
        self.stalled = False
        """The last block was cut short, as the writer is slow."""
        self._stream: Any = file.stream
        self._encoding = encoding
        self._blocks = self._decoded()

    def read_on(self) -> None:
        """Drop what is read from `data`, and add the next block."""
        self.data, self.position = self.data[self.position :], 0
        self.data += next(self._blocks)

    def _decoded(self) -> Iterator[bytes]:
        decoder = _decoder(self._encoding) if self._encoding else None
        first = True
        while True:
            block = self._read_block()
            if decoder is None and not (block.isascii() and b"\0" not in block[:4]):
                self._encoding = detect_encoding(block)
                decoder = _decoder(self._encoding)
            if decoder is not None:
                block = self._to_utf8(block, decoder)
            yield block.removeprefix(codecs.BOM_UTF8) if first else block
            first = False

    def _to_utf8(self, block: bytes, decoder: codecs.IncrementalDecoder) -> bytes:
        carried = decoder.getstate()[0]
        try:
            decoded = decoder.decode(block, self.ended)
        except UnicodeDecodeError as error:
            raise self._undecodable(error) from None
        if self._encoding != "utf-8":
            return decoded.encode()
        return (carried + block).removesuffix(decoder.getstate()[0])

    def _undecodable(self, error: UnicodeDecodeError) -> LoadError:
        before = error.object[: error.start].decode(self._encoding or "ascii", "replace")
        line = self.line + len(LINE_END.findall(self.data + before.encode()))
        return LoadError(
            f"{self.label}, line {line}: the byte 0x{error.object[error.start]:02X} is not "
            f"{self._encoding} text. Name the file's encoding with --csv-encoding, such as "
            "cp1252, or repair the line if the file mixes encodings."
        )

    def _read_block(self) -> bytes:
        pieces: list[bytes] = []
        size, deadline = 0, None
        self.stalled = False
        while size < BLOCK_BYTES and not self.ended and not self.stalled:
            pieces.append(self._stream.read1(BLOCK_BYTES - size))
            size += len(pieces[-1])
            deadline = deadline or time.monotonic() + PATIENCE_SECONDS
            self.ended = not pieces[-1]
            self.stalled = not self.ended and size < BLOCK_BYTES and self._stalls(deadline)
        return b"".join(pieces)

    def _stalls(self, deadline: float) -> bool:
        with suppress(OSError, ValueError, AttributeError):  # no descriptor to wait on
            wait = max(0.0, deadline - time.monotonic())
            return not select.select([self._stream], [], [], wait)[0]
        return False


def _decoder(encoding: str) -> codecs.IncrementalDecoder:
    try:
        b"".decode(encoding)
        return codecs.getincrementaldecoder(encoding)()
    except LookupError:
        raise ConfigError(
            f"--csv-encoding takes a name such as utf-8, cp1252 or utf-16, not {encoding!r}."
        ) from None
