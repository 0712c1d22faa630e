"""Time and bytes for the client to plan and submit the tasks of a 2-billion-row survey.

The stores have every table's metadata and the sky index, but no shards. Tasks go to a real scheduler without
workers, and timing stops when it has received them all.
"""

import time
from pathlib import Path

import hpgeom
import numpy as np
from astropy.coordinates import SkyCoord
from distributed import Client, LocalCluster

import skysweep
from measuring import make_temp_directory
from skysweep.engine import runner
from skysweep.ingestion.shards import write_index
from skysweep.store import schema
from skysweep.store.area import describe_area
from skysweep.store.writer import open_writer
from skysweep.store.zarr_layout import create_table

ROWS, POINTS_PER_OBJECT, CORES = 2_000_000_000, 300, 1000


def create_metadata_store(path, kind, tables):
    pixels = np.arange(12 * 4**schema.INDEX_ORDER)
    latitude = SkyCoord(*hpgeom.pixel_to_angle(2**schema.INDEX_ORDER, pixels), unit="deg").galactic.b.deg
    density = 1 + 60 * np.exp(-np.abs(latitude) / 7)
    counts = np.diff(np.r_[0, np.round(np.cumsum(density) / density.sum() * ROWS)]).astype(int)
    with open_writer(path, False) as writer:
        staging = writer.get_staging_directory("metadata")
        for name, (columns, rows) in tables.items():
            create_table(staging / name, columns, rows)
        area = describe_area(write_index([(pixels, counts)], staging))
        header = {"inputs": [], "settings": {}, "summary": {"bands": ["g", "r"]}, "area": area}
        return writer.publish_tables(staging, kind, [*tables, schema.INDEX_TABLE], header)


class SubmissionComplete(Exception):
    pass


def time_submission(search, survey, to, cluster):
    """Return the seconds until the scheduler has every task of the first stage, the task count, and their bytes."""
    sizes, pickle_item = [], runner.pickle_item

    class InterruptedAsCompleted(runner.as_completed):
        def __iter__(self):
            while len(cluster.scheduler.tasks) < len(sizes):
                time.sleep(0.001)
            outcome.extend([time.perf_counter() - started, len(sizes), sum(sizes)])
            raise SubmissionComplete

    def pickle_and_count(item):
        sizes.append(len(pickled := pickle_item(item)))
        return pickled

    outcome, original = [], runner.as_completed
    runner.as_completed, runner.pickle_item = InterruptedAsCompleted, pickle_and_count
    with Client(cluster, set_as_default=False) as client:
        started = time.perf_counter()
        try:
            search(survey, to, cluster=client)
        except SubmissionComplete:
            runner.as_completed, runner.pickle_item = original, pickle_item
    while cluster.scheduler.tasks:
        time.sleep(0.01)
    return outcome


def main(directory, cluster):
    objects = (*schema.build_object_columns(False), schema.POINT_COUNT, schema.FIRST_POINT)
    points = schema.build_point_columns(False, ("g", "r"), "mag", "mag")
    stars = create_metadata_store(directory / "stars", "stars", {"objects": (schema.STAR_COLUMNS, ROWS)})
    curves = create_metadata_store(
        directory / "curves", "lightcurves", {"objects": (objects, ROWS), "points": (points, ROWS * POINTS_PER_OBJECT)}
    )
    for name, search, survey in (
        ("streams", skysweep.find_streams, stars),
        ("features", skysweep.compute_features, curves),
        ("flares", skysweep.find_flares, curves),
    ):
        (directory / "plan.toml").write_text(f'survey = "{survey.path.name}"\n[searches.{name}]')
        cost = skysweep.estimate(directory / "plan.toml").iloc[1]
        seconds, tasks, byte_count = min(time_submission(search, survey, directory / name, cluster) for _ in range(3))
        run_time = 3600 * cost["cpu_hours"] / min(CORES, tasks)
        print(
            f"{name}: {tasks:,} tasks of {byte_count / 1e6:.2f} MB in {seconds:.2f} s; "
            f"{seconds / run_time:.2%} of {run_time:.0f} s"
        )


if __name__ == "__main__":
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with make_temp_directory() as directory, LocalCluster(n_workers=0, **loopback) as cluster:
        main(Path(directory), cluster)
