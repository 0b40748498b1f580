"""Dates and times by a format, or as people write them. Results are in UTC; null where unfit."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, date, datetime
from functools import partial
from typing import Any, cast

import polars as pl

from dataloader.frames.series import is_empty, nulls, without
from dataloader.mapping.series import fill_from
from dataloader.mapping.typing.numbers import plain_numbers, to_floats

ORDERS = ("day-first", "month-first")

# English, then what German, French, Spanish, Italian, Dutch and Portuguese add.
_MONTH_NAMES = """
jan january januar jänner janvier janv enero ene gennaio gen januari janeiro
feb february februar février févr fév febrero febbraio februari fevereiro fev
mar march märz mär mrz mars marzo maart mrt março
apr april avril avr abril abr aprile
may mai mayo maggio mag mei maio
jun june juni juin junio giugno giu junho
jul july juli juillet juil julio luglio lug julho
aug august août agosto ago augustus
sep september sept septembre septiembre settembre set setembro
oct october oktober okt octobre octubre ottobre ott outubro out
nov november novembre noviembre novembro
dec december dezember dez décembre déc diciembre dic dicembre dezembro
""".upper()
_MONTHS = {name: line[:3] for line in _MONTH_NAMES.splitlines() for name in line.split()}
_MONTH = "|".join(dict.fromkeys(_MONTHS.values()))
# MAR is left out: it is also a month.
_WEEKDAY = (
    "(?:MON|TUE|WED|THU|FRI|SAT|SUN|DIE|MIT|DON|FRE|SAM|SON|LUN|MER|JEU|VEN|DIM|MIÉ|JUE|VIE|SÁB"
    r"|DOM|GIO|SAB)\p{L}*|MO|DI|MI|DO|FR|SA|SO|MARDI|MARTES|MARTEDÌ"
)
_DATE = r"[0-9]+[-/.](?:[0-9]+|\p{L}+)[-/.][0-9]+"
_SMALL = "[0-9]{1,2}"
_YEAR = "(?P<year>[0-9]{4}|[0-9]{2})"
_NEEDS_ORDER = rf"^{_SMALL}[-/.]{_SMALL}[-/.]"
_GAP = "[-/., ]{1,2}"
# Each spelling of a day, and its format. `order` stands for %d and %m, in the column's order.
_DAYS = {
    rf"[0-9]{{4}}(?P<a>[-/.]|\. ){_SMALL}(?P=a){_SMALL}": "%Y{a}%m{a}%d",
    rf"[0-9]{{4}}(?P<a>{_GAP})(?:{_MONTH})(?P<b>{_GAP}){_SMALL}": "%Y{a}%b{b}%d",
    rf"{_SMALL}(?P<a>[/.]|\. |-(?=.{{2,3}}[0-9]{{4}})){_SMALL}(?P=a){_YEAR}": "{order}{a}{year}",
    rf"{_SMALL}(?P<a>{_GAP}|)(?:{_MONTH})(?P<b>{_GAP}|){_YEAR}": "%d{a}%b{b}{year}",
    rf"(?:{_MONTH})(?P<a>{_GAP}){_SMALL}(?P<b>{_GAP}){_YEAR}": "%b{a}%d{b}{year}",
    "(?:1[89]|2[01])[0-9]{6}": "%Y%m%d",
}
_CLOCK = (
    rf"(?:(?P<gap>T|,? |:|)(?:(?P<packed>[0-9]{{6}})|{_SMALL}:{_SMALL}(?P<seconds>:{_SMALL})?)"
    r"(?P<fraction>\.[0-9]+)?(?P<half> ?[AP]M)?(?P<zone> ?(?:Z|[+-][0-9]{2}(?::?[0-9]{2})?))?)?"
)
_DOTNET = r"^\s*\\?/Date\((-?[0-9]+)(?:([+-])([0-9]{2})([0-9]{2}))?\)\\?/\s*$"
_ENDING = re.compile(
    r":[0-9]{2}(?:\.(?P<fraction>[0-9]{6}|[0-9]{3}))?"
    r"(?P<zone>Z|[+-](?P<hours>[01][0-9])(?::?(?P<minutes>[0-5][0-9]))?)?$"
)
_ANY_MONTH = f"(?:{'|'.join(_MONTHS)})"
UNSORTED_DATE = (
    r"(?i)^\s*(?:\d\d?[./-] ?\d\d?[./-] ?\d{2,4}\b|\d{4}[./-](?:\d[./-]\d|\d\d[./-]\d(?:\D|$))"
    rf"|(?:[a-z]+,? )?(?:\d\d?[a-z]*[./ -]+(?:of |de )?{_ANY_MONTH}\b|{_ANY_MONTH}[. -]+\d))"
)
"""Text that looks like a date, in a spelling whose alphabetical order is not that of time."""
TIME = pl.Datetime("us")
_SPELLINGS_TRIED = 3
_DAY = 86_400_000_000
# Microseconds in one unit, and the count at the start of 1970.
COUNTS = {"%s": (1_000_000, 0), "epoch_ms": (1000, 0), "spreadsheet": (_DAY, 25_569)}
_FIRST, _LAST = -62_135_596_800_000_000, 253_402_300_799_999_999  # the years 1 to 9999
_YEAR_1000 = -30_610_224_000_000_000
_SHORTHANDS = {"%F": "%Y-%m-%d", "%T": "%H:%M:%S", "%D": "%m/%d/%y", "%R": "%H:%M", "%e": "%d"}
_ZONES = {
    "+0000": "Z UT UTC GMT WET",
    "+0100": "CET MEZ WEST",
    "+0200": "CEST MESZ EET",
    "+0300": "EEST MSK",
    "+0800": "HKT SGT AWST",
    "+0900": "JST KST",
    "+0930": "ACST",
    "+1000": "AEST",
    "+1030": "ACDT",
    "+1100": "AEDT",
    "+1200": "NZST",
    "+1300": "NZDT",
    "-0400": "EDT",
    "-0500": "EST CDT",
    "-0600": "MDT",
    "-0700": "MST PDT",
    "-0800": "PST",
}
_OFFSETS = {name: offset for offset, names in _ZONES.items() for name in names.split()}


def read_times(texts: pl.Series, order: str | None, zone: str = "UTC") -> pl.Series:
    """Read any known spelling. With no `order`, those like 03/04/2024 stay unread."""
    if order is None and re.match(_NEEDS_ORDER, str(texts.first(ignore_nulls=True))):
        texts = without(texts, texts.str.contains(_NEEDS_ORDER))  # respelling them is in vain
    return _read_spellings(texts, partial(format_of, order=order), zone)


def read_formatted(texts: pl.Series, pattern: str, zone: str) -> pl.Series:
    """Read by the format, and besides it only spellings that cannot contradict it."""
    numeric = re.search(r"%([dm])([-/.])%[dm]", pattern)
    day_first = numeric is not None and numeric[1] == "d"

    def agreeing_format(text: str) -> str | None:
        found = format_of(text, ORDERS[not day_first])
        if found is None or "%b" in found:
            return found
        if found.startswith("%Y"):
            contradicts = re.match(r"%[Yy]\W?%d", pattern) or found.startswith("%Y%m")
            return None if contradicts else found
        return found if numeric and pattern.startswith(found[:5]) else None

    times = read_format(texts, pattern, zone)
    times = fill_from(times, texts, lambda rest: read_format(rest.str.strip_chars(), pattern, zone))
    return fill_from(times, texts, partial(_read_spellings, format_for=agreeing_format, zone=zone))


def read_dotnet_times(texts: pl.Series, *, as_written: bool) -> pl.Series:
    """`/Date(1700000000000+0100)/` counts milliseconds in UTC, whatever the writer's offset."""
    parts = texts.str.extract_groups(_DOTNET).struct.unnest()
    count, sign, hours, minutes = (part.alias("") for part in parts)
    times = read_format(count, "epoch_ms", "UTC")
    if not as_written:
        return times
    offset = (sign + hours).cast(pl.Int64) * 60 + (sign + minutes).cast(pl.Int64)
    return in_range((times.cast(pl.Int64) + offset.fill_null(0) * 60_000_000).cast(TIME))


def parse_time(text: str, pattern: str | None = None, order: str | None = None) -> date | None:
    """One text as a date or, if it has a clock time, a datetime with the offset that it names."""
    tidy = _respelled(pl.Series([text])).item()
    # strptime takes at most six digits of a fraction, and no offset without minutes.
    tidy = re.sub(r"(:[0-9.]+ ?[+-][0-9]{2})$", r"\g<1>00", re.sub(r"(\.\d{6})\d+", r"\1", tidy))
    for spelled, known in ((text.strip(), pattern), (tidy, format_of(tidy, order))):
        with suppress(ValueError, re.error):
            if known:
                moment = datetime.strptime(spelled, known)
                return moment if re.search("%[HIcX]", known) else moment.date()
    return None


def format_of(text: str, order: str | None) -> str | None:
    """The `strptime` format of one value, if it is a known spelling."""
    for day, template in _DAYS.items():
        if found := re.fullmatch(day + _CLOCK, text):
            parts = found.groupdict()
            if "{order}" in template and order is None:
                return None
            fields = ("%d", "%m") if order == "day-first" else ("%m", "%d")
            parts["order"] = (parts.get("a") or "").join(fields)
            parts["year"] = "%y" if len(parts.get("year") or "") == 2 else "%Y"
            return template.format_map(parts) + _clock_format(found)
    return None


def likely_order(doubtful: pl.Series) -> str | None:
    """The order to assume when nothing else tells: dates with dots have the day first."""
    return "day-first" if doubtful.str.contains(r"^\D*\d+\.").all() else None


def _clock_format(found: re.Match[str]) -> str:
    if found["gap"] is None:
        return ""
    hour = "%I" if found["half"] else "%H"
    clock = f"{hour}%M%S" if found["packed"] else f"{hour}:%M" + (":%S" if found["seconds"] else "")
    if found["fraction"] and clock.endswith("%S"):
        clock += ".%f"
    for part, field in (("half", "%p"), ("zone", "%z")):
        if found[part]:
            clock += " " * found[part].startswith(" ") + field
    return found["gap"] + clock


def _read_spellings(
    texts: pl.Series, format_for: Callable[[str], str | None], zone: str
) -> pl.Series:
    def read_like(samples: Iterable[Any], texts: pl.Series) -> pl.Series:
        times = nulls(len(texts), TIME)
        for pattern in filter(None, dict.fromkeys(map(format_for, samples))):
            times = fill_from(times, texts, partial(read_format, pattern=pattern, zone=zone))
        return times

    def read_untidy(texts: pl.Series) -> pl.Series:
        distinct = texts.unique()
        tidy = _respelled(distinct)
        # Whether digits are a date depends on the century, and otherwise only on their places.
        shapes = tidy.str.head(2) + tidy.str.replace_all("[0-9]", "0")
        times = read_like(tidy.filter(shapes.is_first_distinct()), tidy)
        return texts.replace_strict(distinct, times, default=None, return_dtype=TIME)

    def read(texts: pl.Series, tries: int) -> pl.Series:
        """Most columns have one spelling or a few, and respelling takes five times as long."""
        times = read_like([texts.first(ignore_nulls=True)], texts)
        has_more_tries = tries > 1 and not is_empty(times)
        return fill_from(
            times, texts, partial(read, tries=tries - 1) if has_more_tries else read_untidy
        )

    return nulls(len(texts), TIME) if is_empty(texts) else read(texts, _SPELLINGS_TRIED)


def _respelled(texts: pl.Series) -> pl.Series:
    """Upper case, single spaces, English months, offsets for zones, and no idle words."""
    text = pl.first().str.head(80).str.normalize("NFKC").str.to_uppercase()
    for pattern, replacement in (
        (r"\s+", " "),
        (rf"^ | $| ?\((?:{_WEEKDAY}|LOCAL(?: TIME)?)\)$| UHR$", ""),
        # Straight after a clock time, brackets hold its zone. Elsewhere they hold a remark.
        (r"([ T][0-9]{1,2}:[0-9:.]+(?: ?[AP]M)?) ?\(([A-Z]{1,5}|[A-Z ]+ TIME)\)$", "${1} ${2}"),
        (r" ?\([A-Z ]+\)$", ""),
        (r"(:[0-9.]+ ?(?:[+-][0-9:]{4,5}|Z))(?: [A-Z]{3,5}|\[[A-Z_/]+\])$", "${1}"),
        (rf"^(?:{_WEEKDAY})\.?,? ", ""),
        (r"([0-9])(?:ST|ND|RD|TH|ER)\b", "${1}"),
        (r" (?:OF|DE|AT|UM|À|OM|ÀS|A LAS|ALLE|KL\.?|KLO|-) ", " "),
        (r"([AP])\. ?M\.?", "${1}M"),
        (r"([0-9]{4})[年년] ?([0-9]+)[月월] ?([0-9]+)[日일]", "${1}-${2}-${3}"),
        (r"^([0-9]+\. ?[0-9]+\. ?[0-9]+)\.( |$)", "${1}${2}"),
        (r" 오전 (.*)", " ${1} AM"),
        (r" 오후 (.*)", " ${1} PM"),
        (rf"^({_DATE})[ T-]([0-9]{{1,2}})\.([0-9]{{2}})\.([0-9]{{2}})", "${1} ${2}:${3}:${4}"),
        (rf"^({_DATE}) ([0-9]{{1,2}})[.H]([0-9]{{2}})$", "${1} ${2}:${3}"),
        (r"(^| |T)([0-9]{1,2}) ?([AP]M)\b", "${1}${2}:00 ${3}"),
        (r"(:[0-9]{2}),([0-9])", "${1}.${2}"),
        (r"^([A-Z]+ [0-9]+) ([0-9]+:.*) ([0-9]{4})$", "${1} ${3} ${2}"),
    ):
        text = text.str.replace_all(pattern, replacement)
    texts = texts.to_frame().select(text).to_series()
    parts = texts.str.extract_groups(r"^(\P{L}*)(\p{L}{3,})(.*)$").struct.unnest()
    before, word, after = (part.alias("") for part in parts)
    month = word.replace_strict(_MONTHS, default=None, return_dtype=pl.String)
    return with_offsets((before + month + after).fill_null(texts))


def checked_format(given: str) -> str:
    """The format without shorthands. Raises ValueError if it cannot read a date."""
    if given in COUNTS:
        return given
    pattern = re.sub(
        r"%-?(.)", lambda found: _SHORTHANDS.get(f"%{found[1]}", f"%{found[1]}"), given
    )
    # A closing Z or UTC is the zone, even where the format has it as plain text.
    pattern = re.sub(r"(%Z|(?<!%)Z|UTC|GMT)$", "%z", pattern).replace("%z%z", "%z")
    if not re.search("%[YyGcx]", pattern):
        raise ValueError("it has no year; write it like %d.%m.%Y")
    try:
        datetime.strptime(datetime(2001, 2, 3, tzinfo=UTC).strftime(pattern), pattern)
    except re.error:
        raise ValueError("it has a field twice; %m is the month and %M the minute") from None
    return pattern


def read_format(texts: pl.Series, pattern: str, zone: str) -> pl.Series:
    if pattern in COUNTS:
        return _read_counts(texts, pattern, zone)
    if "%S,%f" in pattern and pattern.count(",") == 1:  # as loggers write it
        texts, pattern = texts.str.replace(",", ".", literal=True), pattern.replace(",", ".")
    parse = _parse_columnwise if _suits_polars(pattern) else _parse_one_by_one
    times = parse(texts, pattern)
    if "%z" in pattern:
        times = fill_from(times, texts, lambda rest: parse(with_offsets(rest), pattern))
    return in_range(times if "%z" in pattern else to_utc(times, zone))


def with_offsets(texts: pl.Series) -> pl.Series:
    """Replace a zone's abbreviation, where it has one meaning, by its offset."""
    texts = texts.str.replace(r"(?:UTC|GMT) ?([+-])", "${1}").str.replace(
        r"((?::[0-9]{2}|[AP]M) ?[+-])([0-9](?::[0-9]{2})?)$", "${1}0${2}"
    )
    offset = texts.str.extract("([A-Z]+)$").replace_strict(_OFFSETS, default=None)
    return (texts.str.replace("[A-Z]+$", "") + offset).fill_null(texts)


def to_utc(local: pl.Series, zone: str) -> pl.Series:
    """A time that a clock change repeats or skips takes the offset from before the change."""
    if zone == "UTC":
        return local

    def convert(times: pl.Series, days_back: int = 0) -> pl.Series:
        earlier = (times.cast(pl.Int64) - days_back * _DAY).cast(TIME)
        zoned = earlier.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")
        return (zoned.cast(pl.Int64) + days_back * _DAY).cast(TIME)

    local = in_range(local)
    return fill_from(convert(local), local, partial(convert, days_back=1))


def in_range(times: pl.Series) -> pl.Series:
    earliest, latest = _span(times)
    if earliest >= _FIRST and latest <= _LAST:
        return times
    count = times.cast(pl.Int64)
    return without(times, (count < _FIRST) | (count > _LAST))


def _span(times: pl.Series) -> tuple[int, int]:
    counts = times.cast(pl.Int64)
    return cast(int, counts.min() or 0), cast(int, counts.max() or 0)


def _suits_polars(pattern: str) -> bool:
    fields = set(re.findall("%(.)", pattern.replace("%S.%f", "%S")))
    has_day = "d" in fields and not fields.isdisjoint("mbB")
    clock = fields - set("YymbBd")
    return has_day and (not clock or clock - set("Sz") in (set("HM"), set("IMp")))


def _parse_columnwise(texts: pl.Series, pattern: str) -> pl.Series:
    chrono = pattern.replace("%S.%f", "%S%.f").replace("%z", "%#z")
    if re.match("%Y%m%d|%d%m%Y|%m%d%Y", pattern):  # 2024111 could be January or November
        texts = without(texts, ~texts.str.contains("^[0-9]{8}"))
    if re.search("%[dm] %[dmyY]", pattern):  # polars would split 2024 in two to find the space
        gaps = len(re.findall("%[dmyY](?= %[dmyYHI])", pattern))
        texts = without(texts, texts.str.count_matches(r"[0-9]\s+\b") < gaps)

    def parse(texts: pl.Series, chrono: str) -> pl.Series:
        return texts.str.strptime(TIME, chrono, strict=False, cache=False)

    def parse_fully(texts: pl.Series) -> pl.Series:
        return parse(texts, chrono).cast(pl.Int64).cast(TIME)

    # polars is five times as quick where it knows the fraction's length and meets no offset.
    ending = _ENDING.search(str(texts.first(ignore_nulls=True)))
    fixed, ahead = chrono, 0
    if ending and chrono.endswith("%#z") and ending["zone"]:
        fixed = chrono.removesuffix("%#z") + ending["zone"]
        ahead = (int(ending["hours"] or 0) * 60 + int(ending["minutes"] or 0)) * 60_000_000
        ahead *= -1 if ending["zone"].startswith("-") else 1
    if ending and ending["fraction"]:
        fixed = fixed.replace("%.f", f".%{len(ending['fraction'])}f")
    if fixed == chrono:
        times = parse_fully(texts)
    else:
        times = fill_from(
            (parse(texts, fixed).cast(pl.Int64) - ahead).cast(TIME), texts, parse_fully
        )
    if "%y" in pattern:  # as in Python, 69 is 1969
        late = times.dt.year() == 2069
        return times.dt.offset_by("-100y").zip_with(late, times) if late.any() else times
    if _span(times)[0] < _YEAR_1000:  # polars would take 1.2.24 for the year 24
        short = times.cast(pl.Int64) < _YEAR_1000
        return without(times, short & ~texts.str.contains(r"^[^:]*\b0[0-9]{3}"))
    return times


def _parse_one_by_one(texts: pl.Series, pattern: str) -> pl.Series:
    def parse(text: str) -> datetime | None:
        try:
            time = datetime.strptime(text, pattern)
            return time.astimezone(UTC).replace(tzinfo=None) if time.tzinfo else time
        except (ValueError, OverflowError):
            return None

    times = {text: parse(text) for text in texts.drop_nulls().unique()}
    return pl.Series(list(map(times.get, texts)), dtype=TIME)


def _read_counts(texts: pl.Series, pattern: str, zone: str) -> pl.Series:
    unit, start = COUNTS[pattern]
    plain = fill_from(plain_numbers(texts, "point"), texts, partial(plain_numbers, mark="comma"))
    counts = to_floats(plain) - start
    if pattern != "spreadsheet":
        return in_range((counts * unit).round().cast(pl.Int64, strict=False).cast(TIME))
    # Spreadsheets count a 29 February 1900 that never was, and keep times to the millisecond.
    counts = without(counts, (counts < 61 - start) | (counts > _LAST / unit))
    times = ((counts * (unit // 1000)).round().cast(pl.Int64) * 1000).cast(TIME)
    return in_range(to_utc(times, zone))
