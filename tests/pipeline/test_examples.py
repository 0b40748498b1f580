import re
import runpy
import subprocess
import sys
import zipfile
from datetime import date
from decimal import Decimal
from pathlib import Path

import polars as pl

ROOT = Path(__file__).parents[2]
PERMITS = """\
Permit ID,Issued,Units,Fee,Status,Clerk
00420,03/04/2024,2,120.50,open,A
00421,12/31/2024,,0.10,,B
00422,01/02/2024,1,5,draft,A
00423,01/02/2024,-1,5,open,A
"""


def block(language, holding):
    page = (ROOT / "docs/extending/python.md").read_text()
    (code,) = [one for one in re.findall(rf"```{language}\n(.*?)```", page, re.S) if holding in one]
    return code


def test_the_docs_pipeline_loads_a_zipped_download_once(http_server, write, query, cli):
    with zipfile.ZipFile(http_server.root / "permits.zip", "w") as archive:
        archive.writestr("permits.csv", PERMITS)
    code = block("python", "permits.zip").replace("https://data.example.org", http_server.url)
    command = [sys.executable, write("permits.py", code)]

    first = subprocess.run(command, capture_output=True, text=True)
    assert first.returncode == 3, first.stderr
    assert first.stdout.count("4 read, 2 delivered, 1 dropped, 1 rejected") == 2
    assert "permits.csv, line 5, column 'Units': '-1': Must be greater" in first.stderr
    assert query("SELECT permit_id, issued, units, status FROM permits", "city.db") == [
        ("00420", "2024-03-04", 2, "open"),
        ("00421", "2024-12-31", None, None),
    ]
    assert pl.read_parquet("permits.parquet").rows() == [
        ("00420", date(2024, 3, 4), 2, Decimal("120.50"), "open"),
        ("00421", date(2024, 12, 31), None, Decimal("0.10"), None),
    ]

    written = [Path(name).stat().st_mtime_ns for name in ("city.db", "permits.parquet")]
    second = subprocess.run(command, capture_output=True, text=True)
    assert (second.returncode, second.stdout.count("unchanged, 0 read")) == (0, 2), second.stderr
    assert [Path(name).stat().st_mtime_ns for name in ("city.db", "permits.parquet")] == written
    assert http_server.downloads == ["/permits.zip"]
    assert len(re.findall(r"^permits +rejected", cli("status").out, re.M)) == 2  # still open
    assert "Building permits" in cli("status", "--json").out


def test_the_docs_settings(write, query):
    settings = re.sub(r"postgresql://[^\"]+", "sqlite:///out.db", block("yaml", "sources:"))
    write("settings.yaml", settings)
    write("permits.csv", "permit_id;note\n1;a,b,c\n")
    exec("from dataloader import Pipeline\n" + block("python", "settings.yaml"))
    assert query("SELECT * FROM permits") == [("1", "a,b,c")]


def test_the_docs_read(write, capsys):
    write("orders/a.csv", "id,total\n1,2.5\n2,many\n3,1\n")
    exec(block("python", "on_reject"), names := {})
    assert capsys.readouterr().out == "3.5\n"
    assert [reject.column for reject in names["rejects"]] == ["total"]


def test_the_example_script(query):
    pipeline = runpy.run_path(str(ROOT / "examples" / "bird_counts.py"))["pipeline"]
    assert pipeline.run().status == "success"
    species = query("SELECT species FROM sightings WHERE id = 2 ORDER BY 1", "birds.db")
    assert species == [("Shoveler",), ("Teal",)]
    assert pipeline.run().status == "unchanged"
