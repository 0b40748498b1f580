import gzip
import zipfile
from pathlib import Path
from xml.sax.saxutils import escape, quoteattr

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.files.loading import chunks, failure, load, rows
from tests.sources.command import loaded, refusal

SHOP = """<?xml version="1.0"?>
<shop xmlns="urn:shop" xmlns:x="urn:x" xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance">
  <exported>2024-01-05</exported>
  <orders>
    <order id="007">
      <x:customer since="2020"><x:name>Ada &amp; Co</x:name></x:customer>
      <total currency="EUR">5.50</total>
      <line sku="a"><qty>1</qty></line>
      <note xsi:nil="true"/>
    </order>
    <!-- paid -->
    <order id="8">
      <total>
        7
      </total>
      <line sku="b"/><line sku="c"><qty>2</qty></line>
      <note><![CDATA[1 < 2]]></note>
    </order>
  </orders>
</shop>
"""
TWO = '<r><a id="1"><t>Zürich</t></a><a id="2"><t>b</t></a></r>'
BOTH = [{"id": "1", "t": "Zürich"}, {"id": "2", "t": "b"}]


def filled(name, **options):
    return [{k: v for k, v in row.items() if v is not None} for row in rows(name, **options)]


def test_the_command(cli, write):
    source = ("--source-file", write("shop.xml", SHOP))
    assert "--xml-record-path orders/order" in refusal(cli, *source)
    assert loaded(cli, *source, "--xml-record-path", "orders/order") == [
        {
            "id": "007",
            "customer.since": "2020",
            "customer.name": "Ada & Co",
            "total": "5.50",
            "total.currency": "EUR",
            "line.sku": '["a"]',
            "line.qty": '["1"]',
        },
        {
            "id": "8",
            "total": "7",
            "note": "1 < 2",
            "line.sku": '["b","c"]',
            "line.qty": '[null,"2"]',
        },
    ]


@pytest.mark.parametrize(
    "path", ["order", "//order", "/shop/orders/order", "s:orders/*", "./order"]
)
def test_spellings_of_a_path(write, path):
    assert [row["id"] for row in rows(write("a.xml", SHOP), xml_record_path=path)] == ["007", "8"]


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("ordr", "Did you mean 'order'?"),
        ("/orders/order", "shop/orders/order"),
        ("orders/item", "has no 'orders/item'"),
        ("order[1]", "element names between slashes"),
    ],
)
def test_a_wrong_path_is_refused(write, path, message):
    assert message in failure(write("a.xml", SHOP), 2, xml_record_path=path)


@pytest.mark.parametrize(
    ("text", "path"),
    [("<r/>", None), ("<r>\n</r>", "a"), ("<r><at>1</at><list/></r>", "list/a"), ("<r/>", "/r/a")],
)
def test_no_records(write, text, path):
    assert load(write("a.xml", text), xml_record_path=path).read == 0


@pytest.mark.parametrize(
    ("record", "row"),
    [
        ('<a id="1"><id>2</id></a>', {"id": "1", "id_2": "2"}),
        ('<a><t>1</t><m:t xmlns:m="urn:m">2</m:t></a>', {"t": "1", "m:t": "2"}),
        ("<a><b.c>1</b.c><b><c>2</c></b></a>", {"b.c": "1", "b.c_2": "2"}),
        ('<a a="1">text</a>', {"a": "1", "a_2": "text"}),
        ("<a><p>x &lt; <b>y</b> z</p></a>", {"p": "x &lt; <b>y</b> z"}),
        ("<a><t>x<!-- c -->y</t><u> z </u></a>", {"t": "xy", "u": " z "}),
        ("<a><a>inner</a></a>", {"a": "inner"}),
        ("<a><l><t>1</t><t>2</t></l><l><t>3</t></l></a>", {"l.t": [["1", "2"], ["3"]]}),
    ],
)
def test_no_value_is_lost(write, record, row):
    assert filled(write("a.xml", f"<r>{record}</r>"), xml_record_path="a") == [row]


def test_an_element_can_be_declared_a_list(write):
    assert rows(write("a.xml", TWO), xml_lists=["t"])[1] == {"id": "2", "t": ["b"]}


@pytest.mark.parametrize("encoding", ["UTF-8", "UTF-16", "ISO-8859-1", "windows-1252", "GB18030"])
def test_a_declared_encoding(write, encoding):
    text = f'<?xml version="1.0" encoding="{encoding}"?>{TWO}'
    assert rows(write("a.xml", text.encode(encoding))) == BOTH


@pytest.mark.parametrize("declared", ["", '<?xml version="1.0" encoding="utf-16"?>'])
def test_an_encoding_that_is_not_the_declared_one(write, declared):
    write("a.xml", (declared + TWO).encode("cp1252"))
    assert "--xml-encoding" in failure("a.xml")
    assert rows("a.xml", xml_encoding="cp1252") == BOTH
    assert "--xml-encoding" in failure("a.xml", 2, xml_encoding="nope")


def test_entities_are_expanded_only_from_the_document(write, http_server):
    text = '<!DOCTYPE r [<!ENTITY u "ü">]>' + TWO.replace("ü", "&u;")
    assert rows(write("a.xml", text)) == BOTH
    private, remote = (
        Path(write("private.txt", "x")).absolute().as_uri(),
        f"{http_server.url}/a.dtd",
    )
    assert rows(write("a.xml", f'<!DOCTYPE r SYSTEM "{remote}">{TWO}')) == BOTH
    own = Path(write("own.dtd", '<!ENTITY e "x">')).absolute().as_uri()
    for declared in (
        f'[<!ENTITY e SYSTEM "{private}">]',
        f'[<!ENTITY e SYSTEM "{remote}">]',
        f'SYSTEM "{remote}"',
        f'SYSTEM "{own}"',
    ):
        write("a.xml", f"<!DOCTYPE r {declared}>" + TWO.replace("ü", "&e;"))
        assert "'e'" in failure("a.xml")
    assert not http_server.requests


LAUGHS = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "line 1"),
        (TWO[:-4], "truncated"),
        (TWO.replace("</t>", "</u>"), "line 1, column"),
        (TWO + TWO, "Extra content"),
        (TWO.replace("Zürich", "&nbsp;"), "'nbsp'"),
        ("<html><body>Sign in</body></html>", "a web page"),
        ("<r>" + "<a>" * 300 + "</a>" * 300 + "</r>", "depth"),
        (f'<!DOCTYPE r [<!ENTITY e0 "x">{LAUGHS}]><r><a>&e9;</a></r>', "amplification"),
        ("<r><a i='1'/><a>" + f"<b>{'x' * 1000}</b>" * 13_000 + "</a></r>", "over 10 MB"),
        ("<r><a>" + "".join(f"<k{n}/>" for n in range(10_001)) + "</a></r>", "10,000 different"),
    ],
    ids=lambda value: value[:20],
)
def test_damage_and_limits(write, text, message):
    assert message in failure(write("a.xml", text))


def test_a_long_file_comes_in_chunks_and_may_bring_a_late_field(write):
    group = "<g><n>skipped</n>" + f"<a><t>{'x' * 500}</t></a>" * 1000 + "</g>"
    write("a.xml.gz", gzip.compress(f"<r>{group * 10}<a><late>1</late></a></r>".encode(), 1))
    found = chunks("a.xml.gz", xml_record_path="a")
    assert len(found) == 3
    assert [number for chunk in found for number in chunk.numbers] == list(range(1, 10_002))
    assert found[-1].rows["late"][-1] == "1"


def test_beside_other_tables_in_an_archive_it_is_a_note(write):
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.writestr("about.xml", TWO)
        archive.writestr("t.csv", "id\n5\n")
    assert rows("a.zip") == [{"id": "5"}]
    assert rows("a.zip", source_type="xml") == BOTH


texts = st.text("ab<&>\"' é€", min_size=1)


@settings(max_examples=40)
@given(st.lists(st.tuples(texts, texts, st.lists(texts, min_size=1, max_size=3)), min_size=1))
def test_what_was_written_is_read(write, records):
    body = "".join(
        f"<a k={quoteattr(key)}><o><v>{escape(value)}</v></o>"
        + "".join(f"<t>{escape(tag)}</t>" for tag in tags)
        + "</a>"
        for key, value, tags in records
    )
    found = rows(write("a.xml", f"<r>{body}</r>"), xml_record_path="a", xml_lists=["t"])
    assert [(row["k"], row["o.v"], row["t"]) for row in found] == records


def test_a_prefixed_element_leaves_the_plain_name_to_its_namesake(write):
    text = '<r xmlns:m="urn:m"><i><m:title>a</m:title></i><i><title>b</title></i></r>'
    assert filled(write("in.xml", text)) == [{"m:title": "a"}, {"title": "b"}]


def test_another_kind_of_element_far_down_is_no_record(write):
    orders = f"<order><id>1</id><text>{'x' * 1000}</text></order>" * 2500
    name = write("in.xml", f"<r>{orders}<customer><id>1</id></customer></r>")
    assert "--xml-record-path /r/order" in failure(name)
    assert len(rows(name, xml_record_path="/r/order")) == 2500
