"""Every thread of the loader starts here."""

from __future__ import annotations

import queue
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future
from contextvars import copy_context
from typing import Any, Generic, Self, TypeVar

T = TypeVar("T")
_Task = tuple[Callable[[], Any], Future[Any]]


def start_thread(work: Callable[[], object], name: str) -> threading.Thread:
    """A daemon, so that a hung server cannot hold up Ctrl-C. It knows the run's secrets."""
    thread = threading.Thread(target=copy_context().run, args=[work], name=name, daemon=True)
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


class Consumer(Generic[T]):
    """Feeds a function that wants an iterator, on another thread and one value early."""

    def __init__(self, consume: Callable[[Iterator[T]], object], name: str) -> None:
        self._waiting: list[T] = []
        self._changed = threading.Condition()
        self._has_ended = False
        self._failure: BaseException | None = None
        self._thread = start_thread(lambda: self._run(consume), name)

    def put(self, value: T) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._waiting or self._has_ended)
            if self._failure is not None:
                raise self._failure
            self._waiting = [value]
            self._changed.notify_all()

    def finish(self) -> None:
        self._end()
        self._thread.join()
        if self._failure is not None:
            raise self._failure

    def _run(self, consume: Callable[[Iterator[T]], object]) -> None:
        try:
            consume(self._values())
        except BaseException as error:
            self._failure = error
        self._end()

    def _values(self) -> Iterator[T]:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._has_ended)
                if not self._waiting:
                    return
                value = self._waiting.pop()
                self._changed.notify_all()
            yield value

    def _end(self) -> None:
        with self._changed:
            self._has_ended = True
            self._changed.notify_all()


class BoundedPool:
    """Starts tasks in order. The first failure drops those that wait, and reaches the caller.

    A `with` block drains it, and however the block ends, no task is still running afterwards.
    """

    def __init__(self, count: int, name: str, backlog: int = 0) -> None:
        """`backlog` tasks may wait for a thread without holding up the caller."""
        self._count, self._most = count, count + backlog
        self._name = name
        self._waiting: deque[_Task] = deque()
        self._running = self._started = 0
        self._failure: BaseException | None = None
        # Two conditions, so that only a thread with something to do is woken.
        lock = threading.RLock()
        self._has_task = threading.Condition(lock)
        self._changed = threading.Condition(lock)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        try:
            if error is None:
                self.drain()
        finally:
            self.abort(GeneratorExit())
            self.settle(None)

    def submit(self, task: Callable[[], T]) -> Future[T]:
        """Hand a task over, and wait until a thread is free for it: no work piles up in memory."""
        outcome: Future[T] = Future()
        with self._changed:
            if self._failure is not None:
                raise self._failure
            self._waiting.append((task, outcome))
            if self._started < min(self._count, self._running + len(self._waiting)):
                self._started += 1
                start_thread(self._work, self._name)
            self._has_task.notify()
            self._wait(lambda: self._running + len(self._waiting) <= self._most)
        return outcome

    def drain(self) -> None:
        """Wait until every task is done."""
        with self._changed:
            self._wait(lambda: not self._waiting and not self._running)

    def abort(self, reason: BaseException) -> None:
        with self._changed:
            self._failure = self._failure or reason
            while self._waiting:
                self._waiting.pop()[1].set_exception(self._failure)
            self._has_task.notify_all()
            self._changed.notify_all()

    def settle(self, seconds: float | None) -> None:
        """After `abort`, give the running tasks this long to end."""
        with self._changed:
            self._changed.wait_for(lambda: not self._running, seconds)

    def _wait(self, is_ready: Callable[[], bool]) -> None:
        self._changed.wait_for(lambda: self._failure is not None or is_ready())
        if self._failure is not None:
            raise self._failure

    def _work(self) -> None:
        while task := self._next():
            try:
                task[1].set_result(task[0]())
            except BaseException as error:
                task[1].set_exception(error)
                self.abort(error)
            finally:
                del task  # it holds a chunk
                with self._changed:
                    self._running -= 1
                    self._changed.notify_all()

    def _next(self) -> _Task | None:
        with self._changed:
            self._has_task.wait_for(lambda: self._waiting or self._failure is not None)
            if not self._waiting:
                return None
            self._running += 1
            return self._waiting.popleft()
