import gzip
import shutil

import astropy.units as u
import numpy as np
import pandas as pd
import pytest
from astropy.coordinates import Angle
from astropy.table import MaskedColumn, Table

import skysweep
from skysweep import SkysweepError
from toy_sky import by_id, random_stars

GAIA_NAMES = {"mag": "phot_g_mean_mag", "color": "bp_rp"}
VIZIER_NAMES = {"source_id": "dr3name", "ra": "ra_icrs", "dec": "de_icrs", "pmdec": "pmde", "pmra_error": "e_pmra"}
VIZIER_NAMES |= {"pmdec_error": "e_pmde", "parallax": "plx", "parallax_error": "e_plx", "mag": "gmag", "color": "bp-rp"}
STARS = by_id(random_stars(30))
STARS.loc[3, "pmra"] = np.nan
CSV = STARS.to_csv(index=False)
HEADER, BODY = CSV.split("\n", 1)


def ingest_stars(path, directory, **options):
    return by_id(skysweep.query(skysweep.ingest(path, directory / "store", overwrite=True, **options)))


@pytest.mark.parametrize(
    ("name", "astropy_format", "names"),
    [
        ("formats/archive_dr3.ecsv", "ascii.ecsv", GAIA_NAMES),
        ("formats/archive_dr3_uppercase.vot", "votable", GAIA_NAMES),
        ("formats/dr2_small.vot", "votable", GAIA_NAMES),
        ("formats/dr3_1000rows.fits", "fits", GAIA_NAMES),
        ("m33_field.fits.gz", "fits", GAIA_NAMES),
        ("formats/vizier_names_dr3.csv", "ascii.csv", VIZIER_NAMES),
    ],
)
@pytest.mark.filterwarnings("ignore::astropy.utils.exceptions.AstropyWarning")
def test_archive_files_match_astropy(gaia, tmp_path, name, astropy_format, names):
    expected = Table.read(gaia / name, format=astropy_format)
    expected.rename_columns(expected.colnames, [name.lower() for name in expected.colnames])
    expected.sort(names.get("source_id", "source_id"))
    stars = ingest_stars(gaia / name, tmp_path)
    assert len(stars.columns) >= 9
    assert stars["source_id"].tolist() == expected[names.get("source_id", "source_id")].tolist()
    for column in stars.columns[1:]:
        values = np.ma.filled(expected[names.get(column, column)].astype(float), np.nan)
        np.testing.assert_allclose(stars[column], values, rtol=1e-7)


def test_a_hats_catalogue_is_the_table_it_was_made_from(gaia, tmp_path):
    expected = by_id(pd.read_parquet(gaia / "gd1_strip.parquet"))
    pd.testing.assert_frame_equal(ingest_stars(gaia / "formats" / "gd1_strip_hats", tmp_path), expected)


def test_a_hats_catalogue_that_lacks_a_partition_is_rejected(gaia, tmp_path):
    catalogue = shutil.copytree(
        gaia / "formats" / "gd1_strip_hats", tmp_path / "hats", ignore=lambda *_: ["Npix=352.parquet"]
    )
    with pytest.raises(SkysweepError, match="Npix=352"):
        ingest_stars(catalogue, tmp_path)


def test_file_that_is_not_a_star_table_is_reported(gaia, tmp_path):
    with pytest.raises(SkysweepError, match=r"bulk_epoch_photometry_header.ecsv: it has no column for pmra, pmdec"):
        skysweep.ingest(gaia / "formats", tmp_path / "store")
    assert not (tmp_path / "store").exists()


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize(
    ("ending", "options"),
    [
        ("parquet", {}),
        ("csv", {}),
        ("ecsv", {}),
        ("FITS", {"format": "fits"}),
        ("vot", {"format": "votable"}),
        ("xml", {"format": "votable", "tabledata_format": "binary2"}),
    ],
)
def test_every_format_gives_the_same_store(tmp_path, ending, options, zipped):
    path = tmp_path / f"stars [1].{ending}"
    table = Table.from_pandas(STARS.assign(note="a, b")[["note", *STARS.columns[::-1]]])
    STARS.to_parquet(path) if ending == "parquet" else table.write(path, **options)
    if zipped:
        path.with_name(path.name + ".gz").write_bytes(gzip.compress(path.read_bytes()))
        path = path.with_name(path.name + ".gz")
    pd.testing.assert_frame_equal(ingest_stars(path, tmp_path), STARS, check_exact=True)


SEXAGESIMAL = STARS.assign(
    ra=Angle(STARS["ra"].to_numpy() * u.deg).to_string(u.hourangle, sep=":", precision=6),
    dec=Angle(STARS["dec"].to_numpy() * u.deg).to_string(sep=" ", precision=5, alwayssign=True),
)
TEXT_VARIANTS = {
    "semicolons and decimal commas": STARS.to_csv(index=False, sep=";", decimal=","),
    "tabs": STARS.to_csv(index=False, sep="\t"),
    "aligned": STARS.to_string(index=False),
    "padded": CSV.replace(",", " , "),
    "quoted": STARS.to_csv(index=False, quoting=1),
    "windows": "\ufeff" + CSV.replace("\n", "\r\n"),
    "upper case": CSV.upper(),
    "title": "Stars, with ra and dec\n\n" + CSV,
    "commented header": "# made by hand\n# " + CSV,
    "empty rows": HEADER + "\n\n,,,,,\n" + BODY + ",,\n\n",
    "comments among rows": HEADER + "\n# checked, 1, 2, 3, 4, 5\n" + BODY + "# end\n",
    "joined files": HEADER + "\n" + BODY.replace("\n", "\n" + HEADER + "\n", 1),
    "null words": STARS.to_csv(index=False, na_rep="NULL"),
    "index column": STARS.to_csv(),
    "units in names": "source_id,RA (deg),Dec [deg],pmRA (mas/yr),pmDE (mas/yr),Gmag\n" + BODY,
    "units row": HEADER + "\n,deg,deg,mas/yr,mas/yr,mag\n" + BODY,
    "vizier": "#Title: x\n\n"
    + f"{HEADER}\n,deg,deg,mas/yr,mas/yr,mag\n---,---,---,---,---,---\n{BODY}".replace(",", "\t"),
    "designations": STARS.assign(source_id="Gaia DR3 " + STARS["source_id"].astype(str)).to_csv(index=False),
    "sexagesimal": SEXAGESIMAL.to_csv(index=False),
}


@pytest.mark.parametrize("name", TEXT_VARIANTS)
def test_text_variants_give_the_same_result(tmp_path, name):
    (tmp_path / "stars.csv").write_bytes(TEXT_VARIANTS[name].encode())
    stars = ingest_stars(tmp_path / "stars.csv", tmp_path)
    assert stars["source_id"].equals(STARS["source_id"])
    pd.testing.assert_frame_equal(stars, STARS, rtol=0, atol=1e-7)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "", "empty"),
        ("a.csv", CSV.replace("pmdec", "other"), "no column for pmdec"),
        ("a.csv", CSV.replace("mag", "pmra"), "could each be pmra"),
        ("a.csv", HEADER + "\n1,10,20,abc,4,5\n", "'abc', which is not a number"),
        ("a.csv", HEADER + "\n1,10,120,3,4,5\n", "120, which is not a valid dec"),
        ("a.csv", HEADER + "\n6.35519E+17,10,20,3,4,5\n", "lost digits"),
        ("a.csv", HEADER + "\nVega,10,20,3,4,5\n", "must be integers"),
        ("a.csv", CSV[:-30], "Expected 6 columns"),
        ("a.csv", CSV.encode("utf-16"), "not UTF-8"),
        ("a.csv", "#" * 5_000_000, "limit"),
        ("a.csv.gz", gzip.compress(CSV.encode())[:-40], "cannot be read"),
        ("a.parquet", CSV, "cannot be read"),
        ("a.fits", CSV, "cannot be read"),
        ("a.vot", "<html><body>Error 500</body></html>", "no table"),
        ("a.xlsx", CSV, "no known format"),
    ],
    ids=lambda value: value if len(value) < 40 and isinstance(value, str) else "",
)
def test_invalid_file_is_reported_with_its_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(SkysweepError, match=cause) as error:
        ingest_stars(tmp_path / name, tmp_path)
    assert name in str(error.value)


def test_a_truncated_fits_file_is_rejected(tmp_path):
    Table.from_pandas(random_stars(1000)).write(tmp_path / "a.fits")
    (tmp_path / "a.fits").write_bytes((tmp_path / "a.fits").read_bytes()[:20_000])
    with pytest.raises(SkysweepError, match="truncated"):
        ingest_stars(tmp_path / "a.fits", tmp_path)


def test_an_archive_answer_cut_at_its_row_limit_is_rejected(tmp_path):
    Table.from_pandas(STARS).write(tmp_path / "a.vot", format="votable")
    text = (tmp_path / "a.vot").read_text().replace("</TABLE>", '</TABLE><INFO name="QUERY_STATUS" value="OVERFLOW"/>')
    (tmp_path / "a.vot").write_text(text)
    with pytest.raises(SkysweepError, match="row limit"):
        ingest_stars(tmp_path / "a.vot", tmp_path)


def test_ids_never_pass_through_a_float(tmp_path):
    STARS.astype({"source_id": float}).to_parquet(tmp_path / "a.parquet")
    with pytest.raises(SkysweepError, match="lost digits"):
        ingest_stars(tmp_path / "a.parquet", tmp_path)


@pytest.mark.parametrize("ending", ["fits", "ecsv"])
def test_stated_units_and_masks_are_honoured(tmp_path, ending):
    table = Table.from_pandas(STARS)
    table["ra"], table["pmdec"] = (
        np.radians(STARS["ra"].to_numpy()) * u.rad,
        STARS["pmdec"].to_numpy() / 1e3 * u.arcsec / u.yr,
    )
    table["parallax"] = MaskedColumn(np.arange(30), mask=np.arange(30) == 4, fill_value=-7)
    table.write(tmp_path / f"a.{ending}")
    expected = STARS.assign(parallax=np.where(np.arange(30) == 4, np.nan, np.arange(30)))
    pd.testing.assert_frame_equal(ingest_stars(tmp_path / f"a.{ending}", tmp_path), expected, check_like=True)


def test_column_overrides_differences_and_keep(tmp_path):
    table = STARS.rename(columns={"pmra": "mu-a"}).assign(
        blue=STARS["mag"] + 1, red=[-999.0, *STARS["mag"][1:]], ruwe=1.5
    )
    table.to_csv(tmp_path / "a.csv", index=False)
    stars = ingest_stars(tmp_path / "a.csv", tmp_path, columns={"pmra": "mu-a", "color": "blue-red"}, keep=["ruwe"])
    pd.testing.assert_frame_equal(stars, STARS.assign(color=[np.nan] + [1.0] * 29, ruwe=1.5))


@pytest.mark.parametrize(
    "text",
    [
        'oid,flux_a,b\n"7,001","12,500",1\n"7,002",310.5,2\n',
        "oid;flux_a;b\n7 001;12\N{NO-BREAK SPACE}500,0;1\n7 002;310,5;2\n",
        "oid;flux_a;b\n7001;12.500;1\n7002;310,5;2\n",
        "oid,flux_a,b,\n7001,12500,1,\n7002,310.5,2,\n",
        ",oid,flux_a,b\n0,7001,12500,1\n1,7002,310.5,2\n",
    ],
)
def test_thousands_and_a_column_with_no_name_change_nothing(tmp_path, text):
    (tmp_path / "rows.csv").write_text(text, encoding="utf-8")
    table = skysweep.query(skysweep.ingest(tmp_path / "rows.csv", tmp_path / "s", kind="features")).dropna(axis=1)
    assert table.to_dict("list") == {"object_id": [7001, 7002], "flux_a": [12500, 310.5], "b": [1, 2]}


def test_a_comma_that_may_be_either_is_rejected(tmp_path):
    (tmp_path / "rows.csv").write_text("oid;a\n1;12,500\n2;1.250\n")
    with pytest.raises(SkysweepError, match="'12,500', whose comma may be a thousands separator"):
        skysweep.ingest(tmp_path / "rows.csv", tmp_path / "s", kind="features")
