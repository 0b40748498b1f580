"""Rejects are exported, pass through a real spreadsheet, and are replayed."""

import csv
import hashlib
import io
import json
import re
import subprocess
from pathlib import Path

import openpyxl
import polars as pl
import pytest

import dataloader
from dataloader.formats.spreadsheet import is_converted, is_garbled, is_mangled
from dataloader.state.folder import StateFolder
from dataloader.web.access import AccessRules
from dataloader.web.app import create_app
from tests.servers._programs import find_program

CELLS = [
    *("007", "7", "00501", "1234567890123456789", "1234567890123456790", "1.50", "1,234", "1,5"),
    *("1.234,50", "12E3", "0.1234567890123456789", "5%", "$5", "(5)", "-0", "+41 79", ".5", "1/2"),
    *(
        "Jan 5",
        "2024-1-5",
        "1/5/1950",
        "05.01.2024",
        "2024-01-05T22:30:15.123456",
        "10:30",
        "1.2.3",
    ),
    *("2024-01-05 10:30", "true", "'007", "=1+1", "@a", "a\r\nb", "a\x01b", "_x0041_", "<r>a</r>"),
    *("Zürich Ý 東京 😀", "€5", "x" * 40_000),
]
CSV, XLSX = "csv:Text - txt - csv (StarCalc):44,34,{}", "xlsx"
UTF_8, CP_1252, ENGLISH, GERMAN = 76, 1, 1033, 1031


@pytest.fixture(scope="session")
def calc(tmp_path_factory):
    """Open a file in LibreOffice, and save it as `kind`."""
    profile = f"-env:UserInstallation={tmp_path_factory.mktemp('calc').as_uri()}"

    def calc(file, kind, charset=UTF_8, language=ENGLISH):
        opening = [f"--infilter=CSV:44,34,{charset},1,,{language},false,true"] * (".csv" in file)
        command = [find_program("soffice"), profile, "--headless", *opening, "--convert-to", kind]
        subprocess.run([*command, "--outdir", "saved", file], check=True, capture_output=True)
        return f"saved/{Path(file).stem}.{kind.partition(':')[0]}"

    return calc


def load(write, rows, **options):
    file = write("in.jsonl", "\n".join(map(json.dumps, rows)))
    options = {"key": "id", "facets": {"n": {"data_type": "int"}}, **options}
    return dataloader.load(source_file=file, destination="sqlite:///out.db", table="t", **options)


def delivered():
    frames = dataloader.read(
        source_type="database", db_connection="sqlite:///out.db", input_table="t"
    )
    return [row for frame in frames for row in frame.to_dicts()]


def mend(file, old, new):
    if file.endswith(".csv"):
        Path(file).write_bytes(
            Path(file).read_bytes().replace(f",{old},".encode(), f",{new},".encode())
        )
    else:
        book = openpyxl.load_workbook(file)
        for cell in (cell for row in book.active for cell in row if cell.value == old):
            cell.value = new
        book.save(file)


@pytest.mark.parametrize(
    ("export", "kind", "opening"),
    [
        ("bad.csv", CSV.format(UTF_8), {}),
        ("bad.csv", CSV.format(UTF_8), {"charset": CP_1252, "language": GERMAN}),
        ("bad.csv", CSV.format(CP_1252), {"charset": CP_1252}),
        ("bad.csv", XLSX, {}),
        ("bad.xlsx", XLSX, {}),
        ("bad.xlsx", CSV.format(UTF_8), {}),
    ],
)
def test_only_the_mended_cells_differ(cli, write, calc, export, kind, opening):
    rows = [
        {"id": cell[:99], "n": "one", "007": cell, "größe": cell, "_text": "own"} for cell in CELLS
    ]
    rows[1]["n"] = 7  # the row that `007` must not overwrite
    assert load(write, rows).rejected == len(rows) - 1
    cli("rejects", "in.jsonl", "--export", export)
    saved = calc(export, kind, **opening)
    mend(saved, "one", "1")
    cli("replay", "in.jsonl", saved)
    after_replay = {row["id"]: row for row in delivered()}

    Path("out.db").unlink()
    load(write, [{**row, "n": 1} if row["n"] == "one" else row for row in rows])
    assert after_replay == {row["id"]: row for row in delivered()}


@pytest.mark.parametrize("export", ["bad.csv", "bad.xlsx"])
def test_a_change_that_no_spreadsheet_made_is_taken(cli, write, export):
    load(write, [{"id": "a", "n": "one", "zip": "007", "town": "Müller"}])
    cli("rejects", "in.jsonl", "--export", export)
    for old, new in [("one", "1"), ("007", "7"), ("Müller", "Möller")]:
        mend(export, old, new)
    cli("replay", "in.jsonl", export)
    assert delivered() == [{"id": "a", "n": 1, "zip": "7", "town": "Möller"}]


def test_a_file_saved_in_an_unclear_encoding_is_refused(cli, write, calc):
    load(write, [{"id": cell, "n": "one", "größe": cell} for cell in CELLS])
    cli("rejects", "in.jsonl", "--export", "bad.csv")
    saved = calc("bad.csv", CSV.format(CP_1252))
    assert "Save it as CSV in UTF-8" in cli("replay", "in.jsonl", saved, code=2).err


def test_a_spreadsheet_s_guess_does_not_mend_a_bad_cell(cli, write, calc):
    rows = [{"id": "a", "day": "1/2"}, {"id": "b", "day": "5th"}]
    load(write, rows, facets={"day": {"data_type": "date"}}, date_order="month-first")
    cli("rejects", "in.jsonl", "--export", "bad.csv")
    mend("bad.csv", "5th", "2024-01-05")
    result = cli("replay", "in.jsonl", calc("bad.csv", CSV.format(UTF_8)), code=3)
    assert "'1/2' to '01/02/" in result.err
    assert [row["id"] for row in delivered()] == ["b"]


@pytest.mark.parametrize("line", ["2,1,ZÃ¼rich West", "2,1,Z?rich West", "2,1.23457E+18,Zürich"])
def test_a_changed_cell_that_is_also_damaged_is_refused(cli, write, line):
    load(write, [{"id": key, "n": "one", "town": "Zürich"} for key in "ab"])
    file = write("bad.csv", f"_reject,n,town\n1,1,Zürich\n{line}\n")
    assert "reject 2, column" in cli("replay", "in.jsonl", file, code=2).err
    assert cli("rejects", "in.jsonl", "--json").json["open_rejects"] == 2


@pytest.mark.parametrize(
    ("before", "after"),
    [
        *[("1234567890123456789", "1.23457E+18"), ("0.123456789012", "0.123456789")],
        *[("MARCH1", "1-Mar"), ("1/2", "2-Jan"), ("2024-01-05 22:30:15", "1/5/2024 22:30")],
    ],
)
def test_excel_s_shorter_forms_are_known_too(before, after):
    assert is_converted(before, after)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        *[("1.5", "15"), ("2.5", "2.05"), ("100", "10"), ("0.123456789012", "0.12"), ("5", "")],
        *[("1234567890123456789", "1234567890123456790"), ("5 kg", "5"), ("$5", "€5"), ("", "5")],
        *[("2024-01-05", "2024-05-01"), ("2024-01-05", "01/06/24"), ("10:30", "10:31:00")],
        *[("1.2", "1.2.1"), ("Müller", "Möller"), ("Müller?", "Muller?"), ("東京", "京都")],
    ],
)
def test_an_edit_is_not_taken_for_damage(before, after):
    assert not any(test(before, after) for test in (is_converted, is_garbled, is_mangled))


def test_a_replay_keeps_empty_text_apart_from_null(cli):
    pl.DataFrame({"id": ["a", "b"], "n": ["one"] * 2, "note": ["", None]}).write_parquet(
        "in.parquet"
    )
    into = {"destination": "sqlite:///out.db", "table": "t", "key": "id"}
    dataloader.load(source_file="in.parquet", facets={"n": {"data_type": "int"}}, **into)
    cli("replay", "in.parquet", "--facets", '{"n": {}}')
    assert [row["note"] for row in delivered()] == ["", None]


def test_every_bad_cell_of_a_row_is_named(cli, write):
    facets = {"n": {"data_type": "int"}, "day": {"data_type": "date"}}
    load(write, [{"id": None, "n": "one", "day": "soon", "fine": "x"}], facets=facets)
    [reject] = csv.DictReader(cli("rejects", "in.jsonl").out.splitlines())
    assert reject["_column"] == "id"
    assert "; column 'n': 'one'" in reject["_reason"]
    assert "; column 'day': 'soon'" in reject["_reason"]


@pytest.mark.parametrize("into", [["--destination", "out.jsonl", "--map-id", "id"], []])
def test_a_hashed_column_is_saved_hashed_and_is_hashed_once(cli, write, into):
    lines = [
        "id,Email,n",
        "1,ann@a.org,1",
        "2,ann@a.org,two",
        "3,bob@a.org,three",
        "4,eve@a.org,4,4",
    ]
    into = into or ["--destination", "out.csv"]
    flags = [
        *into,
        "--hash-columns",
        "email",
        "--facets",
        '{"n": {"data_type": "int"}, "Email": {}}',
    ]
    result = cli("--source-file", write("in.csv", "\n".join(lines)), *flags, "-v", code=3)
    cli("replay", "in.csv", code=3)
    cli("rejects", "in.csv", "--export", "bad.csv")
    kept = [
        path.read_bytes()
        for path in [*Path("meta").rglob("*.db*"), Path("bad.csv")]
        if path.is_file()
    ]
    assert b"@a.org" not in b"".join([*kept, result.err.encode()])

    rows = {row["id"]: row for row in csv.DictReader(Path("bad.csv").read_text().splitlines())}
    mended = f"_reject,Email,n\n{rows['2']['_reject']},{rows['2']['Email']},2\n"
    mended += f"{rows['3']['_reject']},ann@a.org,3\n"
    cli("replay", "in.csv", write("mended.csv", mended), code=None)
    assert Path(into[1]).read_text().count(hashlib.sha256(b"ann@a.org").hexdigest()) == 3


def test_the_page_offers_a_workbook_of_text_cells(write):
    load(write, [{"id": "007", "n": "=1+1"}])
    pages = create_app(StateFolder.at("meta"), AccessRules()).test_client()
    [job] = re.findall(r'href="(/jobs/\w+)"', pages.get("/").text)
    [link] = re.findall(r'href="(\S+\.xlsx)"', pages.get(f"{job}/rejects").text)
    cells = openpyxl.load_workbook(io.BytesIO(pages.get(link).data)).active[2][:2]
    assert [(one.value, one.data_type, one.number_format) for one in cells] == [
        ("007", "s", "@"),
        ("=1+1", "s", "@"),
    ]


def test_a_number_put_into_an_export_is_not_read_by_the_column_s_decimal_mark(cli, write):
    write("in.csv", "id;kg\na;2,5\nb;heavy\n")
    typed = ("--facets", '{kg: {data_type: "decimal", decimal_mark: "comma"}}')
    cli("--source-file", "in.csv", *typed, "--destination", "out.csv", code=3)
    cli("rejects", "in.csv", "--export", "bad.xlsx")
    book = openpyxl.load_workbook("bad.xlsx")
    book.active["B2"] = 1.125
    book.save("bad.xlsx")
    cli("replay", "in.csv", "bad.xlsx")
    with open("out.csv") as file:
        assert file.read().split() == ["id,kg", "a,2.5", "b,1.125"]
