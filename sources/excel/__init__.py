"""Workbooks: xlsx, xlsb, xls and ods."""

from .source import ExcelSource

__all__ = ["ExcelSource"]
