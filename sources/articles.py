"""The default mapping of sources whose rows are articles already."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Callable
from typing import Any


def article_mapping(args: Namespace, facets: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """`--facets-file` takes the place of `facets`, which is then not called."""
    return {
        "map_title": "title",
        "map_body": "body",
        "map_url": "link",
        "map_created_at": "created_at",
        **({} if getattr(args, "facets_file", None) else {"facets": facets()}),
    }
