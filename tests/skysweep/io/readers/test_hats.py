"""A HATS catalogue's layout comes from its properties and partition_info.csv."""

import shutil

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from upath import UPath

import skysweep
from hats_catalogues import make_stars, serve_directory, write_catalogue
from skysweep import SkysweepError
from skysweep.ingestion import inputs
from skysweep.io.known_catalogues import KnownCatalogues
from skysweep.io.readers.discovery import find_tables
from skysweep.io.readers.java_properties import parse_properties

STARS = pd.concat([make_stars([3, 9_999, 10_000, 31_234]), make_stars([3], order=1).assign(source_id=[50, 51])])
STARS = STARS.reset_index(drop=True)
# The catalogue's position is in alpha and delta, and ra and dec hold something else.
RENAMED_STARS = STARS.assign(alpha=STARS["ra"], delta=STARS["dec"], ra=10.0, dec=20.0)
POSITION_PROPERTIES = {"hats_col_ra": "alpha", "hats_col_dec": "delta"}


@pytest.fixture
def assert_ingested(tmp_path):
    def assert_stars(path, expected=STARS, **options):
        store = skysweep.ingest(path, tmp_path / "store.zarr", workers=1, overwrite=True, **options)
        table, names = skysweep.query(store).sort_values("source_id"), ["source_id", "ra", "dec"]
        assert table[names].values.tolist() == expected[names].values.tolist()
        assert store.header["summary"]["rows_left_out"] == {}

    return assert_stars


def write_collection(directory, primary_url="stars", suffix=".parquet"):
    write_catalogue(directory / "stars", RENAMED_STARS, suffix, **POSITION_PROPERTIES)
    write_catalogue(directory / "stars_margin", STARS, dataproduct_type="margin")
    write_catalogue(directory / "others", STARS.assign(source_id=STARS["source_id"] + 100))
    (directory / "collection.properties").write_text(f"hats_primary_table_url={primary_url}\n")
    return directory


@pytest.mark.parametrize("suffix", [".parquet", ".pq", ".snappy.parquet", ".data", "", "/", ".parquet/"])
@pytest.mark.parametrize("has_partition_info", [True, False])
def test_leaves_have_the_stated_suffix(tmp_path, assert_ingested, suffix, has_partition_info):
    catalogue = write_catalogue(tmp_path / "stars", STARS, suffix)
    leaf = catalogue / f"dataset/Norder=6/Dir=0/Npix=3{suffix}"
    for name in ("_SUCCESS", ".part0.parquet", "notes.txt") if leaf.is_dir() else ():
        (leaf / name).write_text("not Parquet")
    leaf.with_name("Npix=3.backup.parquet").write_text("not Parquet")
    if not has_partition_info:
        (catalogue / "partition_info.csv").unlink()
    assert_ingested(catalogue)


def test_unlisted_partition_is_skipped_and_reported(tmp_path, assert_ingested, caplog):
    catalogue, indexed_stars = write_catalogue(tmp_path / "stars", STARS), STARS[STARS["Npix"] != 9_999]
    indexed_stars[["Npix", "source_id", "Norder"]].to_csv(catalogue / "partition_info.csv", encoding="utf-8-sig")
    assert_ingested(catalogue, indexed_stars)
    assert "partition_info.csv: 1, such as Norder=6 Npix=9999" in caplog.text


@pytest.mark.parametrize("rows", ["", "6;3", "6,3.5", "6,9,999", "6", "0,12", "30,1", "6,-3"])
def test_an_invalid_partition_list_is_rejected(tmp_path, rows):
    (write_catalogue(tmp_path, STARS) / "partition_info.csv").write_text(f"Norder,Npix\n{rows}\n")
    with pytest.raises(SkysweepError, match=r"partition_info\.csv" + (", line 2" if rows else " must be")):
        find_tables([tmp_path])


@pytest.mark.parametrize("content", [b"", "hats_col_ra=alpha\n".encode("utf-16")])
def test_unusable_properties_are_rejected(tmp_path, content):
    (write_catalogue(tmp_path, STARS) / "hats.properties").write_bytes(content)
    with pytest.raises(SkysweepError, match=r"hats\.properties(: it is not UTF-8| has no entries)"):
        find_tables([tmp_path])


def test_position_columns_are_per_catalogue(tmp_path, assert_ingested, monkeypatch):
    monkeypatch.setattr(inputs, "_FILES_PER_CHECK", 2)
    renamed = write_catalogue(tmp_path / "all/a", RENAMED_STARS[:6], **POSITION_PROPERTIES)
    write_catalogue(tmp_path / "all/b", STARS[6:].assign(alpha=1.0, delta=2.0))
    assert_ingested(tmp_path / "all")
    assert_ingested(renamed / "dataset", STARS[:6])
    assert_ingested(renamed, RENAMED_STARS[:6], columns={"ra": "ra", "dec": "dec"})


def test_light_curves_take_their_position_from_the_properties(tmp_path):
    curves = RENAMED_STARS[::2].drop(columns=["pmra", "pmdec"]).rename(columns={"source_id": "objectid"})
    curves["lightcurve"] = [{"hmjd": [59000.0, 59001.0], "mag": [18.0, 18.1], "magerr": [0.1, 0.1]}] * len(curves)
    store = skysweep.ingest(write_catalogue(tmp_path / "lc", curves, **POSITION_PROPERTIES), tmp_path / "store")
    assert skysweep.query(store).sort_values("object_id")["ra"].tolist() == curves["alpha"].tolist()


def test_declared_position_overrides_that_of_a_survey_product(tmp_path):
    sources = make_stars([3, 4], stars_per_pixel=1).rename(columns={"source_id": "diaObjectId"})
    sources = sources.assign(diaObjectId=[1, 2], coord_ra=10.0, coord_dec=20.0, midpointMjdTai=60630.0, psfFlux=1.0)
    catalogue = write_catalogue(tmp_path / "rubin", sources, hats_col_ra="ra", hats_col_dec="dec")
    store = skysweep.ingest(catalogue, tmp_path / "store", kind="lightcurves")
    assert skysweep.query(store)[["ra", "dec"]].values.tolist() == sources[["ra", "dec"]].values.tolist()


def test_known_catalogue_is_matched_at_its_declared_position(tmp_path):
    stars = RENAMED_STARS[::2]
    catalogues = KnownCatalogues.from_options(write_catalogue(tmp_path, stars, **POSITION_PROPERTIES), 2.0, drop=False)
    matches = catalogues.match_positions(stars["alpha"].to_numpy(), stars["delta"].to_numpy())
    assert matches["known"].tolist() == stars["source_id"].astype(str).tolist()


@pytest.mark.parametrize("primary_url", ["stars", "./stars/", "/original/location/stars"])
def test_a_collection_yields_only_its_primary_table(tmp_path, assert_ingested, primary_url):
    collection = write_collection(tmp_path / "parent/collection", primary_url)
    for path in (collection, collection.parent, collection / "collection.properties"):
        assert_ingested(path)


@pytest.mark.slow
def test_a_primary_table_may_be_at_a_url(tmp_path, assert_ingested):
    (collection := tmp_path / "collection").mkdir()
    with serve_directory(write_collection(tmp_path / "served")) as server:
        escaped_url = server.url.replace(":", r"\:")
        (collection / "collection.properties").write_text(f"hats_primary_table_url={escaped_url}/stars\n")
        assert_ingested(collection)


def test_a_collection_without_its_primary_table_is_rejected(tmp_path):
    with pytest.raises(SkysweepError, match="hats_primary_table_url=absent"):
        find_tables([write_collection(tmp_path, "absent")])


@pytest.mark.parametrize("product_type", ["association", "margin", "index", "map"])
def test_an_auxiliary_catalogue_is_rejected_by_name(tmp_path, assert_ingested, caplog, product_type):
    auxiliary = write_catalogue(tmp_path / "all/extra", STARS, dataproduct_type=product_type)
    (auxiliary / "hats.properties").rename(auxiliary / "properties")
    primary = write_catalogue(tmp_path / "all/stars", STARS)
    with pytest.raises(SkysweepError, match=f"extra is a HATS {product_type} catalogue"):
        skysweep.ingest([primary, auxiliary], tmp_path / "refused")
    assert_ingested(tmp_path / "all")
    assert f"HATS {product_type} catalogue skipped: {auxiliary}" in caplog.text


def test_another_formats_properties_file_makes_no_catalogue(tmp_path, assert_ingested):
    (tmp_path / "hips").mkdir()
    (tmp_path / "hips/properties").write_text("dataproduct_type = catalog\nhips_order = 3\n")
    STARS.to_parquet(tmp_path / "hips/stars.parquet")
    assert_ingested(tmp_path / "hips")


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [".parq", "/"])
@pytest.mark.parametrize(
    "server_options",
    [{}, {"missing_status": 403}, {"has_ranges": False}, {"has_listing": True, "has_ranges": False}],
    ids=["plain", "forbidden", "no-ranges", "listing"],
)
def test_a_collection_is_read_over_http(tmp_path, assert_ingested, suffix, server_options):
    collection = write_collection(tmp_path / "served/collection", suffix=suffix)
    if server_options.get("has_listing"):
        (collection / "stars/dataset/_metadata").unlink()
    with serve_directory(collection.parent, **server_options) as server:
        assert_ingested(f"{server.url}/collection/")


@pytest.mark.slow
def test_missing_remote_files_are_reported(tmp_path):
    (write_catalogue(tmp_path / "files", STARS) / "dataset/Norder=6/Dir=0/Npix=9999.parquet").unlink()
    (write_catalogue(tmp_path / "directories", STARS, "/") / "dataset/_metadata").unlink()
    with serve_directory(tmp_path) as server:
        for name, message in {"files": "lacks 1 .* Npix=9999", "directories": "lists no dir", "x": "no such"}.items():
            with pytest.raises(SkysweepError, match=message):
                skysweep.ingest(f"{server.url}/{name}", tmp_path / "store")


@pytest.mark.slow
def test_leaf_discovery_needs_no_requests_and_validation_is_concurrent(tmp_path):
    with serve_directory(write_catalogue(tmp_path, make_stars(range(40))), latency=0.02) as server:
        assert len(find_tables([server.url])) == 40 and len(server.requests) < 6
        discovered = inputs.IngestInputs.from_arguments(server.url)
        assert server.max_concurrency > 3
        server.max_concurrency = 0
        assert len(discovered.check_first()) == 40 and server.max_concurrency > 3


@pytest.mark.slow
def test_bucket_listing_is_not_per_leaf_directory(bucket, tmp_path, monkeypatch):
    catalogue = UPath(f"{bucket}/hats-directories")
    catalogue.fs.put(f"{write_catalogue(tmp_path, make_stars(range(40)), '/')}/", catalogue.path, recursive=True)
    requested_paths, list_directory = [], type(catalogue.fs)._lsdir

    def record_listing(system, path, *arguments, **options):
        requested_paths.append(path)
        return list_directory(system, path, *arguments, **options)

    monkeypatch.setattr(type(catalogue.fs), "_lsdir", record_listing)
    assert len(find_tables([str(catalogue)])) == 80 and 0 < len(requested_paths) < 6


@pytest.mark.slow
def test_the_catalogue_that_lsdb_wrote_is_read_over_http(gaia, tmp_path, assert_ingested):
    catalogue = shutil.copytree(gaia / "formats" / "gd1_strip_hats", tmp_path / "served")
    with serve_directory(catalogue) as server:
        assert_ingested(server.url, pd.read_parquet(gaia / "gd1_strip.parquet").sort_values("source_id"))


def test_properties_follow_the_examples_in_javas_documentation():
    content = b"# a comment \\\nTruth = Beauty\r\n  ! another\nb:Beauty\rc   :Beauty\nd Beauty\ncheeses\n"
    content += b"fruits     apple, \\\n    pear\n\\:\\==\\u00e9\\t\\\\\ne==\n"
    expected = dict.fromkeys(["Truth", "b", "c", "d"], "Beauty")
    assert parse_properties(content) == expected | {"cheeses": "", "fruits": "apple, pear", ":=": "é\t\\", "e": "="}


@given(st.dictionaries(*[st.text(st.characters(max_codepoint=0xFFF), min_size=1)] * 2))
def test_escaped_properties_are_read_back(entries):
    def escape_text(text):
        return "".join(character if character.isalnum() else f"\\u{ord(character):04x}" for character in text)

    lines = [f"{escape_text(key)} = \\\n  {escape_text(value)}\n" for key, value in entries.items()]
    assert parse_properties("".join(lines).encode()) == entries
