"""Opens compression and archives on the way to a reader, or into a folder."""

from __future__ import annotations

import logging
import os
import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from dataloader.errors import ConfigError, LoadError
from dataloader.files.datafile import (
    SMALL_BYTES,
    DataFile,
    damage_reported,
    fill_and_close,
    metered,
)
from dataloader.files.packing.names import (
    choose_members,
    is_archive_name,
    is_clutter,
    is_packed_name,
    without_packing,
)
from dataloader.files.places.local import LocalFile

if TYPE_CHECKING:
    from dataloader.files.packing.archives import Member

log = logging.getLogger(__name__)

MAX_LAYERS = 6
MAX_RATIO = 200
ALWAYS_ALLOWED_BYTES = 10**9
_HEAD_BYTES = 512
_SIGNATURES = re.compile(
    rb"(?P<gzip>\x1f\x8b\x08)|(?P<bz2>BZh[1-9](?:1AY&SY|\x17rE8P\x90))|(?P<lzma>\xfd7zXZ\0)"
    rb"|(?P<zip>PK\x03\x04|PK\x05\x06)|(?P<tar>.{257}ustar(?:\x0000|  \0))"
    rb"|(?P<zstd>\x28\xb5\x2f\xfd)|(?P<rar>Rar!\x1a\x07)|(?P<sevenzip>7z\xbc\xaf\x27\x1c)",
    re.DOTALL,
)
# Spreadsheets and other office documents are zip files that hold one of these.
_DOCUMENT_PARTS = ("[Content_Types].xml", "mimetype")


@dataclass
class _Allowance:
    """How much one input may unpack to, all of its layers and members together."""

    label: str
    gigabytes: float | None
    packed: int = 0
    unpacked: int = 0

    def earn(self, size: int) -> None:
        self.packed += size

    def spend(self, size: int) -> None:
        self.unpacked += size
        default = max(ALWAYS_ALLOWED_BYTES, self.packed * MAX_RATIO)
        limit = self.gigabytes * 1e9 if self.gigabytes else default
        if self.unpacked > limit:
            raise LoadError(
                f"{self.label} unpacks to more than {limit / 1e9:.3g} GB. "
                "If that is right, raise --max-unpacked-gb."
            )


def data_files(
    file: DataFile,
    extensions: Sequence[str],
    pattern: str | None = None,
    max_gigabytes: float | None = None,
) -> Iterator[DataFile]:
    """The file decompressed or, of an archive, the members that `choose_members` picks."""
    if file.is_small and not _may_be_packed(file):
        return iter([file])
    return _open_layers(file, extensions, pattern, _allowance(file, max_gigabytes), 0)


def unpack(path: str | Path, folder: str | Path, max_gigabytes: float | None = None) -> list[str]:
    """Write an archive's members, or a compressed file's content, below `folder`; list them.

    Any other file is copied. Members are not unpacked in turn, and what macOS adds is left out.
    After a `LoadError`, `folder` may hold some of the files.
    """
    with LocalFile(os.fspath(path)).open() as file:
        allowance = _allowance(file, max_gigabytes)
        with _decompressed(file, allowance) as (plain, members):
            if members is None:
                return [_write(lambda: plain.stream, os.path.join(folder, plain.name), file.label)]
            wanted = [member for member in members if not is_clutter(member.name)]
            _admit(plain, wanted, allowance)
            label = file.label
            return [_write(m.open, f"{folder}/{m.name}", f"{label}, {m.name}") for m in wanted]


def member_names(path: str | Path) -> list[str]:
    """The files in an archive; none for any other file."""
    with (
        LocalFile(os.fspath(path)).open() as file,
        _decompressed(file, _allowance(file, None)) as (_, members),
    ):
        return [member.name for member in members or () if not is_clutter(member.name)]


def _may_be_packed(file: DataFile) -> bool:
    return bool(_SIGNATURES.match(file.content)) or is_packed_name(file.name)


def _allowance(file: DataFile, gigabytes: float | None) -> _Allowance:
    allowance = _Allowance(file.label, gigabytes)
    if file.is_small:
        allowance.earn(len(file.content))
    elif file.path:
        allowance.earn(os.path.getsize(file.path))
    else:
        file.stream = metered(file.stream, file.label, allowance.earn)
    return allowance


def _open_layers(
    file: DataFile,
    extensions: Sequence[str],
    pattern: str | None,
    allowance: _Allowance,
    depth: int,
) -> Iterator[DataFile]:
    with _decompressed(file, allowance, depth) as (plain, members):
        if members is None:
            yield plain
            return
        names = [member.name for member in members if not is_clutter(member.name)]
        chosen = set(choose_members(names, extensions, pattern))
        if not chosen:
            kind = f"matches {pattern!r}" if pattern else f"ends in {', '.join(extensions)}"
            raise ConfigError(
                f"No member of {plain.label} {kind}. Choose with --member from: {_some(names)}."
            )
        if not pattern and (others := [name for name in names if name not in chosen]):
            log.warning("%s: not reading %s (see --member).", plain.label, _some(others))
        wanted = sorted((one for one in members if one.name in chosen), key=lambda one: one.name)
        _admit(plain, wanted, allowance)
        for inner in _open_members(plain, wanted):
            yield from _open_layers(inner, extensions, None, allowance, depth + 1)


@contextmanager
def _decompressed(
    file: DataFile, allowance: _Allowance, depth: int = 0
) -> Iterator[tuple[DataFile, list[Member] | None]]:
    """The file with all compression taken off, and its members if it is an archive."""
    if depth > MAX_LAYERS:
        raise LoadError(f"{file.label} is packed in more than {MAX_LAYERS} layers. Unpack it.")
    with closing(file):
        kind = _kind(file)
        if kind is None:
            file.name = without_packing(file.name)
            yield file, None
        elif kind in ("zip", "tar"):
            from dataloader.files.packing.archives import members_of

            with members_of(file.local_path(), kind, file.label) as members:
                is_document = kind == "zip" and not is_archive_name(file.name)
                is_document &= any(member.name in _DOCUMENT_PARTS for member in members)
                yield file, None if is_document else members
        elif kind in ("gzip", "bz2", "lzma"):
            with import_module(kind).open(file.stream) as unpacked:
                stream = metered(unpacked, file.label, allowance.spend)
                inner = DataFile(stream, file.origin, without_packing(file.name), file.member)
                if file.is_small:
                    _hold_if_small(inner)
                with _decompressed(inner, allowance, depth + 1) as found:
                    yield found
        else:
            raise ConfigError(
                f"{file.label} is a {kind.replace('sevenzip', '7z')} file. Unpack it first, or "
                "use gz, bz2, xz, zip or tar."
            )


def _hold_if_small(file: DataFile) -> None:
    head = file.stream.read(SMALL_BYTES + 1)
    if len(head) <= SMALL_BYTES:
        file.hold(head)
    else:
        file.stream = metered(file.stream, file.label, head=head)


def _kind(file: DataFile) -> str | None:
    head = _head(file.stream)
    if file.is_small or file.path:
        file.stream.seek(0)
    else:
        file.stream = metered(file.stream, file.label, head=head)
    if match := _SIGNATURES.match(head):
        return match.lastgroup
    if file.name.lower().endswith(".tar"):  # the oldest tar format has no signature
        return "tar"
    # A browser may have decompressed a download and kept its name, so plain text may stay.
    if is_archive_name(file.name) or (is_packed_name(file.name) and len(head) < 10):
        with damage_reported(file.label):
            raise EOFError("it does not start as such a file does")
    return None


def _head(stream: Any) -> bytes:
    """Enough to hold any signature. A line of text settles it, so a slow pipe is not waited for."""
    head = b""
    while block := stream.read1(_HEAD_BYTES - len(head)):
        head += block
        if b"\n" in head and b"\0" not in head:
            break
    return head


def _admit(archive: DataFile, members: list[Member], allowance: _Allowance) -> None:
    for member in members:
        if member.fault:
            raise LoadError(
                f"{archive.label} is refused: its member {member.name!r} {member.fault}. "
                "Pack it again as a plain file."
            )
    # Neither library yields more than a member's declared size.
    allowance.spend(sum(member.size for member in members))


def _open_members(archive: DataFile, members: list[Member]) -> Iterator[DataFile]:
    for member in members:
        path = posixpath.join(archive.member, member.name)
        label = f"{archive.origin}, {path}"
        with damage_reported(label):
            stream = member.open()
        with stream:
            file = DataFile(metered(stream, label), archive.origin, posixpath.basename(path), path)
            if member.size <= SMALL_BYTES:
                _hold_if_small(file)
            yield file


def _write(open_content: Callable[[], IO[bytes]], target: str, label: str) -> str:
    with damage_reported(label), open_content() as content:
        fill_and_close(_create(target, label), content.read)
    return target


def _create(path: str, label: str) -> int:
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    try:
        try:
            return os.open(path, flags, 0o666)
        except FileNotFoundError:
            os.makedirs(os.path.dirname(path))
            return os.open(path, flags, 0o666)
    except (FileExistsError, NotADirectoryError) as error:
        raise LoadError(f"{label}: another member has that name. Pack it again.") from error


def _some(names: Sequence[str], most: int = 10) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return (", ".join(map(repr, names[:most])) or "(it is empty)") + more
