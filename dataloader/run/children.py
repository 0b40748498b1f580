"""The rows of child streams, made from the rows that their parent's run has read.

A parent moves its mark only once its children are committed, so after a kill both are read again.
"""

from __future__ import annotations

from collections.abc import Collection, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, NamedTuple

import polars as pl

from dataloader.destinations.base import Extent
from dataloader.errors import ConfigError, LoadError
from dataloader.formats.json.layouts import holds_records
from dataloader.formats.json.records import chunks_from_records
from dataloader.frames import (
    Chunk,
    Spool,
    Unreadable,
    distinct_names,
    find_column,
    match_column,
    to_rows,
    to_values,
)
from dataloader.frames.names import path_within
from dataloader.frames.spool import Lookahead
from dataloader.mapping.ids import id_texts, joined_ids
from dataloader.mapping.records import CELLS, DELETE, ID, ROW, Mapped
from dataloader.plugins.source import DataSource
from dataloader.run.options import Options
from dataloader.run.route import Route
from dataloader.run.siblings import Siblings
from dataloader.run.stopping import refuse_to_go_on
from dataloader.state.catalog import CHILD_KEY
from dataloader.state.inputs import input_number
from dataloader.state.job import JobState
from dataloader.state.links import Links
from dataloader.values import from_json

POSITION = "list_position"
IN_STEP = "in step"
"""A child's epoch while it has the children of every row that its parent has read."""
_PARENTS_AT_ONCE = 1000
_CHILDREN_AT_ONCE = 10_000


class _Parents(NamedTuple):
    ids: pl.Series
    links: pl.DataFrame
    """The columns by which a child names its parent."""
    rows: pl.DataFrame
    deleted: pl.Series


@dataclass
class ParentRows:
    """Holds the rows that a parent's run has accepted, changed or not, for its children."""

    route: Route
    state: JobState
    key: Sequence[str]
    options: Options
    extent: Extent
    upserts: bool
    """A row's later version takes the place of the earlier, and so do its children."""
    deletes: bool
    """Rows leave the parent's ledger without being read."""
    is_whole: bool = False

    def __post_init__(self) -> None:
        if not self.key:
            raise ConfigError(
                f"The rows of '{self.route.children[0].stream.name}' name their parent by its "
                f"key, so give '{self.route.stream.name}' a --key."
            )
        own, prefix = self.route.job.options.get(CHILD_KEY), self.route.stream.name.split(".")[-1]
        key = list(dict.fromkeys(self.key))
        inherited = 0 if own is None else len(key) - len(own or [POSITION])
        self.link_names = [*key[:inherited], *(f"{prefix}_{name}" for name in key[inherited:])]
        self._fields = [child.parent and child.parent.field for child in self.route.children]
        self._spool: Spool[_Parents] = Spool()
        self._count = 0
        self.dropped: Spool[list[str]] = Spool()
        """Where the parent is a child too, the ids that its own parent no longer has."""
        self.state.sql(
            "CREATE TEMP TABLE parents (id TEXT PRIMARY KEY, number INTEGER UNIQUE, position)"
        )

    def sources(self) -> list[ChildSource]:
        return [ChildSource(child, self) for child in self.route.children]

    def check_fields(self, columns: Sequence[str]) -> None:
        """Only a first load must have each list: the few rows of a later one may all lack it."""
        for child, field in zip(self.route.children, self._fields, strict=True):
            if field and columns and not (child.job.last_success or _within(columns, field)):
                find_column(field, columns, "--child-tables")

    def add(self, chunk: Chunk, mapped: Mapped, position: int) -> None:
        records = mapped.records.filter(pl.col(ID).is_not_null())
        if not records.height:
            return
        rows, ids = chunk.rows, records[ID]
        if all(self._fields):
            wanted = {name for field in self._fields for name in _within(rows.columns, field or "")}
            rows = pl.DataFrame([one for one in rows if one.name in wanted] or None)
        rows = rows[records[ROW]] if rows.width else rows
        deleted = records[DELETE] if DELETE in records else ids.is_null()
        self._spool.append(_Parents(ids, self._links(records), rows, deleted))
        self.state.sql(
            "REPLACE INTO temp.parents SELECT json_extract(value, '$[0]'), key + ?, "
            "json_extract(value, '$[1]') + ? FROM json_each(?)",
            [self._count, position, records.select(ID, ROW).rows()],
        )
        self._count += records.height

    def settle(self, skipped_inputs: Collection[str], *, reads_every_row: bool) -> None:
        """A row's children stay if it was refused, or if a skipped file has its last version.

        They go if its delete is to be tried again, since they may be what blocks that.
        """
        self.is_whole = reads_every_row and not skipped_inputs
        if skipped_inputs:
            self.state.sql(
                "DELETE FROM temp.parents WHERE (SELECT input FROM ledger WHERE id = parents.id) "
                "IN (SELECT value FROM json_each(?))",
                [list(map(input_number, skipped_inputs))],
            )
        self.state.sql(
            "DELETE FROM temp.parents "
            "WHERE (id, position) IN "
            "(SELECT id, position FROM rejects WHERE run = ? AND action = 'load')",
            [self.route.number],
        )

    def __iter__(self) -> Iterator[_Parents]:
        first = 0
        for held in self._spool:
            end = first + len(held.ids)
            last = "SELECT number - ?1 FROM temp.parents WHERE number >= ?1 AND number < ?2"
            kept = [at for (at,) in self.state.sql(f"{last} ORDER BY number", [first, end])]
            kept = kept if self.upserts else list(range(end - first))
            for start in range(0, len(kept), _PARENTS_AT_ONCE):
                some = kept[start : start + _PARENTS_AT_ONCE]
                rows = held.rows[some] if held.rows.width else pl.DataFrame(height=len(some))
                yield _Parents(held.ids[some], held.links[some], rows, held.deleted[some])
            first = end

    def close(self) -> None:
        self._spool.close()
        self.dropped.close()

    def _links(self, records: pl.DataFrame) -> pl.DataFrame:
        """The key as it is delivered, so that a join finds it. Each cell spells the id's part."""
        parts = [records[ID]]
        if len(self.link_names) > 1:
            lists = records[ID].str.json_decode(pl.List(pl.String))
            parts = [lists.list.get(at) for at in range(len(self.link_names))]
        if CELLS in records:
            cells = records[CELLS].struct.unnest()
            for at, name in enumerate(self.route.mapper.key_names):
                cell = cells[name].alias("")
                if any(
                    (id_texts(cell, keeps_scale=one) == parts[at]).all() for one in (True, False)
                ):
                    parts[at] = cell
        return pl.DataFrame(list(map(pl.Series.alias, parts, self.link_names)))


class ChildSource(DataSource):
    """One child stream's rows. Each starts with its parent's key, and so does its own key."""

    filters_by_mark = False

    def __init__(self, route: Route, parents: ParentRows) -> None:
        assert route.parent
        self.route, self.parents, self._parent = route, parents, route.parent
        # A list's order is a part of it. An API's would change with each new record.
        self._is_numbered = bool(route.parent.field or not route.parent.key)
        self._chunks: Lookahead | None = None
        self._links: Links | None = None
        self.drops_old_rows = parents.upserts and route.destination.can_delete
        self.is_part = not parents.is_whole

    def options(self) -> Options:
        """The ledger is on wherever old children must be found."""
        given, parents = self.route.setup.options, self.parents
        return replace(
            given,
            changed_only=parents.options.wants_ledger or parents.upserts,
            delete_missing=False,
            reset=parents.options.reset,
            limit=None,
        )

    def open(self, state: JobState) -> None:
        self._state = state
        self._links = Links(state) if self.drops_old_rows else None

    def note(self, chunk: Chunk, mapped: Mapped) -> None:
        """A rejected row counts too, so that its earlier version stays."""
        if self._links and chunk.rows.height:
            cells = [chunk.rows[name].alias("") for name in self.parents.link_names]
            links = [id_texts(one, keeps_scale=True, keeps_blanks=True) for one in cells]
            parents, records = joined_ids(links), mapped.records
            pairs = dict(zip(records[ID], parents.gather(records[ROW]), strict=True))
            pairs |= {fault.id: parents[fault.row] for fault in mapped.faults}
            pairs.pop(None, None)
            self._links.note(pairs)

    def former_children(
        self, unknown_ids: Iterable[list[str]], siblings: Siblings, as_parents: ParentRows | None
    ) -> Iterator[dict[str, bool]]:
        """`unknown_ids` lists the destination, so it is read only where state may be lost."""
        if self.parents.extent == "limited":
            self._links = None
        if not (links := self._links):
            return
        for ids in self.parents.dropped:
            links.renew(ids)
        options = self.parents.options
        choice, is_new = options.unknown_rows, self._state.epoch != IN_STEP
        seeks = choice == "delete" or (is_new and not choice)
        if seeks and not options.verify:
            for ids in unknown_ids:
                links.adopt(self._parents_of(ids), of_any_parent=choice == "delete")
        if not (options.verify or options.partial_rows):
            for other in siblings.doing_the_same(self.route.job):
                links.take_over(other, dry_run=options.dry_run)
        if self.parents.deletes:
            links.renew_gone(self.parents.state)
        for page in links.former():
            if as_parents:
                as_parents.dropped.append(list(page))
            yield page

    def _parents_of(self, ids: list[str]) -> dict[str, str]:
        """A child's id is a list that starts with its parent's key."""
        texts = pl.Series(ids, dtype=pl.String)
        places = range(len(self.parents.link_names))
        parents = joined_ids([texts.str.json_path_match(f"$[{at}]") for at in places])
        return {one: parent for one, parent in zip(ids, parents, strict=True) if parent is not None}

    def remember(self, *, moves_on: bool) -> None:
        if self._links:
            self._links.forget_former()
        if moves_on:
            self._state.epoch = IN_STEP

    def getPrimaryKey(self) -> list[str]:
        return [*self.parents.link_names, *(self._parent.key or [POSITION])]

    def connect(self, inc_column: str | None = None, max_inc_value: Any = None) -> None:
        self._chunks = Lookahead(self._read())
        self._chunks.find_more_columns()

    def disconnect(self) -> None:
        if self._chunks:
            self._chunks.close()

    def getSchema(self) -> list[str]:
        return list(self._chunks.columns if self._chunks else ())

    def findColumns(self, names: Collection[str]) -> list[str]:
        """The few rows of this run may lack a column that earlier ones had."""
        assert self._chunks
        earlier = [one for one in self._state.columns if any(match_column(n, [one]) for n in names)]
        self._chunks.columns |= dict.fromkeys(earlier)
        self._chunks.find_columns(names)
        return self.getSchema()

    def getFrames(self, batch_size: int) -> Iterator[Chunk]:
        return iter(self._chunks or ())

    def _read(self) -> Generator[Chunk, None, None]:
        for parents in self.parents:
            refuse_to_go_on()
            ids: list[str] = parents.ids.to_list()
            renewed = parents.ids.filter(parents.deleted).to_list()
            live = (~parents.deleted).arg_true().to_list()
            held: list[tuple[int, int, Any]] = []
            for at, children in zip(live, self._children(parents, live), strict=False):
                if isinstance(children, LoadError):
                    place = f"{self.parents.route.stream.name} {ids[at]}"
                    unread = Unreadable(1, str(children))
                    yield Chunk(pl.DataFrame(), places=[place], unreadable=[unread])
                    continue
                renewed.append(ids[at])
                numbered = ((at, number, one) for number, one in enumerate(children, 1))
                while some := list(islice(numbered, _CHILDREN_AT_ONCE - len(held))):
                    held += some
                    if len(held) == _CHILDREN_AT_ONCE:
                        yield from self._linked(held, parents, ids)
                        held = []
            yield from self._linked(held, parents, ids) if held else ()
            if self._links:
                self._links.renew(renewed)

    def _children(self, parents: _Parents, live: list[int]) -> Iterable[Iterable[Any] | LoadError]:
        rows, field = parents.rows, self._parent.field
        if not (field and live):
            given = to_rows(rows[live]) if live and rows.width else [{} for _ in live]
            return self._parent.session.children(self.route.stream, given) if live else ()
        if paths := _within(rows.columns, field):
            cells = zip(*(to_values(rows[name].gather(live)) for name in paths), strict=True)
            return (_entries(zip(paths.values(), row, strict=True), field) for row in cells)
        return () if self.parents.options.partial_rows else [[] for _ in live]

    def _linked(
        self, children: list[tuple[int, int, Any]], parents: _Parents, ids: list[str]
    ) -> Iterator[Chunk]:
        owners, numbers, values = zip(*children, strict=True)
        links = parents.links[list(owners)]
        if self._is_numbered:
            links = links.hstack([pl.Series(POSITION, numbers, pl.Int64)])
        parent, name = self.parents.route.stream.name, self._parent.field or self.route.stream.name
        places = [f"{parent} {ids[at]}, {name} {number}" for at, number, _ in children]
        records = [one if isinstance(one, dict | Unreadable) else {"value": one} for one in values]
        for chunk in chunks_from_records(records):
            own = links[[number - 1 for number in chunk.numbers]]
            names = distinct_names([*links.columns, *chunk.rows.columns])[links.width :]
            rows = own.hstack(list(map(pl.Series.alias, chunk.rows, names)))
            yield replace(chunk, rows=rows, originals=None, places=places, has_nulls=True)


def _within(columns: Iterable[str], field: str) -> dict[str, str]:
    return {name: path for name in columns if (path := path_within(name, field)) is not None}


def _entries(cells: Iterable[tuple[str, Any]], field: str) -> list[Any] | LoadError:
    """From a list's cells by path. XML gives a list for each path, and a lone object a value."""
    given = [(path, value) for path, value in cells if value is not None]
    parts = dict(given)
    if len(parts) < len(given):
        return LoadError(f"'{field}' is there twice, in different spellings")
    own = parts.pop("", None)
    is_whole = holds_records(own) or (isinstance(own, str) and own.lstrip().startswith("["))
    if is_whole or not parts:
        return _as_list(own, field)
    parts |= {} if own is None else {"value": own}
    sizes = {len(value) if isinstance(value, list) else None for value in parts.values()}
    if len(sizes) == 1 and None not in sizes:
        return [dict(zip(parts, one, strict=True)) for one in zip(*parts.values(), strict=True)]
    return _as_list(own, field) if isinstance(own, list) else [parts]


def _as_list(value: Any, field: str) -> list[Any] | LoadError:
    """A cell of a CSV file or of SQLite holds a list as JSON."""
    if isinstance(value, str) and value.strip():
        try:
            value = from_json(value)
        except (ValueError, RecursionError):
            return LoadError(f"'{field}' holds text that is no JSON list")
    if value is None or value == {} or (isinstance(value, str) and not value.strip()):
        return []
    return list(value) if isinstance(value, list | tuple) else [value]
