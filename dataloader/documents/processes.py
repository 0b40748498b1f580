"""Runs parsers in child processes, so that a crash or a hang costs one file and not the load."""

from __future__ import annotations

import json
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from typing import Any

from dataloader.documents.document import Document, DocumentError
from dataloader.documents.parsing import DocumentParser
from dataloader.errors import LoadError

_MOST_MEMORY = 2 << 30
_SERVE = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"


class ParserProcesses:
    """Each thread that calls `parse` gets a process, which later calls use again."""

    def __init__(self, parser: DocumentParser) -> None:
        self._parser = parser
        self._idle: queue.SimpleQueue[subprocess.Popen[bytes]] = queue.SimpleQueue()
        self._running: set[subprocess.Popen[bytes]] = set()
        self._lock = threading.Lock()
        self._is_closed = False

    def parse(self, content: bytes, name: str) -> Document:
        try:
            child = self._idle.get_nowait()
        except queue.Empty:
            child = self._start()
        answer = _ask(child, (content, name))
        if answer is None:
            self._end(child)
            if self._is_closed:
                raise LoadError("Stopped while reading documents.")
            if child.returncode == -signal.SIGALRM:
                limit = f"{self._parser.seconds:g} s; --extract-seconds sets the limit"
                raise DocumentError(f"reading the file took over {limit}")
            raise DocumentError(f"the file crashed its parser (status {child.returncode})")
        self._idle.put(child)
        if "reason" in answer:
            raise DocumentError(answer["reason"])
        if "missing" in answer:
            raise LoadError(f"Cannot read documents: {answer['missing']}. Reinstall dataloader.")
        return Document(**answer)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
        for child in list(self._running):
            self._end(child)

    def _start(self) -> subprocess.Popen[bytes]:
        with self._lock:
            if self._is_closed:
                raise LoadError("Stopped while reading documents.")
            child = subprocess.Popen(
                [sys.executable, "-c", _SERVE, *filter(None, sys.path)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                start_new_session=True,  # Ctrl-C is for the loader, and tesseract joins the group
            )
            self._running.add(child)
        if _ask(child, self._parser) is None:
            raise LoadError(f"Cannot start {sys.executable} to read documents.")
        return child

    def _end(self, child: subprocess.Popen[bytes]) -> None:
        with self._lock:
            if child not in self._running:
                return
            self._running.remove(child)
            with suppress(OSError):
                os.killpg(child.pid, signal.SIGKILL)
        with suppress(OSError), child:  # closes the pipes, and waits
            pass
        child.wait()


def _ask(child: subprocess.Popen[bytes], request: object) -> dict[str, Any] | None:
    """None if the child has ended. It answers in JSON, since a file may have subverted it."""
    assert child.stdin and child.stdout
    try:
        pickle.dump(request, child.stdin)
        child.stdin.flush()
        return dict(json.loads(child.stdout.readline()))
    except (OSError, ValueError):
        return None


def serve() -> None:
    """The child's side. It ends with its input, and so with the loader."""
    import resource

    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # a library may print
    for limit, most in ((resource.RLIMIT_DATA, _MOST_MEMORY), (resource.RLIMIT_CORE, 0)):
        with suppress(ValueError):  # it is lower already
            resource.setrlimit(limit, (most, most))
    # This signal ends a process even in the middle of C code.
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
    parser: DocumentParser = pickle.load(sys.stdin.buffer)
    answer: dict[str, Any] = {}
    while True:
        print(json.dumps(answer), file=answers, flush=True)
        content, name = pickle.load(sys.stdin.buffer)
        signal.setitimer(signal.ITIMER_REAL, parser.seconds)
        try:
            answer = vars(parser.parse(content, name))
        except DocumentError as error:
            answer = {"reason": str(error)}
        except ImportError as error:
            answer = {"missing": str(error)}
        signal.setitimer(signal.ITIMER_REAL, 0)
