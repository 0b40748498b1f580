"""Loads rows into a table of any database that SQLAlchemy reaches."""

from dataloader.destinations.sql.destination import SqlDestination

__all__ = ["SqlDestination"]
