"""A folder of UTF-8 text files and Squirro's ItemUploader: folder_itemuploader.py FOLDER URL."""

import mimetypes
import sys
from datetime import UTC, datetime
from pathlib import Path

from itemuploader import SQUIRRO_TIME, upload


def to_item(path):
    return {
        "id": str(path),
        "title": path.name,
        "body": path.read_text(encoding="utf-8"),
        "mime_type": mimetypes.guess_type(path)[0],
        "created_at": datetime.fromtimestamp(path.stat().st_mtime, UTC).strftime(SQUIRRO_TIME),
    }


folder, url = sys.argv[1:]
upload((to_item(path) for path in Path(folder).rglob("*") if path.is_file()), url)
