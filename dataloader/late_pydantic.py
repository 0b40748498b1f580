"""Keeps pydantic out of a load's start-up, a tenth of which it would take.

SquirroClient imports `TypeAdapter`, but only its calls about collections use it.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType
from typing import Any


class _StandIn(ModuleType):
    def TypeAdapter(self, *arguments: Any, **keywords: Any) -> Any:
        return import_module("pydantic").TypeAdapter(*arguments, **keywords)

    def __getattr__(self, name: str) -> Any:
        """Whoever wants anything else gets the real module."""
        if name == "__path__":  # `from ... import` asks this of every module
            raise AttributeError(name)
        self.withdraw()
        return getattr(import_module("pydantic"), name)

    def withdraw(self) -> None:
        if sys.modules.get("pydantic") is self:
            del sys.modules["pydantic"]


@contextmanager
def pydantic_on_first_use() -> Iterator[None]:
    stand_in = _StandIn("pydantic")
    sys.modules.setdefault("pydantic", stand_in)
    try:
        yield
    finally:
        stand_in.withdraw()
