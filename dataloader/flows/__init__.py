"""Steps in a YAML file, each an action of an adapter."""

from dataloader.flows.adapters.base import Adapter, action
from dataloader.flows.results import Result
from dataloader.flows.runner import run_flow

__all__ = ["Adapter", "Result", "action", "run_flow"]
