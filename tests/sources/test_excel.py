import zipfile
from datetime import date, datetime, time, timedelta
from pathlib import Path

import openpyxl
import pytest
import xlsxwriter
import xlwt
from odf import opendocument, table, text

from dataloader.errors import ConfigError, LoadError
from dataloader_sources.excel import ExcelSource, workbook
from tests.sources.table_reading import configured, read_table

NAMES = ["id", "name", "price", "day"]
CELLS = [[1, "Zürich", 2.5, date(2024, 3, 4)], [2, "00420", 3, None]]
TABLE = [NAMES, *CELLS]


def xlsx(cells=None, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, lines in (sheets or {"Data": cells}).items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name == "Hidden" else "visible"
        for line in lines:
            sheet.append(line)
    book.save("in.xlsx")
    return "in.xlsx"


def xls(cells):
    book = xlwt.Workbook()
    sheet = book.add_sheet("Data")
    for row, line in enumerate(cells):
        for column, cell in enumerate(line):
            shown = "yyyy-mm-dd" if isinstance(cell, date) else "General"
            sheet.write(row, column, cell, xlwt.easyxf(num_format_str=shown))
    book.save("in.xls")
    return "in.xls"


def ods(cells):
    book = opendocument.OpenDocumentSpreadsheet()
    book.spreadsheet.addElement(sheet := table.Table(name="Data"))
    for line in cells:
        sheet.addElement(row := table.TableRow())
        for cell in line or [None]:
            row.addElement(ods_cell(cell))
    book.save("in.ods")
    return "in.ods"


def ods_cell(value):
    if isinstance(value, tuple):
        return table.TableCell(valuetype="time", timevalue=value[0])
    if isinstance(value, date):
        return table.TableCell(valuetype="date", datevalue=value.isoformat())
    if isinstance(value, int | float):
        return table.TableCell(valuetype="float", value=value)
    if value is None or value.startswith("="):
        return table.TableCell(formula=f"of:{value}") if value else table.TableCell()
    cell = table.TableCell(valuetype="string")
    cell.addElement(text.P(text=value))
    return cell


def rewritten(path, old, new):
    """The workbook with a piece of its XML as another program writes it."""
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name).replace(b" />", b"/>") for name in archive.namelist()}
    parts = {name: part.replace(b"<v></v>", b"<v/>") for name, part in parts.items()}
    assert any(old in part for part in parts.values())
    with zipfile.ZipFile(path, "w") as archive:
        for name, part in parts.items():
            archive.writestr(name, part.replace(old, new))
    return path


def read(path, **options):
    return read_table(ExcelSource(), path, **options)


@pytest.mark.parametrize("save", [xlsx, xls, ods])
@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (TABLE, [2, 3]),
        ([["Prices"], [], *TABLE], [4, 5]),
        ([["Exported", date(2024, 1, 1)], ["By", "Ann"], *TABLE], [4, 5]),
        ([[], [], *([None, None, *line] for line in TABLE)], [4, 5]),
        ([NAMES, CELLS[0], [], [" "], CELLS[1]], [2, 5]),
        ([[*line[:2], None, *line[2:]] for line in TABLE], [2, 3]),
    ],
)
def test_a_table_reads_the_same_wherever_it_lies(save, cells, numbers):
    reading = read(save(cells))
    assert (reading.columns, reading.numbers, reading.rejects) == (NAMES, numbers, [])
    assert repr(reading.cells) == repr(CELLS)


def test_values_keep_their_types():
    cells = [
        [datetime(2024, 1, 2, 3, 4, 5), time(9, 5), timedelta(hours=30), True, 1e22, "x", " a "],
        [datetime(2024, 1, 3), None, None, False, 123456789012345, 7, "#DIV/0!"],
    ]
    assert repr(read(xlsx([list("abcdefg"), *cells])).cells) == repr(cells)


def test_names_may_be_numbers_dates_or_repeats():
    reading = read(xlsx([["a", "a", 2024, date(2024, 1, 31), None], [1, 2, 3, 4, 5]]))
    assert reading.columns == ["a", "a_2", "2024", "2024-01-31", "column_5"]


def test_rows_go_on_across_chunks(monkeypatch):
    monkeypatch.setattr("dataloader_sources.excel.cells._CHUNK_CELLS", 6)
    cells = [[n, f"row {n}"] for n in range(10)]
    reading = read(xlsx([["n", "t"], *cells]))
    assert (reading.cells, reading.numbers, len(reading.chunks)) == (cells, [*range(2, 12)], 4)


@pytest.mark.parametrize(("cells", "columns"), [([NAMES], NAMES), ([], [])])
def test_a_sheet_without_rows(cells, columns):
    reading = read(xlsx(cells))
    assert (reading.columns, reading.rows) == (columns, [])


@pytest.mark.parametrize("save", [xlsx, ods])
def test_a_formula_without_a_result_is_a_reject_that_names_the_cell(save):
    reading = read(save([[None, "id", "n"], [None, 1, "=2*21"], [None, 2, 5], [None, "=1+2"]]))
    assert reading.cells == [[2, 5]]
    assert [(bad.number, bad.column) for bad in reading.rejects] == [(2, "n"), (4, "id")]
    assert "cell C2 was never calculated" in reading.rejects[0].reason


@pytest.mark.parametrize(
    ("saved", "cells"),
    [
        (b"><f>2*21</f><v>42</v>", [[1, 42]]),
        (b' t="str"><f>""</f><v></v>', [[1, None]]),
        (b' t="e"><f>1/0</f><v>#DIV/0!</v>', [[1, "#DIV/0!"]]),
        (b'><f t="shared" si="0"/>', []),
        (b"><f>2*21</f><v>0</v>", []),
    ],
)
def test_a_formula_gives_its_saved_result(saved, cells):
    reading = read(rewritten(xlsx([["id", "n"], [1, "=2*21"]]), b"><f>2*21</f><v/>", saved))
    assert [[cell or None for cell in row] for row in reading.cells] == cells
    assert len(reading.rejects) == 1 - len(cells)


def test_a_calculated_zero_loads():
    path = rewritten(xlsx([["id", "n"], [1, "=1-1"]]), b"<v/>", b"<v>0</v>")
    assert read(rewritten(path, b'fullCalcOnLoad="1"', b"")).cells == [[1, 0]]


@pytest.mark.parametrize("mode", ["auto", "manual"])
def test_the_zeros_that_xlsxwriter_saves_for_formulas_are_no_data(mode):
    with xlsxwriter.Workbook("in.xlsx") as book:
        book.set_calc_mode(mode)
        sheet = book.add_worksheet()
        sheet.write_column("A1", ["id", 1, 2, 3, 4, 5])
        sheet.write_column("B1", ["n", "=A2*2", None, None, None, 0])
        sheet.write_array_formula("B3:B5", "{=A3:A5*2}")
    reading = read("in.xlsx")
    assert (reading.cells, reading.rejected) == ([[5, 0]], [2, 3, 4, 5])
    assert "cell B5 was never calculated" in reading.rejects[-1].reason


def formatted(shown, values, **options):
    with xlsxwriter.Workbook("in.xlsx", options) as book:
        sheet, style = book.add_worksheet(), book.add_format({"num_format": shown})
        sheet.write_row("B2", ["id", "value"], style)
        for row, value in enumerate(values, 2):
            sheet.write(row, 1, row)
            if isinstance(value, tuple):
                sheet.write_formula(row, 2, value[0], style, value[1])
            else:
                sheet.write(row, 2, value, style)
    return "in.xlsx"


@pytest.mark.parametrize("date_1904", [False, True])
@pytest.mark.parametrize("shown", ["h:mm", 45, '[$-407]hh:mm "Std."', "h:mm;[Red]-h:mm"])
def test_a_time_that_no_clock_shows_is_a_duration(shown, date_1904):
    hours = [24, 30, 1452, -6, -36, -0.001]
    days = [*(one / 24 for one in hours), ("=SUM(A:A)", 1 - 1e-15), 0.5, 1 / 86400, -1e-17, "x"]
    reading = read(formatted(shown, days, date_1904=date_1904))
    lengths = [timedelta(hours=one) for one in [*hours, 24]]
    assert [row[1] for row in reading.cells] == [*lengths, time(12), time(0, 0, 1), time(), "x"]


@pytest.mark.parametrize(
    ("shown", "number", "value"),
    [
        ("h:mm", 45000.5, datetime(2023, 3, 15, 12)),
        ("yyyy-mm-dd h:mm", 1.5, datetime(1900, 1, 1, 12)),
        ("[h]:mm", -1.5, timedelta(hours=-36)),
        ('0.0 "days"', -1.5, -1.5),
        ("[Red]0.0\\d", -1.5, -1.5),
    ],
)
def test_other_formats_and_whole_dates_are_no_wrapped_times(shown, number, value):
    assert read(formatted(shown, [number])).cells == [[2, value]]


@pytest.mark.parametrize("shown", ["yyyy-mm-dd", 14])
def test_a_date_before_the_calendar_is_a_reject(shown):
    reading = read(formatted(shown, [date(1880, 1, 1), date(1900, 1, 1)]))
    assert reading.cells == [[3, date(1900, 1, 1)]]
    assert [(bad.number, bad.column) for bad in reading.rejects] == [(3, "value")]
    assert "the date in cell C3 lies before" in reading.rejects[0].reason


def test_a_totals_row_is_a_reject():
    reading = read(xlsx([*TABLE, ["Total", None, 5.5]]))
    assert (reading.cells, reading.rejected) == (CELLS, [4])


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        ([["a", "b", "c", "d"], *TABLE, ["x"], ["y"]], {"excel_boundaries": "2:2"}),
        ([["Title"], [], *TABLE, ["Total", None, 5.5]], {"excel_boundaries": ":1"}),
        (TABLE, {"excel_boundaries": "1:0"}),
        (TABLE, {"excel_boundaries": "0:0"}),
        (CELLS, {"excel_columns": NAMES}),
        ([["a", "b", "c", "d"], *CELLS], {"excel_columns": NAMES, "excel_boundaries": "1"}),
    ],
)
def test_boundaries_and_names(cells, options):
    reading = read(xlsx(cells), **options)
    assert (reading.columns, reading.cells, reading.rejects) == (NAMES, CELLS, [])


@pytest.mark.parametrize(("wanted", "name"), [("B", "B"), ("b", "B"), ("2", "B"), ("1", "1")])
def test_a_sheet_by_name_or_number(wanted, name):
    path = xlsx(**{sheet: [["sheet", "n"], [sheet, 1]] for sheet in ("A", "B", "1")})
    reading = read(path, excel_sheet=wanted)
    assert (reading.cells, reading.chunks[0].part) == ([[name, 1]], name)


def test_hidden_empty_and_notes_sheets_are_passed_over():
    path = xlsx(Hidden=[["a", "b"]], Empty=[], Notes=[["From the CRM"]], Data=TABLE)
    assert read(path).cells == CELLS


def test_a_short_list_before_a_table_is_ambiguous():
    with pytest.raises(ConfigError, match=r"'Ids' may be .* 'Data'.* --excel-sheet"):
        read(xlsx(Ids=[["id"], [1]], Data=TABLE))


def test_each_sheet_is_a_job_of_its_own():
    sources = [configured(ExcelSource(), xlsx(TABLE), excel_sheet=sheet) for sheet in "AB"]
    assert sources[0].getJobId() != sources[1].getJobId()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"excel_sheet": "Dat"}, "Did you mean 'Data'"),
        ({"excel_boundaries": "A1:D3"}, "such as 3:1"),
        ({"excel_boundaries": "9"}, "leaves no header"),
        ({"excel_columns": list("abcde")}, "5 names, but .* 4 columns"),
    ],
)
def test_wrong_options(options, message):
    with pytest.raises(ConfigError, match=message):
        read(xlsx(TABLE), **options)


def test_the_content_decides_the_format():
    assert read(str(Path(xlsx(TABLE)).rename("in.xls"))).cells == CELLS


@pytest.mark.parametrize("save", [xlsx, xls, ods])
@pytest.mark.parametrize("share", [0, 0.1, 0.3, 0.7])
def test_a_cut_off_workbook_fails(save, share):
    path = Path(save([NAMES, *CELLS * 200]))
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    with pytest.raises(LoadError, match=r"Get the file again|Get a complete copy"):
        read(str(path))


def test_text_is_not_a_workbook(write):
    with pytest.raises(LoadError, match="--source-type csv"):
        read(write("in.xls", "a\tb\n1\t2\n"))


def test_limits(monkeypatch):
    with pytest.raises(LoadError, match="stray cell"):
        read(rewritten(xlsx([["a"], [1]]), b'r="A2"', b'r="XFD1048576"'))
    monkeypatch.setattr(workbook, "MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(LoadError, match="unpacks to more than"):
        read(xlsx(TABLE))


def test_the_command_loads_a_sheet_and_names_a_bad_row(cli, write):
    path = xlsx(Other=[["a", "b"]], Prices=[["Prices"], [], *TABLE, [3, "x", "=1+1"]])
    facets = write("facets.json", '{price: {data_type: "float"}}')
    result = cli(
        *("--source-file", path, "--excel-sheet", "2", "--destination", "-"),
        *("--map-id", "id", "--map-created-at", "day", "--facets-file", facets),
        code=3,
    )
    assert result.items == [
        {"id": "1", "created_at": "2024-03-04T00:00:00", "keywords": {"price": [2.5]}},
        {"id": "2", "keywords": {"price": [3.0]}},
    ]
    assert "in.xlsx, Prices, row 6" in result.err


def test_an_ods_has_durations_beyond_a_day(cli):
    hours = [("PT12H00M00S",), ("PT36H30M00S",), ("-PT06H00M00S",)]
    path = ods([["id", "hours"], *enumerate(hours)])
    assert cli("--source-file", path, "--destination", "out.csv", "--raw-cells").code == 0
    assert Path("out.csv").read_text().split()[1:] == ["0,12:00:00", "1,36:30:00", "2,-06:00:00"]


@pytest.mark.parametrize("first", [{}, {"total_string": "Ergebnis"}])
def test_the_totals_that_a_table_declares_are_no_data(cli, first):
    summed = {"header": "n", "total_function": "sum", "total_value": 9}
    columns = [{"header": "id", **first}, {"header": "name"}, summed]
    with xlsxwriter.Workbook("a.xlsx") as book:
        table = {"data": [[1, "a", 4], [2, "b", 5]], "total_row": True, "columns": columns}
        book.add_worksheet().add_table("A1:C4", table)
    run = cli("--source-file", "a.xlsx", "--json", code=3)
    assert run.json["delivered"] == 2 and "holds totals" in run.err
