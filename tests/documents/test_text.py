import base64
import ctypes
import io
import json
import os
import random
import re
import shutil
import signal
import sqlite3
import subprocess
import sys
import zipfile
from contextlib import closing
from datetime import date
from pathlib import Path

import openpyxl
import polars as pl
import pytest
from openpyxl.chart import BarChart

import dataloader
from tests.documents.samples import FORMATS, mail, make_samples, repacked, scan
from tests.files.loading import load
from tests.servers._programs import find_program

pytestmark = pytest.mark.xdist_group("opensearch")

OLE = bytes.fromhex("d0cf11e0a1b11ae1") + bytes(504)


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    return make_samples(tmp_path_factory.mktemp("samples"))


@pytest.fixture
def share(samples, write):
    for name in FORMATS:
        write(f"share/hr/policies/report.{name}", samples[name])


@pytest.fixture
def tesseract(monkeypatch, write):
    """Put a script in the program's place, or with None leave the PATH without it."""

    def install(script):
        if script:
            os.chmod(write("bin/tesseract", f"#!/bin/sh\nPATH=/usr/bin:/bin\n{script}\n"), 0o755)
        monkeypatch.setenv("PATH", os.path.abspath("bin"))

    return install


def by_name(report):
    return {item["title"]: item for item in report.items}


def reasons():
    """Of the open rejects, by the name of the file."""
    [state] = Path("meta").glob("*.jobs/*.db")
    with closing(sqlite3.connect(state)) as db:
        return {
            Path(origin).name: why
            for origin, why in db.execute("SELECT origin, reason FROM rejects")
        }


def children():
    return {
        pid
        for file in Path("/proc/self/task").glob("*/children")
        for pid in file.read_text().split()
    }


def found_in_store(cli, word):
    return [item["id"] for item in cli("search", word, "--json").json["items"]]


def test_each_format_gives_its_text_title_author_and_pages(share):
    items = by_name(load("share"))
    pages = {"pdf": 3, "odt": 3, "pptx": 12, "odp": 12}
    more = dict.fromkeys(("docx", "odt"), "letterhead footnoted commented left right swims Zürich")
    more |= {
        "pdf": "letterhead crocodile Zürich",
        "pptx": "spoken",
        "odp": "spoken",
        "eml": "grüezi",
    }
    for name in FORMATS:
        item = items[f"report.{name}"]
        words, keywords = re.findall(r"[^\W\d]+|\d+", item["body"]), item["keywords"]
        assert words.index(f"first{name}") < words.index(f"last{name}")
        assert set(more.get(name, "4711 lastsheet").split()) <= set(words), name
        assert not re.search("[\0-\x08\r\ufffe]", item["body"])
        assert keywords["subfolder"] == ["hr/policies"]
        assert keywords.get("pages", [None]) == [pages.get(name)], name
        if name != "xls":
            assert keywords["title"] == ["Annual report"], name
            assert keywords["author"][0].startswith("Zoë Müller"), name
    assert re.findall(r"slide(\d+)", items["report.pptx"]["body"]) == list(map(str, range(2, 12)))
    assert not re.search("color|link.example|base64|HTML part", items["report.eml"]["body"])


@pytest.mark.parametrize("place", ["store", "opensearch"])
def test_a_share_is_searchable_and_only_an_edited_file_is_parsed(
    place, share, samples, write, cli, request
):
    server = request.getfixturevalue("opensearch") if place == "opensearch" else None
    into = ["--destination", server.destination] if server else []

    def run():
        done = cli("--source-file", "share", "--changed-only", "--delete-missing", *into, "-vv")
        return [Path(path).name for path in re.findall(r"Parsing (.*)", done.err)]

    def found(*words):
        text = " ".join(words)
        ids = server.search({"match": {"body": text}}) if server else found_in_store(cli, text)
        return sorted(os.path.relpath(one, "share") for one in ids)

    assert len(run()) == len(FORMATS)
    for page in ("first", "last"):
        everything = sorted(f"hr/policies/report.{name}" for name in FORMATS)
        assert found(*(page + name for name in FORMATS)) == everything
    os.rename("share/hr", "share/people")
    assert run() == []
    edited = repacked(samples["docx"], "word/document.xml", lambda x: x.replace(b"last", b"new"))
    write("share/people/policies/report.docx", edited)
    os.remove("share/people/policies/report.odt")
    os.rename("share/people/policies/report.pdf", "share/people/report.pdf")
    assert run() == ["report.docx"]
    assert found("newdocx", "lastpdf") == ["people/policies/report.docx", "people/report.pdf"]
    assert found("lastdocx", "firstodt") == []
    assert len(found(*(f"first{name}" for name in FORMATS))) == len(FORMATS) - 1
    cli("verify", "share")
    [cache] = Path("meta").glob("*.jobs/*.texts")
    with closing(sqlite3.connect(cache)) as db:
        assert db.execute("SELECT count(*) FROM texts").fetchone() == (len(FORMATS) - 1,)


def test_a_renamed_folder_passes_the_delete_guard_even_after_a_failed_run(write, cli):
    def run(**options):
        return dataloader.load(source_file="share", delete_missing=True, **options)

    for number in range(30):
        write(f"share/{'old' if number else 'it'}/{number}.txt", f"note {number}")
    run()
    os.rename("share/old", "share/new")
    write("share/z.pdf", "damaged")
    with pytest.raises(dataloader.LoadError, match="reject"):
        run(max_rejects=0)
    os.remove("share/z.pdf")
    assert run().deleted == 29
    assert cli("search", "note", "--json").json["total"] == 30
    shutil.rmtree("share/new")
    with pytest.raises(dataloader.LoadError, match="would remove 29 of 30"):
        run()


def test_a_damaged_locked_or_huge_file_is_one_reject(samples, write):
    def with_words(count):
        words = b"<w:p><w:r><w:t>" + b"word " * count + b"end</w:t></w:r></w:p></w:body>"
        return repacked(
            samples["docx"], "word/document.xml", lambda x: x.replace(b"</w:body>", words)
        )

    lock = b"<manifest:encryption-data/></manifest:manifest>"
    bad = {
        "cut.pdf": (samples["pdf"][:2000], "damaged"),
        "cut.docx": (samples["docx"][:2000], "damaged"),
        "noise.pptx": (random.Random(1).randbytes(999), "damaged"),
        "locked.pdf": (samples["locked"], "password"),
        "locked.xlsx": (OLE + "EncryptedPackage".encode("utf-16-le"), "password"),
        "locked.odt": (
            repacked(
                samples["odt"],
                "META-INF/manifest.xml",
                lambda x: x.replace(b"</manifest:manifest>", lock),
            ),
            "password",
        ),
        "wordy.docx": (with_words(4_100_000), "over 20,000,000 characters"),
        "bomb.docx": (with_words(41_000_000), "unpacks to more than 200 MB"),
    }
    good = {f"{n}.odt": samples["odt"] for n in range(20)} | {"long.docx": with_words(200_000)}
    for name, content in (good | {name: one[0] for name, one in bad.items()}).items():
        write(f"share/{name}", content)
    report = load("share")
    assert (report.delivered, report.rejected, report.exit_code) == (len(good), len(bad), 3)
    assert by_name(report)["long.docx"]["body"].count("word") == 200_000
    why = reasons()
    assert {name: one[1] in why[name] for name, one in bad.items()} == dict.fromkeys(bad, True)


def test_files_with_bytes_changed_are_delivered_or_rejected(samples, write):
    chance = random.Random(21)
    for number in range(180):
        name = FORMATS[number % len(FORMATS)]
        content = bytearray(samples[name])
        for _ in range(chance.choice([1, 5, 50])):
            content[chance.randrange(len(content))] = chance.randrange(256)
        write(f"share/{number}.{name}", bytes(content))
    report = load("share", max_rejects=180)
    assert report.delivered + report.rejected == 180
    assert report.delivered > 40 < report.rejected


@pytest.mark.parametrize(
    ("script", "reason"), [("sleep 600", "took over 3 s"), ("kill -SEGV $PPID", "crashed")]
)
def test_a_parser_that_hangs_or_crashes_costs_one_file_which_a_replay_reads(
    script, reason, samples, write, tesseract, cli
):
    tesseract(script)
    before = children()
    write("share/a.png", scan("receipt", "PNG"))
    for number in range(5):
        write(f"share/b{number}.odt", samples["odt"])
    report = dataloader.load(source_file="share", extract_seconds=3)
    assert (report.delivered, report.rejected) == (5, 1)
    assert reason in reasons()["a.png"]
    assert children() == before
    tesseract("cat >/dev/null; echo receipt")
    cli("replay", report.job_id)
    assert found_in_store(cli, "receipt") == [os.path.abspath("share/a.png")]


def test_a_scan_is_counted_without_tesseract_and_read_once_it_is_there(write, tesseract):
    program = find_program("tesseract")
    write("share/scan.pdf", scan("Invoice for walnuts"))
    write("share/scan.tif", scan("Receipt for apples", "TIFF"))
    tesseract(None)
    report = load("share", changed_only=True)
    assert (report.delivered, report.without_text, report.exit_code) == (2, 2, 0)
    assert "2 without text" in report.totals() and "Install tesseract" in report.notes[0]
    tesseract(f'exec {program} "$@"')
    report = load("share", changed_only=True)
    assert [item["body"] for item in report.items[-2:]] == [
        "Invoice for walnuts",
        "Receipt for apples",
    ]
    with pytest.raises(dataloader.ConfigError, match="lacks 'xyz'"):
        load("share", ocr_languages="eng+xyz")


def test_a_workbook_with_a_chart_sheet_and_a_file_of_another_kind_are_delivered(write):
    book = openpyxl.Workbook()
    book.active.append(["walnuts", 0.1 + 0.2, date(2024, 1, 2)])
    book.create_chartsheet("Chart").add_chart(BarChart())
    Path("share").mkdir()
    book.save("share/a.xlsx")
    for name, content in {
        "b.zip": b"PK\3\4" + bytes(99),
        "c.doc": OLE,
        "d.pdf": b"",
    }.items():
        write(f"share/{name}", content)
    report = load("share")
    assert (report.delivered, report.without_text) == (4, 3)
    assert "walnuts\t0.3\t2024-01-02" in report.items[0]["body"]


def test_a_file_that_the_filter_leaves_out_is_not_parsed(share, write):
    report = load("share", filter="pages > 3")
    assert sorted(by_name(report)) == ["report.odp", "report.pptx"]
    write("share/damaged.docx", bytes(99))
    report = load("share", filter="extension = 'pdf'")
    assert (report.delivered, report.dropped, report.rejected) == (1, len(FORMATS), 0)
    assert "lastpdf" in report.items[0]["body"]


def test_ctrl_c_ends_a_parser_that_hangs(write, tesseract, cli, wait_until):
    tesseract("echo $$ > pid; exec sleep 600")
    write("share/a.png", scan("receipt", "PNG"))
    with cli.start("--source-file", "share") as process:
        wait_until(lambda: Path("pid").exists() and Path("pid").read_text())
        process.send_signal(signal.SIGINT)
        assert process.wait(30) and b"Traceback" not in process.stderr.read()
    status = Path("/proc", Path("pid").read_text().strip(), "cmdline")
    wait_until(lambda: not (status.exists() and status.read_text()))


def test_a_mail_has_the_text_of_its_attachments(samples, write):
    inner = mail("forwarded", {"a.docx": samples["docx"]})
    attached = {"a.pdf": samples["pdf"], "inner.eml": inner, "b.pdf": samples["locked"]}
    write("share/a.eml", mail("hello", attached))
    report = load("share")
    assert {"hello", "lastpdf", "forwarded", "lastdocx"} <= set(report.items[0]["body"].split())
    assert "locked attachment, left unread: 1" in report.notes[0]


def test_squirro_gets_the_file_unless_text_is_asked_for(samples, write, squirro):
    write("share/a.pdf", samples["pdf"])
    dataloader.load(source_file="share", **squirro.options)
    [item] = squirro.items.values()
    assert "body" not in item and base64.b64decode(item["files"][0]["content"]) == samples["pdf"]
    dataloader.load(source_file="share", extract_text="data", **squirro.options)
    [item] = squirro.items.values()
    assert "lastpdf" in item["body"] and not item.get("files") and not squirro.facets


def test_any_source_gives_the_text_of_its_bytes_and_keeps_its_own_values(samples):
    files = [samples["pdf"], samples["eml"], "plain café".encode(), None]
    own = {"id": list("abcd"), "title": ["Own", None, None, "Bare"], "body": ["Note", *[None] * 3]}
    pl.DataFrame({**own, "file": files}).write_parquet("rows.parquet")
    pdf, eml, text, bare = load("rows.parquet", map_id="id", extract_text="file").items
    assert (pdf["title"], eml["title"], bare) == (
        "Own",
        "Annual report",
        {"id": "d", "title": "Bare"},
    )
    assert pdf["body"].startswith("Note\n\n") and "lastpdf" in pdf["body"]
    assert "lasteml" in eml["body"] and text["body"] == "plain café"
    with pytest.raises(dataloader.ConfigError, match=r"--extract-text.*Did you mean 'file'"):
        load("rows.parquet", extract_text="fille")


def test_the_last_version_of_an_id_wins_while_earlier_ones_wait_for_the_parser(write, cli):
    def run(*texts):
        for number, text in enumerate(texts):
            row = {"id": "a", "file": base64.b64encode(text.encode()).decode()}
            filler = {"id": f"f{number}", "file": None, "filler": "x" * 5_000_000}
            write(f"in/{number}.jsonl", "".join(json.dumps(one) + "\n" for one in (row, filler)))
        options = {"map_id": "id", "extract_text": "file", "delete_missing": True}
        dataloader.load(source_file="in/*.jsonl", **options)

    run("walnut")
    run("apple", "walnut")
    assert (found_in_store(cli, "walnut"), found_in_store(cli, "apple")) == (["a"], [])


def test_tables_pipelines_and_workers_get_the_text_too(share, cli):
    into = {"destination": "sqlite:///out.db", "drop_columns": ["data"]}
    dataloader.Pipeline("share").extract("share").load(**into, table="piped", key="path").run()
    dataloader.load(source_file="share", **into, table="shared", workers=1)
    with closing(sqlite3.connect("out.db")) as db:
        for table in ("piped", "shared"):
            has_text = "body LIKE '%last' || extension || '%'"
            query = f"SELECT sum(pages), count(*) FROM {table} WHERE {has_text}"
            assert db.execute(query).fetchone() == (30, len(FORMATS))


@pytest.mark.parametrize("location", ["share", "share/", "share/**/*.txt", "./share/*/*/*"])
def test_the_subfolder_is_the_path_below_what_was_named(location, write):
    for team in ("hr", "it"):
        write(f"share/{team}/policies/a.txt", team)
    items = load(location, source_type="filesystem").items
    assert [item["keywords"]["subfolder"] for item in items] == [["hr/policies"], ["it/policies"]]


def with_picture(content, megabytes):
    padded = io.BytesIO(content)
    with zipfile.ZipFile(padded, "a") as package:
        package.writestr("word/media/large.png", random.Random(1).randbytes(megabytes * 10**6))
    return padded.getvalue()


def test_large_files_take_flat_memory(samples, write):
    large = with_picture(samples["docx"], 40)
    for number in range(6):
        write(f"share/{number}.docx", large)
    measure = Path(__file__).parents[2] / "scripts/benchmarks/peak_memory.py"
    command = [Path(sys.executable).with_name("dataloader"), "--source-file", "share"]
    subprocess.run([sys.executable, measure, "used", *command], check=True)
    assert float(Path("used").read_text().split()[-1]) < 250


def test_a_large_file_is_filtered_rejected_and_compared_like_any(cli, samples, write):
    large = with_picture(samples["docx"], 3)
    write("share/good.docx", large), write("share/cut.docx", large[:-50])
    write("share/left.docx", large), write("share/note.txt", "text")
    words = ["--source-file", "share", "--delete-missing", "--json"]
    words += ["--filter", "data is not null and name != 'left.docx'"]
    first = cli(*words, code=None).json
    assert (first["delivered"], first["rejected"], first["dropped"]) == (1, 1, 2)
    assert list(reasons()) == ["cut.docx"]
    os.remove("share/cut.docx")
    again = cli(*words, "--reset", code=None).json
    assert (again["error"], again["delivered"] + again["unchanged"]) == (None, 1)
    assert cli("verify", "share", "--json").json


@pytest.mark.parametrize(
    ("content", "text"),
    [
        (
            b"Content-Type: text/plain; charset=iso-8859-1\n\n\x80500 for 10\x9620",
            "€500 for 10\u201320",
        ),
        (b"Content-Type: text/plain; charset=iso-2022-jp\n\n\x1b$B2q5D-!\x1b(B", "会議"),
        (b"Subject: Gr\xfc\xdfe aus Z\xfcrich\n\nhello", "Grüße aus Zürich"),
        (b"To: .NET Team <a@x.example>; b@x.example\n\nhello", "b@x.example"),
        (b"\xef\xbb\xbfSubject: =?utf-8?q?caf=C3=A9?=\n\nhello", "café"),
        (
            b"Content-Type: message/rfc822\nContent-Transfer-Encoding: base64\n\n"
            + base64.encodebytes(b"Subject: inner\n\n" + b"forwarded text " * 9),
            "Subject: inner\n\nforwarded text",
        ),
    ],
)
def test_a_mail_is_read_as_mail_programs_write_it(write, content, text):
    write("share/a.eml", content)
    assert text in load("share").items[0]["body"]


def test_a_word_file_has_the_text_of_what_it_embeds(samples, write):
    kinds = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"

    def links(kind, *targets):
        each = (
            f'<Relationship Id="{one}" Type="{kinds}/{kind}" Target="{one}"/>' for one in targets
        )
        return f"<Relationships>{''.join(each)}</Relationships>"

    with zipfile.ZipFile(content := io.BytesIO(), "w") as package:
        package.writestr("_rels/.rels", links("officeDocument", "main.xml"))
        package.writestr("main.xml", "<body><p><t>left</t><ptab/><t>right</t></p></body>")
        package.writestr("_rels/main.xml.rels", links("aFChunk", "a.html", "b.docx"))
        package.writestr("a.html", "<p>terms</p>")
        package.writestr("b.docx", samples["docx"])
    write("share/a.docx", content.getvalue())
    assert {"left", "right", "terms", "lastdocx"} <= set(load("share").items[0]["body"].split())


def text_of(write, name, content):
    write(f"share/{name}", content)
    return by_name(load("share"))[name].get("body", "")


@pytest.mark.parametrize(
    ("runs", "text"),
    [
        ("<txbxContent><p><t>Total 100</t></p></txbxContent><t>25 staff</t>", "100\n25 staff"),
        ("<t>INV-</t><sdt><sdtPr><text/></sdtPr><t>4711</t></sdt>", "INV-4711"),
        ('<t>5 </t><sym font="Symbol" char="F06D"/><t>g</t>', "5 \u03bcg"),
        (
            "<f><num><t>1</t></num><den><t>2</t></den></f><t> of 10</t><sup><t>3</t></sup>",
            "1/2 of 10^3",
        ),
        ('<ddList><result val="1"/><listEntry val="Yes"/><listEntry val="No"/></ddList>', "No"),
    ],
)
def test_a_word_file_reads_as_it_is_shown(samples, write, runs, text):
    body = f"<document><p>{runs}</p></document>".encode()
    content = repacked(samples["docx"], "word/document.xml", lambda _: body)
    assert text in text_of(write, "a.docx", content)


def test_a_comment_and_a_shape_stand_apart_in_open_document_text(samples, write):
    note = "<annotation><creator>Ada</creator><date>2024</date><p>Note</p></annotation>"
    line = f"<p>Before<custom-shape><p>Shape</p></custom-shape>After{note}</p>"
    body = f"<content><body>{line}</body></content>".encode()
    words = text_of(write, "a.odt", repacked(samples["odt"], "content.xml", lambda _: body)).split()
    assert words == ["Before", "Shape", "After", "Ada", "2024", "Note"]


def test_a_workbook_has_its_comments_boxes_and_long_numbers(write):
    import xlsxwriter

    with xlsxwriter.Workbook(file := io.BytesIO()) as book:
        sheet = book.add_worksheet("S")
        sheet.write("A1", 4000123412341234)
        sheet.write_comment("A1", "first"), sheet.write_comment("A2", "second")
        sheet.insert_textbox("C3", "boxed")
    words = text_of(write, "a.xlsx", file.getvalue()).split()
    assert sorted(words) == ["4000123412341234", "S", "boxed", "first", "second"]


def test_a_pdf_has_its_form_s_answers_and_its_notes(write):
    content = b"""%PDF-1.4
        1 0 obj<</Type/Catalog/Pages 2 0 R/AcroForm<</Fields[4 0 R 7 0 R]>>>>endobj
        2 0 obj<</Type/Pages/Kids[3 0 R]/Count 1>>endobj
        3 0 obj<</Type/Page/Parent 2 0 R/MediaBox[0 0 400 200]/Annots[5 0 R 6 0 R 7 0 R]>>endobj
        4 0 obj<</FT/Tx/T(name)/V(An answer)/Kids[5 0 R]>>endobj
        5 0 obj<</Type/Annot/Subtype/Widget/Parent 4 0 R/Rect[90 145 300 165]>>endobj
        6 0 obj<</Type/Annot/Subtype/FreeText/Contents(A note)/Rect[20 50 300 80]>>endobj
        7 0 obj<</Subtype/Widget/FT/Tx/Ff 8192/T(pin)/V(masked)/Rect[9 9 90 30]>>endobj
        trailer<</Root 1 0 R>>"""
    assert text_of(write, "a.pdf", content) == "An answer\nA note"


@pytest.mark.parametrize(
    ("points", "height", "is_stamp"), [(8.0, 200, True), (28.0, 200, False), (28.0, 1200, True)]
)
def test_a_stamp_does_not_hide_a_scan_and_a_slide_is_none(write, points, height, is_stamp):
    import pypdfium2 as pdfium

    find_program("tesseract")
    pdf, file = pdfium.PdfDocument(scan("Scanned wording", height=height)), io.BytesIO()
    stamp, page = pdfium.raw.FPDFPageObj_NewTextObj(pdf, b"Helvetica", points), pdf[0]
    pdfium.raw.FPDFText_SetText(stamp, (ctypes.c_ushort * 7)(*b"No.123"))
    pdfium.raw.FPDFPage_InsertObject(page, stamp)
    page.gen_content(), pdf.save(file)
    text = text_of(write, "a.pdf", file.getvalue())
    assert "No.123" in text and ("wording" in text) == is_stamp


@pytest.mark.parametrize("kind", ["PNG", "WEBP", "GIF", "BMP"])
def test_a_picture_is_read_as_it_looks_on_white(write, kind):
    from PIL import Image, ImageOps

    find_program("tesseract")
    picture, file = Image.open(io.BytesIO(scan("Pictured words", "PNG"))), io.BytesIO()
    if kind in ("PNG", "WEBP"):
        ink, picture = ImageOps.invert(picture), Image.new("RGBA", picture.size)
        picture.putalpha(ink)
    picture.save(file, kind)
    assert text_of(write, f"a.{kind.lower()}", file.getvalue()) == "Pictured words"


def test_the_markup_of_rtf_is_no_text(write):
    assert text_of(write, "a.rtf", rb"{\rtf1\ansi words}") == ""


def test_a_title_of_one_s_own_leaves_the_rest_of_the_mapping(write):
    write("share/a.txt", "words")
    [item] = load("share", map_title="extension").items
    assert (item["title"], item["body"]) == ("txt", "words")
