"""`skysweep features` against the light-curve package, in CPU time for each curve of 300 points.

skysweep is timed through the command, reading and writing included, minus the time for a store of 10 objects.
light-curve gets float32 arrays in memory, sorted and unchecked, on one thread.
"""

import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import skysweep
from measuring import SKYSWEEP, make_temp_directory, measure_command, print_ratio
from peer_features import build_miner_extractor, build_miner_flux_extractor, build_snad_extractor

POINTS, OBJECTS, PEER_CURVES = 300, 300_000, 5000


def write_survey(directory, objects):
    rng = np.random.default_rng(0)
    directory.mkdir()
    for first in range(0, objects, 25_000):
        curves = 2 * min(25_000, objects - first)
        time_ = np.sort(rng.uniform(58200, 59200, (curves, POINTS)).round(5), axis=1)
        error = rng.uniform(0.02, 0.1, time_.shape).astype("f4")
        mag = (rng.uniform(14, 20, (curves, 1)) + error * rng.normal(size=time_.shape)).astype("f4")
        lists = {"mjd": time_, "mag": mag, "magerr": error}
        table = {name: pa.FixedSizeListArray.from_arrays(values.ravel(), POINTS) for name, values in lists.items()}
        table |= {"id": first + np.arange(curves) // 2, "band": ["g", "r"] * (curves // 2)}
        pq.write_table(pa.table(table), directory / f"{first}.parquet", use_dictionary=False)
    # light-curve is twice as fast on arrays that own their memory as on views.
    arrays = (time_ - 58200).astype("f4"), mag, error
    curves = [tuple(values[row].copy() for values in arrays) for row in range(min(PEER_CURVES, len(mag)))]
    return skysweep.ingest(directory, directory.with_suffix(".zarr")).path, curves


def time_extractor(extractor, curves):
    costs = []
    for _ in range(3):
        started = time.process_time()
        extractor.many(curves, n_jobs=1, sorted=True, check=False)
        costs.append(time.process_time() - started)
    return min(costs) / len(curves)


with make_temp_directory() as directory:
    tiny, _ = write_survey(Path(directory, "tiny"), 10)
    large, curves = write_survey(Path(directory, "large"), OBJECTS)
    fluxes = [(t, 10 ** (-0.4 * (m - 20)), 0.921 * e * 10 ** (-0.4 * (m - 20))) for t, m, e in curves]
    for name, extractor in (("snad", build_snad_extractor), ("miner", build_miner_extractor)):
        for periodogram in (False, True):
            options = ["--set", name, "--periodogram" if periodogram else "--no-periodogram", "--workers", 1]
            options += ["--to", Path(directory, "result"), "--overwrite"]
            start_up, total = (
                min(measure_command(*SKYSWEEP, "features", store, *options).cpu_seconds for _ in range(runs))
                for store, runs in ((tiny, 4), (large, 1 if periodogram else 4))
            )
            seconds = (total - start_up) / (2 * OBJECTS)
            peer_seconds = time_extractor(extractor(periodogram), curves)
            peer_seconds += time_extractor(build_miner_flux_extractor(), fluxes) if name == "miner" else 0
            job = f"`{name}` features of a curve{', no periodogram' * (not periodogram)}"
            print_ratio(job, seconds, "light-curve", peer_seconds)
