import csv
import io
import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dataloader
from dataloader.inspection.api import inspect
from dataloader.run.setup import choose_source

STORY = "A long story in which 1 < 2, told at leisure. " * 4
ORDERS = f"""\
Order No;Headline;author;zip;Amount;Ordered;Shipped;tags;paid;Story
A-1;First order;Ann;00420;1.234,50;25.12.2024;03/04/2024;a|b;yes;{STORY}
A-2;Second order;Bob;8000;7;01.02.2024;05/06/2024;c;no;
"""


def inspected(file="a.csv", **options):
    options["source_file"] = file
    return inspect(choose_source(options), options, None, overwrite=True).to_dict()


def as_csv(rows):
    csv.writer(text := io.StringIO(), quoting=csv.QUOTE_ALL).writerows(rows)
    return text.getvalue()


def shell(command, stdin=None, **variables):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = {**os.environ, "PATH": path, **variables}
    done = subprocess.run(
        command, shell=True, env=environment, input=stdin or "", capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done


def printed_command(output):
    return output[output.index("\ndataloader ") :]


def test_the_printed_command_loads_into_squirro(cli, write, squirro):
    result = cli("inspect", "--source-file", write("my orders.csv", ORDERS), *squirro.flags)
    assert "'03/04/2024' can be read day first or month first" in result.out
    assert [line.split()[1:4] for line in result.out.splitlines() if line.startswith("Story")] == [
        ["string", "50%", "body"]
    ]
    token = squirro.options["token"]
    assert f"--token {token}" not in result.out
    shell(printed_command(result.out), DATALOADER_TOKEN=token)
    item = next(iter(squirro.items.values()))
    assert (item["id"], item["title"], item["body"]) == ("A-1", "First order", STORY)
    assert item["keywords"] == {
        "item_author": ["Ann"],
        "zip": ["00420"],
        "Amount": [1234.5],
        "Ordered": ["2024-12-25T00:00:00"],
        "Shipped": ["03/04/2024"],
        "tags": ["a", "b"],
        "paid": ["true"],
    }


@pytest.mark.parametrize(
    ("values", "entry"),
    [
        (["1", "-20", "n/a", ""], "int"),
        (["0", "1"], "int"),
        (["1 200", "1,234,567"], {"data_type": "int", "decimal_mark": "point"}),
        (["1", "2.5"], {"data_type": "float", "decimal_mark": "point"}),
        (["1,5", "1,234"], {"data_type": "float", "decimal_mark": "comma"}),
        (["1.234"], {"data_type": "float", "decimal_mark": "point"}),
        (["$5", "$7"], {"data_type": "int", "unit": "$"}),
        (["0.12345678901234567890"], {"data_type": "decimal", "decimal_mark": "point"}),
        (["2024-03-04", "4 March 2024"], "date"),
        (["03/04/2024", "25/12/2024 14:30"], "datetime"),
        (["03.04.2024"], "date"),
        (["yes", "No"], "bool"),
        (["5%", "100 %", "n/a"], "float"),
        (['="5"', '=""'], "int"),
        (["24.12.2024", "00.00.0000"], "date"),
        *(
            (values, "string")
            for values in (
                ["1", "00420"],
                ["+41441234567"],
                ["4111111111111111"],
                ["12E3"],
                ["1,234", "2,500"],
                ["1,5", "1.5"],
                ["5%", "0.05"],
                ["5"] * 30 + ["5%"],
                ['="00420"', '="5"'],
                ["5.00 DR", "6.00 CR"],
                ["$5", "€7"],
                ["03/04/2024"],
                ["13/04/2024", "04/13/2024"],
                ["F", "F"],
                ["NA", "-"],
                ["1"] * 300 + ["one"],
            )
        ),
    ],
)
def test_types(write, values, entry):
    write("a.csv", as_csv([["n", "v"], *enumerate(values)]))
    entry = {"data_type": entry} if isinstance(entry, str) else entry
    assert inspected(destination="o.csv")["facets"]["v"] == entry


def test_other_columns_tell_the_decimal_mark(write):
    write("a.csv", as_csv([["price", "stock"], ["2.5", "12,000"]]))
    assert inspected()["facets"]["stock"] == {"data_type": "int", "decimal_mark": "point"}


def test_numbered_ids_and_releases_stay_text(write):
    write("a.csv", "id,release\n1.1,3.10.12\n1.10,2.1.13\n")
    assert [one["type"] for one in inspected()["columns"]] == ["string", "string"]


def test_dots_do_not_mean_day_first_beside_month_first_dates(write):
    write("a.csv", as_csv([["a", "b"], ["04/13/2024", "01.02.2024"]]))
    assert [one["type"] for one in inspected()["columns"]] == ["date", "string"]


@pytest.mark.parametrize("values", [[*range(100), "about 5"], ["about 5", "a", "€2", *range(40)]])
def test_a_stray_value_is_quoted(write, values):
    write("a.csv", as_csv([["n", "v"], *enumerate(values)]))
    assert inspected()["notes"] == [
        "Column 'v': 'about 5' is unlike its numbers, so it stays text."
    ]


def test_an_option_settles_two_readings(write):
    write("a.csv", as_csv([["day", "n"], ["03/04/2024", "1,234"]]))
    result = inspected(date_order="day-first", decimal_mark="comma")
    assert [column["type"] for column in result["columns"]] == ["date", "float"]
    assert "--date-order day-first" in result["command"]


CELLS = st.sampled_from(
    [
        *("", " ", "n/a", "1", "2", "007", "1,234", "1.234", "1,5", "2.5", "1e400", "$3", "(4)"),
        *("9" * 19, "03/04/2024", "13/04/2024", "04/13/2024", "1.2.24", "2024-01-02T03:04Z"),
        *("20240102", "yes", "no", "a|b", "two words", "http://example.org/a", STORY),
    ]
)
NAMES = st.sampled_from(
    ["id", "ID", "date", "-x", "--json", "*", "a*", "[a]", "$schema", "it's", "a\nb", "is"]
)


@settings(max_examples=40)
@given(st.lists(NAMES, min_size=2, max_size=4), st.data())
def test_what_is_suggested_loads(write, names, data):
    pools = [data.draw(st.lists(CELLS, min_size=1, max_size=2)) for _ in names]
    rows = data.draw(st.lists(st.tuples(*map(st.sampled_from, pools)), min_size=1, max_size=3))
    write("a.csv", as_csv([[*names, "last"], *([*row, "x"] for row in rows)]))
    result = inspected(csv_delimiter=",")
    report = dataloader.load(
        source_file="a.csv",
        csv_delimiter=",",
        facets_file=result["facets_file"],
        destination="o.jsonl",
        allow_empty=True,
        **result["options"],
    )
    assert (report.delivered, report.repeated) == (result["rows"], 0)


def test_odd_names_stay_names_in_the_command(cli, write):
    names = ["-id", "it's $(touch hacked) name", "--text", "\x1b[2Jred", "^a$"]
    write("-a b.csv", as_csv([names, ["1", "A title", STORY, "x", "2.5"]]))
    result = cli("inspect", "--source-file=-a b.csv", "--destination", "-")
    assert "\x1b" not in result.out
    item = json.loads(shell(printed_command(result.out)).stdout)
    assert (item["id"], item["title"], item["body"]) == ("1", "A title", STORY)
    assert [item["keywords"][name] for name in names[3:]] == [["x"], [2.5]]
    assert not Path("hacked").exists()


def test_standard_input(cli, write):
    result = cli("inspect", "--json", stdin=ORDERS).json
    assert "Pipe the same data into the command." in result["notes"]
    assert "2 delivered" in shell(result["command"], stdin=ORDERS).stderr
    redirected = shell(f"dataloader inspect < {write('a.csv', ORDERS)}").stdout
    assert "2 delivered" in shell(printed_command(redirected)).stderr


def test_a_database_into_a_table(cli):
    with closing(sqlite3.connect("in.db")) as database, database:
        database.execute("CREATE TABLE t (name TEXT, n INTEGER PRIMARY KEY, x REAL, b BLOB)")
        database.execute("INSERT INTO t VALUES ('007', 1, 2.5, x'00ff'), ('8', 2, NULL, NULL)")
    source = ["--source-type", "database", "--db-connection", "sqlite:///in.db"]
    target = ["--destination", "sqlite:///out.db", "--table", "t"]
    result = cli("inspect", *source, "--input-table", "t", *target, "--json").json
    assert [one["used_as"] for one in result["columns"]] == [[], ["key"], [], []]
    shell(result["command"])
    with closing(sqlite3.connect("out.db")) as database:
        copied = database.execute("SELECT * FROM t").fetchall()
    assert copied == [("007", 1, 2.5, b"\0\xff"), ("8", 2, None, None)]


def test_secrets_become_variables(cli, http_server):
    (http_server.root / "a.csv").write_text(ORDERS)
    url, header = f"{http_server.url}/a.csv?api_key=made-up-key", "Authorization: made-up-token"
    headers = ["--source-header", header, "--source-header", "Accept: text/csv"]
    result = cli("inspect", "--source-file", url, *headers)
    assert "made-up" not in result.out + result.err
    variables = {"DATALOADER_SOURCE_HEADER": header, "DATALOADER_SOURCE_HEADER_2": headers[-1]}
    shell(printed_command(result.out), DATALOADER_SOURCE_FILE=url, **variables)
    assert http_server.requests[-1].headers["Authorization"] == "made-up-token"


def test_an_existing_file_is_replaced_only_when_asked(cli, write):
    flags = ["inspect", "--source-file", write("a.csv", ORDERS), "--json"]
    mine = Path(write("a.facets.json", "{}"))
    assert [cli(*flags).json["facets_file"] for _ in "12"] == ["a.facets-2.json"] * 2
    assert "--overwrite" in cli(*flags, "--facets-file", mine, code=2).err
    assert mine.read_text() == "{}"
    cli(*flags, "--facets-file", mine, "--overwrite")
    assert json.loads(mine.read_text())["zip"] == {"data_type": "string"}


def test_a_sample_says_so_and_trusts_no_id(write):
    write("a.csv", "id,v\n1,a\n2,b,surplus\n3,c\n1,d\n")
    result = inspected(limit=3)
    assert (result["rows"], result["unreadable"], result["sampled"]) == (2, 1, True)
    assert "--map-id" not in result["command"]
    assert "--limit" not in result["command"]
    assert "a.csv, line 3" in result["notes"][2]


def test_an_id_must_be_unique_across_files(write):
    write("in/a.csv", "id,views,zip code,ticket id\n1,10,01,T-1\n")
    write("in/b.csv", "id,views,zip code,ticket id\n1,20,02,T-2\n")
    assert inspected("in/*.csv")["options"]["map_id"] == "ticket id"


def test_a_folder_keeps_its_sources_own_mapping(write):
    write("docs/a.txt", "Hello there")
    command = inspected("docs", destination="-")["command"]
    assert json.loads(shell(str(command)).stdout)["body"] == "Hello there"


def test_addresses_are_no_numbers_and_a_third_letter_is_no_truth(write):
    write("a.csv", "ip,result\n192.168.100.101,Y\n192.168.178.120,N\n255.255.255.128,X\n")
    shell(inspected(destination="out.csv")["command"])
    assert Path("out.csv").read_text().split() == Path("a.csv").read_text().split()
