"""CSV into a table with dlt, by way of Arrow, Parquet and ADBC: dlt_upsert.py FILE URL.

A file:// URL is the folder of a Delta table.
"""

import sys
import tempfile

import dlt
import pyarrow as pa
from pyarrow import csv

path, url = sys.argv[1:]


@dlt.resource(name="articles", primary_key="id", write_disposition="merge")
def articles():
    with open(path, encoding="utf-8") as file:
        as_text = dict.fromkeys(file.readline().strip().split(","), pa.string())
    yield from csv.open_csv(
        path,
        csv.ReadOptions(block_size=16 << 20),
        csv.ParseOptions(newlines_in_values=True),
        csv.ConvertOptions(column_types=as_text),
    )


kinds = {"sqlite": "sqlalchemy", "duckdb": "duckdb", "file": "filesystem"}
scheme = url.partition(":")[0]
destination = getattr(dlt.destinations, kinds.get(scheme, "postgres"))(url)
with tempfile.TemporaryDirectory() as folder:
    dataset = "main" if scheme == "sqlite" else "public"
    pipeline = dlt.pipeline("bench", folder, destination=destination, dataset_name=dataset)
    table_format = "delta" if scheme == "file" else None
    pipeline.run(articles(), loader_file_format="parquet", table_format=table_format)
