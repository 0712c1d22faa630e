"""Ids stay as typed, missing cells are missing, every row is counted, and batches change nothing."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from astropy.io import fits
from astropy.table import MaskedColumn, QTable, Table
from astropy.utils.masked import Masked
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import skysweep
from ingesting import get_excluded_counts, ingest_files, ingest_table, read_points, write_table
from skysweep import SkysweepError
from skysweep.ingestion.lightcurves import fragments
from skysweep.io.readers import fits as fits_reader
from skysweep.io.readers import parquet, text
from toy_curves import build_long_table

ZTF_G, ZTF_R = 600101100000000, 600201100000000


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_text_ids_stay_distinct_and_can_be_queried(tmp_path, suffix):
    ids = ["007", "07", "7", "7.10", "7.1", "-07", "9000000000000000001", "9999999999999999999", "id"]
    ids += ["7.0", "+7"] if suffix == "parquet" else []
    table = pd.DataFrame({"id": ids, "mjd": 59000.0, "mag": np.arange(len(ids)) + 5.0})
    store = ingest_table(table, tmp_path / f"curves.{suffix}")
    for candidate in (store, skysweep.ingest(store, tmp_path / "copy.zarr")):
        for object_id, mag in zip(ids, table["mag"], strict=True):
            points = skysweep.query(candidate, table="points", ids=[object_id])
            assert points[["object_id", "mag"]].to_numpy().tolist() == [[object_id, mag]]


def test_band_spellings_merge_but_distinct_bands_do_not(tmp_path):
    bands = [
        "zg",
        "ZG",
        "zg.",
        "\N{FULLWIDTH LATIN SMALL LETTER G}",
        "H\N{GREEK SMALL LETTER ALPHA}",
        "H\N{GREEK SMALL LETTER BETA}",
    ]
    table = pd.DataFrame({"mjd": 59000 + np.arange(6), "mag": 15, "band": bands})
    assert read_points(ingest_table(table, tmp_path / "curve.csv"))["band"].tolist() == [*"gggg", "Hu03b1", "Hu03b2"]


def test_row_without_a_time_makes_no_object(tmp_path):
    store = ingest_table("name,mjd,mag\nSN a,59000,15\nTotal,,15\n", tmp_path / "curves.csv")
    assert (skysweep.query(store)["object_id"].tolist(), get_excluded_counts(store)) == (["SN a"], {"no time": 1})


@pytest.mark.parametrize("cell", ["(1.5)", "1.5-"])
def test_feature_in_an_unknown_notation_is_rejected(tmp_path, cell):
    with pytest.raises(SkysweepError, match="which is not a number"):
        ingest_table(f"id,a,b\n1,2,{cell}\n", tmp_path / "features.csv", kind="features")


def test_zero_padded_query_matches_an_integer_id(tmp_path):
    store = ingest_table("id,mjd,mag\n6850504,59000,15\n", tmp_path / "curves.csv")
    assert skysweep.query(store, ids=["006850504"])["object_id"].tolist() == [6850504]


def test_unsigned_ids_above_int64_become_text(tmp_path):
    table = pd.DataFrame({"id": np.array([2**64 - 1, 5], np.uint64), "mjd": 59000.0, "mag": 15.0})
    assert set(skysweep.query(ingest_table(table, tmp_path / "a.parquet"))["object_id"]) == {str(2**64 - 1), "5"}


@pytest.mark.parametrize("separator", [",", " "])
def test_spreadsheet_errors_are_missing_and_commented_rows_are_counted(tmp_path, separator):
    rows = [
        "magerr,id,mjd,mag",
        "#N/A,1,59000,15",
        "#DIV/0!,1,59001,15",
        "#0.1,1,59002,15",
        "# remark",
        "0.5,1,59003,15",
    ]
    store = ingest_table("\n".join(rows).replace(",", separator), tmp_path / "curves.csv")
    assert_allclose(read_points(store)[["time", "magerr"]], [[59000, np.nan], [59001, np.nan], [59003, 0.5]])
    assert get_excluded_counts(store) == {"commented out": 1}


@pytest.mark.parametrize("suffix", ["ecsv", "fits", "parquet"])
@pytest.mark.parametrize("is_quantity", [False, True])
def test_astropy_masks_apply_to_every_role(tmp_path, suffix, is_quantity):
    def mask_row(values, index):
        mask = np.arange(4) == index
        return Masked(np.array(values), mask=mask) if is_quantity else MaskedColumn(values, mask=mask)

    columns = {"id": mask_row([7] * 4, 0), "mjd": [59000.0, 59001, 59002, 59003]}
    table = (QTable if is_quantity else Table)(
        columns | {"mag": mask_row([15.0] * 4, 1), "magerr": mask_row([0.5] * 4, 2)}
    )
    options = {} if suffix == "parquet" else {"serialize_method": "data_mask"}
    store = ingest_files(write_table(table, tmp_path / f"curves.{suffix}", **options), tmp_path)
    assert_allclose(read_points(store)[["time", "magerr"]], [[59002, np.nan], [59003, 0.5]])
    assert get_excluded_counts(store) == {"no id": 1, "no brightness": 1}


def test_astropy_mask_applies_to_vector_columns(tmp_path):
    table = Table({"id": [1], "mjd": [[59000.0, 59001]], "mag": MaskedColumn([[15.0, 16]], mask=[[True, False]])})
    path = write_table(table, tmp_path / "curves.fits", serialize_method="data_mask")
    assert read_points(ingest_files(path, tmp_path))["mag"].tolist() == [16]


@pytest.mark.parametrize(("scale", "zero"), [(1, 0), (0.1, 0), (0.003, 17.5), (1, 32768)])
def test_fits_null_is_a_stored_value(tmp_path, scale, zero):
    columns = [fits.Column("mjd", "D", array=[59000, 59001]), fits.Column("flux", "I", null=-32768, array=[-32768, 12])]
    fits.BinTableHDU.from_columns(columns).writeto(path := tmp_path / "curve.fits")
    for key, value in (("TSCAL2", scale), ("TZERO2", zero)):
        fits.setval(path, key, value=value, ext=1)
    assert_allclose(read_points(ingest_files(path, tmp_path))["flux"], [12 * scale + zero], rtol=1e-6)


def test_fits_ascii_table_null_is_missing(tmp_path):
    columns = [fits.Column("mjd", "F9.2", array=[59000, 59001]), fits.Column("flux", "I5", null="-99", array=[-99, 12])]
    fits.TableHDU.from_columns(columns).writeto(tmp_path / "curve.fits")
    assert read_points(ingest_files(tmp_path / "curve.fits", tmp_path))["flux"].tolist() == [12]


def test_ipac_null_may_be_negative(tmp_path):
    table = "|  mjd|  flux|\n| real|  real|\n|    d|  e-/s|\n| null|  -999|\n 59000   -999\n 59001    999\n"
    assert read_points(ingest_table(table, tmp_path / "curve.tbl"))["flux"].tolist() == [999]


def test_votable_integers_and_nulls_in_any_spelling(tmp_path):
    rows = [(59000, "0x10", "0x0"), (59001, "0xFFFE", "0"), (59002, "-1", "0"), (59003, "5", "0X20"), (59004, "5", "0")]
    errors = ["1", "1", "1", "1", "-9.99e2"]
    cells = "".join(
        f"<TR>{''.join(f'<TD>{cell}</TD>' for cell in (*row, error))}</TR>"
        for row, error in zip(rows, errors, strict=True)
    )
    fields = (
        '<FIELD name="mjd" datatype="double"/><FIELD name="flux" datatype="short"><VALUES null="0xFFFF"/></FIELD>'
        '<FIELD name="flags" datatype="int"/><FIELD name="ra" datatype="float"><VALUES null="-999"/></FIELD>'
    )
    table = f"<VOTABLE><TABLE>{fields}<DATA><TABLEDATA>{cells}</TABLEDATA></DATA></TABLE></VOTABLE>"
    store = ingest_table(table, tmp_path / "curve.vot", columns={"fluxerr": "ra", "ra": ""})
    assert_allclose(read_points(store)[["flux", "fluxerr"]], [[16, 1], [-2, 1], [5, np.nan]])
    assert get_excluded_counts(store) == {"no brightness": 1, "flagged": 1}


@pytest.mark.parametrize(
    ("object_count", "ra", "dec", "scatter_arcsec"), [(2, 0.0, 0.0, 0), (9, 150.1, 2.2, 0), (400, 10.0, -5.0, 0.1)]
)
def test_objects_at_a_placeholder_position_stay_separate(tmp_path, object_count, ra, dec, scatter_arcsec):
    offsets = np.random.default_rng(0).uniform(0, scatter_arcsec / 3600, object_count).repeat(3)
    store = ingest_table(
        build_long_table(object_count, 3).assign(ra=ra + offsets, dec=dec), tmp_path / "curves.parquet"
    )
    for candidate in (store, skysweep.ingest(store, tmp_path / "copy.zarr")):
        assert skysweep.query(candidate)["row_size"].tolist() == [3] * object_count


def test_placeholder_position_takes_linear_memory(tmp_path):
    path = write_table(build_long_table(20_000, 1).assign(ra=150.1, dec=2.2), tmp_path / "curves.parquet")
    ingest_table(build_long_table(), tmp_path / "imports.parquet")
    tracemalloc.start()
    try:
        assert ingest_files(path, tmp_path).table().rows == 20_000
        # The pairs alone would take 3,200 MB.
        assert tracemalloc.get_traced_memory()[1] < 60e6
    finally:
        tracemalloc.stop()


def make_ztf_curves(times_by_id, dec_arcsec_by_id):
    return pd.concat(
        pd.DataFrame({"oid": oid, "ra": 10.0, "dec": 20 + dec_arcsec_by_id[oid] / 3600, "mjd": times}).assign(
            filterid=oid // 10**11 % 10, mag=15 + oid % 10
        )
        for oid, times in times_by_id.items()
    )


@pytest.mark.parametrize(("second_times", "expected_count"), [([59002.0, 59003], 1), ([59001.00001, 59003], 2)])
def test_ztf_ids_of_one_series_join_without_a_common_exposure(tmp_path, second_times, expected_count):
    times = {ZTF_G + 1: [59000.0, 59001], ZTF_G + 2: second_times, ZTF_R + 3: [59000.1, 59003.1]}
    table = make_ztf_curves(times, {ZTF_G + 1: 0, ZTF_G + 2: 0.6, ZTF_R + 3: 0.1})
    paths = [write_table(table[index::2], tmp_path / f"{index}.parquet") for index in range(2)]
    store = ingest_files(paths, tmp_path)
    for candidate in (store, skysweep.ingest(store, tmp_path / "copy.zarr")):
        assert (candidate.table().rows, candidate.table("points").rows) == (expected_count, 6)
        assert skysweep.query(candidate, ids=[ZTF_R + 3])["object_id"].tolist() == [ZTF_G + 1]


def make_batch_sensitive_table(rng):
    """The rows that decide a column's reading lie at the end of the table."""
    table = build_long_table(4, 150, int(rng.integers(99))).rename(columns={"mag": "flux", "magerr": "fluxerr"})
    table["ra"] += rng.normal(0, 3e-5, len(table))
    table["band"] = np.where(table.index < 590, "r", "R")
    table["flags"] = (rng.random(len(table)) < 0.3).astype(int)
    return table


@pytest.mark.slow
@settings(max_examples=12)
@given(st.sampled_from(["csv", "parquet", "fits", "mission"]), st.integers(0, 99), st.integers(7, 120))
def test_result_is_independent_of_batch_size(tmp_path_factory, form, seed, batch_rows):
    directory, table = tmp_path_factory.mktemp("batches"), make_batch_sensitive_table(np.random.default_rng(seed))
    if form == "csv":
        table["flux"] = ["12,500"] * (len(table) - 1) + ["310.5"]
        table["mjd"] = [*table["mjd"][:-1], "2020-05-31"]
    if form == "mission":
        table = pd.DataFrame(
            {"time": 2000 + table.index / 48, "flux": 1000.0 + table.index, "xpos": table.index, "ypos": 1}
        )
    path = directory / ("TIC_123456789.parquet" if form == "mission" else f"curves.{form}")
    write_table(Table.from_pandas(table) if form == "fits" else table, path)
    expected = skysweep.ingest(path, directory / "expected.zarr", workers=1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "_BLOCK_BYTES", 100 * batch_rows)
        patch.setattr(fits_reader, "_BATCH_BYTES", 60 * batch_rows)
        patch.setattr(parquet, "BATCH_VALUES", 9 * batch_rows)
        patch.setattr(fragments, "RUN_POINTS", 2 * batch_rows)
        store = ingest_files(path, directory)
    assert store.header["summary"] == expected.header["summary"]
    for name in ("objects", "points"):
        pd.testing.assert_frame_equal(
            *(skysweep.query(item, table=name) for item in (store, expected)), rtol=0, atol=1e-12
        )
    if form == "csv":
        assert set(read_points(store)["flux"]) <= {12500, 310.5}


def test_points_that_may_separate_thousands_are_never_misread(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "_BLOCK_BYTES", 200)
    with pytest.raises(SkysweepError, match=r"holds both '12\.500' and '310,5'"):
        ingest_table("mjd;flux\n" + "59000;12.500\n" * 99 + "59001;310,5\n", tmp_path / "curve.csv")
