"""Endpoints for one object's answers, tags and notes, and for the active learner's next suggestion."""

from typing import Annotated, Any

import numpy as np
from pydantic import Field, StrictBool

from skysweep.core.errors import SkysweepError
from skysweep.labels.exporter import build_history
from skysweep.labels.label_index import MAX_NOTE_CHARACTERS
from skysweep.labels.records import ANSWER, NOTE, TAG, LabelRecord
from skysweep.labels.taxonomy import DEFAULT_GOAL
from skysweep.webapp.routing import Name, RequestContext, Router, Row

router = Router()


@router.add_route("GET", "labels")
def get_labels(context: RequestContext, row: Row, goal: Name = DEFAULT_GOAL) -> dict[str, Any]:
    with context.session.label_index.read_transaction() as label_index:
        record, tree = label_index.records.get(row, LabelRecord()), label_index.tags
        answers, notes = label_index.get_answers(key := label_index.resolve_goal(goal)), record.get_active_events(NOTE)
        return {
            "row": row,
            "answer": answers.get(row),
            "implied": key not in record.get_answers(tree),
            "tags": [tree.terms[tag_key].name for tag_key in record.get_tags(tree)],
            "notes": [{"user": note.user, "time": note.time, "text": note.value} for note in notes],
            "history": build_history(record, label_index)[::-1],
            "answered": len(answers),
            "positives": sum(answers.values()),
        }


@router.add_route("GET", "positives")
def list_positives(context: RequestContext, goal: Name = DEFAULT_GOAL) -> list[int]:
    label_index = context.session.label_index
    return [row for row, is_positive in label_index.get_answers(label_index.resolve_goal(goal)).items() if is_positive]


@router.add_route("POST", "answer")
def set_answer(
    context: RequestContext, row: Row, answer: StrictBool | None, goal: Name = DEFAULT_GOAL
) -> dict[str, Any]:
    with context.session.label_index.write_transaction() as label_index:
        key = label_index.resolve_goal(goal)
        label_index.record_statements(context.user, [(context.session.validate_row(row), ANSWER, key, answer)])
    return get_labels(context, row, goal)


@router.add_route("POST", "tag")
def set_tag(
    context: RequestContext, row: Row, name: Name, present: StrictBool, goal: Name = DEFAULT_GOAL
) -> dict[str, Any]:
    """Add or remove a tag. An unknown `name`, which may be ``parent/name``, is added to the taxonomy."""
    with context.session.label_index.write_transaction() as label_index:
        key = label_index.get_or_create_tag(context.user, name) if present else label_index.tags.require_key(name)
        label_index.record_statements(context.user, [(context.session.validate_row(row), TAG, key, present)])
    return get_labels(context, row, goal)


@router.add_route("POST", "note")
def add_note(context: RequestContext, row: Row, text: str, goal: Name = DEFAULT_GOAL) -> dict[str, Any]:
    if not 0 < len(text.strip()) <= MAX_NOTE_CHARACTERS:
        raise SkysweepError(f"A note must have 1 to {MAX_NOTE_CHARACTERS:,} characters, got {len(text.strip()):,}.")
    with context.session.label_index.write_transaction() as label_index:
        label_index.record_statements(context.user, [(context.session.validate_row(row), NOTE, "", text.strip())])
    return get_labels(context, row, goal)


@router.add_route("POST", "undo")
def undo_change(context: RequestContext) -> list[int]:
    return context.session.label_index.undo_action(context.user)


@router.add_route("POST", "suggest")
def suggest_object(
    context: RequestContext,
    skipped: Annotated[list[Row], Field(max_length=100_000)],
    goal: Name = DEFAULT_GOAL,
    method: Name = "default",
) -> int | None:
    """Return the next row to review. Rows reserved by other users are excluded, unless no others remain."""
    session = context.session
    if not session.table.rows:
        return None
    key = session.label_index.resolve_goal(goal)
    with session.learner_lock:
        answers = session.label_index.get_answers(key)
        excluded = [*skipped, *session.get_rows_reserved_by_others(context.user)]
        # Without answers the stored ranking is used, which avoids waiting for the features to load.
        use_rank_order = not answers and "rank" in session.table.names and method == "default"
        best = session.rows[~np.isin(session.rows, excluded)][:1].tolist() if use_rank_order else []
        if not best:
            learner = session.get_learner(method, key)
            best = learner.suggest_rows(answers, excluded) or learner.suggest_rows(answers, skipped)
        session.reserve_rows(context.user, best)
    return best[0] if best else None
