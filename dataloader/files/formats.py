"""Tells from names which source reads a file, and which members of an archive it reads."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from dataloader.errors import ConfigError
from dataloader.files.locations import file_name, local_path, public_name, scheme_of

EXTENSIONS = {
    "csv": (".csv", ".tsv", ".tab", ".psv", ".txt"),
    "excel": (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"),
    "json": (".json", ".jsonl", ".ndjson", ".geojson"),
    "parquet": (".parquet", ".pq"),
}
_COMPRESSION = re.compile(r"\.(gz|gzip|bz2|xz)$", re.IGNORECASE)
_COMPRESSED_TAR = re.compile(r"\.(tgz|tbz2?|txz)$", re.IGNORECASE)
_CLUTTER = re.compile(r"(^|/)(__MACOSX/|\._[^/]*$|\.DS_Store$|Thumbs\.db$)")
_NOTES = re.compile(r"(^|/)(readme|licen[cs]e|changelog|~\$)[^/]*\.txt$|(^|/)~\$", re.IGNORECASE)


def source_type_for(locations: Sequence[str], member: str | None = None) -> str:
    """The source type that reads these paths, globs or URLs."""
    kinds = {kind for location in locations for kind in _kinds_at(location, member)}
    if len(kinds) > 1:
        raise ConfigError(
            f"The files are of several formats ({', '.join(sorted(kinds))}). Load each format in "
            "a run of its own; --source-type or --member picks from an archive."
        )
    return kinds.pop() if kinds else "csv"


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
    # Beside other tables, a .txt file is a note about them.
    chosen = nested.union([name for name in typed if not _is_text(name)] or typed)
    return [name for name in data if name in chosen or (len(data) == 1 and not _kind_of(name))]


def _matches(name: str, pattern: str) -> bool:
    pattern = pattern.removeprefix("./").lower()
    spellings = (pattern, pattern.removeprefix("**/"))
    name = name.lower()
    return any(fnmatchcase(n, p) for n in (name, posixpath.basename(name)) for p in spellings)


def _is_text(name: str) -> bool:
    return without_packing(name).lower().endswith(".txt")


def _kind_of(name: str) -> str | None:
    plain = without_packing(name).lower()
    return next((kind for kind, known in EXTENSIONS.items() if plain.endswith(known)), None)


def _kinds_at(location: str, member: str | None) -> set[str]:
    from dataloader.files.local import is_pipe

    is_local = not scheme_of(location)
    if is_local and os.path.isdir(local_path(location)):
        return {"filesystem"}
    name = file_name(location)
    if kind := _kind_of(name) or _kind_of(member or "") or _kind_of(name.removesuffix(".zip")):
        return {kind}
    if is_local and is_pipe(local_path(location)):
        return {"csv"}
    if kinds := _kinds_inside(local_path(location), member) if is_local else None:
        return kinds
    raise ConfigError(
        f"Cannot tell the format of {public_name(location)} from its name. "
        f"Give --source-type: {', '.join(EXTENSIONS)} or filesystem."
    )


def _kinds_inside(pattern: str, member: str | None) -> set[str] | None:
    from dataloader.files.local import find_local
    from dataloader.files.unpacking import member_names

    names = [one.location for one in find_local(pattern)]
    if all(map(is_archive_name, names)):
        known = [extension for extensions in EXTENSIONS.values() for extension in extensions]
        names = choose_members(member_names(names[0]), known, member)
    kinds = list(map(_kind_of, names))
    return set(filter(None, kinds)) if all(kinds) else None
