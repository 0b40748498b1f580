"""Asks chardet for a file's encoding, and refuses an answer that is a toss-up."""

from __future__ import annotations

import codecs
import re

UTF_8 = "utf-8"
WESTERN = "cp1252"

_SAMPLE_BYTES = 1 << 20
# A word is never cut: half a character would rule out the East Asian encodings, and UTF-8.
_FOREIGN_WORD = re.compile(
    rb"(?<![@-~\x80-\xff])[@-~]{0,30}+(?:[\x81-\xfe]\d[\x81-\xfe]\d|[\x80-\xff][@-~]{0,30}+)++"
)
_FOREIGN_BYTE = re.compile(rb"[\x80-\xff]")
_TYPOGRAPHY = re.compile(r"[\0-\x7f‘’“”„–—…•€£°®©™§½¼\xa0]*")
# What programs really save. Among all its encodings chardet finds one for any stray byte.
_LIKELY = (
    *(f"cp{page}" for page in (*range(1250, 1258), 850, 874, 932, 949)),
    *("gb18030", "big5", "euc_jp", "koi8-r", "iso8859-2", "mac_roman"),
)


class UnsureError(Exception):
    """The bytes from `position` on are text in several encodings, or in none."""

    def __init__(self, position: int, readings: dict[str, str]) -> None:
        self.position, self.readings = position, readings


def may_be_wide(start: bytes) -> bool:
    """Whether a file that begins so may be UTF-16 or UTF-32, or no text at all."""
    return start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in start[:100]


def wide_encoding(start: bytes) -> str | None:
    import chardet

    name = codecs.lookup(chardet.detect(start[:4096])["encoding"] or UTF_8).name
    return name if name.startswith(("utf-16", "utf-32")) else None


def narrow_encoding(block: bytes) -> str:
    """The encoding of a block that is not valid UTF-8, judged by its words beyond ASCII."""
    import chardet

    first = next(_FOREIGN_BYTE.finditer(block)).start()
    end = block.find(b"\n", first + _SAMPLE_BYTES) + 1 or len(block)
    words = _FOREIGN_WORD.findall(block, max(0, first - 30), end)[:5000]
    if 2 * sum(word.decode(errors="ignore").encode() == word for word in words) >= max(
        1, len(words)
    ):
        return UTF_8  # with a damaged line, which decoding will name
    sample = b" ".join(words)
    western = sample.decode(WESTERN, "replace")
    if words and _TYPOGRAPHY.fullmatch(western):
        return WESTERN
    guesses = chardet.detect_all(sample, ignore_threshold=True, include_encodings=_LIKELY)
    scores = {
        codecs.lookup(name).name: one["confidence"] for one in guesses if (name := one["encoding"])
    }
    best = max(scores, key=scores.__getitem__, default=WESTERN)
    if words and sample.decode(best, "replace") == western:
        return WESTERN
    if scores.get(best, 0) > max(0.045, 1.5 * scores.get(WESTERN, 0)):
        return best
    differing = (w for w in words if w.decode(best, "replace") != w.decode(WESTERN, "replace"))
    word = next(differing, block[first : first + 1])
    readings = {name: word.decode(name, "replace")[:40] for name in (WESTERN, best)}
    raise UnsureError(block.find(word), readings)


def utf8_amid_western(block: bytes) -> int | None:
    """Where UTF-8 stands in cp1252 text, which would show as `Ã©` or `â€™`."""
    found = re.search(rb"\xc3[\x80-\xbf]", block) or re.search(rb"\xe2\x80[\x80-\xbf]", block)
    return found.start() if found else None
