"""Where bytes come from: paths, URLs, the download cache and archives."""

from dataloader.files.datafile import DataFile
from dataloader.files.source import FileSource

__all__ = ["DataFile", "FileSource"]
