"""Reads a Parquet file a page at a time, or a worker's share of its rows."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING
from urllib.parse import unquote

from dataloader.errors import LoadError
from dataloader.files import DataFile, FileSource
from dataloader.files.locations import is_http
from dataloader.files.packing.names import EXTENSIONS

if TYPE_CHECKING:
    import polars as pl
    from arro3.core import Field, Schema, Table

    from dataloader.frames import Chunk

    from .decoder import Decoder
    from .footer import Footer

_PARTITION = re.compile(r"(?:^|/)([^/=]+)=([^/]*)(?=/)")
_NO_PARTITION_VALUE = "__HIVE_DEFAULT_PARTITION__"


class ParquetSource(FileSource):
    """Columns keep their types. A struct's fields get dotted names, as in JSON."""

    extensions = EXTENSIONS["parquet"]
    _idle_decoder: Decoder | None = None

    def disconnect(self) -> None:
        super().disconnect()
        if decoder := vars(self).pop("_idle_decoder", None):
            decoder.close()

    def readFile(self, file: DataFile) -> Iterator[Chunk]:
        from dataloader.frames import Chunk

        from .footer import Footer

        rows = self.partition and self.partition.rows
        number = rows.start + 1 if rows else 1
        folders = _folder_columns(file)
        stored = file.local_path()
        with _damage_reported(file.label), (footer := Footer(stored)).readable_path() as path:
            for columns in _slices(path, rows) if rows else self._batches(path, footer):
                frame = _to_frame(columns, footer, folders, number - 1)
                yield Chunk(frame, numbering=number, has_nulls=True)
                number += frame.height
            if not rows and number - 1 != footer.height:
                raise ValueError(f"it holds {number - 1:,} of its {footer.height:,} rows")

    def _batches(self, path: str, footer: Footer) -> Iterator[list[pl.Series]]:
        from .decoder import Decoder

        decoder, count = vars(self).pop("_idle_decoder", None) or Decoder(), 0
        try:
            for batch in decoder.batches(path):
                yield _to_series(batch, footer)
                count += batch.num_rows
        except BaseException as error:
            decoder.close()
            # DuckDB writes a NULL array with a level for each entry, which only polars accepts.
            if "reconstruct list" not in str(error) or footer.has_day_ends:
                raise
            for start, end in pairwise(accumulate(footer.group_heights, initial=0)):
                if end > count:
                    yield from _slices(path, range(max(start, count), end))
        else:
            self._idle_decoder = decoder

    def splitFile(self, path: str, pieces: int) -> list[range]:
        from arro3.io import read_parquet

        from .columns import held_type
        from .footer import Footer

        if not path.lower().endswith(tuple(self.extensions)):
            return []
        with _damage_reported(path):
            footer = Footer(path)
            if footer.is_from_spark or footer.needs_mending or footer.has_day_ends:
                return []
            if any(held_type(one).type != one.type for one in _fields(read_parquet(path).schema)):
                return []
        step = footer.height // pieces + 1
        return [
            range(footer.height)[start : start + step] for start in range(0, footer.height, step)
        ]


@contextmanager
def _damage_reported(label: str) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        # arro3 raises the base class, or a panic whose class cannot be imported.
        if isinstance(error, OSError) and error.errno:
            raise LoadError(f"Cannot read {label}: {error.strerror}.") from error
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
            raise
        cause = str(error).partition("\n")[0]
        raise LoadError(
            f"{label} is truncated, damaged or not Parquet ({cause}). "
            "Get a complete copy, then run again."
        ) from error


def _to_series(batch: Table, footer: Footer) -> list[pl.Series]:
    import polars as pl

    from .columns import held_type

    fields = (held_type(one, footer.has_day_ends) for one in _fields(batch.schema))
    return [
        pl.Series(values if field.type == values.type else values.cast(field)).alias(field.name)
        for field, values in zip(fields, batch.columns, strict=True)
    ]


def _slices(path: str, rows: range) -> Iterator[list[pl.Series]]:
    """Rows from the middle of a file, which only polars reads without decoding those before."""
    import polars as pl

    from .decoder import chunk_rows

    scan = pl.scan_parquet(path, glob=False, hive_partitioning=False)
    frame = scan.slice(rows.start, len(rows)).collect()
    for part in frame.iter_slices(chunk_rows(frame.height, int(frame.estimated_size()))):
        yield part.get_columns()


def _fields(schema: Schema) -> list[Field]:
    return list(map(schema.field, range(len(schema))))


def _folder_columns(file: DataFile) -> dict[str, str | None]:
    """The columns that folders such as `year=2024` stand for."""
    path = file.origin
    if is_http(path):
        path = re.sub("%3D([^/]*)", r"=\1", path.partition("?")[0], flags=re.IGNORECASE)
    path = f"{path}/{file.member}".rstrip("/")
    return {
        unquote(name): None if value == _NO_PARTITION_VALUE else unquote(value)
        for name, value in _PARTITION.findall(path)
    }


def _to_frame(
    stored: list[pl.Series], footer: Footer, folders: dict[str, str | None], offset: int
) -> pl.DataFrame:
    import polars as pl

    from dataloader.frames import distinct_names

    from .columns import plain_columns

    kinds = deque(footer.kinds)
    columns = [flat for one in stored for flat in plain_columns(one, kinds, footer.is_from_spark)]
    columns = footer.pandas.restored(columns, offset)
    for name, value in folders.items():
        if stored and all(column.name != name for column in stored):
            columns.append(pl.Series(name, [value] * len(stored[0]), pl.String))
    names = distinct_names(column.name for column in columns)
    return pl.DataFrame([column.alias(name) for column, name in zip(columns, names, strict=True)])
