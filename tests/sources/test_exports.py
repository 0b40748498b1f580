"""Files as other systems export them. In a text, `/` stands for a line break."""

import random
import resource
import subprocess
import sys
from pathlib import Path

import openpyxl
import pytest

from dataloader.errors import ConfigError
from dataloader_sources.csv import CsvSource
from dataloader_sources.excel import ExcelSource
from tests.sources.exports import export
from tests.sources.table_reading import read_table
from tests.sources.test_excel import ods, rewritten, xls, xlsx


def lines(text):
    return text.replace("/", "\n") + "\n"


def cells(text):
    def typed(cell):
        return int(cell) if cell.isdecimal() else cell or None

    return [list(map(typed, line.split(","))) for line in text.split("/")]


@pytest.fixture
def load(cli):
    """The table that the command writes, or its message."""

    def load(path, *options, code=0, **keywords):
        result = cli(
            "--source-file", path, "--destination", "out.csv", *options, code=code, **keywords
        )
        return result.err if code in (1, 2) else "/".join(Path("out.csv").read_text().splitlines())

    return load


MERGED = "Region,Sales,,Costs,/,Plan,Actual,Plan,Actual/North,1,2,3,4"
JOINED = "Region,Sales Plan,Sales Actual,Costs Plan,Costs Actual/North,1,2,3,4"
SCORES = "/".join(f"S{number},{number % 7}" for number in range(1, 16))
DAYS = "Date,Amount/2024-01-02,5/2024-01-03,7"
UNITS = "time,mass/s,kg/0,21/1,22"


@pytest.mark.parametrize(
    ("text", "options", "table"),
    [
        ("0,0/0.5,1.2/1,2.4", [], "column_1,column_2/0,0/0.5,1.2/1,2.4"),
        ('"a" "b"/"1" 5 "x"/"2" 6 "y"', [], "column_1,a,b/1,5,x/2,6,y"),
        ("id,q1,q2,q3/1,a/2,b", [], "id,q1,q2,q3/1,a,,/2,b,,"),
        ("Sales in the north, south, east/id,name/1,a", [], "id,name/1,a"),
        (MERGED, [], JOINED),
        ('id~|~name/1~|~a~b/2~|~"c~|~d"', ["--csv-delimiter", "~|~"], "id,name/1,a~b/2,c~|~d"),
    ],
)
def test_the_command_loads_an_export(load, write, text, options, table):
    assert load(write("in.csv", lines(text)), *options) == table


@pytest.mark.parametrize(
    ("text", "advice", "table"),
    [
        ("id~name/1~a", "--csv-delimiter '~'", "id,name/1,a"),
        ("Ann,1984/Bob,1990", "--csv-header-rows 0", "column_1,column_2/Ann,1984/Bob,1990"),
        (UNITS, "--csv-skip-after-header 1", "time,mass/0,21/1,22"),
        ("id,t/1,Ann,x/2,Bob,y", "--csv-unnamed-column first", "column_1,id,t/1,Ann,x/2,Bob,y"),
    ],
)
def test_two_readings_stop_the_command_with_advice_that_works(load, write, text, advice, table):
    path = write("in.csv", lines(text))
    assert advice in load(path, code=2)
    assert load(path, *advice.replace("'", "").split()) == table


def test_a_databases_text_export(cli, write):
    path = write("in.txt", "1\t\\N\ta\\nb\\tc\n2\tt\t\\\\N \\\\n\n")
    facets = write("facets.json", '{ok: {data_type: "bool"}, text: {}}')
    options = ("--csv-escapechar", "\\", "--csv-columns", "id,ok,text", "--facets-file", facets)
    result = cli("--source-file", path, "--source-type", "csv", "--destination", "-", *options)
    assert [item["keywords"] for item in result.items] == [
        {"text": ["a\nb\tc"]},
        {"ok": ["true"], "text": ["\\N \\n"]},
    ]


def test_squirros_command_takes_the_first_row_and_sheet(load, write):
    squirro = {"program": "squirro_data_load"}
    assert load(write("in.csv", lines("1,2/3,4")), **squirro) == "1,2/3,4"
    assert load(xlsx(Jan=cells(UNITS), Feb=cells(UNITS)), **squirro) == UNITS


def read(text, is_sheet=False, **options):
    if is_sheet:
        reading = read_table(ExcelSource(), xlsx(cells(text)), **options)
    else:
        Path("in.csv").write_text(lines(text))
        reading = read_table(CsvSource(), "in.csv", **options)
    rows = [reading.columns, *reading.cells]
    table = "/".join(",".join("" if cell is None else str(cell) for cell in row) for row in rows)
    return table + " and a reject" * len(reading.rejects)


@pytest.mark.parametrize("is_sheet", [False, True])
@pytest.mark.parametrize(
    "text",
    [
        "name,city/Ann,Bern/Bob,Biel",
        "name,description/name,The name/description,The text",
        "Full name/Ann Lee/Bob Ray",
        "Product name/Widget 1/Widget 2",
        "id/1/2/3",
        "Share %/5%/7%",
        "query/a=1&b=2/a=3&b=4",
        "id,name",
        "id,2020,2021",
        "name,2023,total",
        "model,36,38,40,42/Shirt,3,0,12,5/Dress,1,4,2,0",
        "name,10%,25%,50%/height,1.6,1.7,1.8/weight,60.5,50.5,81.2",
        f"name,score/Ann,5/Bob,absent/{SCORES}",
        f"name,score/Ann,open/Bob,open/{SCORES}",
        f"sample,lead/S0,<0.5/{SCORES}",
        f"sample,lead/S0,traces/{SCORES}",
        "firm,sales,staff/Acme,1.2M,5k/Bolt,900,30",
        "2019,2020,2021/1,2,3/4,5,6",
        "country,2020/CH,86/DE,12",
        "hour,0,1,2,3,4,5/a,5,3,4,1,1,2",
        "age,0-4,5-9/x,1,2/y,3,4",
        "day,2024-01-01,2024-01-02/a,1,2",
        "name,age,city/Ann,,/,,Bern/Bob,5,Bern/Cy,6,Biel",
        "name,score/Ann,n.a./Bob,5/Cy,7/Di,1/Ed,2/Fay,4/Gus,5",
        "key,value/host,localhost/port,80/retries,3",
        "id,x^2,path/1,1,~a/2,4,~b",
        "title,year/Up,2009/Gone with the wind,",
    ],
)
def test_an_ordinary_table_is_taken_as_it_is(text, is_sheet):
    assert read(text, is_sheet) == text


@pytest.mark.parametrize("is_sheet", [False, True])
@pytest.mark.parametrize(
    ("text", "table"),
    [
        ("1,Ann/2,Bob", "column_1,column_2/1,Ann/2,Bob"),
        ("7,Ann", "column_1,column_2/7,Ann"),
        ("a@b.ch/c@d.ch", "column_1/a@b.ch/c@d.ch"),
        ("2024-01-01,2003/2024-01-02,80", "column_1,column_2/2024-01-01,2003/2024-01-02,80"),
        ("Sales report/1,a,5/2,b,6", "column_1,column_2,column_3/1,a,5/2,b,6"),
        (",0,1/0,5,6/1,7,8", "column_1,0,1/0,5,6/1,7,8"),
        (f"Account,4711/Currency,EUR/{DAYS}", DAYS),
        (f"Owner,Ann/Currency,EUR//{DAYS}", DAYS),
        (f"Owner,Ann/Currency,EUR/Bank,Coop/Branch,Bern/{DAYS}", DAYS),
        (MERGED, JOINED),
        (f"Sales report//{MERGED}", JOINED),
        (",Sales,,Costs,/Region,Plan,Actual,Plan,Actual/North,1,2,3,4", JOINED),
        ("Region,Sales,Sales,Costs,Costs/Region,Plan,Actual,Plan,Actual/North,1,2,3,4", JOINED),
        ("Land,Sales,/,2023,2024/CH,1,2", "Land,Sales 2023,Sales 2024/CH,1,2"),
        (",Sales,/Region,Plan,Actual/North,1,2", "Region,Plan,Actual/North,1,2"),
        ("id,n/1,5/2,6/Total,11", "id,n/1,5/2,6 and a reject"),
        ("firm,n/Shell,5/BP,6/Total,11", "firm,n/Shell,5/BP,6 and a reject"),
        ("plant,item,n/A,x,5/*,,5", "plant,item,n/A,x,5 and a reject"),
        ("firm,n/Shell,5/BP,6/Source: OPEC,", "firm,n/Shell,5/BP,6 and a reject"),
    ],
)
def test_the_table_is_found(text, table, is_sheet):
    assert read(text, is_sheet) == table


@pytest.mark.parametrize("is_sheet", [False, True])
@pytest.mark.parametrize(
    "text",
    [
        "2019,2020/2021,2018",
        "name,1,2,3/Ann,5,3,4/Bob,2,2,1",
        "Ann,F/Bob,M/Cy,F/Di,F",
        UNITS,
        "Q1,Q2,Q3/How old?,Name?,Score?/{QID1},{QID2},{QID3}/30,Ann,5/40,Bob,6",
        "Name,,Address,/First,Last,Street,City/Ann,Lee,Main,Bern",
        "Region,2024,/,1,2/North,10,30/South,12,31",
        "Sales,2024/id,amount/1,5/2,6",
        "Details,Values/name,age/Ann,36/Bob,41/Cy,29",
        "name,city,age/text,text,years/Ann,Bern,36/Bob,Rome,41/Cy,Oslo,29",
        "name,city,age/,,-/Ann,Bern,36/Bob,Rome,41/Cy,Oslo,29",
    ],
)
def test_two_readings_are_refused(text, is_sheet):
    with pytest.raises(ConfigError, match=f"--{'excel' if is_sheet else 'csv'}-header-rows"):
        read(text, is_sheet)


@pytest.mark.parametrize(
    ("text", "option"),
    [
        (f"Report,Sales/Printed,2024-01-05/shop,total/{SCORES}", "--csv-header-line"),
        (f"Report,Sales/Shops,15//shop,total/{SCORES}", "--csv-header-line"),
        ("Artikel,Preis/Apfel,1,50/Birne,12,20", "--csv-unnamed-column"),
        ("id,amount/1,5,200/2,7,250", "--csv-unnamed-column"),
    ],
)
def test_details_and_split_numbers_are_not_taken_for_data(text, option):
    with pytest.raises(ConfigError, match=option):
        read(text)


@pytest.mark.parametrize("format", ["csv", "excel"])
@pytest.mark.parametrize(
    ("options", "table"),
    [
        ({"header_rows": 0}, f"column_1,column_2/{UNITS}"),
        ({"header_rows": 1}, UNITS),
        ({"header_rows": 2}, "time s,mass kg/0,21/1,22"),
        ({"header_rows": 2, "columns": ["t", "m"]}, "t,m/0,21/1,22"),
        ({"skip_after_header": 1}, "time,mass/0,21/1,22"),
        ({"skip_after_header": 9}, "time,mass"),
    ],
)
def test_options_decide(format, options, table):
    given = {f"{format}_{name}": value for name, value in options.items()}
    assert read(UNITS, format == "excel", **given) == table


@pytest.mark.parametrize(
    ("text", "table"),
    [
        ("mpg,cyl/Mazda,21,6/Datsun,22.8,4", "column_1,mpg,cyl/Mazda,21,6/Datsun,22.8,4"),
        ('"x"/"1",5', "column_1,x/1,5"),
        ("Report,North,South/id,name/1,a/2,b", "id,name/1,a/2,b"),
        ("Sales, north, south/name,city/Ann,Bern", "name,city/Ann,Bern"),
        ("Sales, Q1/id,name/1,a", "id,name/1,a"),
        ("1,5;2,5/3,5;4,5", "column_1,column_2/1,5,2,5/3,5,4,5"),
        ("Stock list/---------/|Mat|Qty|/|-------|/|A1|5|/---------", "Mat,Qty/A1,5"),
        ("id,name/--,----/1,a//(1 rows affected)", "id,name/1,a and a reject"),
        ("Full name, age/Ann,5,x/Bob,6/Cy,7", "Full name,age/Bob,6/Cy,7 and a reject"),
        ("# note/# id,name/1,a", "# id,name/1,a"),
    ],
)
def test_the_table_is_found_in_text(text, table):
    assert read(text) == table


@pytest.mark.parametrize("mark", ["~", "^", "~|~", "::", "<>", "│", "%%", "\x01", " "])
def test_an_unusual_delimiter_is_named(mark):
    text = "id,name,n/1,Ann,5/2,Bob,6".replace(",", mark)
    with pytest.raises(ConfigError, match="seem to be separated") as refusal:
        read(text)
    advice = str(refusal.value).split("--csv-delimiter ")[1].split()[0].strip("'")
    assert read(text, csv_delimiter=advice) == "id,name,n/1,Ann,5/2,Bob,6"


def test_runs_of_spaces_line_columns_up():
    assert read("a   b/1  20/300 4", csv_delimiter="space") == "a,b/1,20/300,4"


def test_a_small_file_among_many_is_weighed_as_it_is_alone(write):
    for number in range(40):
        write(f"{number:02}.csv", lines(UNITS if number == 30 else "time,mass/0,21/1,22"))
    with pytest.raises(ConfigError, match=r"30\.csv, line 1"):
        read_table(CsvSource(), "*.csv")


@pytest.mark.parametrize(("is_sheet", "count"), [(False, 600), (True, 100)])
def test_any_export_gives_its_table_or_a_question(is_sheet, count):
    refused = 0
    for seed in range(count):
        made = export(random.Random(seed), is_sheet)
        Path("in.csv").write_bytes(made.text().encode())
        source, path = (ExcelSource(), xlsx(made.sheet())) if is_sheet else (CsvSource(), "in.csv")
        try:
            reading = read_table(source, path)
        except ConfigError as refusal:
            assert "--" in str(refusal)
            refused += "units" not in made.habits and (is_sheet or made.delimiter != "~")
            continue
        found = [["" if cell is None else str(cell) for cell in row] for row in reading.cells]
        assert (reading.columns, found) == (made.names, made.cells), seed
        assert len(reading.rejects) == ("footer" in made.habits), seed
    assert refused < count / 20


def test_a_sheet_with_only_the_same_header_is_no_second_table():
    path = xlsx(Jan=cells(DAYS), Template=cells("Date,Amount"))
    assert len(read_table(ExcelSource(), path).cells) == 2


def test_a_sheets_merged_header_is_joined(load):
    assert load(xlsx(cells(MERGED))) == JOINED


def test_a_cell_has_excels_15_digits(load, write):
    path = xlsx([["price"], [3.25], [4.25]])
    rewritten(rewritten(path, b"3.25", b"3.3000000000000003"), b"4.25", b"2.9999999999999996")
    facets = write("facets.json", '{price: {data_type: "decimal", scale: 2}}')
    assert load(path, "--facets-file", facets) == "price/3.30/3.00"


def test_a_percent_has_one_scale_whether_formatted_or_typed(load, write):
    book = openpyxl.load_workbook(path := xlsx([["rate"], [0.05], ["5%"]]))
    book.active["A2"].number_format = "0%"
    book.save(path)
    facets = write("facets.json", '{rate: {data_type: "float"}}')
    assert load(path, "--facets-file", facets) == "rate/0.05/0.05"


def test_a_number_that_fills_its_digits_is_kept():
    assert read_table(ExcelSource(), xlsx([["n"], [1 / 3]])).cells == [[1 / 3]]


def test_sheets_with_the_same_header_are_not_left_out(load):
    path = xlsx(Jan=cells("id,n/1,5"), Feb=cells("February//ID,n/2,6"), Rates=cells("a,b/1,2"))
    message = load(path, code=2)
    assert "'Jan', 'Feb'. Name the one to load with --excel-sheet" in message
    assert load(path, "--excel-sheet", "Feb") == "ID,n/2,6"


def test_other_sheets_get_a_note(cli):
    path = xlsx(Orders=cells("id,n/1,5"), Rates=cells("a,b/1,2"), Empty=[])
    assert "and not 'Rates'." in cli("--source-file", path, "--destination", "out.csv").err


def test_a_stray_cell_is_refused_before_it_takes_memory():
    table = cells("a/1/2")
    far = b'<table:table-row table:number-rows-repeated="990000"/><table:table-row>'
    far += b'<table:table-cell table:number-columns-repeated="99"/>'
    far += b'<table:table-cell office:value-type="float" office:value="1"/></table:table-row>'
    for path in (
        rewritten(xlsx(table), b'<row r="3"><c r="A3"', b'<row r="990000"><c r="CV990000"'),
        rewritten(ods(table), b"</table:table>", far + b"</table:table>"),
    ):
        result = subprocess.run(
            [
                Path(sys.executable).with_name("dataloader"),
                "--source-file",
                path,
                "--destination=o.csv",
            ],
            capture_output=True,
            text=True,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30)),
        )
        assert (result.returncode, "column CV and row 990," in result.stderr) == (1, True)


def test_formats_on_far_empty_cells_do_no_harm():
    far = b'<row r="990000"><c r="CV990000" s="0"/></row></sheetData>'
    path = rewritten(xlsx(cells("a/1")), b"</sheetData>", far)
    assert read_table(ExcelSource(), path).cells == [[1]]


def test_a_password_is_named(load, write):
    plain = Path(xls(cells("a/1"))).read_bytes()
    # An encrypted xlsx is a compound file like this one, whose stream has another name.
    name = "Workbook".encode("utf-16-le") + bytes(16)
    locked = plain.replace(name, "EncryptedPackage".encode("utf-16-le"))
    assert "protected by a password" in load(write("in.xlsx", locked), code=1)
    # An encrypted xls has a FilePass record after its first.
    start = plain.index(b"\x09\x08\x10\0") + 20
    locked = plain[:start] + b"\x2f\0\x02\0\x01\0" + plain[start + 6 :]
    assert "protected by a password" in load(write("in.xls", locked), code=1)


def test_a_web_page_named_xls_is_named(load, write):
    path = write("in.xls", "\ufeff<html><table><tr><td>a</td></tr></table></html>")
    assert "is a web page" in (message := load(path, code=1))
    assert "save it as xlsx" in message
