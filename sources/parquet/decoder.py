"""Decodes Parquet in a child process, since arro3 aborts on some damaged pages.

The child runs this file as a script, so it imports nothing of ours and starts quickly.
"""

from __future__ import annotations

import fcntl
import io
import os
import pickle
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from arro3.core import RecordBatch, Table
from arro3.io import read_ipc_stream, read_parquet, write_ipc_stream

_SAMPLE_ROWS = 200
_MOST_ROWS = 20_000
_CHUNK_BYTES = 3 << 20


class Decoder:
    """One child, which decodes one file after another."""

    def __init__(self) -> None:
        self._child: Any = subprocess.Popen(
            [sys.executable, "-S", "-P", __file__],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        answers: Any = self._child.stdout
        # The usual 64 KB make the two processes take turns fifty times for a batch.
        with suppress(OSError, AttributeError):  # only Linux can, and within a quota
            fcntl.fcntl(answers, fcntl.F_SETPIPE_SZ, 1 << 20)

    def batches(self, path: str) -> Iterator[Table]:
        """At least one batch. The decoder can take another file only after the last."""
        try:
            pickle.dump(os.path.abspath(path), self._child.stdin)
            self._child.stdin.flush()
            while isinstance(answer := pickle.load(self._child.stdout), bytes):
                yield read_ipc_stream(io.BytesIO(answer)).read_all()
        except (EOFError, pickle.UnpicklingError, BrokenPipeError):
            answer = "its pages cannot be decoded"
        if answer is not None:
            raise ValueError(answer)

    def close(self) -> None:
        self._child.kill()
        with suppress(BrokenPipeError), self._child:
            pass


def chunk_rows(sample_rows: int, sample_bytes: int) -> int:
    return min(_CHUNK_BYTES * sample_rows // max(sample_bytes, 1) + 1, _MOST_ROWS)


def _batches(path: str) -> Iterator[RecordBatch | Table]:
    """arro3 reads a page at a time, where polars holds a whole row group of any size."""
    if (sample := next(read_parquet(path, batch_size=_SAMPLE_ROWS), None)) is None:
        yield read_parquet(path).read_all()
    else:
        yield from read_parquet(path, batch_size=chunk_rows(sample.num_rows, sample.nbytes))


def _answers(path: str) -> Iterator[bytes | str | None]:
    """Each batch in Arrow's stream format, and then the cause of a failure or None."""
    try:
        for batch in _batches(path):
            write_ipc_stream(batch, written := io.BytesIO(), compression=None)
            yield written.getvalue()
    except Exception as error:
        yield str(error)
    else:
        yield None


if __name__ == "__main__":
    bytes(30 << 20)  # once glibc has freed a block this large, it reuses memory for batches
    while True:  # until the parent ends it, or its input ends
        for message in _answers(pickle.load(sys.stdin.buffer)):
            pickle.dump(message, sys.stdout.buffer)
            sys.stdout.buffer.flush()
