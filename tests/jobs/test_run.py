"""`dataloader run`, and the commands that take a job's name."""

import json
import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import jsonschema
import pytest
import yaml

PEOPLE = "id,name,age\n1,Ann,30\n2,Bob,40\n"
HANG = "steps: [{params: {output: up}}, {action: force_pass, loop: [1, 2], pause: 10m}]"


def query(path, statement):
    with closing(sqlite3.connect(path)) as db:
        return db.execute(statement).fetchall()


def results(result):
    return {job["name"]: job["status"] for job in result.json["jobs"]}


def subjects(smtp_server):
    return sorted(one["Subject"].removeprefix("dataloader: ") for one in smtp_server.messages)


def test_loads_flows_and_handlers_run_in_order_and_a_fault_stops_only_its_followers(
    cli, write, smtp_server
):
    write("etl/people.csv", PEOPLE)
    write("etl/inbox/a.txt", "text")
    write("etl/say.yaml", "vars: {word: }\nsteps: [{params: {output: 'said {{ vars.word }}'}}]")
    write("etl/fail.yaml", "steps: [{action: dataloader.load, params: {source_file: no.csv}}]")
    Path("etl/shelf-dev").mkdir()
    write(
        "etl/jobs.yaml",
        """
        vars: {stage: dev, db: '{{ vars.stage }}.db', unused: {{ secrets.ABSENT }}}
        defaults: {destination: 'sqlite:///{{ vars.db }}', csv_delimiter: ','}
        notify: {{ env.DATALOADER_NOTIFY }}
        jobs:
          - name: copy
            after: [people]
            load: {db_connection: 'sqlite:///dev.db', source_type: database, input_table: people,
                   table: copied}
          - {name: people, load: {source_file: people.csv, table: people, key: id}}
          - {name: north, flow: say.yaml, vars: {word: {{ vars.stage }}}}
          - {name: south, flow: say.yaml}
          - {name: drops, handle: {watch: inbox, settle: 0, upload_to: 'shelf-{{ vars.stage }}'}}
          - {name: typo, lod: {}}
          - {name: broken, flow: fail.yaml}
          - {name: later, after: broken, flow: say.yaml}
          - {name: last, after: later, flow: say.yaml}
        """,
    )
    env = {"DATALOADER_NOTIFY": smtp_server.url("ops")}
    done = cli("run", "--file", "etl/jobs.yaml", "--json", env=env, code=None)
    expected = {
        **dict.fromkeys(("people", "copy", "north"), "success"),
        "south": "failed",
        "drops": "success",
        **dict.fromkeys(("typo", "broken"), "failed"),
        **dict.fromkeys(("later", "last"), "blocked"),
    }
    assert list(results(done).items()) == list(expected.items()), done.out
    assert (done.code, done.json["exit_code"]) == (1, 1)
    assert "said dev" in done.err
    assert query("etl/dev.db", "SELECT name FROM copied") == [("Ann",), ("Bob",)]
    assert Path("etl/shelf-dev/a.txt").read_text() == "text"
    assert subjects(smtp_server) == ["broken failed", "south failed", "typo failed"]
    assert results(cli("status", "--json")).items() >= expected.items()
    assert "typo: etl/jobs.yaml, line 14: A job has no 'lod'" in cli("status").out


MISTAKES = {
    "cron: 61 * * * *, flow: f.yaml": "Bad minute",
    "cron: 0 0 30 2 *, flow: f.yaml": "Bad day",
    "cron: 0 0 0 * * *, flow: f.yaml": "five fields",
    "cron: 0 0 * * *, every: 1h, flow: f.yaml": "either 'cron' or 'every'",
    "every: 0, flow: f.yaml": "at least",
    "every: 1h": "one of 'load', 'flow' and 'handle'",
    "flow: f.yaml, timezone: Europe/Zurch": "Europe/Zurich",
    "flow: f.yaml, notify: nowhere": "Notification URL",
    "flow: absent.yaml": "Cannot read the flow",
    "flow: f.yaml, after: nobody": "no job 'nobody'",
    "flow: f.yaml, after: j10": "leads back",
    "load: {source_file: a.csv, map_idd: a}": "Did you mean 'map_id'",
    "load: {token: {{ env.ABSENT }}}": "ABSENT is not set",
    "load: {source_file: {{ vars.fil }}}": "Did you mean 'file'",
    "load: {source_file: {{ vars.loop }}}": "made from itself",
    "load: {source_file: a.csv, facets_file: f.yaml}": "f.yaml",
    "load: {source_file: a.csv, destination: '-'}": "standard output",
    "load: [a]": "must be a mapping",
    "load: {}, vars: {a: 1}": "for a flow",
    "handle: {upload_to: .}": "either 'watch' or 'input_file'",
    "handle: {watch: in, upload_too: .}": "Did you mean 'upload_to'",
}


def test_check_names_every_mistake_with_its_line_and_writes_nothing(cli, write):
    write("f.yaml", "steps: [{action: force_pass}]")
    jobs = [f"- {{name: j{number}, {job}}}" for number, job in enumerate(MISTAKES)]
    jobs += ["- {name: good, flow: f.yaml}", "- {name: good, flow: f.yaml}", "- 5"]
    head = "vars: {file: a.csv, loop: {{ vars.loop }}}\njobs:\n"
    write("dataloader.yaml", head + "\n".join(jobs))
    errors = {
        one["name"]: one["error"] for one in cli("run", "--check", "--json", code=2).json["jobs"]
    }
    for number, message in enumerate(MISTAKES.values()):
        assert f"line {number + 3}: " in errors[f"j{number}"]
        assert message in errors[f"j{number}"]
    assert errors["good"] is None
    assert "'good' already" in errors[f"job {len(jobs) - 1}"]
    assert cli("run", "good", "--check").out.split() == ["Job", "Status", "good", "valid"]
    assert "Bad minute" in cli("schedule", "--list", code=2).err
    assert not Path("meta").exists()


def test_a_watch_fails_if_any_of_its_inputs_does(cli, write):
    write("inbox/bad.txt", "")
    write("inbox/good.txt", "x")
    Path("shelf").mkdir()
    write(
        "dataloader.yaml", "jobs: [{name: a, handle: {watch: inbox, settle: 0, upload_to: shelf}}]"
    )
    for code, status in ((1, "failed"), (0, "rejected")):
        cli("run", code=code)
        assert results(cli("status", "--json")) == {"a": status}


def test_a_dry_run_writes_and_tells_nothing(cli, write, smtp_server):
    write("people.csv", PEOPLE)
    write(
        "dataloader.yaml",
        f"""
        notify: {smtp_server.url("ops")}
        defaults: {{destination: out.csv}}
        jobs:
          - {{name: people, load: {{source_file: people.csv}}}}
          - {{name: absent, load: {{source_file: absent.csv}}}}
        """,
    )
    assert "2 read, 2 delivered" in cli("run", "--dry-run", code=None).out
    assert sorted(os.listdir()) == ["dataloader.yaml", "people.csv"]
    assert smtp_server.messages == []


def test_a_default_that_no_load_takes_is_a_mistake(cli, write):
    write("dataloader.yaml", "defaults: {tabel: t}\njobs: [{name: a, load: {source_file: a.csv}}]")
    assert "Did you mean 'table'" in cli("run", "--check", code=2).err


@pytest.mark.parametrize("kind", ["file", "folder"])
def test_commands_take_a_name_and_its_secrets(cli, write, postgres_url, kind):
    write("etl/people.csv", PEOPLE + "3,Cy,old\n")
    write("etl/facets.json", '{"age": {"data_type": "int"}}')
    if kind == "file":
        write("etl/private", f"SHOP: {postgres_url}")
    else:
        write("etl/private/SHOP", f"{postgres_url}\n")
    write(
        "etl/jobs.yaml",
        """
        environments: {prod: {secrets: private}}
        jobs:
          - name: people
            load: {source_file: people.csv, facets_file: facets.json, table: people, key: id,
                   destination: {{ secrets.SHOP }}, changed_only: true}
        """,
    )
    prod = ("people", "--env", "prod")
    said = [cli("run", *prod, "--file", "etl/jobs.yaml", code=3)]
    write("mended.csv", cli("rejects", *prod).out.replace(",old,", ",50,"))
    said += [cli("replay", *prod, "mended.csv")]
    write("etl/people.csv", PEOPLE + "3,Cy,50\n")
    said += [cli("verify", *prod), cli("reset", *prod), cli("status", *prod)]
    assert "equal, 3 read" in said[2].out
    assert "success (partial)" in said[-1].out
    assert "no job 'people'" in cli("status", "people", code=2).err
    kept = b"".join(path.read_bytes() for path in Path("meta").rglob("*") if path.is_file())
    assert "s3cret" not in f"{said}{kept}"


def test_a_job_keeps_its_history_and_state_as_the_file_changes(cli, write):
    write("people.csv", PEOPLE)
    cli("--source-file", "people.csv", "--changed-only")

    def run(jobs, code=0):
        write("dataloader.yaml", f"defaults: {{changed_only: true}}\njobs: {jobs}")
        cli("run", code=code)
        found = cli("status", "--json").json["jobs"]
        return {job["name"]: [run["status"] for run in job["runs"]] for job in found}

    job = "[{name: a, load: {source_file: people.csv}}]"
    assert run(job) == {"a": ["unchanged", "success"]}
    assert run("[{name: a", code=2) == {"a": ["failed", "unchanged", "success"]}
    assert list(run(job.replace("people", "peple"), code=None)) == ["a"]
    assert run(job.replace("name: a", "name: b")) == {"b": ["unchanged"]}
    cli("reset", "b", "--retire")
    assert cli("status", "--json").json["jobs"] == []


def test_the_file_may_name_the_state_folder_and_a_broken_list_alerts(cli, write, smtp_server):
    write("people.csv", PEOPLE)
    write(
        "dataloader.yaml",
        f"environments: {{prod: {{notify: '{smtp_server.url('ops')}'}}}}\n"
        "defaults: {meta_db_dir: state}\n"
        "jobs:\n- {name: people, load: {source_file: people.csv}}\n",
    )
    assert "Did you mean 'prod'" in cli("run", "--env", "prd", code=2).err
    cli("run", "--env", "prod")
    assert Path("state/environments/prod/store.db").exists()
    assert cli("search", "Ann", "--env", "prod", "--json").json["total"] == 1
    assert "For the jobs of prod, give --env" in cli("status").out

    write("dataloader.yaml", Path("dataloader.yaml").read_text() + "- {name: [")
    assert "not valid YAML" in cli("run", "--env", "prod", code=2).err
    assert subjects(smtp_server) == ["dataloader.yaml failed"]
    assert results(cli("status", "--env", "prod", "--json")) == {"people": "failed"}


@pytest.mark.parametrize("how", ["killed", "stopped"])
def test_a_run_that_is_cut_off_alerts_once(cli, write, smtp_server, how):
    write("hang.yaml", HANG)
    write("dataloader.yaml", "jobs: [{name: a, flow: hang.yaml}, {name: b, flow: absent.yaml}]")
    with cli.start("run", "--json", env={"DATALOADER_NOTIFY": smtp_server.url("ops")}) as process:
        assert process.stderr.readline() == b"up\n"
        holder = cli("status", "a", "--json").json["jobs"][0]["locked_by"]
        if how == "killed":
            os.kill(int(holder.split()[1]), signal.SIGKILL)
        else:
            process.terminate()
        process.communicate(timeout=120)
    assert process.returncode == 1
    statuses = {
        "killed": {"a": "killed", "b": "failed"},
        "stopped": {"a": "failed", "b": "not run"},
    }
    assert results(cli("status", "--json")) == statuses[how]
    assert subjects(smtp_server) == ["a failed", "b failed"][: 1 + (how == "killed")]


def test_the_schema_takes_the_manual_s_file_and_refuses_mistakes(cli):
    schema = cli("run", "--schema").json
    page = (Path(__file__).parents[2] / "docs/running/jobs.md").read_text()
    valid = yaml.safe_load(page.split("```yaml\n")[1].split("```")[0])
    jsonschema.validate(valid, schema)
    assert {"map_id", "input_table"} <= schema["definitions"]["load"]["properties"].keys()
    for job in ({"name": "a"}, {"name": "a", "lod": {}}, {"name": "a", "load": {"mode": "x"}}):
        assert not jsonschema.Draft7Validator(schema).is_valid({"jobs": [job]})


def test_inspect_adds_the_first_job_to_an_empty_list(cli, write):
    write("dataloader.yaml", "defaults: {destination: 'sqlite:///out.db'}\njobs:\n")
    cli("inspect", "--source-file", write("a.csv", PEOPLE), "--table", "t", "--add-job", "a")
    cli("run")
    assert query("out.db", "SELECT sum(age) FROM t") == [(70,)]


def test_inspect_adds_a_job_that_runs(cli, write):
    write("people.csv", PEOPLE)
    before = "jobs:\n# the first\n- {name: a, flow: f.yaml}\n"
    after = "\n# for all\ndefaults: {destination: 'sqlite:///out.db'}\n"
    write("etl/jobs.yaml", before + after)
    flags = ("--source-file", "people.csv", "--add-job", "people")
    cli("inspect", *flags, "--table", "people", "--file", "etl/jobs.yaml")
    text = Path("etl/jobs.yaml").read_text()
    assert text.startswith(before) and text.endswith(after) and text.count("out.db") == 1
    cli("run", "people", "--file", "etl/jobs.yaml")
    assert query("etl/out.db", "SELECT sum(age) FROM people") == [(70,)]

    assert "PEOPLE_TOKEN" in cli("inspect", *flags, "--token", "made-up-word").out
    assert "made-up" not in Path("dataloader.yaml").read_text()
    assert "'people' already" in cli("inspect", *flags, code=2).err


def test_status_and_search_read_no_jobs_file_unless_it_moves_the_state(write):
    write("dataloader.yaml", "jobs: [{name: a, flow: f.yaml}]")
    code = (
        "import sys, json; from dataloader.cli.commands import run_command; "
        "run_command('status', []); print(json.dumps(list(sys.modules)))"
    )
    out = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout
    assert not {"yaml", "jinja2", "polars", "cronsim"} & set(json.loads(out.splitlines()[-1]))


def test_a_handler_clears_only_its_own_failed_input(cli, write):
    write("north/data.txt", ""), write("south/data.txt", "text")
    watches = [
        f"{{name: {n}, handle: {{watch: {n}, settle: 0, upload_to: pub}}}}"
        for n in ("north", "south")
    ]
    write("dataloader.yaml", f"jobs: [{', '.join(watches)}]")
    cli("run", code=1), cli("run")
    jobs = cli("status", "--json", code=None).json["jobs"]
    assert [len(job["failed_inputs"]) for job in jobs] == [1, 0]


def test_an_environment_s_variables_reach_a_flow_that_declares_them(cli, write):
    step = "{action: dataloader.load, params: {rows: [{id: 1}], destination: '{{ vars.db }}.csv'}}"
    write("f.yaml", f"vars: {{db: dev}}\nsteps: [{step}]")
    jobs = "jobs: [{name: a, flow: f.yaml}]"
    write("dataloader.yaml", f"environments: {{prod: {{vars: {{db: prod, other: 1}}}}}}\n{jobs}")
    cli("run", "--env", "prod")
    assert Path("prod.csv").exists() and not Path("dev.csv").exists()
