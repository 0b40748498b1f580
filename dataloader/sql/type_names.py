"""Column types by their names: the standard ones, and PostgreSQL's, which CKAN's are too."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache

import polars as pl

from dataloader.frames.schema import TEXT, ColumnType, signed, unnamed

_INTEGER_BITS = {"tinyint": 8, "smallint": 16, "mediumint": 24, "int": 32, "integer": 32}
_INTEGER_BITS |= {"bigint": 64}
_KINDS = {
    name: kind
    for kind, names in {
        "text": "varchar,nvarchar,varchar2,nvarchar2,char,nchar,character,character varying",
        "decimal": "numeric,decimal,number",
        "float": "float,double,double precision,real",
        "bool": "bool,boolean",
        "date": "date",
        "datetime": "datetime,datetime2,timestamp,timestamp without time zone",
        "instant": "timestamptz,timestamp with time zone,datetimeoffset",
        "time": "time,time without time zone",
        "uuid": "uuid,uniqueidentifier",
        "json": "json,jsonb",
        "bytes": "bytea,blob,tinyblob,mediumblob,longblob,binary,varbinary",
    }.items()
    for name in names.split(",")
}
_ARGUMENTS = re.compile(r" ?\(([^)]*)\)")
_POSTGRESQL_NAME_BYTES = 63
_POSTGRESQL_COLUMNS = ("tableoid", "xmin", "cmin", "xmax", "cmax", "ctid")
_POSTGRESQL_NAMES = {
    "int": "bigint",
    "decimal": "numeric",
    "float": "double precision",
    "bool": "boolean",
    "date": "date",
    "datetime": "timestamp",
    "instant": "timestamptz",
    "time": "time",
    "duration": "interval",
    "uuid": "uuid",
    "bytes": "bytea",
    "json": "jsonb",
}
_POSTGRESQL_ALIASES = {
    "int2": "smallint",
    "int4": "integer",
    "int8": "bigint",
    "float4": "real",
    "float8": "double precision",
    "money": "numeric(19,2)",
    "name": "varchar(63)",
    "oid": "integer unsigned",
}


def split_type_name(declared: str) -> tuple[str, list[int]]:
    """`DECIMAL(10,2) UNSIGNED` is ("decimal", [10, 2])."""
    arguments = _ARGUMENTS.search(declared)
    numbers = re.findall(r"-?\d+", arguments[1]) if arguments else []
    name = re.split(" unsigned| collate", _ARGUMENTS.sub("", declared.lower()))[0]
    return name.strip(), list(map(int, numbers))


@lru_cache(maxsize=1024)
def read_type_name(declared: str) -> ColumnType:
    """A type that is not known here takes text, which the server reads."""
    name, numbers = split_type_name(declared)
    if bits := _INTEGER_BITS.get(name):
        is_unsigned = "unsigned" in declared.lower()
        return ColumnType("int", bounds=(0, 2**bits - 1) if is_unsigned else signed(bits))
    if name not in _KINDS:
        return TEXT
    found = ColumnType(_KINDS[name])
    if numbers and found.kind == "text":
        return replace(found, size=numbers[0])
    if numbers and found.kind == "decimal":
        precision, scale = [*numbers, 0][:2]
        return replace(found, size=max(precision - scale, 0), scale=scale)
    if numbers and found.kind in ("datetime", "instant", "time"):
        return replace(found, scale=numbers[0])
    return replace(found, size=32) if name == "real" else found


def first_holding(types: Mapping[str, ColumnType], wanted: ColumnType) -> str | None:
    """The name of the first type of that kind, and for integers of such bounds."""
    low, high = (wanted.kind == "int" and wanted.bounds) or (0, 0)
    for name, one in types.items():
        least, most = one.bounds or (low, high)
        if one.kind == wanted.kind and least <= low and high <= most:
            return name
    return None


def postgresql_name_fault(name: str) -> str | None:
    if len(name.encode()) > _POSTGRESQL_NAME_BYTES:
        return f"is longer than {_POSTGRESQL_NAME_BYTES} bytes"
    return "is reserved by PostgreSQL" if name in _POSTGRESQL_COLUMNS else None


def postgresql_type_name(wanted: ColumnType) -> str:
    return _POSTGRESQL_NAMES.get(wanted.kind, "text")


def read_postgresql_type(declared: str) -> ColumnType:
    if declared.endswith("[]") or declared.startswith("_"):
        element = read_postgresql_type(declared[:-2] if declared.endswith("[]") else declared[1:])
        return ColumnType("array", element=TEXT if element.kind == "duration" else element)
    if declared == "interval":
        return ColumnType("duration")
    return read_type_name(_POSTGRESQL_ALIASES.get(declared, declared))


def spell_bytes(column: pl.Series) -> pl.Series:
    """Bytes as the text that `bytea` reads; any other column as it is."""
    if column.dtype == pl.Binary:
        return ("\\x" + unnamed(column).bin.encode("hex")).alias(column.name)
    return column
