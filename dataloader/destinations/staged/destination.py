"""Fits a run's rows to a table's columns, and keeps them until the run commits."""

from __future__ import annotations

import logging
import re
import secrets
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial, reduce
from itertools import chain
from typing import Any, ClassVar

import polars as pl

from dataloader.destinations.base import Deleted, Destination, Load, Refusal, Scope
from dataloader.destinations.options import ALLOW_EMPTY, MODE
from dataloader.destinations.staged.stage import Stage, typed
from dataloader.destinations.staged.table import Append, Change, ColumnarTable, Stored
from dataloader.destinations.tabular.fitting import lookalikes, misfits
from dataloader.destinations.tabular.matching import (
    columns_named,
    emptied,
    key_columns,
    key_may_become,
    stored_name,
    warn_of_text,
)
from dataloader.destinations.tabular.modes import (
    Mode,
    choose_mode,
    is_mirror,
    job_digest,
    nothing_to_replace_with,
)
from dataloader.destinations.tabular.refusals import Refusals
from dataloader.destinations.tabular.spelling import Spelling, key_forms
from dataloader.errors import ConfigError, LoadError
from dataloader.frames.schema import (
    DECIMAL_DIGITS,
    INT,
    TEXT,
    ColumnType,
    declared_type,
    digits_of,
    join,
    type_of,
)
from dataloader.mapping.records import CELLS, Facet
from dataloader.plugins.streams import Index
from dataloader.threads import prefetch

log = logging.getLogger(__name__)

_MARKER = re.compile(r"dataloader_v1_([0-9a-f]{16})_[0-9a-f]{16}")
_READ_ROWS = 20_000


class StagedDestination(Destination):
    """The table is open only while it is read or written, since DuckDB locks its whole file."""

    arguments: ClassVar[Sequence[Any]] = (MODE, ALLOW_EMPTY)
    takes = "rows"
    reads_back = "records"
    acknowledges_on_commit = True
    deletes_per_call = 50_000

    _load: Load
    _stored: Stored | None = None
    _outdated: Stored | None = None
    """A table that the run's commit makes anew. Until then it counts as absent."""
    _stage: Stage | None = None
    _is_repeat_of: Append | None = None
    """An append that committed, though its run did not live to record that."""

    @abstractmethod
    def opened(self, *, writes: bool = False) -> AbstractContextManager[ColumnarTable]:
        """It raises the engine's errors as ours."""

    @abstractmethod
    def as_created(self, wanted: ColumnType) -> ColumnType:
        """The type of a new column for such values, with the engine's name for it."""

    def check(self, load: Load) -> str | None:
        self._load, self._fingerprint = load, 0
        self._marker = f"dataloader_v1_{job_digest(load.job)}_{secrets.token_hex(8)}"
        with self.opened() as table:
            found = self._stored = table.stored
            self._had_rows = bool(found and table.count())
            self._last_append = table.last_append() if found else None
        maker = found and _MARKER.search(found.comment)
        self._is_ours = not found or bool(maker and maker[1] == job_digest(load.job))
        self._is_mirror = self._is_ours and is_mirror(self.options.mode, load)
        if load.is_redefined and self._is_mirror:
            self._outdated, self._stored, found = found, None, None
        self._mode = choose_mode(
            self.options.mode, load, self.identity, exists=bool(found), ours=self._is_ours
        )
        self.replaces = self._mode == "replace"
        self.upserts = self._mode != "append" and bool(load.key)
        if not found:
            return None
        self.loaded_before = self._is_ours or self.stamp() is not None
        if self._is_ours and self._mode == "upsert":
            self.own_columns = list(found.types)
        # A job starts again if its table is emptied, unless it appends: that may feed a queue.
        return self.incarnation() if self._had_rows or self._mode == "append" else None

    def is_outdated_by(self, retyped: Sequence[Facet], dropped: Sequence[str]) -> bool:
        held = self._stored.types if self._stored and self._is_mirror else {}
        if not held.keys() <= {*self._load.earlier_columns, *dropped}:  # a user has added some
            return False
        wanted = {one.name: self.as_created(type_) for one in retyped if (type_ := _defined(one))}
        return any(name in dropped or wanted.get(name, old) != old for name, old in held.items())

    def check_facets(self, facets: Sequence[Facet]) -> None:
        self._named(facets)

    def open(self, facets: Sequence[Facet], key: Sequence[str]) -> None:
        named = self._named(facets)
        if self._stage is None:
            names = {facet.name: name for name, facet in named.items()}
            self._key = [names.get(name, name) for name in key] if self.upserts else []
            self._start()
            if self._mode == "append":
                self._open_append()
        elif self._mode == "upsert" and getattr(self.options, "partial_rows", False):
            self._flush()  # these rows must leave the columns of the earlier ones alone
            self._staged.columns = []
        stage = self._staged
        if self._mode == "upsert" and self._stored:
            may_empty = [n for n, one in stage.types.items() if one.nullable and one.kind != "any"]
            named |= emptied(self._load.earlier_columns, named, may_empty)
        for name, facet in named.items():
            if name not in stage.types:
                wanted = _defined(facet) or _roomy(declared_type(facet.data_type))
                stage.types[name] = self.as_created(wanted)
        self._facets = named
        stage.columns = list(dict.fromkeys([*stage.columns, *named]))

    def write(self, records: pl.DataFrame) -> Sequence[Refusal]:
        if not self._facets:
            return [Refusal(index, "the row has no columns") for index in range(records.height)]
        cells, refusals = records[CELLS].struct.unnest(), Refusals()
        brought = columns_named(cells, (facet.name for facet in self._facets.values()))
        columns = zip(self._facets, brought, strict=True)
        rows = pl.DataFrame([self._fit(name, column, refusals) for name, column in columns])
        if self._mode == "append":
            self._fingerprint += int(cells.hash_rows().cast(pl.Int128).sum())
        self._staged.write(rows[refusals.others(rows.height)] if refusals.by_index else rows)
        return refusals.in_order()

    def delete(self, ids: Sequence[str]) -> Deleted:
        if not (self._key and set(self._key) <= set(self._staged.types)):
            return Deleted(absent=range(len(ids)))
        types = [self._staged.types[name] for name in self._key]
        wanted = zip(self._key, key_columns(ids, types), types, strict=True)
        keys = pl.DataFrame({n: typed(part, one, self._load.timezone) for n, part, one in wanted})
        self._staged.delete(keys.drop_nulls())
        is_absent = keys.select(pl.any_horizontal(pl.all().is_null())).to_series()
        return Deleted(absent=is_absent.rename("").arg_true().to_list())

    def id_forms(self, ids: pl.Series) -> pl.Series | None:
        types = [self._staged.types.get(name, TEXT) for name in self._key]
        if all(type_.kind == "text" for type_ in types):
            return None
        return key_forms(ids, types, self._load.timezone, folds_text=False)

    def add_indexes(self, job: str, indexes: Sequence[Index]) -> Iterator[str]:
        if indexes:
            yield f"No indexes or foreign keys are copied to {self.identity}."

    def commit(self) -> None:
        is_emptied = (self.replaces or self._outdated) and self._had_rows and not self._staged.count
        if is_emptied and not self.options.allow_empty:
            raise nothing_to_replace_with(self.identity)
        append = None
        if self._mode == "append":
            run = _number(self._load.run)
            append = Append(run, _number(str(self._fingerprint)), run)
            if self._is_repeat_of and self._is_repeat_of.rows == append.rows:
                log.info("The unfinished run before this one had appended these rows already.")
                self._start()
        self._flush(append)

    def incarnation(self) -> str | None:
        if not self._stored:
            return self._marker if self._stage is not None and self._stage.types else None
        marker = _MARKER.search(self._stored.comment)
        return marker[0] if marker else self._stored.serial

    def has_committed(self, run: str) -> bool:
        return self.stamp() == str(_number(run))

    def stamp(self) -> str | None:
        return str(self._last_append.run) if self._last_append and self._mode == "append" else None

    def count(self) -> int | None:
        with self.opened() as table:
            return table.count() if table.stored else 0

    def held(self, scope: Scope) -> Iterator[pl.DataFrame]:
        with self.opened() as table:
            types = table.stored.types if table.stored else {}
            spelling = Spelling(types, scope, "UTC")
            if not (types and set(spelling.key) <= set(types)):
                return
            among = None
            if scope.ids and spelling.key:
                first, name = spelling.keys(scope.ids)[0], spelling.key[0]
                among = typed(first, types[name], self._load.timezone).drop_nulls().alias(name)
            for rows in table.scan(spelling.wanted, among):
                for part in rows.iter_slices(_READ_ROWS):
                    yield spelling.of_table(part.get_columns())

    def as_held(self, records: pl.DataFrame, scope: Scope) -> pl.DataFrame:
        types = self._stored.types if self._stored else {}
        return Spelling(types, scope, self._load.timezone).of_records(records)

    def close(self) -> None:
        if self._stage is not None:
            self._stage.close()

    @property
    def _staged(self) -> Stage:
        assert self._stage is not None
        return self._stage

    def _start(self) -> None:
        self.close()
        types = dict(self._stored.types) if self._stored else {}
        self._stage = Stage(types, self._key, self._load.timezone)
        self._settled: set[str] = set()

    def _open_append(self) -> None:
        last, load = self._last_append, self._load
        # In a load that is not complete, the ledger leaves out the rows that were committed.
        if last and load.extent == "complete" and last.last_attempt == _number(load.unfinished_run):
            self._is_repeat_of = last
            self._flush(last._replace(last_attempt=_number(load.run)))

    def _flush(self, append: Append | None = None) -> None:
        stage, before = self._staged, self._stored
        is_same = before and before.types == stage.types and not (len(stage) or self.replaces)
        if not stage.types or (is_same and not append):
            return

        def apply() -> Iterator[Stored | None]:
            with self.opened(writes=True) as table:
                if table.stored != (self._outdated or before):
                    raise LoadError(f"Someone changed {self.identity} during the run. Run again.")
                is_anew = bool(self._outdated)
                mode: Mode = "replace" if is_anew else self._mode
                table.apply(Change(mode, stage, self._marker, self._is_ours, append, is_anew))
                after = table.stored
            yield after

        [self._stored] = prefetch(apply())  # so that Ctrl-C need not wait for the engine
        self._last_append, self._outdated = append, None
        self._start()

    def _named(self, facets: Sequence[Facet]) -> dict[str, Facet]:
        """By the names that the table has for them."""
        types = self._stored.types if self._stored else {}
        types = types if self._stage is None else self._stage.types
        brought = dict.fromkeys(facet.name for facet in facets)
        named = {stored_name(facet.name, brought, types): facet for facet in facets}
        taken = {name.lower(): name for name in types}
        for name in named:
            if (other := taken.setdefault(name.lower(), name)) != name:
                raise ConfigError(
                    f"The column name {name!r} differs from {other!r} only in letter case. "
                    "Give it another name with --rename-columns."
                )
            if name in types and types[name].kind == "any":
                raise ConfigError(
                    f"The column {name!r} of {self.identity} is {types[name].native}, which "
                    "cannot be written exactly. Change its type, or use --drop-columns."
                )
        lacking = [name for name in types if name not in named and not types[name].nullable]
        if lacking and self._mode != "upsert":
            raise ConfigError(f"{self.identity} needs the column {lacking[0]!r}, which rows lack.")
        return named

    def _fit(self, name: str, column: pl.Series, refusals: Refusals) -> pl.Series:
        types, zone = self._staged.types, self._load.timezone
        is_new = not self._stored or name not in self._stored.types
        may_retype = self._is_ours or is_new
        if may_retype and name not in self._settled and column.null_count() < len(column):
            self._settled.add(name)
            self._settle(name, column, is_new=is_new)
        fitted = typed(column, types[name], zone)
        unsafe = partial(lookalikes, column, is_replay=self._load.extent == "replay")
        if is_unfit := may_retype and (unsafe(types[name]) or misfits(column, fitted)):
            self._widen(name, column)
            fitted = typed(column, types[name], zone)
        refusals.add_misfits(column, fitted, types[name], types[name].native)
        if is_unfit and name in self._key:
            refusals.add_lookalikes(column, unsafe(types[name]), types[name].native)
        if name in self._key or not types[name].nullable:
            refusals.add_empty(fitted)
        return fitted.alias(name)

    def _settle(self, name: str, column: pl.Series, *, is_new: bool) -> None:
        """A column takes the type of its first values, unless older ones have to fit too."""
        facet, current = self._facets[name], self._staged.types[name]
        wanted = self.as_created(_defined(facet) or _roomy(type_of(column) or TEXT))
        if wanted == current or not (is_new or self.replaces or current.kind == "text"):
            return
        if next(self._values(name), None) is None:
            self._retype(name, wanted)
        elif declared_type(facet.data_type) != TEXT:
            warn_of_text(facet, "drop the table")

    def _widen(self, name: str, column: pl.Series) -> None:
        held = current = self._staged.types[name]
        if current.kind == "text":
            return
        brought = type_of(column) or TEXT
        if brought.kind == "decimal" or (current.kind, brought.kind) == ("decimal", "float"):
            brought = digits_of(column)
        if current.kind in ("int", "decimal"):
            narrowest = type_of if current.kind == "int" else digits_of
            found = (narrowest(values) or current for values in self._values(name))
            held = reduce(join, found, replace(INT, bounds=(0, 0)))
        wanted = self.as_created(_roomy(join(held, brought)))
        if wanted != current and (name not in self._key or key_may_become(current, wanted)):
            self._retype(name, wanted)
            log.warning("Widened the column %r of %s to %s.", name, self.identity, wanted.native)

    def _retype(self, name: str, wanted: ColumnType) -> None:
        self._staged.types[name] = wanted
        self._staged.retyped.add(name)

    def _values(self, name: str) -> Iterator[pl.Series]:
        """What the column would hold if the run ended now, in parts that each have a value."""
        stage = self._staged
        for column in chain(stage.values(name), self._stored_values(name)):
            if column.null_count() < len(column):
                yield typed(column, stage.types[name], self._load.timezone)

    def _stored_values(self, name: str) -> Iterator[pl.Series]:
        if self._stored and name in self._stored.types and not self.replaces:
            with self.opened() as table:
                yield from (rows.to_series() for rows in table.scan([name]))


def _defined(facet: Facet) -> ColumnType | None:
    """The type in the source table's definition, where that says enough."""
    given = facet.type
    if not given or given.kind == "any" or given.dialect == "sqlite":
        return None
    return None if given.kind == "decimal" and not given.dtype else given


def _roomy(needed: ColumnType) -> ColumnType:
    """Later values may be larger than those seen."""
    if needed.is_decimal_within(DECIMAL_DIGITS):
        return replace(needed, size=DECIMAL_DIGITS - (needed.scale or 0))
    return INT if needed.kind == "int" else needed


def _number(text: str | None) -> int:
    return int(job_digest(text or ""), 16) >> 1
