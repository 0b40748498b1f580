"""Decides where each file goes, and refuses what could not be published there."""

from __future__ import annotations

import filecmp
import os
import re
import secrets
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from dataloader.errors import ConfigError
from dataloader.handler.collection import ADDITIONS, DELETIONS, HandledFile, PublishType
from dataloader.handler.harvest import Harvest
from dataloader.handler.journal import Call, Publication
from dataloader.handler.options import Parameters, matches
from dataloader.handler.places import connected
from dataloader.handler.swap import HIDDEN_PREFIX, Change, Swap, folders_of, survey
from dataloader.options.secrets import stored_place

_MAX_NAME_BYTES = 255
_MAX_PATH_BYTES = 900
_UNFIT = re.compile(
    rf"(^|/)(\.{{0,2}}(/|\Z)|{re.escape(HIDDEN_PREFIX)})|[\0\ud800-\udfff]|\?versionId="
)
_ARCHIVE, _HARVEST = PublishType.ARCHIVE_ONLY, PublishType.HARVEST_ONLY
_UPLOAD, _DELETE = PublishType.UPLOAD_ONLY, PublishType.DELETE_ONLY
_UNHARVEST = PublishType.UNHARVEST_ONLY

PathHook = Callable[[HandledFile], str]


@dataclass
class Planner:
    parameters: Parameters
    harvests: Sequence[Harvest]
    job_id: str
    dest_path: PathHook
    archive_path: PathHook
    notes: list[str] = field(default_factory=list)

    def plan(
        self, files: Sequence[HandledFile], original: HandledFile | None = None
    ) -> Publication:
        """Reads the places and writes nothing. A file that cannot go gets a fault.

        `original` is the input as it came, if that is to be archived.
        """
        by_type: dict[PublishType, list[HandledFile]] = {}
        for file in files:
            by_type.setdefault(self._settle(file), []).append(file)

        def having(wanted: PublishType) -> list[HandledFile]:
            kinds = [kind for kind in by_type if kind & wanted]
            return [file for file in files if file.publish_type in kinds]

        parameters = self.parameters
        archived = {file: file.archive_path or "" for file in having(_ARCHIVE)}
        # An input that is no archive is among the files already.
        is_among = original and (len(files), list(archived.values())) == (1, [original.name])
        if original and not (is_among and _are_equal(original, files[0])):
            if is_among and files[0].publish_type is not _ARCHIVE:
                archived.clear()  # a hook has edited it, and that version is published elsewhere
            archived[original] = original.name
        public = {file: file.dest_path or "" for file in having(~_ARCHIVE)}
        _check_paths(archived, parameters.allowed_archive_path_regex, "archive path")
        _check_paths(public, parameters.allowed_dest_path_regex, "destination")
        uploaded = {file: public[file] for file in having(_UPLOAD | _DELETE)}
        swaps = self._swaps("--archive-to", parameters.archive_to, archived)
        swaps += self._swaps("--upload-to", parameters.upload_to, uploaded)
        calls = self._calls(having(_UNHARVEST), removes=True)
        return Publication(swaps, calls + self._calls(having(_HARVEST), removes=False))

    def _settle(self, file: HandledFile) -> PublishType:
        """Fill in what the manifest and the hooks left open."""
        if file.publish_type is not _ARCHIVE or file.archive_path is None:
            file.dest_path = _tidy(file.dest_path or self.dest_path(file))
        if file.publish_type is None:
            file.publish_type = self._default_type(file)
        if file.publish_type not in (DELETIONS if file.is_deletion else ADDITIONS):
            raise ConfigError(f"{file.name} cannot have the type {file.publish_type.name}.")
        if _ARCHIVE in file.publish_type:
            file.archive_path = _tidy(file.archive_path or self.archive_path(file))
        return file.publish_type

    def _default_type(self, file: HandledFile) -> PublishType:
        parameters = self.parameters
        if name := parameters.deletion_type if file.is_deletion else parameters.addition_type:
            return PublishType[name.upper()]
        kind = PublishType.NO_ACTION
        if parameters.upload_to:
            kind = _DELETE if file.is_deletion else _UPLOAD
        if parameters.archive_to and not file.is_deletion:
            kind |= _ARCHIVE
        if any(harvest.takes(file.dest_path or "") for harvest in self.harvests):
            kind |= _UNHARVEST if file.is_deletion else _HARVEST
        if kind is PublishType.NO_ACTION:
            file.faults.append("no harvest takes it, and there is no place to upload to")
            return _UNHARVEST if file.is_deletion else _HARVEST
        return kind

    def _swaps(self, flag: str, location: str | None, wanted: dict[HandledFile, str]) -> list[Swap]:
        paths = {file: path for file, path in wanted.items() if not file.faults}
        if not paths:
            return []
        if not location:
            raise ConfigError(f"The publish type of {next(iter(paths)).name} needs {flag}.")
        with connected(location, self.parameters.access) as place:
            found = survey(place, list(paths.values()))
        blocked = tuple(f"{one}/" for one in folders_of(paths.values()) if found[one] == "file")
        changes = []
        for file, path in paths.items():
            if found[path] == "folder" or path.startswith(blocked):
                file.faults.append(f"'{path}' clashes with a published folder or file")
            elif file.is_deletion and not found[path]:
                self.notes.append(f"There was no {path} to delete.")
            file.is_overwrite |= found[path] == "file" and not file.is_deletion
            changes.append(Change(path, file.local_path, found[path] == "file"))
        needed = folders_of(change.path for change in changes if change.source)
        new_folders = [folder for folder in needed if not found[folder]]
        return [Swap(place.name, HIDDEN_PREFIX + secrets.token_hex(8), changes, new_folders)]

    def _calls(self, files: list[HandledFile], *, removes: bool) -> list[Call]:
        files = [file for file in files if not file.faults]
        calls, taken = [], set()
        for harvest in self.harvests:
            own = [file for file in files if harvest.takes(file.dest_path or "")]
            taken.update(own)
            if removes and own and not harvest.can_remove:
                raise ConfigError(
                    f"The harvest '{harvest.name}' cannot withdraw {own[0].name}. Give it a "
                    "`remove` command, or keep what it harvested with --deletion-type delete_only."
                )
            if not removes:
                harvest.dry_run([file for file in own if not file.faults], self.job_id)
            for part in harvest.slices(own, removes=removes):
                listed = [(file.name, file.local_path, file.dest_path) for file in part]
                calls.append(Call(harvest.name, stored_place(harvest.identity), removes, listed))
        for file in files:
            if file not in taken:
                file.faults.append("its publish type asks for a harvest, and none matches it")
        return calls


def _are_equal(one: HandledFile, other: HandledFile) -> bool:
    return filecmp.cmp(one.local_path or "", other.local_path or "", shallow=False)


def _tidy(path: str) -> str:
    return os.fspath(path).removeprefix("./")


def _check_paths(paths: dict[HandledFile, str], allowed: Sequence[str], what: str) -> None:
    uses = Counter(paths.values())
    folders = set(folders_of(uses))
    for file, path in paths.items():
        if _UNFIT.search(path):
            fault = "is not a plain relative path in UTF-8"
        elif _is_too_long(path.encode()):
            fault = f"is longer than {_MAX_PATH_BYTES} bytes, or {_MAX_NAME_BYTES} in one name"
        elif uses[path] > 1 or path in folders:
            fault = "is that of another file or folder too"
        elif allowed and not matches(allowed, path):
            fault = f"must match {' or '.join(allowed)}"
        else:
            continue
        file.faults.append(f"its {what} '{path}' {fault}")


def _is_too_long(path: bytes) -> bool:
    return len(path) > _MAX_PATH_BYTES or max(map(len, path.split(b"/"))) > _MAX_NAME_BYTES
