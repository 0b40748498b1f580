import json
import signal
from pathlib import Path

from tests.servers.api import Answer

GATHER = """
    steps:
      - name: fetch
        action: requests.get
        params:
          url: {{ env.API }}/page
          params: {page: {{ item }}}
        loop: [1, 2, 3]
        pause: 0
        cache: [{key: object_list, source: json, compose: [{get: objects}], extend: true}]
      - name: keep
        action: dataloader.load
        params:
          rows: {{ steps.fetch.data.object_list }}
          map_id: id
          map_title: name
          destination: out.jsonl
      - params:
          output: {{ steps.keep.response.delivered }} loaded
"""


def test_pages_are_gathered_and_loaded(cli, flow_file, url):
    result = cli("flow", flow_file(GATHER))
    assert result.out == "15 loaded\n"
    assert "3 done; rows 15 read, 15 delivered" in result.err
    titles = [json.loads(line)["title"] for line in Path("out.jsonl").read_text().splitlines()]
    assert titles == [f"name {number}" for number in range(1, 16)]
    jobs = cli("status", "--json").json["jobs"]
    assert [(job["kind"], job["name"], job["status"]) for job in jobs] == [
        ("flow", "flow", "success"),
        ("load", "keep", "success"),
    ]


def test_force_fail_stops_the_flow(cli, flow_file):
    flow_file("""
        steps:
          - {name: check, action: force_fail, params: {message: No prices today}, retries: 3}
          - params: {output: never}
    """)
    result = cli("flow", "flow.yaml", "--json", code=1)
    assert "No prices today" in result.err
    assert "never" not in result.err
    assert result.json["status"] == "failed"
    assert [(step["status"], step["fail_count"]) for step in result.json["steps"]] == [
        ("failed", 1),
        ("not run", 0),
    ]


def test_a_dry_run_reads_and_writes_nothing(cli, flow_file, api, url):
    announce = """
      - {name: post, action: requests.post, params: {url: {{ env.API }}/page}}
      - params: {output: {{ steps.post.response.status_code }}}
    """
    report = cli("flow", flow_file(GATHER + announce), "--dry-run", "--json").json
    assert (report["read"], report["dry_run"]) == (15, True)
    assert [step["status"] for step in report["steps"]] == ["success"] * 3 + ["withheld"] * 2
    assert {call.method for call in api.calls} == {"GET"}
    assert [path.name for path in Path().iterdir()] == ["flow.yaml"]


def test_check_runs_nothing_and_a_fault_is_json_too(cli, flow_file, api, url):
    assert "is valid" in cli("flow", flow_file(GATHER), "--check").err
    wrong = flow_file(GATHER.replace("map_title", "map_titel"))
    error = cli("flow", wrong, "--json", code=2).json["error"]
    assert error.startswith("flow.yaml, line 15:")
    assert "'map_title'" in error
    assert not api.calls


def test_the_lock_and_sigterm(cli, flow_file):
    flow_file("""
        parallel: true
        jobs:
          - steps: [{params: {output: a}, loop: [1, 2], pause: 10m}]
          - steps: [{action: force_pass, loop: [1, 2], pause: 10m}]
    """)
    with cli.start("flow", "flow.yaml") as first:
        try:
            assert first.stdout.readline() == b"a\n"
            assert f"process {first.pid}" in cli("flow", "flow.yaml", code=75).err
            first.send_signal(signal.SIGTERM)
            assert first.wait(60) == 1
        finally:
            first.kill()
    assert "SIGTERM" in cli("status", "flow").out


def test_rejects_give_exit_3(cli, flow_file):
    flow_file("steps: [{action: dataloader.load, params: {rows: [{a: 1}, 7]}}]")
    result = cli("flow", "flow.yaml", code=3)
    assert "1 rejected" in result.err
    assert "dataloader rejects step_1-" in result.err


def test_secrets_stay_out_of_everything(cli, flow_file, api, url):
    api.routes["/x"] = lambda call: Answer({}, 400)
    flow_file("""
        steps:
          - params: {output: "{{ env.SHOP_KEY }} {{ secrets.WORD }} {{ env.REGION }}"}
          - action: requests.get
            params: {url: "{{ env.API }}/x?a={{ env.SHOP_KEY }}&b={{ secrets.WORD }}"}
    """)
    env = {"SHOP_KEY": "made@up", "WORD": "sesame", "REGION": "north"}
    result = cli("flow", "flow.yaml", "--json", "-vv", env=env, code=1)
    assert api.calls[0].query == {"a": "made@up", "b": "sesame"}
    assert "*** *** north" in result.err
    stored = b"".join(path.read_bytes() for path in Path("meta").rglob("*") if path.is_file())
    for secret in ("made@up", "made%40up", "sesame"):
        assert secret not in result.out + result.err + stored.decode("latin-1")


def test_variables(cli, flow_file):
    flow_file("""
        vars: {size: 1, rivers: [severn], zip: }
        steps: [{params: {output: {{ [vars.size + 1, vars.rivers, vars.zip] }}}}]
    """)
    given = ("--var", "size=2", "--var", "rivers=a, b", "--var", "zip=00420")
    assert cli("flow", "flow.yaml", *given).json == [3, ["a", "b"], "00420"]
    assert "Give --var zip=VALUE" in cli("flow", "flow.yaml", code=2).err


def test_an_adapter_comes_by_entry_point(cli, flow_file, write, tmp_path):
    write("site/sums-1.dist-info/METADATA", "Name: sums\nVersion: 1\n")
    write("site/sums-1.dist-info/entry_points.txt", "[dataloader.adapters]\nsums = sums:Sums\n")
    flow_file(
        """
        from dataloader.flows import Adapter, action

        class Sums(Adapter):
            @action(writes=False)
            def divide(self, a, b=2):
                return a // b
        """,
        "site/sums.py",
    )
    flow_file("""
        steps:
          - {name: half, action: sums.divide, params: {a: 8}}
          - params: {output: {{ steps.half.data }}}
          - {action: sums.divide, params: {a: 8, b: 0}}
    """)
    result = cli("flow", "flow.yaml", env={"PYTHONPATH": str(tmp_path / "site")}, code=1)
    assert result.out == "4\n"
    assert "sums.py, line 6: ZeroDivisionError" in result.err
