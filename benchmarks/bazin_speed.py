"""Bazin fits of the Bright Transient Survey's supernovae, against light-curve's `ceres` setting."""

import time
import timeit

import light_curve as lc
import numpy as np

from measuring import DATA, print_ratio
from real_events import iterate_bts_curves
from skysweep_kernels.models.curve_fits import fit_shapes
from skysweep_kernels.models.shapes import BAZIN_PROGRAM

curves = list(iterate_bts_curves(DATA))


def fit_with_skysweep():
    times, flux, error = map(np.concatenate, zip(*curves, strict=True))
    edges = np.cumsum([0, *(len(curve[0]) for curve in curves)])
    return fit_shapes(BAZIN_PROGRAM, 3, True, 0, edges, times, flux, error**-2)[:, 0]


def fit_with_peer():
    return lc.BazinFit("ceres").many(curves, n_jobs=1, sorted=True, check=False, fill_value=np.nan)[:, -1]


costs = []
for name, fit in (("skysweep", fit_with_skysweep), ("light-curve", fit_with_peer)):
    chi2 = fit()
    costs.append(min(timeit.repeat(fit, timer=time.process_time, number=1)) / len(curves))
    print(f"{name}: {len(curves)} curves, median reduced chi-square {np.nanmedian(chi2):.3f}")
print_ratio("a Bazin fit", costs[0], "light-curve's `ceres`", costs[1])
