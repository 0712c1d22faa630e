"""Every stored time has a known origin, scale and reference position."""

import astropy.units as u
import numpy as np
import pandas as pd
import pytest
from astropy.coordinates import EarthLocation, SkyCoord
from astropy.io import fits
from astropy.table import Table
from astropy.time import Time, TimeDelta
from astropy.timeseries import BinnedTimeSeries, TimeSeries
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import skysweep
from ingesting import ingest_files, ingest_table, read_points, write_table
from skysweep import SkysweepError
from skysweep.cli.main import main
from skysweep.core.time_systems import BJD_TDB, TIME_SYSTEMS, convert_times

MILLISECOND = 1e-3 / 86400


def compute_with_astropy(utc_mjd, ra, dec, scale, reference):
    time = Time(utc_mjd, format="mjd", scale="utc", location=EarthLocation.from_geocentric(0, 0, 0, unit="m"))
    delay = time.light_travel_time(SkyCoord(ra, dec, unit="deg"), reference) if reference else 0 * u.s
    return getattr(time.tdb + delay, scale.lower()).mjd


def get_time_and_system(store):
    return read_points(store)["time"][0], store.header["summary"]["time_system"]


@settings(max_examples=30)
@given(st.sampled_from(TIME_SYSTEMS[:-1]), st.sampled_from(TIME_SYSTEMS[:-1]), st.integers(0, 999))
def test_conversion_agrees_with_astropy(source, target, seed):
    rng = np.random.default_rng(seed)
    utc_mjd, ra, dec = rng.uniform(50000, 60500, 20), rng.uniform(0, 360, 20), rng.uniform(-90, 90, 20)
    times, expected = (compute_with_astropy(utc_mjd, ra, dec, *system[:2]) for system in (source, target))
    assert_allclose(convert_times(times, ra, dec, source, target), expected, rtol=0, atol=0.1 * MILLISECOND)


def test_mission_times_give_the_spacecraft_clock(data, tmp_path):
    """Kepler-20's own TIMECORR is from the spacecraft, so only TESS, 1 light-second away at most, can check ours."""
    path = data / "transits" / "tess" / "tic55525572_lc.fits"
    store, rows = ingest_files(path, tmp_path), fits.getdata(path)
    rows = rows[np.isin(rows["TIME"] + 56999.5, read_points(store)["time"])]
    expected = Time(rows["TIME"] - rows["TIMECORR"] + 56999.5, format="mjd", scale="tdb").utc.mjd
    assert_allclose(read_points(store, time_system="utc")["time"], expected, rtol=0, atol=1.5 / 86400)


def test_ztf_heliocentric_times_give_the_exposure_midpoints(data, tmp_path):
    table = pd.read_csv(data / "ztf" / "irsa_query.csv").query("catflags == 0").sort_values("mjd")
    times = skysweep.query(ingest_files(data / "ztf" / "irsa_query.csv", tmp_path), table="points", time_system="utc")
    assert_allclose(np.sort(times["time"]), table["mjd"] + table["exptime"] / 2 / 86400, rtol=0, atol=1.5 / 86400)


@pytest.mark.parametrize(
    ("name", "cell", "expected_mjd", "expected_system"),
    [
        ("mjd", 59000.25, 59000.25, "assumed UTC"),
        ("JD", 2459000.75, 59000.25, "assumed UTC"),
        ("date", "2020-05-31T06:00:00", 59000.25, "assumed UTC"),
        ("Date (UTC)", "2020-05-31 06:00", 59000.25, "UTC"),
        ("date (YYYY-MM-DD)", "2020-05-31", 59000, "assumed UTC"),
        ("MJD (TAI)", 59000.25, 59000.25, "TAI"),
        ("MIDPOINTMJDTAI", 59000.25, 59000.25, "TAI"),
        ("mjd_tt", 59000.25, 59000.25, "TT"),
        ("hjd", 2459000.75, 59000.25, "heliocentric UTC"),
        ("HJD-2450000", 9000.75, 59000.25, "heliocentric UTC"),
        ("HJD'", 9000.75, 59000.25, "heliocentric UTC"),
        ("time (JD - 2400000)", 59000.75, 59000.25, "assumed UTC"),
        ("time (JD - 2400000.5)", 59000.25, 59000.25, "assumed UTC"),
        ("BJD_UTC", 2459000.75, 59000.25, "barycentric UTC"),
        ("BJD_TDB", 2459000.75, 59000.25, "barycentric TDB"),
        ("time (BTJD)", 2000.75, 59000.25, "barycentric TDB"),
        ("time [BKJD days]", 4167.75, 59000.25, "barycentric TDB"),
        ('"Time [BJD - 2,457,000, days]"', 2000.75, 59000.25, "barycentric TDB"),
        ("time (hours since 2020-05-31)", 6, 59000.25, "assumed UTC"),
        ("time (days since MJD 59000)", 0.25, 59000.25, "assumed UTC"),
        ("time (unix)", 1590904800, 59000.25, "UTC"),
        ("time (unix)", 1790000000, 61304.59259259259, "UTC"),
        ("time (MJD - 58000)", 1000.25, 59000.25, "assumed UTC"),
        ("time (BTJD - 2000.5)", 0.25, 59000.25, "barycentric TDB"),
        ("time (days since 1950-01-01)", 25718.25, 59000.25, "assumed UTC"),
        ("mjd (GPS)", 59000.25, 59000.25 + 19 / 86400, "TAI"),
        ("time (seconds)", 21600, 0.25, "unstated"),
        ("time (Minutes)", 360, 0.25, "unstated"),
        ("time (days since explosion)", 0.25, 0.25, "unstated"),
        ("BJD", 2000.75, 2000.75, "unstated"),
    ],
)
def test_time_column_name_is_understood(tmp_path, name, cell, expected_mjd, expected_system):
    store = ingest_table(f"{name},mag\n{cell},15\n", tmp_path / "curve.csv")
    assert get_time_and_system(store) == (pytest.approx(expected_mjd, abs=1e-8), expected_system)


@pytest.mark.parametrize("unit", ["phase", "m", "BJD fortnights", "MJD 58000"])
def test_unusable_time_unit_is_rejected(tmp_path, unit):
    with pytest.raises(SkysweepError, match=rf"'time \({unit}\)' is in {unit.split()[-1]}"):
        ingest_table(f"time ({unit}),mag\n1,15\n", tmp_path / "curve.csv")


def test_header_cards_in_comments_apply(tmp_path):
    comments = "# TIMEUNIT= 'd       ' / unit of TIME\n# BJDREFI = 2457000 / integer part\n# OBJECT = field\n"
    store = ingest_table(f"{comments}time,mag\n2000.75,15\n", tmp_path / "star.csv")
    assert get_time_and_system(store) == (59000.25, "barycentric TDB")
    assert read_points(store)["object_id"][0] == "star"


def test_column_option_states_the_time_system(tmp_path):
    store = ingest_table("mjd,mag\n2000.75,15\n", tmp_path / "curve.csv", columns={"time": "mjd (BJD_TDB - 2457000)"})
    assert get_time_and_system(store) == (59000.25, "barycentric TDB")


@pytest.mark.parametrize(
    ("name", "keywords", "cell", "expected_system"),
    [
        ("TIME", {"MJDREF": 59000.0, "TIMEUNIT": "s", "TIMESYS": "TT"}, 21600, "TT"),
        (
            "TIME",
            {"MJDREFI": 58999, "MJDREFF": 0.5, "TIMEZERO": 0.5, "TIMEREF": "SOLARSYSTEM"},
            0.25,
            "barycentric TDB",
        ),
        ("TIME", {"JDREF": 2450000.0, "TIMESYS": "UTC", "TREFPOS": "HELIOCENTER"}, 9000.75, "heliocentric UTC"),
        ("TIME", {"BJDREFI": 2457000, "BJDREFF": 0.0}, 2000.75, "barycentric TDB"),
        ("MJD", {"MJDREF": 50814.0, "TIMEUNIT": "s", "TIMESYS": "TT"}, 59000.25, "TT"),
        ("JD_UTC", {"TIMESYS": "TDB", "TIMEREF": "SOLARSYSTEM"}, 2459000.75, "UTC"),
    ],
)
def test_fits_time_keywords_apply(tmp_path, name, keywords, cell, expected_system):
    store = ingest_table(Table({name: [float(cell)], "mag": [15.0]}, meta=keywords), tmp_path / "curve.fits")
    assert get_time_and_system(store) == (pytest.approx(59000.25, abs=1e-8), expected_system)


@pytest.mark.parametrize(
    ("attributes", "reference", "cell", "expected_system"),
    [
        ('timeorigin="2455197.5" timescale="TCB" refposition="BARYCENTER"', 'ref="a"', 3803.25, "barycentric TCB"),
        ('timeorigin="2455197.5" timescale="TCB" refposition="BARYCENTER"', "", 3803.25, "barycentric TCB"),
        ('timeorigin="MJD-origin" timescale="TT" refposition="TOPOCENTER"', 'ref="a"', 59000.25, "TT"),
        ('timeorigin="JD-origin" timescale="UTC" refposition="HELIOCENTER"', 'ref="a"', 2459000.75, "heliocentric UTC"),
        ('timeorigin="0" timescale="TDB" refposition="GEOCENTER"', 'ref="a"', 2459000.75, "TDB"),
    ],
)
def test_votable_timesys_applies(tmp_path, attributes, reference, cell, expected_system):
    text = (
        f'<VOTABLE><RESOURCE><TIMESYS ID="a" {attributes}/><TABLE><FIELD name="time" datatype="double" {reference}/>'
        f'<FIELD name="mag" datatype="float"/><DATA><TABLEDATA><TR><TD>{cell}</TD><TD>15</TD></TR></TABLEDATA></DATA>'
        "</TABLE></RESOURCE></VOTABLE>"
    )
    assert get_time_and_system(ingest_table(text, tmp_path / "curve.vot")) == (59000.25, expected_system)


@pytest.mark.parametrize("suffix", ["ecsv", "fits", "parquet"])
@pytest.mark.parametrize(
    ("time_format", "scale", "expected_system"),
    [
        ("mjd", "utc", "UTC"),
        ("jd", "tdb", "barycentric TDB"),
        ("isot", "tai", "TAI"),
        ("yday", "utc", "UTC"),
        ("unix", "utc", "UTC"),
        ("jyear", "tt", "TT"),
    ],
)
def test_astropy_time_series_is_read(tmp_path, suffix, time_format, scale, expected_system):
    time = Time([59000.25, 59001.5, 59002.0], format="mjd", scale=scale)
    time.format = time_format
    store = ingest_table(TimeSeries(time=time, data={"flux": [1.0, 2, 3] * u.mJy}), tmp_path / f"curve.{suffix}")
    assert_allclose(read_points(store)[["time", "flux"]], np.c_[time.mjd, [1e6, 2e6, 3e6]], rtol=0, atol=1e-8)
    assert store.header["summary"]["time_system"] == expected_system


@pytest.mark.parametrize("suffix", ["ecsv", "fits", "parquet"])
def test_masked_time_is_missing(tmp_path, suffix):
    time = Time([59000.0, 59001.0, 59002.0], format="mjd")
    time[1] = np.ma.masked
    store = ingest_table(Table({"time": time, "mag": [15.0, 16, 17]}), tmp_path / f"curve.{suffix}")
    assert read_points(store)["mag"].tolist() == [15, 17]


@pytest.mark.parametrize("suffix", ["ecsv", "parquet"])
def test_binned_and_relative_times_are_read(tmp_path, suffix):
    binned = BinnedTimeSeries(
        time_bin_start=Time(59000, format="mjd"), time_bin_size=12 * u.h, data={"mag": [15.0, 16]}
    )
    assert_allclose(
        read_points(ingest_table(binned, tmp_path / f"a.{suffix}"))["time"], [59000.25, 59000.75], rtol=1e-12
    )
    relative = Table({"time": TimeDelta([0, 21600], format="sec"), "mag": [15.0, 16]})
    assert_allclose(read_points(ingest_table(relative, tmp_path / f"b.{suffix}"))["time"], [0, 0.25])


def write_curves_in_three_systems(directory, utc_mjd):
    systems = {"jd": ("UTC", ""), "hjd": ("UTC", "heliocentric"), "bjd": ("TDB", "barycentric")}
    return [
        write_table(
            pd.DataFrame({"id": 1, name: compute_with_astropy(utc_mjd[index::3], 40, 15, *system) + 2400000.5}).assign(
                ra=40.0, dec=15.0, mag=15.0
            ),
            directory / f"{name}.parquet",
        )
        for index, (name, system) in enumerate(systems.items())
    ]


def test_inputs_in_different_systems_are_converted_to_one(tmp_path):
    utc_mjd = np.sort(np.random.default_rng(0).uniform(58000, 59000, 30))
    paths = write_curves_in_three_systems(tmp_path, utc_mjd)
    stores = [skysweep.ingest(path, path.with_suffix(".zarr")) for path in paths]
    for inputs in (paths, stores):
        store = ingest_files(inputs, tmp_path)
        expected = compute_with_astropy(utc_mjd, 40, 15, *BJD_TDB[:2])
        assert_allclose(read_points(store)["time"], expected, rtol=0, atol=MILLISECOND)
        assert_allclose(read_points(store, time_system="UTC")["time"], utc_mjd, rtol=0, atol=MILLISECOND)
        assert store.header["summary"]["time_system"] == "barycentric TDB"
        assert "time_system" not in store.table("points").names


def test_unconverted_points_keep_their_system(tmp_path):
    paths = [
        write_table("id,ra,dec,bjd,mag\n1,40,15,2459000.5,15\n", tmp_path / "a.csv"),
        write_table("id,hjd,mag\n2,2459000.5,15\n", tmp_path / "b.csv"),
        write_table("id,ra,dec,mjd,mag\n3,50,15,59000,15\n", tmp_path / "c.csv"),
    ]
    store = ingest_files(paths, tmp_path)
    for candidate in (store, skysweep.ingest(store, tmp_path / "copy.zarr")):
        points = read_points(candidate)
        assert points["time"].tolist() == [59000] * 3
        assert points["time_system"].tolist() == ["barycentric_TDB", "heliocentric_UTC", "assumed_UTC"]
    converted = skysweep.query(store, table="points", ids=[3], time_system="bjd_tdb")
    assert converted["time"][0] == pytest.approx(compute_with_astropy(59000, 50, 15, *BJD_TDB[:2]), abs=MILLISECOND)
    with pytest.raises(SkysweepError, match="of 2 from heliocentric UTC to UTC: it has no position"):
        skysweep.query(store, table="points", time_system="utc")


def test_query_command_exports_converted_times(tmp_path):
    store = ingest_table("ra,dec,midpointMjdTai,mag\n40,15,60000,15\n", tmp_path / "curve.csv")
    arguments = [
        "query",
        str(store.path),
        "--table",
        "points",
        "--time-system",
        "UTC",
        "--output",
        f"{tmp_path}/a.ecsv",
    ]
    assert CliRunner().invoke(main, arguments).exit_code == 0
    time = Table.read(tmp_path / "a.ecsv")["time"]
    assert (time[0], time.description) == (pytest.approx(60000 - 37 / 86400, abs=1e-9), "Modified Julian date, UTC")
