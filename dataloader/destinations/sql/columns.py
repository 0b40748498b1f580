"""Keeps a table's columns in step with the rows that a load brings, and fits the rows to them."""

from __future__ import annotations

import logging
import re
import shlex
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import count

import polars as pl
import sqlalchemy as sa

from dataloader.destinations.base import Load
from dataloader.destinations.sql import markers
from dataloader.destinations.sql.copying import Alterations, CopiedTypes, attempt
from dataloader.destinations.tabular.fitting import fit, lookalikes, misfits, row_sizes, without_nan
from dataloader.destinations.tabular.matching import (
    columns_named,
    emptied,
    key_columns,
    key_may_become,
    stored_name,
    warn_of_text,
)
from dataloader.destinations.tabular.refusals import Refusals
from dataloader.destinations.tabular.spelling import key_forms
from dataloader.errors import ConfigError
from dataloader.frames import MIXED
from dataloader.frames.schema import (
    TEXT,
    ColumnType,
    declared_type,
    digits_of,
    join,
    kinds_in,
    type_of,
)
from dataloader.frames.series import where
from dataloader.mapping.records import Facet
from dataloader.mapping.series import of_kind
from dataloader.sql.table import SqlTable, TableInfo

log = logging.getLogger(__name__)

_WITHOUT_NUL = ("decimal", "uuid")


class TargetColumns:
    """`before_change` is called ahead of every statement that changes the columns."""

    def __init__(self, table: SqlTable, load: Load, before_change: Callable[[], None]) -> None:
        self._table, self._marker, self._zone = table, markers.new_marker(load.job), load.timezone
        self._earlier = load.earlier_columns
        self._is_replay = load.extent == "replay"
        self._before_change = before_change
        self._read_type = cache(table.read_type)
        self.description = table.describe()
        self.ours = self.description is not None and markers.is_made_by(load.job, self.description)
        self.is_copy = self.ours and markers.is_copy(self._stored)
        self._copied, self._note = CopiedTypes(table), load.note
        self._changed: list[Facet] = []
        self.key: list[str] = []
        self._facets: dict[str, Facet] = {}
        """The load's columns. These and the key go by the names that the table has for them."""
        self._had_values: set[str] = set()
        self._fixed: set[str] = set()
        self.postponed: dict[str, str] | None = None
        """The types that columns get after a replace, where retyping would commit it early."""

    def expect(self, facets: Sequence[Facet], key: Sequence[str]) -> None:
        """Take note of the columns, or refuse their names. Changes nothing."""
        brought = dict.fromkeys(facet.name for facet in facets)
        existing = self.description.columns if self.description else {}
        folded = self._table.folded
        taken = {folded(name): name for name in existing}
        names = {}
        for given in brought:
            name = self._numbered_before(given, brought) or stored_name(given, brought, existing)
            name = name if name in existing else self._table.reflected(name)
            if name not in existing and folded(name) in taken:
                name = self._numbered(name, taken[folded(name)], {*taken, *map(folded, brought)})
            if name not in existing and (fault := self._table.name_fault(name)):
                raise ConfigError(
                    f"The column name {name!r} {fault}. Give it another name with --rename-columns."
                )
            names[given] = taken[folded(name)] = name
        if computed := [
            given for given, name in names.items() if name in existing and existing[name].computed
        ]:
            raise ConfigError(
                f"{self._table.sql} computes {', '.join(computed)} itself, and takes no value "
                f"there. Add --drop-columns {shlex.join(computed)}."
            )
        self._facets = {names[facet.name]: facet for facet in facets}
        self.key = [names.get(name, name) for name in key]

    def follow(
        self, changed: Sequence[Facet], dropped: Collection[str], free_key: Callable[[], None]
    ) -> None:
        """After `expect`, and outside a transaction: ready a copy for its source's definition."""
        table = self._table
        if not self.description and any(facet.type for facet in self._facets.values()):
            self.is_copy, self._marker = True, self._marker + markers.COPY
        if not self.is_copy:
            return
        for failure in self._copied.prepare(list(self._facets.values())):
            self._note(failure)
        if not self.description:
            return
        names = {facet.name for facet in changed if facet.type}
        self._changed = [replace(f, name=n) for n, f in self._facets.items() if f.name in names]
        if self._changed or dropped:
            self._alterations.before_rows(self._changed, dropped, self.incarnation or "", free_key)
            self.description = table.describe()
        for name in self.lacking:
            attempt(table, partial(table.require, name, self._stored.columns[name], False))
            self.description = table.describe()

    def finish_following(self) -> None:
        """Call once the rows are committed."""
        if self._changed:
            self._alterations.after_rows(self._changed)

    @property
    def _alterations(self) -> Alterations:
        return Alterations(self._table, self._copied, self.key, self._note)

    def empty_earlier(self) -> None:
        """After `expect`, for an upsert: write NULL where the job no longer brings a column."""
        existing = self.description.columns if self.description else {}
        may_empty = [name for name, each in existing.items() if each.nullable and not each.computed]
        self._facets |= emptied(self._earlier, self._facets, may_empty)

    def _numbered_before(self, name: str, brought: Collection[str]) -> str | None:
        """The column that `_numbered` made for this spelling in an earlier run."""
        existing = self._stored.columns if self.ours and self.description else {}
        if name in existing or self._table.folded(name) not in map(self._table.folded, existing):
            return None
        numbered = (one for one in existing if re.fullmatch(rf"{re.escape(name)}_\d+", one))
        return next((one for one in numbered if one not in brought), None)

    def _numbered(self, name: str, other: str, taken: Collection[str]) -> str:
        """A name for a column that this database cannot tell from the `other`."""
        clash = f"The column name {name!r} differs from {other!r} only in letter case"
        if self.description and not self.ours:
            raise ConfigError(f"{clash}. Give it another name with --rename-columns.")
        candidates = (f"{name}_{number}" for number in count(2))
        free = next(one for one in candidates if self._table.folded(one) not in taken)
        if free not in self._facets:
            hint = f"To fill one column from both, give --rename-columns {name}={other}"
            log.warning("%s, so it is stored as %r. %s", clash, free, hint)
        return free

    def require_unique_key(self) -> None:
        if self.key_is_unique:
            return
        if not (self.ours and set(self.key) <= set(self._stored.columns)):
            listed = self._table.listed(self.key)
            known = " or ".join(" ".join(sorted(key)) for key in self._stored.unique if key)
            raise ConfigError(
                f"An upsert needs a primary key or unique index on {listed}, and "
                f"{self._table.sql} has none. {f'Use --key {known}, or' if known else 'To'} add "
                f"one: CREATE UNIQUE INDEX NAME ON {self._table.sql} ({listed})"
            )
        self._table.add_unique_key(self._marker, self.key)
        self.description = self._table.describe()

    def keys(self, ids: Sequence[str]) -> pl.DataFrame:
        """The key that each id stands for, with a null where no row can have it."""
        types = self.types(self.key)
        wanted = zip(self.key, key_columns(ids, types), types, strict=True)
        return pl.DataFrame({name: fit(part, type_, self._zone) for name, part, type_ in wanted})

    def id_forms(self, ids: pl.Series) -> pl.Series | None:
        if not (self.key and self.description):
            return None
        # The job's own text columns tell any two texts apart.
        types = self.types(self.key)
        if self.ours and all(type_.kind == "text" for type_ in types):
            return None
        return key_forms(ids, types, self._zone, folds_text=not self.ours)

    @property
    def incarnation(self) -> str | None:
        if self.description:
            return markers.incarnation_of(self.description)
        return self._marker if self.has_columns else None

    @property
    def has_columns(self) -> bool:
        return bool(self._facets)

    @property
    def lacking(self) -> list[str]:
        """The columns that a new row needs, and the load does not bring."""
        return [
            name
            for name, stored in self._stored.columns.items()
            if not (name in self._facets or stored.nullable or stored.has_default)
        ]

    @property
    def key_is_unique(self) -> bool:
        return bool(self.key) and (not self.description or set(self.key) in self.description.unique)

    def types(self, names: Sequence[str]) -> list[ColumnType]:
        by_values = self.ours and not self.is_copy
        return [self._read_type(self._declared(name), by_values) for name in names]

    def conform(self, cells: pl.DataFrame) -> tuple[pl.DataFrame, Refusals]:
        """Change the table as these rows need; return them as it holds them, by its names."""
        brought = columns_named(cells, (facet.name for facet in self._facets.values()))
        columns = dict(zip(self._facets, brought, strict=True))
        if not self._table.holds_nan:
            columns = {name: without_nan(column) for name, column in columns.items()}
        self._add(columns)
        refusals = Refusals()
        if not cells.height:
            return cells, refusals
        rows = pl.DataFrame([self._fit(*each, refusals) for each in columns.items()])
        if not self._table.holds_nul:
            kinds = zip(rows, self.types(rows.columns), strict=True)
            refusals.add_nul_characters(one for one, to in kinds if to.kind not in _WITHOUT_NUL)
        if not (self.key_is_unique or self._stored.has_triggers):  # else the database decides
            for name in self.lacking:
                refusals.add(range(cells.height), "the table needs this column", name)
        # Escaping can double a value, so the larger rows are measured as they would be sent.
        if (most := self._table.packet_bytes) and len(large := where(row_sizes(rows) > most // 3)):
            large = large.filter(self._table.oversized(rows[large], self.types(rows.columns)))
            refusals.add(large, f"the row is over the server's max_allowed_packet, {most:,} bytes")
        return rows, refusals

    def retype_postponed(self) -> None:
        """Call once the old rows are gone. The new ones are spelled as these types read them."""
        for name, declared in (self.postponed or {}).items():
            try:
                self._table.retype(name, self._stored.columns[name], declared)
            except sa.exc.DBAPIError:  # as for a foreign key; the rows are in by now
                warn_of_text(self._facets[name], "drop the table")

    def _declared(self, name: str) -> str:
        return (self.postponed or {}).get(name) or self._stored.columns[name].declared

    @property
    def _stored(self) -> TableInfo:
        assert self.description
        return self.description

    def _type_name(self, name: str, wanted: ColumnType) -> str:
        return self._table.type_name(wanted, len(self.key) if name in self.key else 0)

    def _as_created(self, name: str, wanted: ColumnType) -> ColumnType:
        return self._read_type(self._type_name(name, wanted), True)

    def _add(self, columns: dict[str, pl.Series]) -> None:
        missing = {
            name: self._new_type(name, cells, as_defined=self.is_copy)
            for name, cells in columns.items()
            if not self.description or name not in self.description.columns
        }
        if not missing:
            return
        self._before_change()
        if self.description is None:
            if "." in self._table.name.strip(".") and not self._table.schema:
                log.warning(
                    "There is no schema %r, so the new table's name is %s, with the dot.",
                    self._table.name.partition(".")[0],
                    self._table.sql,
                )
            self._create(missing, columns)
            self.ours = True
        else:
            for name, declared in missing.items():
                log.info("Adding the column %r as %s.", name, declared)
                self._table.add_column(name, declared)
        self.description = self._table.describe()

    def _new_type(self, name: str, cells: pl.Series, *, as_defined: bool) -> str:
        facet = self._facets[name] if as_defined else replace(self._facets[name], type=None)
        return self._copied.name(facet, cells, len(self.key) * (name in self.key))

    def _create(self, declared: dict[str, str], columns: dict[str, pl.Series]) -> None:
        for name, facet in self._facets.items():
            if facet.type and not facet.type.nullable and name not in self.key:
                declared[name] += " NOT NULL"
        try:
            self._table.create(declared, self.key, self._marker)
        except sa.exc.DBAPIError:  # as where MySQL finds a row or a key too wide in utf8mb4
            if self._table.alters_in_transaction or not self.is_copy:
                raise
            plain = {
                name: self._new_type(name, columns[name], as_defined=False) for name in columns
            }
            self._table.create(plain, self.key, self._marker)
            self._note(f"{self._table.sql} cannot have its source's types, so it has wider ones.")

    def _is_defined(self, name: str) -> bool:
        """Whether the column's type comes from the source's definition."""
        return self.is_copy and not self._copied.goes_by_values(self._facets[name])

    def _fit(self, name: str, column: pl.Series, refusals: Refusals) -> pl.Series:
        is_defined, stored = self._is_defined(name), self._stored.columns[name]
        if self.is_copy and column.has_nulls() and not (stored.nullable or name in self.key):
            log.warning(
                "The column %r of %s may now be NULL, as in some rows.", name, self._table.sql
            )
            self._before_change()
            self._table.require(name, stored, False)
            self.description = self._table.describe()
        if self._keeps_other_kinds(name, column):
            return column.alias(name)
        if not is_defined and self._may_retype(name):
            self._settle(name, column)
        (current,) = self.types([name])
        fitted = fit(column, current, self._zone)
        unsafe = partial(lookalikes, column, is_replay=self._is_replay)
        is_unfit = misfits(column, fitted) or (self.ours and not is_defined and unsafe(current))
        if is_unfit and self._may_retype(name):
            self._widen(name, current, column)
            (current,) = self.types([name])
            fitted = fit(column, current, self._zone)
        refusals.add_misfits(column, fitted, current, self._declared(name))
        if is_unfit and name in self.key and self.ours and not is_defined:
            refusals.add_lookalikes(column, unsafe(current), self._declared(name))
        if not self._stored.columns[name].nullable or name in self.key:
            refusals.add_empty(fitted)
        return fitted.alias(name)

    def _keeps_other_kinds(self, name: str, column: pl.Series) -> bool:
        """A SQLite column holds any value, so its exact copy takes those of the wrong kind too."""
        facet = self._facets[name]
        if not (self.is_copy and facet.type and facet.type.dialect == "sqlite"):
            return False
        is_same = self._copied.is_exact(facet) and self._declared(name) == facet.type.native
        return is_same and bool(kinds_in(column) - {facet.type.kind})

    def _may_retype(self, name: str) -> bool:
        """Whether the job made the table, and nobody has given the column another type since."""
        if not (self.ours and self._table.retypes) or name in self._fixed:
            return False
        (current,) = self.types([name])
        return self._is_defined(name) or self._as_created(name, current) == current

    def _settle(self, name: str, column: pl.Series) -> None:
        """Let a text column that holds nothing take the type of its first values."""
        if name in self._had_values or column.null_count() == len(column):
            return
        self._had_values.add(name)
        (current,) = self.types([name])
        wanted = type_of(column) or TEXT
        if current.kind == "text" and self._as_created(name, wanted) != current:
            self._before_change()
            facet = self._facets[name]
            if not self._table.has_values(name):
                self._retype(name, wanted)
            elif (
                declared_type(facet.data_type) != TEXT
                and self._as_created(name, wanted).kind != "text"
            ):
                if self.postponed is None:
                    warn_of_text(facet, "drop the table")
                else:
                    self.postponed[name] = self._type_name(name, wanted)

    def _widen(self, name: str, current: ColumnType, column: pl.Series) -> None:
        brought = type_of(column) or TEXT
        if current.kind == "decimal" and brought.kind == "float":
            brought = digits_of(column)
        held = current
        if current.kind == "int" and name not in (self.postponed or ()):
            self._before_change()
            held = replace(current, bounds=self._table.extremes(name))
        created = self._as_created(name, wanted := join(held, brought))
        is_short_text = self._is_defined(name) and current.kind == "text" and current.size
        if name in self.key and not (is_short_text or key_may_become(current, created)):
            return
        if created != current:
            self._before_change()
            if self._retype(name, wanted):
                declared = self._declared(name)
                if wanted.kind == "text" and name not in (self.postponed or ()):
                    self._table.spell_as_text(name, self._kind_brought(name, current, column))
                log.warning("Widened the column %r of %s to %s.", name, self._table.sql, declared)

    def _kind_brought(self, name: str, current: ColumnType, column: pl.Series) -> str:
        """A column of floats may hold integers, and one of times without a zone instants."""
        if current.kind == "float" and "int" in kinds_in(column):
            return "int"
        given = self._facets[name].type
        if column.dtype == MIXED:
            given = given or type_of(column.filter(of_kind(column, "datetime")))
        is_instant = current.kind == "datetime" and given and given.kind == "instant"
        return "instant" if is_instant else current.kind

    def _retype(self, name: str, wanted: ColumnType) -> bool:
        if self.postponed and name in self.postponed:
            self.postponed[name] = self._type_name(name, wanted)
            return True
        if self._table.retype(name, self._stored.columns[name], self._type_name(name, wanted)):
            self.description = self._table.describe()
            return True
        self._fixed.add(name)
        return False
