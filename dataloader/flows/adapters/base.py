"""The contract between a flow and an adapter."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, Literal, TypeVar

from dataloader.errors import ConfigError, suggestion
from dataloader.flows.results import Result
from dataloader.options.sandbox import as_text
from dataloader.options.templates import Guard
from dataloader.plugins.discovery import installed, load_installed
from dataloader.state.folder import StateFolder

GROUP = "dataloader.adapters"

Writes = bool | Literal["unless dry"]
Method = TypeVar("Method", bound=Callable[..., Any])


@dataclass(frozen=True)
class Context:
    step: str
    identity: tuple[str, ...]
    """The same for this step on every run of the flow, and different for any other."""
    repeats: bool
    """The step has `loop` or `while`."""
    follows: bool
    """It has `while` alone, so each run may go where the last reply pointed."""
    files: Path
    """The folder of the flow's file."""
    state: StateFolder
    dry_run: bool
    output: Callable[[str], object]
    incomplete_steps: Callable[[], list[str]] = list
    """Gives the names of the steps that have failed while they gathered a list."""


def action(*, writes: Writes = True) -> Callable[[Method], Method]:
    """Make a method an action. Its parameters are the step's `params`.

    A dry run leaves it out if it `writes`; with "unless dry" it obeys `context.dry_run` itself.
    """

    def mark(method: Method) -> Method:
        vars(method)["writes"] = writes
        return method

    return mark


def writes(method: Any) -> Writes | None:
    """None for anything that is not an action."""
    return getattr(method, "writes", None)


class Adapter:
    """Each step has an instance. An action returns its response, or a whole `Result`."""

    guards: ClassVar[Mapping[str, Guard]] = {}
    """For parameters in which a template's value must stay text."""
    empty: ClassVar[Callable[[], Any]] = dict
    """Makes the response of `force_pass`."""

    def __init__(self, context: Context) -> None:
        self.context = context

    def check(self, method: str, params: dict[str, Any], pending: Collection[str]) -> None:
        """Raise ConfigError for wrong params. `pending` names those that are not known yet."""

    def close(self) -> None:
        """Called when the step has ended, however it did."""

    @action(writes=False)
    def force_pass(self) -> Any:
        return type(self).empty()

    @action(writes=False)
    def force_fail(
        self, message: Any = "force_fail", status: Any = None, type: str = "force_fail"
    ) -> Result:
        given = status if isinstance(status, Mapping) else {"code": 1 if status is None else status}
        return Result.failure(
            as_text(message), status={"code": 1, "type": type, **given}, retryable=False
        )


def find_action(name: str) -> tuple[type[Adapter], str]:
    """The class and method that `adapter.method` names."""
    prefix, _, method = name.rpartition(".")
    kind = _adapter(prefix) if prefix else Adapter
    actions = [one for one in dir(kind) if writes(getattr(kind, one)) is not None]
    if method in actions:
        return kind, method
    hint = suggestion(method, actions)
    if prefix:
        hint = f"{hint} '{prefix}' has: {', '.join(actions)}."
    raise ConfigError(f"there is no action '{name}'.{hint or ' Write it as adapter.method.'}")


@cache
def _adapter(name: str) -> type[Adapter]:
    known = installed(GROUP)
    if name not in known:
        raise ConfigError(
            f"there is no adapter '{name}'.{suggestion(name, known)} "
            f"Installed are: {', '.join(sorted(known))}."
        )
    return load_installed(known[name], Adapter)
