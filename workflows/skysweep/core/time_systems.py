"""Time systems, each a scale and a reference position, and conversion between them."""

import warnings
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from skysweep.core.spherical_geometry import to_unit_vectors

# The Julian date at which modified Julian dates start.
MJD_ORIGIN = 2400000.5
# 1899. A smaller number of days counts from an origin that the input does not state.
MIN_DATE_MJD = 15_000
# Each in order of preference for a store whose inputs differ. "" is the observer, who is taken to be at the geocentre.
SCALES = ("TDB", "UTC", "TAI", "TT", "TCB", "TCG")
REFERENCES = ("barycentric", "heliocentric", "")
_LIGHT_DAYS_PER_AU = 499.004783836 / 86400


class TimeSystem(NamedTuple):
    scale: str
    reference: str = ""
    is_assumed: bool = False

    def __str__(self) -> str:
        return " ".join(filter(None, ["assumed" * self.is_assumed, self.reference, self.scale])) or "unstated"


UTC, BJD_TDB = TimeSystem("UTC"), TimeSystem("TDB", "barycentric")
# Dates whose input states neither a scale nor a reference position.
ASSUMED_UTC = TimeSystem("UTC", is_assumed=True)
UNSTATED = TimeSystem("")
# Points refer to a system by its index here.
TIME_SYSTEMS = (*(TimeSystem(scale, reference) for reference in REFERENCES for scale in SCALES), ASSUMED_UTC, UNSTATED)


def complete_time_system(scale: str, reference: str | None) -> TimeSystem:
    """Fill in a missing `scale` or `reference` by convention: barycentric times are TDB, and the reverse."""
    if not scale and reference is None:
        return ASSUMED_UTC
    if reference is None:
        reference = "barycentric" if scale in ("TDB", "TCB") else ""
    return TimeSystem(scale or ("TDB" if reference == "barycentric" else "UTC"), reference)


def select_common_system(systems: Iterable[TimeSystem]) -> TimeSystem:
    return min(systems, key=TIME_SYSTEMS.index)


def convert_times(
    mjd: np.ndarray, ra: np.ndarray, dec: np.ndarray, source: TimeSystem, target: TimeSystem
) -> np.ndarray:
    """Return `mjd` in the system `target`, for objects at `ra` and `dec` in degrees.

    The result is NaN where a system is unstated, or where the reference position changes and `ra` is NaN.
    """
    if UNSTATED in (source, target):
        return np.full(len(mjd), np.nan)
    if source[:2] == target[:2] or not len(mjd):
        return mjd
    if source.reference == target.reference:
        return _convert_scale(mjd, source.scale, target.scale)
    directions, arrival = to_unit_vectors(ra, dec), _convert_scale(mjd, source.scale, "TDB")
    if source.reference:
        # The delay changes by under 1e-4 s per second, so two iterations are exact to a microsecond.
        first_estimate = arrival - _compute_delays(arrival, directions, source.reference)
        arrival = arrival - _compute_delays(first_estimate, directions, source.reference)
    if target.reference:
        arrival = arrival + _compute_delays(arrival, directions, target.reference)
    return _convert_scale(arrival, "TDB", target.scale)


def _convert_scale(mjd: np.ndarray, source: str, target: str) -> np.ndarray:
    import erfa
    from astropy.time import Time
    from astropy.utils import iers

    is_valid, converted = np.isfinite(mjd), np.array(mjd, float)
    if source == target or not is_valid.any():
        return converted
    with iers.conf.set_temp("auto_download", False), warnings.catch_warnings(action="ignore"):
        time = Time(mjd[is_valid], format="mjd", scale=source.lower())
        # TDB - TT is a series of 800 terms, and changes by under 30 microseconds a day.
        days, day_index = np.unique(np.rint(mjd[is_valid]), return_inverse=True)
        time.delta_tdb_tt = erfa.dtdb(MJD_ORIGIN, days, 0.0, 0.0, 0.0, 0.0)[day_index]
        converted[is_valid] = getattr(time, target.lower()).mjd
    return converted


def _compute_delays(mjd_tdb: np.ndarray, directions: np.ndarray, reference: str) -> np.ndarray:
    """Return the days by which light from `directions` reaches `reference` after it reaches the geocentre."""
    import erfa

    # The ephemeris takes 50 microseconds a date. Linear steps of up to 1/64 day from it are exact to 20 microseconds.
    steps, step_index = np.unique(np.rint(np.nan_to_num(mjd_tdb) * 32) / 32, return_inverse=True)
    with warnings.catch_warnings(action="ignore"):
        earth = erfa.epv00(MJD_ORIGIN, steps)[int(reference == "barycentric")][step_index]
    position = earth["p"] + earth["v"] * (mjd_tdb - steps[step_index])[:, None]
    return np.einsum("ij,ij->i", position, directions) * _LIGHT_DAYS_PER_AU
