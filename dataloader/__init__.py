"""A batch loader that delivers every row it reads, or counts it with its reason."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dataloader.version import __version__ as __version__

if TYPE_CHECKING:
    from dataloader.destinations.base import Destination as Destination
    from dataloader.errors import ConfigError as ConfigError
    from dataloader.errors import JobLockedError as JobLockedError
    from dataloader.errors import LoadError as LoadError
    from dataloader.handler import Handler as Handler
    from dataloader.mapping.steps.step import Step as Step
    from dataloader.pipeline import Pipeline as Pipeline
    from dataloader.pipeline import read as read
    from dataloader.plugins.source import DataSource as DataSource
    from dataloader.plugins.streams import Checkpoint as Checkpoint
    from dataloader.plugins.streams import Complete as Complete
    from dataloader.plugins.streams import Stream as Stream
    from dataloader.plugins.streams import Truncate as Truncate
    from dataloader.run.api import load as load
    from dataloader.run.report import Report as Report

# Imported on first use, so that `--help` and `status` start without polars.
_HOMES = {
    "Checkpoint": "plugins.streams",
    "Complete": "plugins.streams",
    "ConfigError": "errors",
    "DataSource": "plugins.source",
    "Destination": "destinations.base",
    "Handler": "handler",
    "JobLockedError": "errors",
    "LoadError": "errors",
    "Pipeline": "pipeline",
    "Report": "run.report",
    "Step": "mapping.steps.step",
    "Stream": "plugins.streams",
    "Truncate": "plugins.streams",
    "load": "run.api",
    "read": "pipeline",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dataloader' has no attribute {name!r}")
    return getattr(import_module(f"dataloader.{_HOMES[name]}"), name)
