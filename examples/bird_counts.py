"""Types the observations, gives each species a row, and loads them into a table and a file.

Run it twice: the second run finds the input unchanged.
"""

from pathlib import Path

import polars as pl

from dataloader import Pipeline

SCHEMA = {
    "id": {"data_type": "int", "required": True},
    "seen": {"data_type": "datetime"},
    "species": {"delimiter": "|"},
    "count": {"data_type": "int", "min": 0},
}


def row_per_species(observations: pl.DataFrame) -> pl.DataFrame:
    return observations.select("id", "seen", "site", "species").explode("species").drop_nulls()


pipeline = (
    Pipeline("bird-counts", "Birds by species")
    .extract(Path(__file__).with_name("observations.csv"))
    .schema(SCHEMA)
    .transform(row_per_species)
    .load("sqlite:///birds.db", table="sightings", key=["id", "species"])
    .load("sightings.parquet")
)

if __name__ == "__main__":
    report = pipeline.run()
    print(report.totals())
    raise SystemExit(report.exit_code)
