"""Ctrl-C and SIGTERM, which must stop a run even where a plugin catches every exception."""

from __future__ import annotations

import signal
from types import FrameType

from dataloader.errors import LoadError

_received: list[str] = []


def stop_on_signals() -> None:
    signal.signal(signal.SIGTERM, _interrupt)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:  # not in a background job
        signal.signal(signal.SIGINT, _interrupt)


def ignore_signals() -> None:
    """The command has its result, which a late signal must not change."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)


def stop_message(cause: str) -> str:
    return f"Stopped by {cause or 'Ctrl-C'}. Nothing is lost: run it again to finish."


def refuse_to_go_on() -> None:
    """A bare `except:` in a plugin can make an interrupted read look like a complete one."""
    if _received:
        raise LoadError(stop_message(_received[0]))


def _interrupt(number: int, frame: FrameType | None) -> None:
    _received.append("Ctrl-C" if number == signal.SIGINT else signal.Signals(number).name)
    raise KeyboardInterrupt(_received[-1])
