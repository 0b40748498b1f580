"""Runs a tap, and tells the end of its output from its success."""

from __future__ import annotations

import logging
import os
import shlex
import subprocess
import tempfile
from collections import deque
from collections.abc import Generator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any

from dataloader.errors import ConfigError, LoadError
from dataloader.options import secrets
from dataloader.threads import start_thread
from dataloader.values import from_json

log = logging.getLogger(__name__)

_READ_BYTES = 1 << 20
_LONGEST_LINE = 256 << 20
_LAST_LINES = 8
_SHOWN_CHARS = 300
_GRACE_SECONDS = 5


class Tap:
    def __init__(self, command: str, config: str | None, catalog_flag: str) -> None:
        try:
            program, *arguments = shlex.split(command)
        except ValueError:
            raise ConfigError("--tap takes a command, with each of its quotes closed.") from None
        self._words = [os.path.expanduser(program), *arguments]
        self._config = config
        self._last_lines: deque[bytes] = deque(maxlen=_LAST_LINES)
        self.name, self.catalog_flag = os.path.basename(program), catalog_flag

    def read_settings(self) -> dict[str, Any]:
        """From here on, messages mask all of them that are not known to be harmless."""
        settings = read_object(self._config, "--tap-config") if self._config else {}
        secrets.harmless("", _by_line(settings))
        return settings

    def output(self, *flags: str, **files: str) -> Generator[bytes, None, None]:
        """Whole lines, as they come. Each of `files` is the text of a flag's file."""
        with tempfile.TemporaryDirectory() as folder:
            words = [*self._words, *(["--config", self._config] if self._config else []), *flags]
            for flag, text in files.items():
                (path := Path(folder, f"{flag}.json")).write_text(text, encoding="utf-8")
                words += [f"--{flag}", str(path)]
            with self._running(words) as stdout:
                rest = bytearray()
                while block := os.read(stdout.fileno(), _READ_BYTES):
                    lines, line_end, after = block.rpartition(b"\n")
                    if line_end:
                        yield b"".join((rest, lines, line_end))
                        rest.clear()
                    rest += after
                    if len(rest) > _LONGEST_LINE:
                        raise self.failure(f"printed a line of over {_LONGEST_LINE >> 20} MB")
        yield bytes(rest)  # only now, as a tap that dies may leave half a line

    def failure(self, what: str, advice: str = "") -> LoadError:
        lines = "".join(f"\n  {shown(line)}" for line in list(self._last_lines))
        ending = f"Its last lines were:{lines}" if lines else ""
        return LoadError(" ".join(filter(None, (f"The tap {self.name} {what}.", advice, ending))))

    @contextmanager
    def _running(self, words: list[str]) -> Generator[IO[bytes], None, None]:
        # Our own variables hold the destination's credentials.
        env = {name: one for name, one in os.environ.items() if not name.startswith("DATALOADER_")}
        for name in filter(secrets.is_secret_name, env.keys() - {"PWD"}):
            secrets.harmless(name, _by_line(env[name]))  # taps take settings from there too
        pipe = subprocess.PIPE
        try:
            tap = subprocess.Popen(
                words, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, env=env
            )
        except OSError as error:
            raise ConfigError(
                f"Cannot run {words[0]}: {error.strerror}. Give --tap the path of the tap's "
                "program, such as ~/taps/bin/tap-postgres."
            ) from None
        assert tap.stdout and tap.stderr
        self._last_lines.clear()
        listener = start_thread(partial(self._listen, tap.stderr), "tap")
        try:
            yield tap.stdout
            tap.wait()
        finally:
            tap.stdout.close()
            tap.terminate()
            with suppress(subprocess.TimeoutExpired):
                tap.wait(_GRACE_SECONDS)
            tap.kill()
            code = tap.wait()
            listener.join(1)  # a child of the tap's may keep the pipe open
        if code:
            raise self.failure(f"exited with {code}" if code > 0 else f"got signal {-code}")

    def _listen(self, stderr: IO[bytes]) -> None:
        with stderr:
            for line in iter(partial(stderr.readline, _READ_BYTES), b""):
                if line.strip():
                    self._last_lines.append(line)
                    if log.isEnabledFor(logging.INFO):
                        log.info("%s: %s", self.name, shown(line))


def shown(line: bytes) -> str:
    """Masked before it is cut, since half a secret would not be found."""
    return secrets.redact(line.decode(errors="replace").strip())[:_SHOWN_CHARS]


def read_object(path: str, flag: str) -> dict[str, Any]:
    if not os.path.isfile(path):  # a pipe would be empty by the time that the tap reads it
        raise ConfigError(f"{flag} names no file. Give it the path of a JSON file.")
    try:
        found = from_json(Path(path).read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise ConfigError(f"{flag}: cannot read {path} as JSON: {error}.") from None
    if not isinstance(found, dict):
        raise ConfigError(f"{flag}: {path} must hold a JSON object.")
    return found


def _by_line(value: Any) -> Any:
    """A tap's log is masked line by line, and a private key has many."""
    if isinstance(value, Mapping):
        return {name: _by_line(one) for name, one in value.items()}
    if isinstance(value, list):
        return list(map(_by_line, value))
    return [value, *value.splitlines()] if isinstance(value, str) else value
