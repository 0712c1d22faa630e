import numpy as np
import pandas as pd
import pytest
import xarray
from astropy.coordinates import SkyCoord

import skysweep
from skysweep.features import matrix
from skysweep.searches.anomalies import search
from skysweep.searches.anomalies.shapes import Background, find_shapes


def join_truth(result, curves):
    planted = skysweep.query(curves, table="planted")[["object_id", "category", "kind"]]
    return skysweep.query(result).merge(planted, how="left").fillna({"category": "quiet"})


@pytest.fixture(scope="module")
def odd(tmp_path_factory, features):
    return skysweep.find_anomalies(features, tmp_path_factory.mktemp("odd") / "result")


@pytest.mark.slow
def test_grouping_removes_artefacts_from_the_top_100(odd, curves, features, tmp_path):
    ungrouped = join_truth(skysweep.find_anomalies(features, tmp_path / "plain", grouping=False), curves)
    grouped = join_truth(odd, curves)
    before, after = (table["category"][:100].value_counts() for table in (ungrouped, grouped))
    assert before["artefact"] >= 25
    assert after.get("artefact", 0) <= before["artefact"] / 4
    assert after["oddity"] >= before["oddity"] >= 30
    assert set(grouped["category"][grouped["likely_artefact"]]) == {"artefact"}
    assert grouped["score"].is_monotonic_decreasing
    shapes = grouped[grouped["likely_artefact"]].merge(skysweep.query(odd, table="groups"), on="group")
    assert ((shapes["shape"] == "clump") == (shapes["kind"] == "ghost")).mean() > 0.9
    assert xarray.open_zarr(odd.path, group="candidates")["flagged"].dtype == bool


@pytest.mark.slow
def test_a_survey_with_no_artefacts_has_no_groups(tmp_path):
    curves = skysweep.simulate_lightcurves(tmp_path / "curves", objects=4000, variables=0.1, oddities=0.03, artefacts=0)
    assert skysweep.find_anomalies(curves, tmp_path / "odd", set="snad").header["summary"]["groups"] == 0


def test_trails_at_any_angle_are_separated_from_random_points():
    rng, grouped = np.random.default_rng(0), []
    for angle in np.radians(range(0, 180, 4)):
        trail = rng.uniform(-0.4, 0.4, (6, 1)) * [np.cos(angle), np.sin(angle)] + rng.normal(0.05, 3 / 3600, (6, 2))
        positions = np.vstack([trail, rng.uniform(-0.5, 0.5, (7, 2))])
        actual = find_shapes(
            positions, Background(np.vstack([positions, rng.uniform(-0.5, 0.5, (4000, 2))]), 0.002, 300)
        )
        grouped.append(np.isin(range(13), [member for shape in actual for member in shape.members]))
    assert np.mean(grouped, axis=0)[:6].mean() > 0.9
    assert np.mean(grouped, axis=0)[6:].mean() < 0.03


@pytest.mark.slow
def test_light_curves_and_their_features_give_equal_results(odd, curves, tmp_path):
    direct = skysweep.find_anomalies(curves, tmp_path / "direct")
    pd.testing.assert_frame_equal(skysweep.query(direct), skysweep.query(odd))
    rescored = skysweep.find_anomalies(curves, tmp_path / "again", reference=odd.path)
    pd.testing.assert_frame_equal(skysweep.query(rescored), skysweep.query(odd))


@pytest.mark.slow
def test_scores_are_comparable_across_patches_and_explained(tmp_path, monkeypatch):
    """The sky's two halves differ, and the smaller is ordinary too."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(9000, 4)), columns=list("abcd"))
    table = table.assign(id=range(9000), ra=np.linspace(0, 300, 9000), dec=10.0)
    table.loc[6000:, "a"] += 6
    table.loc[[10, 8000], "c"], table.loc[4000, "d"] = 25, -25
    table.to_parquet(tmp_path / "a.parquet")
    store = skysweep.ingest(tmp_path / "a.parquet", tmp_path / "store", kind="features")
    # 18 patches, so the reduction has two levels.
    monkeypatch.setattr(matrix, "_VALUES_PER_PATCH", 2048)
    monkeypatch.setattr(search, "SAMPLE_ROWS", 2048)
    result = skysweep.find_anomalies(store, tmp_path / "odd", detector="lof,gmm", top=300, workers=1)
    actual = skysweep.query(result)
    assert dict(zip(actual["object_id"][:3], actual["odd_features"], strict=False)) == {
        10: "c high",
        8000: "c high",
        4000: "d low",
    }
    assert 0.2 < (actual["object_id"] >= 6000).mean() < 0.55
    all_scores = skysweep.load_detector(result).score(table)["score"]
    np.testing.assert_allclose(actual["score"], all_scores.nlargest(300))


@pytest.mark.slow
def test_any_columns_of_a_star_store(survey, tmp_path):
    actual = skysweep.query(skysweep.find_anomalies(survey, tmp_path / "odd", features="pm??,pmdec", top=20))
    stars = skysweep.query(survey).set_index("source_id")
    speed = np.hypot(stars["pmra"], stars["pmdec"])
    assert (speed[actual["object_id"]] > speed.quantile(0.99)).all()


@pytest.mark.slow
def test_known_variables_are_matched_or_dropped(variables, data, tmp_path):
    options = {"set": "miner", "known": data / "ztf" / "gcvs.parquet"}
    matched = skysweep.query(skysweep.find_anomalies(variables, tmp_path / "named", **options))
    gcvs = pd.read_parquet(options["known"]).dropna()
    nearest, distance, _ = SkyCoord(matched["ra"], matched["dec"], unit="deg").match_to_catalog_sky(
        SkyCoord(gcvs["ra"], gcvs["dec"], unit="deg")
    )
    known = distance.arcsec < 2
    assert 10 < known.sum() < len(matched)
    assert matched["known_type"].tolist() == np.where(known, gcvs["VarType"].str.strip().iloc[nearest], "").tolist()
    np.testing.assert_allclose(matched["known_separation"][known], distance.arcsec[known], atol=1e-6)
    rest = skysweep.query(skysweep.find_anomalies(variables, tmp_path / "rest", drop_known=True, **options))
    assert rest["object_id"].tolist() == matched["object_id"][~known].tolist()


@pytest.mark.slow
def test_result_is_empty_if_all_objects_are_known(curves, features, tmp_path):
    skysweep.export(curves, tmp_path / "all.csv")
    options = {"known": tmp_path / "all.csv", "drop_known": True, "top": 20}
    for name, function in (
        ("odd", skysweep.find_anomalies),
        ("mined", skysweep.mine),
        ("flares", skysweep.find_flares),
    ):
        result = function(features if name == "odd" else curves, tmp_path / name, **options)
        assert result.table().rows == 0 < result.header["summary"]["known_left_out"]
        assert "0 candidates" in skysweep.report(result).read_text()


@pytest.mark.slow
def test_short_curves_are_excluded_and_text_ids_are_escaped(tmp_path):
    rng = np.random.default_rng(0)
    ids = ["<script>$x^$</script>", *(f"star {number}" for number in range(11))]
    table = pd.DataFrame({"name": np.repeat(ids, 60), "mjd": rng.uniform(0, 99, 720), "flux": rng.normal(size=720)})
    table.loc[:59, "flux"] = 9 * np.sin(table["mjd"][:60])
    table[:-55].to_csv(tmp_path / "a.csv")
    result = skysweep.find_anomalies(skysweep.ingest(tmp_path / "a.csv", tmp_path / "curves"), tmp_path / "odd")
    assert result.header["summary"]["left_out"] == 1
    assert skysweep.query(result, ids=ids[:1])["period"][0] == pytest.approx(2 * np.pi, rel=0.01)
    page = skysweep.report(result).read_text()
    assert "<script>" not in page
    assert page.count("<img") == 11
