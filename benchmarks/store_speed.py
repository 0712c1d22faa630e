"""Ingest of ten million stars against hats-import, and cone queries against LSDB."""

import shutil
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

import skysweep
from measuring import SKYSWEEP, make_temp_directory, measure_command, measure_fastest, print_ratio

WORKERS = 2


def run_hats_import(files, directory, threshold, order):
    from distributed import Client
    from hats_import import ImportArguments, pipeline_with_client
    from hats_import.catalog.file_readers import ParquetPyarrowReader

    arguments = ImportArguments(
        input_path=files,
        file_reader=ParquetPyarrowReader(chunksize=1_000_000),
        output_path=directory,
        output_artifact_name="hats",
        pixel_threshold=int(threshold),
        highest_healpix_order=int(order),
        progress_bar=False,
        resume=False,
    )
    with Client(n_workers=WORKERS, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as client:
        pipeline_with_client(arguments, client)


def query_lsdb_cone(catalogue, ra, dec, radius):
    import lsdb

    cone = lsdb.ConeSearch(float(ra), float(dec), float(radius) * 3600)
    return lsdb.open_catalog(catalogue, search_filter=cone).compute(progress_bar=False)


def time_median(function, centres):
    seconds = []
    for centre in centres:
        started = time.perf_counter()
        function(*centre)
        seconds.append(time.perf_counter() - started)
    return float(np.median(seconds))


def write_shuffled_files(directory):
    survey = skysweep.simulate_stars(directory / "simulated", radius=48.5, streams=0, seed=5)
    skysweep.export(survey, directory / "all.parquet")
    stars = pq.read_table(directory / "all.parquet")
    stars = stars.take(np.random.default_rng(0).permutation(len(stars))[:10_000_000])
    (directory / "files").mkdir()
    for start in range(0, len(stars), 1_000_000):
        pq.write_table(stars.slice(start, 1_000_000), directory / "files" / f"{start}.parquet")
    print(f"{len(stars):,} stars")
    return directory / "files"


def main(directory):
    files, store = write_shuffled_files(directory), directory / "store"
    ingest_cost = measure_fastest(2, *SKYSWEEP, "ingest", files, "--to", store, "--workers", WORKERS, "--overwrite")
    catalogues, times = [], []
    for threshold, order in ((250_000, 5), (1_000_000, 4), (4_000_000, 2)):
        output = directory / f"hats-{threshold}"
        shutil.rmtree(output, ignore_errors=True)
        peer = measure_command(sys.executable, __file__, "hats_import", files, output, threshold, order)
        times.append(peer.seconds)
        catalogues.append(output / "hats")
    print_ratio("ingest of 10 million stars", ingest_cost.seconds, "hats-import", min(times))

    centres = np.random.default_rng(1).uniform([140, 15], [180, 55], (15, 2))
    for radius in (0.1, 1.0, 5.0):
        matches = skysweep.query(store, cone=(*centres[0], radius))
        assert set(matches["source_id"]) == set(query_lsdb_cone(catalogues[0], *centres[0], radius)["source_id"])
        cones = [(*centre, radius) for centre in centres]
        cost = time_median(lambda *cone: skysweep.query(store, cone=cone), cones)
        peer = min(time_median(lambda *cone, path=path: query_lsdb_cone(path, *cone), cones) for path in catalogues)
        print_ratio(f"a cone of {radius:g}°", cost, "LSDB", peer)
    cost = measure_fastest(
        3, *SKYSWEEP, "query", store, "--cone", 160, 35, 1, "--output", directory / "cone.parquet", "--overwrite"
    )
    peer = measure_fastest(3, sys.executable, __file__, "lsdb_cone", catalogues[0], 160, 35, 1)
    print_ratio("a cone of 1° from a new process", cost.seconds, "LSDB", peer.seconds)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        {"hats_import": run_hats_import, "lsdb_cone": query_lsdb_cone}[sys.argv[1]](*sys.argv[2:])
    else:
        with make_temp_directory() as name:
            main(Path(name))
