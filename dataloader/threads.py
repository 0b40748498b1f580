"""Threads that overlap the stages of a load."""

from __future__ import annotations

import os
import queue
import sys
import threading
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")


def schedule_as_batch() -> None:
    """When this thread wakes, it then does not push aside the one that holds the GIL."""
    with suppress(OSError):
        if sys.platform == "linux" and os.sched_getscheduler(0) == os.SCHED_OTHER:
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def start_thread(work: Callable[[], None], name: str) -> threading.Thread:
    """A daemon, unlike an executor's threads, so that a hung server cannot hold up Ctrl-C."""

    def run() -> None:
        schedule_as_batch()
        work()

    thread = threading.Thread(target=run, name=name, daemon=True)
    thread.start()
    return thread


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

    producer = start_thread(produce, "prefetch")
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
