"""Authentication. Other users of a shared machine can reach loopback, so a login is always required."""

import hmac
import secrets
import threading
import time
from collections import deque
from collections.abc import Callable

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from skysweep.labels import accounts
from skysweep.labels.database import LabelBase

CSRF_HEADER = "x-csrf-token"
# Behind a tunnel or a proxy all clients have one address, so failures are limited per user name and in total.
MAX_FAILURES_PER_NAME, MAX_FAILURES, LOCKOUT_SECONDS = 5, 100, 300


class Authenticator:
    def __init__(self, database: LabelBase, owner: str, port: int, on_token_used: Callable[[], None]) -> None:
        self.database, self._owner, self._on_token_used = database, owner, on_token_used
        # Cookies are not isolated by port, so the name includes it.
        self._cookie = f"skysweep-{port}"
        self.one_time_token = secrets.token_urlsafe(24)
        self._failures: deque[tuple[float, str]] = deque()
        # Passwords are checked one at a time, since each check takes 64 MB.
        self._lock = threading.Lock()

    def get_user(self, request: Request) -> str | None:
        return accounts.find_token_user(self.database, request.cookies.get(self._cookie, ""))

    def get_csrf_token(self, request: Request) -> str:
        return hmac.new(request.cookies.get(self._cookie, "").encode(), b"csrf", "sha256").hexdigest()

    def check_csrf(self, request: Request) -> None:
        """Reject a cross-site request: another origin can neither read the token nor send the custom header."""
        token, site = request.headers.get(CSRF_HEADER, ""), request.headers.get("sec-fetch-site", "same-origin")
        if site != "same-origin" or not hmac.compare_digest(token.encode(), self.get_csrf_token(request).encode()):
            raise HTTPException(403, "The page is out of date. Reload it.")

    def authenticate_token(self, token: str) -> str | None:
        with self._lock:
            if not hmac.compare_digest(token.encode(), self.one_time_token.encode()):
                return None
            self.one_time_token = secrets.token_urlsafe(24)
        self._on_token_used()
        return self._owner

    def authenticate_password(self, name: str, password: str) -> str:
        with self._lock:
            now, key = time.monotonic(), name.strip().casefold()[:100]
            while self._failures and self._failures[0][0] < now - LOCKOUT_SECONDS:
                self._failures.popleft()
            names = [failed_name for _, failed_name in self._failures]
            if len(names) >= MAX_FAILURES or names.count(key) >= MAX_FAILURES_PER_NAME:
                message = f"Too many failed logins. Try again in {LOCKOUT_SECONDS // 60} minutes."
                raise HTTPException(429, message, {"Retry-After": str(LOCKOUT_SECONDS)})
            if user := accounts.check_password(self.database, name, password):
                return user
            self._failures.append((now, key))
        raise HTTPException(401, "The name or the password is wrong.")

    def log_in(self, user: str, request: Request, response: Response) -> Response:
        # With path=None the browser scopes the cookie to the app's URL, including any proxy's prefix.
        response.set_cookie(
            self._cookie,
            accounts.log_in(self.database, user),
            accounts.LOGIN_LIFETIME_SECONDS,
            path=None,
            secure=request.url.scheme == "https",
            httponly=True,
        )
        return response

    def log_out(self, request: Request) -> None:
        accounts.log_out(self.database, request.cookies.get(self._cookie, ""))
