"""Settles which way a column is read, where values like 03/04/2024 or 1,234 allow two."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import polars as pl

from dataloader.errors import ConfigError
from dataloader.frames import Chunk
from dataloader.frames.series import without
from dataloader.mapping.faults import Cells, quoted

# Values that contradict a column's reading are typing errors up to this share. Beyond it, the
# column mixes both readings, and its ambiguous values are rejected too.
_SLIP_SHARE = 0.1
_MIXED = "mixed"


@dataclass(frozen=True)
class Question:
    readings: tuple[str, str]
    phrases: tuple[str, str]
    """How a message names each reading."""
    setting: str

    @property
    def doubt(self) -> str:
        return f"has two readings, in a column with values written {' and '.join(self.phrases)}"

    def phrase(self, reading: str) -> str:
        return self.phrases[self.readings.index(reading)]


DATE_ORDER = Question(
    ("day-first", "month-first"),
    ("day first", "month first"),
    "--date-order day-first or month-first, or the column's input_format_string in the facets file",
)
DECIMAL_MARK = Question(
    ("point", "comma"),
    ("with a decimal point", "with a decimal comma"),
    "--decimal-mark point or comma, or the column's decimal_mark in the facets file",
)


class SeveralInputsError(Exception):
    """The chunk holds rows of several inputs, and they may be written in different ways."""


@dataclass
class _Column:
    """What one input has shown about one of its columns."""

    question: Question
    reading: str | None = None
    proven: bool = False
    mixed: bool = False
    doubt: str | None = None
    """Names the first value that waits for a reading."""
    assumed: str | None = None


class Readings:
    """Evidence in an input decides; then what the job settled before; then a convention."""

    def __init__(self) -> None:
        self.remembered: dict[str, str] = {}
        self.currencies: dict[str, str] = {}
        """The first currency met in each column. Amounts in another do not belong with these."""
        self.replayed: Mapping[str, Mapping[str, str]] | None = None
        """In a replay, `by_input` of the runs before: a few rejects must not outvote their file."""
        self._past: dict[str, dict[str, str]] = {}
        self._inputs: dict[tuple[str, str], dict[str, _Column]] = {}
        self._waiting: dict[tuple[tuple[str, str], str], _Column] = {}

    @property
    def are_open(self) -> bool:
        """Whether some value that was read cannot be used yet."""
        return bool(self._waiting)

    def sure(self, cells: Cells) -> str | None:
        """The one way in which this input's column is read, if that is settled."""
        column = self._inputs.get(_input_of(cells.chunk), {}).get(cells.column)
        is_sure = column and not column.mixed and cells.chunk.origins is None
        return column.reading if column and is_sure else None

    def choose(
        self,
        question: Question,
        texts: pl.Series,
        read: Callable[[pl.Series, str], pl.Series],
        assume: Callable[[pl.Series], str | None],
        cells: Cells,
    ) -> pl.Series:
        """Read the texts in the column's way. While that is open, doubtful values are null."""
        if cells.chunk.origins is not None:
            return self._read_together(question, texts, read, cells.column)
        source = _input_of(cells.chunk)
        if self.replayed is not None:
            way = self.replayed.get(source[0], {}).get(cells.column)
            if (way := way or self.remembered.get(cells.column)) in (*question.readings, _MIXED):
                return _read_as_before(question, way, texts, read, cells)
        column = self._inputs.setdefault(source, {}).setdefault(cells.column, _Column(question))
        if column.question is not question:
            column = self._inputs[source][cells.column] = _Column(question)
        results = {}
        if column.reading and not column.mixed:
            values = results[column.reading] = read(texts, column.reading)
            if values.null_count() == texts.null_count():
                return values
        results = {
            way: results[way] if way in results else read(texts, way) for way in question.readings
        }
        first, second = results.values()
        doubtful = (first != second).fill_null(False)
        needs = {
            question.readings[0]: first.is_not_null() & second.is_null(),
            question.readings[1]: second.is_not_null() & first.is_null(),
        }
        self._weigh(column, cells.column, {way: int(mask.sum()) for way, mask in needs.items()})
        if column.reading is None:
            if doubtful.any():
                self._wait(column, texts, doubtful, assume(texts.filter(doubtful)), cells)
            return without(first, doubtful)
        self._waiting.pop((source, cells.column), None)
        (other,) = set(question.readings) - {column.reading}
        cells.reject(
            needs[other],
            texts,
            f"can only be read {question.phrase(other)}, "
            f"but the column is read {question.phrase(column.reading)}",
        )
        if not column.mixed:
            return results[column.reading]
        cells.reject(doubtful, texts, question.doubt)
        return without(results[column.reading], doubtful)

    def end_inputs(self, current: Chunk | None) -> None:
        """Settle what the inputs before this chunk's left open; with None, all of them."""
        for (source, name), column in list(self._waiting.items()):
            if current is not None and source == _input_of(current):
                continue
            if self.remembered.get(name) in column.question.readings:
                column.reading = self.remembered[name]
            elif current is None:
                column.reading = self._assumption(source, name, column)
            else:
                continue  # a later input may still tell
            del self._waiting[source, name]

    def settled(self, chunk: Chunk) -> set[object]:
        """The readings and currencies by which this chunk was just read."""
        columns = self._inputs.get(_input_of(chunk), {})
        ways = {(name, one.reading, one.mixed) for name, one in columns.items() if one.reading}
        return {*ways, *self.remembered.items(), *self.currencies.items()}

    def forget_inputs(self, current: Chunk) -> None:
        """Keep only what is known of this chunk's input."""
        self._note_inputs()
        self._inputs = {_input_of(current): self._inputs.get(_input_of(current), {})}

    def by_input(self) -> dict[str, dict[str, str]]:
        """How each input's columns were read."""
        self._note_inputs()
        return self._past

    def _note_inputs(self) -> None:
        for (origin, _), columns in self._inputs.items():
            for name, column in columns.items():
                if way := _MIXED if column.mixed else column.reading:
                    ways = self._past.setdefault(origin, {})
                    ways[name] = way if ways.get(name, way) == way else _MIXED

    def _read_together(
        self,
        question: Question,
        texts: pl.Series,
        read: Callable[[pl.Series, str], pl.Series],
        name: str,
    ) -> pl.Series:
        """Many small inputs need no settling one by one if all their values leave no doubt."""
        results = {way: read(texts, way) for way in question.readings}
        worse, better = sorted(results, key=lambda way: -results[way].null_count())
        if (results[worse].is_not_null() & results[worse].ne_missing(results[better])).any():
            raise SeveralInputsError
        if results[better].null_count() < results[worse].null_count() and self.replayed is None:
            self.remembered[name] = better
        return results[better]

    def _weigh(self, column: _Column, name: str, support: dict[str, int]) -> None:
        total = sum(support.values())
        if not total:
            return
        if column.reading is None:
            column.reading = max(
                support, key=lambda way: (support[way], way == self.remembered.get(name))
            )
            column.proven = True
        if total - support[column.reading] > _SLIP_SHARE * total:
            column.mixed = True
        if column.proven and not column.mixed:
            self.remembered[name] = column.reading

    def _wait(
        self,
        column: _Column,
        texts: pl.Series,
        doubtful: pl.Series,
        assumed: str | None,
        cells: Cells,
    ) -> None:
        if column.doubt is None or (column.assumed and column.assumed != assumed):
            position = doubtful.arg_true()[0]
            column.assumed = assumed if column.doubt is None else None
            column.doubt = f"{cells.place(position)}: {quoted(texts[position])}"
        self._waiting[_input_of(cells.chunk), cells.column] = column

    def _assumption(self, source: tuple[str, str], name: str, column: _Column) -> str:
        question = column.question
        shown = {
            other.reading
            for other in self._inputs[source].values()
            if other.proven and other.question is question
        }
        if column.assumed and shown <= {column.assumed}:
            return column.assumed
        raise ConfigError(
            f"{column.doubt} in the column '{name}' can be read {' or '.join(question.phrases)}, "
            f"and no other value in the column tells which. Set {question.setting}."
        )


def _read_as_before(
    question: Question,
    way: str | None,
    texts: pl.Series,
    read: Callable[[pl.Series, str], pl.Series],
    cells: Cells,
) -> pl.Series:
    """A mended value may be written in either way, as long as it allows only one."""
    first, second = (read(texts, one) for one in sorted(question.readings, key=lambda w: w != way))
    values = first.fill_null(second)
    if way != _MIXED:
        return values
    doubtful = (first != second).fill_null(False)
    cells.reject(doubtful, texts, question.doubt)
    return without(values, doubtful)


def _input_of(chunk: Chunk) -> tuple[str, str]:
    return chunk.origin, chunk.part
