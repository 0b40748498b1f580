"""DuckDB and Delta tables, through their own readers and writers."""

from contextlib import closing
from pathlib import Path

import deltalake
import duckdb
import pyarrow as pa

from tests.destinations.tables import load


class Lake:
    def __init__(self):
        Path("lake").mkdir(exist_ok=True)

    def load(self, *batches, **options):
        return load(self.url, *batches, **options)

    def rows(self, *columns, table="t"):
        found = self.arrow(table)
        found = found.select(columns) if columns else found
        return sorted(zip(*found.to_pydict().values(), strict=True), key=repr)


class DuckDb(Lake):
    url = "duckdb:///lake/out.duckdb"

    def sql(self, statement):
        with closing(duckdb.connect("lake/out.duckdb", config=OFFLINE)) as connection:
            result = connection.sql(statement)
            return None if result is None else result.to_arrow_table()

    def arrow(self, table="t"):
        return self.sql(f"FROM {table}")

    def exists(self):
        return Path("lake/out.duckdb").exists() and "t" in self.sql("SHOW TABLES")[0].to_pylist()

    def types(self):
        return self.sql("DESCRIBE t")["column_type"].to_pylist()

    def put(self, rows: pa.Table):
        """Make these rows the table's content."""
        with closing(duckdb.connect("lake/out.duckdb", config=OFFLINE)) as connection:
            connection.register("given", rows)
            connection.execute("CREATE TABLE IF NOT EXISTS t AS FROM given; DELETE FROM t")
            connection.execute("INSERT INTO t BY NAME FROM given")


class Delta(Lake):
    url = "delta+file://lake"

    def arrow(self, table="t"):
        return pa.table(deltalake.DeltaTable(Path("lake", table).absolute()).scan().read_all())

    def exists(self):
        return deltalake.DeltaTable.is_deltatable("lake/t")

    def types(self):
        return [one.type.type for one in deltalake.DeltaTable("lake/t").schema().fields]

    def put(self, rows: pa.Table, **options):
        deltalake.write_deltalake("lake/t", rows, mode="overwrite", **options)


OFFLINE = {"autoinstall_known_extensions": False}
LAKES = {"duckdb": DuckDb, "delta": Delta}
