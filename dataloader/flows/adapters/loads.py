"""`dataloader`: a load, or a handler's run, as a step."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

from dataloader.destinations.choice import choose_destination
from dataloader.errors import ConfigError
from dataloader.files.locations import is_output_file
from dataloader.flows.adapters.base import Adapter, Context, action
from dataloader.flows.results import Result
from dataloader.notify import check_urls
from dataloader.options.config_file import FileValue
from dataloader.options.declaring import SOURCE_FILE, Argument
from dataloader.options.resolving import Layers
from dataloader.options.templates import Guard, in_sql, in_url
from dataloader.plugins.source import DataSource, job_id
from dataloader.run.options import ARGUMENTS
from dataloader.run.report import COUNTS, Report
from dataloader.run.setup import LoadArguments, Setup, choose_source, configure
from dataloader.state.folder import StateFolder, state_folder
from dataloader.values import to_json

if TYPE_CHECKING:
    from dataloader.frames import Chunk

_METRICS = ("job_id", *COUNTS)
_INPUT_FILE = Argument("input_file", type="path")
_NAMING_A_SOURCE = {"source_type", "source_script", "config"}
_NAMING_A_DESTINATION = {"destination", "destination_script", "config"}
_DELETE_MISSING = ARGUMENTS["delete_missing"]
_CHUNK_RECORDS = 10_000


class LoadAdapter(Adapter):
    guards: ClassVar[Mapping[str, Guard]] = {"input_query": in_sql, "source_url": in_url}

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._written: set[Hashable] = set()
        self._mirrored: dict[Hashable, int] = {}

    @action(writes="unless dry")
    def load(self, **options: Any) -> Result:
        from dataloader.run.runner import run

        rows = _as_rows(options.pop("rows")) if "rows" in options else None
        source = None if rows is None else GatheredRows(rows, self.context)
        asked = hash(repr((options, rows))) if self.context.repeats else 0
        gaps = self.context.incomplete_steps()
        spares = bool(source and gaps) and Layers(self._completed(options)).value(_DELETE_MISSING)
        if spares:
            options |= {"delete_missing": False, "changed_only": True}
        options = self._completed(options)
        if source and self.context.repeats:
            options.setdefault("job_id", source.getJobId())
        setup = configure(options, source)
        if spares and _overwritable(setup, ()):
            raise ConfigError(f"The step '{gaps[0]}' gathered only a part, so nothing is replaced.")
        written = _overwritable(setup, rows or ()) if self.context.repeats else set()
        if not self._written.isdisjoint(written):
            raise ConfigError(
                "This run would replace what an earlier one wrote. Give the rows an id or a key, "
                "or gather them with `extend: true` and load them in a step of their own."
            )
        mirrored = self.context.repeats and _mirrored(setup)
        if mirrored and self._mirrored.setdefault(mirrored, asked) != asked:
            raise ConfigError(
                "With one 'job_id', this run would remove the rows of an earlier one. Put "
                "{{ item }} into the 'job_id', or load all the rows in one run."
            )
        report = run(setup)
        if spares:
            report.note(f"Nothing was deleted, since the step '{gaps[0]}' gathered only a part.")
        self._written |= written
        return _result(report)

    @action(writes="unless dry")
    def handle(self, input_file: str, **options: Any) -> Result:
        from dataloader.handler import handle
        from dataloader.handler.messages import report_dict

        file = FileValue(input_file, self.context.files).read(_INPUT_FILE)
        report = handle(file, **self._completed(options))
        return replace(_result(report), response=report_dict(report))

    def check(self, method: str, params: dict[str, Any], pending: Collection[str]) -> None:
        if method == "load":
            self._check_load(params, pending)
        elif method == "handle":
            from dataloader.handler import options

            # A user's handler may declare options of its own.
            is_plain = not {"handler", "config"} & {*params, *pending}
            arguments = {_INPUT_FILE.name: _INPUT_FILE, **options.ARGUMENTS}
            _check_values(params, pending, arguments, is_complete=is_plain)

    def _check_load(self, params: dict[str, Any], pending: Collection[str]) -> None:
        given = {*params, *pending}
        source = GatheredRows([], self.context) if "rows" in given else None
        if source and given & {"source_type", "source_script", "source_file"}:
            raise ConfigError("Give either 'rows' or a source, not both.")
        if source and self.context.repeats and "delete_missing" in given and "job_id" not in given:
            raise ConfigError(
                "With 'delete_missing', each run deletes the others' rows. Gather the rows with "
                "`extend: true`, and load them in a step of their own."
            )
        _as_rows(params.pop("rows", []))
        pending, options = set(pending) - {"rows"}, self._completed(params)
        if not pending:
            _check_setup(configure(options, source))
        elif not source and pending & (given & _NAMING_A_SOURCE or {SOURCE_FILE.name}):
            _check_values(params, pending, ARGUMENTS, is_complete=False)
        else:
            known = LoadArguments(options, source or choose_source(options))
            # A destination that is not known yet may have options of its own.
            is_complete = not pending & _NAMING_A_DESTINATION
            _check_values(params, pending, known.all, is_complete=is_complete)

    def _completed(self, params: dict[str, Any]) -> dict[str, Any]:
        options = {name: FileValue(value, self.context.files) for name, value in params.items()}
        forced = {"dry_run": True} if self.context.dry_run else {}
        state = self.context.state
        if state.environment and "meta_db_dir" in options:
            own = state_folder(options).of_environment(state.environment)
            options["meta_db_dir"] = FileValue(own.path, self.context.files)
        return _state_options(state) | options | forced


def _check_values(
    known: Mapping[str, Any],
    pending: Collection[str],
    arguments: Mapping[str, Argument],
    *,
    is_complete: bool,
) -> None:
    """`is_complete` says that there are no other options than `arguments`."""
    layers = Layers({**dict.fromkeys(pending), **known}, environment=False, config=False)
    layers.values(arguments)
    if is_complete:
        layers.refuse_unknown(arguments, "This step")


def _as_rows(rows: Any) -> list[Any]:
    if hasattr(rows, "to_dicts"):
        return list(rows.to_dicts())
    if not isinstance(rows, list):
        kind = "nothing" if rows is None else f"a {type(rows).__name__}"
        raise ConfigError(
            f"'rows' takes a list of mappings, not {kind}. For one, write [{{{{ x }}}}]."
        )
    return rows


def _overwritable(setup: Setup, rows: Iterable[Any]) -> set[Hashable]:
    """What a later run of the step could overwrite: the file or table, or items without ids."""
    options = setup.options
    place = choose_destination(options, setup.folder.path)
    has_ids = options.key or options.map_id or vars(setup.source.args).get("input_table")
    is_file = is_output_file(options.destination)
    if is_file or place.takes == "rows":
        mode = options.destination_args.get("mode")
        replaces = mode == "replace" or not (mode or (has_ids and not is_file))
        return {place.identity} if replaces else set()
    if has_ids or options.destination == "-":
        return set()
    return {(place.identity, options.source_name, hash(to_json(row))) for row in rows}


def _mirrored(setup: Setup) -> Hashable:
    """The job and its place, if its next run leaves only its own rows there."""
    options = setup.options
    if not options.job_id:
        return None
    is_keyed = options.key or options.map_id or options.destination_args.get("mode")
    if options.delete_missing or (options.table and not (is_keyed or _has_own_key(setup))):
        return options.job_id, choose_destination(options, setup.folder.path).identity
    return None


def _has_own_key(setup: Setup) -> bool:
    from dataloader.plugins.session import SourceSession

    session = SourceSession(setup.source, 1)
    return session.has_streams or bool(session.primary_key())


def _result(report: Report) -> Result:
    return Result(
        report.to_dict(),
        status={"code": report.exit_code, "status": report.status},
        metrics={name: getattr(report, name) for name in _METRICS},
        report=report,
    )


def _state_options(state: StateFolder) -> dict[str, Any]:
    """Pass on a state folder that a flag gave; otherwise a load's --config file may name one."""
    if state == state_folder({}):
        return {}
    return {"meta_db_dir": str(state.path), "meta_db_file": state.catalog_name}


def _check_setup(setup: Setup) -> None:
    """Refuse what would stop the load before it reads."""
    choose_destination(setup.options, setup.folder.path)
    check_urls(setup.options.notify or ())


class GatheredRows(DataSource):
    """A flow's rows as a source. A nested field is the column `outer.inner`."""

    filters_by_mark = False
    job_id_covers_options = True

    def __init__(self, rows: Sequence[Any], context: Context) -> None:
        self._rows, self._context = rows, context
        self.reads_standard_input = context.repeats

    def getJobId(self) -> str:
        return job_id(self._context.step, self._context.identity)

    def getSourceName(self) -> str:
        return self._context.step

    def connect(self, inc_column: str | None = None, max_inc_value: Any = None) -> None:
        from dataloader.formats.json.records import chunks_from_records

        self._chunks = [
            chunk
            for start in range(0, len(self._rows), _CHUNK_RECORDS)
            for chunk in chunks_from_records(self._rows[start : start + _CHUNK_RECORDS], start + 1)
        ]

    def getSchema(self) -> Collection[str]:
        return dict.fromkeys(name for chunk in self._chunks for name in chunk.rows.columns)

    def getFrames(self, batch_size: int) -> Iterator[Chunk]:
        return iter(self._chunks)
