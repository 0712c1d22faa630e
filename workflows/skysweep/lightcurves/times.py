"""The time system of a light-curve store's points, and their times in another."""

import numpy as np

from skysweep.core.errors import SkysweepError
from skysweep.core.time_systems import (
    ASSUMED_UTC,
    BJD_TDB,
    MIN_DATE_MJD,
    TIME_SYSTEMS,
    UNSTATED,
    UTC,
    TimeSystem,
    convert_times,
)
from skysweep.store.lookup import find_object_rows
from skysweep.store.reader import Store
from skysweep.store.schema import OBJECT_ID, POINT_TIME_SYSTEM, TIME, Columns

_TARGETS = {"utc": UTC, "bjd_tdb": BJD_TDB}
_SYSTEMS_BY_NAME = {str(system): system for system in TIME_SYSTEMS} | {"barycentric": BJD_TDB}


def get_time_systems(survey: Store) -> tuple[TimeSystem, ...]:
    """Return the systems of a survey's points. If there are several, the column time_system has each point's."""
    points, names = survey.table("points"), survey.header["summary"]["time_system"].split(" and ")
    if POINT_TIME_SYSTEM.name in points.names:
        return tuple(_SYSTEMS_BY_NAME[name] for name in names)
    # Format 1 has no record of which points are in which system, and calls plain dates unstated.
    if names == [str(UNSTATED)] and points.rows and points.read_rows(np.arange(1), ["time"])["time"][0] > MIN_DATE_MJD:
        return (ASSUMED_UTC,)
    systems = {_SYSTEMS_BY_NAME[name] for name in names}
    return (systems.pop() if len(systems) == 1 else UNSTATED,)


def parse_target_system(name: str) -> TimeSystem:
    if (system := _TARGETS.get(name.lower().replace("-", "_"))) is None:
        raise SkysweepError(f"time_system must be {' or '.join(_TARGETS)}, got {name!r}.")
    return system


def convert_point_times(survey: Store, target: TimeSystem, points: Columns) -> Columns:
    """Return rows of a survey's `points` or `limits` with their times in `target`."""
    ids, id_index = np.unique(points[OBJECT_ID.name], return_inverse=True)
    positions = survey.table("objects").read_rows(find_object_rows(survey, ids.tolist()), ["ra", "dec"])
    ra, dec = (values[id_index] for values in positions.values())
    systems, time = get_time_systems(survey), np.full(len(id_index), np.nan)
    system_index = points.get(POINT_TIME_SYSTEM.name, np.full(len(time), TIME_SYSTEMS.index(systems[0])))
    for system in systems:
        rows = np.flatnonzero(system_index == TIME_SYSTEMS.index(system))
        time[rows] = convert_times(points[TIME.name][rows], ra[rows], dec[rows], system, target)
        if np.isnan(time[rows]).any():
            cause = "their origin is unstated" if system == UNSTATED else "it has no position"
            object_id = ids[id_index[rows[np.isnan(time[rows])][0]]]
            raise SkysweepError(f"Cannot convert the times of {object_id} from {system} to {target}: {cause}.")
    converted = {TIME.name: time, POINT_TIME_SYSTEM.name: np.full(len(time), TIME_SYSTEMS.index(target), np.int8)}
    return {name: converted.get(name, values) for name, values in points.items()}
