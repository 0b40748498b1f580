"""File destinations."""

import polars as pl

from scripts.benchmarks.articles import MAPPING
from scripts.benchmarks.harness import Race, case, dataloader, peer


def _to(extension, title, scan, *flags):
    @case(f"to-{extension}", f"CSV to {title}")
    def race(bench):
        def ids(side):
            written = scan(bench.folder / f"{side}.{extension}")
            return written.select(pl.col("id").cast(pl.Int64).sum()).collect().item()

        source = bench.articles()
        yield Race(
            dataloader("--source-file", source, "--destination", f"ours.{extension}", *flags),
            peer("pandas_file", source, f"peer.{extension}"),
            "pandas",
            outcome=ids,
        )


_to("csv", "a CSV file", pl.scan_csv)
_to("parquet", "Parquet", pl.scan_parquet)
_to("jsonl", "JSON Lines", pl.scan_ndjson, *MAPPING)
