import signal
import sys
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from dataloader import Report
from dataloader.jobs.file import JobsFile
from dataloader.jobs.scheduler import Scheduler
from dataloader.jobs.supervisor import Process, Supervisor

BERLIN = ZoneInfo("Europe/Berlin")


class Simulation:
    """The clock and the runs of a scheduler. A tick is a minute."""

    def __init__(self, when, start, end, minutes=0, status="success"):
        Path("s.yaml").write_text(f"timezone: Europe/Berlin\njobs: [{{name: a, flow: f, {when}}}]")
        self.time, self.end = datetime.fromisoformat(start), datetime.fromisoformat(end)
        self.length, self.status, self.starts = timedelta(minutes=minutes), status, []
        self.supervisor = Supervisor(JobsFile("s.yaml"), self.start)
        Scheduler(self.supervisor, self).run()

    def now(self):
        return self.time

    def tick(self):
        self.time += timedelta(minutes=1)
        if self.time >= self.end:
            self.supervisor.stop()

    def start(self, entry):
        self.starts.append(self.time.astimezone(BERLIN).strftime("%d %H:%M %Z"))
        self.done = self.time + self.length
        return self

    def poll(self):
        return Report(status=self.status) if self.time >= self.done else None

    def stop(self):
        self.done, self.status = self.time, "failed"


def starts(*args, **keywords):
    return Simulation(*args, **keywords).starts


@pytest.mark.parametrize(
    ("when", "start", "end", "expected"),
    [
        (
            "cron: 30 2 * * *",
            *("2025-03-29T00:00Z", "2025-03-31T12:00Z"),
            ["29 02:30 CET", "30 03:00 CEST", "31 02:30 CEST"],
        ),
        (
            "cron: 30 2 * * *",
            *("2025-10-25T00:00Z", "2025-10-27T12:00Z"),
            ["25 02:30 CEST", "26 02:30 CEST", "27 02:30 CET"],
        ),
        (
            "cron: '0,30 2,3 * * *'",
            "2025-03-30T00:00Z",
            "2025-03-30T09:00Z",
            ["30 03:00 CEST", "30 03:30 CEST"],
        ),
        ("cron: 30 2 * * *", "2025-10-26T01:10Z", "2025-10-27T12:00Z", ["27 02:30 CET"]),
        (
            "cron: 30 * * * *",
            *("2025-03-30T00:00Z", "2025-03-30T02:00Z"),
            ["30 01:30 CET", "30 03:30 CEST"],
        ),
        (
            "cron: 30 * * * *",
            *("2025-10-26T00:00Z", "2025-10-26T03:00Z"),
            ["26 02:30 CEST", "26 02:30 CET", "26 03:30 CET"],
        ),
        (
            "every: 1h",
            *("2025-10-26T00:00Z", "2025-10-26T02:30Z"),
            ["26 02:00 CEST", "26 02:00 CET", "26 03:00 CET"],
        ),
        ("every: 1h", "2025-03-30T00:00Z", "2025-03-30T01:30Z", ["30 01:00 CET", "30 03:00 CEST"]),
    ],
)
def test_daylight_saving(when, start, end, expected):
    assert starts(when, start, end) == expected


@pytest.mark.parametrize(
    ("when", "later"), [("cron: '@hourly'", "05 12:00 CET"), ("every: 1h", "05 12:20 CET")]
)
def test_one_missed_run_is_caught_up(when, later):
    starts(when, "2025-01-01T10:10Z", "2025-01-01T10:20Z")
    assert starts(when, "2025-01-01T10:30Z", "2025-01-01T10:40Z") == []
    assert starts(when, "2025-01-05T10:20Z", "2025-01-05T11:30Z") == ["05 11:20 CET", later]


def test_runs_never_overlap(caplog):
    times = starts("every: 10m", "2025-01-01T10:00Z", "2025-01-01T11:00Z", minutes=25)
    assert times == ["01 11:00 CET", "01 11:30 CET"]
    assert "still running" in caplog.text


def test_a_stopped_run_is_repeated_and_a_failed_one_is_not():
    when = "cron: 0 12 * * *"
    assert starts(when, "2025-01-01T10:50Z", "2025-01-01T11:05Z", minutes=30) == ["01 12:00 CET"]
    assert starts(when, "2025-01-01T11:10Z", "2025-01-01T11:20Z", status="failed") != []
    assert starts(when, "2025-01-01T11:30Z", "2025-01-01T11:40Z") == []


def test_a_run_that_finds_its_lock_taken_waits_its_turn():
    when = "cron: 0 12 * * *"
    tries = starts(when, "2025-01-01T10:59Z", "2025-01-01T11:05Z", status="locked")
    assert tries == ["01 12:00 CET", "01 12:02 CET", "01 12:04 CET"]
    assert starts(when, "2025-01-01T11:10Z", "2025-01-01T11:20Z") == ["01 12:10 CET"]


def test_a_clock_that_was_far_ahead_blocks_nothing():
    starts("every: 1h", "2099-01-01T10:00Z", "2099-01-01T10:05Z")
    assert starts("every: 1h", "2025-01-01T10:00Z", "2025-01-01T11:30Z") == ["01 12:00 CET"]


@pytest.mark.parametrize(
    ("weekdays", "days"),
    [
        ("fri-sun", "03 04 05"),
        ("SAT-mon,wed", "01 04 05 06"),
        ("5-0/2", "03 05"),
        ("sun-sun", "05"),
    ],
)
def test_a_range_of_weekdays_may_reach_sunday(weekdays, days):
    cron = JobsFile(write_job(f"cron: '0 0 * * {weekdays}'")).entries["a"].timetable
    time, found = datetime.fromisoformat("2024-12-31T12:00Z"), []
    while (time := cron.following(time)).day < 8:
        found.append(f"{time:%d}")
    assert found == days.split()


def write_job(when):
    Path("s.yaml").write_text(f"jobs: [{{name: a, flow: f, {when}}}]")
    return "s.yaml"


def test_the_list(cli, write):
    write("f.yaml", "steps: [{action: force_fail}]")
    write("s.yaml", "jobs: [{name: a, cron: 0 9 1 1 *, timezone: Asia/Tokyo, flow: f.yaml}]")
    (job,) = cli("schedule", "s.yaml", "--list", "--json").json["jobs"]
    assert [time[4:] for time in job["next"]] == ["-01-01T09:00:00+09:00"] * 3
    assert "01-01 09:00:00+09:00" in cli("schedule", "s.yaml", "--list").out
    assert not Path("meta").exists()


def test_for_real(cli, write, api, smtp_server, wait_until):
    write("etl/hang.yaml", "steps: [{action: force_pass, loop: [1, 2], pause: 10m}]")
    write("etl/fail.yaml", "steps: [{action: force_fail, params: {message: No prices}}]")
    write(
        "etl/s.yaml",
        """
        notify: {{ env.MAIL }}
        jobs:
          - name: often
            every: 1s
            load:
              source_type: http
              source_url: {{ env.API }}/page
              json_record_path: objects
              destination: out.csv
          - {name: broken, every: 1h, flow: fail.yaml}
          - {name: slow, every: 1h, flow: hang.yaml, timeout: 2s}
          - {name: next, after: broken, flow: fail.yaml}
          - {name: copy, after: often, load: {source_file: out.csv, destination: copy.csv}}
          - {name: wrong, cron: 61 * * * *, flow: fail.yaml}
        """,
    )
    env = {"MAIL": smtp_server.url("ann"), "API": api.url}
    with cli.start("schedule", "etl/s.yaml", env=env) as scheduler:
        try:
            wait_until(lambda: len(api.calls) >= 2 and len(smtp_server.messages) == 3)
            wait_until(Path("etl/copy.csv").exists)
            assert "running already" in cli("schedule", "etl/s.yaml", env=env, code=75).err
            scheduler.send_signal(signal.SIGTERM)
            log = scheduler.communicate(timeout=60)[1].decode()
        finally:
            scheduler.kill()
    assert scheduler.returncode == 0
    assert "often: success: 5 read, 5 delivered" in log
    assert "broken: failed: Step 'step_1' failed: No prices" in log
    assert "slow: failed: Stopped at its time limit of 2 s" in log
    subjects = sorted(message["Subject"] for message in smtp_server.messages)
    assert subjects == [f"dataloader: {name} failed" for name in ("broken", "slow", "wrong")]
    assert len(Path("etl/out.csv").read_text().splitlines()) == 6
    jobs = {job["name"]: job for job in cli("status", "--json").json["jobs"]}
    assert not any(job["locked_by"] for job in jobs.values())
    assert [jobs[name]["status"] for name in ("broken", "next")] == ["failed", "blocked"]
    assert "time limit" in jobs["slow"]["problem"]


def test_a_run_that_ignores_sigterm_is_killed(monkeypatch, wait_until):
    monkeypatch.setattr("dataloader.jobs.supervisor.GRACE_SECONDS", 0.1)
    code = "import signal as s, time; s.signal(15, s.SIG_IGN); open('up', 'w'); time.sleep(99)"
    process = Process([sys.executable, "-c", code], 3600)
    wait_until(Path("up").exists)
    process.stop()
    wait_until(process.poll)
    assert "Killed" in process.poll().error


class Restart:
    """A scheduler in real time, in which each run ends as `outcomes` says. "hang" stops it."""

    def __init__(self, jobs, **outcomes):
        Path("s.yaml").write_text(f"jobs: {jobs}")
        self.outcomes, self.started, self.ticks = outcomes, [], 0
        self.supervisor = Supervisor(JobsFile("s.yaml"), self.start)
        Scheduler(self.supervisor, self).run()

    def now(self):
        return datetime.now(UTC)

    def tick(self):
        self.ticks += 1
        if self.ticks > 10:
            self.supervisor.stop()

    def start(self, entry):
        self.started.append(entry.name)
        self.outcome = self.outcomes.get(entry.name, "success")
        time.sleep(1)  # the history has whole seconds
        return self

    def poll(self):
        return None if self.outcome == "hang" else Report(status=self.outcome)

    def stop(self):
        self.outcome = "failed"


def test_a_follower_that_was_stopped_runs_at_the_next_start():
    jobs = "[{name: a, flow: f, every: 24h}, {name: b, flow: f, after: a}]"
    assert Restart(jobs, b="hang").started == ["a", "b"]
    assert Restart(jobs).started == ["b"]
    assert Restart(jobs).started == []


def test_a_failure_blocks_its_followers_across_a_restart():
    first = "{name: a, flow: f, every: 24h}"
    assert Restart(f"[{first}]", a="failed").started == ["a"]
    restart = Restart(f"[{first}, {{name: b, flow: f, after: a, every: 1h}}]")
    assert restart.started == []

    entries = restart.supervisor.file.entries
    Supervisor(restart.supervisor.file, restart.start).run_in_order([entries["a"]])
    assert restart.supervisor.start(entries["b"], {"a": Report(status="failed")}) is restart


def test_a_run_that_outlived_its_scheduler_is_not_repeated():
    jobs = "[{name: a, flow: f, every: 24h}]"
    supervisor = Restart(jobs, a="hang").supervisor
    supervisor.record(supervisor.file.entries["a"], Report(status="success"))
    assert Restart(jobs).started == []
