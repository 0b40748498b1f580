"""What the FTP and SFTP servers show to tests."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

USER = "ada"
PASSWORD = "made-up-p4ss"


@dataclass
class FileServer:
    root: Path
    url: str = ""
    """With the user, and without the password."""
    options: dict = field(default_factory=lambda: {"source_password": PASSWORD})
    """The options that a load needs to get in."""
    downloads: list[str] = field(default_factory=list)
    on_download: Callable[[], None] = lambda: None
    _writes: int = 0

    def put(self, name, content):
        """Write a file that settled an hour ago, a second after the one before."""
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        self._writes += 1
        os.utime(path, (time.time() - 3600 + self._writes,) * 2)
