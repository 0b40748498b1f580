import io
import json
from pathlib import Path

import pytest

import dataloader
from dataloader import LoadError
from dataloader.files import DataFile
from dataloader_sources import feed as feeds
from tests.files.loading import rows

ENTRY = """<item>
  <guid isPermaLink="false">17</guid>
  <title>Caf&#233;s &amp; bars</title>
  <link>https://news.example/17</link>
  <description>Short</description>
  <content:encoded><![CDATA[<p>Long</p><script>alert(1)</script>]]></content:encoded>
  <author>desk@news.example</author>
  <category>food</category><category>town</category>
  <pubDate>Tue, 05 Mar 2024 10:00:00 +0100</pubDate>
</item>"""
ITEM = {
    "id": "https://news.example/#17",
    "title": "Cafés & bars",
    "link": "https://news.example/17",
    "body": "<p>Long</p>",
    "created_at": "2024-03-05T09:00:00",
    "keywords": {
        "feed_author": ["desk@news.example"],
        "tags": ["food", "town"],
        "feed_title": ["News"],
    },
}
ATOM = """<feed xmlns="http://www.w3.org/2005/Atom"><title>Notes</title>
<entry><id>urn:note:1</id><title type="html">&lt;b&gt;Bold&lt;/b&gt; move</title>
<link href="notes/1"/><updated>2024-03-05T10:00:00Z</updated>
<content type="text">1 &lt; 2</content></entry></feed>"""


def rss(entries=ENTRY, site="https://news.example/"):
    return (
        '<rss version="2.0" xmlns:content="http://purl.org/rss/1.0/modules/content/">'
        f"<channel><title>News</title><link>{site}</link>{entries}</channel></rss>"
    )


def load(*files, **options):
    dataloader.load(source_type="feed", source_file=files, destination="out.jsonl", **options)
    return [json.loads(line) for line in Path("out.jsonl").read_bytes().splitlines()]


@pytest.mark.parametrize(
    "content",
    [
        rss(),
        "\ufeff" + rss(),
        '\n <?xml version="1.0"?>' + rss(),
        rss().replace("&#233;", "&eacute;"),
        rss().replace("&amp;", "&"),
        rss().replace("&#233;", "é").encode("utf-16"),
        (
            '<?xml version="1.0" encoding="ISO-8859-1"?>' + rss("%s") % ENTRY.replace("&#233;", "é")
        ).encode("latin-1"),
    ],
)
def test_rss_as_sites_write_it(write, content):
    assert load(write("news.xml", content)) == [ITEM]


def test_atom_from_a_server_with_squirros_flags(squirro_data_load, squirro, http_server):
    (http_server.root / "notes.atom").write_text(ATOM)
    words = ["--source-type", "feed", "--feed-sources", f"{http_server.url}/notes.atom"]
    words += ["--query-timeout", "30", "--changed-only", "--json"]
    squirro_data_load(*words)
    assert squirro.items["urn:note:1"] == {
        "id": "urn:note:1",
        "title": "Bold move",
        "link": f"{http_server.url}/notes/1",
        "body": "1 &lt; 2",
        "created_at": "2024-03-05T10:00:00",
        "keywords": {"feed_title": ["Notes"]},
    }
    (http_server.root / "notes.atom").write_text(
        ATOM.replace("</feed>", "<entry><id>urn:note:2</id></entry></feed>")
    )
    report = squirro_data_load(*words).json
    assert (report["delivered"], report["unchanged"]) == (1, 1)


def test_no_entry_takes_another_s_id(write):
    bare = "<item><link>https://news.example/</link><title>{}</title></item>"
    first = write("a.rss", rss(ENTRY + "".join(map(bare.format, "xyy"))))
    ids = [item["id"] for item in load(first, write("b.rss", rss(site="https://other.example/")))]
    assert len(set(ids)) == 5
    write(first, rss("".join(map(bare.format, "wx"))))
    assert load(first)[1]["id"] == ids[1]
    (item,) = load(write("c.rss", rss("<item><guid>urn:1</guid></item>")))
    assert item["id"] == "urn:1" and "link" not in item


def test_dates_are_read_rightly_or_not_at_all(write):
    dates = {
        "Tue, 05 Mar 2024 14:07:00 CET": "2024-03-05T13:07:00",
        "Tue, 05 Mar 2024 14:07:00 AEDT": "2024-03-05T03:07:00",
        "Tue, 05 Mar 2024 14:07:00 CST": "2024-03-05T20:07:00",
        "Tue, 05 Mar 2024 14:07:00 -0000": "2024-03-05T14:07:00",
        "Tue, 05 Mar 2024 2:07 PM EST": "2024-03-05T19:07:00",
        "2024-03-05T14:07:00.5+01:00": "2024-03-05T13:07:00",
        "25-03-2024": "2024-03-25T00:00:00",
        "2024-03": "2024-03-01T00:00:00",
    }
    unreadable = ["2024-02-31T10:00:00Z", "1709647620", "Tue, 05 Mar 2024 14:07:00 IST"]
    entries = [
        f"<item><title>{date}</title><pubDate>{date}</pubDate></item>"
        for date in (*dates, *unreadable)
    ]
    items = load(write("news.xml", rss("".join(entries))))
    assert {item["title"]: item["created_at"] for item in items} == dates


def test_an_unreadable_date_is_a_reject_and_an_empty_feed_is_no_fault(write):
    files = [
        write("a.rss", rss("")),
        write("b.rss", rss("<item><pubDate>soon</pubDate></item>" + ENTRY)),
    ]
    report = dataloader.load(source_type="feed", source_file=files)
    assert (report.read, report.delivered, report.rejected) == (2, 1, 1)
    assert dataloader.load(source_type="feed", source_file="a.rss").read == 0


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("<html><body>Log in</body></html>", "not an RSS or Atom feed"),
        ("", "not an RSS or Atom feed"),
        ("good.rss", "not an RSS or Atom feed"),
        (rss(ENTRY * 2)[:-200], "cut off or damaged"),
        (rss("<item><title><![CDATA[open</title></item>" + ENTRY), "cut off or damaged"),
    ],
)
def test_what_is_no_whole_feed_is_refused(write, content, expected):
    write("good.rss", rss())
    with pytest.raises(LoadError, match=f"news.xml is {expected}"):
        load(write("news.xml", content))


def test_entities_neither_read_files_nor_swell(write):
    secret = Path(write("private.txt", "PRIVATE")).absolute()
    levels = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">\n' for n in range(9))
    head = f'<!DOCTYPE rss [\n<!ENTITY e0 "ha">\n{levels}<!ENTITY f SYSTEM "file://{secret}">\n]>\n'
    (item,) = load(write("news.xml", head + rss("<item><title>&f; &e9;</title></item>")))
    assert "PRIVATE" not in item["title"] and len(item["title"]) < 100


def test_a_long_feed_keeps_its_order_and_enclosures(write):
    entry = '<item><guid>urn:{0}</guid><enclosure url="https://news.example/{0}.mp3"/></item>'
    file = write("long.rss", rss("".join(map(entry.format, range(2001)))))
    items = load(file, map_title="id", facets={"enclosures": {}})
    assert [item["keywords"]["enclosures"] for item in items] == [
        [f"https://news.example/{number}.mp3"] for number in range(2001)
    ]


ENTRIES = [ENTRY.replace(">17<", f">{number}<") for number in range(9)]
TWINS = "<item><title>Same</title><description><![CDATA[</item><item>]]></description></item>" * 9
LONG_FEEDS = {
    "rss": rss("".join(ENTRIES)).encode(),
    "no ids": rss(TWINS).encode(),
    "utf-16": ('<?xml version="1.0" encoding="utf-16"?>' + rss("".join(ENTRIES))).encode("utf-16"),
    "title last": f"<rss><channel>{TWINS}<title>Late</title></channel></rss>".encode(),
    "title amid": f"<rss><channel>{TWINS}<title>Amid</title>{TWINS}</channel></rss>".encode(),
    "bare ampersand": rss("".join(ENTRIES).replace("&amp;", "&")).encode(),
    "atom": ATOM.replace(
        "</feed>", "".join(f"<entry><id>urn:{n}</id></entry>" for n in range(9)) + "</feed>"
    ).encode(),
}


@pytest.mark.parametrize("kind", LONG_FEEDS)
def test_a_feed_read_in_parts_gives_the_same_items(kind, monkeypatch):
    Path("long.xml").write_bytes(LONG_FEEDS[kind])
    whole = load("long.xml")
    monkeypatch.setattr(feeds, "_PART_BYTES", 50)
    parts = list(feeds._parts(DataFile(io.BytesIO(LONG_FEEDS[kind]), "a", "a")))
    assert (len(parts) > 2) == (kind not in ("title amid", "bare ampersand"))
    assert len(whole) >= 9
    assert load("long.xml") == whole


def entry(number, title="a", text=""):
    fields = f"<guid>urn:{number}</guid><title>{title}</title><description>{text}</description>"
    return f"<item>{fields}</item>"


def test_a_stray_byte_spoils_only_itself(write):
    channel = f"<channel>{entry(1, 'Zürich café')}{entry(2, 'it@s')}</channel>"
    content = f'<?xml version="1.0" encoding="UTF-8"?><rss version="2.0">{channel}</rss>'
    write("a.rss", content.encode().replace(b"@", b"\x92"))
    assert [item["title"] for item in rows("a.rss", source_type="feed")] == [
        "Zürich café",
        "it\ufffds",
    ]


@pytest.mark.parametrize(
    ("title", "encoding", "named"),
    [
        ("Курс 5 €", "cp1251", "; charset=windows-1251"),
        ("Курс 5 €", "utf-8", "; charset=iso-8859-1"),
        ("今日新闻摘要", "gbk", "; charset=gbk"),
        ("Café à Genève", "cp1252", ""),
        ("Café à Genève", "cp1252", "; charset=us-ascii"),
    ],
)
def test_a_feed_that_names_no_encoding_has_its_server_s(http_server, title, encoding, named):
    answer = (200, rss(entry(1, title)).encode(encoding), {"Content-Type": f"text/xml{named}"})
    http_server.routes["/a"] = lambda request: request.answer(*answer)
    assert rows(f"{http_server.url}/a", source_type="feed")[0]["title"] == title


def test_a_summary_keeps_paragraphs_apart(write):
    write("a.rss", rss(entry(1, text="<![CDATA[<p>One</p><p>T<b>w</b>o<br>Three</p>]]>")))
    assert rows("a.rss", source_type="feed")[0]["summary"] == "One Two Three"


def test_verify_leaves_the_entries_that_have_dropped_out(cli, write):
    for numbers in (range(9), range(1, 10)):
        write("a.rss", rss("".join(map(entry, numbers))))
        cli("--source-type", "feed", "--source-file", "a.rss", "--changed-only")
    found = cli("verify", "a.rss", "--repair", "--json").json
    assert (found["others"], found["extra"], found["deleted"]) == (1, 0, 0)
