"""Tables and queries of SQL databases."""

from .source import DatabaseSource

__all__ = ["DatabaseSource"]
