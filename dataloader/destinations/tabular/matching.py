"""Matches what a load brings to a table that exists: columns by name, and ids to key columns."""

from __future__ import annotations

import logging
from collections.abc import Collection, Iterable, Mapping, Sequence

import orjson
import polars as pl

from dataloader import frames
from dataloader.frames.schema import ColumnType
from dataloader.frames.series import nulls
from dataloader.mapping.records import Facet

log = logging.getLogger(__name__)


def stored_name(name: str, brought: Collection[str], stored: Collection[str]) -> str:
    """The table's name for a column. `Name` finds `name`, unless the load brings that one too."""
    if name in stored:
        return name
    unclaimed = [column for column in stored if column not in brought]
    match = frames.match_column(name, unclaimed)
    if match is None:
        return name
    frames.match_column(match, brought)  # refuses two columns that would both go there
    return match


def emptied(
    earlier: Iterable[str], facets: Mapping[str, Facet], stored: Iterable[str]
) -> dict[str, Facet]:
    """Facets for the stored columns that the job once wrote and no longer brings."""
    brought = {facet.name for facet in facets.values()}
    unclaimed = [name for name in stored if name not in facets] if facets else []
    gone = (name for name in earlier if name not in brought)
    return {match: Facet(name) for name in gone if (match := frames.match_column(name, unclaimed))}


def warn_of_text(facet: Facet, cure: str) -> None:
    """For a column that the job made before the facets file gave it a type."""
    log.warning(
        "The column %r was created as text, so its %s values are stored as text. "
        "To give it that type, %s and load again.",
        facet.name,
        facet.data_type,
        cure,
    )


def columns_named(cells: pl.DataFrame, names: Iterable[str]) -> list[pl.Series]:
    """These columns, with nulls for each that the rows lack."""
    brought = dict(zip(cells.columns, cells, strict=True))
    nothing = nulls(cells.height, pl.Null)
    return [brought[name] if name in brought else nothing.alias(name) for name in names]


def key_may_become(current: ColumnType, wider: ColumnType) -> bool:
    """As text, most keys are spelled the server's way, and then no id would find them."""
    return current.kind in ("int", "uuid") or current.kind == wider.kind == "decimal"


def key_columns(ids: Sequence[str], types: Sequence[ColumnType]) -> list[pl.Series]:
    """The values that ids stand for, a column for each of the key's, ready for `fit`."""
    rows = [_parts(id_, len(types)) for id_ in ids]
    texts = [pl.Series(column, dtype=pl.String) for column in zip(*rows, strict=True)]
    return list(map(_as_given, texts, types))


def _as_given(texts: pl.Series, type_: ColumnType) -> pl.Series:
    """An id spells bytes as base64, and 16 of them may have gone into a UUID column."""
    if type_.kind == "bytes":
        return texts.str.decode("base64", strict=False)
    if type_.kind == "uuid":
        sixteen = texts.str.extract(r"^(.{22}==)$").str.decode("base64", strict=False)
        return sixteen.bin.encode("hex").fill_null(texts)
    return texts


def _parts(id_: str, count: int) -> Sequence[str | None]:
    if count == 1:
        return [id_]
    # An id from before the key was changed names no row.
    try:
        parts = orjson.loads(id_)
    except orjson.JSONDecodeError:
        parts = None
    return parts if isinstance(parts, list) and len(parts) == count else [None] * count
