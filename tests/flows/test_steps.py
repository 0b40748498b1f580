"""Loops, conditions, retries, the cache, and the levels of a pipeline."""

import threading
from datetime import datetime

import pytest

from dataloader import ConfigError, LoadError
from tests.servers.api import Answer


def test_while_follows_a_cursor(run, url):
    flow = run("""
        steps:
          - name: a
            action: requests.get
            params:
              url: {{ env.API }}/cursor?cursor={{ steps.a.data.next | default(0) }}
            while: steps.a.data.next
            cache:
              - {key: ids, source: json, compose: [{get: objects.id}], extend: true}
              - {key: next, source: json, compose: [{get: meta}, {get: next_cursor}]}
    """)
    assert flow.steps["a"].data == {"ids": list(range(1, 16)), "next": None}


def test_while_has_a_bound(run, printed):
    with pytest.raises(LoadError, match="still holds after 3 runs") as failure:
        run("steps: [{while: true, max_runs: 3, params: {output: {{ run.index }}}}]")
    assert (printed, failure.value.exit_code) == (["1", "2", "3"], 1)
    run("steps: [{while: run.index < 3, max_runs: 3, action: force_pass}]")


def test_conditions(run, printed, monkeypatch):
    monkeypatch.setenv("WANTED", "false")
    flow = run("""
        steps:
          - {name: off, if: env.WANTED, action: force_fail}
          - {if: env.ABSENT is defined, params: {output: {{ env.ABSENT }}}}
          - {if: item is odd, loop: {{ range(4) }}, params: {output: {{ item }}}}
          - {if: steps.off.skipped, params: {output: skipped}}
    """)
    assert printed == ["1", "3", "skipped"]
    assert [step["status"] for step in flow.summary()] == ["skipped"] * 2 + ["success"] * 2


def test_the_pause_lies_between_runs(run):
    metrics = run("steps: [{action: force_pass, loop: [1, 2], pause: 0.2}]").steps["step_1"].metrics
    first, second = (datetime.fromisoformat(row["start"]) for row in metrics)
    assert (second - first).total_seconds() >= 0.199


def test_retries_the_result_and_metrics(run, api, url):
    api.guard = lambda call: Answer({}, 409) if len(api.calls) <= 2 else None
    step = run("""
        steps:
          - name: a
            action: requests.get
            params: {url: {{ env.API }}/page}
            loop: [1, 2]
            retries: 2
            retry_pause: 0
    """).steps["a"]
    assert (step.success, step.status["code"], step.error) == (True, 200, "")
    assert step.response.json["objects"] == api.records[:5]
    assert datetime.fromisoformat(step.start) <= datetime.fromisoformat(step.end)
    frame = step.metrics.to_frame()
    assert frame["fail_count"].to_list() == [2, 0]
    assert frame["duration"].min() > 0


def test_a_tolerated_failure_is_seen(run, url, printed):
    flow = run("""
        steps:
          - name: a
            action: requests.get
            params: {url: {{ env.API }}/{{ item }}}
            loop: [absent, page]
            continue_on_error: true
            cache: {key: codes, source: status_code, extend: true}
          - if: not steps.a.success
            params: {output: {{ [steps.a.status.code, steps.a.data.codes] }}}
    """)
    assert printed == ["[404,[200]]"]
    assert "404" in flow.report.notes[0]


@pytest.mark.parametrize(
    ("target", "data"),
    [
        ("{key: k}", {"k": {"n": 2, "tags": ["b"]}}),
        ("{source: n}", 2),
        ("{source: n, extend: true}", [1, 2]),
        ("{key: k, source: tags, extend: true}", {"k": ["a", "b"]}),
        ("{key: k, source: get, args: [x, {{ item.n }}]}", {"k": 2}),
        ("{key: k, source: n, data_type: str}", {"k": "2"}),
        ("{key: k, source: n, data_type: list}", {"k": [2]}),
        ("{key: k, source: items, data_type: dict}", {"k": {"n": 2, "tags": ["b"]}}),
        ("{key: k, compose: [{get: tags}, {map: upper}, {join: ','}]}", {"k": "B"}),
        ("{key: k, compose: [{get: tags.0}, length]}", {"k": 1}),
        ("{key: k, disabled: true}", {}),
    ],
)
def test_cache_targets(run, target, data):
    flow = run(f"""
        steps:
          - name: a
            loop: [{{n: 1, tags: [a]}}, {{n: 2, tags: [b]}}]
            params: {{output: "{{{{ item }}}}"}}
            cache: [{target}]
    """)
    assert flow.steps["a"].data == data


def test_kwargs_go_to_the_method(run):
    flow = run("steps: [{params: {output: a-b}, cache: {source: split, kwargs: {sep: '-'}}}]")
    assert flow.steps["step_1"].data == ["a", "b"]


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("{source: json, compose: [{get: object}]}", "Did you mean 'objects'"),
        ("{source: jason}", "jason"),
        ("{source: _answer}", "unsafe"),
        ("{compose: [{get: objects}]}", "check 'source'"),
    ],
)
def test_what_is_not_in_the_reply_is_an_error(run, url, target, message):
    with pytest.raises(LoadError, match=f"line 1: .*{message}"):
        run(f"steps: [{{action: requests.get, params: {{url: '{url}/page'}}, cache: {target}}}]")


def test_data_is_kept_with_its_parent(run, printed):
    run("""
        stages:
          - jobs:
              - steps:
                  - params: {output: 1}
                    cache:
                      - {key: a, parent: job}
                      - {key: all, parent: pipeline, extend: true}
                      - {key: old, parent: stage}
                  - {params: {output: 2}, cache: {key: all, parent: pipeline, extend: true}}
                  - params: {output: {{ item }}}
                    loop: [3, 4]
                    cache: {key: new, parent: stage, extend: true, overwrite: true}
                  - params: {output: {{ [job.data, stage.data] }}}
          - jobs:
              - steps:
                  - params: {output: {{ [job.data, stage.data, pipeline.data, steps.step_2.data] }}}
    """)
    assert printed[-2:] == ['[{"a":1},{"new":[3,4]}]', '[{},{},{"all":[1,2]},{"all":[2]}]']


def test_a_loop_over_nothing_gathers_nothing(run):
    flow = run("""
        steps:
          - {name: a, action: force_pass, loop: [], cache: {key: rows, extend: true}}
          - {action: dataloader.load, params: {rows: {{ steps.a.data.rows }}, map_id: id}}
    """)
    assert (flow.report.status, flow.report.read) == ("success", 0)


SIDE_BY_SIDE = """
    stages:
      - parallel: true
        jobs:
          - steps:
              - name: a
                action: requests.get
                params: {url: {{ env.API }}/meet}
                cache: {key: codes, source: status_code, parent: pipeline, extend: true}
          - steps:
              - name: b
                action: requests.get
                params: {url: {{ env.API }}/meet}
                cache: {key: codes, source: status_code, parent: pipeline, extend: true}
      - jobs:
          - steps:
              - params: {output: {{ [pipeline.data.codes, steps.a.success, steps.b.success] }}}
"""


def test_jobs_run_side_by_side(run, api, url, printed):
    both = threading.Barrier(2, timeout=30)
    api.routes["/meet"] = lambda call: [both.wait()]
    run(SIDE_BY_SIDE)
    assert printed == ["[[200,200],true,true]"]


def test_jobs_side_by_side_cannot_race(run, url):
    with pytest.raises(ConfigError, match="replace the other's data"):
        run(SIDE_BY_SIDE.replace(", extend: true", ""))
    with pytest.raises(ConfigError, match="'a' has not run by then"):
        run(SIDE_BY_SIDE.replace("name: b", "name: b\n                if: steps.a.success"))


def test_a_failed_job_stops_the_others(run):
    with pytest.raises(LoadError, match="Step 'b' failed: broken"):
        run("""
            parallel: 2
            jobs:
              - steps: [{name: a, action: force_pass, loop: [1, 2], pause: 10m}]
              - steps: [{name: b, action: sql.force_fail, params: {message: broken}}]
        """)
