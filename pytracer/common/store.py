"""An S3 object store, under one prefix."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import urlsplit

from pytracer.common.errors import PytracerError

SCHEME = "s3://"
BUNDLES, VOLUMES, SUMMARIES = "nodes", "past", "live"  # the folders that collectors write

_CONNECT_SECONDS, _REQUEST_SECONDS, _ATTEMPTS = 5, 15, 2
_BUCKET_IN_HOST_NAME = (".myhuaweicloud.com", ".aliyuncs.com")  # OBS and OSS accept no other form


class StoreError(PytracerError):
    """The URL is wrong, or the store does not serve it."""


class Entry(NamedTuple):
    key: str
    is_folder: bool
    written: float  # by the store's clock


def is_url(path: object) -> bool:
    return str(path).lower().startswith(SCHEME)


def checked_url(url: str) -> str:
    bucket, _, prefix = url[len(SCHEME) :].partition("/")
    if "@" in bucket or ":" in bucket or "?" in url:
        raise StoreError(
            "an s3:// URL holds only a bucket and a prefix; give the rest as AWS_ENDPOINT_URL, "
            "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
        )
    if not is_url(url) or not bucket:
        raise StoreError(f"{url!r} is not of the form s3://bucket/prefix")
    return SCHEME + "/".join([bucket, *filter(None, prefix.split("/"))])


class Store:
    """Its methods raise OSError."""

    def __init__(self, url: str):
        import pyarrow
        from pyarrow import fs

        self.url = checked_url(url)
        self._root = self.url.removeprefix(SCHEME)
        endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
        # Older versions take three requests to write an object.
        in_one_request = int(pyarrow.__version__.partition(".")[0]) >= 22
        with _as_os_error():
            region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
            if not (region or endpoint):
                region = fs.resolve_s3_region(self._root.partition("/")[0])
            host = urlsplit(endpoint or "").hostname or ""
            self._files = fs.S3FileSystem(
                endpoint_override=endpoint,
                region=region or "us-east-1",
                connect_timeout=_CONNECT_SECONDS,
                request_timeout=_REQUEST_SECONDS,
                retry_strategy=fs.AwsStandardS3RetryStrategy(_ATTEMPTS),
                force_virtual_addressing=host.endswith(_BUCKET_IN_HOST_NAME),
                background_writes=False,
                **({"allow_delayed_open": True} if in_one_request else {}),
            )

    def put(self, key: str, data: bytes) -> None:
        with _as_os_error(), self._files.open_output_stream(self._path(key), None) as file:
            file.write(data)

    def get(self, key: str, offset: int = 0, length: int | None = None) -> bytes:
        with _as_os_error(), self._files.open_input_file(self._path(key)) as file:
            return bytes(file.read_at(file.size() if length is None else length, offset))

    def delete(self, key: str) -> None:
        with contextlib.suppress(FileNotFoundError), _as_os_error():
            self._files.delete_file(self._path(key))

    def entries(self, folder: str = "") -> list[Entry]:
        from pyarrow import fs

        with _as_os_error():
            found = self._files.get_file_info(fs.FileSelector(self._path(folder), True))
        return sorted(
            Entry(own.path[len(self._root) + 1 :], not own.is_file, (own.mtime_ns or 0) / 1e9)
            for own in found
        )

    def _path(self, key: str) -> str:
        return f"{self._root}/{key}".rstrip("/")


@contextlib.contextmanager
def _as_os_error() -> Iterator[None]:
    import pyarrow

    try:
        yield
    except (pyarrow.ArrowException, ValueError) as error:
        raise OSError(str(error)) from None
