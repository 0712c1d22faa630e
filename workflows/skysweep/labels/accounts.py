"""Accounts and logins. They are stored in the label base, so that they survive a restart of the server."""

import hashlib
import re
import secrets
import time
from contextlib import suppress
from functools import cache

from argon2 import PasswordHasher
from argon2.exceptions import VerificationError

from skysweep.core.errors import SkysweepError
from skysweep.core.filesystem import PathLike
from skysweep.labels.database import LabelBase, resolve_base_path

LOGIN_LIFETIME_SECONDS = 14 * 86400
MIN_PASSWORD_LENGTH, MAX_PASSWORD_LENGTH = 8, 1024
_HASHER = PasswordHasher()


def add_user(name: str, password: str, *, labels: PathLike | None = None) -> None:
    """Create an account for the review app, or change its password and end its logins.

    Parameters
    ----------
    name : str
        Up to 64 letters, digits, spaces and ``. @ - _``. Names are case-insensitive.
    password : str
        8 to 1,024 characters. Only its Argon2 hash is stored.
    labels : path, optional
        The label base. By default ``$SKYSWEEP_LABELS``, or else the file in the user data directory.

    Examples
    --------
    >>> add_user("ana", getpass.getpass(), labels="labels.sqlite")  # doctest: +SKIP
    """
    if not re.fullmatch(r"\w[\w.@ -]{0,63}", name) or name != name.strip():
        raise SkysweepError("A user's name has up to 64 letters, digits, spaces and . @ - _")
    if not MIN_PASSWORD_LENGTH <= len(password) <= MAX_PASSWORD_LENGTH:
        raise SkysweepError(f"A password has {MIN_PASSWORD_LENGTH} to {MAX_PASSWORD_LENGTH:,} characters.")
    base, password_hash = LabelBase(resolve_base_path(labels)), _HASHER.hash(password)
    with base.write_transaction():
        base.run_sql(
            "INSERT INTO accounts VALUES (?1, ?2) ON CONFLICT DO UPDATE SET password_hash = ?2", name, password_hash
        )
        _delete_logins(base, name)


def remove_user(name: str, *, labels: PathLike | None = None) -> None:
    """Delete an account and end its logins. The user's labels are retained.

    Parameters
    ----------
    name : str
        The account's name.
    labels : path, optional
        The label base. By default ``$SKYSWEEP_LABELS``, or else the file in the user data directory.

    Examples
    --------
    >>> remove_user("ana", labels="labels.sqlite")  # doctest: +SKIP
    """
    base = LabelBase(resolve_base_path(labels), create=False)
    with base.write_transaction():
        if not base.run_sql("SELECT 1 FROM accounts WHERE name = ?", name):
            raise SkysweepError(f"There is no user {name!r}.")
        base.run_sql("DELETE FROM accounts WHERE name = ?", name)
        _delete_logins(base, name)


def list_users(*, labels: PathLike | None = None) -> list[str]:
    """List the accounts of the review app.

    Parameters
    ----------
    labels : path, optional
        The label base. By default ``$SKYSWEEP_LABELS``, or else the file in the user data directory.

    Returns
    -------
    list of str
        The account names, sorted.

    Examples
    --------
    >>> list_users(labels="labels.sqlite")  # doctest: +SKIP
    """
    return read_account_names(LabelBase(resolve_base_path(labels), create=False))


def read_account_names(base: LabelBase) -> list[str]:
    return [name for (name,) in base.run_sql("SELECT name FROM accounts ORDER BY name")]


def _delete_logins(base: LabelBase, name: str) -> None:
    base.run_sql("DELETE FROM logins WHERE user = ? COLLATE NOCASE", name)


@cache
def _get_dummy_hash() -> str:
    return _HASHER.hash(secrets.token_hex())


def check_password(base: LabelBase, name: str, password: str) -> str | None:
    """Return the account's stored name, or None. An unknown `name` takes as long as a wrong `password`."""
    rows = base.run_sql("SELECT name, password_hash FROM accounts WHERE name = ?", name.strip())
    user, password_hash = rows[0] if rows else (None, _get_dummy_hash())
    with suppress(VerificationError):
        return _HASHER.verify(password_hash, password) and user
    return None


def _hash_token(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


def log_in(base: LabelBase, user: str) -> str:
    """Return a new token for the user's cookie. Only its hash is stored."""
    token = secrets.token_urlsafe(32)
    with base.write_transaction():
        base.run_sql("DELETE FROM logins WHERE expires < ?", time.time())
        base.run_sql(
            "INSERT INTO logins VALUES (?, ?, ?)", _hash_token(token), user, time.time() + LOGIN_LIFETIME_SECONDS
        )
    return token


def log_out(base: LabelBase, token: str) -> None:
    base.run_sql("DELETE FROM logins WHERE token_hash = ?", _hash_token(token))


def find_token_user(base: LabelBase, token: str) -> str | None:
    rows = base.run_sql("SELECT user FROM logins WHERE token_hash = ? AND expires > ?", _hash_token(token), time.time())
    return rows[0][0] if rows else None
