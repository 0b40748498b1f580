"""S3, and the servers that speak its protocol."""

from __future__ import annotations

import shutil
from contextlib import suppress
from functools import partial
from typing import IO, Any, BinaryIO, cast
from urllib.parse import SplitResult

from s3fs import S3FileSystem

from dataloader.files.access import Access
from dataloader.files.places.server import Entry, FileStatus, Upload
from dataloader.threads import BoundedPool

_RANGE_BYTES = 8 << 20
_LOOK_BYTES = 1 << 16
_MOST_PARTS = 10_000
_PARTS_IN_FLIGHT = 4


class S3Server(S3FileSystem):  # type: ignore[misc]
    """The methods of `places.Server` take paths within the URL's bucket."""

    cachable = False

    def __init__(
        self, url: SplitResult, user: str | None, password: str | None, access: Access
    ) -> None:
        self._bucket = url.hostname or ""
        anonymous = user == "anonymous"
        super().__init__(
            anon=anonymous,
            key=None if anonymous else user,
            secret=password,
            endpoint_url=access.s3_endpoint,
            use_listings_cache=False,
            config_kwargs=dict.fromkeys(("connect_timeout", "read_timeout"), access.source_timeout),
        )

    def entries(self, folder: str) -> dict[str, Entry]:
        # `ls` takes a key for a path, and so loses `a//b`, or `a` beside `a/b`.
        prefix, found = folder[1:], dict[str, Entry]()
        request = {"Bucket": self._bucket, "Prefix": prefix, "Delimiter": "/"}
        while True:
            page = self.call_s3("list_objects_v2", **request)
            for entry in page.get("Contents", ()):
                if name := entry["Key"].removeprefix(prefix):
                    found[name] = _version({**entry, "size": entry["Size"]})
            for entry in page.get("CommonPrefixes", ()):
                found[entry["Prefix"].removeprefix(prefix)] = "folder"
            if not page.get("IsTruncated"):
                return found
            request["ContinuationToken"] = page["NextContinuationToken"]

    def version(self, path: str) -> FileStatus:
        entry = self.info(self._bucket + path)
        if entry["type"] != "file":
            raise FileNotFoundError(path)
        return _version(entry)

    def download(self, path: str, target: IO[bytes]) -> None:
        with self.open(self._bucket + path, cache_type="none") as stream:
            shutil.copyfileobj(stream, target, _RANGE_BYTES)

    def can_hold(self, path: str, *, makes_folders: bool) -> bool:
        try:
            self.call_s3("head_bucket", Bucket=self._bucket)
        except FileNotFoundError:
            return False
        except PermissionError:  # a policy may allow only some of the keys
            pass
        return True

    def reader(self, path: str) -> BinaryIO:
        return cast(BinaryIO, self.open(self._bucket + path, block_size=_LOOK_BYTES))

    def upload(self, upload: Upload, path: str, beside: str) -> bool:
        # `put_file` holds up to 500 MB, and has no condition on the version.
        key, condition = {"Bucket": self._bucket, "Key": path[1:]}, dict[str, Any]()
        if upload.extends:
            condition = {"IfMatch": upload.old.etag} if upload.old else {"IfNoneMatch": "*"}
        upload.content.seek(0)
        try:
            if upload.size <= _RANGE_BYTES:
                self.call_s3("put_object", Body=upload.content.read(), **key, **condition)
            else:
                self._upload_in_parts(upload, key, condition)
        except OSError as error:
            answer = getattr(error.__cause__, "response", None) or {}
            if answer.get("ResponseMetadata", {}).get("HTTPStatusCode") in (409, 412):
                return False
            raise
        return True

    def _upload_in_parts(self, upload: Upload, key: dict[str, str], condition: Any) -> None:
        abort = partial(self.call_s3, "abort_multipart_upload", **key)
        with suppress(OSError):  # the parts of a killed run are not seen, but are paid for
            begun = self.call_s3("list_multipart_uploads", Bucket=self._bucket, Prefix=key["Key"])
            for one in begun.get("Uploads", ()):
                if one["Key"] == key["Key"]:
                    abort(UploadId=one["UploadId"])
        ours = {"UploadId": self.call_s3("create_multipart_upload", **key)["UploadId"]}

        def send(number: int, body: bytes) -> dict[str, Any]:
            answer = self.call_s3("upload_part", PartNumber=number, Body=body, **key, **ours)
            return {"PartNumber": number, "ETag": answer["ETag"]}

        size = max(_RANGE_BYTES, upload.size // _MOST_PARTS + 1)
        bodies = enumerate(iter(partial(upload.content.read, size), b""), 1)
        try:
            with BoundedPool(_PARTS_IN_FLIGHT, "upload") as pool:
                sent = [pool.submit(partial(send, *numbered)) for numbered in bodies]
            parts = {"MultipartUpload": {"Parts": [one.result() for one in sent]}}
            self.call_s3("complete_multipart_upload", **key, **ours, **parts, **condition)
        except BaseException:
            with suppress(Exception):
                abort(**ours)
            raise

    def close(self) -> None:
        """s3fs closes its session when the filesystem is collected."""


def _version(entry: dict[str, Any]) -> FileStatus:
    # A listing may give fractions of a second, where the object's own headers do not.
    return FileStatus(entry["size"], int(entry["LastModified"].timestamp()), entry.get("ETag"))
