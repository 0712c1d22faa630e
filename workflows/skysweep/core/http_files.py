"""Files on web servers, which need not list directories or honour range requests."""

import shutil
import tempfile
from functools import lru_cache
from typing import IO, Any
from urllib.parse import urlsplit

# One for each file that is checked concurrently.
_MAX_CACHED_DOWNLOADS = 8
_RANGE_SUPPORT_BY_HOST: dict[str, bool] = {}


def open_if_unseekable(filesystem: Any, url: str) -> IO[bytes] | None:
    """Return a local copy of `url` if its server ignores range requests, and otherwise None."""
    if _supports_ranges(filesystem, url):
        return None
    download = _download_file(filesystem, url, repr(filesystem.info(url)))
    return open(download.name, "rb")  # noqa: PTH123


def _supports_ranges(filesystem: Any, url: str) -> bool:
    host = urlsplit(url).netloc
    if host not in _RANGE_SUPPORT_BY_HOST:
        with filesystem.open(url, "rb", cache_type="none") as file:
            if file.size is not None and file.size < 3:
                return False
            try:
                file.seek(1)
                _RANGE_SUPPORT_BY_HOST[host] = len(file.read(1)) == 1
            except ValueError:
                _RANGE_SUPPORT_BY_HOST[host] = False
    return _RANGE_SUPPORT_BY_HOST[host]


@lru_cache(maxsize=_MAX_CACHED_DOWNLOADS)
def _download_file(filesystem: Any, url: str, version: str) -> IO[bytes]:
    """Return a temporary file, which is deleted when it leaves the cache. A new `version` downloads it again."""
    copy = tempfile.NamedTemporaryFile(prefix="skysweep-")  # noqa: SIM115
    with filesystem.open(url, "rb", block_size=0) as source:
        shutil.copyfileobj(source, copy, 2**20)
    copy.flush()
    return copy
