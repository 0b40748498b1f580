"""Overlaps the making of values with their use."""

from __future__ import annotations

import queue
import threading
from collections.abc import Generator, Iterable
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")


def prefetch(values: Iterable[T], ahead: int = 1) -> Generator[T, None, None]:
    """Iterate on another thread, up to `ahead` values early.

    Ctrl-C also reaches the caller while that thread is blocked in a driver.
    """
    ready: queue.Queue[tuple[bool, Any]] = queue.Queue(ahead)
    abandoned = threading.Event()

    def produce() -> None:
        try:
            for value in values:
                ready.put((True, value))
                if abandoned.is_set():
                    return
            ready.put((False, None))
        except BaseException as error:
            ready.put((False, error))

    producer = threading.Thread(target=produce, name="prefetch", daemon=True)
    producer.start()
    try:
        while (entry := ready.get())[0]:
            yield entry[1]
        if entry[1] is not None:
            raise entry[1]
    finally:
        abandoned.set()
        with suppress(queue.Empty):
            ready.get_nowait()
        producer.join(1)
