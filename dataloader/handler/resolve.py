"""From the input to its files: the members of an archive, or those that a manifest names."""

from __future__ import annotations

import csv
import errno
import io
import json
import os
import re
import shutil
import unicodedata
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from dataloader.errors import ConfigError, LoadError
from dataloader.files.packing.archives import MAX_MEMBERS
from dataloader.files.packing.names import is_clutter, is_packed_name
from dataloader.files.packing.unpacking import unpack
from dataloader.files.places.local import LocalFile
from dataloader.formats.text import read_text
from dataloader.handler.collection import BadDataError, HandledFile, PublishType
from dataloader.handler.options import Parameters, matches, spellings

_OUR_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.EMFILE, errno.EACCES, errno.EROFS)
_MAX_MANIFEST_BYTES = 32 << 20
# rsync --itemize-changes: nine (before version 3) or eleven letters, then the path.
_RSYNC = re.compile(r"(?:(?P<deleted>\*deleting) {1,3}|[<>]f[^ ]{7,9} )(?P<path>.*[^/])")
_ITEMIZED = re.compile(r"^(\*deleting|[<>ch.][fdLDS][^ ]{7,9}) ", re.MULTILINE)
_RSYNC_REMARK = re.compile(r"(rsync|skipping|created|done|sent|total size)\b|.*/$")
_RSYNC_BYTE = re.compile(rb"\\#([0-3][0-7]{2})")


def admit(name: str, parameters: Parameters) -> None:
    endings = tuple(parameters.allowed_extensions)
    if endings and not name.lower().endswith(endings):
        raise BadDataError(f"{name} is refused: its name must end in {' or '.join(endings)}.")
    if parameters.allowed_regex and not matches(parameters.allowed_regex, *spellings(name)):
        wanted = " or ".join(parameters.allowed_regex)
        raise BadDataError(f"{name} is refused: its name must match {wanted}")


def resolve(path: Path, folder: Path, parameters: Parameters) -> list[HandledFile]:
    """Copy or unpack the input into `folder`, or read it as a manifest."""
    folder.mkdir()
    if is_manifest(path):
        files = _read_manifest(path, parameters)
    elif is_packed_name(path.name) and not parameters.keep_packed:
        start = len(str(folder)) + 1
        members = unpack_dropped(path, folder, parameters.max_unpacked_gb)
        files = [HandledFile(member[start:], member) for member in members]
    else:
        files = [HandledFile(path.name, str(shutil.copyfile(path, folder / path.name)))]
    if parameters.include_regex or parameters.exclude_regex:
        for file in files:
            if not _is_wanted(file.name, parameters):
                file.publish_type = PublishType.NO_ACTION
    return files


def unpack_dropped(path: str | Path, folder: str | Path, gigabytes: float | None) -> list[str]:
    """As `unpack`, blaming the sender for all but a fault of this machine."""
    try:
        return unpack(path, folder, gigabytes)
    except LoadError as error:
        if getattr(error.__cause__, "errno", None) in _OUR_FAULTS:
            raise
        raise BadDataError(str(error).replace(f"{os.path.dirname(path)}/", "")) from error


def _is_wanted(name: str, parameters: Parameters) -> bool:
    names = spellings(name)
    is_included = not parameters.include_regex or matches(parameters.include_regex, *names)
    return is_included and not matches(parameters.exclude_regex, *names)


class _Entry(NamedTuple):
    source: str | None
    """None for a deletion."""
    dest_path: str | None = None


def is_manifest(path: Path) -> bool:
    return path.suffix.lower() in _READERS


def _read_manifest(path: Path, parameters: Parameters) -> list[HandledFile]:
    """Every entry, with a fault where it names what it may not."""
    if path.stat().st_size > _MAX_MANIFEST_BYTES:
        raise BadDataError(f"{path.name} is larger than {_MAX_MANIFEST_BYTES >> 20} MB. Split it.")
    root = _Root(parameters.manifest_root or path.parent)
    files = []
    try:
        text = re.sub(r"\r\n?", "\n", read_text(str(path), "the manifest"))
        for entry in _READERS[path.suffix.lower()](text):
            if entry.source is None:
                files.append(_deletion(entry.dest_path or "", parameters))
            elif path.suffix.lower() == ".dir_manifest":
                files += map(root.file, root.walk(entry.source))
            else:
                files.append(root.file(entry.source, entry.dest_path))
            if len(files) > MAX_MEMBERS:
                raise ValueError(f"it names more than {MAX_MEMBERS:,} files. Split it")
    except ConfigError as error:
        raise BadDataError(str(error).replace(str(path), path.name)) from None
    except (ValueError, csv.Error, RecursionError) as error:
        raise BadDataError(f"{path.name} cannot be used: {error}.") from None
    return files


class _Root:
    def __init__(self, folder: str | Path) -> None:
        self._prefix = os.path.join(os.path.realpath(folder), "")

    def file(self, written: str, dest_path: str | None = None) -> HandledFile:
        # macOS spells an accent as a character of its own.
        spellings = (written, *(unicodedata.normalize(form, written) for form in ("NFC", "NFD")))
        written = next(filter(self._holds, spellings), written)
        # The same answer for anything outside, so that a sender cannot learn what exists there.
        if (real := self._real(written)) is None:
            fault = "it is outside the folder that a manifest may name (--manifest-root)"
            return HandledFile(written, "", faults=[fault])
        # A link is published under its own name.
        spelled = os.path.normpath(os.path.join(self._prefix, written))
        name = (spelled if spelled.startswith(self._prefix) else real).removeprefix(self._prefix)
        if not os.path.isfile(real):
            fault = "it is not a file" if os.path.exists(real) else "there is no such file"
            return HandledFile(name or written, "", faults=[fault])
        return HandledFile(name, real, dest_path, in_place=LocalFile(real))

    def walk(self, written: str) -> Iterator[str]:
        real = self._real(written)
        if real is None or not os.path.isdir(real):
            yield written
            return
        for folder, folders, names in os.walk(real, onerror=_fail):
            folders.sort()
            # Links to folders are not followed, and so are reported.
            links = [name for name in folders if os.path.islink(os.path.join(folder, name))]
            paths = (os.path.join(folder, name) for name in sorted(names + links))
            yield from (path for path in paths if not is_clutter(path))

    def _holds(self, written: str) -> bool:
        return os.path.exists(os.path.join(self._prefix, written)) and bool(self._real(written))

    def _real(self, written: str) -> str | None:
        real = os.path.realpath(os.path.join(self._prefix, written))
        return real if os.path.join(real, "").startswith(self._prefix) else None


def _fail(error: OSError) -> None:
    raise error


def _deletion(dest_path: str, parameters: Parameters) -> HandledFile:
    refusal = "a manifest may delete files only with --allow-delete-manifests"
    faults = [] if parameters.allow_delete_manifests else [refusal]
    return HandledFile(dest_path, None, dest_path, faults=faults)


def _lines(text: str) -> Iterator[str]:
    return filter(None, (line.strip(" \t") for line in text.split("\n")))


def _sources(text: str) -> Iterator[_Entry]:
    return map(_Entry, _lines(text))


def _deletions(text: str) -> Iterator[_Entry]:
    return (_Entry(None, line) for line in _lines(text))


def _pairs(text: str) -> Iterator[_Entry]:
    def read_with(delimiter: str, *, strict: bool = False) -> Any:
        lines = io.StringIO(text)
        return csv.reader(lines, delimiter=delimiter, strict=strict, skipinitialspace=True)

    # Spreadsheets also save with semicolons or tabs. A comma in a name is then not quoted.
    fitting = (
        one
        for one in "\t;,"
        if all(len(row) > 1 or not "".join(row).strip() for row in read_with(one))
    )
    rows = read_with(next(fitting, ","), strict=True)
    for row in rows:
        cells = [cell.strip(" \t") for cell in row]
        if len(cells) >= 2 and all(cells[:2]) and not any(cells[2:]):
            yield _Entry(*cells[:2])
        elif any(cells):
            raise ValueError(f"line {rows.line_num} must be SOURCE,DESTINATION")


def _json(text: str) -> Iterator[_Entry]:
    content = json.loads(text)
    if not isinstance(content, dict) or not isinstance(content.get("files"), list):
        raise ValueError('it must be an object with a list named "files"')
    for number, entry in enumerate(content["files"], 1):
        fields = entry if isinstance(entry, dict) else {}
        source, dest_path = fields.get("local_path"), fields.get("dest_path")
        if not (isinstance(source, str) and isinstance(dest_path, str | None)):
            raise ValueError(f'file {number} needs "local_path" and any "dest_path" as text')
        yield _Entry(source, dest_path)


def _rsync(text: str) -> Iterator[_Entry]:
    if _has_bare_names(text) and not _ITEMIZED.search(text):
        raise ValueError("it does not say what changed. Run rsync with --itemize-changes")
    for found in filter(None, map(_RSYNC.fullmatch, text.split("\n"))):
        spelled = _RSYNC_BYTE.sub(lambda byte: bytes([int(byte[1], 8)]), found["path"].encode())
        path = os.fsdecode(spelled)
        yield _Entry(None, path) if found["deleted"] else _Entry(path)


def _has_bare_names(text: str) -> bool:
    """As -v alone prints them, from the line on the file list to the first blank one."""
    listed = text.partition("file list")[2].partition("\n\n")[0].split("\n")[1:]
    return any(line and not _RSYNC_REMARK.match(line) for line in listed)


_READERS: dict[str, Callable[[str], Iterator[_Entry]]] = {
    ".manifest": _sources,
    ".dir_manifest": _sources,
    ".map_manifest": _pairs,
    ".json_manifest": _json,
    ".rsync_manifest": _rsync,
    ".delete_manifest": _deletions,
}
