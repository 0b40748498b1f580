"""Writes items as JSON, with no key for an empty value."""

from __future__ import annotations

from collections.abc import Mapping

import orjson
import polars as pl

from dataloader.mapping.series import is_empty

Members = Mapping[str, pl.Series]


def item_json(fields: Members, keywords: Members) -> pl.Series:
    """`fields` starts with the id. A keyword is a column of lists, or of single values.

    polars writes a null for each empty value, and these are cut out of the text afterwards. That
    cannot touch a value, within which every quote follows a backslash.
    """
    members = {name: one for name, one in fields.items() if name == "id" or not is_empty(one)}
    cuts = {f',"{name}":null': "" for name, values in members.items() if values.has_nulls()}
    lists: dict[str, pl.Series] = {}
    present = [(name, values) for name, values in keywords.items() if not is_empty(values)]
    if present and all(values.has_nulls() for _, values in present):
        # A first member that is always there gives every keyword a comma in front.
        lists[""] = pl.repeat(0, len(fields["id"]), eager=True)
    for name, values in sorted(present, key=lambda keyword: keyword[1].has_nulls()):
        # A name such as `,` would also match the text between two values.
        key = f"\0{name}" if name.startswith((",", ":", "]", "}")) else name
        is_list = isinstance(values.dtype, pl.List)
        lists[key] = values if is_list else values.reshape((len(values), 1))
        if values.has_nulls():
            cuts[f",{_quoted(key)}:{'null' if is_list else '[null]'}"] = ""
    if lists:
        members["keywords"] = _struct(lists)
    texts = _replaced(_struct(members).struct.json_encode(), cuts)
    mends = {f"{_quoted(key)}:[": f"{_quoted(key[1:])}:[" for key in lists if key[:1] == "\0"}
    if "" in lists:
        mends |= {',"keywords":{"":0}': "", ',"keywords":{"":0,': ',"keywords":{'}
    return _replaced(texts, mends)


def _struct(members: Members) -> pl.Series:
    return pl.DataFrame(dict(members)).to_struct()


def _quoted(name: str) -> str:
    return orjson.dumps(name).decode()


def _replaced(texts: pl.Series, replacements: dict[str, str]) -> pl.Series:
    return texts.str.replace_many(replacements) if replacements else texts
