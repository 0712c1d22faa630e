"""`classify`: train the forest on the client, and apply it to each patch on the workers."""

import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from dask.tokenize import tokenize

from skysweep.engine.context import SearchContext, SearchOutput
from skysweep.engine.partitioned_table import write_partition
from skysweep.engine.patches import RowPatch, plan_row_patches
from skysweep.engine.top_rows import TopRows, merge_top_rows
from skysweep.models.quantile_scaler import QuantileScaler
from skysweep.models.random_forest import RandomForest
from skysweep.registry.cost import Cost, SurveySize
from skysweep.searches.classify.detection_classifier import DetectionClassifier
from skysweep.searches.classify.settings import ClassifySettings
from skysweep.searches.classify.shares import FRACTION_COLUMNS, estimate_fractions
from skysweep.searches.classify.validation import open_labelled_runs, require_real_and_bogus
from skysweep.store.reader import Store
from skysweep.store.schema import RANK, Column, Schema, select_top_rows

_ROWS_PER_PATCH, _MIN_PATCHES_PER_WORKER = 2**16, 4
_SCORE = Column("score", "float64", "", "Real against bogus: the probability of the classes that are marked real")
_CLASS = Column("class", "str", "", "Its label, or else the likeliest class")
_LABELLED = Column("labelled", "bool", "", "Whether someone gave it that class")


@dataclass(frozen=True)
class _PatchClassifier:
    """The part of a `DetectionClassifier` that is sent to the workers."""

    features: list[str]
    scaler: QuantileScaler
    forest: RandomForest
    names: list[str]
    is_real: np.ndarray
    labelled: dict[int, int]

    @property
    def probability_columns(self) -> Schema:
        slugs = [re.sub(r"\W+", "_", name.lower(), flags=re.ASCII).strip("_") for name in self.names]
        suffixes = [f"_{index + 1}" * (not slug or slugs.count(slug) > 1) for index, slug in enumerate(slugs)]
        return tuple(
            Column(f"p_{slug}{suffix}", "float32", "", f"Probability of the class {name}")
            for slug, suffix, name in zip(slugs, suffixes, self.names, strict=True)
        )


def run_classification(context: SearchContext, settings: ClassifySettings) -> SearchOutput:
    survey, table, top = context.survey, context.survey.table(), settings.top
    runs = open_labelled_runs([survey], settings.labels, settings.labelled)
    context.protect_inputs(*(run.store for run in runs))
    require_real_and_bogus(runs)
    model = (trainer := DetectionClassifier(runs, settings.seed)).model
    assert model.forest
    classifier = _PatchClassifier(
        trainer.names, trainer.scaler, model.forest, model.names, model.is_real, model.labelled[0]
    )
    patches, combine = plan_row_patches(table.rows, _ROWS_PER_PATCH), partial(merge_top_rows, row_count=top)
    context.expect_tasks(len(patches) // _MIN_PATCHES_PER_WORKER)
    top_rows = context.map_reduce(
        "classify", _classify_patch, patches, classifier, survey, top, context.work_directory, combine=combine
    )
    schema = (*table.schema[:4], _SCORE, _CLASS, _LABELLED, *classifier.probability_columns)
    detections = context.write_partitioned_table("detections", schema, top_rows.partitions["detections"])
    candidates = detections.read_rows(top_rows.columns["row"])
    candidates[RANK.name] = np.arange(1, len(candidates["score"]) + 1)
    tables = {
        "candidates": ((RANK, _SCORE, *(column for column in schema if column is not _SCORE)), candidates),
        "shares": (FRACTION_COLUMNS, estimate_fractions(trainer, model, [0])),
    }
    pairs = zip(model.out_of_bag, model.labelled, strict=True)
    is_correct = [predicted[row] == target for predicted, targets in pairs for row, target in targets.items()]
    summary = {"detections": table.rows, "labels": len(is_correct), "right_out_of_bag": sum(is_correct)}
    summary["features_used"] = len(trainer.names)
    return SearchOutput(tables, summary, {"labelled": [str(run.store.path) for run in runs]})


def _classify_patch(patch: RowPatch, classifier: _PatchClassifier, survey: Store, top: int, directory: Path) -> TopRows:
    table, rows = survey.table(), np.arange(patch.start, patch.stop)
    scaled = classifier.scaler.fill_and_scale(table.read_matrix(classifier.features, rows))
    votes = classifier.forest.predict_probabilities(scaled)
    targets = np.array([classifier.labelled.get(row, -1) for row in rows.tolist()])
    votes[targets >= 0] = np.eye(votes.shape[1])[targets[targets >= 0]]
    columns = table.read(table.names[:4], patch.row_ranges) | {
        "score": votes[:, classifier.is_real].sum(axis=1, dtype=float).clip(0, 1),
        "class": np.array(classifier.names, "T")[votes.argmax(axis=1)],
        "labelled": targets >= 0,
    }
    columns |= {column.name: votes[:, index] for index, column in enumerate(classifier.probability_columns)}
    file = write_partition(directory / "pieces" / f"{tokenize(patch, classifier, survey)}.piece", columns)
    return TopRows(select_top_rows({"row": rows, "score": columns["score"]}, top), partitions={"detections": [file]})


def estimate_classification_cost(size: SurveySize, settings: ClassifySettings) -> Cost:
    rows = size.objects
    return Cost(rows // _ROWS_PER_PATCH + 2, 3 + 1.5e-5 * rows, 0.6e9, 80 * rows, 100 * rows)
