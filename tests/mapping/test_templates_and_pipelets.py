import csv
import json
import textwrap

import jinja2
import pytest

import dataloader
from dataloader.mapping.items.pipelets import read_pipelets
from dataloader.mapping.mapper import Mapper
from dataloader.mapping.options import MappingOptions

CSV = "id,name,html\n1,A & B,<b>x</b>\n2,<i>,\n"
MAPPING = {"map_id": "id", "map_title": "name", "map_body": ["html"]}
BODY = "{{ row.name }}|{{ row['html'] }}|{{ item.body }}|{{ item['title']|safe }}|{{ row.nope }}"


@pytest.fixture
def pipelet(write):
    """Write a pipelet whose `consume` has this body, from line 4 of p.py on."""

    def pipelet(body, **settings):
        head = (
            "from squirro.sdk import PipeletV1\nclass P(PipeletV1):\n  def consume(self, item):\n"
        )
        write("hooks/p.py", head + textwrap.indent(textwrap.dedent(body).strip(), "    "))
        return write("hooks/p.json", json.dumps({"P": {"file_location": "p.py", **settings}}))

    return pipelet


def test_only_the_body_escapes_and_not_what_is_html_already(load, write):
    loaded = load(
        CSV,
        **MAPPING,
        body_template_file=write("body.j2", BODY),
        title_template_file=write("title.j2", " {{ item.title }}!\n\n"),
        abstract_template_file=write("abstract.j2", "{{ row.get('html') }}{{ none }}"),
    )
    body = "A &amp; B|<b>x</b>|<b>x</b>|A & B|"
    assert loaded.items == [
        {"id": "1", "title": "A & B!", "summary": "<b>x</b>", "body": body},
        {"id": "2", "title": "<i>!", "body": "&lt;i&gt;|||<i>|"},
    ]


def test_under_squirros_name_nothing_is_escaped(cli, write):
    flags = ["--source-file", write("in.csv", CSV), "--destination", "-"]
    template = write("body.j2", "{{ row.name }}")
    result = cli(*flags, "--body-template-file", template, program="squirro_data_load")
    assert [item["body"] for item in result.items] == ["A & B", "<i>"]


def test_templates_get_the_sources_own_values_and_may_include_others(load, write):
    write("t/part.j2", "{% for n in range(row.n + 1) %}{{ n }}{% endfor %}{{ row.keys()|join }}")
    write("t/macros.j2", "{% macro b(x) %}<b>{{ x }}</b>{% endmacro %}")
    text = "{% import 'macros.j2' as m %}{{ m.b('&') }}{% include 'part.j2' %}"
    loaded = load([{"n": 1, "keys": 2}, {"n": 0}], body_template_file=write("t/body.j2", text))
    assert [item["body"] for item in loaded.items] == ["<b>&amp;</b>01nkeys", "<b>&amp;</b>0n"]


@pytest.mark.parametrize(
    "name",
    [
        "'parts/' ~ row.kind ~ '.j2'",
        "['parts/' + row.kind + '.j2', 'other.j2']",
        "'parts/news.j2' if row.kind else 'other.j2'",
        "named",
    ],
)
def test_an_edit_shows_in_a_template_with_a_computed_name(cli, write, name):
    write("t/parts/broken.j2", "{% if")
    naming = "{% set named = 'parts/%s.j2' % row.kind %}" if name == "named" else ""
    template = write("t/body.j2", f"{naming}{{% include {name} %}}")
    load = ("--source-file", write("in.csv", "id,kind\n1,news\n"), "--map-id", "id")
    for text in ("old", "new"):
        write("t/parts/news.j2", text)
        cli(*load, "--changed-only", "--body-template-file", template)
        assert cli("search", text, "--json").json["total"] == 1


def test_a_template_that_raises_rejects_the_row(load, write):
    template = write("body.j2", "fine\n{{ 1 // (row.id|int - 1) }}")
    loaded = load(CSV, map_id="id", body_template_file=template)
    (reject,) = loaded.rejects
    assert (reject.id, loaded.report.delivered) == ("1", 1)
    assert "line 2" in reject.place
    assert "body.j2, line 2: ZeroDivisionError" in reject.reason


@pytest.mark.parametrize("text", ["\n{% if %}", "\n{{ row|nofilter }}"])
def test_a_broken_template_is_refused(refusal, write, text):
    assert "t.j2, line 2" in refusal(CSV, title_template_file=write("t.j2", text))


def test_stages_run_around_the_templates_in_file_order(load, write):
    write(
        "p.py",
        textwrap.dedent("""
            from squirro.sdk import PipeletV1, require

            @require("log", "cache", "files")
            class First(PipeletV1):
                def __init__(self, config):
                    self.log.debug("starting")
                    self.suffix = self.files.get_file("suffix.txt").read() + str(config["n"] * 2.0)

                def consume(self, item):
                    item["title"] += self.suffix
                    return item

            class Second(PipeletV1):
                def consume(self, item):
                    item["title"] += self.config["mark"]
                    return item

            class Last(Second):
                pass
        """),
    )
    write("suffix.txt", "-")
    file = """{
        Last: {file_location: "p.py", stage: "after templating", config: {mark: "!"}},
        First: {file_location: "p.py", stage: "before templating", config: {n: 0.50}}, // why
        Second: {file_location: "p.py", config: {mark: "?"}},
    }"""
    options = {"pipelets_file": write("p.json", file), "map_title": "name"}
    loaded = load(CSV, **options, title_template_file=write("t.j2", "[{{ item.title }}]"))
    assert loaded.items[0]["title"] == "[A & B-1.0?]!"


def test_pipelets_drop_and_multiply_and_no_item_overwrites_another(load, pipelet):
    file = pipelet("""
        if item["id"] == "2":
            return
        for part in "ab":
            item["keywords"]["part"] = [part]
            yield item
        yield {"title": "no id"}
        yield {"id": 7.0}
    """)
    loaded = load(CSV, **MAPPING, pipelets_file=file)
    assert [item["id"] for item in loaded.items] == ["1", "1#2", "1#3", "7"]
    assert loaded.keywords("part") == [["a"], ["b"], None, None]
    assert (loaded.report.delivered, loaded.report.dropped) == (1, 1)


def test_what_a_pipelet_sets_is_put_into_the_item_format(load, pipelet):
    file = pipelet("""
        import datetime as d, decimal
        item["created_at"] = d.datetime(2024, 3, 5, 12, 0, 0, 5, d.timezone(d.timedelta(hours=2)))
        item["title"] = None
        item["keywords"].update(
            one="x", none=None, empty=[], nan=[float("nan")], pair=(1, None), set={"b", "a"},
            exact=[decimal.Decimal("0.12345678901234567890")], day=d.date(2024, 3, 5),
        )
        return item
    """)
    loaded = load("id,t\n1,a\n", map_id="id", map_title="t", pipelets_file=file)
    assert loaded.path.read_text() == (
        '{"id":"1","keywords":{"one":["x"],"pair":[1],"set":["a","b"],'
        '"exact":[0.12345678901234567890],"day":["2024-03-05T00:00:00"]},'
        '"created_at":"2024-03-05T10:00:00"}\n'
    )


def test_an_item_that_json_cannot_carry_is_rejected(load, pipelet):
    file = pipelet("return {**item, 'x': object()} if item['id'] == '1' else item")
    loaded = load(CSV, **MAPPING, pipelets_file=file)
    assert [item["id"] for item in loaded.items] == ["2"]
    assert "cannot be sent as JSON" in loaded.reasons[0]


def test_a_pipelet_that_raises(load, pipelet):
    file = pipelet("yield item\nitem['body']")
    with pytest.raises(dataloader.LoadError, match=r"in.csv, line 3: .*p.py, line 5: KeyError"):
        load(CSV, **MAPPING, pipelets_file=file)

    loaded = load(CSV, **MAPPING, pipelets_file=file, pipelets_error_behavior="warning")
    assert [item["id"] for item in loaded.items] == ["1"]
    assert "p.py, line 5: KeyError" in loaded.reasons[0]


def test_a_pipelet_must_give_items(load, pipelet):
    with pytest.raises(dataloader.LoadError, match=r"must give an item .* not bool"):
        load(CSV, pipelets_file=pipelet("return True"))


def test_flagged_rows_bypass_pipelets(cli, write, pipelet, squirro):
    flags = ["--map-id", "id", "--map-title", "t", "--map-flag", "op", *squirro.flags]
    file = pipelet("return {**item, 'title': item['title'].upper()}")
    for rows in ("1,a,\n2,b,\n", "1,,d\n"):
        cli("--source-file", write("in.csv", "id,t,op\n" + rows), "--pipelets-file", file, *flags)
    assert squirro.items == {"2": {"id": "2", "title": "B"}}


@pytest.mark.parametrize(
    ("code", "entry", "expected"),
    [
        ("", 'Tagger: {file_location: "gone.py"}', "p.json, line 1: there is no file gone.py"),
        ("", "Tagger: {}", "needs a file_location"),
        ("", 'Tagger: {file_location: "p.py", stage: "later"}', "'after templating'"),
        ("", 'Tagger: {file_locaton: "p.py"}', "Did you mean 'file_location'?"),
        ("class Tagger: consume = 1", 'Taggr: {file_location: "p.py"}', "Did you mean 'Tagger'?"),
        ("import squirro.common", 'Tagger: {file_location: "p.py"}', "squirro.common"),
        (
            "class Tagger:\n consume = 1\n def __init__(self, config): config['k']",
            'Tagger: {file_location: "p.py"}',
            "p.py, line 3: KeyError",
        ),
    ],
)
def test_broken_pipelets_are_refused(refusal, write, code, entry, expected):
    write("p.py", code)
    assert expected in refusal(CSV, pipelets_file=write("p.json", entry))


def test_a_pipelet_may_return_one_dict_again_and_again(load, pipelet):
    loaded = load(
        CSV, **MAPPING, pipelets_file=pipelet("return self.config", config={"title": "t"})
    )
    assert [item["id"] for item in loaded.items] == ["1", "2"]


@pytest.mark.parametrize(
    "text",
    [
        "{% if row.id == '1' %}{% set seen = row.name %}{% endif %}[{{ seen }}]",
        "{% extends 'base.j2' %}{% block b %}{{ super() }}{{ row.get('name', 'x') }}{% endblock %}",
        "{% for key, value in row.items() if key != 'html' %}{{ key }}={{ value }}{% endfor %}",
        "{% set r = row %}{{ r.name ~ '<' }}{{ row['na' + 'me'] }}{{ [row.name, '\"']|join('<') }}",
        "{% include 'base' + '.j2' %}{{ 'name' in row }}",
        "{% set x %}<{{ row.name }}>{% endset %}{{ x }}{% filter upper %}{{ x }}{% endfilter %}",
        '{% autoescape false %}{{ row.name }}{% endautoescape %}{{ row.name|e }}{{ "\'" * 2 }}',
    ],
)
def test_a_template_renders_as_plain_jinja_does(load, write, text):
    write("base.j2", "<{% block b %}{{ row.name }}{% endblock %}>")
    loaded = load(CSV, body_template_file=write("body.j2", text))
    plain = jinja2.Environment(loader=jinja2.FileSystemLoader("."), autoescape=True)
    rows = csv.DictReader(CSV.splitlines())
    expected = [plain.get_template("body.j2").render(row=row) for row in rows]
    assert [item["body"] for item in loaded.items] == expected


def test_a_column_named_like_a_method_of_dicts_is_a_column(load, write):
    text = "{{ row.items }}|{{ row['values'] }}|{{ row.keys }}|{{ row.items()|length }}"
    loaded = load([{"items": 3, "values": 4}, {"n": 0}], title_template_file=write("t.j2", text))
    assert [item["title"] for item in loaded.items] == ["3|4||2", "|||1"]


def test_a_pipelets_keywords_may_be_any_sequence(load, pipelet):
    file = pipelet("""
        import numpy
        item["keywords"] = {"a": map(str, [1]), "b": numpy.arange(2), "c": {"null": 0}.keys()}
        if item["id"] == "2":
            item["keywords"]["d"] = [float("inf")]
        return item
        """)
    loaded = load(CSV, **MAPPING, pipelets_file=file)
    assert [item["keywords"] for item in loaded.items] == [{"a": ["1"], "b": [0, 1], "c": ["null"]}]
    assert "'d' is infinite" in loaded.reasons[0]


@pytest.mark.parametrize(
    ("changed", "counts"),
    [
        ("own_rules.py", True),
        ("own_words/__init__.py", True),
        ("own_words/stop.py", True),
        ("own_words/lists/english.py", True),
        ("own_words/unused.py", False),
        ("pkg/own_library.py", False),
    ],
)
def test_a_change_in_a_module_of_a_pipelet_is_a_change(pipelet, write, changed, counts):
    write("hooks/own_rules.py", "from own_words import stop\nimport own_library, absent\n")
    write("hooks/own_words/stop.py", "from .lists.english import WORDS\nimport own_rules\n")
    for name in ("__init__", "unused", "lists/english", "../pkg/own_library"):
        write(f"hooks/own_words/{name}.py", "")
    options = MappingOptions(pipelets_file=pipelet("import own_rules"))
    first = Mapper(options, "items").fingerprint
    write(f"hooks/{changed}", "WORDS = 2")
    assert (Mapper(options, "items").fingerprint != first) == counts


def test_libraries_are_no_part_of_a_pipelets_definition(pipelet, write):
    write("hooks/json.py", "hidden by the library")
    (one,) = read_pipelets(pipelet("import json, os.path, polars, dataloader.errors, __main__"))
    assert one.definition == ["P", "before templating", {}, one.path.read_bytes()]


def test_a_pipelet_s_error_does_not_show_the_secrets_of_its_config(cli, write):
    code = "class P:\n def __init__(self, config): self.config = config\n"
    write("p.py", code + " def consume(self, item): raise ValueError(self.config)")
    config = {"url": "plain", "login": {"api_key": "opensesame"}}
    write("p.json", json.dumps({"P": {"file_location": "p.py", "config": config}}))
    told = cli("--source-file", write("a.csv", "id\n1\n"), "--pipelets-file", "p.json", code=1).err
    assert "plain" in told and "opensesame" not in told
