"""The files of one drop, and what is to happen to each."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import Flag, StrEnum
from pathlib import Path
from typing import Any

from dataloader.errors import LoadError
from dataloader.files.locations import printable
from dataloader.files.places.local import LocalFile
from dataloader.notify import one_line


class BadDataError(LoadError):
    """The input is at fault, so its sender is told. Hooks may raise it too."""


class PublishType(Flag):
    NO_ACTION = 0
    ARCHIVE_ONLY = 1
    HARVEST_ONLY = 2
    UPLOAD_ONLY = 4
    DELETE_ONLY = 8
    UNHARVEST_ONLY = 16
    HARVEST_ARCHIVE = HARVEST_ONLY | ARCHIVE_ONLY
    HARVEST_UPLOAD = HARVEST_ONLY | UPLOAD_ONLY
    ARCHIVE_UPLOAD = ARCHIVE_ONLY | UPLOAD_ONLY
    HARVEST_ARCHIVE_UPLOAD = HARVEST_ONLY | ARCHIVE_ONLY | UPLOAD_ONLY
    DELETE_UNHARVEST = DELETE_ONLY | UNHARVEST_ONLY


ADDITIONS = PublishType.HARVEST_ARCHIVE_UPLOAD
DELETIONS = PublishType.DELETE_UNHARVEST


class CheckType(StrEnum):
    """Each includes those before it, except that the last two exclude each other."""

    NO_ACTION = "no_action"
    NONEMPTY_CHECK = "nonempty"
    FORMAT_CHECK = "format"
    NC_COMPLIANCE_CHECK = "nc_compliance"
    TABLE_SCHEMA_CHECK = "table_schema"


@dataclass(slots=True, eq=False)
class HandledFile:
    """What is left as None gets its default in the check or the publish step."""

    name: str
    """Its relative path in the input, with forward slashes."""
    local_path: str | None = None
    """Where its bytes are during the run. A deletion has none."""
    dest_path: str | None = None
    archive_path: str | None = None
    publish_type: PublishType | None = None
    check_type: CheckType | None = None
    is_checked: bool = False
    faults: list[str] = field(default_factory=list)
    is_overwrite: bool = False
    is_published: bool = False
    in_place: LocalFile | None = field(default=None, repr=False)
    """Set for a file that is not our own copy, and so may change under us."""

    @property
    def is_deletion(self) -> bool:
        return self.local_path is None

    @property
    def is_left_out(self) -> bool:
        return self.publish_type is PublishType.NO_ACTION

    def to_dict(self) -> dict[str, Any]:
        passed = self.is_checked and self.check_type is not CheckType.NO_ACTION
        action = self.publish_type.name if self.publish_type is not None else None
        return {
            "file": printable(self.name),
            "check": "failed" if self.faults else "passed" if passed else "not checked",
            "reason": "; ".join(self.faults),
            "action": (action or "").lower(),
            "dest_path": printable(self.dest_path or ""),
            "overwrite": self.is_overwrite,
            "published": self.is_published,
        }


class FileCollection:
    def __init__(self, files: Iterable[HandledFile] = ()) -> None:
        self._files = list(files)
        self._is_closed = False

    def __iter__(self) -> Iterator[HandledFile]:
        # A copy, so that a hook can add files while it goes through them.
        return iter(self._files.copy())

    def __len__(self) -> int:
        return len(self._files)

    def __getitem__(self, key: int | str) -> HandledFile:
        """By position or by name."""
        if isinstance(key, int):
            return self._files[key]
        for file in self._files:
            if file.name == key:
                return file
        raise KeyError(key)

    def add(self, path: str | Path, name: str | None = None, **fields: Any) -> HandledFile:
        """Add a file that a hook made. `fields` are those of `HandledFile`."""
        local_path = os.path.abspath(path)
        return self._append(HandledFile(name or os.path.basename(path), local_path, **fields))

    def add_deletion(self, dest_path: str, **fields: Any) -> HandledFile:
        return self._append(HandledFile(dest_path, None, dest_path, **fields))

    def close(self) -> None:
        self._is_closed = True

    @property
    def selected(self) -> list[HandledFile]:
        return [file for file in self._files if not file.is_left_out]

    @property
    def failed(self) -> list[HandledFile]:
        return [file for file in self._files if file.faults and not file.is_left_out]

    def refuse_failures(self) -> None:
        if failed := self.failed:
            lines = [one_line(f"{file.name}: {'; '.join(file.faults)}") for file in failed]
            count = f"{len(failed):,} of {len(self):,} files failed, so nothing was published:"
            raise BadDataError("\n".join([count, *lines]))

    def _append(self, file: HandledFile) -> HandledFile:
        if self._is_closed:
            raise LoadError(f"Cannot add {file.name} after the publish step. Add it in process().")
        self._files.append(file)
        return file
