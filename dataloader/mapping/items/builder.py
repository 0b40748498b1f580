"""Builds items from a chunk's columns."""

from __future__ import annotations

import base64
import gzip
import io
import mimetypes
import re
import zlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import chain

import orjson
import polars as pl

from dataloader.frames import MIXED, Chunk, to_column, to_text, to_values
from dataloader.frames.series import (
    concatenated,
    frame_of,
    is_empty,
    map_stacked,
    nulls,
    placed,
    without,
)
from dataloader.frames.times import time_texts
from dataloader.mapping.facets_file import Rule
from dataloader.mapping.faults import Cells, add_fault
from dataloader.mapping.layout import Layout, lower_snake
from dataloader.mapping.options import MappingOptions
from dataloader.mapping.records import Fault
from dataloader.mapping.series import column_of, of_kind, texts_of, tidied
from dataloader.mapping.typing.column_reader import ColumnReader, as_lists
from dataloader.mapping.typing.conversion import read_truths
from dataloader.mapping.typing.readings import Readings
from dataloader.mapping.typing.times import TIME

_TEXT_FIELDS = {
    "map_title": "title",
    "map_abstract": "summary",
    "map_url": "link",
    "map_body_mime": "mime_type",
    "map_webshot_url": "webshot_url",
}
_FILE_OPTIONS = ("map_file_name", "map_file_mime", "map_file_data", "map_file_compressed")
COLUMN_OPTIONS = (*_TEXT_FIELDS, "map_created_at", *_FILE_OPTIONS)
_TITLE_NAMES = ("title", "headline", "subject", "name", "full_name", "label")
_LONGEST_PICKED_TITLE = 200
_MOST_GAPS = 0.7
"""Up to this share of empty keywords, it is quicker to write them all and cut those out."""
_SENT_AS_THEY_ARE = (pl.String, pl.Int64, pl.Float64)
_PLAIN_NAME = re.compile(r"\w[\w .-]*")
Members = Mapping[str, pl.Series]
LARGEST_UNPACKED = 100 * 2**20
_FILE = pl.Struct(dict.fromkeys(("name", "mime_type", "content"), pl.String))


def flag_of(option: str) -> str:
    return "--" + option.replace("_", "-")


class ItemBuilder:
    def __init__(self, options: MappingOptions, layout: Layout) -> None:
        self._options = options
        self._layout = layout
        self._sources = {
            option: layout.find(name, flag_of(option))
            for option in COLUMN_OPTIONS
            if (name := getattr(options, option))
        }
        self.body_columns = [layout.find(name, "--map-body") for name in options.map_body]
        self._not_content: Sequence[str] | None = None
        self._lists_columns = False
        self._time_reader: ColumnReader | None = None

    def improvise(self, not_content: Sequence[str], lists_columns: bool) -> None:
        """Pick a title and, where the columns cannot be facets, list them in the body."""
        self._not_content = not_content
        self._lists_columns = lists_columns

    def fields(
        self, chunk: Chunk, frame: pl.DataFrame, readings: Readings, faults: dict[int, Fault]
    ) -> dict[str, pl.Series]:
        """Everything but the id and the keywords."""
        texts = {
            field: _prose(column_of(frame, name))
            for option, field in _TEXT_FIELDS.items()
            if (name := self._sources.get(option))
        }
        fields = dict(zip(texts, map_stacked(tidied, texts.values()), strict=True))
        if self.body_columns:
            fields["body"] = _joined([_body(column_of(frame, c)) for c in self.body_columns], "\n")
        if self._not_content is not None:
            fields |= self._improvised(frame)
        if mime := self._options.body_mime:
            fields["mime_type"] = fields.get("mime_type", nulls(frame.height)).fill_null(mime)
        if name := self._sources.get("map_created_at"):
            cells = Cells(chunk, name, faults)
            fields["created_at"] = _sendable(self._times(column_of(frame, name), readings, cells))
        if name := self._sources.get("map_file_data"):
            parts = [self._sources.get(option) for option in _FILE_OPTIONS]
            columns = [column_of(frame, part) if part else nulls(frame.height) for part in parts]
            fields["files"] = _attachments(columns, Cells(chunk, name, faults))
        return fields

    def json(self, fields: Mapping[str, pl.Series], typed: Mapping[str, pl.Series]) -> pl.Series:
        keywords: dict[str, pl.Series] = {}
        unfit = {source: one for source, one in typed.items() if one.dtype not in _SENT_AS_THEY_ARE}
        spelled = dict(zip(unfit, map_stacked(_sendable, unfit.values()), strict=True))
        for source, values in {**typed, **spelled}.items():
            if (name := self._layout.columns[source].name) is not None:
                keywords[name] = _merged(keywords[name], values) if name in keywords else values
        return item_json(fields, keywords)

    def _times(self, column: pl.Series, readings: Readings, cells: Cells) -> pl.Series:
        if self._time_reader is None:
            pattern = self._layout.columns[cells.column].reader.rule.input_format_string
            rule = Rule(data_type="datetime", input_format_string=pattern)
            self._time_reader = ColumnReader(rule, self._options, "rows")
        single = to_text(column) if isinstance(column.dtype, pl.List | pl.Array) else column
        return self._time_reader.read(single, readings, cells)

    def _improvised(self, frame: pl.DataFrame) -> dict[str, pl.Series]:
        shown = [
            name
            for name, column in self._layout.columns.items()
            if not column.is_dropped and (column.name is not None or self._lists_columns)
        ]
        content = [name for name in shown if name not in (self._not_content or ())] or shown
        if not content:
            return {}
        snakes = {lower_snake(name): name for name in reversed(content)}
        titles = [snakes[name] for name in _TITLE_NAMES if name in snakes][:1] or content[:3]
        title = _joined([tidied(texts_of(column_of(frame, name))) for name in titles], " · ")
        fields = {"title": title.str.head(_LONGEST_PICKED_TITLE)}
        if self._lists_columns:
            given = set(frame.columns)
            names = [name for name in content if name in given]
            labels = "<p>" + _escaped(pl.Series(names, dtype=pl.String)) + ": "
            ends = map_stacked(
                lambda cells: _escaped(texts_of(cells)) + "</p>", map(frame.get_column, names)
            )
            lines = [labels.slice(number, 1) + end for number, end in enumerate(ends)]
            fields["body"] = _joined(lines or [nulls(frame.height)], "\n")
        return fields


def _body(column: pl.Series) -> pl.Series:
    return _prose(column.list.join("\n") if column.dtype == pl.List(pl.String) else column)


def _prose(column: pl.Series) -> pl.Series:
    """As `texts_of`, but bytes that are UTF-8 are text, as Squirro's client takes them."""
    if column.dtype == pl.Binary or (column.dtype == MIXED and of_kind(column, "bytes").any()):
        values = to_values(column)
        for row, value in enumerate(values):
            if isinstance(value, bytes):
                with suppress(UnicodeDecodeError):
                    values[row] = value.decode()
        column = to_column("", values)
    return texts_of(column)


def _joined(parts: Sequence[pl.Series], separator: str) -> pl.Series:
    if len(parts) == 1:
        return parts[0]
    text = concatenated(parts, separator)
    return without(text, text == "")


def _escaped(texts: pl.Series) -> pl.Series:
    return texts.str.replace_many(["&", "<", ">"], ["&amp;", "&lt;", "&gt;"])


def _sendable(values: pl.Series) -> pl.Series:
    """Times, truths and exact decimals as the text that items carry."""
    is_list = isinstance(values.dtype, pl.List)
    dtype = values.dtype.inner if isinstance(values.dtype, pl.List) else values.dtype
    if dtype in _SENT_AS_THEY_ARE:
        return values
    if is_list:
        return values.list.eval(pl.element().map_batches(_sendable, pl.String, is_elementwise=True))
    if dtype.is_temporal():  # items carry times to the second, with no zone
        return time_texts(values.cast(TIME), has_fraction=False)
    return to_text(values)


def _merged(first: pl.Series, second: pl.Series) -> pl.Series:
    first, second = as_lists(first), as_lists(second)
    both = pl.select(pl.concat_list(pl.lit(first), pl.lit(second))).to_series()
    return both.fill_null(first).fill_null(second).alias("")


def item_json(fields: Members, keywords: Members) -> pl.Series:
    """Items as JSON, with no key for an empty value. `fields` starts with the id."""
    members = {name: one for name, one in fields.items() if name == "id" or not is_empty(one)}
    full = {name: _listed(one) for name, one in keywords.items() if not one.has_nulls()}
    gapped = {name: one for name, one in keywords.items() if 0 < one.null_count() < len(one)}
    empty = [name for name, values in members.items() if values.has_nulls()]
    gaps = sum(one.null_count() for one in gapped.values())
    has_few_gaps = gaps < _MOST_GAPS * len(gapped) * len(fields["id"])
    if full and has_few_gaps and all(map(_PLAIN_NAME.fullmatch, gapped)):
        names = list(chain.from_iterable(_by_type(gapped)))
        full |= {name: _listed(gapped.pop(name)) for name in names}
        empty += map(pl.escape_regex, names)
    if full:
        members["keywords"] = _struct(full)
    item = pl.col("item").struct.json_encode()
    # The pattern below cannot match inside a value, where every quote follows a backslash.
    if empty:
        item = item.str.replace_all(rf',"(?:{"|".join(empty)})":(?:null|\[null\])', "")
    columns = {"item": _struct(members)}
    if gapped:
        columns["more"] = _present_keywords(gapped, len(fields["id"]))
        closing, opening = ("}}", ",") if full else ("}", ',"keywords":{')
        ending = (opening + pl.col("more") + "}}").fill_null(closing)
        item = item.str.strip_suffix(closing) + ending
    return frame_of(columns).select(item).to_series()


def _by_type(keywords: Members) -> list[list[str]]:
    names = defaultdict(list)
    for name, values in keywords.items():
        names[values.dtype].append(name)
    return list(names.values())


def _present_keywords(keywords: Members, height: int) -> pl.Series:
    """Each row's `"name":[values]`, joined. The work grows with the values, not with the gaps."""
    parts = []
    for names in _by_type(keywords):
        stacked = pl.concat([keywords[name] for name in names], rechunk=False)
        positions = stacked.is_not_null().arg_true()
        keys = pl.Series([orjson.dumps(name).decode() for name in names])
        values = _struct({"v": _listed(stacked.drop_nulls().rechunk())}).struct.json_encode()
        texts = keys.gather(positions // height) + values.str.slice(4).str.strip_suffix("}")
        parts.append(pl.DataFrame({"row": positions % height, "text": texts}))
    rows, texts = pl.concat(parts).group_by("row").agg("text").sort("row")
    return placed(nulls(height), rows, texts.list.join(",").alias(""))


def _listed(values: pl.Series) -> pl.Series:
    return values if isinstance(values.dtype, pl.List) else values.reshape((len(values), 1))


def _struct(members: Members) -> pl.Series:
    return frame_of(members).to_struct()


def _attachments(columns: Sequence[pl.Series], cells: Cells) -> pl.Series:
    """Each row's `files` list, from its file's name, MIME type, content and gzip flag."""
    names, mimes, data, compressed = columns
    if data.null_count() == len(data):
        return nulls(len(data), pl.List(_FILE))
    contents: list[str | None] = []
    packed = read_truths(texts_of(compressed))
    for row, (value, is_packed) in enumerate(zip(to_values(data), packed, strict=True)):
        try:
            contents.append(_content(value, bool(is_packed)))
        except ValueError as error:
            add_fault(cells.faults, Fault(row, str(error), cells.column))
            contents.append(None)
    names = tidied(texts_of(names)).fill_null("file")
    types = [
        mime or mimetypes.guess_type(name)[0] or "application/octet-stream"
        for name, mime in zip(names, tidied(texts_of(mimes)), strict=True)
    ]
    files = pl.DataFrame(
        {"name": names, "mime_type": types, "content": contents}, _FILE.to_schema()
    )
    return as_lists(without(files.to_struct(), files["content"].is_null()))


def file_bytes(value: object) -> bytes:
    if isinstance(value, str):
        with suppress(ValueError):
            value = base64.b64decode(value.replace("\n", "").replace("\r", ""), validate=True)
    if not isinstance(value, bytes):
        raise ValueError("a file's content must be bytes, or base64 text")
    return value


def _content(value: object, is_packed: bool) -> str | None:
    if value is None or value == "":
        return None
    value = file_bytes(value)
    if is_packed:
        try:
            value = gzip.GzipFile(fileobj=io.BytesIO(value)).read(LARGEST_UNPACKED + 1)
        except (OSError, EOFError, zlib.error) as error:
            raise ValueError(f"the file is marked as gzipped, but is not: {error}") from None
        if len(value) > LARGEST_UNPACKED:
            raise ValueError(f"the file unpacks to more than {LARGEST_UNPACKED >> 20} MB")
    return base64.b64encode(value).decode()
