"""The local store: items in one SQLite file, with a word index and facet columns."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dataloader.destinations.store.destination import StoreDestination

__all__ = ["StoreDestination"]


def __getattr__(name: str) -> Any:
    # Lazy, since searching must not wait for polars.
    if name not in __all__:
        raise AttributeError(name)
    from dataloader.destinations.store.destination import StoreDestination

    return StoreDestination
