"""Delimited text: CSV, TSV and their like."""

from dataloader_sources.csv.source import CsvSource

__all__ = ["CsvSource"]
