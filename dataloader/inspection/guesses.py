"""Tries a column as each type, with the readers that a load uses."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any

import polars as pl

from dataloader.frames import MIXED, Chunk, to_text
from dataloader.frames.schema import FLOAT_DIGITS
from dataloader.frames.series import without
from dataloader.mapping.facets_file import Rule
from dataloader.mapping.faults import Cells, quoted
from dataloader.mapping.layout import lower_snake
from dataloader.mapping.options import MappingOptions
from dataloader.mapping.records import Fault
from dataloader.mapping.series import of_kind, texts_of
from dataloader.mapping.typing import numbers, times
from dataloader.mapping.typing.conversion import convert, means_no_value, unwrapped
from dataloader.mapping.typing.readings import DATE_ORDER, DECIMAL_MARK, Question, Readings

_FIRST_LOOK = 20
_FITS_PER_MISFIT = 3
# A leading zero or plus, 12E3, or more digits than any amount has.
_CODE = r"^\s*(?:-?0[0-9]|\+[0-9 ]{7,}$|[0-9]+E[0-9]+\s*$|[0-9]{16,}\s*$)"
_BYTE = "(?:25[0-5]|2[0-4][0-9]|1?[0-9]{1,2})"
_IP_ADDRESS = rf"^{_BYTE}(?:\.{_BYTE}){{3}}$"
NAMES_A_CODE = re.compile(
    r"(^|_)(zip(code)?|post(al_?)?code|plz|(tele)?phone|tel|fax|mobile|version|release"
    r"|section|clause)(_code|_no|_nr|_number)?$"
)
_NAMES_AN_ID = re.compile(r"(^|_)(id|key|pk)$")
_NAMES_A_DAY = re.compile(r"(^|_)(date|datum|day|dt|dob)(_|$)")


@dataclass(frozen=True)
class Guess:
    entry: dict[str, Any]
    """As in a facets file."""
    doubt: str | None = None
    """Why the column stays text, though it has a type or nearly so."""


@dataclass
class _Trial:
    """One type, in each of its readings that every value so far has fitted."""

    ways: dict[str, tuple[Rule, MappingOptions]]
    question: Question | None = None
    has_values: bool = False
    misfit: str | None = None
    """The fault that ended the trial, if few values had one."""
    doubtful: str | None = None
    """The first value that the two readings disagree on."""
    assumed: set[str | None] = field(default_factory=set)

    def read(self, column: pl.Series) -> dict[str, pl.Series]:
        results = {}
        for way, (rule, options) in list(self.ways.items()):
            for part in [column.head(_FIRST_LOOK), column][len(column) <= _FIRST_LOOK :]:
                faults: dict[int, Fault] = {}
                cells = Cells(Chunk(pl.DataFrame()), "", faults)
                results[way] = convert(part, rule, options, Readings(), cells)
                if faults:
                    if self.has_values or results[way].count() >= _FITS_PER_MISFIT * len(faults):
                        self.misfit = to_text(part)[min(faults)]
                    del self.ways[way], results[way]
                    break
        self.has_values |= any(one.count() for one in results.values())
        return results

    def disagreements(self, results: dict[str, pl.Series], texts: pl.Series) -> pl.Series:
        if len(results) < 2:
            return texts.clear()
        first, second = results.values()
        doubtful = texts.filter(first.ne_missing(second))
        self.doubtful = self.doubtful or next(iter(doubtful), None)
        return doubtful

    @property
    def fits(self) -> bool:
        return bool(self.ways) and self.has_values

    @property
    def reading(self) -> str | None:
        """None where only the user can tell."""
        if len(self.ways) == 1 or self.doubtful is None:
            return next(iter(self.ways))
        return next(iter(self.assumed)) if len(self.assumed) == 1 else None

    def doubt(self, flag: str) -> Guess:
        assert self.question
        return Guess(
            {"data_type": "string"},
            f"{quoted(self.doubtful or '')} can be read {' or '.join(self.question.phrases)}, so "
            f"it stays text. To type it, inspect again with {flag} {' or '.join(self.ways)}.",
        )


class Guesser:
    """Sees a column's values chunk by chunk. A type is kept only while every one fits."""

    def __init__(self, name: str, options: MappingOptions) -> None:
        self._name = lower_snake(name)
        marks = [options.decimal_mark] if options.decimal_mark else numbers.MARKS
        orders = [options.date_order] if options.date_order else times.ORDERS
        self._truths = _Trial({"": (Rule(data_type="bool"), options)})
        self._numbers = _Trial(
            {mark: (Rule(data_type="decimal", decimal_mark=mark), options) for mark in marks},
            DECIMAL_MARK,
        )
        self._times = _Trial(
            {way: (Rule(data_type="datetime"), replace(options, date_order=way)) for way in orders},
            DATE_ORDER,
        )
        self._dtypes: set[pl.DataType] = set()
        self._seen_truths: set[bool] = set()
        self._true_words: set[str] = set()
        self._unit: str | None = None
        self._percent_signs: set[bool] = set()
        self._holders = {mark: ["int", "float", "decimal"] for mark in marks}
        self._has_clock = False

    def see(self, column: pl.Series, comma_likely: bool) -> None:
        """`column` has no name and no empty cell."""
        column, dtype = unwrapped(column), column.dtype
        self._dtypes.add(dtype)
        if (dtype.is_nested() and dtype != MIXED) or dtype in (pl.Binary, pl.Time, pl.Duration):
            for trial in (self._truths, self._numbers, self._times):
                trial.ways.clear()
            return
        texts = texts_of(column)
        for values in self._truths.read(column).values():
            self._seen_truths.update(values.drop_nulls().unique())
            self._true_words.update(
                texts.filter(values).str.strip_chars().str.to_lowercase().unique()
            )
        if self._true_words > {"x"}:  # beside Y and N, it is a third value
            self._truths.ways.clear()
        if self._numbers.ways:
            self._see_numbers(column, texts, comma_likely)
        if dtype.is_numeric():
            self._times.ways.clear()
        if results := self._times.read(column):
            self._has_clock = (
                self._has_clock or texts.str.contains(r":|[0-9]{12}|T[0-9]|M$|m$").any()
            )
            if len(doubtful := self._times.disagreements(results, texts)):
                self._times.assumed.add(times.likely_order(doubtful))

    @property
    def proven(self) -> set[str]:
        """The decimal mark or date order, if the values allow no other."""
        trials = (self._numbers, self._times)
        return {way for one in trials if one.fits and len(one.ways) == 1 for way in one.ways}

    def guess(self, proven: set[str]) -> Guess:
        """`proven` is what all the source's columns have shown."""
        is_day = self._times.fits and _NAMES_A_DAY.search(self._name)
        if self._numbers.fits and not is_day:
            return self._number(proven.intersection(numbers.MARKS))
        if self._times.fits and (is_day or not self._is_code):
            order, doubtful = self._times.reading, self._times.doubtful
            is_assumed = len(self._times.ways) > 1 and doubtful
            if order is None or (is_assumed and proven.intersection(times.ORDERS) - {order}):
                return self._times.doubt("--date-order")
            return Guess({"data_type": "datetime" if self._has_clock else "date"})
        if self._truths.fits and (len(self._seen_truths) == 2 or self._dtypes == {pl.Boolean()}):
            return Guess({"data_type": "bool"})
        entry = {"data_type": "string"} if self._dtypes <= {pl.String()} else {}
        for kind, trial in (("numbers", self._numbers), ("dates", self._times)):
            if trial.misfit and not trial.ways:
                return Guess(
                    entry, f"{quoted(trial.misfit)} is unlike its {kind}, so it stays text."
                )
        return Guess(entry)

    @property
    def _is_code(self) -> bool:
        return pl.String() in self._dtypes and NAMES_A_CODE.search(self._name) is not None

    def _see_numbers(self, column: pl.Series, texts: pl.Series, comma_likely: bool) -> None:
        trial = self._numbers
        if not column.dtype.is_numeric():
            written = without(texts, ~of_kind(column, "text")) if column.dtype == MIXED else texts
            are_addresses = written.count() and written.str.contains(_IP_ADDRESS).all()
            if self._is_code or are_addresses or written.str.contains(_CODE).any():
                trial.ways.clear()
            elif not self._keeps_its_unit(written):
                trial.read(column)  # to find a stray value that the note can quote
                trial.ways.clear()
        results = {mark: to_text(values) for mark, values in trial.read(column).items()}
        for mark, digits in results.items():
            self._note_size(mark, digits, column)
        if len(doubtful := trial.disagreements(results, texts)):
            trial.assumed.add(numbers.likely_mark(doubtful, False, comma_likely))

    def _note_size(self, mark: str, digits: pl.Series, column: pl.Series) -> None:
        """Strike off the types that would refuse or round one of these numbers."""
        holders = self._holders[mark]
        if "int" in holders and digits.cast(pl.Int64, strict=False).count() < digits.count():
            holders.remove("int")
        if "float" in holders and not column.dtype.is_float():
            exact = without(digits, of_kind(column, "float")) if column.dtype == MIXED else digits
            long = exact.filter(exact.str.len_bytes() > FLOAT_DIGITS)
            if not all(Decimal(repr(float(text))) == Decimal(text) for text in long):
                holders.remove("float")

    def _keeps_its_unit(self, written: pl.Series) -> bool:
        """The first number sets a currency, which all must then have. So with a percent sign."""
        trial = self._numbers
        if written.cast(pl.Float64, strict=False).count() < written.count():
            written = without(written, means_no_value(written))
        written = written.drop_nulls()
        self._percent_signs.update(written.str.contains("%", literal=True).unique())
        if not trial.has_values:
            signs = written.head(_FIRST_LOOK).str.extract(r"(\p{Sc})").drop_nulls()
            self._unit = next(iter(signs), None)
            for mark, (rule, options) in trial.ways.items():
                trial.ways[mark] = replace(rule, unit=self._unit), options
        has_unit = self._unit is None or written.str.contains(self._unit, literal=True).all()
        return has_unit and len(self._percent_signs) < 2

    def _number(self, proven: set[str]) -> Guess:
        trial = self._numbers
        others_decide = trial.doubtful and len(trial.ways) > len(proven) == 1
        mark = next(iter(proven)) if others_decide else trial.reading
        if mark is None:
            return trial.doubt("--decimal-mark")
        is_exact = any(dtype.is_decimal() for dtype in self._dtypes)
        entry = {"data_type": "decimal" if is_exact else self._holders[mark][0]}
        is_written = not all(dtype.is_numeric() for dtype in self._dtypes)
        if is_written and entry["data_type"] != "int" and _NAMES_AN_ID.search(self._name):
            return Guess({"data_type": "string"})  # as numbers, 1.1 and 1.10 would be one id
        if is_written and (len(trial.ways) == 1 or trial.doubtful):
            entry["decimal_mark"] = mark
        return Guess(entry | ({"unit": self._unit} if self._unit else {}))
