import contextlib
import gzip
import io
import tarfile
import warnings

import fastavro
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray
from astropy.io import fits
from astropy.time import Time
from astropy.wcs import WCS
from hypothesis import given
from hypothesis import strategies as st

import skysweep
from real_alerts import CUTOUTS, compute_auc_against_drb, decode_pixels, parse_packet, read_members
from skysweep import SkysweepError
from skysweep.ingestion.cutouts import alerts as alert_files
from skysweep.io.readers.avro import read_records
from skysweep.io.readers.stamps import read_stamp
from skysweep_kernels.cutouts.stamp_features import NAMES, PLANES


@pytest.fixture(scope="module")
def contents(data):
    return read_members(data / "alerts" / "ztf_alerts.tar.gz")


def read_images(store):
    with warnings.catch_warnings(action="error"):
        images = xarray.open_zarr(store.path, group="images")
        return np.stack([images[plane].to_numpy() for plane in PLANES], axis=1)


def assert_same(store, other, columns=None):
    """Detections at one position come in the order of their files."""
    tables = [skysweep.query(item, columns=columns).sort_values("candid") for item in (store, other)]
    pd.testing.assert_frame_equal(*(table.reset_index(drop=True) for table in tables))
    np.testing.assert_array_equal(read_images(store)[tables[0].index], read_images(other)[tables[1].index])


@pytest.mark.slow
def test_every_real_packet_is_stored_as_fastavro_and_astropy_read_it(alerts, contents):
    table, images, edges = skysweep.query(alerts).reset_index().set_index("candid"), read_images(alerts), 0
    assert len(table) == 299
    for expected in map(parse_packet, contents.values()):
        actual, candidate = table.loc[expected["candid"]], expected["candidate"]
        assert (actual["object_id"], actual["ra"], actual["detector"]) == (
            expected["objectId"],
            candidate["ra"],
            str(candidate["rcid"]),
        )
        assert (actual["band"], actual["night"]) == (
            "gri"[candidate["fid"] - 1],
            Time(candidate["jd"], format="jd").iso[:10],
        )
        assert actual["time"] == candidate["jd"] - 2400000.5 and actual["isdiffpos"] == (candidate["isdiffpos"] in "t1")
        for name in ("drb", "magpsf", "nbad", "ssdistnr", "sgmag1"):
            np.testing.assert_equal(
                actual[name], np.float32(np.nan if candidate.get(name) in (None, -999) else candidate[name])
            )
        for image, stamp in zip(
            images[actual["index"]], (decode_pixels(expected[name]) for name in CUTOUTS), strict=True
        ):
            top, left = (
                63 - length if candidate[axis] < 32 else 0
                for length, axis in zip(stamp.shape, ("ypos", "xpos"), strict=True)
            )
            np.testing.assert_array_equal(image[top : top + len(stamp), left : left + stamp.shape[1]], stamp)
            assert np.isfinite(image).sum() == np.isfinite(stamp).sum()
        edges += stamp.shape != (63, 63)
        assert stamp.shape == (63, 63) or (actual["difference_offset"] < 1.6 and actual["masked_share"] > 0.04)
    assert edges == 15


@pytest.mark.slow
def test_image_features_follow_ztfs_score(alerts):
    assert compute_auc_against_drb(alerts, 3) > 0.95


@pytest.mark.slow
def test_rubin_packets_are_centred_and_headerless_packet_is_reported(data, tmp_path, caplog):
    store = skysweep.ingest(data / "alerts", tmp_path / "all")
    assert store.table().rows == 301 and "rubin_headerless.avro: it has no Avro header" in caplog.text
    rubin = skysweep.query(store).dropna(subset="psfFlux")
    expected = parse_packet(
        (data / "alerts" / "rubin" / f"{rubin['candid'].iloc[0]}_{rubin['candid'].iloc[0]}.avro").read_bytes()
    )
    source, stamp = expected["diaSource"], fits.open(io.BytesIO(expected["cutoutDifference"]))[0]
    pixel = WCS(stamp.header).world_to_array_index_values(source["ra"], source["dec"])
    assert read_images(store)[rubin.index[0], 2, 31, 31] == stamp.data[pixel] and (rubin["masked_share"] == 0).all()
    assert (
        rubin["night"].iloc[0].replace("-", "") == str(source["visit"])[:8]
        and rubin["psfFlux"].iloc[0] == source["psfFlux"]
    )
    with pytest.raises(SkysweepError, match=r"no Avro header.*Kafka"):
        skysweep.ingest(data / "alerts" / "rubin_headerless.avro", tmp_path / "none")
    assert not (tmp_path / "none").exists()


@pytest.mark.slow
def test_directories_codecs_tarballs_and_duplicates_give_the_same_store(alerts, contents, data, tmp_path, monkeypatch):
    (tmp_path / "night").mkdir()
    for number, (name, content) in enumerate(contents.items()):
        reader = fastavro.reader(io.BytesIO(content))
        with (tmp_path / "night" / name).open("wb") as file:
            fastavro.writer(file, reader.writer_schema, [next(reader)] * 2, ("snappy", "deflate", "null")[number % 3])
    store = skysweep.ingest(tmp_path / "night", tmp_path / "folder")
    assert store.header["summary"]["rows_left_out"] == {"repeated id": 299}
    assert_same(store, alerts)
    monkeypatch.setattr(alert_files, "_BYTES_PER_TASK", 2**20)
    assert_same(skysweep.ingest(data / "alerts" / "ztf_alerts.tar.gz", tmp_path / "shared", workers=2), alerts)


def test_a_bad_packet_is_counted_and_a_cut_tarball_is_rejected(contents, tmp_path):
    good = list(contents.values())[:6]
    with tarfile.open(tmp_path / "night.tar", "w") as archive:
        for number, content in enumerate([good[0][:-900], b"", *good[1:]]):
            (member := tarfile.TarInfo(f"{number}.avro")).size = len(content)
            archive.addfile(member, io.BytesIO(content))
    summary = skysweep.ingest(tmp_path / "night.tar", tmp_path / "s").header["summary"]
    assert summary["detections"] == 5 and [reason[:6] for reason in summary["rows_left_out"]] == ["0.avro", "1.avro"]
    content_bytes = (tmp_path / "night.tar").read_bytes()
    with tarfile.open(tmp_path / "night.tar") as archive:
        between = archive.getmembers()[-1].offset
    for number, (suffix, cut) in enumerate(
        [
            ("tar", content_bytes[:between]),
            ("tar", content_bytes[: between + 9000]),
            ("tar.gz", gzip.compress(content_bytes)[:-9000]),
        ]
    ):
        (tmp_path / f"cut.{suffix}").write_bytes(cut)
        with pytest.raises(SkysweepError, match="truncated"):
            skysweep.ingest(tmp_path / f"cut.{suffix}", tmp_path / f"cut{number}")


NESTED = {
    "type": "record",
    "name": "top",
    "fields": [
        {"name": "before", "type": {"type": "map", "values": {"type": "array", "items": ["null", "string", "long"]}}},
        {"name": "mark", "type": {"type": "fixed", "name": "two", "size": 2}},
        {
            "name": "inner",
            "type": ["null", {"type": "record", "name": "part", "fields": [{"name": "n", "type": "long"}]}],
        },
        {"name": "more", "type": {"type": "array", "items": "part"}},
        {"name": "x", "type": ["double", "null"]},
        {"name": "text", "type": "string"},
    ],
}
longs = st.integers(-(2**63), 2**63 - 1)
parts = st.fixed_dictionaries({"n": longs})
values = st.fixed_dictionaries(
    {
        "before": st.dictionaries(st.text(), st.lists(st.none() | st.text() | longs)),
        "mark": st.just(b"ab"),
        "inner": st.none() | parts,
        "more": st.lists(parts),
        "x": st.none() | st.floats(),
        "text": st.text(),
    }
)


@given(st.lists(values, max_size=4), st.data())
def test_records_round_trip_and_damage_raises_only_skysweep_error(written, data):
    fastavro.writer(file := io.BytesIO(), NESTED, written)
    for actual, expected in zip(read_records(io.BytesIO(file.getvalue())), written, strict=True):
        assert (actual.get_exact("inner.n"), actual.get_text("text")) == (
            (expected["inner"] or {}).get("n"),
            expected["text"],
        )
        np.testing.assert_equal(actual["x"], np.nan if expected["x"] is None else expected["x"])
    damaged = bytearray(file.getvalue())
    damaged[-data.draw(st.integers(1, 60))] = data.draw(st.integers(0, 255))
    with contextlib.suppress(SkysweepError):
        assert all(len(item.get_exact("text")) < len(damaged) for item in read_records(io.BytesIO(damaged)))


@pytest.mark.parametrize("dtype", ["u1", "i2", "u2", "i4", "f4", "f8"])
def test_a_stamp_is_read_as_astropy_reads_it(dtype):
    image = np.random.default_rng(0).uniform(0, 200, (5, 7)).astype(dtype)
    fits.PrimaryHDU(image, fits.Header([("COMMENT", "NAXIS1  = 3")] * 40)).writeto(file := io.BytesIO())
    np.testing.assert_array_equal(read_stamp(gzip.compress(file.getvalue())).pixels, image)
    with pytest.raises(SkysweepError, match="not a complete FITS"):
        read_stamp(file.getvalue()[:5770])


@pytest.mark.slow
def test_tables_with_cutouts_as_files_bytes_or_arrays_give_the_packets_store(contents, tmp_path):
    selected = [item for item in map(parse_packet, contents.values()) if item["schemavsn"] == "3.3"][:30]
    for item in selected:
        (tmp_path / f"{item['candid']}.avro").write_bytes(contents[f"{item['candid']}.avro"])
    packets = skysweep.ingest(tmp_path / "*.avro", tmp_path / "packets")
    # As the Fink broker keeps them.
    pq.write_table(pa.Table.from_pylist(selected), tmp_path / "fink.parquet")
    table = pd.DataFrame([item["candidate"] | {"objectId": item["objectId"]} for item in selected])
    for plane, name in zip(PLANES, CUTOUTS, strict=True):
        table[plane] = [f"{plane}-{number}.fits" for number in range(len(selected))]
        for path, item in zip(table[plane], selected, strict=True):
            fits.HDUList([fits.PrimaryHDU(), fits.ImageHDU(decode_pixels(item[name]))]).writeto(tmp_path / path)
    table.to_csv(tmp_path / "files.csv", sep=";", index=False)
    table.assign(
        **{
            plane: [decode_pixels(item[name]).tolist() for item in selected]
            for plane, name in zip(PLANES, CUTOUTS, strict=True)
        }
    ).to_parquet(tmp_path / "arrays.parquet")
    for name in ("fink.parquet", "files.csv", "arrays.parquet"):
        store = skysweep.ingest(tmp_path / name, tmp_path / f"{name}.zarr")
        assert_same(
            store, packets, ["candid", "object_id", "night", "band", "detector", "checksum", "isdiffpos", "drb", *NAMES]
        )
    (tmp_path / "science-3.fits").unlink()
    with pytest.raises(SkysweepError, match=r"science-3\.fits, which does not exist"):
        skysweep.ingest(tmp_path / "files.csv", tmp_path / "lacking")


def test_real_frames_with_no_difference_and_no_ids_are_ordinary(data, tmp_path):
    paths = sorted((data / "snad" / "artefact_frames").glob("*.fits"))
    pd.DataFrame({"oid": [path.stem for path in paths], "science": paths}).to_csv(tmp_path / "frames.csv", index=False)
    store = skysweep.ingest(tmp_path / "frames.csv", tmp_path / "frames")
    table = skysweep.query(store)
    assert len(table) == 48 and table["science_snr"].notna().all() and table["difference_snr"].isna().all()
    row = table["object_id"].tolist().index(paths[0].stem)
    np.testing.assert_array_equal(read_images(store)[row, 0, 17:45, 17:45], fits.getdata(paths[0]))
