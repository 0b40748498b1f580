"""The entry points of `dataloader` and `squirro_data_load`."""

from __future__ import annotations

import atexit
import gc
import io
import logging
import os
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from typing import NoReturn

from dataloader.cli.commands import COMMANDS, run_command
from dataloader.cli.output import printable
from dataloader.errors import ConfigError, LoadError, suggestion
from dataloader.options import secrets
from dataloader.run.report import message_of
from dataloader.run.stopping import ignore_signals, stop_on_signals

log = logging.getLogger(__name__)

_M_ARENA_MAX = -8
_ALLOCATOR_VARIABLE = "_RJEM_MALLOC_CONF"
# With one arena, what a thread frees serves the next chunk of another: a sixth less memory.
_ALLOCATOR = "narenas:1,tcache_max:1024,cache_oblivious:false,dirty_decay_ms:10000,muzzy_decay_ms:0"


def main() -> NoReturn:
    _main("dataloader")


def squirro_main() -> NoReturn:
    _main("squirro_data_load")


@secrets.scope(secrets.PROCESS)
def _main(program: str) -> NoReturn:
    stop_on_signals()
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # closed, as by `>&-`
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115
    for stream, errors in ((sys.stdout, "surrogateescape"), (sys.stderr, "backslashreplace")):
        if isinstance(stream, io.TextIOWrapper):  # cron's locale is often plain ASCII
            stream.reconfigure(encoding="utf-8", errors=errors)
    try:
        code = _dispatch(sys.argv[1:], program)
        sys.stdout.flush()
    except BrokenPipeError:  # as in `dataloader status | head`
        os._exit(0)
    except (Exception, KeyboardInterrupt) as error:
        log.debug("The command failed here:", exc_info=True)
        with suppress(OSError):
            for line in f"error: {message_of(error)}".split("\n"):
                print(printable(line), file=sys.stderr)
        code = error.exit_code if isinstance(error, LoadError) else 1
    _exit(code)


def _tune_process(words: Sequence[str]) -> None:
    """All process-wide tuning. The library does none, and child processes inherit none."""
    # Rows are many small objects without cycles, and threads return often from C calls.
    gc.set_threshold(100_000)
    sys.setswitchinterval(0.0005)
    loads_rows = (
        not words
        or words[0] not in COMMANDS
        or "--in-process" in words
        or words[0] in ("flow", "replay")
    )
    if loads_rows and not {"help", "-h", "--help", "--version"}.intersection(words):
        # Once glibc has freed a block this large, it reuses memory for chunks: 5% less CPU.
        bytes(30 << 20)
        _limit_arenas()
        _import_polars_tuned()
        gc.freeze()  # imported modules hold no garbage, so no collection need walk them


def _limit_arenas() -> None:
    """glibc would keep freed blocks for each thread apart: up to 80 MB more."""
    import ctypes

    with suppress(AttributeError):  # another C library
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 2)


def _import_polars_tuned() -> None:
    """polars' allocator reads its settings once, on import. Of two alike, the later counts."""
    inherited = os.environ.get(_ALLOCATOR_VARIABLE)
    os.environ[_ALLOCATOR_VARIABLE] = f"{_ALLOCATOR},{inherited}" if inherited else _ALLOCATOR
    import_module("polars")
    del os.environ[_ALLOCATOR_VARIABLE]
    if inherited:
        os.environ[_ALLOCATOR_VARIABLE] = inherited


def _dispatch(words: Sequence[str], program: str) -> int:
    if "_ARGCOMPLETE" in os.environ:
        from dataloader.cli.completion import answer_shell

        answer_shell()
    _tune_process(words)
    if words and words[0] == "help":
        words = [*words[1:2], "--help"]
    if words and words[0] in COMMANDS:
        return run_command(words[0], words[1:])
    if words and not words[0].startswith("-"):
        hint = suggestion(words[0], COMMANDS) or " To read a file, put --source-file before it."
        raise ConfigError(f"There is no command '{words[0]}'.{hint}")
    from dataloader.cli import load

    has_variables = any(name.startswith("DATALOADER_") for name in os.environ)
    asks_nothing = not words and not has_variables and sys.stdin.isatty()
    return load.main(["--help"] if asks_nothing else words, program)


def _exit(code: int) -> NoReturn:
    """Leave without other threads: a request that a failure cut off, or one that a plugin left."""
    others = [one for one in threading.enumerate() if one is not threading.current_thread()]
    if not others or (code in (0, 3) and all(one.daemon for one in others)):
        ignore_signals()
        gc.freeze()  # a last collection would walk every imported module for nothing
        sys.exit(code)
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()
    os._exit(code)
