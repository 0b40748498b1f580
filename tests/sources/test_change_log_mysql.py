"""--change-log on MySQL and MariaDB: their settings, and what their logs leave out."""

import re
import threading
import time

import pytest

from dataloader import ConfigError
from tests.destinations.tables import Database
from tests.sources.mirrors import mirror_of


@pytest.fixture(params=["mariadb", "mysql"])
def mirror(request):
    with mirror_of(request.param, request.getfixturevalue(request.param)) as mirror:
        yield mirror


def newest_log(mirror):
    return mirror.admin("SHOW BINARY LOGS")[-1][0]


@pytest.mark.parametrize("kind", ["mariadb", "mysql"])
def test_the_printed_statements_give_the_least_rights_that_work(request, cli, kind):
    server = request.getfixturevalue(kind)
    with (
        mirror_of(kind, server, has_rights=False) as mirror,
        server.configured(binlog_row_metadata="MINIMAL", binlog_format="MIXED"),
    ):
        mirror.table()
        statements = re.findall(r"^  (.*;)", cli(*mirror.flags(), code=2).err, re.MULTILINE)
        assert [one.split()[0] for one in statements] == ["SET", "SET", "GRANT"]
        server.execute(*statements[:2], f"GRANT REPLICATION CLIENT ON *.* TO {mirror.account}")
        with pytest.raises(ConfigError, match="GRANT REPLICATION SLAVE"):
            mirror.run()
        server.execute(statements[2])
        job = mirror.run().job_id
        mirror.sql("DELETE FROM t WHERE id = 1", "UPDATE t SET v = 'new' WHERE id = 2")
        assert mirror.reads() == {"t": 1}
        cli("reset", job)
        assert mirror.reads() == {"t": 9}


def test_changes_that_are_logged_without_keys_have_the_table_read_again(mirror):
    mirror.table()
    mirror.run()

    def change(*settings):
        with mirror.session() as run:
            for statement in (*settings, "UPDATE t SET v = CONCAT(v, SPACE(999)) WHERE id = 1"):
                run(statement)

    change("SET binlog_format = STATEMENT")
    assert mirror.reads() == {"t": 10}
    if mirror.kind == "mysql":
        change("SET binlog_transaction_compression = ON")
    else:
        with mirror.server.configured(log_bin_compress=1):
            change()
            with pytest.raises(ConfigError, match="log_bin_compress = OFF"):
                mirror.run()
    assert mirror.reads() == {"t": 10}
    with mirror.server.configured(binlog_row_metadata="MINIMAL"):
        change()
    assert mirror.reads() == {"t": 10}


def test_minimal_images_and_partial_json_still_name_their_rows(mirror):
    mirror.sql(
        "CREATE TABLE t (j json, a int, b int, PRIMARY KEY (b, a))",
        *(f"""INSERT INTO t VALUES ('{{"k": 1}}', {n}, {n})""" for n in range(5)),
    )
    mirror.run()
    with mirror.session() as run:
        run("SET binlog_row_image = MINIMAL")
        if mirror.kind == "mysql":
            run("SET binlog_row_value_options = PARTIAL_JSON")
        run("UPDATE t SET j = JSON_SET(j, '$.k', 2) WHERE a = 1")
        run("UPDATE t SET b = 9 WHERE a = 2")
    assert mirror.run().read == 2
    rows = mirror.copy.rows("a, b, j ->> 'k'")
    assert rows == [(0, 0, 1), (1, 1, 2), (2, 9, 1), (3, 3, 1), (4, 4, 1)]


@pytest.mark.parametrize("into", ["sqlite", "server"])
def test_a_key_that_its_collation_takes_for_the_old_one_keeps_one_row(mirror, into):
    mirror.sql("CREATE TABLE t (id varchar(9) COLLATE utf8mb4_general_ci PRIMARY KEY, v text)")
    mirror.sql("INSERT INTO t VALUES ('a', 'A'), ('b', 'b '), ('e', 'é')")
    with mirror.server.database() as url:
        if into == "server":
            mirror.copy = Database(url)
        mirror.run()
        mirror.sql("UPDATE t SET id = v")
        assert (mirror.reads(), mirror.reads()) == ({"t": 3}, {})


def test_a_cascade_reaches_the_copy_also_from_a_table_outside_the_job(mirror):
    mirror.table("top")
    for table, parent in (("middle", "top"), ("t", "middle")):
        link = f"FOREIGN KEY (id) REFERENCES {parent} (id) ON DELETE CASCADE ON UPDATE CASCADE"
        mirror.sql(f"CREATE TABLE {table} (id int PRIMARY KEY, {link})")
        mirror.sql(f"INSERT INTO {table} SELECT id FROM top")
    mirror.run(input_table="t")
    mirror.sql("UPDATE top SET v = 'no cascade'")
    assert mirror.reads(input_table="t") == {}
    for statement in ("DELETE FROM top WHERE id = 1", "UPDATE top SET id = 20 WHERE id = 2"):
        mirror.sql(statement)
        assert mirror.run(input_table="t").deleted == 1
    assert mirror.reads(input_table="t") == {}


@pytest.mark.parametrize("end", ["COMMIT", "ROLLBACK"])
def test_a_prepared_transaction_counts_once_it_is_committed(mirror, end):
    mirror.table()
    mirror.run()
    with mirror.session() as run:
        for statement in ("XA START 'x'", "DELETE FROM t WHERE id = 1", "XA END 'x'"):
            run(statement)
        run("XA PREPARE 'x'")
        assert mirror.reads() == {"t": 1}
        run(f"XA {end} 'x'")
    assert mirror.reads() == ({"t": 9} if end == "COMMIT" else {})


def test_a_new_file_is_read_on_and_a_purged_or_reset_log_has_the_table_read_again(mirror):
    reset = "RESET MASTER" if mirror.kind == "mariadb" else "RESET BINARY LOGS AND GTIDS"
    mirror.table()
    mirror.admin(reset)
    mirror.run()
    time.sleep(1)  # a file is known by the second in which it was made
    mirror.admin("DELETE FROM t WHERE id = 9", reset, "UPDATE t SET v = 'new' WHERE id = 1")
    assert mirror.reads() == {"t": 9}
    mirror.admin("FLUSH LOGS", "UPDATE t SET v = 'new' WHERE id = 2", "FLUSH LOGS")
    assert mirror.reads() == {"t": 1}
    mirror.admin("DELETE FROM t WHERE id = 3", "FLUSH LOGS", "FLUSH ENGINE LOGS")
    while len(mirror.admin(f"PURGE BINARY LOGS TO '{newest_log(mirror)}'", "SHOW BINARY LOGS")) > 1:
        time.sleep(0.1)
    assert (mirror.reads(), mirror.reads()) == ({"t": 8}, {})


def test_a_table_of_the_same_name_elsewhere_is_no_concern(mirror):
    mirror.table()
    mirror.run()
    with mirror_of(mirror.kind, mirror.server) as other:
        other.table()
        other.sql("TRUNCATE t")
    assert mirror.reads() == {}


@pytest.mark.parametrize("modes", [[], ["ON_PERMISSIVE", "OFF_PERMISSIVE"]])
def test_a_commit_that_is_logged_and_does_not_show_yet_is_waited_for(mysql, wait_until, modes):
    with mirror_of("mysql", mysql) as mirror:
        mirror.table()
        mirror.run()
        try:
            mysql.execute("DO 0", *(f"SET GLOBAL gtid_mode = {mode}" for mode in modes))
            with mysql.configured(binlog_group_commit_sync_delay=10**6, sync_binlog=1):
                end = mysql.execute("SHOW BINARY LOG STATUS")
                update = ["UPDATE t SET v = 'new' WHERE id = 1"]
                (writer := threading.Thread(target=mirror.sql, args=update)).start()
                wait_until(lambda: mysql.execute("SHOW BINARY LOG STATUS") != end)
                assert mirror.run().delivered == 1
                writer.join()
        finally:
            mysql.execute(*(f"SET GLOBAL gtid_mode = {mode}" for mode in [*modes[::-1], "ON"]))


def test_a_client_may_spell_a_table_s_name_in_latin_1(mirror):
    mirror.table("größe")
    mirror.run()
    with mirror.session() as run:
        run("SET NAMES latin1")
        run("TRUNCATE größe".encode("latin-1"))
    assert mirror.run(max_deletes=10).deleted == 10
