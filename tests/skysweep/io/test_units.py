"""A stated unit is converted or refused, wherever it is stated."""

import logging

import astropy.units as u
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from astropy.table import QTable, Table
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import skysweep
from ingesting import ingest_files, ingest_table, read_points, write_table
from skysweep import SkysweepError

STAR = {"source_id": 1, "ra": 3.0, "dec": 0.5, "pmra": 2.0, "pmdec": 4.0, "parallax": 0.25, "mag": 15.0}
STORED_UNITS = {"ra": u.deg, "dec": u.deg, "pmra": u.mas / u.yr, "pmdec": u.mas / u.yr, "parallax": u.mas, "mag": u.mag}
ANGLES = [u.deg, u.rad, u.arcsec, u.arcmin, u.mas]


def ingest_star(tmp_path, role, name, **options):
    table = pd.DataFrame([STAR]).rename(columns={role: name})
    return skysweep.query(ingest_table(table, tmp_path / "stars.csv", **options))[role][0]


@pytest.mark.parametrize(
    ("role", "name", "expected"),
    [
        ("ra", "RA (hrs)", 45),
        ("ra", "RA [Hours]", 45),
        ("ra", "RA (J2000)", 3),
        ("ra", "RA (J2000) [h]", 45),
        ("ra", "RA [h] (J2000.0)", 45),
        ("ra", "RA (ICRS, Ep=2016.0, degrees)", 3),
        ("ra", "ra (decimal degrees)", 3),
        ("ra", "ra (RADIANS)", 171.88733853924697),
        ("dec", "dec (arcmin)", 0.5 / 60),
        ("dec", "dec (°)", 0.5),
        ("pmra", "pmra (ARCSEC/YR)", 2000),
        ("pmra", "pmra (arcsec per year)", 2000),
        ("pmra", "pmra [mas.yr**-1]", 2),
        ("pmra", "pmra [mas yr^-1]", 2),
        ("parallax", "Plx (arcseconds)", 250),
        ("parallax", "parallax (MAS)", 0.25),
        ("mag", "mag (mmag)", 0.015),
        ("mag", "mag (G)", 15),
        ("mag", "mag [mag(AB)]", 15),
        ("mag", "Gmag (Vega)", 15),
    ],
)
def test_unit_in_name_is_converted(tmp_path, role, name, expected):
    assert ingest_star(tmp_path, role, name) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize(
    ("role", "name", "unit"),
    [
        ("ra", "RA (B1950)", "B1950"),
        ("ra", "ra (furlongs)", "furlongs"),
        ("pmra", "pmra (s/yr)", "s/yr"),
        ("pmra", "pmra (km/s)", "km/s"),
        ("parallax", "parallax (pc)", "pc"),
        ("mag", "mag (Jy)", "Jy"),
    ],
)
def test_unconvertible_unit_is_rejected_with_column_and_unit(tmp_path, role, name, unit):
    with pytest.raises(SkysweepError) as error:
        ingest_star(tmp_path, role, name)
    assert f"column {name!r} is in {unit}" in str(error.value)


@pytest.mark.parametrize(
    ("name", "argument", "expected"),
    [
        ("mu", "mu (arcsec/yr)", 2000),
        ("pmra (wrong)", "pmra (mas/yr)", 2),
        ("pmra (mas/yr)", "pmra [arcsec/yr]", 2000),
        ("mu_arcsec_yr", "mu_arcsec_yr", 2000),
    ],
)
def test_column_option_states_the_unit(tmp_path, name, argument, expected):
    assert ingest_star(tmp_path, "pmra", name, columns={"pmra": argument}) == pytest.approx(expected)


@settings(max_examples=25)
@given(
    st.sampled_from(["ecsv", "fits", "vot", "parquet"]),
    st.sampled_from([Table, QTable]),
    st.lists(st.sampled_from(ANGLES), min_size=5, max_size=5),
    st.sampled_from([u.yr, u.d]),
)
def test_metadata_units_round_trip(tmp_path_factory, suffix, table_class, angles, time_unit):
    units = dict(
        zip(STORED_UNITS, [*angles[:2], angles[2] / time_unit, angles[3] / time_unit, angles[4], u.mmag], strict=True)
    )
    table = table_class(
        {"source_id": [1]} | {role: ([STAR[role]] * STORED_UNITS[role]).to(units[role]) for role in units}
    )
    directory = tmp_path_factory.mktemp("units")
    path = write_table(table, directory / f"stars.{suffix}", **({"format": "votable"} if suffix == "vot" else {}))
    assert skysweep.query(ingest_files(path, directory)).iloc[0].to_dict() == pytest.approx(STAR, rel=1e-12)


def test_voparquet_units_are_converted(tmp_path):
    votable = '<VOTABLE xmlns="http://www.ivoa.net/xml/VOTable/v1.3"><FIELD name="parallax" unit="arcsec"/></VOTABLE>'
    table = pa.Table.from_pylist([STAR], metadata={"IVOA.VOTable-Parquet.content": votable})
    pq.write_table(table, tmp_path / "stars.parquet")
    assert skysweep.query(ingest_files(tmp_path / "stars.parquet", tmp_path))["parallax"][0] == pytest.approx(250)


@pytest.mark.parametrize("separator", [" ", ", ", "\t"])
def test_units_in_names_with_any_separator(tmp_path, separator):
    text = "RA (hrs)|Dec (deg)|mjd|flux (mJy)|flux_err (uJy)\n1|2|59000|3|4\n".replace("|", separator)
    store = ingest_table(text, tmp_path / "curve.txt")
    assert skysweep.query(store)["ra"][0] == pytest.approx(15)
    assert_allclose(read_points(store)[["flux", "fluxerr"]], [[3e6, 4e3]], rtol=1e-6)


def test_conflicting_units_are_rejected(tmp_path):
    table = Table([STAR], units={"ra": "rad"})
    table.rename_column("ra", "ra (deg)")
    with pytest.raises(SkysweepError, match="in rad by the file's metadata and in deg by its name"):
        ingest_table(table, tmp_path / "stars.ecsv")


def test_column_may_mix_sexagesimal_and_decimal_cells(tmp_path):
    text = "source_id,ra (hours),dec,pmra,pmdec\n1,10:30:00,1,0,0\n2,10.5,2,0,0\n"
    assert skysweep.query(ingest_table(text, tmp_path / "stars.csv"))["ra"].tolist() == pytest.approx([157.5, 157.5])


def test_error_without_a_unit_has_that_of_its_value(tmp_path):
    text = "source_id,ra,dec,pmra (arcsec/yr),pmra_error,pmdec (arcsec/yr),pmdec_error (mas/yr)\n1,2,3,4,0.5,4,0.5\n"
    star = skysweep.query(ingest_table(text, tmp_path / "stars.csv")).iloc[0]
    assert star[["pmra_error", "pmdec_error"]].tolist() == pytest.approx([500, 0.5])


@pytest.mark.parametrize(
    ("header", "expected_value", "expected_error", "expected_unit"),
    [
        ("flux (mJy),flux_err (uJy)", 15e6, 2e3, "nJy"),
        ("flux (microJy),flux_err", 15e3, 2e3, "nJy"),
        ("flux (JY),flux_err (MJY)", 15e9, 2e6, "nJy"),
        ("flux (nanomaggies),flux_err", 15 * 3630.78, 2 * 3630.78, "nJy"),
        ("flux (1e-29 erg/s/cm2/Hz),flux_err", 15e3, 2e3, "nJy"),
        ("flux (e-/s),flux_err (electrons/min)", 15, 2 / 60, "electron / s"),
        ("flux (COUNTS/S),flux_err", 15, 2, "ct / s"),
        ("flux (ppm),flux_err", 1 + 15e-6, 2e-6, ""),
        ("flux (%),flux_err (ppt)", 1.15, 2e-3, ""),
        ("flux (normalized),flux_err (ppm)", 15, 2e-6, ""),
        ("mag,magerr (mmag)", 15, 0.002, "mag"),
        ("mag (V),magerr (V)", 15, 2, "mag"),
    ],
)
def test_brightness_and_error_have_separate_units(tmp_path, header, expected_value, expected_error, expected_unit):
    store = ingest_table(f"mjd,{header}\n59000,15,2\n", tmp_path / "curve.csv")
    assert_allclose(read_points(store).iloc[0, 3:].tolist(), [expected_value, expected_error], rtol=1e-6)
    assert store.table("points").schema[3].unit == expected_unit


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        ("flux (mag),flux_err", "in mag, so it is not a flux"),
        ("flux (blobs),flux_err", "in blobs, which is not a known unit"),
        ("flux (e-/s),flux_err (%)", "in %, which cannot be converted"),
        ("flux,flux_err (uJy)", "'flux' states no unit"),
    ],
)
def test_unusable_flux_unit_is_rejected(tmp_path, header, cause):
    with pytest.raises(SkysweepError, match=cause):
        ingest_table(f"mjd,{header}\n59000,15,2\n", tmp_path / "curve.csv")


def test_inputs_in_different_instrumental_units_are_rejected(tmp_path):
    paths = [write_table(f"mjd,flux ({unit})\n59000,1\n", tmp_path / f"{unit}.csv") for unit in ("adu", "electron")]
    with pytest.raises(SkysweepError, match=r"in adu and .* in electron"):
        ingest_files(paths, tmp_path)


def test_extra_column_retains_its_unit(tmp_path):
    paths = [
        write_table(Table([STAR | {"source_id": index, "rv": 7.0}], units={"rv": unit}), tmp_path / f"{index}.ecsv")
        for index, unit in enumerate(["km/s", "m/s"])
    ]
    assert ingest_files(paths[0], tmp_path, keep=["rv"]).table().schema[-1].unit == "km / s"
    with pytest.raises(SkysweepError, match="'rv' is in km / s in one input and in m / s"):
        ingest_files(paths, tmp_path, keep=["rv"])


def test_measurements_of_cutouts_retain_their_units(tmp_path):
    table = pd.DataFrame({"candid": [1], "fwhm (arcsec)": [2.5], "difference": [[[1.0, 2.0], [3.0, 4.0]]]})
    store = ingest_table(table, tmp_path / "cutouts.parquet")
    for candidate in (store, skysweep.ingest(store, tmp_path / "copy.zarr")):
        column = candidate.table().schema[-1]
        assert (column.name, column.dtype, column.unit) == ("fwhm_arcsec", "float32", "arcsec")


def test_ingest_logs_how_each_column_was_read(tmp_path, caplog):
    with caplog.at_level(logging.INFO, "skysweep"):
        ingest_table("RA (hrs),dec,time (BTJD),flux (mJy)\n1,2,1400,4\n", tmp_path / "curve.csv")
    lines = {" ".join(line.split()) for line in caplog.text.splitlines()}
    assert lines >= {
        "ra RA (hrs) (hrs, converted to deg)",
        "dec dec (assumed deg)",
        "time time (BTJD) (JD - 2457000, barycentric TDB)",
        "flux flux (mJy) (mJy, stored as flux in nJy)",
    }
