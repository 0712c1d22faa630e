"""Selecting the next detections to label."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from skysweep.models.gaussian_process import compute_distances
from skysweep.searches.classify.detection_classifier import DetectionClassifier
from skysweep.store.schema import split_batches

GRID_SIZE = 24
# One cell in this many is from the audit.
AUDIT_INTERVAL = 4
_CANDIDATES, _FINALISTS, _LABELS_COMPARED = 12_000, 600, 1000
# Lets a confident prediction be selected if it is far from every labelled detection.
_MIN_UNCERTAINTY = 0.1


@dataclass(frozen=True)
class GridCell:
    row: int
    is_audit: bool
    guess: str  # the predicted class; empty in an audit cell, so as not to bias the user


def select_next_grid(
    classifier: DetectionClassifier,
    run_index: int,
    taken: Collection[int] = (),
    skipped: Collection[int] = (),
    size: int = GRID_SIZE,
) -> list[GridCell]:
    """Return the cells, most informative first. It uses the current model, and does not wait for a retraining."""
    run, model, scaled = classifier.runs[run_index], classifier.model, classifier.scaled[run_index]
    labelled = [np.array(list(other.label_index.get_classes()), int) for other in classifier.runs]
    excluded = run.find_slots(np.r_[labelled[run_index], list(taken)].astype(int))
    available = np.ones(len(scaled), bool)
    available[excluded[excluded >= 0]] = False
    slots, rng = np.flatnonzero(available), np.random.default_rng(len(excluded))
    audit, slots = slots[: size // AUDIT_INTERVAL], slots[size // AUDIT_INTERVAL :]
    slots = slots[~np.isin(run.rows[slots], list(skipped))]
    slots = rng.choice(slots, min(len(slots), _CANDIDATES), replace=False)
    support = np.concatenate(
        [classifier.read_scaled(other_index, rows[-_LABELS_COMPARED:]) for other_index, rows in enumerate(labelled)]
    )
    votes = model.predict_probabilities(scaled[slots])
    selected = _select_informative(scaled[slots], np.vstack([support, scaled[audit]]), votes, size - len(audit))
    cells = [
        GridCell(int(run.rows[slots[index]]), False, model.names[votes[index].argmax()] if model.forest else "")
        for index in selected
    ]
    for position, slot in enumerate(audit, start=1):
        cells.insert(position * AUDIT_INTERVAL - 1, GridCell(int(run.rows[slot]), True, ""))
    return cells


def _select_informative(scaled: np.ndarray, support: np.ndarray, votes: np.ndarray, count: int) -> list[int]:
    """Greedily select `count` rows by margin uncertainty times the distance from `support` and from each other."""
    if not len(scaled):
        return []
    ordered = np.sort(np.c_[np.zeros(len(votes)), votes], axis=1)
    uncertainty = _MIN_UNCERTAINTY + 1 - (ordered[:, -1] - ordered[:, -2])
    distance = np.concatenate(
        [compute_distances(batch, support).min(axis=1, initial=1e3) for batch in split_batches(scaled, 4096)]
    )
    finalists = np.argsort(-uncertainty * distance)[:_FINALISTS]
    uncertainty, distance, selected = uncertainty[finalists], distance[finalists], []
    pairwise = compute_distances(scaled[finalists], scaled[finalists])
    for _ in range(min(count, len(finalists))):
        selected.append(int((uncertainty * (distance + 1e-6)).argmax()))
        distance, uncertainty[selected[-1]] = np.minimum(distance, pairwise[selected[-1]]), 0
    return finalists[selected].tolist()
