import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import skysweep
from skysweep import SkysweepError

pytestmark = pytest.mark.slow


def test_feature_classifier_is_accurate_and_calibrated_on_snad_tags(snad, data, tmp_path):
    result = skysweep.learn_artefacts(snad, tmp_path / "model", labels=data / "snad" / "tags.csv")
    table = skysweep.query(result).merge(pd.read_csv(data / "snad" / "tags.csv"), left_on="object_id", right_on="oid")
    assert len(table) == 1635 and ((table["label"] == "artefact") == (table["artefact"] > 0)).all()
    assert 0.93 < result.header["summary"]["roc_auc"] < roc_auc_score(table["artefact"], table["score"]) < 0.96
    by_score = table.groupby(table["score"] // 0.25)[["score", "artefact"]].mean()
    np.testing.assert_allclose(by_score["score"], by_score["artefact"], atol=0.06)
    assert "ROC-AUC is 0.9" in skysweep.report(result).read_text()


def write_planted_labels(curves, path):
    planted = skysweep.query(curves, table="planted").merge(
        skysweep.query(curves, columns=["object_id", "ra", "dec"]), on="object_id", suffixes=("_", "")
    )
    planted.assign(artefact=planted["category"] == "artefact")[["object_id", "ra", "dec", "artefact"]].to_csv(path)
    return planted


def test_classifier_demotes_artefacts_in_another_survey(curves, features, snad, tmp_path):
    write_planted_labels(curves, tmp_path / "tags.csv")
    model = skysweep.learn_artefacts(features, tmp_path / "model", labels=tmp_path / "tags.csv")
    other = skysweep.simulate_lightcurves(
        tmp_path / "other", objects=5000, variables=0.003, oddities=0.005, artefacts=0.01, seed=6
    )
    planted = write_planted_labels(other, tmp_path / "unused.csv")
    bogus, events = (
        planted["object_id"][mask] for mask in (planted["category"] == "artefact", planted["kind"] == "transient")
    )
    baseline, demoted = (
        skysweep.query(
            skysweep.find_anomalies(other, tmp_path / f"odd{number}", grouping=False, top=200, artefacts=classifier)
        )
        for number, classifier in enumerate((None, model))
    )
    assert baseline["object_id"][:50].isin(bogus).sum() > 10 > 2 > demoted["object_id"][:50].isin(bogus).sum()
    assert events.isin(demoted["object_id"][:50]).sum() >= events.isin(baseline["object_id"][:50]).sum() > 5
    assert demoted["score"].is_monotonic_decreasing and demoted["likely_artefact"].equals(
        demoted["artefact_probability"] >= 0.5
    )
    mined = skysweep.query(skysweep.mine(other, tmp_path / "mined", artefacts=model, neighbours=200)).set_index(
        "object_id"
    )
    assert (mined["verdict"].reindex(bogus).dropna() == "likely artefact").mean() > 0.8
    assert (mined["verdict"].reindex(events) == "transient").mean() > 0.7
    with pytest.raises(SkysweepError, match="of the classifier's features"):
        skysweep.find_anomalies(snad, tmp_path / "unfit", artefacts=model)
    (tmp_path / "few.csv").write_text("".join((tmp_path / "tags.csv").read_text().splitlines(True)[:6]))
    with pytest.raises(SkysweepError, match="at least 5"):
        skysweep.learn_artefacts(features, tmp_path / "few", labels=tmp_path / "few.csv")


def test_frame_classifier_separates_simulated_sequences(tmp_path):
    first, second = (
        skysweep.simulate_cutouts(tmp_path / f"s{seed}", objects=count, frames=6, shares={"real": 0.5}, seed=seed)
        for seed, count in ((0, 600), (1, 200))
    )
    objects, others = (
        skysweep.query(store, table="planted").drop_duplicates("object_id").set_index("object_id")["kind"]
        for store in (first, second)
    )
    objects.replace({"real": "variable"}).where(objects == "real", "artefact/" + objects).rename("tags").to_csv(
        tmp_path / "tags.csv"
    )
    skysweep.import_labels(tmp_path / "tags.csv", labels=tmp_path / "base")
    model = skysweep.learn_artefacts(first, tmp_path / "model", labels=tmp_path / "base")
    scored = skysweep.query(result := skysweep.learn_artefacts(second, tmp_path / "scored", reference=model))
    assert (
        model.header["summary"]["roc_auc"] > 0.8
        and roc_auc_score(others[scored["object_id"]] != "real", scored["score"]) > 0.8
    )
    assert (
        skysweep.export_artefacts(first, tmp_path / "frames.parquet", labels=tmp_path / "base")
        == 6 * (objects != "real").sum()
    )

    # A search of light curves finds those objects' probabilities by position.
    table = pd.concat([scored[["ra", "dec"]], pd.DataFrame({"ra": [5.0], "dec": [5.0]})], ignore_index=True)
    table.assign(id=table.index, a=np.random.default_rng(0).normal(size=len(table))).to_csv(
        tmp_path / "f.csv", index=False
    )
    anomalies = skysweep.find_anomalies(
        skysweep.ingest(tmp_path / "f.csv", tmp_path / "f", kind="features"), tmp_path / "odd", artefacts=result
    )
    np.testing.assert_array_equal(
        skysweep.query(anomalies).sort_values("object_id")["artefact_probability"], [*scored["score"], np.nan]
    )
