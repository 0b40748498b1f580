"""Turns bytes into the right text, or into a message that names the cause."""

from __future__ import annotations

import codecs
import json
import re
from contextlib import suppress
from itertools import filterfalse, islice
from pathlib import Path

from dataloader.errors import ConfigError, LoadError

UTF_8 = "utf-8"
WESTERN = "cp1252"
UTF_8_IN_WESTERN = re.compile(rb"\xc3[\x80-\xbf]|\xe2\x80[\x80-\xbf]")
"""What cp1252 would show as `Ã©` or `â€™`."""

_PHRASE = re.compile(rb'[^\r\n,;\t"]+')
# What programs really save. Among all its encodings, chardet finds one for any stray byte.
_LIKELY = (
    *(f"cp{page}" for page in (*range(1250, 1258), 850, 874, 932, 949)),
    *("gb18030", "big5", "euc_jp", "koi8-r", "iso8859-2", "mac_roman"),
)
_START_BYTES = 1 << 20
BINARY = "application/octet-stream"
# These can be all ASCII, and still are not text to read.
_NEVER_TEXT = (
    "application/pdf",
    "application/postscript",
    "application/rtf",
    "text/rtf",
    "image/",
    "message/",
)


def encoding_of(data: bytes, declared: str | None = None) -> str:
    """That of a byte-order mark, else the declared one, else UTF-8, else a sure guess."""
    # Without a mark, a single NUL is no proof of UTF-16.
    unicode = json.detect_encoding(
        data if data[:4].count(0) != 1 else data[:4].replace(b"\0", b" ")
    )
    if declared:
        is_marked = unicode in ("utf-8-sig", "utf-16", "utf-32")
        return unicode if is_marked or declared == UTF_8 else declared
    try:
        codecs.getincrementaldecoder(unicode)().decode(data)
    except UnicodeError:
        return _guess(data) if unicode == UTF_8 else unicode
    return unicode


def _guess(data: bytes) -> str:
    """chardet's answer. If it is unsure, UTF-8, whose error then names the byte."""
    import chardet

    # ASCII says nothing about the encoding, and would drown what does.
    phrases = filterfalse(bytes.isascii, (match[0] for match in _PHRASE.finditer(data)))
    sample = b" ".join(islice(phrases, 5000))
    found = chardet.detect(sample, include_encodings=_LIKELY)
    name = codecs.lookup(found["encoding"] or UTF_8).name
    if sample.decode(name, "replace") == sample.decode(WESTERN, "replace"):
        return UTF_8 if UTF_8_IN_WESTERN.search(data) else WESTERN
    return name if found["confidence"] > 0.1 else UTF_8


def decode(data: bytes, label: str, declared: str | None = None) -> str:
    """The whole text. `label` names it in the message."""
    try:
        return data.decode(encoding_of(data, declared))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise LoadError(
            f"{label}, line {line}: not {error.encoding.upper()} "
            f"(byte 0x{error.object[error.start]:02X}). Save it as UTF-8."
        ) from None


def text_of(content: bytes, mime_type: str | None = None) -> tuple[bytes | None, str]:
    """The text in UTF-8, or None for a file that is not text, and the type that it seems to be."""
    if mime_type and mime_type.startswith(_NEVER_TEXT):
        return None, mime_type
    # NUL and ESC are the marks of other encodings that are also valid UTF-8.
    if mime_type and mime_type.startswith("text/") and 0 not in content and 27 not in content:
        with suppress(UnicodeError):
            content.decode()
            return content.removeprefix(codecs.BOM_UTF8), mime_type
    import chardet

    # The start tells most binary files, and chardet copies what it reads.
    for part in [content[:_START_BYTES]] * (len(content) > _START_BYTES) + [content]:
        found = chardet.detect(part, prefer_superset=True, max_bytes=max(len(part), 1))
        if not found["encoding"]:
            return None, found["mime_type"] or BINARY
    # chardet is this sure where the text declares its encoding, as HTML and XML do.
    text = decode(content, "the file", found["encoding"] if found["confidence"] > 0.9 else None)
    return (None, BINARY) if "\0" in text else (text.encode(), found["mime_type"] or "text/plain")


def read_text(path: str, flag: str) -> str:
    """The text of a settings file, template or query, whose encoding is never guessed."""
    try:
        return decode(Path(path).read_bytes(), path, UTF_8)
    except OSError as error:
        raise ConfigError(f"Cannot read {flag} {path}: {error.strerror}.") from None
    except LoadError as error:
        raise ConfigError(str(error)) from None


def codec_name(name: str, flag: str) -> str:
    """Python's name for the encoding that an option gives."""
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise ConfigError(
            f"{flag} takes a name such as utf-8, cp1252 or utf-16, not {name!r}."
        ) from None
    return codecs.lookup(name).name.removesuffix("-sig")
