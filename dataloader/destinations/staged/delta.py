"""A Delta Lake table in a folder or on S3.

The library's MERGE holds most of a table in memory. So an upsert replaces the range of keys that
it touches, with the old rows there and the new ones.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import polars as pl

from dataloader.destinations.options import DestinationOptions
from dataloader.destinations.staged.destination import StagedDestination
from dataloader.destinations.staged.stage import dtype_of
from dataloader.destinations.staged.table import Append, Change, ColumnarTable, Stored, as_arrow
from dataloader.destinations.tabular.modes import job_digest
from dataloader.errors import ConfigError, LoadError, needs_extra
from dataloader.files.access import FOR_DESTINATIONS, Access
from dataloader.files.locations import local_path, public_name, remote_path, split_url
from dataloader.frames.schema import ColumnType, signed, unnamed
from dataloader.options import secrets
from dataloader.sql import quoted
from dataloader.sql.type_names import first_holding, read_type_name

with needs_extra("delta", "A Delta Lake table"):
    import deltalake
    from deltalake.exceptions import TableNotFoundError

_INTEGERS = {"byte": pl.Int8, "short": pl.Int16, "integer": pl.Int32, "long": pl.Int64}
_TYPES = {
    **{name: ColumnType("int", bounds=signed(8 << at)) for at, name in enumerate(_INTEGERS)},
    "string": ColumnType("text"),
    "double": ColumnType("float"),
    "float": ColumnType("float", 32),
    "boolean": ColumnType("bool"),
    "binary": ColumnType("bytes"),
    "date": ColumnType("date"),
    "timestamp_ntz": ColumnType("datetime"),
    "timestamp": ColumnType("instant"),
}
_LISTED_KEYS = 1000
_FILE_BYTES = 32 << 20
_ROW_GROUP_BYTES = 8 << 20
_SESSION = {"datafusion.execution.target_partitions": 1}  # each would fill buffers of its own


class DeltaDestination(StagedDestination):
    arguments = (*StagedDestination.arguments, *FOR_DESTINATIONS)

    def __init__(self, options: DestinationOptions, data_folder: Path) -> None:
        super().__init__(options, data_folder)
        url = re.fullmatch(r"(?is)delta\+((file|s3)://.+)", options.destination or "")
        if not url:
            raise ConfigError(
                "--destination needs delta+file://FOLDER or delta+s3://BUCKET/FOLDER."
            )
        if not options.table:
            raise ConfigError(f"Name the table below {public_name(url[1])} with --table.")
        name = re.sub(r"[/\\\0]|^\.", "_", options.table)  # it must not lead out of the folder
        self._storage: dict[str, str] = {}
        if url[2].lower() == "file":
            self._name = os.path.join(os.path.abspath(local_path(url[1])), name)
            self._url = Path(self._name).as_uri()
            return
        bucket, path = split_url(url[1]).hostname, f"{remote_path(url[1]).rstrip('/')}/{name}"
        self._name, self._url = f"s3://{bucket}{path}", f"s3://{bucket}{quote(path)}"
        self._storage = _s3_options(url[1], Access.of_destination(options))

    @property
    def identity(self) -> str:
        return f"Delta table {self._name}"

    def as_created(self, wanted: ColumnType) -> ColumnType:
        if isinstance(dtype := wanted.dtype, pl.Decimal):
            return _read_type(f"decimal({dtype.precision},{dtype.scale})")
        otherwise = "decimal(20,0)" if wanted.kind == "int" else "string"
        return _read_type(first_holding(_TYPES, wanted) or otherwise)

    @contextmanager
    def opened(self, *, writes: bool = False) -> Iterator[ColumnarTable]:
        try:
            yield _Table(self._url, self._storage, self._load.job)
        except LoadError:
            raise
        except Exception as error:  # the library raises a plain Exception for a failed stream
            cause = " ".join(
                re.sub(r"\x1b\[\d+m|↳", "", str(error)).partition("Preview of")[0].split()
            )
            message = f"Cannot {'write' if writes else 'read'} {self.identity}: {cause}"
            raise LoadError(secrets.redact(message)) from error


class _Table(ColumnarTable):
    def __init__(self, url: str, storage: dict[str, str], job: str) -> None:
        self._url, self._storage = url, storage
        self._apps = [f"dataloader_v1_{job_digest(job)}_{name}" for name in Append._fields]
        self._describe()

    def count(self) -> int:
        query = deltalake.QueryBuilder().register("t", self._table)
        return int(pl.DataFrame(query.execute("SELECT count(*) FROM t").read_all()).item())

    def scan(self, names: Sequence[str], among: pl.Series | None = None) -> Iterator[pl.DataFrame]:
        return self._read(names, None if among is None else _covering([among]))

    def last_append(self) -> Append | None:
        found = [one for one in map(self._table.transaction_version, self._apps) if one is not None]
        return Append(*found) if len(found) == len(self._apps) else None

    def apply(self, change: Change) -> None:
        stage, old = change.stage, self.stored.types if self.stored and not change.is_anew else {}
        rows, how = self._plan(change)
        schema = self._table.schema().to_arrow() if old else None
        dtypes = pl.Schema(schema)
        for name, new in stage.types.items():
            if old.get(name) != new:
                dtypes[name] = _INTEGERS.get(new.native) or dtype_of(new)
        numbers = zip(self._apps, change.append or (), strict=False)
        deltalake.write_deltalake(
            self._table if self.stored else self._url,
            as_arrow(dtypes, (part.cast(dtypes) for part in rows), like=schema),
            storage_options=self._storage,
            target_file_size=_FILE_BYTES,
            writer_properties=deltalake.WriterProperties(
                compression="SNAPPY", max_row_group_bytes=_ROW_GROUP_BYTES
            ),
            commit_properties=deltalake.CommitProperties(
                # Another writer's commit in the meantime may have brought the same keys.
                max_commit_retries=0 if stage.key else None,
                app_transactions=[deltalake.Transaction(*each) for each in numbers],
            ),
            session_config=_SESSION,
            **how,
        )
        self._describe()

    def _plan(self, change: Change) -> tuple[Iterator[pl.DataFrame], dict[str, Any]]:
        """The rows to write, and how they enter the table."""
        stage = change.stage
        if not self.stored:
            return stage.rows(()), {"mode": "error", "description": change.marker}
        old, replaces = self.stored.types, change.mode == "replace"
        if change.is_anew or any(stage.types[name] != one for name, one in old.items()):
            kept = () if replaces else self._read(list(old), None)
            return stage.rows(kept), {"mode": "overwrite", "schema_mode": "overwrite"}
        how = {"mode": "overwrite", "schema_mode": None if stage.types == old else "merge"}
        if change.mode == "upsert" and len(stage) and set(stage.key) <= set(old):
            touched = _covering(keys.to_series() for keys in stage.key_frames())
            met, total = stage.overlap(self._read(stage.key, touched))
            if met:
                keeps_nothing = met == total and stage.sets_every_column
                kept = () if keeps_nothing else self._read(list(old), touched)
                return stage.rows(kept), how | {"predicate": touched}
        return stage.rows(()), how if replaces else how | {"mode": "append"}

    def _describe(self) -> None:
        self.stored = None
        with suppress(TableNotFoundError):
            self._table = deltalake.DeltaTable(self._url, storage_options=self._storage)
            types = {
                one.name: replace(_read_type(one.type.type), nullable=one.nullable)
                for one in self._table.schema().fields
            }
            about = self._table.metadata()
            for name in about.partition_columns:
                if types[name].kind == "text":  # an empty one would be read as null
                    types[name] = replace(types[name], unlike="^$", native="non-empty string")
            self.stored = Stored(types, about.description or "", str(about.id))

    def _read(self, names: Sequence[str], predicate: str | None) -> Iterator[pl.DataFrame]:
        for batch in self._table.scan(list(names), predicate, _SESSION):
            if batch.num_rows:
                yield pl.DataFrame(batch)


def _read_type(name: str) -> ColumnType:
    found = read_type_name(name) if name.startswith("decimal") else _TYPES.get(name)
    return replace(found or ColumnType("any"), native=name)


def _covering(columns: Iterable[pl.Series]) -> str | None:
    """A condition that holds for at least these values of one column. None is every row."""
    values, is_range, name = None, False, ""
    for column in columns:
        if not (column.dtype.is_integer() or column.dtype in (pl.String, pl.Date)):
            return None
        name, column = quoted(column.name), unnamed(column)
        values = column if values is None else pl.concat([values, column])
        if is_range := is_range or len(values) > _LISTED_KEYS:
            values = pl.Series([values.min(), values.max()], dtype=values.dtype)
    if values is None or values.is_empty():
        return None
    listed = [
        str(one) if isinstance(one, int) else "'" + str(one).replace("'", "''") + "'"
        for one in values
    ]
    if is_range:
        return f"{name} >= {listed[0]} AND {name} <= {listed[1]}"
    return f"{name} IN ({', '.join(listed)})"


def _s3_options(url: str, access: Access) -> dict[str, str]:
    """What is not given here, the library finds where AWS's own tools do."""
    parts = split_url(url)
    password = unquote(parts.password or "") or access.source_password
    secrets.remember(password)
    endpoint = access.s3_endpoint or os.environ.get("AWS_ENDPOINT_URL_S3")
    endpoint = endpoint or os.environ.get("AWS_ENDPOINT_URL")
    given = {
        "AWS_ACCESS_KEY_ID": unquote(parts.username or "") or access.source_user,
        "AWS_SECRET_ACCESS_KEY": password,
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ALLOW_HTTP": "true" if endpoint and endpoint.startswith("http://") else None,
    }
    return {name: value for name, value in given.items() if value}
