"""A run's rows and deletes on disk, and what is left of them once the last of each key has won."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from enum import IntEnum

import polars as pl

from dataloader import frames
from dataloader.destinations.tabular.fitting import fit
from dataloader.destinations.tabular.spelling import comparable
from dataloader.frames.partitions import Partitions, bucket_of
from dataloader.frames.schema import ColumnType, unnamed
from dataloader.frames.series import nulls
from dataloader.mapping.ids import joined_ids


class _Step(IntEnum):
    OLD = 0
    WRITE = 1
    DELETE = 2


def dtype_of(type_: ColumnType) -> pl.DataType:
    """Durations and times of day travel as text, as do the kinds that polars lacks."""
    return (type_.kind not in ("time", "duration") and type_.dtype) or pl.String()


def typed(column: pl.Series, type_: ColumnType, zone: str) -> pl.Series:
    """The column as `dtype_of` the type, with null for each value that would not stay the same."""
    dtype = dtype_of(type_)
    if column.dtype == dtype and type_.kind == "decimal":
        return column
    fitted = unnamed(fit(column, type_, zone))
    return fitted.cast(dtype).alias(column.name)


class Stage:
    """Batches go in as `types` has their columns then, and come out as it has them at the end."""

    def __init__(self, types: dict[str, ColumnType], key: Sequence[str], zone: str) -> None:
        self.types, self.key, self._zone = types, key, zone
        self.retyped: set[str] = set()
        self.columns: list[str] = []
        """Those that the rows set. The table's others stay as they are."""
        self.count = 0
        self._rows: frames.Spool[pl.DataFrame] = frames.Spool()
        self._keys: frames.Spool[tuple[_Step, pl.DataFrame]] = frames.Spool()

    def __len__(self) -> int:
        return len(self._rows)

    def write(self, rows: pl.DataFrame) -> None:
        self._keys.append((_Step.WRITE, _only(rows, self.key)))
        self._rows.append(rows)
        self.count += rows.height

    def delete(self, keys: pl.DataFrame) -> None:
        self._keys.append((_Step.DELETE, keys))
        self._rows.append(pl.DataFrame())

    @property
    def sets_every_column(self) -> bool:
        return set(self.columns) == set(self.types)

    def values(self, name: str) -> Iterator[pl.Series]:
        return (rows.get_column(name) for rows in self._rows if name in rows)

    def key_frames(self, *, only_deleted: bool = False) -> Iterator[pl.DataFrame]:
        for step, keys in self._keys:
            if keys.height and (step == _Step.DELETE or not only_deleted):
                yield self._shaped(keys, self.key)

    def overlap(self, old: Iterable[pl.DataFrame]) -> tuple[int, int]:
        """How many of these keys the stage writes or deletes, and how many there are."""
        met = total = 0
        with closing(self._by_id(old, ())) as by_id:
            for part in by_id:
                met += int((_superseded(part)["step"] == int(_Step.OLD)).sum())
                total += int((part["step"] == int(_Step.OLD)).sum())
        return met, total

    def rows(self, old: Iterable[pl.DataFrame] | None = None) -> Iterator[pl.DataFrame]:
        """The last row of each key that is not deleted.

        Given the table's `old` rows, it yields what is to take their place, with every column.
        """
        names = self.columns if old is None else list(self.types)
        others = [name for name in names if name not in self.columns]
        with ExitStack() as stack:
            kept: frames.Spool[pl.DataFrame] = stack.enter_context(closing(frames.Spool()))
            for rows in old or ():
                kept.append(self._shaped(rows, names))
            dropped = stack.enter_context(closing(Partitions(pl.col("batch"))))
            carried = stack.enter_context(closing(Partitions(pl.col("batch"))))
            for part in stack.enter_context(closing(self._by_id(kept, others))):
                dropped.add(_superseded(part).select("batch", "row"))
                if others and len(kept):
                    carried.add(_carried(part))
            for number in range(len(kept) + len(self._rows)):
                is_old = number < len(kept)
                rows = kept[number] if is_old else self._rows[number - len(kept)]
                if (found := carried.get(number)) is not None:
                    places = pl.DataFrame(height=rows.height).with_row_index("row")
                    found = places.join(found, "row", "left", maintain_order="left")
                    rows = rows.hstack([found[f"c{at}"].alias(n) for at, n in enumerate(others)])
                if (found := dropped.get(number)) is not None:
                    rows = rows.filter(~pl.int_range(pl.len()).is_in(found["row"].implode()))
                if rows.height:
                    yield rows if is_old else self._shaped(rows, names)

    def close(self) -> None:
        self._rows.close()
        self._keys.close()

    def _by_id(self, old: Iterable[pl.DataFrame], others: Sequence[str]) -> Partitions:
        """Each row's id and place, with the `others` of an old row."""
        by_id = Partitions(bucket_of("id"))
        steps = (one for some in (((_Step.OLD, rows) for rows in old), self._keys) for one in some)
        for number, (step, rows) in enumerate(steps if self.key else ()):
            texts = [
                comparable(frames.to_text(unnamed(column)), self.types[column.name])
                for column in self._shaped(rows, self.key)
            ]
            cells = _only(rows, others) if step == _Step.OLD else ()
            columns = {"id": joined_ids(texts)} | {f"c{at}": one for at, one in enumerate(cells)}
            place = {"batch": pl.lit(number, pl.UInt32), "step": pl.lit(int(step), pl.UInt8)}
            by_id.add(pl.DataFrame(columns).with_row_index("row").with_columns(**place))
        return by_id

    def _shaped(self, rows: pl.DataFrame, names: Sequence[str]) -> pl.DataFrame:
        def shaped(name: str) -> pl.Series:
            if name not in rows:
                return nulls(rows.height, dtype_of(self.types[name])).alias(name)
            if name in self.retyped:
                return typed(rows.get_column(name), self.types[name], self._zone)
            return rows.get_column(name)

        return pl.DataFrame(list(map(shaped, names)))


def _only(rows: pl.DataFrame, names: Sequence[str]) -> pl.DataFrame:
    return pl.DataFrame(list(map(rows.get_column, names)))


def _ids(part: pl.DataFrame, is_wanted: Callable[[pl.Expr], pl.Expr]) -> pl.Expr:
    wanted = part.filter(is_wanted(pl.col("step")))["id"]
    return pl.col("id").is_in(wanted.implode()).fill_null(False)


def _superseded(part: pl.DataFrame) -> pl.DataFrame:
    """An old row stays unless the run names its key, also where the table has that key twice."""
    is_repeated = ~pl.col("id").is_last_distinct()
    repeated = part.filter(is_repeated)
    if repeated["step"].min() != _Step.OLD:
        return repeated
    return part.filter(is_repeated & _ids(part, lambda step: step != int(_Step.OLD)))


def _carried(part: pl.DataFrame) -> pl.DataFrame:
    """For each written row, the other columns of the old row that it updates."""
    is_deleted = _ids(part, lambda step: step == int(_Step.DELETE))
    old = part.filter(pl.col("step") == int(_Step.OLD), ~is_deleted).unique("id", keep="last")
    written = part.filter(pl.col("step") == int(_Step.WRITE)).select("id", "batch", "row")
    return written.join(old.drop("batch", "row", "step"), "id").drop("id")
