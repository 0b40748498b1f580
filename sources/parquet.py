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

    from dataloader.frames import Chunk

_FIRST_ROWS = 1_000
_CHUNK_BYTES = 3 << 20
# Each read finds its place in the row group anew, so one read makes several chunks.
_CHUNKS_PER_READ = 2
_PARTITION = re.compile(r"(?:^|/)([^/=]+)=([^/]*)(?=/)")
_NO_PARTITION_VALUE = "__HIVE_DEFAULT_PARTITION__"


class ParquetSource(FileSource):
    """Columns keep their types. A struct's fields get dotted names, as in JSON."""

    extensions = EXTENSIONS["parquet"]

    def readFile(self, file: DataFile) -> Iterator[Chunk]:
        import polars as pl

        from dataloader.frames import Chunk

        number = 1
        try:
            for frame in _frames(file.local_path()):
                yield Chunk(_tidy(frame, file), numbering=number, has_nulls=True)
                number += frame.height
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
            raise LoadError(
                f"{file.label} is truncated, damaged or not Parquet "
                f"({str(error).partition(chr(10))[0]}). Get a complete copy, then run again."
            ) from error


def _frames(path: str) -> Iterator[pl.DataFrame]:
    import polars as pl

    # polars' own batches run ahead of a slow destination, and fill the memory.
    scan = pl.scan_parquet(path, glob=False, hive_partitioning=False)
    offset, wanted = 0, _FIRST_ROWS
    while True:
        frame = scan.slice(offset, wanted).collect()
        row_bytes = 16 * frame.width + int(frame.estimated_size()) // max(frame.height, 1)
        rows = max(_CHUNK_BYTES // max(row_bytes, 200), 1)
        yield from frame.iter_slices(rows) if frame.height or offset else [frame]
        if frame.height < wanted:
            return
        offset, wanted = offset + wanted, rows * _CHUNKS_PER_READ


def _tidy(frame: pl.DataFrame, file: DataFile) -> pl.DataFrame:
    """Flatten structs, and add the columns that folders such as `year=2024` stand for."""
    import polars as pl

    from dataloader.files.json_records import flat_columns
    from dataloader.frames import distinct_names

    columns = [
        flat.cast(pl.String) if isinstance(flat.dtype, pl.Categorical | pl.Enum) else flat
        for column in frame
        for flat in flat_columns(column)
    ]
    for name, value in _PARTITION.findall(f"{file.origin.partition('?')[0]}/{file.member}"[:-1]):
        if unquote(name) not in frame.columns:
            text = None if value == _NO_PARTITION_VALUE else unquote(value)
            columns.append(pl.Series(unquote(name), [text] * frame.height, pl.String))
    names = distinct_names(column.name for column in columns)
    return pl.DataFrame([column.alias(name) for column, name in zip(columns, names, strict=True)])
