"""--change-log on PostgreSQL: its slot, its publication, and what its log leaves out."""

import re
import threading
from contextlib import closing
from functools import partial
from pathlib import Path
from textwrap import dedent

import pytest

from dataloader import ConfigError, LoadError
from dataloader.run import change_log
from dataloader.state.folder import StateFolder
from dataloader.web.access import AccessRules
from dataloader.web.app import create_app
from dataloader_sources.database import postgresql_log
from tests.destinations.tables import Database
from tests.servers.postgres import start_postgres
from tests.sources.mirrors import PASSWORD, mirror_of

SLOTS = "SELECT slot_name FROM pg_replication_slots WHERE database = current_catalog"
PUBLISHED = "SELECT tablename FROM pg_publication_tables ORDER BY 1"


@pytest.fixture
def mirror(postgres):
    with mirror_of("postgres", postgres) as mirror:
        yield mirror


def test_the_printed_statements_give_the_least_rights_that_work(postgres, cli):
    with mirror_of("postgres", postgres, has_rights=False) as mirror:
        mirror.table()
        mirror.table("keyless", 2, key="")
        statements = re.findall(r"^  (.*;)$", cli(*mirror.flags(), code=2).err, re.MULTILINE)
        assert [one.split()[0] for one in statements] == ["ALTER", "GRANT", "CREATE"]
        assert (mirror.sql(SLOTS), mirror.sql(PUBLISHED)) == ([], [])
        mirror.admin(*statements)
        assert mirror.reads() == {"t": 10, "keyless": 2}
        mirror.sql("DELETE FROM keyless WHERE id = 1", "UPDATE t SET v = 'new' WHERE id = 1")
        assert mirror.reads() == {"t": 1, "keyless": 1}
        mirror.table("new", 3)
        mirror.sql(f"GRANT SELECT ON new TO {mirror.account}")
        [statement] = re.findall("ALTER PUBLICATION.*;", cli(*mirror.flags()).err)
        assert mirror.reads() == {"new": 3, "keyless": 1}
        mirror.admin(statement)
        assert (mirror.reads(), mirror.reads()) == ({"new": 3, "keyless": 1}, {"keyless": 1})


def test_the_manual_s_job_is_run_verified_and_ended(mirror, cli, write):
    mirror.table()
    page = (Path(__file__).parents[2] / "docs/sources/change-logs.md").read_text()
    write("dataloader.yaml", dedent(page.split("```yaml\n")[1].split("```")[0]))
    command = partial(cli, env={"SHOP_URL": mirror.url})
    command("run", "shop")
    mirror.sql("DELETE FROM t WHERE id > 1")
    command("run", "shop")
    assert "equal, 2 read" in command("verify", "shop").out
    command("reset", "shop")
    assert mirror.sql(SLOTS) == []


def test_a_stock_server_is_told_its_setting():
    with start_postgres(durable=True) as server, mirror_of("postgres", server) as mirror:
        mirror.table()
        with pytest.raises(ConfigError, match="ALTER SYSTEM SET wal_level = logical"):
            mirror.run()
        assert mirror.sql(PUBLISHED) == []


def test_status_shows_the_held_log_and_a_reset_frees_it(mirror, cli):
    mirror.table()
    report = mirror.run()
    assert cli("status", "--json").json["jobs"][0]["held_log_bytes"] > 0
    assert "Log held" in cli("status").out
    page = create_app(StateFolder.at("meta"), AccessRules()).test_client().get("/metrics")
    assert "dataloader_held_log_bytes{" in page.text
    assert "disk will fill up" in mirror.run(change_log=False).notes[0]
    for url in ("", mirror.url + "_other"):
        refused = cli("reset", report.job_id, code=2, env={"DATALOADER_DB_CONNECTION": url})
        assert "DATALOADER_DB_CONNECTION" in refused.err and PASSWORD not in refused.err
    cli("reset", f"{report.job_id}/t")
    assert len(mirror.sql(SLOTS)) == 1
    cli("reset", report.job_id, env={"DATALOADER_DB_CONNECTION": mirror.url})
    assert (mirror.sql(SLOTS), mirror.sql("TABLE pg_publication")) == ([], [])
    assert "Log held" not in cli("status").out
    assert mirror.reads() == {"t": 10}


def test_only_log_that_is_unconfirmed_or_stays_held_is_warned_of(mirror, monkeypatch):
    monkeypatch.setattr(change_log, "MUCH_LOG", 4 << 20)
    much = "SELECT pg_logical_emit_message(true, 'filler', repeat('x', 5 << 20))"
    mirror.table()
    mirror.run()
    with mirror.session() as run:
        run("BEGIN; UPDATE t SET v = 'keeps the log held' WHERE id = 1")
        mirror.admin(much)
        assert mirror.run().notes == []
        report = mirror.run()
        assert f"dataloader reset {report.job_id}" in report.notes[0]
        run("COMMIT")
    mirror.admin("CHECKPOINT", "CHECKPOINT")
    mirror.run()
    assert mirror.run().notes == []
    mirror.admin(much, "UPDATE t SET v = 'new'")
    mirror.sql("REVOKE SELECT ON t FROM current_user")
    with pytest.raises(LoadError) as failure:
        mirror.run()
    assert any("dataloader reset" in note for note in failure.value.report.notes)


RESPELLED = {
    "numeric": ("1.0", "1.00", "7.0"),
    "numeric(9,2)": ("1", "1.0", "7"),
    "interval": ("1 day", "24 hours", "7 days"),
    "float8": ("0", "-0", "7"),
    "bpchar": ("a", "a ", "z"),
    "citext": ("a", "A", "z"),
    "numeric[]": ("{1.0}", "{1.00}", "{7}"),
    "numrange": ("[1.0,2)", "[1.00,2)", "[7,8)"),
}


@pytest.mark.parametrize("into", ["sqlite", "postgres"])
@pytest.mark.parametrize("options", [{}, {"change_log": False, "delete_missing": True}])
def test_a_key_that_is_respelled_keeps_one_row_and_can_be_deleted(mirror, into, options):
    tables = {f"t{at}": one for at, one in enumerate(RESPELLED.items())}
    mirror.admin("CREATE EXTENSION citext")
    for name, (type_, (old, _, other)) in tables.items():
        key = "id, v" if type_ == "bpchar" else "id"
        mirror.sql(f"CREATE TABLE {name} (id {type_}, v text, PRIMARY KEY ({key}))")
        mirror.sql(f"INSERT INTO {name} VALUES ('{old}', 'stays'), ('{other}', 'goes')")
    with mirror.server.database() as url:
        if into == "postgres":
            mirror.copy = Database(url)
            mirror.server.execute("CREATE EXTENSION citext", database=url.rpartition("/")[2])
        mirror.run(**options)
        for name, (_, (_, new, _)) in tables.items():
            mirror.sql(f"UPDATE {name} SET id = '{new}' WHERE v = 'stays'")
            mirror.sql(f"DELETE FROM {name} WHERE v = 'goes'")
        mirror.run(**options, max_deletes=2)
        for name, (type_, _) in tables.items():
            is_spelled = type_ != "float8" and (into == "postgres" or type_ != "numeric[]")
            cell = "concat(id)" if into == "postgres" else "id"
            [(held, value)] = mirror.copy.sql(f"SELECT {cell}, v FROM {name}")
            assert value == "stays"
            assert not is_spelled or [(held,)] == mirror.sql(f"SELECT concat(id) FROM {name}")
        assert mirror.run(**options).delivered == 0


def test_a_key_that_its_type_refuses_does_not_hide_a_respelled_one(mirror):
    mirror.sql("CREATE TABLE t (id text PRIMARY KEY, v text)", "INSERT INTO t VALUES ('1 day', '')")
    with mirror.server.database() as url:
        mirror.copy = Database(url)
        mirror.copy.sql("CREATE TABLE t (id interval PRIMARY KEY, v text)")
        mirror.run()
        mirror.sql("UPDATE t SET id = '24 hours'", "INSERT INTO t VALUES ('never', '')")
        assert mirror.run().open_rejects == 1
        assert mirror.copy.sql("SELECT id::text FROM t") == [("24:00:00",)]


def test_a_decimal_key_names_its_row_after_a_replay_and_in_a_child_table(mirror, cli):
    mirror.sql("CREATE TABLE t (id numeric(9,2) PRIMARY KEY, lines jsonb)")
    mirror.sql("INSERT INTO t VALUES (1, '[1]'), (2, '[2]')")
    options = {"input_table": "t", "child_tables": ["lines"]}
    job = mirror.run(**options).job_id
    mirror.copy.sql(
        "CREATE TRIGGER s BEFORE INSERT ON t WHEN new.id > '3' BEGIN SELECT RAISE(ABORT, 'no'); END"
    )
    mirror.sql("INSERT INTO t VALUES (3, '[3]')")
    assert mirror.run(**options, max_rejects=1).open_rejects == 1
    mirror.copy.sql("DROP TRIGGER s")
    cli("replay", f"{job}/t")
    assert len(mirror.copy.rows("id")) == 3
    mirror.sql("DELETE FROM t WHERE id > 1")
    mirror.run(**options)
    assert mirror.copy.rows("id") == mirror.copy.rows("t_id", table="t_lines") == [("1.00",)]


def test_the_slot_of_a_job_that_was_changed_is_named(mirror, monkeypatch, caplog):
    mirror.table()
    mirror.run(input_table="t")
    [(name,)] = mirror.sql(SLOTS)
    mirror.sql("UPDATE t SET v = 'unconfirmed'")
    monkeypatch.setattr(postgresql_log, "MUCH_LOG", 1)
    mirror.run(table="new_{stream}")
    assert f"pg_drop_replication_slot('{name}')" in caplog.text


def test_a_first_run_that_loads_nothing_leaves_nothing(mirror, cli):
    mirror.table()
    with pytest.raises(ConfigError, match="typo"):
        mirror.run(keep_columns=["typo"])
    assert "Log held" not in cli("status").out
    assert (mirror.sql(SLOTS), mirror.sql("TABLE pg_publication")) == ([], [])


def test_an_idle_slot_moves_on(mirror):
    mirror.table()
    mirror.run(input_table="t")
    mirror.table("busy")
    [(end,)] = mirror.sql("SELECT pg_current_wal_flush_lsn()")
    assert mirror.reads(input_table="t") == {}
    assert mirror.sql(f"{SLOTS} AND confirmed_flush_lsn >= '{end}'")


@pytest.mark.parametrize(
    "mishap",
    [
        "SELECT pg_drop_replication_slot('{}')",
        "SELECT pg_replication_slot_advance('{}', pg_current_wal_flush_lsn())",
        "DROP PUBLICATION {}",
        "ALTER PUBLICATION {} DROP TABLE t",
    ],
)
def test_changes_that_the_slot_has_lost_have_the_table_read_again(mirror, mishap):
    mirror.table()
    mirror.run()
    [(name,)] = mirror.sql(SLOTS)
    mirror.sql("DELETE FROM t WHERE id = 1")
    mirror.admin(mishap.format(name))
    mirror.sql("UPDATE t SET v = 'new' WHERE id = 2")
    assert (mirror.reads(), mirror.reads()) == ({"t": 9}, {})


def test_a_slot_that_the_server_gave_up_is_made_anew():
    with start_postgres() as server, mirror_of("postgres", server) as mirror:
        server.execute("ALTER SYSTEM SET max_slot_wal_keep_size = 0", "SELECT pg_reload_conf()")
        mirror.table()
        mirror.run()
        for number in range(2):
            mirror.admin(f"DELETE FROM t WHERE id = {number}", "SELECT pg_switch_wal()")
            mirror.admin("CHECKPOINT")
        assert mirror.sql(f"{SLOTS} AND wal_status = 'lost'")
        assert (mirror.reads(), mirror.reads()) == ({"t": 8}, {})


def test_no_table_is_published_whose_writes_would_fail_or_whose_changes_would_not_show(mirror):
    mirror.table("deferred", key="PRIMARY KEY DEFERRABLE")
    whole = ["nameless", "other_index", "unlogged", "inherited", "unkeyed"]
    for name in (*whole, "complete"):
        mirror.table(name)
    mirror.run()
    mirror.sql(
        "ALTER TABLE nameless REPLICA IDENTITY NOTHING",
        "ALTER TABLE complete REPLICA IDENTITY FULL",
        "ALTER TABLE other_index ALTER v SET NOT NULL, ADD CONSTRAINT by_v UNIQUE (v)",
        "ALTER TABLE other_index REPLICA IDENTITY USING INDEX by_v",
        "ALTER TABLE unkeyed DROP CONSTRAINT unkeyed_pkey",
        "CREATE TABLE heir () INHERITS (inherited); INSERT INTO heir VALUES (50, 'heir')",
        "DROP TABLE unlogged; CREATE UNLOGGED TABLE unlogged (id int PRIMARY KEY, v text)",
        "INSERT INTO unlogged TABLE complete",
    )
    mirror.run()
    assert mirror.sql(PUBLISHED) == [("complete",)]
    for name in (*whole, "deferred", "complete"):
        mirror.sql(f"UPDATE {name} SET id = 20 WHERE id = 1")
    expected = {**dict.fromkeys([*whole, "deferred"], 10), "inherited": 11}
    assert mirror.reads(exclude_tables=["heir"]) == {**expected, "complete": 1}


def test_partitions_generated_columns_and_labels_are_followed(mirror):
    mirror.sql(
        "CREATE TYPE mood AS ENUM ('glad')",
        "CREATE TABLE t (id int PRIMARY KEY, m mood, twice int GENERATED ALWAYS AS (2 * id) STORED)"
        " PARTITION BY RANGE (id)",
        *(f"CREATE TABLE t{n} PARTITION OF t FOR VALUES FROM ({n}0) TO ({n}9)" for n in range(3)),
        "INSERT INTO t SELECT unnest('{1,2,3,4,5,6,7,11,21}'::int[]), 'glad'",
    )
    mirror.run(input_table="t")
    for statement, read in {
        "UPDATE t SET id = 8 WHERE id = 7": 1,
        "UPDATE t SET id = 12 WHERE id = 8": 1,
        "TRUNCATE t2": 8,
        "ALTER TYPE mood RENAME VALUE 'glad' TO 'happy'": 8,
        "ALTER TABLE t DETACH PARTITION t1": 6,
    }.items():
        mirror.sql(statement)
        assert mirror.reads(input_table="t", max_deletes=2) == {"t": read}


def test_a_generated_column_in_the_replica_identity_leaves_the_table_writable(mirror):
    """PostgreSQL 18 refuses the updates of such a table once it is published."""
    for name in ("t", "indexed", "plain"):
        mirror.table(name)
        mirror.sql(f"ALTER TABLE {name} ADD twice int NOT NULL GENERATED ALWAYS AS (2 * id) STORED")
    mirror.sql(
        "ALTER TABLE t REPLICA IDENTITY FULL", "CREATE UNIQUE INDEX i ON indexed (id, twice)"
    )
    mirror.sql("ALTER TABLE indexed REPLICA IDENTITY USING INDEX i")
    mirror.run()
    mirror.sql(*(f"UPDATE {name} SET id = 20 WHERE id = 1" for name in ("t", "indexed", "plain")))
    assert mirror.reads()["plain"] == 1


def test_a_new_field_of_a_type_has_the_table_read_again(mirror):
    mirror.sql("CREATE TYPE spot AS (x int)", "CREATE TABLE t (id int PRIMARY KEY, v spot)")
    mirror.sql("INSERT INTO t VALUES (1, ROW (5))")
    mirror.run()
    mirror.sql("ALTER TYPE spot ADD ATTRIBUTE y int")
    mirror.run()
    assert mirror.copy.rows() == [(1, '{"x":5,"y":null}')]


def test_a_large_key_that_stays_is_taken_from_the_old_row(mirror):
    key = "(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 80) n)"
    mirror.sql("CREATE TABLE t (id text PRIMARY KEY, v text)", f"INSERT INTO t VALUES ({key}, '')")
    mirror.sql("INSERT INTO t VALUES ('small', '')")
    mirror.run()
    mirror.sql("UPDATE t SET v = 'new' WHERE id <> 'small'")
    assert mirror.reads() == {"t": 1}


def test_a_table_that_joins_waits_for_its_open_transactions(mirror):
    mirror.table()
    mirror.run()
    mirror.table("new")
    with mirror.session() as run:
        run("BEGIN; UPDATE new SET v = 'written before it was published'")
        (committer := threading.Timer(1, run, ["COMMIT"])).start()
        mirror.run()
        committer.join()
    assert mirror.reads() == {}


def test_a_commit_that_is_logged_and_does_not_show_yet_is_not_passed(wait_until):
    with start_postgres() as server, mirror_of("postgres", server) as mirror:
        mirror.table()
        mirror.run()
        standbys = "ALTER SYSTEM SET synchronous_standby_names = '{}'".format
        server.execute(standbys("absent"), "SELECT pg_reload_conf()", "CHECKPOINT")
        with closing(server.connect(mirror.name)) as connection:
            update = "UPDATE t SET v = 'new' WHERE id = 1"
            (writer := threading.Thread(target=connection.cursor().execute, args=[update])).start()
            watcher = server.connect().cursor()
            waiting = "SELECT FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
            wait_until(lambda: watcher.execute(waiting) or watcher.rowcount)
            assert mirror.run().delivered == 0
            server.execute(standbys(""), "SELECT pg_reload_conf()")
            writer.join()
        assert mirror.reads() == {"t": 1}


def test_a_stream_that_fails_holds_the_slot_back(mirror):
    mirror.table()
    mirror.run()
    confirmed = SLOTS.replace("slot_name", "confirmed_flush_lsn")
    before = mirror.sql(confirmed)
    mirror.sql("UPDATE t SET v = 'new' WHERE id = 1", "REVOKE SELECT ON t FROM current_user")
    with pytest.raises(LoadError, match="permission denied"):
        mirror.run()
    assert mirror.sql("GRANT SELECT ON t TO current_user", confirmed) == before
    assert mirror.reads() == {"t": 1}


def test_any_column_name_and_an_empty_key_are_looked_up(mirror):
    mirror.sql(
        "CREATE TABLE t (k text PRIMARY KEY, key int, wanted int)",
        "INSERT INTO t SELECT repeat(' ', n), n, n FROM generate_series(0, 9) n",
    )
    mirror.run()
    mirror.sql("UPDATE t SET wanted = -1 WHERE key < 2")
    assert mirror.reads() == {"t": 2}
    mirror.sql("DELETE FROM t WHERE k = ''")
    assert mirror.run().deleted == 1
