"""The base of destinations that write one file, which changes whole or not at all."""

from __future__ import annotations

import hashlib
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO, ClassVar

import polars as pl

from dataloader.destinations.base import Destination, Load
from dataloader.destinations.options import ALLOW_EMPTY
from dataloader.destinations.tabular.modes import nothing_to_replace_with
from dataloader.errors import ConfigError, LoadError
from dataloader.files.access import FOR_DESTINATIONS, Access
from dataloader.files.locations import file_name
from dataloader.files.packing.compression import through_codec
from dataloader.files.packing.names import is_packed_name
from dataloader.files.places.outputs import Output, output_at
from dataloader.files.places.server import Upload

BLOCK_BYTES = 4 << 20
_TAIL_BYTES = 1 << 16
_RECEIPT_FORMAT = 1


class OutputFile(Destination):
    """A subclass writes to `draft`, and adds to `written` the records that it put there."""

    arguments: ClassVar[Sequence[Any]] = (ALLOW_EMPTY, *FOR_DESTINATIONS)
    acknowledges_on_commit = True
    takes_streams_at_once = True
    reads_back = "records"
    can_append = False
    """The draft's lines may follow those of the existing file."""
    written = 0

    _load: Load
    _draft: BinaryIO | None = None

    @cached_property
    def output(self) -> Output:
        return output_at(self.options.destination or "", Access.of_destination(self.options))

    @property
    def identity(self) -> str:
        return self.output.name

    @property
    def draft(self) -> BinaryIO:
        if self._draft is None:
            self._draft = self.output.new_draft(self._load.job, "new")
        return self._draft

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Put around each use of `draft`."""
        try:
            yield
        except OSError as error:
            raise LoadError(
                f"Cannot write {self.identity}: {error.strerror or error}. It was left as it was. "
                "Check the free space and permissions there and in TMPDIR, then run again."
            ) from error

    def check(self, load: Load) -> str | None:
        self._load = load
        # A stream's name may be part of the folder's, so that nobody can make it beforehand.
        self.output.check(makes_folders=bool(load.stream))
        drops_missing_rows = load.extent == "changes" and not self.can_append
        if load.flags_deletes or (load.deletes and not drops_missing_rows):
            raise ConfigError(
                f"Nothing can be deleted from the file {self.identity}. Leave out --change-log, "
                "--map-flag and --delete-missing: a plain run replaces the whole file."
            )
        if load.extent == "limited" and self.incarnation():
            raise ConfigError(
                f"A run with --limit would replace {self.identity} with a part of the rows. "
                "Remove the file, or choose another --destination."
            )
        if load.extent in ("incremental", "replay") and not self.can_append:
            raise ConfigError(
                f"{self.identity} can only be replaced whole, and this {load.extent} run brings a "
                "part of the rows. Load all rows again, or use a .jsonl file or an SQL table."
            )
        self.replaces = load.extent == "complete" or not self.can_append
        return self.incarnation()

    def incarnation(self) -> str | None:
        status = self.output.status()
        return "present" if status and status.size else None

    def commit(self) -> None:
        if not self.written and self.incarnation():
            if not self.replaces:
                return
            if not self.options.allow_empty:
                raise nothing_to_replace_with(self.identity)
        with self.writing():
            self.draft.flush()
            if self.replaces:
                upload = Upload(self._finished(follows=False))
                with self.output.turn():
                    self.output.publish(upload)
            else:
                with self.output.turn():
                    self._append()

    def has_committed(self, run: str) -> bool:
        last_run, _, stamp = self._receipt()
        return last_run == run and self._starts_with(stamp)

    def stamp(self) -> str | None:
        if not ((status := self.output.status()) and status.size):
            return None
        if self.replaces:
            return status.stamp
        with self.reading(), self.output.open() as file:
            return _start_of(file, status.size)

    def still_holds(self, stamp: str) -> bool:
        """Other jobs may add to the file."""
        return self.stamp() == stamp if self.replaces else self._starts_with(stamp)

    @contextmanager
    def content(self, *, whole: bool = True) -> Iterator[BinaryIO]:
        """What the file holds, decompressed."""
        with (
            self.reading(),
            self.output.local_path().open("rb") if whole else self.output.open() as file,
            through_codec(file, self._name, "rb") as plain,
        ):
            yield plain

    @contextmanager
    def reading(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, pl.exceptions.PolarsError) as error:
            reason = getattr(error, "strerror", None) or str(error).partition("\n")[0]
            raise LoadError(f"Cannot read {self.identity}: {reason}.") from error

    def close(self) -> None:
        self.output.close()

    @property
    def _name(self) -> str:
        return file_name(self.options.destination or "")

    @cached_property
    def _line_end(self) -> str:
        return "\n"

    def _append(self) -> None:
        self.draft.seek(0)
        added = hashlib.file_digest(self.draft, "sha256").hexdigest()  # type: ignore[call-overload]
        if self._repeats_last_append(added):
            self._leave_receipt(added, self._receipt()[2])
            return
        old = self.output.status()
        upload = Upload(self._finished(follows=bool(old and old.size)), extends=True, old=old)
        self._leave_receipt(added, _start_of(upload.content, upload.size))
        self.output.publish(upload)

    def _finished(self, *, follows: bool) -> BinaryIO:
        """The draft, compressed if the name says so, and perhaps after the existing file."""
        if not (follows or is_packed_name(self._name)):
            return self.draft
        whole = self.output.new_draft(self._load.job, "whole")
        if follows:
            with self.output.local_path().open("rb") as existing:
                shutil.copyfileobj(existing, whole, BLOCK_BYTES)
        with through_codec(whole, self._name, "wb") as plain:
            if follows and self._last_byte() not in b"\r\n":
                plain.write(self._line_end.encode())
            self.draft.seek(0)
            shutil.copyfileobj(self.draft, plain, BLOCK_BYTES)
        whole.flush()
        return whole

    def _last_byte(self) -> bytes:
        last = b""
        with self.content() as file:
            if not is_packed_name(self._name):
                file.seek(-1, os.SEEK_END)
            while block := file.read(BLOCK_BYTES):
                last = block[-1:]
        return last

    def _starts_with(self, stamp: str) -> bool:
        size, status = stamp.partition(":")[0], self.output.status()
        if not (size.isdecimal() and status and (status.size or 0) >= int(size)):
            return False
        with self.reading(), self.output.open() as file:
            return _start_of(file, int(size)) == stamp

    def _repeats_last_append(self, added: str) -> bool:
        """In a load with a ledger, that leaves out what the unfinished run had committed."""
        run = self._load.unfinished_run
        is_retry = bool(run and added) and self._load.extent == "complete"
        return is_retry and self._receipt()[1] == added and self.has_committed(run or "")

    @property
    def _receipt_path(self) -> Path:
        return self.data_folder / "appends" / self._load.job

    def _receipt(self) -> list[str]:
        """The run that last came to move the file, a digest of its lines, and the file's stamp."""
        try:
            version, *parts = self._receipt_path.read_text(errors="replace").split() or [""]
        except FileNotFoundError:
            return ["", "", "0:"]
        if version == str(_RECEIPT_FORMAT) and len(parts) == 3:
            return parts
        if version.isdecimal() and int(version) > _RECEIPT_FORMAT:
            raise LoadError(
                f"{self._receipt_path} has format {version}, from a newer dataloader. Upgrade."
            )
        raise LoadError(f"{self._receipt_path} is damaged. Remove it, and run `dataloader verify`.")

    def _leave_receipt(self, added: str, stamp: str) -> None:
        """Before the move, so that the run after a kill can tell whether the move took place."""
        self._receipt_path.parent.mkdir(mode=0o700, exist_ok=True)
        draft = self._receipt_path.with_suffix(".new")
        with open(draft, "w") as file:
            print(_RECEIPT_FORMAT, self._load.run, added, stamp, file=file, flush=True)
            os.fsync(file.fileno())
        draft.replace(self._receipt_path)


def _start_of(file: BinaryIO, size: int) -> str:
    """Names the file's first `size` bytes, by their number and the last of them."""
    file.seek(start := max(size - _TAIL_BYTES, 0))
    return f"{size}:{hashlib.sha256(file.read(size - start)).hexdigest()[:16]}"
