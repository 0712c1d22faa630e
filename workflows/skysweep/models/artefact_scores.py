"""Scoring candidates with a stored classifier of artefacts, and demoting the likely artefacts."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from skysweep.core.errors import SkysweepError
from skysweep.core.filesystem import PathLike
from skysweep.core.spherical_geometry import to_unit_vectors
from skysweep.features.computation import compute_rows
from skysweep.features.sets import FeatureSet
from skysweep.store.model_arrays import unpack_arrays
from skysweep.store.reader import Store, Table, open_store
from skysweep.store.schema import FEATURE_TABLE, Column, Columns

log = logging.getLogger(__name__)

MODEL_TABLE = "classifier"
ARTEFACT_THRESHOLD = 0.5
ARTEFACT_PROBABILITY = Column(
    "artefact_probability", "float64", "", "By the classifier given; NaN where it had no frames"
)
_MATCH_ARCSECONDS = 2.0


def load_model_arrays(result: Store) -> dict[str, Columns]:
    if MODEL_TABLE not in result.header:
        raise SkysweepError(f"{result.path} holds no classifier of artefacts. Name a result of `skysweep artefacts`.")
    return unpack_arrays(result.table(MODEL_TABLE), result.header[MODEL_TABLE]["arrays"])


@dataclass(frozen=True)
class FeatureReader:
    """Reads named features of a survey's rows from a stored table, or else computes them from its light curves."""

    read: Callable[[np.ndarray], np.ndarray]

    @classmethod
    def from_survey(cls, survey: Store, names: list[str], feature_set: FeatureSet | None) -> "FeatureReader":
        stores = [
            store for store in survey.iter_lineage() if FEATURE_TABLE in store.table_names or store.kind == "stars"
        ]
        tables: list[Table] = [store.table("objects" if store.kind == "stars" else FEATURE_TABLE) for store in stores]
        for table in tables:
            if set(names) <= set(table.names):
                return cls(partial(table.read_matrix, names))
        feature_set, curves = feature_set or FeatureSet.infer_from_columns(names), survey.find_source("lightcurves")
        stored_names = tables[0].names if tables else []
        available = [column.name for column in feature_set.columns] if feature_set and curves else stored_names
        if missing := [name for name in names if name not in available]:
            raise SkysweepError(
                f"{survey.path} lacks {len(missing)} of the classifier's features, such as {missing[0]}."
            )
        assert feature_set and curves
        return cls(partial(compute_rows, curves, feature_set, names))


@dataclass(frozen=True)
class ArtefactScorer:
    result: Store
    features: FeatureReader | None  # None for a model of frames, whose result has each object's probability

    @classmethod
    def from_result(cls, result: PathLike | Store | None, survey: Store) -> "ArtefactScorer | None":
        if result is None:
            return None
        load_model_arrays(store := open_store(result))
        metadata = store.header[MODEL_TABLE]
        if "features" not in metadata:
            return cls(store, None)
        feature_set = metadata["set"] and FeatureSet.from_settings(metadata["set"])
        return cls(store, FeatureReader.from_survey(survey, metadata["features"], feature_set))

    def predict_probabilities(self, candidates: Columns) -> np.ndarray:
        """Return the artefact probability of each of `candidates`, which has the columns `row`, `ra` and `dec`."""
        if self.features:
            from skysweep.models.feature_classifier import FeatureClassifier

            model = FeatureClassifier.from_arrays(load_model_arrays(self.result))
            return model.to_probability(model.score_features(self.features.read(candidates["row"])))
        from scipy.spatial import cKDTree

        ra, dec, scores = self.result.table().read(["ra", "dec", "score"]).values()
        # A missing position becomes a vector off the unit sphere, which matches nothing.
        tree = cKDTree(np.nan_to_num(to_unit_vectors(ra, dec), nan=9))
        vectors = np.nan_to_num(to_unit_vectors(candidates["ra"], candidates["dec"]))
        nearest = tree.query(vectors, distance_upper_bound=np.radians(_MATCH_ARCSECONDS / 3600))[1]
        if unmatched := int((nearest == len(scores)).sum()):
            log.warning("Candidates with no frames, which keep their rank: %s", f"{unmatched:,}")
        return np.r_[scores, np.nan][nearest]


def demote_artefacts(scores: np.ndarray, is_artefact: np.ndarray) -> np.ndarray:
    """Shift the artefacts' scores below all the others, preserving their order."""
    return scores - is_artefact * (np.ptp(scores) * 1.001 + 1e-9) if len(scores) else scores
