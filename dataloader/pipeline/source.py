"""A pipeline's extracts and steps, as the source that the runner sees for one load."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from dataloader.errors import ConfigError
from dataloader.frames import MIXED, Chunk, match_column
from dataloader.pipeline.extract import Extract
from dataloader.pipeline.feed import Feed, Start
from dataloader.pipeline.steps import SchemaStep
from dataloader.plugins.source import DataSource, Input
from dataloader.values import to_json

_CONTENT = ("map_title", "map_abstract", "map_url", "map_file_data")


class PipelineSource(DataSource):
    def __init__(self, feed: Feed, name: str, options: Mapping[str, Any]) -> None:
        self._feed = feed
        self._name = name
        self._options = options
        self.filters_by_mark = feed.filters_by_mark
        self.reads_standard_input = any(one.source.reads_standard_input for one in feed.extracts)

    def getArguments(self) -> list[dict[str, Any]]:
        """As options, they are kept with the job, and a change has every input read again."""
        return [{"name": "pipeline_extracts", "type": "any"}, {"name": "pipeline_steps"}]

    def getSourceName(self) -> str:
        return self._name

    def getPrimaryKey(self) -> Sequence[str]:
        return self._sole.primary_key if self._sole else ()

    def getDefaultMapping(self) -> dict[str, Any]:
        return self._sole.source.getDefaultMapping() if self._sole else {}

    def connect(self, inc_column: str | None = None, max_inc_value: Any = None) -> None:
        self._has_joined = False
        if inc_column and self.filters_by_mark:
            self._check_incremental()
        mark = max_inc_value if self.filters_by_mark else None
        start = Start(inc_column, mark, self.args.limit, list(self.key_value_store.items()))
        self._has_joined = True
        self._feed.join(start, self._options, self.key_value_store, self.key_value_cache)

    def disconnect(self) -> None:
        if self._has_joined:
            self._feed.leave()

    def getInputs(self) -> Sequence[Input]:
        return self._feed.inputs

    def skipInputs(self, names: Collection[str]) -> None:
        self._feed.skip(names)

    def getSchema(self) -> list[str]:
        return self._feed.columns()

    def findColumns(self, names: Collection[str]) -> list[str]:
        return self._feed.columns(names)

    def getIncrementalColumns(self) -> Iterable[str] | None:
        return self._feed.cursor_columns()

    def getFacets(self) -> dict[str, Any]:
        """What the last schema says of the columns that are still there, and the later ones."""
        schemas = [step for step in self._feed.steps if isinstance(step, SchemaStep)]
        if not schemas:
            return {}
        schema, columns = schemas[-1], self._feed.columns()
        content = [*self.args.map_body, *filter(None, map(vars(self.args).get, _CONTENT))]
        left_out = {*schema.unnamed, *(match_column(name, columns) for name in content)}
        entries = {name: schema.entries.get(name, {}) for name in columns if name not in left_out}
        if schema is self._feed.steps[-1]:
            return entries
        dtypes = self._feed.dtypes
        return {
            name: {
                **entry,
                "scale": None,
                "data_type": _data_type(dtypes.get(name), entry.get("data_type")),
            }
            for name, entry in entries.items()
        }

    def getFrames(self, batch_size: int) -> Iterator[Chunk]:
        hides_cells = self.args.delete_missing and self._feed.steps
        for chunk in self._feed.chunks():
            yield _without_cells(chunk) if hides_cells else chunk

    def getIds(self, columns: Sequence[str]) -> Iterator[pl.DataFrame] | None:
        return self._sole.ids(columns) if self._sole else None

    @property
    def _sole(self) -> Extract | None:
        """The one extract, if its rows arrive as they are."""
        extracts = self._feed.extracts
        return extracts[0] if len(extracts) == 1 and not self._feed.steps else None

    def _check_incremental(self) -> None:
        if len(self._feed.extracts) > 1:
            raise ConfigError(
                "A job has one mark, so `incremental_column` needs a pipeline for each extract."
            )
        if self._feed.steps and not (self.args.key or self.args.map_id):
            raise ConfigError(
                "An incremental load must tell a changed row from a new one, and a schema or "
                "transform may change the source's key. Give load(...) a `key` or `map_id`."
            )


def _data_type(dtype: pl.DataType | None, in_schema: str | None) -> str | None:
    """A transform may have given a column another type than the schema did."""
    dtype = pl.Series(dtype=dtype.inner).dtype if isinstance(dtype, pl.List) else dtype
    if dtype is None or dtype in (pl.Null, MIXED):
        return in_schema
    if dtype.is_numeric():
        return "int" if dtype.is_integer() else "float" if dtype.is_float() else "decimal"
    if dtype == pl.String:
        return in_schema if in_schema in ("string", "weighted") else None
    types: dict[Any, str] = {pl.Boolean: "bool", pl.Date: "date", pl.Datetime: "datetime"}
    return types.get(dtype.base_type())


def _without_cells(chunk: Chunk) -> Chunk:
    """The cells of a row that stopped halfway do not tell its id, so no delete may rest on them."""
    unreadable = [
        replace(one, row=None, text=one.text or to_json(one.row)) for one in chunk.unreadable
    ]
    return replace(chunk, unreadable=unreadable)
