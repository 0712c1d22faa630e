"""Every example in the manual runs, on small simulated files with the names that it uses."""

import os
import re
import shlex
import shutil
from contextlib import chdir
from functools import partial
from pathlib import Path

import click
import healpy
import numpy as np
import pandas as pd
import pytest
from astropy.io import fits
from astropy.table import Table
from click.testing import CliRunner

import skysweep
from skysweep.cli.main import main
from skysweep.webapp.api import review
from systems.archives import Mast, Tap, serve_mock

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# These need a site, so only their options are checked here. tests/cluster runs their like on real ones.
NEEDS_CLUSTER = re.compile(r"skysweep submit plans|--cluster")
IDS = (679215400015888, 679115400007751, 11, 12, 13)


def find_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def make_stars(data):
    stars = skysweep.query(skysweep.simulate_stars("gaia.zarr", ra=150, radius=12, density=500, streams=1, seed=1))
    Path("gaia").mkdir()
    stars.round(6).to_csv("gaia/GaiaSource_000.csv.gz", index=False, compression={"method": "gzip", "compresslevel": 1})
    sample = stars[:200].rename(columns={"mag": "gmag"}).assign(imag=15.0, ruwe=1.0)
    Table.from_pandas(sample[:100]).write("field.fits")
    Path("extra").mkdir()
    sample[100:].to_parquet("extra/more.parquet")
    shutil.copytree(data / "gaia" / "known", "galstreams/tracks")
    skysweep.find_streams("gaia.zarr", "streams.zarr")


def make_curves(data):
    simulated = skysweep.simulate_lightcurves("simulated.zarr", objects=600, oddities=0.05, artefacts=0.05)
    planted = skysweep.query(simulated, table="planted")[["object_id", "kind", "category"]]
    events = skysweep.query(skysweep.mine(simulated, "first.zarr"), top=5)["object_id"]
    names = {old: 10**6 + old for old in range(601)} | dict(zip(events, IDS, strict=True))
    positions = skysweep.query(simulated, columns=["object_id", "ra", "dec"])
    points = skysweep.query(simulated, table="points").merge(positions)
    Path("ztf_dr24").mkdir()
    points.assign(object_id=points["object_id"].map(names)).to_parquet("ztf_dr24/field.parquet")
    tags = planted.merge(positions)
    tags["tags"] = np.select(
        [tags["category"] == "artefact", tags["kind"] == "transient"],
        ["artefact", "transient/supernova/SN"],
        "variable",
    )
    tags.assign(object_id=tags["object_id"].map(names), interesting=tags["kind"] == "transient").to_csv("tags.csv")
    skysweep.import_labels("tags.csv")
    skysweep.ingest("ztf_dr24", "ztf.zarr")
    skysweep.ingest("ztf_dr24", "sne.zarr")
    skysweep.export(skysweep.compute_features("ztf.zarr", "features.zarr"), "my_features.csv")
    skysweep.find_anomalies("features.zarr", "odd.zarr", top=10)
    Path("dp1").mkdir()
    shutil.copy(data / "rubin" / "dp1_schema_mock.parquet", "dp1")
    shutil.copy(data / "ztf" / "gcvs.parquet", ".")
    pd.read_csv(data / "snad" / "miner_templates_82.csv.gz").to_csv("templates_82.csv", index=False)
    (plan,) = find_code_blocks(ROOT / "docs" / "plans.md", "toml")
    Path("ztf.toml").write_text(plan.partition("[cluster]")[0])
    shutil.copytree(data / "transits" / "kic1430163", "kepler")
    skysweep.find_transits(skysweep.ingest(data / "transits" / "tess", "tess.zarr"), "transits.zarr")


def make_cutouts(data):
    for name in ("alerts.tar.gz", "ztf_public_20240101.tar.gz"):
        shutil.copy(data / "alerts" / "ztf_alerts.tar.gz", name)
    alerts = skysweep.query(skysweep.ingest("alerts.tar.gz", "alerts.zarr"))
    alerts.assign(real=alerts["rb"] > 0.5)[["candid", "real"]].to_csv("classes.csv")
    skysweep.import_labels("classes.csv")
    for name in ("after.zarr", "new-frames.zarr"):
        skysweep.ingest("alerts.tar.gz", name)
    frames = pd.read_csv("tags.csv")[["object_id", "ra", "dec"]].assign(mjd=60000.0, science="frame.fits")
    fits.writeto("frame.fits", np.random.default_rng(0).normal(size=(28, 28)))
    frames.to_csv("frames.csv", index=False)


@pytest.fixture(scope="module")
def prepared(data, tmp_path_factory):
    with chdir(directory := tmp_path_factory.mktemp("manual")), pytest.MonkeyPatch.context() as patch:
        patch.setenv("SKYSWEEP_LABELS", str(directory / "labels.sqlite"))
        for make in (make_stars, make_curves, make_cutouts):
            make(data)
    return directory


@pytest.fixture
def archives(data, prepared, tmp_path, monkeypatch):
    """Every download goes to a mock server that has what the examples ask for."""
    stars = skysweep.query(prepared / "gaia.zarr", top=50).rename(columns={"mag": "phot_g_mean_mag", "color": "bp_rp"})
    stars = stars.assign(ra=160.0, dec=45.0, source_id=healpy.ang2pix(4096, 160, 45, True, True) * 2**35 + stars.index)
    leaf = tmp_path / f"hats/dataset/Norder=0/Dir=0/Npix={healpy.ang2pix(1, 10.7, 41.3, True, True)}.parquet"
    leaf.parent.mkdir(parents=True)
    pd.DataFrame({"objectid": [1], "objra": 10.7, "objdec": 41.3}).to_parquet(leaf)
    (tmp_path / "targets.csv").write_text("tic\n413248763\n")
    curve = next((data / "transits" / "tess").glob("*413248763*")).read_bytes()
    observations = [
        {"target_name": "413248763", "provenance_name": "SPOC", "files": {"tess_lc.fits": curve}},
        {"target_name": "kplr006850504", "provenance_name": "Kepler", "files": {"kplr_llc.fits": curve}},
    ]
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with serve_mock(Tap(stars, row_limit=1000)) as tap, serve_mock(Mast(observations)) as mast:
        mirrors = {"gaia": {"service": tap.url}, "ztf": {"source": tmp_path / "hats"}}
        for name, mirror in (mirrors | {name: {"service": mast.url} for name in ("kepler", "tess")}).items():
            function = partial(getattr(skysweep, f"download_{name}"), **mirror)
            monkeypatch.setattr(skysweep, f"download_{name}", function)
        yield


def check_options(arguments):
    command = main
    while hasattr(command, "commands"):
        command, arguments = command.get_command(click.Context(command), arguments[0]), arguments[1:]
    command.make_context("skysweep", arguments)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if find_code_blocks(page, "(?:sh|python)")], ids=lambda page: page.stem
)
@pytest.mark.slow
def test_the_examples_run(page, prepared, archives, tmp_path, monkeypatch):
    lines = [
        line for block in find_code_blocks(page, "sh") for line in block.splitlines() if line.startswith("skysweep ")
    ]
    written = set(re.findall(r"--(?:to|output) ([\w.-]+)", "\n".join(lines)))
    for path in prepared.iterdir():
        if path.name not in written:
            (os.symlink if path.is_dir() else shutil.copy)(path, tmp_path / path.name)
    (tmp_path / "tonight.zarr").symlink_to(prepared / ("alerts.zarr" if page.stem == "cutouts" else "sne.zarr"))
    if page.stem == "results":
        shutil.copytree(prepared / "odd.zarr", tmp_path / "ztf-sweep" / "anomalies.zarr")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SKYSWEEP_LABELS", str(tmp_path / "labels.sqlite"))
    monkeypatch.setattr(skysweep, "review", lambda **options: review(**options, wait=False).stop(), raising=False)
    for line in lines:
        arguments = shlex.split(line, comments=True)[1:]
        if NEEDS_CLUSTER.search(line):
            check_options(arguments)
        else:
            outcome = CliRunner().invoke(
                main, ["--quiet", *arguments], input="a long password\n" * 2, catch_exceptions=False
            )
            assert outcome.exit_code == 0, (line, outcome.stderr)
    for block in find_code_blocks(page, "python"):
        exec(block, {"skysweep": skysweep, "batches": [skysweep.query("features.zarr")], "__name__": "example"})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_link_resolves(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        other = page.parent / target if target else page
        assert other.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", other.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings], (
                target,
                anchor,
            )
