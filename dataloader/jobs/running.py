"""Checks or runs one job of a jobs file, in this process and in the file's folder."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import chdir, closing, suppress
from dataclasses import replace
from typing import Any

from dataloader.destinations.choice import choose_destination
from dataloader.errors import ConfigError, LoadError
from dataloader.flows.runner import Flow
from dataloader.jobs.file import Entry, JobsFile
from dataloader.options.declaring import Argument
from dataloader.options.resolving import Layers
from dataloader.plugins.scripts import imports_restored
from dataloader.run.launch import Launch, launched
from dataloader.run.report import Report
from dataloader.run.setup import LoadArguments, Setup, choose_source, configure
from dataloader.run.tracking import reported

INPUT_FILE = Argument("input_file", "the one file to handle, in place of `watch`", "path")


@imports_restored()
def check_job(file: JobsFile, entry: Entry) -> None:
    """Refuse what would stop the job before it reads. Nothing is written or connected to."""
    if entry.fault:
        raise entry.fault
    with chdir(file.path.parent), entry.node.blamed():
        if entry.kind == "flow":
            _flow(file, entry, dry_run=True)
        elif entry.kind == "handler":
            from dataloader.handler.base import handler_class

            options, watching, path = _handling(file, entry, dry_run=True)
            handler_class(options)(path or watching.watch, **options)
        else:
            from dataloader.mapping.mapper import Mapper
            from dataloader.plugins.session import SourceSession
            from dataloader.run.streams import with_table_names

            setup = _setup(file, entry, dry_run=True)
            setup = with_table_names(setup, SourceSession(setup.source, 1))
            takes = choose_destination(setup.options, setup.folder.path).takes
            with closing(Mapper(setup.options, takes)):
                if setup.source.job_id_covers_options:  # its getJobId checks the source's options
                    setup.source.getJobId()


def run_job(
    file: JobsFile, entry: Entry, start_log: Callable[[Setup], None], *, dry_run: bool
) -> Report:
    """Whoever has started this process tells the job's audience, so the run itself does not."""
    if entry.fault:
        raise entry.fault
    urls = {url for audience in file.audiences(entry) for url in audience.urls}
    launch = Launch(entry.kind, named=file.named(entry).key, reserved=urls)
    with chdir(file.path.parent), launched(launch):
        if entry.kind == "flow":
            return _flow(file, entry, dry_run=dry_run).run()
        if entry.kind == "handler":
            return _handle(*_handling(file, entry, dry_run=dry_run))
        from dataloader.run.runner import run

        setup = _setup(file, entry, dry_run=dry_run)
        start_log(setup)
        return run(setup)


def _forced(file: JobsFile, entry: Entry, *, dry_run: bool) -> dict[str, Any]:
    folder = file.folder(entry)
    state = {"meta_db_dir": str(folder.path), "meta_db_file": folder.catalog_name}
    return state | ({"dry_run": True} if dry_run else {})


def _setup(file: JobsFile, entry: Entry, *, dry_run: bool) -> Setup:
    given: dict[str, Any] = {**file.load_options(entry), "notify": []}
    given |= _forced(file, entry, dry_run=dry_run)
    source = choose_source(given)
    unknown = given.keys() - LoadArguments(given, source).all.keys()
    for name in unknown - file.own_options(entry).keys():
        if any(_may_take(file, other, name) for other in file.entries.values()):
            del given[name]
    setup = configure(given, source)
    if setup.options.destination == "-":
        raise ConfigError("a job of a jobs file cannot write to standard output.")
    return setup


def _may_take(file: JobsFile, entry: Entry, name: str) -> bool:
    """A default is for the loads that have that option. One that none has is a mistake."""
    if entry.kind != "load":
        return False
    with suppress(ConfigError):
        given = file.load_options(entry)
        if not given.keys() & {"source_script", "destination_script"}:  # run no other job's code
            return name in LoadArguments(given, choose_source(given)).all
    return True


def _flow(file: JobsFile, entry: Entry, *, dry_run: bool) -> Flow:
    folder, variables = file.folder(entry), entry.fields.get("vars")
    if variables:
        variables.mapping("'vars'")
    return Flow(
        file.path.parent / entry.fields["flow"].read("flow", "path"),
        variables=variables.filled() if variables else {},
        shared_variables=file.variables,
        dry_run=dry_run,
        meta_db_dir=folder.path.parents[1] if folder.environment else folder.path,
        meta_db_file=folder.catalog_name,
        environment=folder.environment,
        notify=[],
    )


def _handling(file: JobsFile, entry: Entry, *, dry_run: bool) -> tuple[dict[str, Any], Any, Any]:
    """The handler's options, and either how to watch or the one input."""
    from dataloader.handler.options import WATCHING, watching_of

    given = file.own_options(entry) | _forced(file, entry, dry_run=dry_run)
    path = Layers(given, environment=False, config=False).value(INPUT_FILE)
    watching = None if path else watching_of(given)
    if not (path or watching) or (path and "watch" in given):
        raise entry.fields["handle"].error("give either 'watch' or 'input_file'.")
    options = {name: given[name] for name in given.keys() - {*WATCHING, INPUT_FILE.name}}
    return options, watching and replace(watching, once=True), path


def _handle(options: Mapping[str, Any], watching: Any, path: str | None) -> Report:
    from dataloader.handler.base import handle
    from dataloader.handler.watch import Watcher

    if path:
        return handle(path, **options)
    whole = Report()
    with reported(whole):
        reports = list(Watcher(watching, options).reports())
        whole.add_up(reports)
        rejects = [line for one in reports for line in one.details.get("rejects", ())]
        whole.details["rejects"] = rejects[:10]
        if errors := [f"{one.source_name}: {one.error}" for one in reports if one.error]:
            raise LoadError("\n".join(errors[:10]))
        whole.status = whole.status if reports else "unchanged"
    return whole
