"""Reads one column by its rule: splits its cells, types, fills and checks the values."""

from __future__ import annotations

import re
from collections.abc import Hashable
from dataclasses import replace
from decimal import Decimal
from functools import cached_property, partial
from typing import Any

import polars as pl

from dataloader.errors import ConfigError
from dataloader.formats.json.lists import lists_of
from dataloader.frames import MIXED, Chunk, to_column, to_text, to_values
from dataloader.frames.series import flattened, nulls, placed, regrouped, row_numbers, without
from dataloader.mapping.facets_file import TIME_TYPES, Rule
from dataloader.mapping.faults import Cells, quoted
from dataloader.mapping.options import MappingOptions
from dataloader.mapping.records import Fault, Shape
from dataloader.mapping.series import of_kind, texts_of, tidied
from dataloader.mapping.typing.conversion import convert
from dataloader.mapping.typing.readings import Readings


class ColumnReader:
    def __init__(self, rule: Rule, options: MappingOptions, shape: Shape) -> None:
        self.rule = rule
        self.options = options
        self._shape = shape
        self._is_text = rule.data_type in (None, "string", "weighted")
        self._default = self._setting("default_value", rule.default_value, rule.delimiter)
        self._min = self._setting("min", rule.min)
        self._max = self._setting("max", rule.max)
        self._allowed = self._setting("allowed", rule.allowed)

    def likeness(self, column: pl.Series) -> Hashable:
        """The same for columns that are read alike, and as quickly together as apart."""
        if column.dtype == pl.String and self.rule.data_type in TIME_TYPES:
            return self._rule_text, re.sub(r"\d", "0", str(column.first(ignore_nulls=True)))
        return self._rule_text, _holds_json(column)

    def takes_stack(self, stack: pl.Series) -> bool:
        """False where one value may decide how others are read."""
        if self.rule.data_type not in TIME_TYPES or stack.dtype.is_temporal():
            return True
        # 99991231 is a date only beside one such as 20240304.
        return not to_text(stack).str.contains("[0-9]{8}").any()

    @cached_property
    def _rule_text(self) -> str:
        return repr(replace(self.rule, column="", where="", name=None, settings={}))

    @property
    def is_stackable(self) -> bool:
        """Filling a gap can change a column's type, and a table's untyped column costs little."""
        return self._default is None and (self._shape == "items" or not self.keeps_gaps)

    @property
    def keeps_gaps(self) -> bool:
        """Whether a column that is missing stays empty and without a type."""
        rule = self.rule
        return not (rule.data_type or rule.has_checks or rule.delimiter) and self._default is None

    def read(self, column: pl.Series, readings: Readings, cells: Cells) -> pl.Series:
        """One value for each row or, where cells hold several, a list. Null for none."""
        rule = self.rule
        lists = self._lists(column)
        if lists is None:
            values = self._checked(self._typed(column, readings, cells), column, cells)
            result = self._with_default(values)
        else:
            flat, inner = flattened(lists), replace(cells, owners=partial(_owners, lists))
            values = self._checked(self._typed(flat, readings, inner, True), flat, inner)
            is_unchanged = values is flat and not flat.has_nulls() and lists.list.len().min()
            result = lists if is_unchanged else self._regrouped(values, cells, lists)
            result = self._with_default(result)
        if rule.required:
            empty = tidied(texts_of(result)) if result.dtype in (pl.String, MIXED) else result
            cells.reject(empty.is_null(), None, "the value is required, but the cell is empty")
        return result

    def _lists(self, column: pl.Series) -> pl.Series | None:
        """Each cell's values, where cells may hold several."""
        delimiter = self.rule.delimiter
        if self._shape == "rows" and not delimiter and self._is_text:
            return None
        if delimiter or (self._shape == "items" and _holds_json(column)):
            return _split(column, delimiter)
        return _split(column, None) if isinstance(column.dtype, pl.List | pl.Array) else None

    def _typed(
        self, column: pl.Series, readings: Readings, cells: Cells, is_part: bool = False
    ) -> pl.Series:
        if not self._is_text:
            return convert(column, self.rule, self.options, readings, cells)
        if self._shape == "items" or is_part:
            return tidied(texts_of(column))
        if self.rule.data_type is not None:
            column = to_text(column)
        if column.dtype in (pl.String, MIXED) and not cells.chunk.has_nulls:
            return without(column, to_text(column) == "")
        return column

    def _regrouped(self, values: pl.Series, cells: Cells, lists: pl.Series) -> pl.Series:
        """Each row's values as a list."""
        keeps_places = self.rule.pivotal_group is not None
        if keeps_places and self._default is not None:
            values = _filled(values, self._default)
        if not values.has_nulls():
            sizes = lists.list.len()
            return regrouped(values, without(sizes, sizes == 0))
        pairs = pl.DataFrame({"row": _owners(lists), "value": values})
        given = pl.col("value").is_not_null()
        # In a pivotal group, an empty place before a value must not shift that value.
        needed = given.cum_sum(reverse=True).over("row") > 0
        pairs = pairs.filter(needed if keeps_places else given)
        if self._shape == "items" and pairs["value"].has_nulls():
            reason = "a place in its pivotal group is empty; default_value can fill it"
            cells.at(pairs["row"]).reject(pairs["value"].is_null(), None, reason)
        return _grouped(pairs["value"], pairs["row"], len(lists))

    def _with_default(self, values: pl.Series) -> pl.Series:
        default = self._default
        if default is None or not values.has_nulls():
            return values
        if self._shape == "rows" and self.rule.data_type is None and not self.rule.delimiter:
            return _filled_untyped(values, self.rule.default_value)
        if len(default) > 1 and not isinstance(values.dtype, pl.List):
            values = as_lists(values)
        return _filled(values, default.implode() if values.dtype == pl.List else default)

    def _checked(self, values: pl.Series, given: pl.Series, cells: Cells) -> pl.Series:
        rule = self.rule
        if not rule.has_checks:
            return values
        texts = without(tidied(texts_of(given)), values.is_null())
        if rule.pattern:
            unfit = ~texts.str.contains(f"^(?:{rule.pattern})$")
            cells.reject(unfit, texts, f"does not match the pattern {rule.pattern}")
        comparable = texts if self._is_text else values
        if self._allowed is not None:
            names = ", ".join(quoted(str(value)) for value in list(rule.allowed or ())[:10])
            more = " and more" if len(self._allowed) > 10 else ""
            unfit = _outside(comparable, self._allowed)
            cells.reject(unfit, texts, f"is not one of the allowed values: {names}{more}")
        if self._min is not None:
            unfit = _below(comparable, self._min)
            cells.reject(unfit, texts, f"is below the minimum, {rule.min}")
        if self._max is not None:
            unfit = _below(self._max, comparable)
            cells.reject(unfit, texts, f"is above the maximum, {rule.max}")
        return values

    def _setting(self, key: str, given: Any, delimiter: str | None = None) -> pl.Series | None:
        """Read the values that the rule itself holds, as cells would be read."""
        if given is None:
            return None
        column = to_column("", given if isinstance(given, list) else [given])
        if delimiter and column.dtype in (pl.String, MIXED):
            column = flattened(_split(column, delimiter))
        if self._is_text:
            values = tidied(texts_of(column))
        else:
            try:
                values = self._read_setting(column, self.rule)
            except ConfigError as error:
                raise ConfigError(
                    f"{self.rule.where}: {key} of '{self.rule.column}': {error}"
                ) from None
        values = values.drop_nulls()
        return values if len(values) or key == "allowed" else None

    def _read_setting(self, column: pl.Series, rule: Rule) -> pl.Series:
        faults: dict[int, Fault] = {}
        cells = Cells(Chunk(column.to_frame()), rule.column, faults)
        readings = Readings()
        convert(column, rule, self.options, readings, replace(cells, faults={}))
        try:
            readings.end_inputs(None)
        except ConfigError:
            example = "2024-03-04" if rule.data_type in TIME_TYPES else "1234.5, without quotes"
            raise ConfigError(f"it can be read in two ways. Write it like {example}.") from None
        values = convert(column, rule, self.options, readings, cells)
        if faults and rule.input_format_string:
            return self._read_setting(column, replace(rule, input_format_string=None))
        if faults:
            raise ConfigError(f"{next(iter(faults.values())).reason}.")
        return values


def as_lists(values: pl.Series) -> pl.Series:
    """Each single value as a list of one. Nulls stay null."""
    if isinstance(values.dtype, pl.List):
        return values
    return without(values.reshape((len(values), 1)).arr.to_list(), values.is_null())


def _holds_json(column: pl.Series) -> bool:
    return column.dtype == MIXED and of_kind(column, "json").any()


def _owners(lists: pl.Series) -> pl.Series:
    """The row of each value in `flattened`."""
    return flattened(row_numbers(len(lists)).repeat_by(lists.list.len()))


def _split(column: pl.Series, delimiter: str | None) -> pl.Series:
    """Each cell as a list: its own values, or the parts of its text."""
    if column.dtype == pl.String and delimiter:
        return column.str.split(delimiter)
    if isinstance(column.dtype, pl.Array):
        column = column.arr.to_list()
    if not delimiter and (lists := lists_of(column, wraps=True)) is not None:
        return lists
    if column.dtype != MIXED and not (delimiter and column.dtype == pl.List(pl.String)):
        return as_lists(column)
    rows: list[int] = []
    parts: list[Any] = []
    for row, cell in enumerate(to_values(column)):
        for value in cell if isinstance(cell, list) else [cell]:
            pieces = value.split(delimiter) if delimiter and isinstance(value, str) else [value]
            parts += pieces
            rows += [row] * len(pieces)
    return _grouped(to_column("", parts), pl.Series(rows, dtype=pl.UInt32), len(column))


def _grouped(values: pl.Series, owners: pl.Series, height: int) -> pl.Series:
    pairs = pl.DataFrame({"row": owners.set_sorted(), "value": values})
    rows, lists = pairs.group_by("row", maintain_order=True).agg("value")
    return placed(nulls(height, lists.dtype), rows, lists.alias(""))


def _filled(values: pl.Series, default: pl.Series) -> pl.Series:
    return values.zip_with(values.is_not_null(), default.new_from_index(0, len(values)))


def _filled_untyped(values: pl.Series, default: Any) -> pl.Series:
    """The column keeps its type where the default has it too, and otherwise holds both."""
    fill = to_column("", [default])
    if values.dtype in (pl.String, pl.Null):
        return _filled(values.cast(pl.String), to_text(fill))
    if values.dtype == fill.dtype:
        return _filled(values, fill)
    return to_column("", [default if value is None else value for value in to_values(values)])


def _outside(values: pl.Series, allowed: pl.Series) -> pl.Series:
    if values.dtype != MIXED:
        return ~values.is_in(allowed.implode())
    known = {None, *to_values(allowed)}
    return pl.Series([value not in known for value in to_values(values)], dtype=pl.Boolean)


def _below(left: pl.Series, right: pl.Series) -> pl.Series:
    """Compare row by row; one side may be a single value."""
    if left.dtype != MIXED:
        return left < right
    length = len(right) if len(left) == 1 else len(left)
    sides: list[list[Decimal | None]] = [
        to_values(side) * (length if len(side) == 1 else 1) for side in (left, right)
    ]
    pairs = zip(*sides, strict=True)
    return pl.Series(
        [a is not None and b is not None and a < b for a, b in pairs], dtype=pl.Boolean
    )
