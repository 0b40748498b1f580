"""Delimited text: CSV, TSV and their like."""

from .source import CsvSource

__all__ = ["CsvSource"]
