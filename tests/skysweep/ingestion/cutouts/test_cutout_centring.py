"""A detection is at the middle pixel of its stored images, and its labels stay attached."""

import io
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from astropy.io import fits
from astropy.wcs import WCS
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import correlate2d

import skysweep
from real_alerts import decode_pixels, parse_packet, read_members
from skysweep.ingestion.cutouts.centring import DetectionStamps, centre_stamps
from skysweep.io.readers.stamps import Stamp, read_stamp
from skysweep.labels.database import LabelBase
from skysweep.labels.label_index import LabelIndex
from skysweep.labels.object_index import DetectionIndex
from skysweep.labels.records import CLASS
from synthetic_alerts import cut_stamp, encode_container, encode_fits, make_alert

# Written by commit abbd82e: old.zarr from make_alerts(), and labels.sqlite by label_detections().
OLD_STORE_ARCHIVE = Path(__file__).with_name("rubin_store_abbd82e.tar.xz")
# x, y and size: both parities of the size and of the rounding, a padded edge, and a stamp of over 63 pixels.
GEOMETRIES = [
    (208.1, 3978.7, 30),
    (1500.2, 900.3, 30),
    (700.8, 60.6, 30),
    (2500.4, 2200.7, 41),
    (3.2, 1000.8, 30),
    (3100.7, 3500.2, 80),
]
EXPECTED_CLASSES = {1000001 + index: f"class {1000001 + index}" for index in range(len(GEOMETRIES))}
coordinates = st.one_of(st.integers(0, 40), st.integers(0, 3998), st.integers(3960, 3998)).flatmap(
    lambda integer: st.sampled_from([integer + fraction for fraction in (0.02, 0.3, 0.48, 0.52, 0.7, 0.98)])
)


def make_alerts():
    return [make_alert(source_id, *geometry) for source_id, geometry in zip(EXPECTED_CLASSES, GEOMETRIES, strict=True)]


def find_peaks(images):
    return {divmod(int(np.nanargmax(image)), 63) for image in images.reshape(-1, 63, 63)}


def read_differences(store):
    return store.table("images").read()["difference"]


def read_classes(store, labels_path):
    label_index, ids = (
        LabelIndex(LabelBase(labels_path), DetectionIndex(store)),
        store.table().read(["candid"])["candid"],
    )
    return {int(ids[row]): label_index.classes.terms[key].name for row, key in label_index.get_classes().items()}


def label_detections(store, labels_path):
    with LabelIndex(LabelBase(labels_path), DetectionIndex(store)).write_transaction() as label_index:
        ids = store.table().read(["candid"])["candid"]
        keys = [label_index.get_or_create_class("tester", f"class {candid}") for candid in ids]
        label_index.record_statements("tester", [(row, CLASS, "", key) for row, key in enumerate(keys)])


@pytest.fixture
def old_store(tmp_path):
    with tarfile.open(OLD_STORE_ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    return skysweep.open_store(tmp_path / "old.zarr")


@pytest.fixture(scope="module")
def new_store(tmp_path_factory):
    path = tmp_path_factory.mktemp("rubin") / "alerts.avro"
    path.write_bytes(encode_container(make_alerts()))
    return skysweep.ingest(path, path.with_name("new.zarr"))


@given(coordinates, coordinates, st.integers(30, 102), st.sampled_from(["partial", "trim"]))
def test_a_rubin_source_is_at_the_middle_pixel(x, y, size, mode):
    stamp = read_stamp(make_alert(1, x, y, size, mode)["cutoutDifference"])
    variants = [(stamp, (y, x)), (stamp, (np.nan, np.nan)), (stamp._replace(source_pixel=None), (y, x))]
    variants += [(Stamp(stamp.pixels), (y, x))] if mode == "partial" else []
    batch = centre_stamps(
        [DetectionStamps([variant] * 3, position, (np.nan,) * 2, True) for variant, position in variants]
    )
    assert find_peaks(batch.images) == {(31, 31)}
    if mode == "partial":
        assert set(batch.columns["stamp_size"]) == {size - 1 + size % 2}


@given(coordinates, coordinates, st.integers(20, 70))
def test_a_stamp_with_a_wcs_is_centred_on_the_sky_position(x, y, size):
    cutout, ra, dec = cut_stamp(x, y, size, "trim")
    stamp = read_stamp(encode_fits(cutout.data, cutout.wcs.to_header()))
    assert find_peaks(centre_stamps([DetectionStamps([stamp] * 3, (np.nan,) * 2, (ra, dec))]).images) == {(31, 31)}


@pytest.mark.parametrize("header", [{"CRPIX1": 3, "CRPIX2": 3}, {"CRPIX1": 3, "CTYPE1": "RA---TAN", "CTYPE2": "FREQ"}])
def test_a_wcs_that_is_not_celestial_is_ignored(header):
    stamp = read_stamp(encode_fits(cut_stamp(500, 500, 21)[0].data, fits.Header(header)))
    assert find_peaks(centre_stamps([DetectionStamps([stamp] * 3, (500, 500), (1, 1))]).images) == {(31, 31)}


@pytest.mark.parametrize(("shape", "position"), [((41, 41), (3500, 3200)), ((51, 51), (40, 3900))])
def test_a_small_stamp_near_an_edge_is_not_taken_for_a_clipped_one(shape, position):
    stamp = Stamp(cut_stamp(500, 500, shape)[0].data)
    assert find_peaks(centre_stamps([DetectionStamps([stamp] * 3, position, (np.nan,) * 2)]).images) == {(31, 31)}


@pytest.mark.parametrize(("y", "x"), [(12, 20), (3070, 5), (9, 3060), (3055, 3066), (1500, 3050)])
def test_a_ztf_stamp_clipped_at_a_corner_is_centred(y, x):
    detector = np.zeros((3080, 3072), np.float32)
    detector[y - 1, x - 1] = 1  # ZTF's coordinates are one-based
    stamp = Stamp(detector[max(0, y - 32) : y + 31, max(0, x - 32) : x + 31])
    assert find_peaks(centre_stamps([DetectionStamps([stamp] * 3, (y, x), (np.nan,) * 2)]).images) == {(31, 31)}


def test_a_fortran_exponent_in_a_header_is_read():
    content = encode_fits(np.full((3, 3), 4, np.int16), fits.Header({"XSCALE": 1234567}))
    content = content.replace(b"XSCALE", b"BSCALE").replace(b"1234567", b"2.5D+02")
    np.testing.assert_array_equal(read_stamp(content).pixels, fits.getdata(io.BytesIO(content)))


def test_real_rubin_stamps_are_centred_by_their_wcs_and_their_light(data, tmp_path):
    store = skysweep.ingest(data / "alerts" / "rubin", tmp_path / "rubin.zarr")
    images = dict(zip(store.table().read(["candid"])["candid"].tolist(), read_differences(store), strict=True))
    for path in (data / "alerts" / "rubin").iterdir():
        alert = parse_packet(path.read_bytes())
        source, hdus = alert["diaSource"], fits.open(io.BytesIO(alert["cutoutDifference"]))
        row, column = WCS(hdus[0].header).world_to_array_index_values(source["ra"], source["dec"])
        image = images[source["diaSourceId"]]
        np.testing.assert_array_equal(image[17:46, 17:46], hdus[0].data[row - 14 :, column - 14 :][:29, :29])
        # At signal-to-noise 5 a centroid is good to about a pixel, so test only against pixel (32, 32).
        response = correlate2d(image[23:40, 23:40], hdus["PSFIMAGE"].data[13:28, 13:28], mode="valid")
        assert response[1, 1] / source["psfFlux"] > response[2, 2] / source["psfFlux"] > 0


@pytest.mark.slow
def test_real_ztf_stamps_have_their_centroid_where_the_packet_says(data, alerts):
    images = dict(zip(alerts.table().read(["candid"])["candid"].tolist(), read_differences(alerts), strict=True))
    residuals = {True: [], False: []}
    for alert in map(parse_packet, read_members(data / "alerts" / "ztf_alerts.tar.gz").values()):
        if (alert["candidate"].get("drb") or 0) > 0.9:
            core = np.nan_to_num(images[alert["candid"]][28:35, 28:35])
            weights = np.clip(core - 0.3 * core.max(), 0, None)
            centroid = (np.mgrid[-3:4, -3:4] * weights).sum(axis=(1, 2)) / weights.sum()
            position = np.array([alert["candidate"]["ypos"], alert["candidate"]["xpos"]])
            is_clipped = decode_pixels(alert["cutoutDifference"]).shape != (63, 63)
            residuals[is_clipped].append(centroid - (position - np.rint(position)))
    assert np.abs(residuals[True]).max() < 0.3 and np.median(np.abs(residuals[False])) < 0.1


@pytest.mark.parametrize("cell_type", ["file", "bytes", "array"])
def test_a_table_of_rubin_stamps_gives_the_images_of_the_packets(new_store, tmp_path, cell_type):
    table = pd.DataFrame([alert["diaSource"] | {"difference": alert["cutoutDifference"]} for alert in make_alerts()])
    if cell_type == "array":
        table["difference"] = [decode_pixels(content).tolist() for content in table["difference"]]
    else:
        table = table.drop(columns=["x", "y"])
    if cell_type == "file":
        for index, content in enumerate(table["difference"]):
            (tmp_path / f"{index}.fits").write_bytes(content)
        table["difference"] = [f"{index}.fits" for index in table.index]
    table.to_parquet(tmp_path / "table.parquet")
    store = skysweep.ingest(tmp_path / "table.parquet", tmp_path / "table.zarr")
    np.testing.assert_array_equal(read_differences(store), read_differences(new_store))
    assert find_peaks(read_differences(store)) == {(31, 31)}


def test_labels_are_shared_between_an_old_store_and_a_new_ingest(old_store, new_store, tmp_path):
    assert find_peaks(read_differences(old_store)) == {(30, 30)}
    assert read_classes(old_store, tmp_path / "labels.sqlite") == EXPECTED_CLASSES
    assert read_classes(new_store, tmp_path / "labels.sqlite") == EXPECTED_CLASSES
    label_detections(new_store, tmp_path / "new.sqlite")
    assert read_classes(old_store, tmp_path / "new.sqlite") == EXPECTED_CLASSES


@pytest.mark.slow
@pytest.mark.parametrize("worker_count", [1, 2])
def test_a_join_recentres_an_old_store_once(old_store, new_store, tmp_path, worker_count):
    upgraded = skysweep.ingest(old_store, tmp_path / "upgraded.zarr", workers=worker_count)
    joined = skysweep.ingest([upgraded, old_store, new_store], tmp_path / "joined.zarr", workers=worker_count)
    expected = skysweep.query(new_store)
    is_complete = expected["stamp_size"] <= 61
    for store in (upgraded, joined):
        assert find_peaks(read_differences(store)) == {(31, 31)}
        assert read_classes(store, tmp_path / "labels.sqlite") == EXPECTED_CLASSES
        table = skysweep.query(store)
        pd.testing.assert_frame_equal(table[is_complete], expected[is_complete], check_like=True)
        assert table["masked_share"][~is_complete].tolist() == [0]


@pytest.mark.parametrize("suffix", ["parquet", "fits"])
def test_labels_follow_exported_rubin_detections(new_store, tmp_path, suffix):
    label_detections(new_store, labels_path := tmp_path / "labels.sqlite")
    skysweep.export_artefacts(new_store, tmp_path / f"bogus.{suffix}", labels=labels_path)
    store = skysweep.ingest(tmp_path / f"bogus.{suffix}", tmp_path / "bogus.zarr")
    assert read_classes(store, labels_path) == EXPECTED_CLASSES


def test_column_names_in_capitals_give_the_same_images_and_keep_their_checksums(tmp_path):
    clipped_stamp = cut_stamp(12, 900, 63, "trim")[0].data.tolist()
    table = pd.DataFrame([{"candid": 1, "xpos": 13.0, "ypos": 901.0, "isdiffpos": "f", "difference": clipped_stamp}])
    stores = {}
    for name, variant in {"capitals": table.rename(columns=str.upper), "bare": table[["candid", "difference"]]}.items():
        variant.to_parquet(tmp_path / f"{name}.parquet")
        stores[name] = skysweep.ingest(tmp_path / f"{name}.parquet", tmp_path / name)
    assert find_peaks(read_differences(stores["capitals"])) == {(31, 31)}
    capitals, minimal = (skysweep.query(store).iloc[0] for store in stores.values())
    assert capitals["isdiffpos"] == 0 and capitals["checksum"] == minimal["checksum"]


def test_rubins_object_zero_in_a_table_is_no_object(tmp_path):
    table = pd.DataFrame({"diaSourceId": [1, 2], "diaObjectId": [0, 7], "difference": [np.eye(5).tolist()] * 2})
    table.to_parquet(tmp_path / "table.parquet")
    stored = skysweep.query(skysweep.ingest(tmp_path / "table.parquet", tmp_path / "store"))
    assert stored.sort_values("candid")["object_id"].tolist() == ["", "7"]


def test_a_cutout_with_rows_of_different_lengths_is_rejected(tmp_path):
    pd.DataFrame({"candid": [1], "difference": [[[1.0, 2.0, 3.0], [4.0]]]}).to_parquet(tmp_path / "table.parquet")
    with pytest.raises(skysweep.SkysweepError, match="differ in length"):
        skysweep.ingest(tmp_path / "table.parquet", tmp_path / "store")
