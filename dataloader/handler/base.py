"""The steps of a handler, in their fixed order."""

from __future__ import annotations

import inspect
import os
import tempfile
import traceback
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar, final

from dataloader.errors import ConfigError, LoadError, describe
from dataloader.files.locations import local_path, printable
from dataloader.files.places.local import LocalFile
from dataloader.handler import checks, messages, resolve
from dataloader.handler.collection import BadDataError, FileCollection, HandledFile, PublishType
from dataloader.handler.harvest import Harvest, check_load_options
from dataloader.handler.job import fingerprint, job_for, recovered, repeats_last_run
from dataloader.handler.journal import Publication
from dataloader.handler.options import ARGUMENTS, parameters_of, read_values
from dataloader.handler.places import check_place
from dataloader.handler.plan import Planner
from dataloader.notify import check_urls
from dataloader.options import secrets
from dataloader.options.resolving import Layers
from dataloader.plugins.discovery import file_of
from dataloader.plugins.scripts import imports_restored, load_module, only_subclass
from dataloader.run.launch import Launch, launched
from dataloader.run.report import Report
from dataloader.run.stopping import refuse_to_go_on
from dataloader.run.tracking import locked_catalog, recorded, reported

T = TypeVar("T")

_FIXED = ("run", "initialise", "resolve", "check", "publish", "notify")
_HOOKS = ("preprocess", "process", "postprocess")
_UNPACKED = "input"


class Handler:
    """Initialise, resolve, preprocess, check, process, publish, postprocess, notify.

    A subclass may override `preprocess`, `process`, `postprocess`, `dest_path` and
    `archive_path`. A class attribute with the name of an option is that option's default.
    """

    arguments: ClassVar[Sequence[Mapping[str, Any]]] = ()
    """The subclass's own options, in the form of a source module's `getArguments()`."""

    def __init_subclass__(cls) -> None:
        for name in vars(cls).keys() & _FIXED:
            raise ConfigError(
                f"{cls.__name__} defines {name}, which is fixed. "
                "Override preprocess, process or postprocess."
            )

    @secrets.scope()
    def __init__(self, input_file: str | os.PathLike[str], **options: Any) -> None:
        """Check the options, which become read-only attributes. Nothing is read or written."""
        self._secrets = secrets.registry()
        values = read_values(options, type(self), self.arguments)
        self.parameters = parameters = parameters_of(values)
        self.input_file = Path(os.path.abspath(local_path(os.fspath(input_file))))
        self.file_collection = FileCollection()
        self.report = Report(dry_run=parameters.dry_run)
        self.steps_done: list[str] = []
        self.error: BaseException | None = None
        self.scratch: Path
        """During the run, a folder for the files that hooks make."""
        for urls in (parameters.notify_success, parameters.notify_error, parameters.notify_owner):
            check_urls(urls)
        for place in filter(None, (parameters.upload_to, parameters.archive_to)):
            check_place(place)
        if parameters.facets_file:
            check_load_options({"facets_file": parameters.facets_file})
        self._harvests = [
            Harvest(name, one, parameters) for name, one in parameters.harvest.items()
        ]
        self._job = job_for(parameters, self._harvests, type(self).__name__)
        self._has_run = False
        self._trace = ""
        for name in values.keys() & vars(self).keys():
            raise ConfigError(f"An option cannot be named '{name}': Handler has that attribute.")
        vars(self).update(values, _options=frozenset(values))

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self).get("_options", ()):
            raise AttributeError(f"The option {name} is read-only. Pass it to __init__.")
        super().__setattr__(name, value)

    if TYPE_CHECKING:

        def __getattr__(self, option: str) -> Any: ...

    def preprocess(self) -> None:
        """Runs before the checks."""

    def process(self) -> None:
        """Runs once all files have passed. Files that it adds are checked too."""

    def postprocess(self) -> None:
        """Runs once all is live, and not in a dry run. If it fails, the files are put back."""

    def dest_path(self, file: HandledFile) -> str:
        """Where a file that passed its checks goes, relative to --upload-to."""
        return file.name

    def archive_path(self, file: HandledFile) -> str:
        """The same, relative to --archive-to."""
        return file.dest_path or file.name

    @final
    def run(self) -> Report:
        """Run once. Unless all is published, raise a `LoadError` that has the report."""
        if self._has_run:
            raise LoadError("A handler runs once. Make a new one to run again.")
        self._has_run = True
        with secrets.scope(self._secrets):
            return self._run_and_tell()

    def _run_and_tell(self) -> Report:
        try:
            with reported(self.report), ExitStack() as stack:
                self._run(stack)
        except BaseException as error:
            self.error = error
            raise
        finally:
            name = printable(self.input_file.name)
            messages.tell(self.parameters, name, self.report, self.error, self._trace)
            self.steps_done.append("notify")
        return self.report

    def _run(self, stack: ExitStack) -> None:
        with self._step("initialise"):
            is_repeat = self._initialise(stack)
        if is_repeat:
            self.report.status = "unchanged"
            return
        with self._step("resolve"):
            self._resolve()
        with self._step("preprocess"):
            self._hook(self.preprocess)
        with self._step("check"):
            self._check()
        with self._step("process"):
            self._hook(self.process)
        with ExitStack() as live:
            with self._step("publish"):
                self._check()
                self.file_collection.close()
                plan = self._plan()
                if self.parameters.dry_run:
                    return
                # Without hooks, nothing else needs the unpacked files, so they can be moved.
                movable = None if self._overrides(*_HOOKS) else self.scratch / _UNPACKED
                live.enter_context(
                    self._publisher.published(plan, self._confirm_unchanged, self._blame, movable)
                )
            with self._step("postprocess"):
                self._hook(self.postprocess)
        for file in self.file_collection.selected:
            file.is_published = True

    @contextmanager
    def _step(self, name: str) -> Iterator[None]:
        try:
            with self.report.timing(name):
                yield
            refuse_to_go_on()
        except Exception:
            self._trace = traceback.format_exc()
            raise
        self.steps_done.append(name)

    def _hook(self, method: Callable[..., T], *arguments: Any) -> T:
        try:
            return method(*arguments)
        except LoadError:
            raise
        except (Exception, SystemExit) as error:
            file = inspect.unwrap(method).__code__.co_filename
            raise LoadError(f"{method.__name__}() failed: {describe(error, file)}") from error

    def _overrides(self, *hooks: str) -> bool:
        return any(getattr(type(self), name) is not getattr(Handler, name) for name in hooks)

    def _initialise(self, stack: ExitStack) -> bool:
        """Take the lock and settle any interrupted run. True if --changed-only skips the input."""
        parameters, report, job = self.parameters, self.report, self._job
        report.job_id, report.destination = job.job_id, job.destination
        report.source_name = printable(self.input_file.name)
        catalog = None
        if parameters.dry_run:
            self.scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        else:
            catalog = stack.enter_context(locked_catalog(parameters.folder, job.job_id))
            hidden = [name for name, one in ARGUMENTS.items() if one.is_secret]
            hidden += self._options - ARGUMENTS.keys()  # a subclass's own may hold anything
            stack.enter_context(recorded(catalog, job, report, secret_options=hidden))
            self._publisher, self.scratch = stack.enter_context(
                recovered(job, parameters, self._harvests, report)
            )
        stack.callback(self._count)
        if not self.input_file.is_file():
            hint = " To take the files that arrive in it, use --watch." * self.input_file.is_dir()
            raise ConfigError(f"There is no file {self.input_file}.{hint}")
        resolve.admit(report.source_name, parameters)
        self._input = LocalFile(str(self.input_file))
        report.checksum = self._input.checksum()
        # A manifest's checksum says nothing of the files that it names.
        if not (catalog and parameters.changed_only) or resolve.is_manifest(self.input_file):
            return False
        report.details["fingerprint"] = self._fingerprint()
        return repeats_last_run(catalog, job, report)

    def _fingerprint(self) -> str:
        own = {name: getattr(self, name) for name in sorted(self._options - ARGUMENTS.keys())}
        code = b""
        if type(self) is not Handler:
            with suppress(OSError):  # as for a class typed into an interpreter
                code = Path(file_of(type(self)) or "").read_bytes()
        taken = (self.report.source_name, self.report.checksum)
        return fingerprint(taken, self._job.options, self.parameters.harvest, own, code)

    def _resolve(self) -> None:
        files = resolve.resolve(self.input_file, self.scratch / _UNPACKED, self.parameters)
        with self._input.open():  # fails if it has changed since its checksum was taken
            self.file_collection = FileCollection(files)

    def _check(self) -> None:
        files = self.file_collection
        checks.check(files.selected, self.parameters, self.scratch)
        if files.failed and not self._overrides("process"):
            # With no process() to change them, the other files' harvests can be tried now,
            # and the sender hears of everything at once.
            with suppress(LoadError):
                self._planner().plan([file for file in files.selected if not file.faults])
        files.refuse_failures()

    def _plan(self) -> Publication:
        name, files = self.input_file.name, self.file_collection.selected
        # An rsync run may bring no files, or only excluded ones.
        if not files and self.input_file.suffix.lower() != ".rsync_manifest":
            if not len(self.file_collection):
                raise BadDataError(f"{name} holds or names no files.")
            raise BadDataError(
                f"Every file of {name} is left out. --include-regex and --exclude-regex match "
                "from the start of a name: for an ending, write .*\\.csv$"
            )
        original = HandledFile(name, str(self.input_file), None, name, PublishType.ARCHIVE_ONLY)
        planner = self._planner()
        plan = planner.plan(files, original if self.parameters.archive_input_file else None)
        self.file_collection.refuse_failures()
        FileCollection([original]).refuse_failures()
        self.report.notes += planner.notes
        plan.input = printable(name)
        return plan

    def _planner(self) -> Planner:
        return Planner(
            self.parameters,
            self._harvests,
            self._job.job_id,
            partial(self._path_from, self.dest_path),
            partial(self._path_from, self.archive_path),
        )

    def _path_from(self, hook: Callable[[HandledFile], object], file: HandledFile) -> str:
        path = self._hook(hook, file)
        if not isinstance(path, str | PurePath):
            raise LoadError(f"{hook.__name__}() must return a path for {file.name}, not {path!r}.")
        return str(path)

    def _confirm_unchanged(self) -> None:
        """Refuse if a file has changed between its check and its copying."""
        with self._input.open():
            for file in self.file_collection.selected:
                checks.confirm_unchanged(file)
        self.file_collection.refuse_failures()

    def _blame(self, names: Collection[str], fault: str) -> None:
        for file in self.file_collection:
            if file.name in names:
                file.faults.append(fault)

    def _count(self) -> None:
        files, report = self.file_collection, self.report
        is_tried = report.dry_run and "publish" in self.steps_done
        done = [file for file in files.selected if file.is_published or is_tried]
        report.read, report.rejected = len(files), len(files.failed)
        report.dropped = len(files) - len(files.selected)
        report.deleted = sum(file.is_deletion for file in done)
        report.delivered = len(done) - report.deleted
        report.details["files"] = [file.to_dict() for file in files]


@secrets.scope()
@imports_restored()
def handle(input_file: str | os.PathLike[str], **options: Any) -> Report:
    """Check and publish one input, with the command's options, `--upload-to` being `upload_to`.

    Unless all is published, this raises a `LoadError` whose `report` says how far it came.
    """
    with launched(Launch("handler", options)):
        with reported(Report()):
            handler = handler_class(options)(input_file, **options)
        return handler.run()


def handler_class(options: Mapping[str, Any]) -> type[Handler]:
    if not (path := Layers(options).value(ARGUMENTS["handler"])):
        return Handler
    return only_subclass(load_module(path), Handler)
