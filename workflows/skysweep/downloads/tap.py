"""One ADQL query as an asynchronous TAP job. Each request is retried alone, so a broken one does not rerun the job."""

import re
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from astropy.table import Table
from pyvo import dal
from pyvo.utils.http import create_session

from skysweep.core.errors import SkysweepError
from skysweep.downloads.connections import CONNECTION_ERRORS, set_default_timeout
from skysweep.downloads.directory import call_with_retries

Response = TypeVar("Response")

JOB_TIMEOUT_SECONDS = 6 * 3600.0
_MIN_POLL_SECONDS, _MAX_POLL_SECONDS, _POLL_BACKOFF = 0.5, 30.0, 1.3
# A body with no Content-Length can end early without an error, and then fails to parse with ValueError.
_TRANSIENT_ERRORS = (*CONNECTION_ERRORS, dal.DALAccessError, ValueError)
_TIMEOUT_MESSAGE = re.compile(r"\btime[d -]*out|\btime limit|execution (time|duration)", re.IGNORECASE)


class QueryTimeoutError(SkysweepError):
    """The query needs more time than the service allows. A smaller one may succeed."""


class _JobLostError(Exception):
    """The service no longer has the job, as after a restart."""


def run_query(service_url: str, query: str, max_rows: int) -> Table:
    def submit_job() -> Any:
        # pyvo 1.6 ignores the status of a failed submission, and parses the job list as a job.
        if not (job := service.submit_job(query, maxrec=max_rows)).job_id:
            raise dal.DALServiceError("the service created no job")
        return job

    def run_job() -> Table:
        job = _send_request(service_url, submit_job)
        try:
            _wait_until_completed(service_url, job)
            return _send_request(service_url, lambda: job.fetch_result().to_table())
        finally:
            with suppress(*_TRANSIENT_ERRORS):
                job.delete()

    with create_session() as session:
        set_default_timeout(session)
        service = dal.TAPService(service_url, session=session)
        return call_with_retries(run_job, (_JobLostError,), f"A query to {service_url}")


def _send_request(service_url: str, send: Callable[[], Response]) -> Response:
    def send_once() -> Response:
        try:
            return send()
        except dal.DALQueryError as error:
            raise _build_query_error(service_url, str(error)) from None
        except dal.DALServiceError as error:
            if error.code in (404, 410):
                raise _JobLostError(error) from None
            raise

    return call_with_retries(send_once, _TRANSIENT_ERRORS, f"A query to {service_url}")


def _build_query_error(service_url: str, message: str, is_aborted: bool = False) -> SkysweepError:
    if is_aborted or _TIMEOUT_MESSAGE.search(message):
        return QueryTimeoutError(f"{service_url} aborted the query: {message}")
    return SkysweepError(f"{service_url} refused the query: {message}")


def _wait_until_completed(service_url: str, job: Any) -> None:
    """pyvo's own `wait` reports an aborted job as a service failure, and its timeout differs between versions."""

    def start_job() -> None:
        # An earlier attempt may have started it and lost only the response.
        if job.phase == "PENDING":
            job.run()

    _send_request(service_url, start_job)
    deadline, poll_seconds = time.monotonic() + JOB_TIMEOUT_SECONDS, _MIN_POLL_SECONDS
    while (summary := _send_request(service_url, lambda: job.job)).phase != "COMPLETED":
        if summary.phase in ("ERROR", "ABORTED"):
            message = summary.errorsummary and summary.errorsummary.message and summary.errorsummary.message.content
            # In UWS, a server aborts a job that exceeds its execution duration, and need not say why.
            raise _build_query_error(service_url, message or "no reason given", summary.phase == "ABORTED")
        if time.monotonic() > deadline:
            error_type = QueryTimeoutError if summary.phase == "EXECUTING" else SkysweepError
            raise error_type(f"A job at {service_url} is still {summary.phase} after {JOB_TIMEOUT_SECONDS:g} seconds.")
        time.sleep(poll_seconds)
        poll_seconds = min(_MAX_POLL_SECONDS, poll_seconds * _POLL_BACKOFF)
