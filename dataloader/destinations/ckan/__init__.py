"""Loads rows into the DataStore of a CKAN portal."""

from dataloader.destinations.ckan.destination import CkanDestination

__all__ = ["CkanDestination"]
