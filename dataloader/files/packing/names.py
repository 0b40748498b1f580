"""What a file's name says: its format, its packing, and whether to read it in an archive."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

EXTENSIONS = {
    "csv": (".csv", ".tsv", ".tab", ".psv", ".txt"),
    "excel": (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"),
    "json": (".json", ".jsonl", ".ndjson", ".geojson"),
    "parquet": (".parquet", ".pq"),
    "xml": (".xml",),
}
_COMPRESSION = re.compile(r"\.(gz|gzip|bz2|xz)$", re.IGNORECASE)
_COMPRESSED_TAR = re.compile(r"\.(tgz|tbz2?|txz)$", re.IGNORECASE)
_CLUTTER = re.compile(r"(^|/)(__MACOSX/|\._[^/]*$|\.DS_Store$|Thumbs\.db$)")
_NOTES = re.compile(
    r"(^|/)(readme|licen[cs]e|changelog|~\$)[^/]*\.txt$|(^|/)(~\$|\.[^/.]|_temporary/)",
    re.IGNORECASE,
)


def without_packing(name: str) -> str:
    """The name that a file has once it is decompressed."""
    return _COMPRESSED_TAR.sub(".tar", _COMPRESSION.sub("", name))


def is_archive_name(name: str) -> bool:
    return without_packing(name).lower().endswith((".zip", ".tar"))


def is_packed_name(name: str) -> bool:
    """Whether it names a compressed file or an archive."""
    suffix = name[name.rfind(".") :].lower()
    return suffix in (".zip", ".tar") or bool(
        _COMPRESSION.match(suffix) or _COMPRESSED_TAR.match(suffix)
    )


def is_clutter(member: str) -> bool:
    """Whether a desktop put this member into the archive unasked."""
    return _CLUTTER.search(member) is not None


def choose_members(
    names: Sequence[str], extensions: Sequence[str], pattern: str | None
) -> list[str]:
    """Those that match `pattern` by path or name; without one, those of the format."""
    if pattern:
        return [name for name in names if pattern == name or _matches(name, pattern)]
    suffixes = tuple(extension.lower() for extension in extensions)
    data = [name for name in names if not _NOTES.search(name)]
    typed = [name for name in data if without_packing(name).lower().endswith(suffixes)]
    nested = set(filter(is_archive_name, data))
    # Beside other tables, a .txt or .xml file is a note about them.
    chosen = nested.union([name for name in typed if not _may_be_note(name)] or typed)
    return [name for name in data if name in chosen or (len(data) == 1 and not format_of(name))]


def _matches(name: str, pattern: str) -> bool:
    pattern = pattern.removeprefix("./").lower()
    spellings = (pattern, pattern.removeprefix("**/"))
    name = name.lower()
    return any(fnmatchcase(n, p) for n in (name, posixpath.basename(name)) for p in spellings)


def _may_be_note(name: str) -> bool:
    return without_packing(name).lower().endswith((".txt", ".xml"))


def format_of(name: str) -> str | None:
    plain = without_packing(name).lower()
    return next((kind for kind, known in EXTENSIONS.items() if plain.endswith(known)), None)
