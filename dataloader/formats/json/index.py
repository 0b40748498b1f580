"""Finds the keys and values in valid JSON by its quotes and brackets, without a Python loop."""

from __future__ import annotations

from typing import NamedTuple

import polars as pl

from dataloader.frames.series import codes_of, frame_of, joined, repeated, row_numbers, where

_QUOTE, _BACKSLASH, _COLON, _COMMA, _SPACE, _LINE_END, _OPEN, _CLOSE = b'"\\:, \n{}'
_WIDEST_GAP = 400


class Spans(NamedTuple):
    """Pieces of the text. An end is the position after the last byte."""

    starts: pl.Series
    ends: pl.Series

    def filter(self, mask: pl.Series) -> Spans:
        return Spans(self.starts.filter(mask), self.ends.filter(mask))

    def take(self, positions: pl.Series) -> Spans:
        return Spans(self.starts[positions], self.ends[positions])


class Members(NamedTuple):
    owners: pl.Series
    """The position of each one's object among the `containers` of its depth."""
    keys: Spans
    """Without their quotes."""
    values: Spans

    def filter(self, mask: pl.Series) -> Members:
        return Members(self.owners.filter(mask), self.keys.filter(mask), self.values.filter(mask))


class Index:
    """`data` is valid JSON values, with white space or commas between them."""

    def __init__(self, data: bytes) -> None:
        text = pl.Series([data])
        self._text = pl.lit(text)
        self.codes = codes = codes_of(text)
        self._slashes = where(codes == _BACKSLASH) if _BACKSLASH in data else row_numbers(0)
        quotes = self._unescaped(where(codes == _QUOTE))
        folded = codes | _SPACE  # [ becomes { and ] becomes }
        brackets = where((folded == _OPEN) | (folded == _CLOSE))
        self._brackets = brackets = brackets.filter(quotes.search_sorted(brackets) % 2 == 0)
        self._opens = folded[brackets] == _OPEN
        self._depths = (self._opens.cast(pl.Int32) * 2 - 1).cum_sum()
        """Right after each bracket."""
        firsts = row_numbers(len(quotes) // 2) * 2
        strings = Spans(quotes[firsts] + 1, quotes[firsts + 1])
        following, signs = self._past_gap(strings.ends + 1)
        is_key = signs == _COLON
        self._keys, self._colons = strings.filter(is_key), following.filter(is_key)
        self._last_brackets = _spread(self._colons.search_sorted(brackets), len(self._colons))
        """The number of the bracket before each key."""

    def line_ends(self) -> pl.Series:
        return where(self.codes == _LINE_END)

    def containers(self, depth: int) -> Spans:
        """The objects and arrays that lie so deep. The outermost have depth 1."""
        closes = ~self._opens & (self._depths == depth - 1)
        return Spans(self._brackets.filter(self._enters(depth)), self._brackets.filter(closes) + 1)

    def members(self, depth: int) -> Members:
        """Of the objects that lie so deep."""
        is_here = (self._depths == depth)[self._last_brackets]
        keys, colons = self._keys.filter(is_here), self._colons.filter(is_here)
        entered = self._enters(depth).cast(pl.UInt32).cum_sum()
        owners = (entered - 1)[self._last_brackets.filter(is_here)]
        # A value reaches up to the next key's quote, or up to the brace of its object.
        limits = self.containers(depth).ends[owners]
        next_keys = joined(keys.starts[1:], limits[-1:])
        limits = next_keys.zip_with(next_keys < limits, limits) - 2
        values = Spans(self._past_gap(colons + 1)[0], self._past_gap(limits, back=True)[0] + 1)
        return Members(owners, keys, values)

    def are_filled(self, objects: pl.Series) -> pl.Series:
        """Which of the objects that start at these positions have a member."""
        return self._past_gap(objects + 1)[1] == _QUOTE

    def have_escapes(self, spans: Spans) -> pl.Series:
        """For spans in the order of the text."""
        marks = repeated(False, len(spans.starts), pl.Boolean)
        if self._slashes.is_empty() or marks.is_empty():
            return marks
        slashes = self._slashes.filter(self._slashes < spans.ends[-1])
        found = spans.ends.search_sorted(slashes, side="right")
        return marks.scatter(found.filter(spans.starts[found] <= slashes), True)

    def texts(self, spans: Spans) -> pl.Series:
        """Null for a span that is null. Raises ComputeError for one that is not UTF-8."""
        bounds = frame_of({"start": spans.starts, "length": spans.ends - spans.starts})
        pieces = bounds.select_seq(self._text.bin.slice("start", "length"))
        return pieces.to_series().alias("").cast(pl.String)

    def _enters(self, depth: int) -> pl.Series:
        return self._opens & (self._depths == depth)

    def _unescaped(self, quotes: pl.Series) -> pl.Series:
        """A quote is escaped by an odd number of backslashes."""
        slashes = self._slashes
        lasts = slashes.filter(self.codes[slashes + 1] == _QUOTE)
        if lasts.is_empty():
            return quotes
        runs = slashes.filter(self.codes[slashes - 1] != _BACKSLASH)
        firsts = runs[runs.search_sorted(lasts, side="right") - 1]
        escaped = quotes.search_sorted(lasts.filter((lasts - firsts) % 2 == 0))
        return quotes.filter(repeated(True, len(quotes), pl.Boolean).scatter(escaped, False))

    def _past_gap(self, positions: pl.Series, *, back: bool = False) -> tuple[pl.Series, pl.Series]:
        """Each position moved over white space, and on the way back a comma; and its byte."""
        for _ in range(_WIDEST_GAP):
            codes = self.codes[positions]
            in_gap = (codes <= _SPACE) | (codes == _COMMA) if back else codes <= _SPACE
            if not in_gap.any():
                return positions, codes
            steps = in_gap.cast(pl.UInt32)
            positions = positions - steps if back else positions + steps
        raise ValueError("too much white space")


def _spread(starts: pl.Series, length: int) -> pl.Series:
    """For each position up to `length`, the number of the last start at or before it."""
    is_used = starts < joined(starts[1:], repeated(length, 1, pl.UInt32))
    return repeated(0, length, pl.UInt32).scatter(starts.filter(is_used), where(is_used)).cum_max()
