"""The routes of child streams: a source's own, and those that --child-tables makes of lists."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import fields, replace
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

from dataloader.errors import ConfigError, suggestion
from dataloader.files.locations import is_output_file
from dataloader.files.packing.names import without_packing
from dataloader.mapping.options import MappingOptions
from dataloader.mapping.steps.chain import Steps
from dataloader.plugins.session import SourceSession
from dataloader.plugins.source import DataSource
from dataloader.plugins.streams import Stream
from dataloader.run.report import Report
from dataloader.run.route import Parent, Route
from dataloader.run.setup import Setup
from dataloader.run.stream_setup import (
    child_name,
    refuse_collisions,
    refuse_unused_entries,
    stream_setup,
    with_entry,
)
from dataloader.run.tracking import reported
from dataloader.state.catalog import Catalog, Job

# The other mapping options name the parent's columns.
_INHERITED = ("timezone", "date_order", "decimal_mark", "lower_snake", "escape_templates")
_UNMAPPED: dict[str, Any] = {
    one.name: one.default for one in fields(MappingOptions) if one.name not in _INHERITED
}


def top_streams(streams: Sequence[Stream]) -> list[Stream]:
    """Those without a parent. The others run as a part of these."""
    parents = {stream.name: stream.parent for stream in streams}
    for name, parent in parents.items():
        if parent is not None and parent not in parents:
            hint = suggestion(parent, parents)
            raise ConfigError(f"The parent '{parent}' of '{name}' is no stream.{hint}")
    try:
        TopologicalSorter({name: [parents[name]] for name in parents}).prepare()
    except CycleError as error:
        raise ConfigError(f"The parent of '{error.args[1][0]}' leads in a circle.") from None
    return [stream for stream in streams if stream.parent is None]


def route_of(stream: Stream, job: Route, session: SourceSession, all_: Sequence[Stream]) -> Route:
    """The route of a top stream, with those of its children."""
    route = Route(stream_setup(job.setup, stream), session, job.steps, Report(), stream, job.job)
    _add_children(route, job.setup, job.job, session, all_)
    return route


@contextmanager
def with_child_tables(route: Route, catalog: Catalog) -> Iterator[None]:
    """For a job of one stream. Its report then counts the stream and its children by name."""
    job, options, whole = route.job, route.setup.options, route.report
    if not options.child_tables:
        refuse_unused_entries(route, [], catalog)
        yield
        return
    name = options.table or options.source_name or Path(without_packing(job.name)).stem
    route.stream = replace(route.stream, name=job.stream or name)
    top = catalog.job(job.parent) if job.parent else None  # a replay is of one stream of a job
    _add_children(route, route.setup, top or job, SourceSession(DataSource(), 1), ())
    refuse_collisions(route.family)
    refuse_unused_entries(route, (one.stream.name for one in route.family[1:]), catalog)
    own = route.report = replace(whole, notes=[])
    whole.streams = {one.stream.name: one.report for one in route.family}
    try:
        with ExitStack() as stack, reported(own):
            for child in route.children:
                stack.enter_context(child.recorded(catalog))
            yield
    finally:
        whole.add_up(list(whole.streams.values()))
        whole.mark, whole.checksum, whole.reached_source = own.mark, own.checksum, True


def _add_children(
    route: Route, of_job: Setup, job: Job, session: SourceSession, streams: Sequence[Stream]
) -> None:
    def add(stream: Stream, setup: Setup, field: str | None) -> None:
        options = setup.options
        key = list(options.key or ([options.map_id] if options.map_id else stream.key))
        # Children are read as far as their parents are, so they must be written in the same way.
        written = {**options.destination_args, "allow_empty": True}
        written.pop("mode", None)
        if mode := route.setup.options.destination_args.get("mode"):
            written["mode"] = mode
        options = replace(
            options, key=(), map_id=None, incremental_column=None, destination_args=written
        )
        setup = replace(setup, options=replace(options, workers=None, dask_scheduler=None))
        stream, parent = replace(stream, key=()), Parent(route.job, key, field, session)
        blank = SourceSession(DataSource(), 1)
        route.children.append(Route(setup, blank, Steps(), Report(), stream, job, parent))
        _add_children(route.children[-1], of_job, job, session, streams)

    for field in dict.fromkeys(route.setup.options.child_tables):
        name = child_name(route.stream.name, field)
        add(Stream(name), _table_setup(route.setup, name, field), field)
    for stream in (one for one in streams if one.parent == route.stream.name):
        add(stream, stream_setup(of_job, stream), None)
    if route.children and route.steps.costly:
        raise ConfigError("A costly step leaves unchanged rows out, so it cannot have children.")


def _table_setup(parent: Setup, name: str, field: str) -> Setup:
    """A child table lies beside its parent, and takes no entry of `streams` but its own."""
    given = parent.options
    destination = given.destination
    if destination and is_output_file(destination):
        folder, slash, file = destination.rstrip("/").rpartition("/")
        stem = Path(without_packing(file)).stem
        destination = folder + slash + child_name(stem, field) + file[len(stem) :]
    options = replace(
        given,
        **_UNMAPPED,
        table=given.table and child_name(given.table, field),
        source_name=given.source_name and child_name(given.source_name, field),
        destination=destination,
    )
    entry = (given.streams or {}).get(name, {})
    return with_entry(replace(parent, options=options), name, entry)
