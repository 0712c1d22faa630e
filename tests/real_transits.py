"""The real stars of the transit tests and benchmarks."""

import numpy as np

from skysweep.lightcurves.loader import iterate_curve_batches
from skysweep.searches.transits.stars import Star

# Published periods, in days.
PLANETS = {
    6850504: (3.69612, 6.09856, 10.85410, 19.57761, 77.61144),
    206103150: (0.78960, 4.15913, 9.03081),
    201367065: (10.0546, 24.6466, 44.556),
    757450: (8.88492,),
    210490365: (3.48455,),
    413248763: (3.930792,),
}
KEPLER_20, GJ_357, QUIET, TOI_813, BINARY, KOI_608 = 6850504, 413248763, 1430163, 55525572, 5023948, 5562784
# The data directory also holds a catalogue, and stars whose planets are not in PLANETS.
_DIRECTORIES = ("k2", "kepler20", "kepler75", "kic10002792", "kic1430163", "kic5023948", "koi608", "tess")


def list_inputs(data):
    return [data / "transits" / name for name in _DIRECTORIES]


def read_stars(survey):
    batches = iterate_curve_batches(survey, np.array([[0, survey.table().rows]]), centroids=True)
    return {
        int(one): Star.from_curves(curves, n)
        for objects, curves in batches
        for n, one in enumerate(objects["object_id"])
    }
