"""Small light curves for the tests."""

import numpy as np
import pandas as pd

from skysweep.lightcurves.batch import Curves


def build_curves(objects, bands=("r",), is_flux=False):
    """From a list of objects, each a list of (time, value, error) for each band."""
    flat = [curve for curves in objects for curve in curves]
    time, value, error = (np.concatenate([np.asarray(curve[part], float) for curve in flat]) for part in range(3))
    edges = np.cumsum([0, *(len(curve[0]) for curve in flat)])
    return Curves(tuple(bands), edges, time, value.astype("f4"), error.astype("f4"), is_flux)


def draw_nightly_times(rng, count, days=1500):
    nights = np.arange(days)
    night = rng.choice(nights[nights % 365 < 250], count)
    return np.sort(58200.3 + night - (night % 365) / 700 + rng.uniform(-0.08, 0.08, count))


def build_long_table(objects=6, points=12, seed=0):
    rng = np.random.default_rng(seed)
    count = objects * points
    table = {
        "id": np.repeat(2**60 + rng.permutation(objects), points),
        "ra": np.repeat(rng.uniform(0, 360, objects).round(6), points),
        "dec": np.repeat(rng.uniform(-80, 80, objects).round(6), points),
        "mjd": rng.uniform(58000, 59000, count).round(5),
        "band": rng.choice(["g", "r"], count),
        "mag": rng.normal(18, 0.3, count).round(3),
        "magerr": rng.uniform(0.01, 0.1, count).round(3),
    }
    return pd.DataFrame(table)


def match_periods(actual, expected):
    """Within 1% of the true period, or of half or twice it."""
    return (np.abs(np.divide.outer(np.asarray(actual) / np.asarray(expected), [0.5, 1, 2]) - 1) < 0.01).any(axis=1)


def scatter_about_shape(name, count, offset, rng):
    """Points about a shape with a scatter of 1, moved `away` from it."""
    along, off = rng.uniform(-1, 1, count), rng.normal(size=count) if offset == 0 else np.full(count, offset)
    if name == "42 dimensions":
        rows = rng.normal(size=(count, 42))
        return rows * (1 + offset / 12)
    if name == "circle":
        return (40 + off)[:, None] * np.c_[np.cos(np.pi * along), np.sin(np.pi * along)]
    slope = np.ones(count) if name == "line" else -np.sign(along)
    return np.c_[50 * along - slope * off / 2**0.5, 50 * along * slope + off / 2**0.5]
