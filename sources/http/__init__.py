"""A JSON API, read page by page."""

from .source import HttpSource

__all__ = ["HttpSource"]
