"""Endpoints for the store's description, the list, the sky map and the search box."""

import re
from contextlib import suppress
from itertools import product
from typing import Any

import numpy as np

from skysweep.core.errors import SkysweepError
from skysweep.labels.exporter import get_tags_with_ancestors
from skysweep.labels.object_index import DetectedObjectIndex
from skysweep.labels.taxonomy import DEFAULT_GOAL
from skysweep.webapp.routing import Name, RequestContext, Router, Row
from skysweep.webapp.session import ReviewSession

LEARNED_SCORE = "learned score"
_PAGE_SIZE, _MAX_MAP_POINTS, _MAX_MATCHES = 100, 30_000, 10

router = Router()


@router.add_route("GET", "about")
def describe_store(context: RequestContext) -> dict[str, Any]:
    session, view, path = context.session, context.session.view, str(context.session.store.path)
    pages = [("review", "Review", "./review.js")] if view.has_review_page else []
    pages += [(name, title, view.get_url(f"{name}.js")) for name, title in view.pages.items()]
    pages += [("knowledge", "Knowledge base", "./knowledge.js")]
    return {
        "kind": session.store.kind,
        "object_kind": session.object_index.kind,
        "path": path,
        "labels": str(session.label_index.base.path),
        "rows": session.table.rows,
        "notice": session.notice,
        "has_curves": session.curves is not None,
        "sortable": [*session.table.names, LEARNED_SCORE],
        "pages": [{"name": name, "title": title, "script": script} for name, title, script in pages],
        "view_script": view.get_url(view.view_script) if view.view_script else "./curve.js",
        "commands": {title: [word.format(store=path) for word in words] for title, words in view.commands.items()},
        "exports": {filename: export.title for filename, export in session.exports.items()},
    }


@router.add_route("GET", "entries")
def list_entries(
    context: RequestContext,
    sort: Name = "",
    descending: bool = False,
    only: Name = "",
    tag: Name = "",
    goal: Name = DEFAULT_GOAL,
    method: Name = "default",
    after: Row | None = None,
    before: Row | None = None,
    around: Row | None = None,
) -> dict[str, Any]:
    """Return the first page, or the one `after`, `before` or `around` an entry. `only` is "open", "yes" or "no"."""
    session, goal = context.session, context.session.label_index.resolve_goal(goal)
    answers, columns = session.label_index.get_answers(goal), ["rank", session.id_name, *session.view.list_columns]
    names = [name for name in dict.fromkeys(columns) if name in session.table.names]
    if sort == LEARNED_SCORE:
        learned = _compute_learned_scores(session, method, goal, answers)
        order = _sort_entries(learned, descending)
    elif sort in session.table.names:
        names += [sort] * (sort not in names)
        order = session.get_or_compute(
            ("order", sort, descending), lambda: _sort_entries(session.table.read([sort])[sort], descending)
        )
    else:
        order = np.arange(session.table.rows)
    filter_mask = np.ones(session.table.rows, bool)
    if only:
        matching_rows = [row for row, answer in answers.items() if only in ("open", "yes" if answer else "no")]
        filter_mask &= np.isin(session.rows, matching_rows, invert=only == "open")
    if tag:
        key = session.label_index.resolve_goal(tag)
        tagged = [row for row, keys in get_tags_with_ancestors(session.label_index).items() if key in keys]
        filter_mask &= np.isin(session.rows, tagged)
    # The cursor entry may no longer pass the filter, so it is located in the unfiltered order.
    entry = next((value for value in (after, before, around) if value is not None), None)
    anchor_index = 0 if entry is None or not len(order) else (order == entry).argmax() + (after is not None)
    filtered, start = order[filter_mask[order]], int(filter_mask[order[:anchor_index]].sum())
    start, stop = (start - _PAGE_SIZE, start) if before is not None else (start, start + _PAGE_SIZE)
    start, stop = (max(0, edge - _PAGE_SIZE // 2 * (around is not None)) for edge in (start, stop))
    page = filtered[start:stop]
    cells = session.table.decode_categories(session.table.read_rows(page, names))
    cells[session.id_name] = cells[session.id_name].astype("T")
    cells |= {LEARNED_SCORE: learned[page]} if sort == LEARNED_SCORE else {}
    rows = session.rows[page].tolist()
    content = {"entries": page, "rows": rows, "cells": cells, "answers": list(map(answers.get, rows))}
    return content | {"total": filter_mask.sum(), "earlier": start > 0, "more": stop < len(filtered)}


def _sort_entries(values: np.ndarray, descending: bool) -> np.ndarray:
    """Return the indices that sort `values`, with missing values last in either direction."""
    import pandas as pd

    column = pd.Series(values.astype(object) if values.dtype.kind == "T" else values).replace("", None)
    return column.sort_values(ascending=not descending, kind="stable").index.to_numpy(np.int32)


def _compute_learned_scores(session: ReviewSession, method: str, goal: str, answers: dict[int, bool]) -> np.ndarray:
    pool = session.get_object_pool()
    pool_scores = np.full(len(pool.rows) + 1, np.nan)
    with session.learner_lock:
        pool_scores[pool.ranked_slots] = session.get_learner(method, goal).score_candidates(answers)
    return pool_scores[pool.find_slots(session.rows)]


@router.add_route("GET", "sky")
def get_sky_map(context: RequestContext) -> dict[str, Any]:
    """Return the positions of a result's top entries, or of an evenly spaced sample of a survey, and any tracks."""
    session, count = context.session, context.session.table.rows
    step = 1 if "rank" in session.table.names else 1 + count // _MAX_MAP_POINTS
    sample = np.arange(0, count, step)[:_MAX_MAP_POINTS]
    positions = session.table.read_rows(sample, ["ra", "dec"])
    has_position = np.isfinite(positions["ra"])
    points = {name: values[has_position].round(5) for name, values in positions.items()}
    tracks = session.view.get_tracks(session.store) if session.view.get_tracks else None
    return {**points, "entry": sample[has_position], "row": session.rows[sample[has_position]], "tracks": tracks}


@router.add_route("GET", "search")
def search_objects(context: RequestContext, text: Name) -> list[dict[str, Any]]:
    """Search the whole survey for `text`: an id, or a position in decimal degrees or sexagesimal notation."""
    object_index = context.session.object_index
    object_id = re.sub(r"(?i)^(tic|kic|epic|gaia e?dr\d)[\s_]*", "", text.strip())
    others = [DetectedObjectIndex(object_index.store)] if object_index.kind == "detection" else []
    for index, name in product([object_index, *others], dict.fromkeys([text, object_id])):
        with suppress(SkysweepError):
            return summarise_objects(context.session, index.require_rows([name]))
    if not (position := _parse_position(text)):
        raise SkysweepError(
            f"No object has the id {text!r}, and it is not a position such as 150.1 +2.2 or 10:00:24 +02:12."
        )
    for degrees in context.session.view.search_radii:
        rows, separations = object_index.find_in_cone(*position, degrees)
        if len(rows):
            return summarise_objects(context.session, rows[:_MAX_MATCHES], arcseconds=3600 * separations[:_MAX_MATCHES])
    raise SkysweepError(f"There is no object within {degrees:g}° of that position.")


def _parse_position(text: str) -> tuple[float, float] | None:
    from astropy.coordinates import SkyCoord

    text = re.sub(r"[,;]\s+|;|,(?=[+-]|\d+\.\d)", " ", text.replace("\N{MINUS SIGN}", "-")).replace(",", ".").strip()
    in_degrees = re.fullmatch(r"\+?[\d.]+\s*[ +-]\s*[+-]?[\d.]+", text)
    try:
        position = SkyCoord(text, unit=("deg" if in_degrees else "hourangle", "deg"))
    except (ValueError, TypeError):
        return None
    return position.ra.deg, position.dec.deg


def summarise_objects(session: ReviewSession, rows: np.ndarray, **columns: np.ndarray) -> list[dict[str, Any]]:
    """Return the id, the tags and the values in `columns` of each of `rows`, for links to the objects."""
    ids, summaries = session.object_index.read_ids(rows).tolist(), []
    with session.label_index.read_transaction() as label_index:
        for index, row in enumerate(rows.tolist()):
            keys = label_index.records[row].get_tags(label_index.tags) if row in label_index.records else []
            summary = {"row": row, "id": str(ids[index]), "tags": [label_index.tags.terms[key].name for key in keys]}
            summaries.append(summary | {name: values[index] for name, values in columns.items()})
    return summaries
