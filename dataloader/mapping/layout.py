"""Which source columns are delivered, by which rule, and under which names."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import lru_cache

import polars as pl

from dataloader.errors import ConfigError
from dataloader.frames import find_column, match_column, to_column, to_values
from dataloader.frames.names import path_within
from dataloader.frames.schema import ColumnType, Schema
from dataloader.frames.series import is_empty
from dataloader.mapping.facets_file import Rule
from dataloader.mapping.ids import id_texts
from dataloader.mapping.options import MappingOptions
from dataloader.mapping.records import Facet, Shape
from dataloader.mapping.series import texts_of
from dataloader.mapping.typing.column_reader import ColumnReader

# Items know fewer types than tables do.
_ITEM_TYPES = {"date": "datetime", "bool": "string"}


@dataclass(frozen=True)
class MappedColumn:
    source: str
    reader: ColumnReader
    name: str | None
    """None for a column that is not delivered as a facet or a column."""
    is_dropped: bool


@lru_cache(maxsize=1 << 16)
def lower_snake(name: str) -> str:
    name = unicodedata.normalize("NFC", name)
    words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", "_", name).lower()
    kept = (c if c.isalnum() or unicodedata.category(c)[0] == "M" else " " for c in words)
    return "_".join("".join(kept).split()) or "column"


class Layout:
    """The rule and delivered name of each source column. It grows as chunks bring new columns."""

    def __init__(self, options: MappingOptions, rules: Sequence[Rule], shape: Shape) -> None:
        self.columns: dict[str, MappedColumn] = {}
        self.facets: list[Facet] = []
        self.types: Schema = {}
        """By source column, the type that a table's definition gives it."""
        self._options = options
        self._shape = shape
        self._readers = {rule.column: ColumnReader(rule, options, shape) for rule in rules}
        self._plain = ColumnReader(Rule(), options, shape)
        self._renames = _renames(options.rename_columns)
        self._keep = list(options.keep_columns)
        self._drop = list(options.drop_columns)
        self._hash = list(options.hash_columns)
        self._schema: list[str] = []
        self._named: dict[str, None] = {}
        self._key: Collection[str] = ()
        self._unlisted: Collection[str] | None = None
        self._taken: dict[str, MappedColumn] = {}
        self._aliases: dict[str, str] = {}
        """Source columns that fill the same column of a table as another, and count as that one."""

    def find(self, name: str, asker: str) -> str:
        """The source column that a setting names. A source may not know its columns ahead."""
        column = find_column(name, self._schema, asker) if self._schema else name
        self._named[column] = None
        return self._aliases.get(column, column)

    def with_aliases(self, sources: Sequence[str]) -> list[str]:
        """These source columns, and the others that fill the same columns of a table."""
        aliases = (alias for alias, main in self._aliases.items() if main in sources)
        return [*sources, *(alias for alias in aliases if alias in self._schema)]

    def find_key(self, name: str, asker: str) -> str:
        """A table's key may go by its delivered name too, as the table's messages spell it."""
        if self._shape == "rows" and match_column(name, self._schema) is None:
            named = [source for source in self._schema if self._new_name(source, source) == name]
            named = list({self._aliases.get(source, source) for source in named})
            name = named[0] if len(named) == 1 else name
        return self.find(name, asker)

    def check(self, schema: Sequence[str]) -> None:
        """Refuse settings that name a column which the source lacks."""
        self._schema = list(schema)
        readers: dict[str, ColumnReader] = {}
        for name, reader in self._readers.items():
            column = self._find_or_pattern(name, reader.rule.where)
            if column in readers:
                raise ConfigError(f"{reader.rule.where}: '{column}' has two entries. Keep one.")
            readers[column] = reader
        self._readers = readers
        self._renames = {
            self.find(old, "--rename-columns"): new for old, new in self._renames.items()
        }
        self._keep = self._find_all(self._keep, "--keep-columns")
        self._drop = self._find_all(self._drop, "--drop-columns")
        self._hash = self._find_all(self._hash, "--hash-columns")
        if self._shape == "rows":
            self._find_aliases()

    def lay_out(self, key: Collection[str], unlisted: Collection[str] | None) -> None:
        """`unlisted` is None to deliver only listed columns, else the others to leave out."""
        self._key = key
        self._unlisted = unlisted
        known = self._schema or list(self._named)
        chosen = [name for wanted in self._keep for name in known if self._fits(name, [wanted])]
        listed = [name for name in self._readers if name in known and self._shape == "items"]
        self.add(dict.fromkeys([*chosen, *listed, *known]))

    def unified(self, frame: pl.DataFrame) -> pl.DataFrame:
        """The frame with each column under the one name that the settings know it by.

        Later files may spell a named column in another letter case, or use its alias.
        """
        names = frame.columns
        unknown = [name for name in names if name not in self.columns]
        if not unknown:
            return frame
        missing = [name for name in self._named if name not in names]
        respelled = {found: name for name in missing if (found := match_column(name, unknown))}
        if not respelled and self._aliases.keys().isdisjoint(unknown):
            return frame
        columns: dict[str, pl.Series] = {}
        for column in frame:
            name = respelled.get(column.name, column.name)
            name = self._aliases.get(name, name)
            if name in columns:
                column = _coalesced(columns[name], column, self._new_name(name, name))
            columns[name] = column
        return pl.DataFrame([column.alias(name) for name, column in columns.items()])

    def is_hashed(self, source: str) -> bool:
        return bool(self._hash) and self._fits(source, self._hash)

    def add(self, sources: Iterable[str]) -> None:
        mains = dict.fromkeys(self._aliases.get(source, source) for source in sources)
        new = [source for source in mains if source not in self.columns]
        wanted = {source: self._wanted_name(source) for source in new}
        # A name that was chosen, or is the source's own, comes before one that is derived.
        fixed = {name for source, name in wanted.items() if self._is_fixed(source, name)}
        for source, name in wanted.items():
            if name is not None and not self._is_fixed(source, name):
                name = self._numbered(name, fixed)
            column = self.columns[source] = MappedColumn(
                source,
                self.reader(source),
                name,
                self._fits(source, self._drop),
            )
            if self.is_hashed(source) and column.reader.rule.data_type not in (None, "string"):
                raise ConfigError(
                    f"{column.reader.rule.where}: '{source}' is in --hash-columns, so it is "
                    "text. Remove its data_type."
                )
            if name is not None:
                self._declare(column, name)

    def _find_aliases(self) -> None:
        """Columns that are given one name fill one column, as where a vendor has renamed it."""
        renamed = [name for name, reader in self._readers.items() if reader.rule.name]
        groups: dict[str, list[str]] = {}
        for source in dict.fromkeys([*self._renames, *renamed]):
            if source in self._named and self._is_imported(source):
                groups.setdefault(self._new_name(source, source), []).append(source)
        for name, sources in groups.items():
            is_kept = not self._keep or self._fits(name, self._keep)
            if is_kept and self._is_imported(name) and self._new_name(name, name) == name:
                sources += [name] * (name not in sources)
            main, *others = sorted(sources, key=lambda source: self._settings(source) == Rule())
            for other in others:
                if self._settings(other) not in (self._settings(main), Rule()):
                    raise ConfigError(
                        f"{self.reader(other).rule.where}: '{main}' and '{other}' both fill the "
                        f"column '{name}', so their entries must be the same."
                    )
                self._aliases[other] = main

    def _is_imported(self, source: str) -> bool:
        # Beside a list's own column, one such as `lines.count` is the parent's.
        is_apart = any(
            (path := path_within(source, field)) is not None
            and not (path and any(path_within(one, field) == "" for one in self._schema))
            for field in self._options.child_tables
        )
        return self.reader(source).rule.imported and not (
            is_apart or self._fits(source, self._drop)
        )

    def _settings(self, source: str) -> Rule:
        return replace(self.reader(source).rule, column="", where="", name=None)

    def _find_or_pattern(self, name: str, asker: str) -> str:
        if re.search(r"[*?]|\[.+]", name) and match_column(name, self._schema) is None:
            fits_some = any(_matches(column, name) for column in self._schema)
            if fits_some or re.search("[*?]", name):
                return name
        return self.find(name, asker)

    def _find_all(self, names: Sequence[str], asker: str) -> list[str]:
        found = [self._find_or_pattern(name, asker) for name in names]
        for name in found:
            if self._schema and not any(self._fits(column, [name]) for column in self._schema):
                find_column(name, self._schema, asker)
        return found

    def _fits(self, source: str, names: Iterable[str]) -> bool:
        """Whether the names or wildcards take in the column, under any of its aliases."""
        main = self._aliases.get(source, source)
        spellings = [main, *(alias for alias, its in self._aliases.items() if its == main)]
        return any(
            name == spelling or (name not in self._named and _matches(spelling, name))
            for name in names
            for spelling in spellings
        )

    def reader(self, source: str) -> ColumnReader:
        if source in self._readers:
            return self._readers[source]
        fitting = (reader for name, reader in self._readers.items() if self._fits(source, [name]))
        return next(fitting, self._plain)

    def _wanted_name(self, source: str) -> str | None:
        reader = self.reader(source)
        is_kept = self._fits(source, self._keep)
        is_key = self._shape == "rows" and source in self._key
        if not self._is_imported(source):
            if is_key:
                raise ConfigError(f"The column '{source}' is the key, so it cannot be left out.")
            return None
        if self._keep and not is_kept and not is_key:
            return None
        is_listed = is_kept or reader is not self._plain or source in self._renames
        if not is_listed and (self._unlisted is None or source in self._unlisted):
            return None
        # A facet keeps the file's spelling, so that a header in another case makes no new one.
        is_named = self._shape == "items" and source in self._readers
        return self._new_name(source, reader.rule.column if is_named else source)

    def _new_name(self, source: str, spelling: str) -> str:
        derived = lower_snake(spelling) if self._options.lower_snake else spelling
        return self._renames.get(source) or self.reader(source).rule.name or derived

    def _is_fixed(self, source: str, name: str | None) -> bool:
        if source in self._renames or self.reader(source).rule.name:
            return True
        return name == source and not (self._options.lower_snake and name in self._taken)

    def _numbered(self, name: str, reserved: Collection[str | None]) -> str:
        candidate, number = name, 1
        while candidate in self._taken or candidate in reserved:
            number += 1
            candidate = f"{name}_{number}"
        return candidate

    def _kept_type(self, column: MappedColumn) -> ColumnType | None:
        rule, source = column.reader.rule, column.source
        is_changed = rule.data_type or rule.delimiter or rule.default_value is not None
        is_mixed = source in self._aliases.values() or self.is_hashed(source)
        return None if is_changed or is_mixed or self._shape != "rows" else self.types.get(source)

    def _declare(self, column: MappedColumn, name: str) -> None:
        rule = column.reader.rule
        first = self._taken.setdefault(name, column)
        if first is column:
            data_type = rule.data_type
            if self._shape == "items":
                data_type = _ITEM_TYPES.get(data_type or "", data_type)
            self.facets.append(Facet(name, data_type, rule.settings, self._kept_type(column)))
            return
        # Several columns may fill one facet. Those that fill one column of a table are aliases.
        same_type = (first.reader.rule.data_type or "string") == (rule.data_type or "string")
        if self._shape == "rows" or not same_type:
            raise ConfigError(
                f"The columns '{first.source}' and '{column.source}' would both be named '{name}'"
                f"{'' if self._shape == 'rows' else ', with different types'}. Rename one."
            )


def _coalesced(first: pl.Series, second: pl.Series, name: str) -> pl.Series:
    """Each row's value from whichever column has one."""
    ours, theirs = first.alias(""), second.alias("")
    if (id_texts(ours) != id_texts(theirs)).any():
        raise ConfigError(
            f"The columns '{first.name}' and '{second.name}' would both be named '{name}', but a "
            "row has different values in them. Rename one, or leave it out with --drop-columns."
        )
    has_value = texts_of(ours).is_not_null()
    if is_empty(ours) or is_empty(theirs):
        return second if is_empty(ours) else first
    if ours.dtype == theirs.dtype and not ours.dtype.is_nested():
        return ours.zip_with(has_value, theirs).alias(first.name)
    rows = zip(has_value, to_values(ours), to_values(theirs), strict=True)
    return to_column(first.name, [one if is_given else other for is_given, one, other in rows])


def _matches(column: str, pattern: str) -> bool:
    return fnmatchcase(column.strip().casefold(), pattern.casefold())


def _renames(given: Sequence[str] | Mapping[str, str]) -> dict[str, str]:
    if isinstance(given, Mapping):
        pairs = [(str(old), "=", str(new)) for old, new in given.items()]
    else:
        pairs = [str(pair).rpartition("=") for pair in given]
    for pair in pairs:
        if not all(part.strip() for part in pair):
            raise ConfigError(f"--rename-columns takes OLD=NEW, not {''.join(pair)!r}.")
    return {old: new.strip() for old, _, new in pairs}
