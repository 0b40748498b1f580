"""`dataloader`: a load, or a handler's run, as a step."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, ClassVar

from dataloader.errors import ConfigError
from dataloader.flows.adapters.base import Adapter, Context, action
from dataloader.flows.load_options import (
    check_load,
    check_values,
    locate,
    state_options,
    with_files_located,
)
from dataloader.flows.results import COUNTS, Result
from dataloader.flows.rows import GatheredRows
from dataloader.flows.templates import Guard, in_sql, in_url
from dataloader.run.api import load
from dataloader.run.config_file import located
from dataloader.run.report import Report
from dataloader.run.setup import SOURCE_FILE

_METRICS = ("job_id", *COUNTS)
_GATHER = "Gather the rows with `extend: true`, and load them in a step of their own."


class LoadAdapter(Adapter):
    guards: ClassVar[Mapping[str, Guard]] = {"input_query": in_sql, "source_url": in_url}

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._replaced: set[tuple[Any, Any]] = set()

    @action(writes="unless dry")
    def load(self, **options: Any) -> Result:
        source = (
            GatheredRows(_as_rows(options.pop("rows")), self.context) if "rows" in options else None
        )
        options = with_files_located(self._with_defaults(options), self.context.files, source)
        if source and self.context.repeats:
            options.setdefault("job_id", source.getJobId())
        place = _replaced_place(options)
        if place in self._replaced:
            raise ConfigError(f"This run would replace what an earlier one wrote. {_GATHER}")
        report = load(source, **options)
        self._replaced.update(filter(None, [place]))
        return _result(report)

    @action(writes="unless dry")
    def handle(self, input_file: str, **options: Any) -> Result:
        from dataloader.handler import handle
        from dataloader.handler.api import report_dict
        from dataloader.handler.parameters import ARGUMENTS

        folder = self.context.files
        options = locate(self._with_defaults(options), ARGUMENTS, folder)
        report = handle(located(SOURCE_FILE, input_file, folder), **options)
        return replace(_result(report), response=report_dict(report))

    def check(self, method: str, params: dict[str, Any], pending: Collection[str]) -> None:
        if method == "load":
            self._check_load(params, pending)
        elif method == "handle":
            from dataloader.handler.parameters import ARGUMENTS

            # A user's handler may declare options of its own.
            is_plain = not {"handler", "config"} & {*params, *pending}
            check_values(
                params, pending, {"input_file": SOURCE_FILE, **ARGUMENTS}, is_complete=is_plain
            )

    def _check_load(self, params: dict[str, Any], pending: Collection[str]) -> None:
        given = {*params, *pending}
        source = GatheredRows([], self.context) if "rows" in given else None
        if source and given & {"source_type", "source_script", "source_file"}:
            raise ConfigError("Give either 'rows' or a source, not both.")
        if source and self.context.repeats and "delete_missing" in given and "job_id" not in given:
            raise ConfigError(
                f"With 'delete_missing', each run deletes the others' rows. {_GATHER}"
            )
        _as_rows(params.pop("rows", []))
        check_load(params, set(pending) - {"rows"}, self.context.files, source)

    def _with_defaults(self, options: dict[str, Any]) -> dict[str, Any]:
        defaults = state_options(self.context.state)
        return defaults | options | ({"dry_run": True} if self.context.dry_run else {})


def _as_rows(rows: Any) -> list[Any]:
    if hasattr(rows, "to_dicts"):
        return list(rows.to_dicts())
    if not isinstance(rows, list):
        kind = "nothing" if rows is None else f"a {type(rows).__name__}"
        raise ConfigError(
            f"'rows' takes a list of mappings, not {kind}. For one, write [{{{{ x }}}}]."
        )
    return rows


def _replaced_place(options: Mapping[str, Any]) -> tuple[Any, Any] | None:
    """The file or table that the load replaces, if any."""
    destination, mode = str(options.get("destination") or "-"), options.get("mode")
    if "://" in destination:
        is_keyed = options.get("key") or options.get("map_id") or options.get("input_table")
        replaces = mode == "replace" or not (mode or is_keyed)
    else:
        replaces = destination != "-" and mode != "append"
    return (destination, options.get("table")) if replaces else None


def _result(report: Report) -> Result:
    return Result(
        report.to_dict(),
        status={"code": report.exit_code, "status": report.status},
        metrics={name: getattr(report, name) for name in _METRICS},
        report=report,
    )
