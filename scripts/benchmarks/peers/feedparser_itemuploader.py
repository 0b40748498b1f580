"""feedparser and Squirro's ItemUploader: feedparser_itemuploader.py FILE URL."""

import sys
import time

import feedparser
from itemuploader import SQUIRRO_TIME, upload


def to_item(entry):
    return {
        "id": entry.id,
        "title": entry.title,
        "body": entry.summary,
        "link": entry.link,
        "created_at": time.strftime(SQUIRRO_TIME, entry.published_parsed),
        "keywords": {"tags": [tag.term for tag in entry.tags], "feed_title": [parsed.feed.title]},
    }


path, url = sys.argv[1:]
parsed = feedparser.parse(path)
upload(map(to_item, parsed.entries), url)
