from decimal import Decimal
from pathlib import Path

import pytest

from dataloader import ConfigError, LoadError
from dataloader.flows import run_flow
from tests.servers.api import Answer

HOSTILE = "x'); DROP TABLE t; --"


def test_a_request_with_everything(run, api, url):
    api.routes["/x"] = lambda call: '{"n": 0.10000000000000000001, "t": "é"}'.encode()
    flow = run("""
        steps:
          - name: a
            action: requests.post
            params:
              url: {{ env.API }}/x
              params: {all: true, skip: null}
              headers: {X-Run: 7}
              auth: [ann, opensesame]
              json: {price: 1.10}
            cache: {source: json}
    """)
    (call,) = api.calls
    assert (call.query, call.body) == ({"all": "true"}, b'{"price":1.10}')
    assert (call.headers["X-Run"], call.headers["Authorization"][:6]) == ("7", "Basic ")
    assert flow.steps["a"].data == {"n": Decimal("0.10000000000000000001"), "t": "é"}


def test_values_in_an_address_stay_values(run, api, url):
    run("""
        steps:
          - action: requests.get
            loop: ["a&b=c #?"]
            continue_on_error: true
            params: {url: "{{ env.API }}/{{ item }}?q={{ item }}&r={{ item | urlencode }}"}
    """)
    assert api.calls[0].path == "/a%26b%3Dc%20%23%3F"
    assert api.calls[0].query == {"q": "a&b=c #?", "r": "a&b=c #?"}


def test_get_is_repeated_and_post_is_not(run, api, url):
    api.guard = lambda call: Answer({}, 503) if len(api.calls) % 2 else None
    flow = run("""
        steps:
          - {action: requests.get, params: {url: {{ env.API }}/page}}
          - {action: requests.post, params: {url: {{ env.API }}/page}, continue_on_error: true}
    """)
    assert [call.method for call in api.calls] == ["GET", "GET", "POST"]
    assert flow.steps["step_2"].status["code"] == 503


@pytest.fixture(params=["sqlite", "postgres", "mariadb"])
def database(request, monkeypatch):
    is_file = request.param == "sqlite"
    url = "sqlite:///a.db" if is_file else request.getfixturevalue(f"{request.param}_url")
    monkeypatch.setenv("DB", url)


def test_sql_binds_its_parameters(run, database):
    flow = run(
        """
        vars: {name: }
        steps:
          - action: sql.execute
            params: {connection: &db {{ env.DB }}, query: "CREATE TABLE t (id int, name text)"}
          - name: fill
            action: sql.execute
            params:
              connection: *db
              query: INSERT INTO t VALUES (:id, :name)
              parameters: [{id: 1, name: {{ vars.name }}}, {id: 2, name: b}, {id: 3, name: c}]
          - name: empty
            action: sql.query
            params: {connection: *db, query: DELETE FROM t}
            continue_on_error: true
          - name: read
            action: sql.query
            loop: [t]
            params:
              connection: *db
              query: SELECT id, name, id FROM {{ item | identifier }} WHERE id IN :ids ORDER BY 1
              parameters: {ids: [1, 3]}
        """,
        variables={"name": HOSTILE},
    )
    assert flow.steps["fill"].metrics[0]["rows"] == 3
    assert not flow.steps["empty"].success
    assert flow.steps["read"].data == [
        {"id": 1, "name": HOSTILE, "id_2": 1},
        {"id": 3, "name": "c", "id_2": 3},
    ]


def test_what_is_no_number_does_not_become_zero_in_sql(run):
    text = """
        steps:
          - name: a
            action: sql.query
            loop: [%s]
            params: {connection: "sqlite://", query: "SELECT {{ item | %s }} AS n"}
    """
    assert run(text % ("'12'", "int")).steps["a"].data == [{"n": 12}]
    assert run(text % ("n/a", "int(7)")).steps["a"].data == [{"n": 7}]
    for kind in ("int", "float"):
        with pytest.raises(LoadError, match=r"line 5: .*'n/a'"):
            run(text % ("n/a", kind))


def test_a_query_creates_no_database(run):
    with pytest.raises(LoadError, match="There is no database"):
        run("steps: [{action: sql.query, params: {connection: 'sqlite:///a.db', query: SELECT 1}}]")
    assert not Path("a.db").exists()


def test_a_load_finds_its_file_beside_the_flow(write, flow_file):
    write("etl/in.csv", "id;name\n1;a\n")
    text = """
        steps:
          - action: dataloader.load
            params: {source-file: in.csv, csv_delimiter: ;, destination: out.csv}
    """
    assert run_flow(flow_file(text, "etl/flow.yaml")).report.delivered == 1
    assert Path("etl/out.csv").read_text("utf-8-sig").split() == ["id,name", "1,a"]


def test_a_failed_load_fails_the_flow_with_exit_1(run):
    with pytest.raises(LoadError, match="Did you mean 'name'") as failure:
        run("steps: [{action: dataloader.load, params: {rows: [{name: a}], map_id: nam}}]")
    assert failure.value.exit_code == 1


def test_gathered_rows_keep_state_between_runs(run):
    text = "steps: [{action: dataloader.load, params: {rows: [{a: {b: 1}}], changed_only: true}}]"
    assert [run(text).report.delivered for _ in range(2)] == [1, 0]


@pytest.mark.parametrize(
    "place", ["destination: a.csv", "destination: 'sqlite:///a', table: t", "config: load.yaml"]
)
def test_a_loop_does_not_replace_its_own_output(run, write, place):
    write("load.yaml", "destination: a.csv")
    text = "steps: [{action: dataloader.load, loop: [1, 2], params: {rows: [{a: {{ item }}}], %s}}]"
    with pytest.raises(LoadError, match="would replace what an earlier one wrote"):
        run(text % place)
    assert run(text % "destination: 'sqlite:///b', table: t, key: a").report.delivered == 2


def test_a_loop_does_not_merge_equal_rows_that_have_no_id(run):
    text = "steps: [{action: dataloader.load, loop: %s, params: {rows: [{a: {{ item }}}]%s}}]"
    with pytest.raises(LoadError, match=r"run 3: .*Give the rows an id"):
        run(text % ([1, 2, 1], ""))
    assert run(text % ([1, 2, 1], ", map_id: a")).report.delivered == 3


def test_metrics_can_be_loaded(run):
    flow = run("""
        steps:
          - {name: a, action: force_pass, loop: [1, 2]}
          - action: dataloader.load
            params: {rows: {{ steps.a.metrics.to_frame() }}, destination: metrics.csv}
    """)
    assert flow.report.delivered == 2


def test_a_value_cannot_leave_its_path(run, api, url):
    step = "{action: requests.get, loop: [../a], params: {url: {{ env.API }}/b/{{ item }}}}"
    with pytest.raises(LoadError, match="out of the address's path"):
        run(f"steps: [{step}]")
    assert not api.calls


def test_a_while_step_keeps_credentials_with_its_first_host(run, api, other_api, url):
    api.routes["/x"] = lambda call: {"next": f"{other_api.url}/next-url?from=10"}
    text = """
        steps:
          - name: a
            action: requests.get
            params:
              url: {{ steps.a.data.next | default(env.API ~ '/x') }}
              headers: {X-Key: made-up}
              params: {api_key: made-up-too, lang: de}
            while: steps.a.data.next
            cache: {key: next, source: json, compose: [{get: next}]}
    """
    run(text)
    assert [call.headers["X-Key"] for call in api.calls + other_api.calls] == ["made-up", None]
    assert other_api.calls[0].query == {"from": "10", "lang": "de"}
    with pytest.raises(LoadError, match="gets no body"):
        run(text.replace("params: {api_key", "json: {api_key").replace(".get", ".post"))
    assert len(other_api.calls) == 1


def test_a_handler_as_a_step(run, write):
    write("drop.csv", "id\n1\n")
    text = """
        steps:
          - name: a
            action: dataloader.handle
            params: {input_file: drop.csv, upload_to: public}
    """
    with pytest.raises(ConfigError, match=r"line 4: .*Did you mean 'upload_to'"):
        run(text.replace("upload_to", "uploadto"))
    run(text, dry_run=True)
    assert not Path("public").exists()
    assert len(run(text).steps["a"].response["files"]) == 1
    assert Path("public/drop.csv").read_text() == "id\n1\n"


def test_relative_databases_lie_beside_the_flow(flow_file, printed):
    steps = """
        steps:
          - action: dataloader.load
            params: {rows: [{id: 1}], destination: "sqlite:///a.db", table: t}
          - action: dataloader.load
            params:
              {source_type: database, db_connection: "sqlite:///a.db", input_table: t,
               destination: t.csv}
          - {name: q, action: sql.query,
             params: {connection: "sqlite:///a.db", query: SELECT * FROM t}}
    """
    assert run_flow(flow_file(steps, "etl/f.yaml")).steps["q"].data == [{"id": 1}]
    assert Path("etl/t.csv").exists() and not Path("a.db").exists()


@pytest.mark.parametrize(
    "how", ["key: id, delete_missing: true", "key: id, mode: replace", "limit: null"]
)
def test_a_loop_with_one_job_id_may_not_undo_its_earlier_runs(run, write, how):
    write("a.csv", "id\n1\n2\n"), write("b.csv", "id\n2\n3\n")
    options = f'job_id: one, destination: "sqlite:///a.db", table: t, {how}'
    with pytest.raises(LoadError, match="an earlier one"):
        run(f"""
            steps:
              - action: dataloader.load
                loop: [a.csv, b.csv]
                params: {{source_file: "{{{{ item }}}}", {options}}}
        """)


def test_a_list_that_was_gathered_in_part_deletes_nothing(run, api, url):
    steps = """
        steps:
          - name: parts
            action: requests.get
            params: {url: "{{ env.API }}/{{ item }}"}
            loop: [1, 2, 3, 4, 5, 6]
            continue_on_error: true
            cache: [{key: rows, source: json, extend: true}]
          - name: rows
            action: dataloader.load
            params: {rows: "{{ steps.parts.data.rows }}", map_id: id, delete_missing: true}
    """
    for number in range(1, 7):
        api.routes[f"/{number}"] = lambda call, number=number: [{"id": number}]
    assert run(steps).report.delivered == 6
    api.routes["/3"] = lambda call: Answer(status=404)
    report = run(steps).report
    assert (report.deleted, report.unchanged) == (0, 5) and "Nothing was deleted" in report.notes[
        -1
    ]
    api.routes["/3"] = lambda call: []
    assert run(steps).report.deleted == 1


def test_a_secret_is_masked_as_a_path_or_json_spells_it(run, url, printed, monkeypatch):
    monkeypatch.setenv("KEY", 'wJalr/K7MD+"HIDDEN==')
    with pytest.raises(LoadError) as caught:
        run("""
            steps:
              - params: {output: {key: "{{ secrets.KEY }}"}}
              - {action: requests.get, params: {url: "{{ env.API }}/v1/{{ secrets.KEY }}/x"}}
        """)
    assert printed and "HIDDEN" not in f"{caught.value}{printed}"
