"""Writes items as JSON, with no key for an empty value."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import groupby

import polars as pl

from dataloader.mapping.series import is_empty

Fields = Mapping[str, pl.Series]


def item_json(fields: Fields, keywords: Fields) -> pl.Series:
    """`fields` holds at least the id; each keyword is a column of lists."""
    members = {name: values for name, values in fields.items() if not is_empty(values)}
    keywords = {name: values for name, values in keywords.items() if not is_empty(values)}
    if not members:
        return fields["id"]
    nested = []
    if any(values.has_nulls() for values in keywords.values()):
        inner = _joined(_pieces(keywords))
        nested = [_wrapped(inner, '"keywords":{', "}")]
    elif keywords:
        members["keywords"] = _struct(keywords)
    if not nested and not any(values.has_nulls() for values in members.values()):
        return _struct(members).struct.json_encode()
    return _wrapped(_joined(_pieces(members) + nested), "{", "}")


def _struct(members: Fields) -> pl.Series:
    return pl.DataFrame([values.alias(name) for name, values in members.items()]).to_struct()


def _pieces(members: Fields) -> list[pl.Series]:
    """The members' JSON without braces: neighbours with no nulls together, the others singly."""
    groups: list[dict[str, pl.Series]] = []
    for has_nulls, run in groupby(members.items(), lambda member: member[1].has_nulls()):
        groups += [{name: values} for name, values in run] if has_nulls else [dict(run)]
    columns = {}
    for position, group in enumerate(groups):
        columns[f"members{position}"] = _struct(group)
        columns[f"present{position}"] = next(iter(group.values())).is_not_null()
    pieces = [
        pl.when(f"present{position}").then(
            pl.col(f"members{position}").struct.json_encode().str.slice(1).str.strip_suffix("}")
        )
        for position in range(len(groups))
    ]
    return pl.DataFrame(columns).select(pieces).get_columns()


def _joined(pieces: list[pl.Series]) -> pl.Series:
    frame = pl.DataFrame({str(position): piece for position, piece in enumerate(pieces)})
    return frame.select(pl.concat_str(pl.all(), separator=",", ignore_nulls=True)).to_series()


def _wrapped(inner: pl.Series, opening: str, closing: str) -> pl.Series:
    text = pl.first()
    whole = pl.concat_str(pl.lit(opening), text, pl.lit(closing))
    return inner.to_frame().select(pl.when(text != "").then(whole)).to_series()
