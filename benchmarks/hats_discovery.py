"""Time and requests to find and stat the leaves of a HATS catalogue of 10,000 partitions."""

import os
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from unittest.mock import patch

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import s3fs

from hats_catalogues import make_stars, serve_directory, write_catalogue
from skysweep import SkysweepError
from skysweep.ingestion.inputs import IngestInputs
from skysweep.io.readers.discovery import find_tables
from systems.machine import Machine
from systems.object_storage import start_minio

PARTITION_COUNT = 10_000
LATENCY_SECONDS = 0.02


def measure_discovery(label, location, requests):
    """`requests` is a list that gains an item, starting with the method's name, for each request."""
    for step, discover in (
        ("find", lambda: find_tables([location])),
        ("find and stat", lambda: IngestInputs.from_arguments(location)),
    ):
        requests.clear()
        start = time.perf_counter()
        try:
            discover()
        except SkysweepError as error:
            print(f"{label}, {step}: {error}")
            continue
        counts = dict(Counter(request[0] for request in requests))
        print(f"{label}, {step}: {time.perf_counter() - start:.2f} s, requests {counts}", flush=True)


def measure_bucket(label, catalogue, server_directory):
    requests, call_s3 = [], s3fs.S3FileSystem.get_s3

    async def get_counting_client(system, *arguments):
        client = await call_s3(system, *arguments)
        client.meta.events.register("before-call", count_request, unique_id="count")
        return client

    def count_request(model, **_):
        requests.append([model.name])

    with Machine(server_directory, isolated=False) as machine, patch.dict(os.environ, start_minio(machine)):
        s3fs.S3FileSystem(skip_instance_cache=True).put(f"{catalogue}/", "sky/hats", recursive=True)
        with patch.object(s3fs.S3FileSystem, "get_s3", get_counting_client):
            measure_discovery(label, "s3://sky/hats", requests)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        stars = make_stars(range(PARTITION_COUNT), stars_per_pixel=1)
        for name, suffix in (("files", ".parquet"), ("directories", "/")):
            catalogue = write_catalogue(Path(scratch, name), stars, suffix)
            measure_discovery(f"disk, {name}", catalogue, [])
            with serve_directory(catalogue, latency=LATENCY_SECONDS) as server:
                measure_discovery(f"HTTP without listings, {name}", server.url, server.requests)
        (server_directory := Path(scratch, "s3")).mkdir()
        measure_bucket("S3, directories", catalogue, server_directory)
