"""The current labels of one object, derived from its events in order."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from skysweep.labels.database import LabelEvent
from skysweep.labels.taxonomy import ARTEFACT, DEFAULT_GOAL, Taxonomy

# The kinds of event. Their keys and values are in docs/labels.md.
ANSWER, TAG, NOTE, WINDOWS, CLASS, UNDO = "answer", "tag", "note", "windows", "class", "undo"

Windows = list[list[float]]


@dataclass
class LabelRecord:
    """An object has several subjects if it was labelled under ids that were later found to be one object."""

    subjects: list[int] = field(default_factory=list)
    events: list[LabelEvent] = field(default_factory=list)

    @property
    def undone(self) -> set[str]:
        return {event.key for event in self.events if event.kind == UNDO}

    def get_active_events(self, kind: str) -> Iterator[LabelEvent]:
        undone = self.undone
        return (event for event in self.events if event.kind == kind and event.action not in undone)

    def _get_latest_values(self, kind: str, taxonomy: Taxonomy) -> dict[str, Any]:
        return {
            event.key if event.key == DEFAULT_GOAL else taxonomy.get_canonical_key(event.key): event.value
            for event in self.get_active_events(kind)
        }

    def get_tags(self, taxonomy: Taxonomy) -> list[str]:
        return [key for key, present in self._get_latest_values(TAG, taxonomy).items() if present]

    def get_answers(self, taxonomy: Taxonomy) -> dict[str, bool]:
        """Return the explicit answers, by goal."""
        return {goal: value for goal, value in self._get_latest_values(ANSWER, taxonomy).items() if value is not None}

    def infer_answer(self, goal: str, taxonomy: Taxonomy) -> bool | None:
        """Return the explicit answer to `goal`, or else the answer that the tags imply, or None."""
        if (value := self.get_answers(taxonomy).get(goal)) is not None:
            return value
        lineages = [taxonomy.get_lineage(key) for key in self.get_tags(taxonomy)]
        if goal == DEFAULT_GOAL:
            return False if any(taxonomy.get_canonical_key(ARTEFACT) in lineage for lineage in lineages) else None
        if any(goal in lineage for lineage in lineages):
            return True
        # An ancestor of the goal (transient, for supernova) and "uncertain" imply no answer.
        inconclusive = {*taxonomy.get_lineage(goal), taxonomy.get_canonical_key("uncertain")}
        return False if any(lineage[0] not in inconclusive for lineage in lineages) else None

    def get_windows(self) -> dict[str, Windows]:
        """Return each user's latest transit windows."""
        latest = {event.user: event.value for event in self.get_active_events(WINDOWS)}
        return {user: get_windows for user, get_windows in latest.items() if get_windows is not None}

    def get_class(self, classes: Taxonomy) -> str | None:
        latest = [event.value for event in self.get_active_events(CLASS)][-1:]
        return classes.get_canonical_key(latest[0]) if any(latest) else None
