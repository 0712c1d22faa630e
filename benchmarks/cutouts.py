"""Ingest against fastavro with astropy, features against ZTF's score, label counts, interval coverage and latency."""

import gzip
import io
import json
import sys
import tarfile
import time
import warnings
from pathlib import Path

import fastavro
import numpy as np
import pandas as pd
from astropy.io import fits
from fastavro.read import HEADER_SCHEMA

from measuring import DATA, SKYSWEEP, make_temp_directory, measure_fastest, print_ratio

TARBALL = DATA / "alerts" / "ztf_alerts.tar.gz"
CUTOUTS = ("cutoutScience", "cutoutTemplate", "cutoutDifference")


def read_with_peer(tarball, tuned):
    """Read each packet and its images, storing nothing. With `tuned`, parse each schema once and skip the history."""
    warnings.simplefilter("ignore")
    header, schemas = fastavro.parse_schema(HEADER_SCHEMA), {}
    with tarfile.open(tarball, "r|gz") as archive:
        for member in archive:
            file = io.BytesIO(archive.extractfile(member).read())
            if tuned:
                if (text := fastavro.schemaless_reader(file, header)["meta"]["avro.schema"]) not in schemas:
                    schema = json.loads(text)
                    fields = [item for item in schema["fields"] if item["name"] not in ("prv_candidates", "fp_hists")]
                    schemas[text] = fastavro.parse_schema(schema), fastavro.parse_schema(schema | {"fields": fields})
                for _ in ("count", "size"):
                    fastavro.schemaless_reader(file, "long")
            packet = fastavro.schemaless_reader(file, *schemas[text]) if tuned else next(fastavro.reader(file))
            for name in CUTOUTS:
                fits.getdata(io.BytesIO(gzip.decompress(packet[name]["stampData"])), ignore_missing_simple=True)


def time_fastest(function):
    times = []
    for number in range(5):
        started = time.perf_counter()
        function(number)
        times.append(time.perf_counter() - started)
    return min(times)


def write_night(path, copies):
    """Write a tarball with `copies` copies of each real packet, under new ids."""
    from real_alerts import read_members

    with tarfile.open(path, "w:gz", compresslevel=1) as archive:
        for content in read_members(TARBALL).values():
            reader = fastavro.reader(io.BytesIO(content))
            candid, old = next(reader)["candid"], io.BytesIO()
            fastavro.schemaless_writer(old, "long", candid)
            for copy in range(copies):
                fastavro.schemaless_writer(new := io.BytesIO(), "long", candid + 10**5 * 7919 * copy)
                (member := tarfile.TarInfo(f"{candid}-{copy}.avro")).size = len(content)
                archive.addfile(member, io.BytesIO(content.replace(old.getvalue(), new.getvalue())))


def measure_ingest(directory):
    import skysweep
    from real_alerts import compute_auc_against_drb

    seconds = time_fastest(lambda number: skysweep.ingest(TARBALL, f"{directory}/real{number}"))
    peer_seconds = [time_fastest(lambda _, tuned=tuned: read_with_peer(TARBALL, tuned)) for tuned in (False, True)]
    for name, peer_time in zip(("fastavro and astropy", "the same, tuned"), peer_seconds, strict=True):
        print_ratio("ingest of 299 alerts, in Python", seconds, name, peer_time)
    print(f"ROC-AUC against drb: {compute_auc_against_drb(f'{directory}/real0', 20):.3f}")
    write_night(f"{directory}/night.tar.gz", 100)
    for path, runs, count in ((TARBALL, 3, "299"), (Path(directory, "night.tar.gz"), 1, "29,900")):
        command = [*SKYSWEEP, "ingest", path, "--to", f"{directory}/s", "--overwrite"]
        peer_seconds = measure_fastest(runs, sys.executable, __file__, "peer", path).seconds
        for label, options in (("one worker", ["--workers", 1]), ("two", ["--workers", 2]))[: 1 + (runs == 1)]:
            seconds = measure_fastest(runs, *command, *options).seconds
            print_ratio(f"ingest of {count} alerts by command, {label}", seconds, "the same, tuned", peer_seconds)


def measure_labels(directory):
    import skysweep
    from labeller import Labeller
    from skysweep.searches.classify.shares import estimate_fractions

    stores = [skysweep.simulate_cutouts(f"{directory}/s{seed}", objects=10_000, seed=seed) for seed in range(10, 15)]
    for step in (Labeller.label_next_grid, Labeller.label_at_random):
        counts = [Labeller([store], seed=seed).count_labels_needed(0.9, step) for store in stores for seed in range(4)]
        print(f"{step.__name__}: median {np.median(counts)}, from {min(counts)} to {max(counts)}", flush=True)
    rows = []
    for number, store in enumerate(stores):
        detectors = skysweep.query(store)["detector"].to_numpy()
        for seed in range(8):
            labeller = Labeller([store], seed=100 * number + seed)
            for grids in range(1, 17):
                model = labeller.label_next_grid()
                for by in (None, "detector") if grids in (2, 4, 16) else ():
                    truth = pd.crosstab(
                        detectors if by else np.full(len(detectors), ""), labeller.truths[0], normalize="index"
                    ).stack()
                    estimates = estimate_fractions(labeller.classifier, model, [0], by)
                    estimates = estimates.set_index(["group", "class"]).reindex(truth.index)
                    # A class without labels has no interval, which counts as not covered.
                    metrics = {
                        "covered": truth.between(estimates["low"], estimates["high"]),
                        "width": estimates["high"] - estimates["low"],
                    }
                    metric_table = pd.DataFrame(metrics).rename_axis(["group", "class"]).reset_index()
                    rows.append(metric_table.assign(labels=24 * grids, by=by or "run"))
    table = pd.concat(rows)
    print(table.pivot_table("covered", "class", ["by", "labels"], margins=True).round(3))
    print(table.pivot_table("width", "class", ["by", "labels"]).round(3))


def measure_latency(directory):
    import skysweep
    from app_client import AppClient
    from labeller import read_true_classes

    store = skysweep.simulate_cutouts(f"{directory}/many", objects=100_000)
    truth, times = read_true_classes(store), {"assign": [], "grid": []}

    def time_request(name, **values):
        started = time.perf_counter()
        response = client.post_api(name, **values).json()
        times[name].append(time.perf_counter() - started)
        return response

    with skysweep.review(store, labels=f"{directory}/base", port=0, wait=False) as server:
        client = AppClient(server.url).load_page(server.link)
        for _ in range(41):
            for cell in time_request("grid", skipped=[]):
                time_request("assign", rows=[cell["row"]], names=[truth[cell["row"]]])
    print(f"the first grid, with loading: {times['grid'].pop(0):.1f} s")
    print({name: f"median {np.median(values):.3f} s, longest {max(values):.3f} s" for name, values in times.items()})
    options = ["--labels", f"{directory}/base", "--to", f"{directory}/classes"]
    print("classify:", measure_fastest(1, *SKYSWEEP, "classify", store.path, *options))


def measure_artefacts(directory):
    import skysweep

    saved = np.load(DATA / "snad" / "frame_embeddings.npz")
    pd.DataFrame(saved["X"]).add_prefix("x").assign(oid=saved["oid"]).to_parquet(f"{directory}/frames.parquet")
    pd.DataFrame({name: saved[name] for name in ("oid", "artefact")}).to_csv(f"{directory}/frames.csv")
    for number, (table, tags) in enumerate(
        [
            (DATA / "snad" / "features.parquet", DATA / "snad" / "tags.csv"),
            (f"{directory}/frames.parquet", f"{directory}/frames.csv"),
        ]
    ):
        store = skysweep.ingest(table, f"{directory}/f{number}", kind="features")
        result = skysweep.learn_artefacts(store, f"{directory}/m{number}", labels=tags)
        print(Path(table).name, result.header["summary"], flush=True)
    frames = skysweep.simulate_cutouts(f"{directory}/sequences", objects=2000, frames=12, shares={"real": 0.5})
    planted = skysweep.query(frames, table="planted").drop_duplicates("object_id")
    planted.assign(artefact=planted["kind"] != "real")[["object_id", "artefact"]].to_csv(f"{directory}/sequences.csv")
    result = skysweep.learn_artefacts(frames, f"{directory}/networks", labels=f"{directory}/sequences.csv")
    print("simulated frames", result.header["summary"], result.header["timing"]["seconds"])


if __name__ == "__main__":
    if sys.argv[1:2] == ["peer"]:
        read_with_peer(sys.argv[2], tuned=True)
    else:
        parts = {"ingest": measure_ingest, "labels": measure_labels}
        parts |= {"waits": measure_latency, "artefacts": measure_artefacts}
        for part in sys.argv[1:] or parts:
            with make_temp_directory() as directory:
                parts[part](directory)
