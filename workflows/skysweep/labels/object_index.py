"""The objects of a store that labels can refer to, and the matching of labelled subjects to their rows."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from skysweep.core.errors import SkysweepError
from skysweep.core.spherical_geometry import compute_separation, get_tangent_basis, to_ra_dec, to_unit_vectors
from skysweep.registry.discovery import find_result_spec
from skysweep.store.ids import parse_id
from skysweep.store.lookup import find_object_rows
from skysweep.store.reader import Store, Table, to_dataframe
from skysweep.store.schema import ALIAS_TABLE, INDEX_ORDER, INDEX_TABLE, SURVEY_KINDS, expand_ranges
from skysweep.store.sky_index import compute_sort_keys, count_pixel_rows, find_cone_pixels
from skysweep.store.zarr_layout import CHUNK_ROWS

# In degrees: the cross-match radius between different ids, and the tolerated offset of an object with the same id.
MATCH_RADIUS, SAME_ID_RADIUS = 1 / 3600, 1 / 60
# A shorter id, such as a row number, matches in another survey only if the position does too.
MIN_UNIQUE_ID_LENGTH = 7


def find_id_column(table: Table) -> str:
    for name in ("candid", "object_id", "source_id", "rank"):
        if {name, "ra", "dec"} <= set(table.names):
            return name
    raise SkysweepError(f"{table.path.parent} lists no objects. Name a survey, or a search's result.")


class ObjectIndex:
    """The objects of the survey that a store derives from or, if that is missing, the store's own rows.

    Subjects are described by a table of `name`, `survey`, `ra` and `dec`. A search whose result needs another index
    names a callable ``(Store) -> ObjectIndex`` in the `object_index` hook of its spec.
    """

    kind = "object"
    # The result's tables of objects (if its survey is missing) and of candidates. None is its main table.
    fallback_table: str | None = None
    candidate_table: str | None = None
    uses_result_columns = False

    def __init__(self, store: Store) -> None:
        surveys = [item for item in store.iter_lineage() if "objects" in item.table_names]
        self.store = surveys[-1] if surveys else store
        self.table = self.store.table("objects" if surveys else self.fallback_table)
        self.id_column = find_id_column(self.table)
        origin = json.dumps([self.store.header["inputs"], self.store.header["settings"]], sort_keys=True)
        self.survey = hashlib.sha256(origin.encode()).hexdigest()[:16]

    @staticmethod
    def from_store(store: Store) -> "ObjectIndex":
        """Return the index that the `object_index` hook of the store's search gives, or else that of its survey."""
        hook = (spec := find_result_spec(store.header)) and spec.load_hook("object_index")
        return (hook or (DetectionIndex if store.kind == "cutouts" else ObjectIndex))(store)

    def read_ids(self, rows: np.ndarray) -> np.ndarray:
        return self.table.read_rows(rows, [self.id_column])[self.id_column]

    def describe_rows(self, rows: np.ndarray) -> pd.DataFrame:
        described = to_dataframe(self.table.read_rows(rows, [self.id_column, "ra", "dec"]))
        return self.build_subjects(*(described[name] for name in described))

    def build_subjects(
        self, ids: Sequence[object] | np.ndarray, ra: object = np.nan, dec: object = np.nan
    ) -> pd.DataFrame:
        """Return the subjects for `ids` of this survey."""
        names = pd.Series([str(item).strip() for item in ids], dtype=object)
        return pd.DataFrame({"name": names, "survey": self.survey}).assign(ra=np.asarray(ra), dec=np.asarray(dec))

    def require_rows(self, ids: Sequence[object]) -> np.ndarray:
        rows = self.locate_subjects(self.build_subjects(ids))
        if (rows < 0).any():
            raise SkysweepError(f"There is no object {str(ids[int(rows.argmin())])[:80]} in {self.store.path}.")
        return rows

    def locate_candidates(self, store: Store) -> np.ndarray | None:
        """Return the row of each of a result's candidates, or None if `store` is a survey."""
        if store.kind in SURVEY_KINDS:
            return None
        table = store.table(self.candidate_table)
        return self.locate_subjects(self.build_subjects(*table.read([find_id_column(table), "ra", "dec"]).values()))

    def locate_subjects(self, subjects: pd.DataFrame) -> np.ndarray:
        """Return each subject's row, or -1."""
        rows = np.full(len(subjects), -1)
        if not len(subjects):
            return rows
        names, vectors = subjects["name"].tolist(), to_unit_vectors(*subjects[["ra", "dec"]].to_numpy(float).T)
        same_survey = subjects["survey"].to_numpy() == self.survey
        is_unique = np.array(list(map(len, names))) >= MIN_UNIQUE_ID_LENGTH

        def accept_matches(indices: np.ndarray, matches: np.ndarray, ra: np.ndarray, dec: np.ndarray) -> None:
            distance = compute_separation(vectors[indices], to_unit_vectors(ra, dec))
            same = np.where(np.isnan(distance), same_survey[indices] | is_unique[indices], distance < SAME_ID_RADIUS)
            # A table of candidates may list an object twice, and its first row is used.
            same &= rows[indices] < 0
            rows[indices[same][::-1]] = matches[same][::-1]

        has_aliases = ALIAS_TABLE in self.store.table_names
        if has_aliases:
            matches = find_object_rows(self.store, names)
            indices = np.flatnonzero(matches >= 0)
            accept_matches(indices, matches[indices], *self.table.read_rows(matches[indices], ["ra", "dec"]).values())
        has_position = np.isfinite(vectors[:, 0])
        by_position = np.flatnonzero((rows < 0) & has_position & ~same_survey & (self.kind == "object"))
        nearest = _NearestMatcher(vectors[by_position])
        is_text = self.table.arrays[self.id_column].dtype.kind == "T"
        requested = pd.DataFrame({"id": names if is_text else list(map(parse_id, names)), "which": range(len(names))})
        for start in self._find_chunk_starts(vectors[by_position] if has_aliases else vectors):
            stop = min(start + CHUNK_ROWS, self.table.rows)
            ids, ra, dec = self.table.read([self.id_column, "ra", "dec"], np.array([[start, stop]])).values()
            if not has_aliases:
                chunk_ids = pd.DataFrame({"id": ids.tolist() if is_text else ids, "at": range(len(ids))})
                indices, offsets = chunk_ids.merge(requested)[["which", "at"]].to_numpy().T
                accept_matches(indices, start + offsets, ra[offsets], dec[offsets])
            nearest.match_chunk(start, ra, dec)
        rows[by_position] = np.where(rows[by_position] < 0, nearest.rows, rows[by_position])
        return rows

    def find_in_cone(self, ra: float, dec: float, degrees: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows in a cone, by increasing separation, and their separations in degrees."""
        ranges = np.array([[0, self.table.rows]])
        if INDEX_TABLE in self.store.table_names:
            ranges = self.store.sky_index.get_row_ranges(find_cone_pixels(ra, dec, degrees, INDEX_ORDER), INDEX_ORDER)
        distance = compute_separation(
            to_unit_vectors(*self.table.read(["ra", "dec"], ranges).values()), to_unit_vectors(ra, dec)
        )
        inside = np.flatnonzero(distance <= degrees)
        inside = inside[np.argsort(distance[inside], kind="stable")]
        return expand_ranges(ranges[:, 0], ranges[:, 1] - ranges[:, 0])[inside], distance[inside]

    def _find_chunk_starts(self, vectors: np.ndarray) -> Iterator[int]:
        """Return the first row of each chunk that may hold an object near `vectors`, or one with no position."""
        if not len(vectors):
            return iter(())
        if INDEX_TABLE not in self.store.table_names or np.isnan(vectors).any():
            return iter(range(0, self.table.rows, CHUNK_ROWS))
        index, (east, north) = self.store.sky_index, get_tangent_basis(*to_ra_dec(vectors))
        corners = [
            vectors + np.radians(SAME_ID_RADIUS) * (x * east + y * north) for x in (-1, 0, 1) for y in (-1, 0, 1)
        ]
        pixels, _ = count_pixel_rows(compute_sort_keys(*to_ra_dec(np.concatenate(corners))))
        ranges = np.vstack([index.get_row_ranges(pixels, INDEX_ORDER), [index.offsets[-1], self.table.rows]])
        first, last = (ranges[ranges[:, 1] > ranges[:, 0]] - [0, 1]).T // CHUNK_ROWS
        return iter((np.unique(expand_ranges(first, last - first + 1)) * CHUNK_ROWS).tolist())


class _NearestMatcher:
    """Finds the nearest row within `MATCH_RADIUS` of each of `vectors`, one chunk of rows at a time."""

    def __init__(self, vectors: np.ndarray) -> None:
        self.vectors, self.rows, self.chords = vectors, np.full(len(vectors), -1), np.full(len(vectors), np.inf)

    @cached_property
    def _tree(self) -> object:
        from scipy.spatial import cKDTree

        return cKDTree(self.vectors)

    def match_chunk(self, start: int, ra: np.ndarray, dec: np.ndarray) -> None:
        if not len(self.vectors):
            return
        from scipy.spatial import cKDTree

        has_position = np.flatnonzero(np.isfinite(ra))
        tree = cKDTree(to_unit_vectors(ra[has_position], dec[has_position]), balanced_tree=False)
        pairs = tree.sparse_distance_matrix(self._tree, np.radians(MATCH_RADIUS), output_type="ndarray")
        pairs = np.sort(pairs[pairs["v"] < self.chords[pairs["j"]]], order=["v", "i"])[::-1]
        self.rows[pairs["j"]], self.chords[pairs["j"]] = start + has_position[pairs["i"]], pairs["v"]


class MeasuredObjectIndex(ObjectIndex):
    """For a search whose candidates are compared by their own columns, which the survey's features would miss."""

    uses_result_columns = True


def require_cutouts(store: Store) -> Store:
    if not (cutouts := store.find_source("cutouts")):
        raise store.build_lineage_error(
            f"{store.path} holds {store.kind}, and this needs cutouts, or a result beside them."
        )
    return cutouts


class DetectionIndex(ObjectIndex):
    """Another pipeline run may reuse an id for other pixels, so a subject's `survey` is the stamp's checksum."""

    kind = "detection"

    def describe_rows(self, rows: np.ndarray) -> pd.DataFrame:
        return super().describe_rows(rows).assign(survey=self._read_checksums(rows))

    def _read_checksums(self, rows: np.ndarray) -> list[str]:
        return [f"crc:{checksum:08x}" for checksum in self.table.read_rows(rows, ["checksum"])["checksum"].tolist()]

    def locate_subjects(self, subjects: pd.DataFrame) -> np.ndarray:
        surveys = subjects["survey"].to_numpy()
        exact = np.array([survey.startswith("crc:") for survey in surveys], bool)
        rows = super().locate_subjects(subjects.assign(survey=np.where(exact, self.survey, surveys)))
        matches = np.flatnonzero(exact & (rows >= 0))
        rows[matches[surveys[matches] != np.array(self._read_checksums(rows[matches]), object)]] = -1
        return rows


class DetectedObjectIndex(ObjectIndex):
    """The objects of a store of cutouts, each represented by the row of one of its detections."""

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self.id_column = "object_id"
