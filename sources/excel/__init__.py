"""Workbooks: xlsx, xlsb, xls and ods."""

from dataloader_sources.excel.source import ExcelSource

__all__ = ["ExcelSource"]
