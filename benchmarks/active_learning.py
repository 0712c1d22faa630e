"""Against coniferest: true positives in 100 answers on SNAD's tags, and suggestion latency on a million objects."""

import sys
import time

import numpy as np
import pandas as pd
from coniferest.aadforest import AADForest
from coniferest.pineforest import PineForest

import skysweep
from measuring import DATA, make_temp_directory, print_ratio


class PeerSearch:
    """A coniferest model with the `suggest` and `label` methods of ActiveSearch."""

    def __init__(self, model, table):
        self.model, self.ids, self.labels = model, table["object_id"].to_numpy(), {}
        self.values = np.ascontiguousarray(table.iloc[:, 3:].fillna(table.iloc[:, 3:].median()), np.float32)

    def suggest(self):
        rows = list(self.labels)
        self.model.fit_known(self.values, self.values[rows], np.array(list(self.labels.values()), int))
        scores = self.model.score_samples(self.values)
        scores[rows] = np.inf
        self.row = scores.argmin()
        return self.ids[self.row]

    def label(self, _, interesting):
        self.labels[self.row] = -1 if interesting else 1


def replay_labels(search, target_ids, answer_count):
    """Return the number of suggestions in `target_ids`, and their median latency in seconds."""
    hit_count, latencies, object_id = 0, [], search.suggest()
    for _ in range(answer_count):
        hit_count += object_id in target_ids
        started = time.perf_counter()
        search.label(object_id, object_id in target_ids)
        object_id = search.suggest()
        latencies.append(time.perf_counter() - started)
    return hit_count, np.median(latencies)


def iterate_searches(store, seed):
    table = skysweep.query(store)
    for method in ("default", "aad", "pineforest"):
        yield method, skysweep.ActiveSearch(store, seed, method=method)
    yield "coniferest's AAD", PeerSearch(AADForest(random_seed=seed), table)
    yield "coniferest's PineForest", PeerSearch(PineForest(random_seed=seed), table)


def measure_tags(directory, snad):
    known = pd.read_csv(DATA / "snad" / "tags.csv").set_index("oid")["tags"].fillna("").str.split(";").explode()
    rows = [
        {"search": name, "tag": tag, "hits": replay_labels(search, set(known.index[known == tag]), 100)[0]}
        for tag in ("SN", "M_dwarf_flare", "QSO")
        for seed in range(5)
        for name, search in iterate_searches(snad, seed)
    ]
    print(pd.DataFrame(rows).pivot_table("hits", "search", "tag", ["mean", "std"]).round(1), flush=True)


def measure_latency(directory, snad):
    real = skysweep.query(snad).iloc[:, 3:]
    resampled = real.sample(1_000_000, replace=True, random_state=0, ignore_index=True)
    (resampled * np.random.default_rng(0).normal(1, 0.1, resampled.shape)).to_parquet(f"{directory}/many.parquet")
    million, seconds = skysweep.ingest(f"{directory}/many.parquet", f"{directory}/many", kind="features"), {}
    for name, search in iterate_searches(million, 0):
        seconds[name] = replay_labels(search, range(0, 1_000_000, 2), 5 if isinstance(search, PeerSearch) else 100)[1]
        if not isinstance(search, PeerSearch):
            ranked = search.ranking().query("object_id not in @search.labels")["object_id"].tolist()
            print(f"{name}: the next suggestion has rank {ranked.index(search.suggest()) + 1} if all are scored")
    for method, peer in (("default", "PineForest"), ("pineforest", "PineForest"), ("aad", "AAD")):
        peer = f"coniferest's {peer}"
        print_ratio(f"a suggestion among a million objects, `{method}`", seconds[method], peer, seconds[peer])


def measure_simulated(directory, snad):
    curves = skysweep.simulate_lightcurves(f"{directory}/curves", objects=20_000, oddities=0.005, seed=1)
    features = skysweep.compute_features(curves, f"{directory}/features")
    planted = skysweep.query(curves, table="planted")
    kinds = {kind: set(ids) for kind, ids in planted.groupby("kind")["object_id"] if len(ids) > 15}
    rows = [
        {"search": name, "kind": f"{kind}, {len(ids)}", "hits": replay_labels(search, ids, 100)[0]}
        for kind, ids in kinds.items()
        for name, search in iterate_searches(features, 0)
    ]
    print(pd.DataFrame(rows).pivot_table("hits", "kind", "search", "sum", margins=True).to_string())


PARTS = {"tags": measure_tags, "waits": measure_latency, "simulated": measure_simulated}
for part in sys.argv[1:] or PARTS:
    with make_temp_directory() as directory:
        PARTS[part](directory, skysweep.ingest(DATA / "snad" / "features.parquet", f"{directory}/snad"))
