"""What pipelets import, from here or from `squirro.sdk`."""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import Any, TypeVar

P = TypeVar("P", bound=type)


class PipeletV1:
    """A hook that sees each item. A subclass need not call this constructor."""

    def __init__(self, config: dict[str, Any] | None = None) -> None:
        self.config = config

    def consume(self, item: dict[str, Any]) -> Any:
        """Return the item, or None to drop it, or yield any number of items."""
        raise NotImplementedError("a pipelet needs a consume(item) method")


def require(*names: str) -> Callable[[P], P]:
    """Give a pipelet class `log`, `requests`, `cache` or `files`, ready before its `__init__`."""
    for name in names:
        if name not in _SERVICES:
            raise ValueError(f"require() offers {', '.join(_SERVICES)}, not {name!r}")

    def provide(pipelet: P) -> P:
        for name in names:
            setattr(pipelet, name, _SERVICES[name](pipelet))
        return pipelet

    return provide


class _Cache(dict[Any, Any]):
    """Lasts for one run, and forgets the oldest entries so that memory stays flat."""

    _MOST = 10_000

    def set(self, key: Any, value: Any, *_lifetime: Any, **_named_lifetime: Any) -> None:
        self[key] = value

    def __setitem__(self, key: Any, value: Any) -> None:
        if len(self) >= self._MOST and key not in self:
            del self[next(iter(self))]
        super().__setitem__(key, value)


class _Files:
    """Opens the files that lie beside a pipelet."""

    def __init__(self, pipelet: type) -> None:
        import inspect
        from pathlib import Path

        self._folder = Path(inspect.getfile(pipelet)).parent

    def get_file(self, name: str) -> Any:
        return (self._folder / name).open(encoding="utf-8")


def _session(_pipelet: type) -> Any:
    import requests

    return requests.Session()


_SERVICES: dict[str, Callable[[type], Any]] = {
    "log": lambda pipelet: logging.getLogger(f"dataloader.pipelets.{pipelet.__name__}"),
    "requests": _session,
    "cache": lambda _pipelet: _Cache(),
    "files": _Files,
}
