"""The objects that the labels of a stream search refer to."""

import numpy as np
import pandas as pd

from skysweep.core.spherical_geometry import compute_separation, get_star_vectors, to_motion_vectors, to_unit_vectors
from skysweep.labels.object_index import MeasuredObjectIndex
from skysweep.store.ids import parse_id
from skysweep.store.reader import Store

# In degrees, and in mas/yr.
_MAX_SEPARATION, _MAX_MOTION_DIFFERENCE = 1.5, 1.5


class StreamIndex(MeasuredObjectIndex):
    """Matches a stream by rank within one result, and across results by position and proper motion on its track."""

    kind = "stream"

    def __init__(self, store: Store) -> None:
        self.store, self.table, self.id_column, self.survey = store, store.table(), "rank", store.header["id"]

    def describe_rows(self, rows: np.ndarray) -> pd.DataFrame:
        return super().describe_rows(rows).assign(**self.table.read_rows(rows, ["pmra", "pmdec"]))

    def locate_subjects(self, subjects: pd.DataFrame) -> np.ndarray:
        tracks = self.store.table("tracks").read()
        positions, motions = get_star_vectors(tracks)
        rows = np.full(len(subjects), -1)
        for index, subject in enumerate(subjects.itertuples()):
            if subject.survey == self.survey:
                rank = parse_id(subject.name)
                rows[index] = rank - 1 if 1 <= rank <= self.table.rows else -1
            elif len(positions):
                distance = compute_separation(positions, to_unit_vectors(subject.ra, subject.dec)) / _MAX_SEPARATION
                motion = to_motion_vectors(subject.ra, subject.dec, subject.pmra, subject.pmdec)
                mismatch = np.maximum(distance, np.linalg.norm(motions - motion, axis=1) / _MAX_MOTION_DIFFERENCE)
                rows[index] = tracks["rank"][mismatch.argmin()] - 1 if mismatch.min() < 1 else -1
        return rows
