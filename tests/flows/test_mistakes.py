import pytest

from dataloader.errors import ConfigError

GATHER = """
vars: {size: 1}
steps:
  - name: get
    params: {output: [{a: {{ item }}}]}
    loop: [1, 2]
    cache: [{key: all, extend: true}, {key: last}]
"""


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ("{if: '{{ vars.size }} > 5', action: force_pass}", "one expression"),
        ("{if: null, action: force_pass}", "condition is empty"),
        ("params: {output: '{{ vars.sise }} {{ steps.get.data }}'}", "Did you mean 'size'"),
        ("params: {output: {{ steps.get.all }}}", "is in `data`"),
        ("params: {output: {{ steps.get.data.al }}}", "Did you mean 'all'"),
        ("{loop: steps.get.data.all, action: force_pass}", "needs {{ }}"),
        ("{action: dataloader.load, params: {rows: {{ steps.get.data.last }}}}", "extend: true"),
        ("{action: dataloader.load, params: {rows: [], destination: 'sqlite:///a.db'}}", "--table"),
        ("{action: dataloader.load, params: {rows: [], notify: nowhere}}", "Notification URL"),
    ],
)
def test_a_mistake_is_found_before_any_step_runs(run, printed, step, message):
    with pytest.raises(ConfigError, match=r"line \d") as caught:
        run(f"{GATHER}  - {step}")
    assert message in str(caught.value)
    assert not printed


def test_what_is_guarded_may_be_absent(run, printed):
    guarded = "  - params: {output: {{ vars.other | default(steps.get.data.last) }}}\n"
    run(GATHER + guarded + "  - {if: vars.other is defined, params: {output: {{ vars.other }}}}")
    assert printed[2:] == ['[{"a":2}]']


def test_json_is_a_field_of_a_reply_and_takes_brackets_too(run, printed, url):
    run("""
        steps:
          - name: get
            action: requests.get
            params: {url: "{{ env.API }}/page"}
            cache: {key: rows, source: json.objects}
          - loop: [{{ steps.get.data.rows }}, {{ steps.get.response.json.objects }},
                   {{ steps.get.response.json().objects }}]
            params: {output: {{ item | length }}}
    """)
    assert printed == ["5"] * 3


def test_keys_are_templates_and_headers_are_not_python(run, api, url):
    run("""
        vars: {name: size}
        steps:
          - action: requests.post
            params:
              url: {{ env.API }}/page
              headers: {Accept-Flag: true, X-Absent: null}
              json: {"{{ vars.name }}": 1}
    """)
    (call,) = api.calls
    assert (call.json, call.headers["Accept-Flag"], call.headers["X-Absent"]) == (
        {"size": 1},
        "true",
        None,
    )


@pytest.mark.parametrize(
    ("job", "message"),
    [
        ("cron: */5 * * * *\n    flow: a.yaml", "quote a value"),
        ("every: 1h\n    load: {source_type: http, source_url: shop/orders}", "https://"),
        ("every: 1h\n    load: {source_file: a.csv, destination: 'sqlite:///a.db'}", "--table"),
        ("every: 1h\n    load: {source_file: a.csv, facets_file: gone.json}", "gone.json"),
    ],
)
def test_a_wrong_job_shows_at_the_start_and_not_at_night(cli, write, job, message):
    schedule = write("jobs.yaml", f"jobs:\n  - name: a\n    {job}\n")
    assert message in cli("schedule", schedule, "--list", code=2).err
