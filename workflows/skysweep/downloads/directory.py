"""The output directory of a download: one request, one writer, and a marker until it is complete."""

import json
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from tqdm import tqdm

from skysweep.core.errors import SkysweepError
from skysweep.core.filesystem import PathLike, list_names, read_bytes, remove_path, resolve_path, write_atomic
from skysweep.io.readers.discovery import UNFINISHED_DOWNLOAD
from skysweep.store.locks import acquire_lock

log = logging.getLogger(__name__)

Result = TypeVar("Result")

RECORDS = ".skysweep-download"
RETRY_DELAYS = (0.0, 2.0, 20.0)
# Archives limit the jobs of one user.
_MAX_CONCURRENT_REQUESTS = 3


@contextmanager
def open_download_directory(to: PathLike, request: dict[str, Any]) -> Iterator[Path]:
    directory = resolve_path(to)
    if directory.is_file():
        raise SkysweepError(f"{directory} is a file, and a download needs a directory.")
    record = directory / RECORDS / "request.json"

    def list_files() -> list[str]:
        return [name for name in list_names(directory) if not name.startswith(".")]

    with acquire_lock(directory / RECORDS, directory, lambda: False):
        previous_request = json.loads(read_bytes(record)) if record.exists() else request
        if previous_request != request:
            if list_files():
                raise SkysweepError(
                    f"{directory} holds another download ({json.dumps(previous_request)}). Choose another directory."
                )
            for name in list_names(directory / RECORDS):
                if name.startswith("piece"):
                    remove_path(directory / RECORDS / name)
        write_atomic(directory / UNFINISHED_DOWNLOAD, "")
        write_atomic(record, json.dumps(request))
        yield directory
        remove_path(directory / UNFINISHED_DOWNLOAD)


def call_with_retries(
    request: Callable[[], Result], transient_errors: tuple[type[Exception], ...], description: str
) -> Result:
    for seconds in RETRY_DELAYS:
        time.sleep(seconds)
        try:
            return request()
        except transient_errors as error:
            last_error = error
        except SkysweepError as error:
            # The readers wrap a transfer's error in one that names the file.
            if not isinstance(error.__cause__, transient_errors):
                raise
            last_error = error
    raise SkysweepError(
        f"{description} failed ({str(last_error)[:300]}). Finished files are kept, and the same command resumes."
    )


def fetch_all(description: str, fetch: Callable[[Any], Result], requests: Sequence[Any]) -> list[Result]:
    executor = ThreadPoolExecutor(_MAX_CONCURRENT_REQUESTS)
    try:
        results = executor.map(fetch, requests)
        return list(tqdm(results, desc=description, total=len(requests), disable=not log.isEnabledFor(logging.INFO)))
    finally:
        executor.shutdown(cancel_futures=True)
