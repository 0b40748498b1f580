"""Rows as a CSV, TSV or Parquet file."""

from dataloader.destinations.files.delimited import CsvDestination, TsvDestination
from dataloader.destinations.files.parquet import ParquetDestination

__all__ = ["CsvDestination", "ParquetDestination", "TsvDestination"]
