import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray
from astropy import units as u
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.table import Table
from astropy.time import Time
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

import skysweep
from skysweep import SkysweepError
from skysweep.ingestion import row_store, sorted_runs
from skysweep.ingestion.lightcurves import fragments, id_matching, point_shuffle
from skysweep.store import zarr_layout
from toy_curves import build_long_table

SMALL_LIMITS = [
    (zarr_layout, "CHUNK_ROWS", 16),
    (zarr_layout, "SHARD_ROWS", 64),
    (fragments, "RUN_POINTS", 60),
    (sorted_runs, "_MARK_INTERVAL", 3),
    (point_shuffle, "FRAGMENTS_PER_TASK", 20),
    (id_matching, "BLOCK_POINTS", 70),
    (row_store, "BYTES_PER_TASK", 6000),
]


def ingest_points(inputs, directory, **options):
    store = skysweep.ingest(inputs, directory / "store", overwrite=True, **options)
    return skysweep.query(store, table="points").sort_values(["object_id", "band", "time"], ignore_index=True)


def assert_points_equal(points, table):
    expected = table.sort_values(["id", "band", "mjd"])
    assert points["object_id"].tolist() == expected["id"].tolist()
    assert points["band"].tolist() == expected["band"].tolist()
    np.testing.assert_allclose(points["time"], expected["mjd"], rtol=0, atol=2e-8)
    np.testing.assert_allclose(points[["mag", "magerr"]], expected[["mag", "magerr"]], rtol=1e-6)


@pytest.mark.slow
@settings(max_examples=10)
@given(st.sampled_from([(0.0, 0.0), (45.0, 41.8103), (10.0, 89.99)]), st.booleans(), st.integers(0, 99))
def test_ids_join_by_position_across_every_edge(tmp_path_factory, centre, text, seed):
    directory, rng = tmp_path_factory.mktemp("files"), np.random.default_rng(seed)
    stars = SkyCoord(*centre, unit="deg").directional_offset_by(
        rng.uniform(0, 7, 40), rng.exponential(20, 40) * u.arcsec
    )
    positions = stars[rng.integers(0, 40, 90)].directional_offset_by(rng.uniform(0, 7, 90), 0.45 * u.arcsec)
    ids = np.array([f"star {number}" for number in range(90)], object) if text else rng.permutation(90) - 20
    table = build_long_table(90, 4, seed).assign(
        id=ids.repeat(4), ra=positions.ra.deg.repeat(4), dec=positions.dec.deg.repeat(4)
    )
    table.loc[:11, ["ra", "dec"]] = np.nan
    for number in range(3):
        pd.concat([table[number::3], table.sample(20, random_state=rng)]).to_parquet(directory / f"{number}.parquet")
    with pytest.MonkeyPatch.context() as patch:
        for setting in SMALL_LIMITS:
            patch.setattr(*setting)
        points = ingest_points(f"{directory}/*.parquet", directory, workers=1)

    near = positions[:, None].separation(positions[None]).arcsec <= 1
    near[:3], near[:, :3] = False, False
    owner = pd.Series(ids).groupby(connected_components(coo_array(near))[1]).transform("min").set_axis(ids)
    assert_points_equal(points, table.assign(id=owner[table["id"]].to_numpy()))
    store = skysweep.open_store(directory / "store")
    assert store.header["summary"]["rows_left_out"] == {"repeated point": 60}
    objects = skysweep.query(store)
    assert objects["ra"].isna().tolist() == [False] * (len(objects) - 3) + [True] * 3
    assert (
        skysweep.query(store, table="points")["object_id"].tolist()
        == objects["object_id"].repeat(objects["row_size"]).tolist()
    )
    for alias in ids[::7].tolist():
        assert skysweep.query(store, ids=[alias])["object_id"].tolist() == [owner[alias]]
        assert set(skysweep.query(store, table="points", ids=[alias])["object_id"]) == {owner[alias]}
    assert skysweep.query(store, ids=["nobody", 10**6]).empty


def test_stars_in_one_ztf_exposure_are_not_joined(tmp_path):
    ids = [600101100000001, 600101100000002, 600201100000009]
    table = build_long_table(3, 2).assign(id=np.repeat(ids, 2), ra=10.0, dec=np.repeat([0, 1.5, 0.9], 2) / 3600)
    table.to_parquet(tmp_path / "a.parquet")
    aliases = skysweep.query(skysweep.ingest(tmp_path / "a.parquet", tmp_path / "store"), table="aliases")
    assert aliases["object_id"].tolist() == [ids[0], ids[1], ids[1]]


def to_lists(table):
    return table.groupby(["id", "ra", "dec"], as_index=False).agg(list)


def to_nested(table, of_structs):
    rows = to_lists(table)
    fields = ["mjd", "band", "mag", "magerr"]
    if of_structs:
        column = [group[fields].to_dict("records") for _, group in table.groupby(["id", "ra", "dec"])]
    else:
        column = rows[fields].to_dict("records")
    return pa.table({name: rows[name] for name in ("id", "ra", "dec")} | {"lc": pa.array(column)})


def with_dates(table):
    return table.assign(mjd=Time(table["mjd"], format="mjd", precision=6).isot).rename(columns={"mjd": "Date"})


WRITERS = {
    "long.csv": lambda table, path: table.sample(frac=1, random_state=0).to_csv(path),
    "german.csv": lambda table, path: path.write_text(
        "Periode 0.5\nEpoche 58000.1\n\n" + table.to_csv(sep=";", decimal=",", index=False)
    ),
    "julian.csv": lambda table, path: (
        table.assign(mjd=table["mjd"] + 2400000.5).rename(columns={"mjd": "JD"}).to_csv(path)
    ),
    "dates.csv": lambda table, path: with_dates(table).to_csv(path),
    "ztf_bands.csv": lambda table, path: table.replace({"band": {"g": "ZTF_g", "r": "R"}}).to_csv(path),
    "numbered.parquet": lambda table, path: table.assign(band=(table["band"] == "r") + 1).to_parquet(path),
    "categories.parquet": lambda table, path: table.astype({"band": "category"}).to_parquet(path),
    "lists.parquet": lambda table, path: to_lists(table).to_parquet(path),
    "lists.csv": lambda table, path: to_lists(table).to_csv(path),
    "nested.parquet": lambda table, path: pq.write_table(to_nested(table, False), path),
    "structs.parquet": lambda table, path: pq.write_table(to_nested(table, True), path),
    "long.fits": lambda table, path: Table.from_pandas(table).write(path),
    "vectors.fits": lambda table, path: Table(
        to_lists(table.assign(band=(table["band"] == "r") + 1)).to_dict("list")
    ).write(path),
    "long.vot": lambda table, path: Table.from_pandas(table).write(path, format="votable"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_form_gives_the_same_points(tmp_path, name):
    table = build_long_table()
    WRITERS[name](table, tmp_path / name)
    assert_points_equal(ingest_points(tmp_path / name, tmp_path), table)


def test_excluded_rows_are_counted_and_flux_keeps_its_sign(tmp_path):
    (tmp_path / "my star.csv").write_text(
        "time,flux (uJy),flux_err (uJy),flags\n1,-2,1,0\n2,3,0,\n3,,1,0\n,4,1,0\n,,,\n5,4,1,true\n1,-2,1,0\n1,6,1,0\n"
    )
    store = skysweep.ingest(tmp_path / "my star.csv", tmp_path / "store")
    points = skysweep.query(store, table="points")
    assert set(points["object_id"]) == {"my star"}
    np.testing.assert_allclose(points[["time", "flux", "fluxerr"]], [[1, -2e3, 1e3], [1, 6e3, 1e3], [2, 3e3, np.nan]])
    reasons = ("no brightness", "no time", "empty", "flagged", "repeated point")
    assert store.header["summary"]["rows_left_out"] == dict.fromkeys(reasons, 1)
    assert xarray.open_zarr(store.path, group="points")["flux"].attrs["units"] == "nJy"


def test_files_of_one_name_are_different_stars(tmp_path):
    for star in "ab":
        (tmp_path / "in" / star).mkdir(parents=True)
        (tmp_path / "in" / star / "lc.csv").write_text("mjd,mag\n1,2\n")
    assert ingest_points(tmp_path / "in", tmp_path)["object_id"].tolist() == ["a/lc.csv", "b/lc.csv"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("date,mag\n01/02/2024,15\n", "YYYY-MM-DD"),
        ("date,mag\n43839,15\n", "spreadsheet"),
        ("time,mag\n1700000000,15\n", "not a valid time in days"),
        ("mjd,mag\n58000,bright\n", "not a number"),
        ("id,mjd,mag\n6.79215E+14,58000,15\n", "lost digits"),
        ("id,ra,dec,mjd,mag\n1,10,0,58000,15\n1,20,0,58001,15\n", "not one star"),
        ("objectId,visit,band,psfFlux,psfFluxErr\n1,2,g,3,4\n", "Visit table"),
        ("mjd,height\n1,2\n", "no column for mag"),
        ('mjd,mag\n"[1, 2]","[1]"\n', "different lengths"),
        ("mjd,mag,band\n" + "".join(f"1,2,b{n}\n" for n in range(99)), "64 bands"),
    ],
    ids=lambda value: value[:20],
)
def test_invalid_light_curve_reports_its_cause(tmp_path, content, cause):
    (tmp_path / "a.csv").write_text(content)
    with pytest.raises(SkysweepError, match=cause):
        skysweep.ingest(tmp_path / "a.csv", tmp_path / "store")


def test_magnitudes_and_fluxes_do_not_mix(tmp_path):
    (tmp_path / "a.csv").write_text("mjd,mag\n1,2\n")
    (tmp_path / "b.csv").write_text("mjd,flux\n1,2\n")
    with pytest.raises(SkysweepError, match="one kind of brightness"):
        skysweep.ingest(f"{tmp_path}/*.csv", tmp_path / "store")


def test_ztf_bulk_files_keep_every_id_and_clean_point(data, tmp_path):
    store = skysweep.ingest(data / "ztf" / "bulk_dr19", tmp_path / "store")
    table = pd.concat(map(pd.read_parquet, (data / "ztf" / "bulk_dr19").rglob("*.parquet")))
    aliases, points = skysweep.query(store, table="aliases"), skysweep.query(store, table="points")
    assert aliases["id"].tolist() == sorted(table["objectid"])
    assert (aliases["object_id"] <= aliases["id"]).all()
    assert 4130 <= len(table) - store.table().rows <= 4144
    clean = np.concatenate(table["catflags"].tolist()) == 0
    np.testing.assert_array_equal(np.sort(points["mag"]), np.sort(np.concatenate(table["mag"].tolist())[clean]))


def test_white_dwarfs_join_as_gaia_groups_them(data, tmp_path):
    store = skysweep.ingest(data / "ztf" / "white_dwarfs.parquet", tmp_path / "store")
    expected = pd.read_parquet(data / "ztf" / "white_dwarfs.parquet")[["oid", "gaia_id"]].drop_duplicates()
    smallest = expected.sort_values("oid").groupby("gaia_id")["oid"].transform("min")
    assert skysweep.query(store, table="aliases")["object_id"].tolist() == smallest.tolist()


def test_rubin_flags_follow_the_flux_that_is_read(data, tmp_path):
    table = pq.read_table(data / "rubin" / "dp1_schema_mock.parquet")
    forced = pd.DataFrame(table["diaObjectForcedSource"][0].as_py())
    forced[forced.select_dtypes(bool).columns] = False
    for row, flag in enumerate(["pixelFlags_cr", "psfFlux_flag", "psfDiffFlux_flag", "pixelFlags_interpolated"]):
        forced.loc[row, flag] = True
    index = table.column_names.index("diaObjectForcedSource")
    pq.write_table(table.set_column(index, table.field(index).name, [[forced.to_dict("list")]]), tmp_path / "a.parquet")
    for columns, name, dropped in (({}, "psfFlux", [0, 1]), ({"flux": "psfDiffFlux"}, "psfDiffFlux", [0, 2])):
        points = ingest_points(tmp_path / "a.parquet", tmp_path, columns=columns).sort_values("time")
        expected = forced.drop(index=dropped).sort_values("midpointMjdTai")
        np.testing.assert_allclose(
            points[["time", "flux", "fluxerr"]], expected[["midpointMjdTai", name, f"{name}Err"]]
        )


def test_kepler_quarters_join_on_one_scale(data, tmp_path):
    files = sorted((data / "transits" / "kic10002792").glob("*.fits"))
    points = ingest_points(files, tmp_path)
    assert set(points["object_id"]) == {10002792}
    for path in files:
        quarter = fits.getdata(path)["TIME"] + 54832.5
        assert points["flux"][points["time"].between(np.nanmin(quarter), np.nanmax(quarter))].median() == pytest.approx(
            1
        )


def test_a_feature_table_keeps_its_values(data, tmp_path):
    store = skysweep.ingest(data / "snad" / "features.parquet", tmp_path / "store")
    expected = pd.read_parquet(data / "snad" / "features.parquet").set_index("oid").sort_index()
    stored = skysweep.query(store).set_index("object_id").sort_index().drop(columns=["ra", "dec"])
    pd.testing.assert_frame_equal(stored, expected, check_names=False)


def test_one_feature_in_two_letter_cases_is_rejected(tmp_path):
    (tmp_path / "a.csv").write_text("id,skew\n1,2\n")
    (tmp_path / "b.csv").write_text("ID,SKEW\n2,3\n")
    with pytest.raises(SkysweepError, match="differ only in case"):
        skysweep.ingest(f"{tmp_path}/*.csv", tmp_path / "store", kind="features")


def test_feature_rows_without_ids_are_numbered_in_each_file(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.csv").write_text("My shapes\n\nx;y/z;label\n1,5;2;cat\n;;\n3;4;dog\n")
    table = skysweep.query(skysweep.ingest(f"{tmp_path}/*.csv", tmp_path / "store", kind="features"))
    assert sorted(zip(table["object_id"], table["x"], table["y_z"], strict=True)) == [
        (f"{name}:{row}", x, y) for name in "ab" for row, x, y in ((0, 1.5, 2), (2, 3, 4))
    ]
