"""Parquet files."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING
from urllib.parse import unquote

from dataloader.errors import LoadError
from dataloader.files import DataFile, FileSource
from dataloader.files.formats import EXTENSIONS

if TYPE_CHECKING:
    import polars as pl
    from arro3.core import Array, ChunkedArray, Field, RecordBatch, Table

    from dataloader.frames import Chunk

_SAMPLE_ROWS = 200
_MOST_ROWS = 20_000
_CHUNK_BYTES = 3 << 20
_PARTITION = re.compile(r"(?:^|/)([^/=]+)=([^/]*)(?=/)")
_NO_PARTITION_VALUE = "__HIVE_DEFAULT_PARTITION__"
# Years 1 to 9999 in nanoseconds overflow 64 bits by this many turns, each with its own remainder.
_TURNS_BY_REMAINDER = {-turns * 2**64 % 1000: turns for turns in range(-4, 15)}


class ParquetSource(FileSource):
    """Columns keep their types. A struct's fields get dotted names, as in JSON."""

    extensions = EXTENSIONS["parquet"]

    def readFile(self, file: DataFile) -> Iterator[Chunk]:
        from dataloader.frames import Chunk

        path, number = file.local_path(), 1
        partitions = _partitions(f"{file.origin.partition('?')[0]}/{file.member}".rstrip("/"))
        try:
            for batch, is_from_spark in _batches(path):
                frame = _to_frame(batch, is_from_spark, partitions)
                yield Chunk(frame, numbering=number, has_nulls=True)
                number += frame.height
        except BaseException as error:
            # arro3 raises the base class, or a panic whose class cannot be imported.
            if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
                raise
            cause = str(error).partition("\n")[0]
            raise LoadError(
                f"{file.label} is truncated, damaged or not Parquet ({cause}). "
                "Get a complete copy, then run again."
            ) from error


def _batches(path: str) -> Iterator[tuple[RecordBatch | Table, bool]]:
    # arro3 reads a page at a time, where polars holds a whole row group of any size.
    import polars as pl
    from arro3.io import read_parquet

    with open(path, "rb") as stream:  # also checks the footer, on which arro3 would panic
        is_from_spark = any("org.apache.spark." in key for key in pl.read_parquet_metadata(stream))
    reader = read_parquet(path, batch_size=_SAMPLE_ROWS)
    sample = next(reader, None)
    if sample is None:
        yield read_parquet(path).read_all(), is_from_spark
        return
    rows = min(_CHUNK_BYTES * sample.num_rows // max(sample.nbytes, 1) + 1, _MOST_ROWS)
    for batch in read_parquet(path, batch_size=rows):
        yield batch, is_from_spark


def _partitions(path: str) -> dict[str, str | None]:
    """The columns that folders such as `year=2024` stand for."""
    return {
        unquote(name): None if value == _NO_PARTITION_VALUE else unquote(value)
        for name, value in _PARTITION.findall(path)
    }


def _to_frame(
    batch: RecordBatch | Table, is_from_spark: bool, partitions: dict[str, str | None]
) -> pl.DataFrame:
    import polars as pl

    from dataloader.files.json_records import flat_columns
    from dataloader.frames import distinct_names

    fields = map(batch.schema.field, range(batch.num_columns))
    columns = [
        _plain(flat.alias(""), is_from_spark).alias(flat.name)
        for index, field in enumerate(fields)
        for flat in flat_columns(_to_series(field, batch.column(index)).alias(field.name))
    ]
    for name in [name for name in partitions if name not in batch.column_names]:
        columns.append(pl.Series(name, [partitions[name]] * batch.num_rows, pl.String))
    names = distinct_names(column.name for column in columns)
    return pl.DataFrame([column.alias(name) for column, name in zip(columns, names, strict=True)])


def _to_series(field: Field, values: Array | ChunkedArray) -> pl.Series:
    """Convert the types that polars does not have."""
    import polars as pl
    from arro3.core import DataType

    if DataType.is_decimal256(field.type):
        return pl.Series(values.cast(DataType.string()))
    if (unit := field.type.time_unit) and (field.type.tz or "").startswith(("+", "-")):
        return pl.Series(values.cast(DataType.timestamp(unit, tz="UTC")))
    if field.metadata.get(b"ARROW:extension:name") == b"arrow.uuid":
        digits = pl.Series(values).alias("").bin.encode("hex")
        return digits.str.replace("(.{8})(.{4})(.{4})(.{4})", "${1}-${2}-${3}-${4}-")
    return pl.Series(values)


def _plain(column: pl.Series, is_from_spark: bool) -> pl.Series:
    import polars as pl

    if isinstance(column.dtype, pl.BaseExtension):
        return column.ext.storage()
    if isinstance(column.dtype, pl.Categorical | pl.Enum):
        return column.cast(pl.String)
    if is_from_spark and column.dtype == pl.Datetime("ns"):
        # Spark's INT96 times are whole microseconds, which is how 9999-12-31 is told from 1816.
        wrapped = column.to_physical()
        turns = (wrapped % 1000).replace_strict(_TURNS_BY_REMAINDER, return_dtype=pl.Int128)
        nanoseconds = wrapped.cast(pl.Int128) + turns * pl.Series([2**64], dtype=pl.Int128)
        return (
            (nanoseconds // pl.Series([1000], dtype=pl.Int128))
            .cast(pl.Int64)
            .cast(pl.Datetime("us"))
        )
    return column
