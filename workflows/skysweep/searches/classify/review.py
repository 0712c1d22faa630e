"""The review app's pages for detections: the labelling grid, the classes and their fractions."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
from pydantic import Field
from starlette.responses import Response

from skysweep.core.errors import SkysweepError
from skysweep.labels.exporter import build_history
from skysweep.labels.records import CLASS, LabelRecord
from skysweep.webapp.hooks import ReviewView
from skysweep.webapp.routing import Name, RequestContext, Router, Row
from skysweep.webapp.session import ReviewSession

if TYPE_CHECKING:
    from skysweep.searches.classify.detection_classifier import DetectionClassifier

_EXAMPLE_COUNT, _PAGE_SIZE = 10, 120
_DETECTION_COLUMNS = (
    "object_id ra dec night band detector magpsf snr drb rb reliability difference_snr difference_width"
)
Rows = Annotated[list[Row], Field(max_length=10_000)]

router = Router()


def get_classifier(session: ReviewSession, sessions: list[ReviewSession]) -> tuple["DetectionClassifier", int]:
    """Return the classifier, which all sessions of cutouts share, and the index of this `session`'s pipeline run."""
    from skysweep.searches.classify.detection_classifier import DetectionClassifier
    from skysweep.searches.classify.pipeline_runs import PipelineRun

    by_survey = {other.object_index.store.header["id"]: other for other in sessions if other.view is session.view}
    first = next(iter(by_survey.values()))
    runs = (PipelineRun(other.store, other.label_index.base, other.label_index) for other in by_survey.values())
    classifier = first.get_or_compute("classifier", lambda: DetectionClassifier(list(runs), first.seed))
    return classifier, list(by_survey).index(session.object_index.store.header["id"])


@router.add_route("GET", "stamp")
def render_stamp(context: RequestContext, row: Row, plane: Literal["science", "reference", "difference"]) -> Response:
    from skysweep.features.cutout_images import CutoutRenderer

    session = context.session
    renderer = session.get_or_compute("renderer", lambda: CutoutRenderer(session.object_index.store))
    # The URL includes the store's id, so the image is immutable.
    headers = {"Cache-Control": "private, max-age=86400"}
    return Response(renderer.render_png(session.validate_row(row), plane), headers=headers, media_type="image/png")


@router.add_route("GET", "detection")
def describe_detection(context: RequestContext, row: Row) -> dict[str, Any]:
    table = context.session.object_index.table
    names = [name for name in ("candid", *_DETECTION_COLUMNS.split()) if name in table.names]
    cells = table.read_rows(np.array([context.session.validate_row(row)]), names)
    facts = {name: values.tolist()[0] for name, values in cells.items()}
    with context.session.label_index.read_transaction() as label_index:
        history = build_history(label_index.records.get(row, LabelRecord()), label_index)[::-1]
    return {"row": row, "id": str(facts.pop("candid", "")), "facts": facts, "history": history}


@router.add_route("GET", "classes")
def list_classes(context: RequestContext) -> dict[str, Any]:
    from skysweep.searches.classify.pipeline_runs import count_audited

    classifier, run_index = get_classifier(context.session, context.sessions)
    with context.session.label_index.read_transaction() as label_index:
        row_classes, terms = label_index.get_classes(), label_index.classes.terms
        keys = list(row_classes.values())
        class_list = [
            {"name": terms[key].name, "real": terms[key].real, "labels": keys.count(key)}
            for key, _ in label_index.classes.iterate_terms()
        ]
    if classifier.model.version != label_index.version:
        classifier.schedule_training()
    audit_count = count_audited(classifier.get_slot_targets(dict.fromkeys(row_classes, 0), run_index))
    return {"classes": class_list, "labels": len(row_classes), "audited": audit_count}


@router.add_route("POST", "grid")
def suggest_grid(context: RequestContext, skipped: Rows) -> list[dict[str, Any]]:
    """Return the next grid, without other users' reserved rows. Audit rows cannot be skipped, to avoid bias."""
    from skysweep.searches.classify.grid import select_next_grid

    session, (classifier, run_index) = context.session, get_classifier(context.session, context.sessions)
    with session.learner_lock:
        reserved = session.get_rows_reserved_by_others(context.user)
        cells = select_next_grid(classifier, run_index, reserved, skipped) or select_next_grid(classifier, run_index)
        session.reserve_rows(context.user, [cell.row for cell in cells])
    return list(map(asdict, cells))


@router.add_route("POST", "assign")
def assign_classes(
    context: RequestContext,
    rows: Annotated[Rows, Field(min_length=1)],
    names: list[Name | None],
    real: bool | None = None,
) -> dict[str, Any]:
    """Assign `names` to `rows` as one undoable action. An unknown name creates a class."""
    get_classifier(context.session, context.sessions)
    if len(names) != len(rows):
        raise SkysweepError(f"names and rows must have the same length, got {len(names)} and {len(rows)}.")
    with context.session.label_index.write_transaction() as label_index:
        keys = {
            name: None if name is None else label_index.get_or_create_class(context.user, name, real)
            for name in dict.fromkeys(names)
        }
        pairs = zip(map(context.session.validate_row, rows), names, strict=True)
        label_index.record_statements(context.user, [(row, CLASS, "", keys[name]) for row, name in pairs])
    return list_classes(context)


@router.add_route("POST", "edit_class")
def edit_class(context: RequestContext, old: Name, name: Name, real: bool, merge_into: Name = "") -> None:
    with context.session.label_index.write_transaction() as label_index:
        terms = label_index.classes
        merge_target = terms.require_key(merge_into) if merge_into else None
        term = terms.edit_term(terms.require_key(old), name=name, real=real, merged_into=merge_target)
        label_index.define_term(context.user, terms, term)


def _find_members(context: RequestContext, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows labelled `name`, newest first, and the rows predicted to be `name`, most confident first."""
    classifier, run_index = get_classifier(context.session, context.sessions)
    model = classifier.refresh_model()
    with context.session.label_index.read_transaction() as label_index:
        key, row_classes = label_index.classes.require_key(name), label_index.get_classes()
    labelled = np.array([row for row, row_key in reversed(row_classes.items()) if row_key == key], int)
    if key not in model.keys:
        return labelled, labelled[:0]
    votes, rows = classifier.get_votes(model, run_index), classifier.runs[run_index].rows
    class_index = model.keys.index(key)
    indices = np.flatnonzero((votes.argmax(axis=1) == class_index) & ~np.isin(rows, list(row_classes)))
    return labelled, rows[indices[np.argsort(-votes[indices, class_index], kind="stable")]]


@router.add_route("GET", "members")
def list_members(
    context: RequestContext,
    name: Name,
    which: Literal["most_confident", "least_confident", "labelled"],
    offset: Row = 0,
) -> dict[str, Any]:
    labelled, predicted = _find_members(context, name)
    rows = {"labelled": labelled, "most_confident": predicted, "least_confident": predicted[::-1]}[which]
    return {"total": len(rows), "rows": rows[offset : offset + _PAGE_SIZE], "page": _PAGE_SIZE}


@router.add_route("GET", "summary")
def summarise_classes(context: RequestContext) -> list[dict[str, Any]]:
    """Return each class with example rows: evenly spaced predicted members, padded with labelled ones."""
    class_list = list_classes(context)["classes"]
    for item in class_list:
        labelled, predicted = _find_members(context, item["name"])
        steps = np.unique(np.linspace(0, len(predicted), _EXAMPLE_COUNT, endpoint=False).astype(int))[: len(predicted)]
        item |= {"predicted": len(predicted), "examples": np.r_[predicted[steps], labelled][:_EXAMPLE_COUNT]}
    return class_list


@router.add_route("GET", "shares")
def get_class_fractions(context: RequestContext, by: Literal["", "night", "detector", "band"] = "") -> list[Any]:
    """Return the class fractions of every pipeline run, each compared with the first run."""
    from skysweep.searches.classify.shares import estimate_fractions

    classifier, _ = get_classifier(context.session, context.sessions)
    model, run_indices = classifier.refresh_model(), list(range(len(classifier.runs)))
    return estimate_fractions(classifier, model, run_indices, by).to_dict("records") if model.keys else []


CLASS_REVIEW = ReviewView(
    survey_kinds=("cutouts",),
    warm_up=get_classifier,
    router=router,
    package=__package__,
    has_review_page=False,
    pages={"grid": "Label", "classes": "Classes", "shares": "Shares"},
    page_markup="pages.html",
    stylesheet="style.css",
    commands={},
)
