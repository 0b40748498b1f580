"""The manual's examples work, its links lead somewhere, and its option reference is current."""

import csv
import gzip
import json
import os
import re
import shlex
import shutil
import sqlite3
import subprocess
import sys
import textwrap
from contextlib import closing
from pathlib import Path

import openpyxl
import polars as pl
import pytest

import dataloader
from scripts import option_reference

ROOT = Path(__file__).parents[1]
GUIDES = sorted(ROOT.glob("docs/guides/*.md"))
PAGES = [ROOT / "README.md", *sorted(set(ROOT.glob("docs/**/*.md")) - set(GUIDES))]
# These name another host, or a file or job of the reader's, or run until they are stopped.
NOT_RUN = re.compile(
    r"(?<!sqlite):/{2}|--watch|--config|--source-script|--source-type (database|singer|squirro)"
    r"|--cluster|--input-|\b(run|serve|schedule|flow|handle|plugin) |(verify|reset) shop"
)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return [line for line in lines if line.startswith(("dataloader ", "squirro_data_load "))]


@pytest.fixture
def samples(write):
    for folder in ("examples", "facets"):
        shutil.copytree(ROOT / folder, folder)
    orders = "id,status,Unit Price\n1,open,12.5\n2,done,3\n"
    write("orders.csv", orders)
    write("export.txt", orders.replace(",", "\t"))
    write("exports/2024/orders.csv.gz", gzip.compress(orders.encode()))
    write("orders.jsonl", '{"id": 1, "customer": {"name": "A"}}\n')
    write("carts.jsonl", '{"id": 1, "lines": [{"sku": "A"}]}\n')
    write("orders.xml", '<orders><order id="1"/></orders>')
    write("dump.json", json.dumps({"data": {"items": [{"id": 1}]}}))
    write("reports/a.txt", "A report")
    write("matches.csv", "Date,Team1,Team2\n2012-08-18,Fulham,Arsenal\n")
    write("tickets.csv", "id,subject,text,opened,tags,status\n1,a,b,31.12.2024,x|y,open\n")
    write("facets.json", blocks(ROOT / "docs/mapping/fields-and-facets.md", "hjson")[0])
    Path("sales/2024").mkdir(parents=True)
    pl.read_csv("orders.csv").write_parquet("sales/2024/a.parquet")
    book = openpyxl.Workbook()
    book.active.title = "Orders"
    for row in [["Orders"], [], *csv.reader(orders.splitlines()), ["Total"]]:
        book.active.append(row)
    book.save("report.xlsx")


@pytest.mark.parametrize("page", list(filter(commands, PAGES)), ids=lambda page: page.name)
def test_a_page_s_commands_work(page, samples, cli):
    if page.name == "rejects.md":
        dataloader.load(source_file="orders.csv", facets={"status": {"allowed": ["open"]}})
    for command in commands(page):
        if NOT_RUN.search(command):
            check_flags(shlex.split(command, comments=True))
        else:
            shell(command, code=3 if command.startswith("dataloader replay") else 0)


def shell(command, code=0):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        command,
        shell=True,
        env={**os.environ, "PATH": path},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == code, f"{command}\n{done.stdout}{done.stderr}"
    return done.stdout


def check_flags(words):
    if "--source-script" in words:  # its flags are the plugin's
        return
    reference = option_reference.PAGE.read_text()
    for word in words:
        if word.startswith("--") and word != "--help":
            assert re.search(rf"{word.partition('=')[0]}[ ,`]", reference), words


def follow(guide, values=None, before_replay=None):
    """Write a guide's files and run its commands, with `values` for its placeholders.

    Returns what each command printed. A file's block opens with its name as a comment.
    """
    text = (ROOT / "docs" / "guides" / guide).read_text()
    for placeholder, value in (values or {}).items():
        text = text.replace(placeholder, value)
    exports, printed = "", []
    for language, indented in re.findall(r"```(\w+)\n(.*?) *```", text, re.S):
        block = textwrap.dedent(indented)
        if language == "sh":
            for line in block.replace("\\\n", " ").splitlines():
                if line.startswith("export "):
                    exports += f"{line}\n"
                    continue
                if line.startswith("dataloader replay"):
                    before_replay()
                printed.append(shell(exports + line, code=3 if line.endswith("# exit 3") else 0))
        elif language == "crontab":
            check_flags(block.split())
        else:
            Path(block.splitlines()[0].removeprefix("# ")).write_text(block)
    return printed


def query(database, sql):
    with closing(sqlite3.connect(database)) as connection, connection:
        return connection.execute(sql).fetchall()


def test_the_guide_to_a_squirro_job(samples, squirro):
    values = {"https://HOST": squirro.url, "=TOKEN": f"={squirro.token}"}
    follow("squirro-job.md", {**values, "=PROJECT": f"={squirro.project_id}"})
    assert [(item["id"], item["title"]) for item in squirro.items.values()] == [("1", "a")]


def test_the_guide_to_a_database_mirror():
    values = {"postgresql://reader:PASSWORD@HOST/shop": "sqlite:///shop.db"}
    query("shop.db", "CREATE TABLE orders (id INTEGER PRIMARY KEY, status TEXT)")
    query("shop.db", "INSERT INTO orders VALUES (1, 'open'), (2, 'open'), (3, 'open')")
    follow("database-mirror.md", values)
    query("shop.db", "DELETE FROM orders WHERE id = 1")
    query("shop.db", "UPDATE orders SET status = 'done' WHERE id = 2")
    shell("SHOP_URL=sqlite:///shop.db dataloader run shop")
    assert query("mirror.db", "SELECT * FROM orders ORDER BY id") == [(2, "done"), (3, "open")]


def test_the_guide_to_a_document_share(write):
    write("share/hr/policy.eml", "Subject: Policy\n\nParental leave lasts a year.")
    write("share/it/exits.txt", "Leave by the stairs.")
    *_, everywhere, in_hr = follow("document-share.md")
    assert "policy.eml" in everywhere
    assert "policy.eml" in in_hr
    assert "exits.txt" not in in_hr


def test_the_guide_to_a_vendor_s_spreadsheet():
    book = openpyxl.Workbook()
    rows = [[f"00{number}", f"Bolt M{number}", number + 0.5] for number in range(1, 10)]
    for row in [["Prices"], [], ["SKU", "Product", "Unit Price"], ["000", "Nut", "TBD"], *rows]:
        book.active.append(row)
    book.save("prices.xlsx")

    def mend():
        export = openpyxl.load_workbook("bad.xlsx")
        (cell,) = [cell for cell in export.active[2] if cell.value == "TBD"]
        cell.value = "0.25"
        export.save("bad.xlsx")

    inspected, *_ = follow("vendor-spreadsheet.md", before_replay=mend)
    assert "TBD" in inspected
    prices = query("shop.db", "SELECT sku, unit_price FROM prices ORDER BY sku")
    assert prices == [("000", "0.25"), *((sku, str(price)) for sku, _, price in rows)]


def test_the_guide_to_a_source_module(write):
    log = "2026-03-02T06:40:00 17 Pump started\n2026-03-02T06:45:00 18 Valve open\n"
    write("events.log", log)
    follow("source-module.md")
    write("events.log", log + "2026-03-02T06:45:00 19 Pump stopped\ntorn\n")
    shell("dataloader run events", code=3)
    assert query("plant.db", "SELECT id FROM events ORDER BY id") == [("17",), ("18",), ("19",)]


@pytest.mark.parametrize("number", [0, 1])
def test_the_flows_are_valid(number, cli, write, monkeypatch):
    monkeypatch.setenv("GAUGES_KEY", "made-up-word")
    flow = blocks(ROOT / "docs/extending/flows.md", "yaml")[number]
    cli("flow", write("flow.yaml", flow), "--check")


def test_the_readme_s_python_works(samples, capsys):
    exec(blocks(ROOT / "README.md", "python")[0])
    assert capsys.readouterr().out == "12 12 0\n"


def test_the_option_reference_is_current():
    stale = "run: python -m scripts.option_reference"
    assert option_reference.PAGE.read_text() == option_reference.page(), stale


def test_links_lead_to_pages_and_headings_and_the_readme_lists_every_page():
    for page in PAGES + GUIDES:
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            linked = page.parent / target if target else page
            assert linked.exists(), (page.name, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", linked.read_text().lower(), re.M)
                slugs = [re.sub(r"[^\w -]", "", one).replace(" ", "-") for one in headings]
                assert anchor in slugs, (page.name, target, anchor)
    assert all(str(page.relative_to(ROOT)) in PAGES[0].read_text() for page in PAGES[1:] + GUIDES)
