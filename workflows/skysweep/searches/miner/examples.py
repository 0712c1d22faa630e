"""The user's own examples, as templates."""

import logging
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from skysweep.core.errors import SkysweepError
from skysweep.core.filesystem import is_url
from skysweep.features.matrix import FeatureMatrix
from skysweep.features.sets import FeatureSet
from skysweep.ingestion.api import ingest
from skysweep.ingestion.kinds import guess_kind
from skysweep.io.readers.discovery import find_tables
from skysweep.lightcurves.batch import Curves
from skysweep.lightcurves.loader import read_curves
from skysweep.models.detector import to_float_matrix
from skysweep.searches.miner.settings import MAX_TEMPLATES
from skysweep.searches.miner.templates import Templates, compute_feature_matrix
from skysweep.store.lookup import find_id_rows
from skysweep.store.reader import Store

log = logging.getLogger(__name__)

_NOT_FEATURES = ["object_id", "ra", "dec"]


@dataclass(frozen=True)
class Examples:
    """The examples as read, before their features are computed."""

    sources: list[str]  # for the header
    ids: list[str]
    curves: Curves | None
    curve_names: list[str]
    rows: pd.DataFrame | None  # of features, indexed by name

    @classmethod
    def from_sources(cls, sources: tuple[Any, ...]) -> "Examples":
        """Read the setting `like`: ids, paths of light curves or of features, and DataFrames of features."""
        frames, files, ids = split_sources(sources)
        curve_files = [path for path in files if guess_kind(path, {}) == "lightcurves"]
        curves, names = None, []
        with tempfile.TemporaryDirectory(prefix="skysweep-") as scratch:
            if curve_files:
                store = _ingest_examples(curve_files, scratch, "lightcurves")
                curves = read_curves(store, np.arange(store.table().rows))
                names = list(map(str, store.table().read(["object_id"])["object_id"].tolist()))
            if feature_files := [path for path in files if path not in curve_files]:
                frames.append(_ingest_examples(feature_files, scratch, "features").table().to_pandas())
        frames = [frame.set_index("object_id") if "object_id" in frame else frame for frame in frames]
        rows = (
            pd.concat(frames).select_dtypes("number").drop(columns=_NOT_FEATURES, errors="ignore") if frames else None
        )
        labels = ["a table" if isinstance(source, pd.DataFrame) else str(source) for source in sources]
        return cls(labels, ids, curves, names, rows)

    def __bool__(self) -> bool:
        return bool(self.ids or self.curves or self.rows is not None)

    def select_common_features(self, names: list[str]) -> list[str]:
        """Return the `names` that are columns of `self.rows`, or all if there are no feature rows."""
        common = [name for name in names if self.rows is None or name in self.rows]
        if not common:
            raise SkysweepError(f"The examples have none of the store's features, such as {names[0]}. Choose a --set.")
        return common

    def build_templates(
        self, store_rows: np.ndarray, matrix: FeatureMatrix, feature_set: FeatureSet | None
    ) -> Templates:
        names, parts = list(matrix.names), []
        if self.curves:
            if not feature_set:
                raise SkysweepError("skysweep cannot compute this store's features, so give --like rows of features.")
            parts.append(pd.DataFrame(compute_feature_matrix(self.curves, feature_set, names), self.curve_names, names))
        rows, values = matrix.read_rows(store_rows)
        store_ids = matrix.table.read_rows(store_rows, matrix.table.names[:1])[matrix.table.names[0]]
        parts.append(pd.DataFrame(values, rows, names).reindex(store_rows).set_axis(store_ids.tolist()))
        examples = pd.concat([*parts, *([] if self.rows is None else [self.rows[names]])])
        values = to_float_matrix(examples)
        if (empty := np.isnan(values).all(axis=1)).all():
            raise SkysweepError("The examples have too few points, or none in the store's bands.")
        if empty.any():
            excluded = ", ".join(map(str, examples.index[empty]))
            log.warning("Examples excluded (too few points in the store's bands): %s", excluded)
        examples, values = examples[~empty], values[~empty]
        _validate_example_count(len(values))
        return Templates(
            pd.DataFrame({"name": examples.index.astype(str), "kind": "example"}), values, self.curves, store_rows
        )


def split_sources(sources: tuple[Any, ...]) -> tuple[list[pd.DataFrame], list[Path], list[str]]:
    """Return the DataFrames, the table files and the object ids among `sources`."""
    frames = [item for item in sources if isinstance(item, pd.DataFrame)]
    references = [item for item in sources if not isinstance(item, pd.DataFrame)]
    paths = [item for item in references if _is_path(item)]
    ids = [part for item in references if item not in paths for part in str(item).split(",") if part.strip()]
    return frames, find_tables(paths) if paths else [], ids


def find_example_rows(store: Store, ids: list[str]) -> np.ndarray:
    """Return the sorted rows of the objects with these `ids`, all of which must exist."""
    matches = [find_id_rows(store, store.table("objects"), [object_id]) for object_id in ids]
    if unknown := [object_id for object_id, rows in zip(ids, matches, strict=True) if not len(rows)]:
        raise SkysweepError(f"like={unknown[0]!r}: there is no such file, and no such object in {store.path}.")
    return np.unique(np.concatenate([np.arange(0), *matches]))


def _is_path(source: Any) -> bool:
    if isinstance(source, os.PathLike) or is_url(source):
        return True
    return isinstance(source, str) and (Path(source).expanduser().exists() or any(mark in source for mark in "*?"))


def _ingest_examples(files: list[Path], directory: str, kind: str) -> Store:
    store = ingest(files, Path(directory, kind), kind=kind)
    _validate_example_count(store.table().rows)
    return store


def _validate_example_count(count: int) -> None:
    if count > MAX_TEMPLATES:
        raise SkysweepError(f"like must have at most {MAX_TEMPLATES:,} examples, got {count:,}.")
