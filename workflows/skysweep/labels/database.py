"""The label base's file: SQLite, with an append-only log of events."""

import getpass
import json
import os
import sqlite3
import threading
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from platformdirs import user_data_path

from skysweep.core.errors import SkysweepError
from skysweep.core.filesystem import PathLike, is_url, resolve_path

FORMAT_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"SkyS")
_LOCK_TIMEOUT_SECONDS = 30
_SCHEMA = (
    """CREATE TABLE subjects (subject INTEGER PRIMARY KEY, kind TEXT NOT NULL, name TEXT NOT NULL, survey TEXT NOT NULL,
    ra REAL, dec REAL, pmra REAL, pmdec REAL)""",
    """CREATE TABLE events (number INTEGER PRIMARY KEY, action TEXT NOT NULL, time TEXT NOT NULL, user TEXT NOT NULL,
    subject INTEGER REFERENCES subjects, kind TEXT NOT NULL, key TEXT NOT NULL, value TEXT NOT NULL)""",
    "CREATE TABLE accounts (name TEXT PRIMARY KEY COLLATE NOCASE, password_hash TEXT NOT NULL)",
    "CREATE TABLE logins (token_hash TEXT PRIMARY KEY, user TEXT NOT NULL, expires REAL NOT NULL)",
    *(
        f"CREATE TRIGGER no_{change} BEFORE {change} ON events BEGIN SELECT RAISE(ABORT, 'events are final'); END"
        for change in ("update", "delete")
    ),
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)


class LabelChange(NamedTuple):
    subject: int | None
    kind: str
    key: str
    value: Any


class LabelEvent(NamedTuple):
    number: int
    action: str  # shared by the events that are recorded, and undone, together
    time: str
    user: str
    subject: int | None
    kind: str
    key: str
    value: Any


def resolve_base_path(path: PathLike | None) -> Path:
    path = path or os.environ.get("SKYSWEEP_LABELS") or user_data_path("skysweep") / "labels.sqlite"
    if is_url(path):
        raise SkysweepError("A label base is a file on a disk, not at a URL.")
    return resolve_path(path)


def get_current_user() -> str:
    """Return the login name, or the uid if it has no name, as in some containers."""
    with suppress(KeyError, OSError):
        return getpass.getuser()
    return f"user {os.getuid()}"


class LabelBase:
    """A connection, to an in-memory database if `path` is None. Threads may share it, and processes its file."""

    def __init__(self, path: Path | None, create: bool = True) -> None:
        self.path, self.lock = path, threading.RLock()
        if path and not path.exists():
            if not create:
                raise SkysweepError(
                    f"There are no labels at {path}. Make some with `skysweep review`, or name --labels."
                )
            path.parent.mkdir(parents=True, exist_ok=True)
            # Owner-only, since it holds password hashes.
            path.touch(0o600)
        with self._translate_errors():
            self._db = self._open_connection()
        # The default journal mode, since WAL fails on NFS. EXTRA makes a commit survive a power cut.
        self.run_sql("PRAGMA synchronous = EXTRA")
        if self._is_empty():
            with self.write_transaction():
                for statement in _SCHEMA if self._is_empty() else ():
                    self.run_sql(statement)
        if self.run_sql("PRAGMA application_id") != [(_APPLICATION_ID,)]:
            raise SkysweepError(f"{path} is another program's database, not a label base.")
        if (version := self.run_sql("PRAGMA user_version")[0][0]) > FORMAT_VERSION:
            raise SkysweepError(f"{path} has label format {version}, which is newer than this skysweep. Upgrade it.")

    def _open_connection(self) -> sqlite3.Connection:
        return sqlite3.connect(
            self.path or ":memory:", _LOCK_TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False
        )

    def _is_empty(self) -> bool:
        return not self.run_sql("SELECT 1 FROM sqlite_master LIMIT 1")

    def close(self) -> None:
        self._db.close()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            with self.lock:
                yield
        except sqlite3.DatabaseError as error:
            raise SkysweepError(f"The label base {self.path} cannot be used: {error}.") from error

    def run_sql(self, statement: str, *values: Any) -> list[Any]:
        with self._translate_errors():
            return self._db.execute(statement, values).fetchall()

    @contextmanager
    def write_transaction(self) -> Iterator[None]:
        """Commit the block atomically and durably, holding the database's write lock."""
        with self._translate_errors(), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield

    def add_subject(self, kind: str, name: str, survey: str, *coordinates: float) -> int:
        """Return the new subject's key. `coordinates` are RA and Dec, followed by a stream's proper motion."""
        values = (kind, name, survey, *coordinates, *[None] * (4 - len(coordinates)))
        with self._translate_errors():
            return self._db.execute("INSERT INTO subjects VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", values).lastrowid or 0

    def append_events(self, user: str, changes: Iterable[LabelChange], time: str | None = None) -> str:
        """Append `changes` as one action and return its id. Call it within `write_transaction`."""
        action, time = uuid.uuid4().hex, time or datetime.now(UTC).isoformat(timespec="seconds")
        rows = [(action, time, user, *change[:3], json.dumps(change.value)) for change in changes]
        with self._translate_errors():
            self._db.executemany("INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", rows)
        return action

    def read_events_after(self, number: int) -> list[LabelEvent]:
        rows = self.run_sql("SELECT * FROM events WHERE number > ? ORDER BY number", number)
        return [LabelEvent(*row[:-1], json.loads(row[-1])) for row in rows]  # type: ignore[call-arg]
