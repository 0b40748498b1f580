"""Tables and queries of SQL databases."""

from dataloader_sources.database.source import DatabaseSource

__all__ = ["DatabaseSource"]
