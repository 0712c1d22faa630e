"""What a failed network transfer raises, and the timeout that turns a stalled one into a failure."""

import http.client
from contextlib import suppress
from importlib import import_module
from typing import Any

import requests
import urllib3
from requests.adapters import HTTPAdapter

READ_TIMEOUT_SECONDS = 600.0
# requests wraps its errors in OSError, but not for a library that reads the raw response, as pyvo does.
CONNECTION_ERRORS = (OSError, urllib3.exceptions.HTTPError, http.client.HTTPException)


def get_filesystem_errors() -> tuple[type[Exception], ...]:
    """`CONNECTION_ERRORS`, and those of the optional clients behind fsspec's HTTP and S3."""
    errors: list[type[Exception]] = [*CONNECTION_ERRORS]
    for module_name, class_name in (("aiohttp", "ClientError"), ("botocore.exceptions", "BotoCoreError")):
        with suppress(ImportError):
            errors.append(getattr(import_module(module_name), class_name))
    return tuple(errors)


class _TimeoutAdapter(HTTPAdapter):
    def send(self, request: Any, stream: bool = False, timeout: Any = None, *args: Any, **kwargs: Any) -> Any:
        return super().send(request, stream, timeout or READ_TIMEOUT_SECONDS, *args, **kwargs)


def set_default_timeout(session: requests.Session) -> None:
    """By default requests waits for ever on a connection that has gone silent."""
    for prefix in ("http://", "https://"):
        session.mount(prefix, _TimeoutAdapter())
