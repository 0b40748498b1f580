"""Numbers as people write them. A text that cannot be read becomes null."""

from __future__ import annotations

import math
from decimal import Decimal
from functools import partial

import polars as pl

from dataloader.frames.series import without
from dataloader.mapping.series import fill_from, unread

MARKS = ("point", "comma")
DECIMAL_DIGITS = 38
_CURRENCY = (
    r"[A-Z]{0,2}\$|[\p{Sc}--¢]|AUD|BRL|CAD|CHF|CNY|CZK|DKK|EUR|GBP|HUF|INR|JPY|MXN|NOK|NZD|PLN"
    r"|RON|RUB|SEK|TRY|USD|ZAR|TL|zł|Kč|Ft|kr\.?|Fr\.|руб\.?|円|元|원"
)


def _spelling(mark: str, other: str) -> str:
    groups = "|".join(
        rf"[1-9][0-9]{{0,2}}(?:{separator}[0-9]{{3}})+" for separator in (other, " ", "'")
    )
    lakhs = rf"[1-9][0-9]?(?:{other}[0-9]{{2}})+{other}[0-9]{{3}}"
    digits = rf"(?:[0-9]+|{groups}|{lakhs})(?:{mark}[0-9]*)?|{mark}[0-9]+"
    return rf"^[+-]?(?:{digits})(?:[eE][+-]?[0-9]+)?$"


_SPELLINGS = {"point": _spelling(r"\.", ","), "comma": _spelling(",", r"\.")}


def plain_numbers(texts: pl.Series, mark: str) -> pl.Series:
    """Respell numbers that have this decimal mark as programs do, keeping every digit."""
    floats = to_floats(texts)
    usual = texts if floats.null_count() == texts.null_count() else without(texts, floats.is_null())
    if mark == "comma":
        usual = without(usual, texts.str.contains(".", literal=True).fill_null(False))
    return fill_from(usual, texts, partial(_respelled, mark=mark))


def _respelled(texts: pl.Series, mark: str) -> pl.Series:
    text = (
        pl.first()
        .str.replace_many(["\u2212", "\u2013", "\u2019", "\xa0", "\u202f", "\u2009"], [*"--'   "])
        .str.replace_many(list("０１２３４５６７８９．，－＋"), list("0123456789.,-+"))
        .str.strip_chars()
        .str.replace(r"([0-9][.,])--?$", "${1}")  # 5.- is a round price, not a negative one
        .str.replace(r"^(?:\( *([0-9.,].*?) *\)|< *([0-9.,].*?) *>)$", "-${1}${2}")
        .str.replace(r"^([0-9.,].*?) *([+-])$|^([+-]) +", "${2}${1}${3}")
    )
    texts = texts.to_frame().select(text).to_series()
    texts = without(texts, ~texts.str.contains(_SPELLINGS[mark]))
    grouping = "," if mark == "point" else "."
    return texts.str.replace_many(
        [grouping, " ", "'", "." if mark == "point" else ","], ["", "", "", "."]
    )


def currencies(texts: pl.Series) -> pl.Series:
    """The currency signs and codes among the texts, in order."""
    if not len(positions := unread(texts.cast(pl.Float64, strict=False), texts)):
        return texts.clear()
    worded = texts.gather(positions)
    amounts = worded.filter(worded.str.contains(_CURRENCY))
    return amounts.filter(amounts.str.contains("[0-9]")).str.extract(_CURRENCY, 0)


def without_unit(texts: pl.Series, unit: str) -> pl.Series:
    """Take the unit off either end. Between digits, as in 12€50, it stays."""
    spaced = rf"\s*{pl.escape_regex(unit)}\s*"
    return texts.str.replace(rf"^([^0-9]*?){spaced}|{spaced}([^0-9]*)$", "${1}${2}")


def with_sign(texts: pl.Series, word: str, sign: str) -> pl.Series:
    """Turn a word at either end, as in `5.00 DR`, into a sign in front."""
    word = pl.escape_regex(word.strip())
    before, after = rf"{word}\b\.?\s+(.+)|{word}(\P{{L}}.*)", rf"(.*\P{{L}}){word}\.?"
    return texts.str.replace(rf"(?i)^\s*(?:{before}|{after})\s*$", sign + "${1}${2}${3}")


def hundredths(plain: pl.Series, mask: pl.Series) -> pl.Series:
    """Divide the masked numbers by 100, exactly."""
    unscaled = without(plain, plain.str.contains("[eE]"))
    return (unscaled + "e-2").zip_with(mask, plain)


def to_floats(plain: pl.Series) -> pl.Series:
    floats = plain.cast(pl.Float64, strict=False)
    return floats if math.isfinite(floats.sum()) else without(floats, ~floats.is_finite())


def to_integers(plain: pl.Series) -> pl.Series:
    """Whole numbers within 64 bits, `12.0` and `1.2e3` among them."""

    def without_fraction(texts: pl.Series) -> pl.Series:
        return positional(texts).str.replace(r"\.0*$", "").cast(pl.Int64, strict=False)

    return fill_from(plain.cast(pl.Int64, strict=False), plain, without_fraction)


def to_decimals(plain: pl.Series, scale: int) -> pl.Series:
    """Exact numbers with `scale` places. One that would have to be rounded is null."""
    texts = positional(plain)
    texts = without(texts, texts.str.contains(rf"\.[0-9]{{{scale}}}0*[1-9]"))
    return texts.cast(pl.Decimal(DECIMAL_DIGITS, scale), strict=False)


def positional(plain: pl.Series) -> pl.Series:
    """The same numbers with no exponent, no plus sign and no idle zeros in front."""

    def written_out(texts: pl.Series) -> pl.Series:
        texts = without(texts, texts.str.contains(r"[eE][+-]?0*[1-9][0-9]{3}|[nN]"))
        return pl.Series([text and format(Decimal(text), "f") for text in texts], dtype=pl.String)

    usual = plain.str.contains(r"^-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?$")
    return fill_from(without(plain, ~usual), plain, written_out)


def likely_mark(doubtful: pl.Series, whole: bool, comma_likely: bool) -> str | None:
    """The decimal mark to assume for texts such as `1.234` when nothing else tells."""
    has_comma, has_point = (doubtful.str.contains(sign, literal=True).any() for sign in ",.")
    if not has_comma and not comma_likely:
        return "point"
    # In a column of whole numbers 1,234 has a single reading, but 1,000 still has two.
    if whole and has_comma != has_point and not doubtful.str.contains("[.,]000").all():
        return "comma" if has_point else None if comma_likely else "point"
    return None
