"""A source's session whose rows have passed the plain steps."""

from __future__ import annotations

from collections.abc import Collection, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any

import polars as pl

from dataloader.destinations.choice import choose_destination
from dataloader.errors import ConfigError
from dataloader.frames import MIXED, Chunk, match_column
from dataloader.frames.spool import Lookahead
from dataloader.mapping.steps.chain import Steps
from dataloader.mapping.steps.step import Chunks, SchemaStep
from dataloader.plugins.compartment import Compartment
from dataloader.plugins.session import SourceSession, Values
from dataloader.run.setup import Setup

_CONTENT = ("map_title", "map_abstract", "map_url", "map_file_data")


class SteppedSession(SourceSession):
    """A step may change any column, so only its rows can tell what the columns are."""

    def __init__(self, setup: Setup, steps: Steps) -> None:
        self.setup, self._options = setup, setup.options
        self.steps = steps
        self._inner = SourceSession(setup.source, setup.options.source_batch_size)
        super().__init__(setup.source, setup.options.source_batch_size)

    def primary_key(self) -> list[str]:
        return [] if self.steps.plain else self._inner.primary_key()

    def default_mapping(self) -> dict[str, Any]:
        return {} if self.steps.plain else self._inner.default_mapping()

    def ids(self, columns: Sequence[str]) -> Iterator[pl.DataFrame] | None:
        return None if self.steps.plain else self._inner.ids(columns)

    @contextmanager
    def connected(
        self,
        column: str | None = None,
        mark: Any = None,
        store: Values | None = None,
        cache: Values | None = None,
    ) -> Iterator[None]:
        options = self._options
        is_keyed = options.key or options.map_id
        if column and self.source.filters_by_mark and self.steps.plain and not is_keyed:
            raise ConfigError(
                "An incremental load must tell a changed row from a new one, and a schema or "
                "transform may change the source's key. Give load(...) a `key` or `map_id`."
            )
        # The columns before and after the steps, since only a skipped input may have some.
        self._known = Compartment(lambda: self.steps.memory, "feed")
        self._cursor = column
        self._skipped: Collection[str] = ()
        self._dtypes: dict[str, pl.DataType] = {}
        self._ahead = Lookahead(self._noting_types(self._read()))
        store, cache = ({} if values is None else values for values in (store, cache))
        with self._connect(column, mark, store, cache), closing(self._ahead):
            yield

    def on_reject(self, take: object) -> None:
        """The inner session yields the source's rejects, which then go around the steps."""

    def skip(self, names: Collection[str]) -> None:
        if not self.steps.need_every_input:
            self._skipped = frozenset(names)
            self._skip_at_source(self._skipped)

    def columns(self) -> list[str]:
        if not self._ahead.columns:
            self._ahead.find_more_columns()
        self._note_columns()
        return list(self._ahead.columns)

    def find_columns(self, name: str, known_before: Collection[str] = ()) -> list[str]:
        self._ahead.find_columns([name])
        return self._note_columns()

    def cursor_columns(self) -> list[str]:
        """Named as they are before the steps."""
        return self._inner.cursor_columns() or list(self._known.get("extracted", ()))

    def facets(self) -> dict[str, Any]:
        """What the last schema says of the columns that are still there, and the later ones."""
        schemas = [step for step in self.steps.plain if isinstance(step, SchemaStep)]
        if not schemas:
            return {} if self.steps.plain else self._inner.facets()
        schema, columns, options = schemas[-1], self.columns(), self._options
        content = [*options.map_body, *filter(None, map(vars(options).get, _CONTENT))]
        left_out = {*schema.unnamed, *(match_column(name, columns) for name in content)}
        entries = {name: schema.entries.get(name, {}) for name in columns if name not in left_out}
        if schema is self.steps.plain[-1]:
            return entries
        widens = choose_destination(options, self.setup.folder.path).takes == "rows"
        return {
            name: {
                **entry,
                "scale": None,
                "data_type": _data_type(self._dtypes.get(name), entry.get("data_type"), widens),
            }
            for name, entry in entries.items()
        }

    def batches(self) -> Generator[Chunk, None, None]:
        for chunk in self._ahead:
            if chunk.origin not in self._skipped and (len(chunk) or chunk.cursors is not None):
                yield chunk

    def _connect(self, column: str | None, mark: Any, store: Values, cache: Values) -> Any:
        return self._inner.connected(column, mark, store, cache)

    def _skip_at_source(self, names: Collection[str]) -> None:
        self._inner.skip(names)

    def _note_columns(self) -> list[str]:
        earlier = self._known.get("columns", []) if self._skipped else []
        self._known["columns"] = known = list(dict.fromkeys([*self._ahead.columns, *earlier]))
        return known

    def _noting_types(self, chunks: Chunks) -> Chunks:
        with closing(chunks):
            for chunk in chunks:
                if chunk.rows.height and not self._dtypes:
                    self._dtypes = dict(chunk.rows.schema)
                yield chunk

    def _read(self) -> Chunks:
        cursors: list[pl.DataFrame] = []
        hides_cursor = bool(self.steps.plain and self._cursor)
        with closing(self.steps.through_plain(self._unstepped(cursors))) as chunks:
            for chunk in chunks:
                # The mark follows the source's own values, whatever the steps make of them.
                yield replace(chunk, cursors=pl.DataFrame()) if hides_cursor else chunk
                while cursors:
                    yield Chunk(pl.DataFrame(), chunk.origin, chunk.part, cursors=cursors.pop())

    def _unstepped(self, cursors: list[pl.DataFrame]) -> Chunks:
        room, columns = self._options.limit, {}
        if self._skipped and self.steps.plain:
            columns = dict.fromkeys(self._known.get("extracted", ()), pl.Null)
            yield Chunk(pl.DataFrame(schema=columns))
        with closing(self._inner.chunks()) as chunks:
            for chunk in chunks:
                if not columns.keys() >= set(chunk.rows.columns):
                    columns |= dict.fromkeys(chunk.rows.columns, pl.Null)
                    self._known["extracted"] = list(columns)
                name = match_column(self._cursor or "", chunk.rows.columns)
                if name and self.steps.plain and self._cursor:
                    cursors.append(chunk.rows[name].to_frame())
                if room and len(chunk) > room:  # a limit counts the source's rows
                    yield (head := chunk.head(room))
                    yield chunk.take(range(head.rows.height, chunk.rows.height))
                else:
                    yield chunk
                room = room and max(0, room - len(chunk))


def _data_type(dtype: pl.DataType | None, in_schema: str | None, widens: bool) -> str | None:
    """A transform may have given a column another type than the schema did."""
    dtype = pl.Series(dtype=dtype.inner).dtype if isinstance(dtype, pl.List) else dtype
    if dtype is None or dtype in (pl.Null, MIXED):
        return in_schema
    if dtype.is_integer() and widens and in_schema != "int":  # a later chunk may have fractions
        return None
    if dtype.is_numeric():
        return "int" if dtype.is_integer() else "float" if dtype.is_float() else "decimal"
    if dtype == pl.String:
        return in_schema if in_schema in ("string", "weighted") else None
    types: dict[Any, str] = {pl.Boolean: "bool", pl.Date: "date", pl.Datetime: "datetime"}
    return types.get(dtype.base_type())
