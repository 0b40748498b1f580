from datetime import UTC, date, datetime, timedelta, timezone

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dataloader.frames.times import time_texts
from dataloader.mapping.typing.times import read_formatted, read_times

DAY = "2024-03-05T00:00:00"
AFTERNOON = "2024-03-05T14:07:00"


def check(typed, cases, options=None, **settings):
    read = typed(list(cases), options, **{"data_type": "datetime", **settings})
    assert dict(zip(cases, read, strict=True)) == cases


def test_spellings_of_a_day(typed):
    days = """2024-03-05|2024-3-5| 2024/03/05 |2024.03.05|20240305|5 March 2024
        |05-Mar-24|5. März 2024|05MAR2024
        |March 5, 2024|Mar. 5th, 2024|Tuesday, March 5, 2024|5 de marzo de 2024|2024 Mar 5
        |5 mars 2024|2024年3月5日|２０２４-０３-０５
        |2024.03.05.|2024. 3. 5.|2024년 3월 5일|mardi 5 mars 2024|martes, 5 de marzo de 2024"""
    check(typed, dict.fromkeys(days.split("|"), DAY))


def test_spellings_of_a_time(typed):
    times = """2024-03-05T14:07:00|2024-03-05 14:07|2024-03-05T14:07:00.999999999
        |2024-03-05T14:07:00Z|2024-03-05T16:07:00+02:00|2024-03-05 09:07:00 -0500|2024-03-05t14:07z
        |2024-03-05 15:07:00+01|2024-03-05 2:07 PM|2024-03-05 2:07:00\u202fp.m.|20240305140700
        |Tue, 05 Mar 2024 14:07:00 GMT|Tue Mar  5 14:07:00 2024|Tue Mar 05 09:07:00 EST 2024
        |20240305T140700Z|2024-03-05 14:07:00,5|March 5, 2024 at 2:07pm|2024-03-05 16:07 GMT+2
        |05/Mar/2024:14:07:00 +0000|2024-03-05T19:37:00.123+05:30|2024-03-05 14:07:00 UTC
        |2024/03/05 3:07:00 PM GMT+1|05-MAR-24 02.07.00.000000 PM|2024-03-05-14.07.00.000000
        |2024-03-05 15:07:00 +0100 CET|2024-03-05T15:07:00+01:00[Europe/Paris]|5.3.2024 klo 14.07
        |5 mars 2024 à 14:07|Di., 05.03.2024 14:07|2024. 3. 5. 오후 2:07:00"""
    check(typed, dict.fromkeys(times.split("|"), AFTERNOON))


def test_what_is_no_date_is_rejected(typed):
    cells = """2024-02-30|2024-05-00|2024-13-01|2024-03-05 25:00|20245-01-01|-2024-01-01|infinity
        |45356|1709647620|2024-03|5 March|24-03-05|2024-03-05 14:07 IST|2024-03-05x
        |2024035|0000-01-01"""
    check(typed, {"20240305": DAY, **dict.fromkeys(cells.split("|"), "rejected")})


def test_short_years_and_early_years(typed):
    cases = {"25.03.2024": "2024-03-25T00:00:00", "5.3.24": DAY, "1.1.69": "1969-01-01T00:00:00"}
    check(typed, cases | {"0001-01-01": "0001-01-01T00:00:00"})


@pytest.mark.parametrize(
    ("pattern", "cases"),
    [
        (
            "%d.%m.%Y",
            {"5.3.2024": DAY, " 05.03.24": DAY, "2024-03-05": DAY, "3/5/2024": "rejected"},
        ),
        ("%m/%d/%Y", {"3/5/2024 2:07 PM": AFTERNOON, "13/5/2024": "rejected"}),
        ("%Y-%d-%m", {"2024-05-03": DAY, "2024-03-25": "rejected"}),
        ("%Y-%m-%d %H:%M:%S,%f%z", {"2024-03-05 15:7:0,500+01:00": AFTERNOON}),
        ("%Y-%m-%dT%H:%M:%S.%f%z", {"2024-03-05T15:07:00.5+01:00": AFTERNOON}),
        ("%F %T %Z", {"2024-03-05 15:07:00 CET": AFTERNOON}),
        ("%Y-%m-%d %H", {"2024-03-05 00": DAY}),
        ("%A %Y/%j", {"Tuesday 2024/065": DAY, "Tuesday": "rejected"}),
        ("%b %Y", {"Mar 2024": "2024-03-01T00:00:00"}),
        ("%s", {"1709647620": AFTERNOON, "1709647620.9": AFTERNOON, "1709647620000": "rejected"}),
        ("%s", {1709647620: AFTERNOON, -1: "1969-12-31T23:59:59"}),
        ("epoch_ms", {"1709647620000": AFTERNOON}),
        ("spreadsheet", {"45356": DAY, "45356.5881944444": AFTERNOON, "1e300": "rejected"}),
    ],
)
def test_formats(typed, pattern, cases):
    check(typed, cases, input_format_string=pattern)


def test_a_real_date_needs_no_format(typed):
    ahead = timezone(timedelta(hours=2))
    mixed = {date(2024, 3, 5): DAY, datetime(2024, 3, 5, 16, 7, tzinfo=ahead): AFTERNOON}
    for cases in (
        mixed | {"2024-05-03": DAY},
        {date(2024, 3, 5): DAY},
        {datetime(2024, 3, 5): DAY},
    ):
        check(typed, cases, input_format_string="%Y-%d-%m")


def test_the_timezone_applies_to_times_without_one(typed, monkeypatch):
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    berlin = {"timezone": "Europe/Berlin"}
    cases = {
        "2024-03-05 15:07": AFTERNOON,
        "2024-03-05T14:07:00Z": AFTERNOON,
        "2025-10-26 02:30": "2025-10-26T00:30:00",
        "2025-03-30 02:30": "2025-03-30T01:30:00",
        datetime(2024, 3, 5, 15, 7): AFTERNOON,
    }
    check(typed, cases, berlin)
    check(typed, {"2024-03-05T14:07Z": AFTERNOON}, berlin, input_format_string="%Y-%m-%dT%H:%MZ")


def test_a_date_is_the_day_as_written(typed):
    cases = dict.fromkeys(["2024-03-05", "2024-03-05T00:30:00+09:00", "2024-03-05 23:59"], DAY)
    check(typed, cases, {"timezone": "Pacific/Auckland"}, data_type="date")


def test_created_at_takes_its_format_from_the_facets_file(load):
    facets = {"at": {"input_format_string": "%m/%d/%Y", "import": False}}
    loaded = load(
        "id,at\n1,3/5/2024\n2,\n3,soon\n", map_id="id", map_created_at="at", facets=facets
    )
    assert loaded.items == [{"id": "1", "created_at": DAY}, {"id": "2"}]
    assert loaded.reasons == ["'soon' is not a date in the format %m/%d/%Y"]


def test_a_wrong_zone_is_refused(refusal):
    assert "'Europe/Berlin'" in refusal("a\n1\n", timezone="Berlin")


@settings(max_examples=60)
@given(
    st.lists(st.datetimes(datetime(1969, 1, 1), datetime(2068, 1, 1)), min_size=1, max_size=10),
    st.sampled_from(["%Y-%m-%d", "%d/%m/%y", "%-d.%-m.%Y", "%d %B %Y", "%b %-d, %Y", "%d-%m-%Y"]),
    st.sampled_from(["", " %H:%M", "T%H:%M:%S.%f", " %I:%M:%S %p", " %H:%M:%S%z"]),
)
def test_reading_agrees_with_strptime(times, day, clock):
    texts = [time.replace(tzinfo=UTC).strftime(day + clock) for time in times]
    pattern = (day + clock).replace("%-", "%")
    expected = [datetime.strptime(text, pattern).replace(tzinfo=None) for text in texts]
    assert read_times(pl.Series(texts), "day-first").to_list() == expected
    assert read_formatted(pl.Series(texts), pattern, "UTC").to_list() == expected


def test_dotnet_dates_are_instants(typed):
    cases = {
        "2024-03-05T15:07:00": AFTERNOON,
        "/Date(1709647620000)/": AFTERNOON,
        "\\/Date(1709647620999-0500)\\/": AFTERNOON,
        "/Date(-1000)/": "1969-12-31T23:59:59",
        "/Date(99999999999999999999)/": "rejected",
        "/Date()/": "rejected",
    }
    check(typed, cases, {"timezone": "Europe/Zurich"})


def test_a_dotnet_date_is_the_writers_day(typed):
    days = ["/Date(1709593200000+0100)/", "/Date(1709695740000-0330)/", "/Date(1709596800000)/"]
    check(typed, dict.fromkeys(days, DAY), data_type="date")


@settings(max_examples=100)
@given(
    st.dates(max_value=date(9950, 1, 1)) | st.dates(date(1920, 1, 1), date(1971, 1, 1)),
    st.lists(
        st.none()
        | st.timedeltas(timedelta(), timedelta(18_000))
        | st.integers(0, 2000).map(timedelta),
        min_size=1,
        max_size=4,
    ),
)
def test_times_that_are_looked_up_read_as_written_ones(day, steps):
    start = datetime(day.year, day.month, day.day)
    times = [None if step is None else start + step for step in steps]
    expected = [time and time.isoformat(timespec="seconds") for time in times]
    for copies in (1, 1024):
        column = pl.Series(times * copies, dtype=pl.Datetime("us"))
        assert time_texts(column, has_fraction=False).to_list() == expected * copies
        assert time_texts(column).to_list() == [one and one.isoformat() for one in times] * copies
        days = [time and time.date().isoformat() for time in times]
        assert time_texts(column.cast(pl.Date)).to_list() == days * copies


def test_brackets_after_a_clock_time_hold_its_zone(typed):
    same = """2024-03-05 06:07 (PST)|2024-03-05 14:07 (UTC)|2024-03-05 2:07 PM (GMT)
        |2024-03-05 15:07 (Tue)|2024-03-05 15:07 (local time)|2024-03-05 15:07 (approx)
        |2024-03-05 15:07:00 +0100 (Central European Time)"""
    cases = {**dict.fromkeys(same.split("|"), AFTERNOON), "2024-03-05 14:07 (IST)": "rejected"}
    check(typed, cases, {"timezone": "Europe/Zurich"})


def test_a_year_is_not_split_into_a_day_and_a_year():
    texts = pl.Series(["Mar 5 24", "Mar 2024", "Mar 5 24 10:00", "Jun 1998 10:00"])
    assert read_times(texts, None).is_null().to_list() == [False, True, False, True]
