"""Survey products, against other columns of their own files and against astropy."""

import io
import shutil

import astropy.units as u
import numpy as np
import pandas as pd
import pytest
from astropy.io import fits
from astropy.table import Table
from numpy.testing import assert_allclose

import skysweep
from ingesting import get_excluded_counts, ingest_files, ingest_table, read_points


@pytest.fixture
def formats(data):
    return data / "lightcurve_formats"


def to_ab_magnitudes(flux_njy):
    return (np.asarray(flux_njy, float) * u.nJy).to_value(u.ABmag)


def select_stored_rows(table, mjd, points):
    """Return the rows of `table` at the times of `points`, in their order."""
    rows = table.assign(time=mjd).sort_values("time")
    return pd.merge_asof(points[["time"]], rows, on="time", direction="nearest", tolerance=1e-8)


def read_ztf_forced_photometry(path):
    header, *rows = [line for line in path.read_text().splitlines() if not line.startswith("#")]
    return pd.read_csv(io.StringIO("\n".join([header.replace(",", ""), *rows])), sep=r"\s+", dtype={"procstatus": str})


def test_ztf_forced_photometry_is_calibrated_and_positioned(formats, tmp_path):
    (path,) = formats.glob("forcedphotometry*")
    store, table = ingest_files(path, tmp_path), read_ztf_forced_photometry(path)
    points = read_points(store)
    rows, is_positive = select_stored_rows(table, table["jd"] - 2400000.5, points), points["flux"] > 0
    expected = rows["zpdiff"] - 2.5 * np.log10(rows["forcediffimflux"].where(is_positive))
    assert_allclose(to_ab_magnitudes(points["flux"][is_positive]), expected[is_positive], atol=1e-5)
    assert_allclose(points["flux"] / points["fluxerr"], rows["forcediffimflux"] / rows["forcediffimfluxunc"], rtol=1e-5)
    assert (len(points), set(points["band"]), (~is_positive).any()) == (87, {"g", "r"}, True)
    assert_allclose(skysweep.query(store)[["ra", "dec"]], [[106.88522654146342, 48.90021892804878]], rtol=1e-14)


def test_ztf_forced_photometry_excludes_failed_and_poor_epochs(formats, tmp_path):
    path = formats / "ztf_fps_ZTF19adcecwu.txt"
    store, table = ingest_files(path, tmp_path), read_ztf_forced_photometry(path)
    good = table.query("forcediffimflux > -99999 and infobitssci < 33554432 and scisigpix <= 25 and sciinpseeing <= 4")
    assert_allclose(np.unique(read_points(store)["time"]), np.unique(good["jd"]) - 2400000.5, rtol=0, atol=1e-8)
    assert store.table("points").rows + sum(get_excluded_counts(store).values()) == len(table)
    assert "limits" not in store.table_names
    unfiltered = read_points(ingest_files(path, tmp_path, columns={"flags": ""}))
    assert unfiltered["time"].nunique() == table.query("forcediffimflux > -99999")["jd"].nunique()


ALERT_TABLE = """objectId,jd,fid,magpsf,sigmapsf,isdiffpos,diffmaglim,magpsf_corr
ZTF20a,2459000.5,1,,,,20.5,
ZTF20a,2459001.5,1,18.9,0.1,{},20.4,17
ZTF20a,2459002.5,2,21.4,0.2,{},20.3,18
"""


@pytest.mark.parametrize("signs", [("t", "f"), ("1", "0"), ("1", "-1"), ("True", "False")])
def test_ztf_alerts_become_signed_flux_and_limits(tmp_path, signs):
    store = ingest_table(ALERT_TABLE.format(*signs), tmp_path / "alerts.csv")
    assert_allclose(read_points(store)[["flux", "fluxerr"]], [[1e5, 9210.3], [-1e4, 1842.07]], rtol=1e-5)
    assert read_points(store, "limits")[["time", "band", "limit"]].to_numpy().tolist() == [[59000, "g", 20.5]]


def test_ztf_alert_magnitudes_on_request(tmp_path):
    table = ALERT_TABLE.format("t", "f")
    store = ingest_table(table, tmp_path / "alerts.csv", columns={"mag": "magpsf"})
    assert read_points(store)["mag"].tolist() == pytest.approx([18.9])
    assert get_excluded_counts(store) == {"negative difference": 1}
    store = ingest_table(table, tmp_path / "alerts.csv", columns={"mag": "magpsf_corr"})
    assert read_points(store)["mag"].tolist() == [17, 18]


def test_rubin_sources_without_an_object_are_counted(data, tmp_path):
    table = pd.read_parquet(data / "rubin" / "dia_forced_sources.parquet")[:300]
    table.loc[:9, "diaObjectId"] = 0
    store = ingest_table(table, tmp_path / "sources.parquet")
    assert get_excluded_counts(store)["no id"] == 10 and 0 not in skysweep.query(store)["object_id"].tolist()
    assert (store.header["summary"]["time_system"], store.table("points").schema[3].unit) == ("TAI", "nJy")


def test_rubin_position_is_not_the_visit_pointing(tmp_path):
    table = "diaObjectId,ra,dec,coord_ra,coord_dec,expMidptMJD,band,psfFlux\n1,53,-28,52.5,-28.5,60630,r,1\n"
    assert skysweep.query(ingest_table(table, tmp_path / "a.csv"))[["ra", "dec"]].to_numpy().tolist() == [[52.5, -28.5]]


def test_atlas_flux_matches_its_magnitudes(formats, tmp_path):
    path = formats / "atlas_job01088.txt"
    store, table = ingest_files(path, tmp_path), pd.read_csv(path, sep=r"\s+")
    points = read_points(store)
    rows = select_stored_rows(table, table["###MJD"], points)
    assert points["band"].tolist() == rows["F"].tolist() and (np.sign(points["flux"]) * rows["m"] >= 0).all()
    is_bright = points["flux"] > 1e5
    assert_allclose(to_ab_magnitudes(points["flux"][is_bright]), rows["m"][is_bright], atol=0.01)
    # The file's largest errors, of up to 8,218 uJy, are on frames that fail the survey's cuts.
    assert get_excluded_counts(store) == {"flagged": 12} and points["fluxerr"].max() < 2e5
    assert (read_points(ingest_files(path, tmp_path, columns={"mag": "m"}))["mag"] > 0).all()


def test_asassn_flux_matches_its_magnitudes(formats, tmp_path):
    path = formats / "asassn_vxmen.csv"
    points, table = read_points(ingest_files(path, tmp_path)), pd.read_csv(path, comment="#").sort_values("jd")
    assert_allclose(to_ab_magnitudes(points["flux"]), table["mag"], atol=1e-3)
    assert (set(points["object_id"]), set(points["band"])) == ({12702}, {"g"})


@pytest.mark.parametrize("columns", [{}, {"mag": "mag"}])
def test_asassn_non_detections_are_limits(tmp_path, columns):
    table = (
        "HJD,UT Date,Camera,FWHM,Limit,mag,mag_err,flux(mJy),flux_err,quality\n"
        "2458000.5,2017-09-04.0,be,1.8,16.5,14.8,0.1,4.4,0.4,G\n"
        "2458001.5,2017-09-05.0,bE,1.8,17.1,>17.1,99.990,0.52,99.990,G\n"
        "2458002.5,2017-09-06.0,bi,1.8,16.5,14.8,0.1,4.4,0.4,B\n"
    )
    store = ingest_table(table, tmp_path / "star.csv", columns=columns)
    assert read_points(store)[["time", "band"]].to_numpy().tolist() == [[58000, "V"]]
    assert read_points(store, "limits")[["band", "limit"]].to_numpy().tolist() == [["g", pytest.approx(17.1)]]
    assert (get_excluded_counts(store), store.header["summary"]["time_system"]) == ({"flagged": 1}, "heliocentric UTC")


def test_unknown_asassn_camera_is_rejected(tmp_path):
    with pytest.raises(skysweep.SkysweepError, match="'BE', which is not a camera"):
        ingest_table("jd,mag,cam,asas_sn_id\n2458000.5,15,BE,1\n", tmp_path / "star.csv")


def test_ogle_is_read_without_a_header(formats, tmp_path):
    path = formats / "ogle_phot_ob08092_O4.dat"
    store = ingest_files(path, tmp_path)
    assert_allclose(
        read_points(store)[["time", "mag", "magerr"]], np.loadtxt(path) + np.array([49999.5, 0, 0]), rtol=1e-7
    )
    assert store.header["summary"]["time_system"] == "heliocentric UTC"


def test_ogle_bands_of_one_star_join(tmp_path):
    for band in "IV":
        (tmp_path / "phot" / band).mkdir(parents=True)
        (tmp_path / "phot" / band / "OGLE-LMC-CEP-0001.dat").write_text("2455000.5 15.0 0.01 4.5 300\n")
    points = read_points(ingest_files(tmp_path / "phot", tmp_path))
    assert points[["object_id", "time"]].to_numpy().tolist() == [["OGLE-LMC-CEP-0001", 55000]] * 2
    assert set(points["band"]) == {"V", "i"}


def test_kmtnet_difference_flux_follows_its_magnitudes(formats, tmp_path):
    path = formats / "kmt_KMTA12_I.pysis"
    magnitudes, rows = read_points(ingest_files(path, tmp_path)), np.array(sorted(np.loadtxt(path).tolist()))
    assert_allclose(magnitudes[["time", "mag", "magerr"]], rows[:, [0, 3, 4]] + [49999.5, 0, 0], rtol=1e-7)
    flux = read_points(ingest_files(path, tmp_path, columns={"flux": "Delta_flux"}))["flux"]
    total_flux = (magnitudes["mag"].to_numpy(float) * u.ABmag).to_value(u.nJy)
    assert np.polyfit(flux, total_flux, 1)[0] == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize(
    ("pattern", "object_id", "band", "time_name", "origin", "flux_name", "error_name", "point_count"),
    [
        ("*eleanor*", 261136679, "tess", "TIME", 56999.5, "CORR_FLUX", "FLUX_ERR", 86),
        ("hlsp_cdips*", 77951245, "tess", "TMID_BJD", -2400000.5, "IFL1", "IFE1", 985),
        ("hlsp_k2varcat*", 211121743, "kepler", "TIME", 54832.5, "DETFLUX", "DETFLUX_ERR", 2660),
    ],
)
def test_mast_product_is_read_under_any_file_name(
    formats, tmp_path, pattern, object_id, band, time_name, origin, flux_name, error_name, point_count
):
    path = shutil.copy(next(formats.glob(pattern)), tmp_path / "curve.fits")
    store, data = ingest_files(path, tmp_path), fits.getdata(path, 1)
    points = read_points(store)
    rows = data[np.isin(data[time_name] + origin, points["time"])]
    expected = np.c_[rows[flux_name], rows[error_name]] / np.median(rows[flux_name])
    assert_allclose(points[["flux", "fluxerr"]], expected, rtol=1e-5)
    assert (len(points), set(points["object_id"]), set(points["band"])) == (point_count, {object_id}, {band})
    assert store.header["summary"]["time_system"] == "barycentric TDB"
    assert skysweep.query(store)["ra"][0] == fits.getval(path, "RA_OBJ")


def test_k2sff_text_is_read(formats, tmp_path):
    (path,) = formats.glob("hlsp_k2sff*")
    points, rows = (
        read_points(ingest_files(path, tmp_path)),
        np.loadtxt(path, delimiter=",", skiprows=1, usecols=(0, 1)),
    )
    assert_allclose(points[["time", "flux"]], (rows + np.array([54832.5, 0])) / [1, np.median(rows[:, 1])], rtol=2e-7)
    assert set(points["object_id"]) == {246393474}


def test_k2sc_keeps_the_variability_of_the_star(formats, tmp_path):
    (path,) = formats.glob("hlsp_k2sc*")
    points, data = read_points(ingest_files(path, tmp_path)), fits.getdata(path, 1)
    trend = data["trtime"][np.isin(data["time"] + 54832.5, points["time"])]
    # The file's own flux scatters by 0.016%, and the star by 1.5%.
    assert np.corrcoef(points["flux"], trend)[0, 1] > 0.999 and points["flux"].std() == pytest.approx(0.015, rel=0.05)


FLUX = np.array([100.0, 200, 300, 400])


@pytest.mark.parametrize(
    ("keywords", "columns", "expected_origin"),
    [
        (
            {"TICID": "000123456", "TELESCOP": "TESS"},
            {"time": 0, "psf_flux": 1, "aperture_flux": FLUX, "TESS_flags": [0, 0, 0, 2048], "TGLC_flags": 0},
            56999.5,
        ),
        ({"TICID": 123456}, {"time": 0, "aperture_flux": FLUX, "TESS_flags": 0, "TGLC_flags": [0, 0, 0, 1]}, 56999.5),
        (
            {"TICID": 123456, "ORIGIN": "MIT/QLP"},
            {"TIME": 0, "SAP_FLUX": FLUX, "KSPSAP_FLUX": 1, "KSPSAP_FLUX_ERR": 1, "QUALITY": [0, 0, 64, 4096]},
            56999.5,
        ),
        (
            {"TICID": 123456, "ORIGIN": "MIT/QLP"},
            {"TIME": 0, "SAP_FLUX": FLUX, "DET_FLUX": 1, "DET_FLUX_ERR": 1, "QUALITY": [0, 0, 0, 2**30]},
            56999.5,
        ),
        (
            {"TIC_ID": 123456},
            {"TIME": 0, "RAW_FLUX": 1, "CORR_FLUX": FLUX, "FFIINDEX": 1, "QUALITY": [0, 0, 0, 2**17]},
            56999.5,
        ),
        ({"TICID": "123456"}, {"TMID_BJD": 0, "IFL1": FLUX, "IRQ1": list("GGGX"), "IRQ2": list("XGGG")}, 56999.5),
        ({"KEPLERID": 123456}, {"T": 0, "FRAW": 1, "FCOR": FLUX, "ARCLENGTH": 1, "MOVING": [0, 0, 0, 1]}, 54832.5),
        (
            {"EPIC": 123456},
            {
                "time": 0,
                "flux": FLUX + np.array([-5, 0, 5, 0]),
                "trtime": 1,
                "trposi": [2, 7, 12, 7],
                "quality": [0, 0, 0, 2**20],
            },
            54832.5,
        ),
    ],
    ids=["TGLC", "TGLC flags", "QLP", "QLP late", "eleanor", "CDIPS", "K2SFF", "k2sc"],
)
def test_pipeline_flux_and_flags_are_selected(tmp_path, keywords, columns, expected_origin):
    table = pd.DataFrame(columns, index=range(4))
    table[table.columns[0]] = 2000.0 + np.arange(4)
    table = Table.from_pandas(table)
    table.meta |= keywords
    points = read_points(ingest_table(table, tmp_path / "curve.fits"))
    assert_allclose(points[["time", "flux"]], np.c_[expected_origin + np.arange(2000, 2003), [0.5, 1, 1.5]], rtol=1e-12)
    assert set(points["object_id"]) == {123456}


def test_zero_point_column_calibrates_any_table(tmp_path):
    store = ingest_table("mjd,flux,fluxerr,zp\n59000,1,0.5,23.9\n59001,100,50,28.9\n", tmp_path / "curve.csv")
    assert_allclose(read_points(store)[["flux", "fluxerr"]], [[1000, 500], [1000, 500]], rtol=1e-6)
