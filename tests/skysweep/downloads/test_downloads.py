import re
from collections import Counter
from types import SimpleNamespace
from urllib.parse import unquote

import healpy
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from astropy.coordinates import SkyCoord
from click.testing import CliRunner
from upath import UPath

import skysweep
from hats_catalogues import make_stars, write_catalogue
from skysweep import SkysweepError
from skysweep.cli.main import main
from skysweep.downloads import connections, directory, gaia
from skysweep.downloads import tap as tap_client
from skysweep.downloads.missions import parse_star_numbers
from systems.archives import TRANSFER_FAULTS, Mast, StaticFiles, Tap, serve_mock

pytestmark = pytest.mark.slow

CONE = (359.5, 41.0, 1.5)


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(directory, "RETRY_DELAYS", (0, 0))
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def select_in_cone(table, cone, ra="ra", dec="dec"):
    return SkyCoord(table[ra], table[dec], unit="deg").separation(SkyCoord(*cone[:2], unit="deg")).deg <= cone[2]


@pytest.fixture(scope="module")
def stars():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(1, 0.1, (3000, len(gaia.COLUMNS))), columns=gaia.COLUMNS)
    table["ra"], table["dec"] = rng.uniform(-4, 3, 3000) % 360, rng.uniform(39, 43, 3000)
    # Each has moved by up to an arcminute since it was given its id.
    first_requests = table["ra"], table["dec"] + rng.uniform(-1, 1, 3000) / 60
    table["source_id"] = healpy.ang2pix(4096, *first_requests, nest=True, lonlat=True) * 2**35 + np.arange(3000)
    table.loc[::7, ["pmra", "pmdec", "bp_rp"]] = np.nan
    return table


def assert_cone_is_complete(files, stars):
    expected = stars[select_in_cone(stars, CONE)].sort_values("source_id", ignore_index=True)
    actual = pd.concat(map(pd.read_parquet, files)).sort_values("source_id", ignore_index=True)
    pd.testing.assert_frame_equal(actual, expected, check_exact=True)


class FirstTransferFailure(Counter):
    """Breaks the first response for each path that matches `pattern`, and counts the requests for them."""

    def __init__(self, pattern, failure):
        self.pattern, self.failure = pattern, failure

    def __call__(self, method, path):
        if re.search(self.pattern, path):
            self[path] += 1
        return self.failure if self[path] == 1 else None


@pytest.mark.parametrize("admits_overflow", [True, False])
def test_gaia_download_is_complete_for_any_row_limit(stars, tmp_path, admits_overflow):
    with serve_mock(Tap(stars, row_limit=150, admits_overflow=admits_overflow)) as tap:
        files = skysweep.download_gaia(tmp_path / "gaia", CONE, service=tap.url)
    assert len(files) > 5 and not tap.jobs
    assert_cone_is_complete(files, stars)
    assert skysweep.ingest(tmp_path / "gaia", tmp_path / "store").table().rows == select_in_cone(stars, CONE).sum()


@pytest.mark.parametrize("failure", TRANSFER_FAULTS)
def test_a_broken_gaia_result_is_fetched_again_without_rerunning_its_query(stars, tmp_path, monkeypatch, failure):
    monkeypatch.setattr(connections, "READ_TIMEOUT_SECONDS", 2 if failure == "stalled" else 60)
    get_failure = FirstTransferFailure(r"/async/\d*[05]/results" if failure == "stalled" else "/results", failure)
    with serve_mock(Tap(stars, row_limit=10_000), get_failure) as tap:
        assert_cone_is_complete(skysweep.download_gaia(tmp_path, CONE, service=tap.url), stars)
    assert set(get_failure.values()) == {2} and len(set(tap.queries)) == len(tap.queries) and not tap.jobs


@pytest.mark.parametrize("request_number", [1, 3, 4, 5])
def test_a_broken_job_description_is_requested_again(stars, tmp_path, request_number):
    request_counts = Counter()

    def get_failure(method, path):
        request_counts[path] += 1
        return "closed" if path == "/async/2" and request_counts[path] == request_number else None

    with serve_mock(Tap(stars, row_limit=10_000), get_failure) as tap:
        assert_cone_is_complete(skysweep.download_gaia(tmp_path, CONE, service=tap.url), stars)
    assert request_counts["/async/2"] >= request_number


def test_a_job_that_the_service_has_lost_is_submitted_again(stars, tmp_path):
    def drop_second_job(method, path):
        if tap.jobs.get("2", {}).get("phase") == "COMPLETED":
            del tap.jobs["2"]

    with serve_mock(tap := Tap(stars, row_limit=10_000), drop_second_job):
        assert_cone_is_complete(skysweep.download_gaia(tmp_path, CONE, service=tap.url), stars)
    assert tap.queries.count(tap.queries[1]) == 2


@pytest.mark.parametrize(
    "timeout_state",
    [
        {"phase": "ABORTED"},
        {"phase": "ERROR", "error": "Job timeout/aborted."},
        {"phase": "ERROR", "error": "ERROR: canceling statement due to statement timeout"},
        {"phase": "EXECUTING"},
    ],
    ids=["aborted", "gaia_message", "postgresql_message", "never_ends"],
)
def test_a_region_whose_query_times_out_is_split(stars, tmp_path, monkeypatch, timeout_state):
    monkeypatch.setattr(tap_client, "JOB_TIMEOUT_SECONDS", 0)
    with serve_mock(Tap(stars, row_limit=10_000)) as tap:
        tap.max_scanned_rows, tap.timeout_state = 70, timeout_state
        assert_cone_is_complete(skysweep.download_gaia(tmp_path, CONE, service=tap.url), stars)
    assert len(set(tap.queries)) == len(tap.queries) and not tap.jobs


def test_splitting_is_bounded_and_resumes_with_no_star_lost_or_doubled(stars, tmp_path):
    with serve_mock(Tap(stars, row_limit=10_000)) as tap:
        tap.max_scanned_rows, tap.down_after = 70, 30
        with pytest.raises(SkysweepError, match="the same command resumes"):
            skysweep.download_gaia(tmp_path, CONE, service=tap.url)
        assert list(tmp_path.glob("*.parquet"))
        tap.max_scanned_rows, tap.down_after = -1, np.inf
        with pytest.raises(SkysweepError, match="order 12 still times out"):
            skysweep.download_gaia(tmp_path, CONE, service=tap.url)
        assert len(tap.queries) < 150
        # The service would now answer for a whole pixel, parts of which have arrived already.
        tap.max_scanned_rows = np.inf
        files = skysweep.download_gaia(tmp_path, CONE, service=tap.url)
    assert sorted(files) == sorted(tmp_path.glob("*.parquet"))
    assert_cone_is_complete(files, stars)


def test_a_broken_download_is_refused_by_ingest_and_resumes(stars, tmp_path):
    to = tmp_path / "gaia"
    with serve_mock(Tap(stars, row_limit=150)) as tap:
        command = [
            "download",
            "gaia",
            "--cone",
            *map(str, CONE),
            "--where",
            "parallax < 1 OR parallax > 1.1",
            "--service",
            tap.url,
        ]
        tap.down_after = 25
        failed = CliRunner().invoke(main, [*command, "--to", to])
        assert failed.exit_code == 1 and "the same command resumes" in failed.output
        for inputs in (to, to / "*.parquet"):
            with pytest.raises(SkysweepError, match="unfinished download"):
                skysweep.ingest(inputs, tmp_path / "store")
        retained = {path: path.stat().st_mtime_ns for path in to.glob("*.parquet")}
        tap.down_after = np.inf
        assert CliRunner().invoke(main, [*command, "--to", to]).exit_code == 0
        with pytest.raises(SkysweepError, match="holds another download"):
            skysweep.download_gaia(to, (10, 10, 1), service=tap.url)
    assert retained and all(path.stat().st_mtime_ns == then for path, then in retained.items())
    expected = stars[select_in_cone(stars, CONE) & ~stars["parallax"].between(1, 1.1)]
    assert set(skysweep.query(skysweep.ingest(to, tmp_path / "store"))["source_id"]) == set(expected["source_id"])


def test_a_refused_query_gives_the_services_reason_and_can_be_mended(stars, tmp_path):
    with serve_mock(Tap(stars, row_limit=10_000)) as tap:
        with pytest.raises(SkysweepError, match="no such column: paralax"):
            skysweep.download_gaia(tmp_path, CONE, where="paralax < 1", service=tap.url)
        with pytest.raises(SkysweepError, match="not a valid table"):
            skysweep.download_gaia(tmp_path, CONE, columns="ra FROM x --", service=tap.url)
        assert skysweep.download_gaia(tmp_path, CONE, where="parallax < 1", service=tap.url)


def test_a_ztf_region_is_cut_from_hats_in_a_bucket(bucket, data, tmp_path):
    store = skysweep.ingest(data / "ztf" / "variables.parquet", tmp_path / "all", join=0)
    points = dict(list(skysweep.query(store, table="points").groupby("object_id")))
    curves = skysweep.query(store).rename(columns={"object_id": "objectid", "ra": "objra", "dec": "objdec"})
    curves["lightcurve"] = [
        {"hmjd": subset["time"], "mag": subset["mag"], "magerr": subset["magerr"], "catflags": 0 * subset.index}
        for subset in map(points.get, curves["objectid"])
    ]
    curves["lightcurve"] = [{name: list(values) for name, values in one.items()} for one in curves["lightcurve"]]
    curves = curves[["objectid", "objra", "objdec", "lightcurve"]].assign(filterid=2)
    pixels = healpy.ang2pix(2, curves["objra"], curves["objdec"], nest=True, lonlat=True)
    hats = UPath(f"{bucket}/ztf/hats")
    (hats / "collection.properties").write_text("hats_primary_table_url=lc\n")
    (hats / "lc" / "partition_info.csv").write_text("Norder,Npix\n" + "".join(f"1,{one}\n" for one in set(pixels)))
    for name, kind in (("lc", "object"), ("lc_margin", "margin")):
        (hats / name / "hats.properties").write_text(f"dataproduct_type={kind}\n")
        for pixel, rows in curves.groupby(pixels):
            with (hats / name / f"dataset/Norder=1/Dir=0/Npix={pixel}/part0.snappy.parquet").open("wb") as file:
                pq.write_table(pa.Table.from_pandas(rows, preserve_index=False), file, row_group_size=3)

    cone = (*curves[["objra", "objdec"]].iloc[100], 35)
    skysweep.download_ztf(tmp_path / "ztf", cone, source=str(hats))
    expected = curves[select_in_cone(curves, cone, "objra", "objdec")]
    arrived = skysweep.ingest(tmp_path / "ztf", tmp_path / "store", join=0)
    assert 5 < len(expected) < 150 and arrived.header["summary"]["rows_left_out"] == {}
    assert sorted(skysweep.query(arrived)["object_id"]) == sorted(expected["objectid"])
    assert arrived.table("points").rows == sum(len(points[one]) for one in expected["objectid"])


@pytest.mark.parametrize("broken_name", ["partition_info.csv", "Npix=7.parquet"])
def test_a_ztf_download_retries_a_broken_connection(tmp_path, monkeypatch, broken_name):
    write_catalogue(tmp_path / "site" / "hats", stars := make_stars([7], stars_per_pixel=50))
    # Newer fsspec retries too, so the failure lasts until skysweep's own second try.
    delays = []
    monkeypatch.setattr(directory, "RETRY_DELAYS", (0, 1))
    monkeypatch.setattr(directory, "time", SimpleNamespace(sleep=delays.append))

    def get_failure(method, path):
        return "closed" if unquote(path).endswith(broken_name) and 1 not in delays else None

    with serve_mock(StaticFiles(tmp_path / "site"), get_failure) as site:
        cone = (stars["ra"][0], stars["dec"][0], 1)
        (path,) = skysweep.download_ztf(tmp_path / "ztf", cone, source=f"{site.url}/hats")
    assert 1 in delays and pd.read_parquet(path)["source_id"].tolist() == list(range(50))


@pytest.fixture
def mast(data):
    def files(pattern):
        return {path.name: path.read_bytes() for path in (data / "transits").glob(pattern)}

    (sector,) = files("tess/*413248763*").values()
    observations = [
        {
            "target_name": "kplr001430163",
            "provenance_name": "Kepler",
            "files": files("kic1430163/*") | {"k_lpd-targ.fits.gz": b""},
        },
        {"target_name": "kplr010002792", "provenance_name": "Kepler", "files": files("kic10002792/*")},
        {"target_name": "ktwo206103150", "provenance_name": "K2", "files": files("k2/*_llc.fits")},
        {"target_name": "ktwo206103150", "provenance_name": "EVEREST", "files": {"hlsp_everest_llc.fits": b""}},
        {
            "target_name": "413248763",
            "provenance_name": "SPOC",
            "files": {"tess-s_lc.fits": sector, "tess-a_fast-lc.fits": b""},
        },
    ]
    with serve_mock(Mast(observations)) as service:
        yield service


def test_mission_curves_arrive_ready_to_ingest(mast, tmp_path, caplog):
    files = skysweep.download_kepler(["KIC 1430163", 206103150, "42"], tmp_path / "kepler", service=mast.url)
    assert len(files) == 3 and "light curve at MAST: 1 (42)" in caplog.text
    assert (
        CliRunner()
        .invoke(main, ["download", "tess", "TIC413248763", "--service", mast.url, "--to", tmp_path / "tess"])
        .exit_code
        == 0
    )
    store = skysweep.ingest([tmp_path / "kepler", tmp_path / "tess"], tmp_path / "store")
    assert sorted(skysweep.query(store)["object_id"]) == [1430163, 206103150, 413248763]


@pytest.mark.parametrize("failure", TRANSFER_FAULTS)
def test_broken_mast_responses_are_requested_again(mast, tmp_path, monkeypatch, failure):
    monkeypatch.setattr(connections, "READ_TIMEOUT_SECONDS", 2 if failure == "stalled" else 60)
    observation = mast.observations[0]
    with serve_mock(Mast([observation]), FirstTransferFailure("/invoke|/Download", failure)) as service:
        paths = skysweep.download_kepler([1430163], tmp_path, service=service.url)
    assert len(paths) == 2 and all(path.read_bytes() == observation["files"][path.name] for path in paths)
    assert len(service.fetched) == 3


def test_partial_file_is_discarded_and_fetched_again(mast, tmp_path):
    mast.cut_short = {name := max(mast.observations[1]["files"])}
    with pytest.raises(SkysweepError, match="truncated"):
        skysweep.download_kepler([10002792], tmp_path, service=mast.url)
    assert not (tmp_path / name).exists()
    mast.cut_short, mast.fetched = set(), []
    assert len(skysweep.download_kepler([10002792], tmp_path, service=mast.url)) == 2
    assert mast.fetched == [name]


@pytest.mark.parametrize(
    "text",
    [
        "11\n22\n",
        "\ufeffKIC 11\r\n\r\nkic22\r\n",
        "# mine\nkepid\n11\n22",
        "My stars\nid;KIC;mag\n1;11;12,5\n;;\n2;22;13\n",
        'ra,dec,"Kep ID"\n10,20,11\n30,40,22\n',
        "11, 22",
        "name,kic,mag\n,-,mag\nA,11,9\nB,22,9\nTotal,33,18",
    ],
)
def test_a_list_of_stars_is_read_as_people_save_it(tmp_path, text):
    (tmp_path / "stars.csv").write_text(text)
    assert parse_star_numbers(tmp_path / "stars.csv", "kepler") == [11, 22]


@pytest.mark.parametrize("mark", [",", ".", " ", "\N{NARROW NO-BREAK SPACE}"])
def test_a_spreadsheet_may_part_the_thousands_of_an_id(tmp_path, mark):
    (tmp_path / "stars.csv").write_text('kic,mag\n"6_850_504",12.498\n757450,15.264\n'.replace("_", mark))
    assert parse_star_numbers(tmp_path / "stars.csv", "kepler") == [6850504, 757450]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1,2\n3,4", "several columns"),
        ("11\nKepler-20", "neither a KIC"),
        ("", "lists no star"),
        ("kic\n6,850,504", "more cells than the header"),
    ],
)
def test_an_unclear_list_is_refused(tmp_path, text, cause):
    (tmp_path / "stars.csv").write_text(text)
    with pytest.raises(SkysweepError, match=cause):
        parse_star_numbers(tmp_path / "stars.csv", "kepler")
