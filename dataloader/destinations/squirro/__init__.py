"""Delivery to a Squirro project."""

from dataloader.destinations.squirro.destination import SquirroDestination

__all__ = ["SquirroDestination"]
