"""A snapshot of a label base, for validation that must not write to its file."""

import sqlite3
from contextlib import closing
from pathlib import Path

from skysweep.labels.database import LabelBase, LabelEvent
from skysweep.labels.records import CLASS, UNDO


class LabelSnapshot(LabelBase):
    """An in-memory copy. Opening the file itself can write to it: the schema, and the standard tags."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, create=False)

    def _open_connection(self) -> sqlite3.Connection:
        copy = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
        with closing(super()._open_connection()) as source:
            source.backup(copy)
        return copy


def read_class_events(path: Path) -> list[LabelEvent]:
    """Return the events that assign a class to a detection, or undo that. Plans fingerprint these."""
    with closing(LabelSnapshot(path)) as snapshot:
        events = snapshot.read_events_after(0)
    class_actions = {event.action for event in events if event.kind == CLASS}
    return [event for event in events if event.kind == CLASS or (event.kind == UNDO and event.key in class_actions)]
