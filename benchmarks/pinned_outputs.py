"""Record the outputs of the demo and of every search on real data, or compare two such records.

    python benchmarks/pinned_outputs.py record DIRECTORY     # once with each version of the code
    python benchmarks/pinned_outputs.py compare BEFORE AFTER

It uses only the public API, so that it runs on any version. A record that was interrupted resumes.
"""

import sys
from pathlib import Path

import numpy as np

import skysweep
from measuring import DATA


def record_outputs(directory):
    def run_step(name, function, source, **options):
        path = directory / f"{name}.zarr"
        return path if (path / "zarr.json").exists() else function(source, path, workers=1, **options)

    if not (directory / "demo" / "report.html").exists():
        skysweep.demo(directory / "demo", workers=1, overwrite=True)
    labels = directory / "labels.sqlite"
    stars = run_step("gd1", skysweep.ingest, DATA / "gaia" / "gd1_box.parquet")
    run_step("streams", skysweep.find_streams, stars, known=DATA / "gaia" / "known")
    run_step("stream_injection", skysweep.inject_streams, directory / "demo" / "stars.zarr", densities=[15], count=1)

    curves = run_step("variables", skysweep.ingest, DATA / "ztf" / "variables.parquet")
    features = run_step("features", skysweep.compute_features, curves)
    run_step("anomalies", skysweep.find_anomalies, features, detector="ensemble", known=DATA / "ztf" / "gcvs.parquet")
    run_step("knndd", skysweep.find_anomalies, curves, detector="knndd")
    run_step("flares", skysweep.find_flares, curves)
    run_step("flare_injection", skysweep.inject_flares, curves, count=10)
    supernovae = run_step("supernovae", skysweep.ingest, DATA / "ztf" / "supernovae")
    run_step("fits", skysweep.fit_curves, supernovae)
    run_step("formulas", skysweep.find_formula, supernovae, steps=4, around=(20, 80))
    events = run_step("tde", skysweep.ingest, DATA / "ztf" / "tde.parquet")
    run_step("transients", skysweep.mine, events, templates=100)
    run_step(
        "transient_injection", skysweep.inject_transients, directory / "demo" / "curves.zarr", count=10, templates=100
    )

    tess = run_step("tess", skysweep.ingest, DATA / "transits" / "tess")
    run_step("transits", skysweep.find_transits, tess)
    run_step("transit_injection", skysweep.inject_transits, tess, snrs=[12], count=2)

    snad = run_step("snad", skysweep.ingest, DATA / "snad" / "features.parquet")
    skysweep.import_labels(DATA / "snad" / "tags.csv", labels=labels, store=snad, user="snad")
    run_step("reranked", skysweep.rerank, snad, labels=labels, goal="supernova")
    run_step("artefacts", skysweep.learn_artefacts, snad, labels=labels)
    run_step("alerts", skysweep.ingest, DATA / "alerts" / "ztf_alerts.tar.gz")


def list_differences(before, after):
    for path in sorted(before.rglob("*.zarr")):
        name = path.relative_to(before)
        old, new = skysweep.open_store(path), skysweep.open_store(after / name)
        old_settings = {key: value for key, value in old.header["settings"].items() if str(before) not in str(value)}
        for key, value in {"tables": old.table_names, "summary": old.header["summary"]}.items():
            if new.header[key] != value:
                yield f"{name}: {key} was {value}, and is {new.header[key]}"
        if changed := [key for key, value in old_settings.items() if new.header["settings"].get(key, ...) != value]:
            yield f"{name}: settings {changed} differ"
        for table in set(old.table_names) & set(new.table_names):
            old_columns, new_columns = old.table(table).read(), new.table(table).read()
            if list(old_columns) != list(new_columns):
                yield f"{name}/{table}: the columns differ"
            for column in old_columns.keys() & new_columns.keys():
                values = old_columns[column]
                if not np.array_equal(values, new_columns[column], equal_nan=values.dtype.kind == "f"):
                    yield f"{name}/{table}: {column} differs"


if __name__ == "__main__":
    action, *directories = sys.argv[1], *(Path(argument).resolve() for argument in sys.argv[2:])
    if action == "record":
        record_outputs(*directories)
    else:
        differences = list(list_differences(*directories))
        print(*differences, f"{len(list(directories[0].rglob('*.zarr')))} stores compared", sep="\n")
        sys.exit(bool(differences))
