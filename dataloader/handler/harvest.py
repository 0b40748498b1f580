"""Harvests: loads and external commands that take in the published files."""

from __future__ import annotations

import logging
import os
import re
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from dataloader.errors import ConfigError, LoadError, UnforeseenError, suggestion
from dataloader.files.locations import is_output_file
from dataloader.files.packing.names import EXTENSIONS, without_packing
from dataloader.formats.sqlite import DamagedError
from dataloader.handler.appends import Appends
from dataloader.handler.collection import BadDataError, HandledFile
from dataloader.handler.options import Parameters, compiled, spellings, with_variables
from dataloader.notify import one_line
from dataloader.options import secrets
from dataloader.options.declaring import Argument, option_name
from dataloader.retry import UnavailableError
from dataloader.run.report import Report
from dataloader.run.setup import Setup, configure

log = logging.getLogger(__name__)

_KEYS = ("regex", "load", "command", "remove", "slice_size", "timeout")
_SLICE_SIZE = Argument("slice_size", type="int", minimum=1)
_TIMEOUT = Argument("timeout", type="duration", minimum=0.1)
_PLACEHOLDER = re.compile(r"\{(file|dest_path)s?\}")
_OUTPUT_SHOWN = 1000


class CommandError(LoadError):
    """A harvest's command failed on these files."""

    def __init__(self, names: Sequence[str], fault: str) -> None:
        more = f" and {len(names) - 1:,} more" if len(names) > 1 else ""
        super().__init__(f"{one_line(names[0])}{more}: {fault}")
        self.names, self.fault = set(names), secrets.redact(fault)


class Harvest:
    def __init__(self, name: str, given: Mapping[str, Any], parameters: Parameters) -> None:
        self.name = name
        settings = {option_name(key): value for key, value in given.items()}
        for key in settings.keys() - _KEYS:
            raise self._wrong(f"has no setting '{key}'.{suggestion(key, _KEYS)}")
        if ("load" in settings) == ("command" in settings):
            raise self._wrong("needs either `load` or `command`.")
        self._regex = compiled(str(settings.get("regex", "")), f"The regex of harvest '{name}',")
        self._slice_size: int = _SLICE_SIZE.read(settings.get("slice_size", 2048))
        self._timeout: float = _TIMEOUT.read(settings.get("timeout", "1h"))
        self._command = self._checked_command(settings, "command")
        self._remove = self._checked_command(settings, "remove")
        self._load = self._checked_load(settings["load"], parameters) if "load" in settings else {}
        self._appends = self._load.get("mode") == "append"

    @property
    def can_remove(self) -> bool:
        return bool(self._remove)

    @property
    def identity(self) -> str:
        """What it writes to, without secrets."""
        keys = ("destination", "table", "cluster", "project_id")
        parts = [self.name, *self._command[:1], *(self._load.get(key) for key in keys)]
        return secrets.without_credentials(" ".join(str(part) for part in parts if part))

    def takes(self, dest_path: str) -> bool:
        return any(map(self._regex.match, spellings(dest_path)))

    def slices(self, files: list[HandledFile], *, removes: bool) -> list[list[HandledFile]]:
        """The files of each call."""
        if self._load and not removes:
            return self._by_format(files)
        command = self._remove if removes else self._command
        is_per_file = "{file}" in command or "{dest_path}" in command
        is_sliced = "{files}" in command or "{dest_paths}" in command
        size = 1 if is_per_file else self._slice_size if is_sliced else len(files) or 1
        return [files[at : at + size] for at in range(0, len(files), size)]

    def dry_run(self, files: Sequence[HandledFile], job_id: str) -> None:
        for part in self._by_format(files) if self._load else ():
            dry_load(part, self._load_options(job_id, "dry-run" if self._appends else ""))

    def run(self, files: Sequence[HandledFile], job_id: str, appends: Appends) -> list[Report]:
        """Returns the reports of its loads."""
        if not self._load:
            self._execute(_filled(self._command, files), files)
            return []
        jobs = appends.by_job(self.name, files) if self._appends else [("", list(files))]
        return [_load_files(part, self._load_options(job_id, job)) for job, part in jobs]

    def remove(self, files: Sequence[HandledFile], appends: Appends) -> None:
        self._execute(_filled(self._remove, files), files)
        if self._appends:
            appends.note_removed(self.name, files)

    def _by_format(self, files: Sequence[HandledFile]) -> list[list[HandledFile]]:
        """A load for each format, unless a second load would remove the rows of the first."""
        is_one = self._load.get("mode") == "replace" or self._load.get("delete_missing")
        parts: dict[str, list[HandledFile]] = {}
        for file in files:
            name = without_packing(file.name).lower()
            kinds = (kind for kind, endings in EXTENSIONS.items() if name.endswith(endings))
            parts.setdefault("" if is_one else next(kinds, "csv"), []).append(file)
        return list(parts.values())

    def _load_options(self, job_id: str, append_job: str) -> dict[str, Any]:
        options = {"job_id": f"{job_id}:{self.name}", "source_name": self.name, **self._load}
        if append_job:
            options.update(job_id=f"{options['job_id']}:{append_job}", changed_only=True)
        return options

    def _checked_load(self, given: Any, parameters: Parameters) -> dict[str, Any]:
        if not isinstance(given, Mapping):
            raise self._wrong("needs the options of a load under `load`, such as `table: orders`.")
        options = {"meta_db_dir": parameters.meta_db_dir, "meta_db_file": parameters.meta_db_file}
        for key, value in zip(map(option_name, given), given.values(), strict=True):
            if key in ("source_file", "dry_run", "limit"):
                raise self._wrong(f"cannot set {key}: it loads the dropped files, whole.")
            if key == "config":
                raise self._wrong("cannot use a second config file. Write the options in `load`.")
            options[key] = with_variables(value, f"The harvest '{self.name}'")
        # Left to itself, a load replaces the table that it made: each drop would wipe the last.
        destination = str(options.get("destination") or "-")
        is_file = is_output_file(destination)
        if is_file and not (options.get("mode") or options.get("changed_only")):
            raise self._wrong(
                f"would replace {secrets.redact(destination)} with each drop. "
                "Give `mode: append` or `mode: replace`; for JSON Lines, `changed_only: true` "
                "adds to the file."
            )
        if options.get("table") and not any(map(options.get, ("mode", "key", "map_id"))):
            raise self._wrong(
                "must say what happens to the rows of earlier drops: `key` updates them, "
                "`mode: append` adds to them, `mode: replace` removes them."
            )
        try:
            check_load_options(options)
        except ConfigError as error:
            raise self._wrong(f"cannot load. {error}") from None
        return options

    def _checked_command(self, settings: Mapping[str, Any], key: str) -> list[str]:
        if key not in settings:
            return []
        if not isinstance(settings[key], list | tuple) or not settings[key]:
            raise self._wrong(f"needs `{key}` as a list, such as [index, add, '{{file}}'].")
        words = list(map(str, settings[key]))
        for word in words:
            # Inside a longer word, as after `sh -c`, a file's name could become code.
            if _PLACEHOLDER.search(word) and not _PLACEHOLDER.fullmatch(word):
                raise self._wrong("may have {file} and the like only as whole arguments.")
            if key == "remove" and word in ("{file}", "{files}"):
                raise self._wrong("has no file to give to `remove`. Use {dest_path}.")
        if not shutil.which(words[0]):
            raise self._wrong(f"runs {words[0]}, which is not a program here. Give its full path.")
        return words

    def _execute(self, words: list[str], files: Sequence[HandledFile]) -> None:
        with tempfile.TemporaryFile() as output:
            process = subprocess.Popen(
                words, stdin=subprocess.DEVNULL, stdout=output, stderr=output, process_group=0
            )
            try:
                outcome = f"ended with code {process.wait(self._timeout)}"
            except subprocess.TimeoutExpired:
                outcome = f"took longer than its timeout of {self._timeout:g} s"
            finally:
                if process.returncode is None:
                    with suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGKILL)
                    process.wait()
            output.seek(max(output.seek(0, os.SEEK_END) - _OUTPUT_SHOWN, 0))
            said = output.read().decode(errors="replace").strip()
        if process.returncode:
            # Of the files of one call, only the command's own words can tell the culprits.
            named = [
                file
                for file in files
                if re.search(rf"(?<![\w.-]){re.escape(os.path.basename(file.name))}(?![\w-])", said)
            ]
            fault = f"The command {words[0]} of harvest '{self.name}' {outcome}. {said}"
            raise CommandError([file.name for file in named or files], fault)
        log.info("Harvest '%s' ran %s. %s", self.name, words[0], said)

    def _wrong(self, message: str) -> ConfigError:
        return ConfigError(f"The harvest '{self.name}' {message}")


def _filled(command: Sequence[str], files: Sequence[HandledFile]) -> list[str]:
    local = [file.local_path or "" for file in files]
    # No name may pass for an option, or for a file of options.
    remote = [re.sub(r"^(?=[-+@])", "./", file.dest_path or "") for file in files]
    values = {"{file}": local, "{files}": local, "{dest_path}": remote, "{dest_paths}": remote}
    return [value for word in command for value in values.get(word, [word])]


def _set_up(paths: Sequence[str], options: Mapping[str, Any]) -> Setup:
    # The handler's own DATALOADER_* variables are not meant for its loads.
    return configure({"max_rejects": 0, **options, "source_file": list(paths)}, environment=False)


def check_load_options(options: Mapping[str, Any]) -> None:
    """Refuse options that no table file could be loaded with, before one is dropped."""
    from dataloader.destinations.choice import choose_destination
    from dataloader.mapping.mapper import Mapper

    failures = []
    for extension, *_ in EXTENSIONS.values():
        try:
            setup = _set_up([f"dropped{extension}"], options)
        except ConfigError as error:
            failures.append(error)
        else:
            Mapper(
                setup.options, choose_destination(setup.options, setup.folder.path).takes
            ).close()
            return
    raise failures[0]


def _load_files(files: Sequence[HandledFile], options: Mapping[str, Any]) -> Report:
    from dataloader.run.runner import run

    setup = _set_up([file.local_path or "" for file in files], options)
    try:
        report = run(setup)
    except LoadError as error:
        # Only more rejects than are allowed make the failure the sender's.
        if error.report and error.report.rejected > (setup.options.max_rejects or 0):
            raise BadDataError("\n".join(_reasons(error, files))) from None
        raise
    report.details["rejects"] = _in_senders_terms(report.details.get("rejects", []), files)
    return report


def dry_load(files: Sequence[HandledFile], options: Mapping[str, Any]) -> None:
    """Load without writing. Each file that would stop the load gets its faults."""
    from dataloader.run.runner import run

    paths = [file.local_path or "" for file in files]
    try:
        run(_set_up(paths, {**options, "dry_run": True}))
    except LoadError as error:
        if not _is_about_the_data(error):
            raise
        if len(files) == 1:
            lead = f"{files[0].name}, "  # the report names the file beside each fault
            files[0].faults += [reason.removeprefix(lead) for reason in _reasons(error, files)]
            return
        for file in files:
            dry_load([file], options)
        if not any(file.faults for file in files):
            raise BadDataError("\n".join(_reasons(error, files))) from None


def _is_about_the_data(error: LoadError) -> bool:
    """In a dry run, a foreseen error after reading has begun is the file's fault."""
    is_ours = isinstance(error, UnforeseenError | UnavailableError | DamagedError)
    return bool(error.report and error.report.reached_source and not is_ours)


def _reasons(error: LoadError, files: Sequence[HandledFile]) -> list[str]:
    reasons: list[str] = (error.report and error.report.details.get("rejects")) or [str(error)]
    if error.report and error.report.rejected > len(reasons):
        reasons = [*reasons, f"at least {error.report.rejected:,} rows are bad in all"]
    return _in_senders_terms(reasons, files)


def _in_senders_terms(reasons: list[str], files: Sequence[HandledFile]) -> list[str]:
    """A file goes by its name in the input."""
    for file in files:
        reasons = [reason.replace(file.local_path or "", file.name) for reason in reasons]
    return reasons
