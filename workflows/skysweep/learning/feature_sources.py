"""The source of the features by which a store's objects are compared."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from skysweep.features.computation import compute_rows
from skysweep.features.matrix import FeatureMatrix
from skysweep.features.selection import resolve_feature_set, select_columns
from skysweep.features.sets import FeatureSet
from skysweep.labels.object_index import ObjectIndex
from skysweep.store.reader import Store
from skysweep.store.schema import FEATURE_TABLE

_NON_FEATURE_COLUMNS = {"rank", "object_id", "candid", "ra", "dec", "time", "epoch", "peak_time", "signal", "group"}

RowReader = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class FeatureSource:
    names: list[str]
    # Maps sorted rows of the object index to those that have features, and their values.
    read: RowReader
    store: Store | None  # the store that `rerank` scores; None if the features are a result's columns
    feature_set: FeatureSet | None = None

    @property
    def are_computed(self) -> bool:
        return self.store is not None and self.store.kind == "lightcurves"

    @classmethod
    def from_store(cls, store: Store, object_index: ObjectIndex, candidate_rows: np.ndarray | None) -> "FeatureSource":
        """`candidate_rows` are the rows of a result's candidates in `object_index`."""
        for ancestor in () if object_index.uses_result_columns else store.iter_lineage():
            if FEATURE_TABLE in ancestor.table_names or ancestor.kind in ("stars", "lightcurves"):
                feature_set = resolve_feature_set(ancestor, None)
                names = select_columns(ancestor, feature_set, None)
                if feature_set and ancestor.kind == "lightcurves":
                    read: RowReader = partial(_compute_usable_rows, ancestor, feature_set, names)
                else:
                    read = FeatureMatrix.from_store(ancestor, feature_set, names).read_rows
                return cls(names, read, ancestor, feature_set)
        measurements = store.table().to_pandas().select_dtypes(["number", "bool"])
        measurements = measurements.drop(columns=_NON_FEATURE_COLUMNS & set(measurements)).astype(float)
        measurements = measurements.groupby(candidate_rows).head(1)
        measurements.index = pd.unique(candidate_rows)

        def read_measurements(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            rows = rows[np.isin(rows, measurements.index)]
            return rows, measurements.loc[rows].to_numpy()

        return cls(list(measurements), read_measurements, None)


def _compute_usable_rows(
    survey: Store, feature_set: FeatureSet, names: list[str], rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    values = compute_rows(survey, feature_set, names, rows)
    usable = ~np.isnan(values).all(axis=1)
    return rows[usable], values[usable]
