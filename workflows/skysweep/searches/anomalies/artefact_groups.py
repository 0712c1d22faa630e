"""Grouping the candidates that one artefact caused: outliers in one exposure that lie along a line or in a clump."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import cKDTree

from skysweep.core.spherical_geometry import (
    GreatCircleFrame,
    compute_separation,
    normalize_vectors,
    to_ra_dec,
    to_unit_vectors,
)
from skysweep.engine.runner import TaskRunner
from skysweep.lightcurves.loader import get_bands, iterate_curve_batches
from skysweep.searches.anomalies.shapes import MIN_MEMBERS, Background, Shape, find_shapes
from skysweep.store.reader import Store, to_row_ranges
from skysweep.store.schema import DEC, RA, Column, Columns, concat_rows, expand_ranges, split_batches
from skysweep_kernels.lightcurves.curve_features import sort_curves
from skysweep_kernels.lightcurves.outlier_points import find_outlier_points

COLUMNS = (
    Column("group", "int64", "", "The group's number, as in the candidates table"),
    Column("shape", "str", "", "line, as of a trail or a bad column, or clump, as of a ghost"),
    Column("members", "int64", "", "Stars that it touches, candidates or not"),
    RA,
    DEC,
    Column("length", "float64", "deg", "Its extent"),
    Column("time", "float64", "d", "Modified Julian date of its clearest exposure"),
    Column("band", "str", "", "That exposure's band"),
    Column("exposures", "int64", "", "Exposures in which it was seen"),
)
# A candidate is an artefact if grouped points account for this fraction of its excess chi-square, so a supernova that
# a trail also crossed keeps its rank.
MIN_EXPLAINED_FRACTION = 0.4
# Heliocentric times differ by 9 s across a degree, and ZTF's exposures are 40 s apart.
_SAME_EXPOSURE_DAYS, _SAME_EXPOSURE_DEGREES = 18 / 86400, 3.0
# Rows adjacent to a top candidate are its neighbours on the sky, and are searched for outlier points too.
_TOP_CANDIDATES, _ADJACENT_ROWS = 1000, 200
_OBJECTS_PER_TASK = 20_000
_EXPOSURES_PER_TASK = 200


@dataclass(frozen=True)
class ArtefactGroups:
    table: pd.DataFrame
    group: np.ndarray  # of each candidate, or 0
    explained: np.ndarray  # the fraction of each candidate's excess chi-square in grouped points
    points: pd.DataFrame  # the grouped points: row, group, time, band


def group_artefacts(survey: Store, rows: np.ndarray, runner: TaskRunner) -> ArtefactGroups:
    """Group the candidates at `rows` of a light-curve store, which are in order of descending score."""
    adjacent = (rows[:_TOP_CANDIDATES, None] + np.arange(-_ADJACENT_ROWS, _ADJACENT_ROWS + 1)).ravel()
    monitored = np.union1d(rows, adjacent[(adjacent >= 0) & (adjacent < survey.table("objects").rows)])
    jobs = list(map(to_row_ranges, split_batches(monitored, _OBJECTS_PER_TASK)))
    results = runner.map("find outlier points", _find_outlier_points, jobs, survey)
    stars, events = (
        concat_rows([stars for stars, _ in results]),
        pd.DataFrame(concat_rows([outliers for _, outliers in results])),
    )
    has_position = np.isfinite(stars["ra"])
    positions = to_unit_vectors(stars["ra"], stars["dec"])
    events["star"] = np.searchsorted(monitored, events["row"])
    events = events[has_position[events["star"]]].reset_index(drop=True)
    rate = max(len(events), 1) / max(stars["row_size"][has_position].sum(), 1)

    exposures = _group_by_exposure(events, positions[events["star"]], np.isin(events["row"], rows))
    # Each star's exposures are shared by the others in its field.
    fields = len(np.unique(np.round(positions[has_position] / np.radians(_SAME_EXPOSURE_DEGREES)), axis=0))
    count = max(len(exposures), int(fields * stars["row_size"].mean()))
    tasks = [
        [positions[events["star"].to_numpy()[members]] for members in exposures[start : start + _EXPOSURES_PER_TASK]]
        for start in range(0, len(exposures), _EXPOSURES_PER_TASK)
    ]
    task_shapes = runner.map("find lines and clumps", _find_shapes, tasks, positions[has_position], rate, count)
    shapes = [
        Shape(shape.kind, members[shape.members], shape.log_chance)
        for members, shapes in zip(exposures, (item for task in task_shapes for item in task), strict=True)
        for shape in shapes
    ]
    return _merge_shapes(shapes, events, rows, positions, get_bands(survey))


def _find_outlier_points(row_ranges: np.ndarray, survey: Store) -> tuple[Columns, Columns]:
    rows, offset = expand_ranges(row_ranges[:, 0], row_ranges[:, 1] - row_ranges[:, 0]), 0
    stars, events = [], []
    for objects, curves in iterate_curve_batches(survey, row_ranges):
        mag, error = curves.magnitudes
        fractions = find_outlier_points(curves.edges, len(curves.bands), mag, error, *sort_curves(curves.edges, mag))
        outliers = np.flatnonzero(fractions)
        object_index, band = np.divmod(np.searchsorted(curves.edges, outliers, "right") - 1, len(curves.bands))
        events.append(
            {
                "row": rows[offset + object_index],
                "band": band,
                "time": curves.time[outliers],
                "share": fractions[outliers],
            }
        )
        stars.append({name: objects[name] for name in ("ra", "dec", "row_size")})
        offset += len(curves)
    return concat_rows(stars), concat_rows(events)


def _label_components(count: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return connected_components(coo_array((np.ones(len(first), bool), (first, second)), (count, count)), False)[1]


def _group_by_exposure(events: pd.DataFrame, positions: np.ndarray, is_candidate: np.ndarray) -> list[np.ndarray]:
    """Return the indices of `events` for each exposure that has MIN_MEMBERS of them, including a candidate's."""
    time = events["time"].to_numpy() / _SAME_EXPOSURE_DAYS
    coordinates = np.column_stack([positions / np.radians(_SAME_EXPOSURE_DEGREES), time, 10 * events["band"]])
    # Cells are linked in place of events, of which a bad exposure has thousands.
    cells, cell = np.unique(np.round(coordinates * 4) / 4, axis=0, return_inverse=True)
    exposure = _label_components(len(cells), *cKDTree(cells).query_pairs(1, np.inf, output_type="ndarray").T)[cell]
    # A star counts once in an exposure.
    distinct = ~pd.DataFrame({"exposure": exposure, "star": events["star"]}).duplicated().to_numpy()
    groups = pd.Series(np.flatnonzero(distinct)).groupby(exposure[distinct])
    indices = np.flatnonzero(distinct)
    return [
        indices[members]
        for members in groups.indices.values()
        if len(members) >= MIN_MEMBERS and is_candidate[indices[members]].any()
    ]


def _find_shapes(exposures: list[np.ndarray], monitored: np.ndarray, rate: float, count: int) -> list[list[Shape]]:
    results = []
    for positions in exposures:
        axes = GreatCircleFrame.from_position(*map(float, to_ra_dec(positions.mean(axis=0)))).axes
        radius = np.arccos(min((positions @ axes[0]).min(), 1)) + np.radians(0.01)
        nearby = monitored[monitored @ axes[0] > np.cos(1.1 * radius)]
        # The gnomonic projection keeps great circles straight.
        projected, background = (
            np.degrees(points @ axes[1:].T / (points @ axes[:1].T)) for points in (positions, nearby)
        )
        results.append(find_shapes(projected, Background(background, rate, count)))
    return results


def _merge_shapes(
    shapes: list[Shape], events: pd.DataFrame, rows: np.ndarray, positions: np.ndarray, bands: tuple[str, ...]
) -> ArtefactGroups:
    """Merge shapes that share two stars: they are one artefact in several exposures, such as a bad column."""
    sizes = [len(shape.members) for shape in shapes]
    points = events.iloc[np.concatenate([np.arange(0), *(shape.members for shape in shapes)])]
    number = np.repeat(np.arange(len(shapes)), sizes)
    incidence = coo_array((np.ones(len(number)), (number, points["star"])), (len(shapes), len(positions))).tocsr()
    component = _label_components(len(shapes), *((incidence @ incidence.T) >= 2).nonzero()) if shapes else number
    points = points.assign(number=number, group=component[number], band=np.array(bands)[points["band"]])
    points = points[points["group"].isin(points["group"][points["row"].isin(rows)])]
    # Groups are numbered in the order of their best candidates.
    best = pd.Series(np.arange(len(rows)), rows).reindex(points["row"]).groupby(points["group"].to_numpy()).min()
    points = points.assign(group=points["group"].map(best.rank(method="first")).astype(int))

    records = []
    for group, members in points.groupby("group"):
        best_shape = min(members["number"].unique(), key=lambda number: shapes[number].log_chance)
        stars, example = positions[members["star"].unique()], members[members["number"] == best_shape].iloc[0]
        end = stars[np.argmax(compute_separation(stars, normalize_vectors(stars.mean(axis=0))))]
        geometry = *to_ra_dec(stars.mean(axis=0)), compute_separation(stars, end).max()
        records.append(
            (
                group,
                shapes[best_shape].kind,
                len(stars),
                *geometry,
                example["time"],
                example["band"],
                members["number"].nunique(),
            )
        )
    main = points.groupby(["row", "group"])["share"].sum().sort_values(kind="stable").reset_index().groupby("row")
    return ArtefactGroups(
        pd.DataFrame(records, columns=[column.name for column in COLUMNS]),
        main["group"].last().reindex(rows, fill_value=0).to_numpy(),
        main["share"].sum().reindex(rows, fill_value=0).to_numpy(),
        points[["row", "group", "time", "band"]],
    )
