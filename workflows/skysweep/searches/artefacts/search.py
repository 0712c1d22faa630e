"""`artefacts`: train a classifier on the label base, and cross-validate it."""

from dataclasses import replace
from importlib.util import find_spec
from typing import Any

import numpy as np

from skysweep.core.errors import SkysweepError
from skysweep.engine.context import SearchContext, SearchOutput
from skysweep.labels.importer import is_label_base, open_labels
from skysweep.labels.label_index import LabelIndex
from skysweep.labels.object_index import DetectionIndex, ObjectIndex
from skysweep.labels.taxonomy import ARTEFACT
from skysweep.learning.feature_sources import FeatureSource
from skysweep.models.artefact_scores import MODEL_TABLE, FeatureReader, load_model_arrays
from skysweep.models.feature_classifier import FeatureClassifier
from skysweep.searches.artefacts.settings import ArtefactSettings
from skysweep.store.model_arrays import pack_arrays
from skysweep.store.reader import Store, open_store
from skysweep.store.schema import DEC, OBJECT_ID, RA, RANK, Column, Columns, select_top_rows

FOLDS, REPEATS = 5, 3
_MIN_VALUES_PER_WORKER = 200_000
# The keys of the stored encoder and recurrent network. They are part of the store format.
_NETWORK_KEYS = ("coder", "recurrent")
_SCORE = Column("score", "float64", "", "Probability that it is an artefact; if it is labelled, from a fit without it")
_LABEL = Column("label", "str", "", "artefact or real, if the label base says")

# The training rows and the test rows of a fold.
Split = tuple[np.ndarray, np.ndarray]


def validate_inputs(settings: ArtefactSettings, survey: Store | None) -> None:
    if survey is None:
        return
    if survey.kind == "cutouts" and not find_spec("jax"):
        raise SkysweepError("The model of frames needs JAX. Install skysweep[neural].")
    if settings.reference is None:
        if is_label_base(settings.labels):
            open_labels(settings.labels, ObjectIndex.from_store(survey), read_only=True).close()
    elif _NETWORK_KEYS[0] not in load_model_arrays(open_store(settings.reference)) or survey.kind != "cutouts":
        raise SkysweepError(
            "--reference applies a model of frames to new cutouts. For features, use `anomalies --artefacts`."
        )


def run_artefact_training(context: SearchContext, settings: ArtefactSettings) -> SearchOutput:
    return (_train_on_frames if context.survey.kind == "cutouts" else _train_on_features)(context, settings)


def _make_splits(is_artefact: np.ndarray, repeats: int, seed: int) -> list[Split]:
    from sklearn.model_selection import RepeatedStratifiedKFold

    if min(artefacts := int(is_artefact.sum()), others := len(is_artefact) - artefacts) < FOLDS:
        raise SkysweepError(
            f"Training needs at least {FOLDS} objects tagged as artefacts, and as many with other tags. "
            f"This survey has {artefacts:,} and {others:,}."
        )
    folds = RepeatedStratifiedKFold(n_splits=FOLDS, n_repeats=repeats, random_state=seed)
    return list(folds.split(is_artefact, is_artefact))


def _summarize_folds(
    splits: list[Split], scores: list[np.ndarray], is_artefact: np.ndarray
) -> tuple[np.ndarray, dict[str, Any]]:
    """Return each object's mean out-of-fold score, and the header's summary."""
    from sklearn.metrics import roc_auc_score

    by_repeat = np.empty((len(splits) // FOLDS, len(is_artefact)))
    for index, ((_, test_rows), fold_scores) in enumerate(zip(splits, scores, strict=True)):
        by_repeat[index // FOLDS, test_rows] = fold_scores
    roc_auc = float(np.mean([roc_auc_score(is_artefact, repeat_scores) for repeat_scores in by_repeat]))
    summary = {"labelled": len(is_artefact), "artefacts": int(is_artefact.sum()), "roc_auc": roc_auc}
    return by_repeat.mean(axis=0), summary


def _build_output(
    columns: Columns, answers: dict[int, bool], summary: dict[str, Any], arrays: dict[str, Columns], **metadata: Any
) -> SearchOutput:
    label = np.zeros(len(columns["score"]), "T")
    label[list(answers)] = np.where(list(answers.values()), "artefact", "real")
    columns = select_top_rows(columns | {"label": label}) | {RANK.name: np.arange(1, len(label) + 1)}
    id_column = replace(OBJECT_ID, dtype="str" if columns["object_id"].dtype.kind in "TO" else "int64")
    model_table, layout = pack_arrays(arrays)
    tables = {"candidates": ((RANK, _SCORE, id_column, RA, DEC, _LABEL), columns), MODEL_TABLE: model_table}
    return SearchOutput(tables, summary, header={MODEL_TABLE: metadata | {"arrays": layout}})


def _score_fold(split: Split, values: np.ndarray, is_artefact: np.ndarray, seed: int) -> np.ndarray:
    model = FeatureClassifier.from_examples(values[split[0]], is_artefact[split[0]], seed)
    return model.score_features(values[split[1]])


def _train_on_features(context: SearchContext, settings: ArtefactSettings) -> SearchOutput:
    survey, seed, object_index = context.survey, settings.seed, ObjectIndex.from_store(context.survey)
    answers = LabelIndex(open_labels(settings.labels, object_index), object_index).get_answers(ARTEFACT)
    source = FeatureSource.from_store(survey, object_index, object_index.locate_candidates(survey))
    if not source.store:
        raise SkysweepError(f"{survey.path} has no features. Name light curves, features or cutouts.")
    rows = np.array(sorted(answers), int)
    values = FeatureReader.from_survey(source.store, source.names, source.feature_set).read(rows)
    usable = np.isfinite(values).any(axis=1)
    rows, values = rows[usable], values[usable]
    is_artefact = np.array([answers[row] for row in rows.tolist()], bool)
    splits = _make_splits(is_artefact, REPEATS, seed)
    context.expect_tasks(min(len(splits), values.size // _MIN_VALUES_PER_WORKER))
    fold_scores = context.map("cross-validate", _score_fold, splits, values, is_artefact, seed)
    scores, summary = _summarize_folds(splits, fold_scores, is_artefact)
    summary["left_out"] = int((~usable).sum())
    model = FeatureClassifier.from_examples(values, is_artefact, seed).fit_calibration(scores, is_artefact)
    ids, ra, dec = object_index.table.read_rows(rows, [object_index.id_column, "ra", "dec"]).values()
    columns = {"object_id": ids, "ra": ra, "dec": dec, "score": model.to_probability(scores)}
    metadata = {"features": source.names, "set": source.feature_set and source.feature_set.settings}
    return _build_output(columns, dict(enumerate(is_artefact.tolist())), summary, model.to_arrays(), **metadata)


def _train_on_frames(context: SearchContext, settings: ArtefactSettings) -> SearchOutput:
    from skysweep.models.frame_networks import predict_probabilities, train_sequences
    from skysweep.searches.artefacts.frame_classifier import FrameSequences

    sequences, seed = FrameSequences.from_store(context.survey), settings.seed
    answers, summary = dict[int, bool](), dict[str, Any]()
    if settings.reference is not None:
        stored = load_model_arrays(open_store(settings.reference))
        encoder, recurrent = (tuple(stored[key].values()) for key in _NETWORK_KEYS)
    else:
        base = open_labels(settings.labels, DetectionIndex(context.survey))
        answers = dict(sorted(sequences.read_answers(base).items()))
        is_artefact = np.array(list(answers.values()), bool)
        splits, encoder = _make_splits(is_artefact, 1, seed), sequences.train_encoder(seed)
        codes, present = sequences.encode_objects(encoder, np.array(list(answers)), mirror_count=4)

        def train_network(indices: np.ndarray | slice) -> Any:
            return train_sequences(codes[:, indices], present[indices], is_artefact[indices], seed)

        scores = [predict_probabilities(train_network(train), codes[0, test], present[test]) for train, test in splits]
        (cv_scores, summary), recurrent = _summarize_folds(splits, scores, is_artefact), train_network(slice(None))
    columns = {name: sequences.objects[name].to_numpy() for name in ("object_id", "ra", "dec")}
    columns["score"] = sequences.predict_probabilities(encoder, recurrent)
    columns["score"][list(answers)] = cv_scores if answers else 0
    networks = zip(_NETWORK_KEYS, (encoder, recurrent), strict=True)
    arrays = {key: {str(index): array for index, array in enumerate(weights)} for key, weights in networks}
    return _build_output(columns, answers, summary | {"objects": len(sequences.objects)}, arrays)
