"""The labels of a label base, resolved to the rows of one store."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd

from skysweep.core.errors import SkysweepError
from skysweep.labels.database import LabelBase, LabelChange, LabelEvent
from skysweep.labels.object_index import ObjectIndex
from skysweep.labels.records import ANSWER, CLASS, TAG, UNDO, LabelRecord
from skysweep.labels.taxonomy import DEFAULT_GOAL, Taxonomy, define_standard_tags

MAX_NOTE_CHARACTERS = 10_000
SUBJECT_COLUMNS = ["kind", "name", "survey", "ra", "dec", "pmra", "pmdec"]

# An object's row, and the kind, key and value of a label event.
Statement = tuple[int, str, str, Any]


def read_subjects_after(base: LabelBase, subject: int) -> pd.DataFrame:
    rows = base.run_sql("SELECT * FROM subjects WHERE subject > ?", subject)
    table = pd.DataFrame(rows, columns=["subject", *SUBJECT_COLUMNS]).set_index("subject")
    return table.astype(dict.fromkeys(SUBJECT_COLUMNS[3:], float))


class LabelIndex:
    """Label records by row of `object_index`. If that is None, each subject is a separate row.

    Each transaction first applies the events that any process has added to the base.
    """

    def __init__(self, base: LabelBase, object_index: ObjectIndex | None) -> None:
        self.base, self.object_index = base, object_index
        self._reset_state()
        with self.read_transaction():
            is_new = not self.tags.terms
        with self.write_transaction() if is_new else self.read_transaction():
            if not self.tags.terms:
                base.append_events("skysweep", define_standard_tags(self.tags))

    def _reset_state(self) -> None:
        self.tags, self.classes = Taxonomy("tag"), Taxonomy("class")
        self.records: dict[int, LabelRecord] = {}
        self.definitions: list[LabelEvent] = []
        self.version = 0  # the number of the last event
        self._rows: dict[int, int] = {}  # by subject; -1 if it is not in this store
        self._last_subject = 0
        self._has_uncommitted_state = False  # whether a rollback invalidates the in-memory state
        self._actions: dict[str, dict[str, set[int]]] = {}  # the rows of each undoable action, by user
        self._changed_rows: list[int] = []
        self._views: dict[str, tuple[int, dict[int, Any]]] = {}

    @contextmanager
    def read_transaction(self) -> Iterator["LabelIndex"]:
        with self.base.lock:
            self._apply_new_events()
            yield self

    @contextmanager
    def write_transaction(self) -> Iterator["LabelIndex"]:
        """Commit the block's changes atomically. After an error, the in-memory state is rebuilt from the base."""
        with self.base.lock:
            self._apply_new_events()
            self._has_uncommitted_state = False
            try:
                with self.base.write_transaction():
                    self._apply_new_events()
                    yield self
            except BaseException:
                if self._has_uncommitted_state:
                    self._reset_state()
                raise
            self._apply_new_events()

    def _apply_new_events(self) -> None:
        # Read events before subjects, so that each event's subject exists.
        events = self.base.read_events_after(self.version)
        if any(event.subject and event.subject not in self._rows for event in events):
            self._locate_new_subjects()
        for event in events:
            if event.subject is None:
                (self.tags if event.kind == self.tags.kind else self.classes).apply_definition(event.key, event.value)
                self.definitions.append(event)
                self._views.clear()
            elif (row := self._rows[event.subject]) >= 0:
                self._apply_event(event, row)
            self.version = event.number

    def _locate_new_subjects(self) -> None:
        new = read_subjects_after(self.base, self._last_subject)
        self._last_subject = int(new.index.max())
        new = new[[subject not in self._rows for subject in new.index]]
        rows = new.index.to_numpy().copy()
        if self.object_index:
            same_kind = (new["kind"] == self.object_index.kind).to_numpy()
            rows[~same_kind], rows[same_kind] = -1, self.object_index.locate_subjects(new[same_kind])
        self._rows.update(zip(new.index.tolist(), rows.tolist(), strict=True))

    def _apply_event(self, event: LabelEvent, row: int) -> None:
        record, actions = self.records.setdefault(row, LabelRecord()), self._actions.setdefault(event.user, {})
        if event.subject and event.subject not in record.subjects:
            record.subjects.append(event.subject)
        record.events.append(event)
        self._changed_rows.append(row)
        if event.kind == UNDO:
            actions.pop(event.key, None)
        else:
            actions.setdefault(event.action, set()).add(row)

    def get_view(self, name: str, derive: Callable[[LabelRecord], Any]) -> dict[int, Any]:
        """Return the values of `derive` other than None, by row in order of last change. Updated incrementally."""
        with self.read_transaction():
            applied_count, values = self._views.get(name, (0, {}))
            for row in self._changed_rows[applied_count:]:
                values.pop(row, None)
                if (value := derive(self.records[row])) is not None:
                    values[row] = value
            self._views[name] = len(self._changed_rows), values
            return dict(values)

    def resolve_goal(self, name: str) -> str:
        """Return the id of the tag `name`, or `DEFAULT_GOAL`."""
        with self.read_transaction():
            return DEFAULT_GOAL if name.strip().lower() == DEFAULT_GOAL else self.tags.require_key(name)

    def get_answers(self, goal_key: str) -> dict[int, bool]:
        return self.get_view(
            f"answers {goal_key}",
            lambda record: record.infer_answer(
                goal_key if goal_key == DEFAULT_GOAL else self.tags.get_canonical_key(goal_key), self.tags
            ),
        )

    def define_term(self, user: str, taxonomy: Taxonomy, change: LabelChange) -> str:
        """Record and apply a definition, within `write_transaction`, and return the term's id."""
        self.base.append_events(user, [change])
        taxonomy.apply_definition(change.key, change.value)
        self._has_uncommitted_state = True
        return change.key

    def get_or_create_tag(self, user: str, path: str) -> str:
        """Return the id of a tag such as "ghost" or "artefact/ghost". Call it within `write_transaction`."""
        names, key = [name for name in path.split("/") if name.strip()] or [""], None
        for name in names[-1:] if self.tags.find_key(names[-1]) else names:
            key = self.tags.find_key(name) or self.define_term(user, self.tags, self.tags.create_term(name, key))
        return key or ""

    def get_or_create_class(self, user: str, name: str, real: bool | None = None) -> str:
        """Return a class's id, within `write_transaction`. `real` defaults to whether `name` is "real"."""
        real = name.strip().lower() == "real" if real is None else real
        return self.classes.find_key(name) or self.define_term(
            user, self.classes, self.classes.create_term(name, real=real)
        )

    def get_classes(self) -> dict[int, str]:
        return self.get_view(CLASS, lambda record: record.get_class(self.classes))

    def record_statements(self, user: str, statements: Iterable[Statement]) -> str:
        """Record `statements` as one action, within `write_transaction`, and return the action's id."""
        statements = list(statements)
        subjects = self._get_or_add_subjects(list(dict.fromkeys(row for row, *_ in statements)))
        # A tag or an answer must change for each of an object's subjects, or an export would still show the old one.
        changes = [
            LabelChange(subject, kind, key, value)
            for row, kind, key, value in statements
            for subject in subjects[row][: None if kind in (TAG, ANSWER) else 1]
        ]
        return self.base.append_events(user, changes)

    def _get_or_add_subjects(self, rows: list[int]) -> dict[int, list[int]]:
        assert self.object_index
        subjects = {}
        described = self.object_index.describe_rows(np.array(rows, int)).itertuples(index=False, name=None)
        for row, (name, survey, *coordinates) in zip(rows, described, strict=True):
            if row in self.records:
                subjects[row] = self.records[row].subjects
                # Add the position of a subject that was imported by id alone, so that it matches in other surveys.
                update = "UPDATE subjects SET ra = ?, dec = ? WHERE subject = ? AND ra IS NULL"
                self.base.run_sql(update, *coordinates[:2], subjects[row][0])
            else:
                subjects[row] = [self.base.add_subject(self.object_index.kind, name, survey, *coordinates)]
                self._rows[subjects[row][0]], self._has_uncommitted_state = row, True
        return subjects

    def undo_action(self, user: str, action: str | None = None) -> list[int]:
        """Revert `action`, by default the user's last on these objects, and return the rows that it changed."""
        with self.write_transaction():
            actions = self._actions.get(user, {})
            if (action := action or next(reversed(actions), None)) not in actions:
                raise SkysweepError("There is nothing to undo.")
            rows = sorted(actions[action])
            subjects = {event.subject for row in rows for event in self.records[row].events if event.action == action}
            self.base.append_events(user, [LabelChange(subject, UNDO, action, None) for subject in subjects])
        return rows
