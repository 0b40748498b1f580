"""Where bytes come from and go: paths, URLs, the download cache and archives."""

from typing import TYPE_CHECKING, Any

from dataloader.files.datafile import DataFile
from dataloader.files.source import FileSource

if TYPE_CHECKING:
    from dataloader.files.downloads import Downloads

__all__ = ["DataFile", "Downloads", "FileSource"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that a load of local files starts without it.
    if name != "Downloads":
        raise AttributeError(f"module 'dataloader.files' has no attribute {name!r}")
    from dataloader.files.downloads import Downloads

    return Downloads
