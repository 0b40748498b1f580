"""SquirroClient.scan and ItemUploader: scan_itemuploader.py ORIGIN_URL QUERY URL."""

import sys

from itemuploader import BATCH_SIZE, upload
from squirro_client import SquirroClient

origin, query, url = sys.argv[1:]
client = SquirroClient(None, None, cluster=origin)
client.authenticate(refresh_token="mock-refresh-token")
upload(client.scan("mock-project", query=query, count=BATCH_SIZE), url)
