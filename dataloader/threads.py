"""Overlaps the making of values with their use."""

from __future__ import annotations

import queue
import threading
from collections.abc import Generator, Iterable
from typing import Any, TypeVar

T = TypeVar("T")


def prefetch(values: Iterable[T]) -> Generator[T, None, None]:
    """Iterate on another thread, one value early.

    Ctrl-C also reaches the caller while that thread is blocked in a driver.
    """
    ready: queue.SimpleQueue[tuple[bool, Any]] = queue.SimpleQueue()
    taken = threading.Semaphore(0)
    abandoned = threading.Event()

    def produce() -> None:
        try:
            for value in values:
                ready.put((True, value))
                del value
                taken.acquire()
                if abandoned.is_set():
                    return
            ready.put((False, None))
        except BaseException as error:
            ready.put((False, error))

    producer = threading.Thread(target=produce, name="prefetch", daemon=True)
    producer.start()
    try:
        while (entry := ready.get())[0]:
            taken.release()
            yield entry[1]
        if entry[1] is not None:
            raise entry[1]
    finally:
        abandoned.set()
        taken.release()
        producer.join(1)
