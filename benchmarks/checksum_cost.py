"""CPU time of ingest and cone queries, against another checkout: `python checksum_cost.py BASELINE_DIRECTORY`.

Commit abbd82e is the baseline without checksums. The two alternate job by job, so other load affects both alike.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

import skysweep
from measuring import ROOT, make_temp_directory

REPEAT_COUNT, FILE_COUNT, ROWS_PER_FILE, CONE_COUNT = 21, 4, 1_000_000, 500
RADII = (0.1, 1.0, 5.0)


def write_input_files(directory):
    rng = np.random.default_rng(0)
    for number in range(FILE_COUNT):
        names = ("pmra", "pmdec", "pmra_error", "pmdec_error", "parallax", "parallax_error", "mag", "color")
        stars = pd.DataFrame({name: rng.uniform(1, 20, ROWS_PER_FILE) for name in names})
        stars["ra"], stars["dec"] = rng.uniform(130, 190, ROWS_PER_FILE), rng.uniform(5, 65, ROWS_PER_FILE)
        stars["source_id"] = rng.permutation(ROWS_PER_FILE) * FILE_COUNT + number
        stars.to_parquet(directory / f"{number}.parquet")


def serve_jobs(input_pattern, store):
    """Run a job for each line of stdin (a cone query, or an ingest for null), and print its CPU seconds."""
    ingest, query = skysweep.ingest, skysweep.query
    for line in sys.stdin:
        if not (cone := json.loads(line)):
            shutil.rmtree(store, ignore_errors=True)
        started = time.process_time()
        # With one worker, an ingest runs in this process.
        query(store, cone=cone) if cone else ingest(input_pattern, store, workers=1)
        print(time.process_time() - started, flush=True)


def start_server(checkout, directory, store_name):
    search_path = os.pathsep.join(str(checkout / part) for part in ("workflows", "kernels", "cluster"))
    command = [sys.executable, __file__, "--serve", directory / "*.parquet", directory / store_name]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen(command, env=os.environ | {"PYTHONPATH": search_path}, text=True, **pipes)


def run_job(server, cone):
    print(json.dumps(cone), file=server.stdin, flush=True)
    return float(server.stdout.readline())


def compare_checkouts(baseline_checkout, directory):
    write_input_files(directory)
    centres = np.random.default_rng(1).uniform([140, 15], [180, 55], (CONE_COUNT, 2))
    jobs = {"ingest": [None] * REPEAT_COUNT}
    jobs |= {f"a cone of {radius:g}°": [[*centre, radius] for centre in centres] for radius in RADII}
    with (
        start_server(baseline_checkout, directory, "a.zarr") as baseline,
        start_server(ROOT, directory, "b.zarr") as current,
    ):
        for name, cones in jobs.items():
            seconds = np.array([[run_job(baseline, cone), run_job(current, cone)] for cone in cones])
            (before, after), ratio = 1000 * np.median(seconds, axis=0), np.median(seconds[:, 1] / seconds[:, 0])
            print(f"| {name} | {before:.2f} ms | {after:.2f} ms | {ratio:.3f} |", flush=True)


if __name__ == "__main__":
    if sys.argv[1] == "--serve":
        serve_jobs(*sys.argv[2:])
    else:
        with make_temp_directory() as name:
            compare_checkouts(Path(sys.argv[1]).resolve(), Path(name))
