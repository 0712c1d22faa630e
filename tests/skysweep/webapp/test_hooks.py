"""The report and the review app for a plug-in's result, with and without hooks."""

import re
from dataclasses import replace

import numpy as np
import pytest

import skysweep
from app_client import AppClient
from skysweep.engine.context import SearchOutput
from skysweep.execution.driver import run_search
from skysweep.registry import discovery
from skysweep.registry.spec import SearchSpec
from skysweep.reports.sections import Section
from skysweep.store.schema import RANK
from skysweep.webapp import hooks
from skysweep.webapp.routing import RequestContext, Router, Row

pytestmark = pytest.mark.slow

SPEC = SearchSpec(package=__name__, command="spikes", result_kind="spikes", run=f"{__name__}:select_first_objects")
router = Router()
VIEW = hooks.ReviewView(
    list_columns=("dec",),
    get_fits=lambda session, cells: [hooks.FitLine("level", "r", np.array([1.0, 2.0]), np.full(2, cells["rank"]))],
    zoom_to_fit=True,
    router=router,
)


@router.add_route("GET", "spike")
def get_spike(context: RequestContext, row: Row):
    return context.session.read_id(row)


def select_first_objects(context, settings):
    objects = context.survey.table("objects")
    columns = objects.read_rows(np.arange(3), ["object_id", "ra", "dec"]) | {"rank": np.arange(1, 4)}
    return SearchOutput({"candidates": ((RANK, *objects.schema[:3]), columns)})


def build_spike_sections(result):
    return [Section("Three spikes", "")]


@pytest.fixture(scope="module")
def spikes(variables, tmp_path_factory):
    return run_search(SPEC, variables, tmp_path_factory.mktemp("spikes") / "spikes.zarr", workers=1)


def register_spec(monkeypatch, spec):
    specs = (*discovery.list_specs(), spec)
    for module in (discovery, hooks):
        monkeypatch.setattr(module, "list_specs", lambda: specs)


@pytest.mark.parametrize("spec", [None, SPEC, replace(SPEC, review="missing_module:VIEW")])
def test_result_without_usable_hooks_gets_generic_report_and_view(spikes, spec, monkeypatch, tmp_path, caplog):
    if spec:
        register_spec(monkeypatch, spec)
    object_ids = skysweep.query(spikes)["object_id"].astype(str).tolist()
    page = skysweep.report(spikes, tmp_path / "report.html").read_text()
    assert "<h1>Spikes</h1>" in page and page.count("data:image/png") == 1 + len(object_ids)
    assert re.findall(r'id="candidate-\d">\s*<h2>\d\. (\w+)', page) == object_ids
    with skysweep.review(spikes, labels=tmp_path / "base", port=0, wait=False) as server:
        client = AppClient(server.url).load_page(server.link)
        entries = client.get_api("entries").json()
        assert list(entries["cells"]) == ["rank", "object_id", "ra", "dec"]
        assert entries["cells"]["object_id"] == object_ids
        assert [item["name"] for item in client.get_api("about").json()["pages"]] == ["review", "knowledge"]
        assert client.get_api("curve", row=entries["rows"][0]).json()["bands"]
        assert client.get_api("similarity", row=entries["rows"][0]).json()["features"]
    assert ("missing_module" in caplog.text) == bool(spec and spec.review)


def test_hooks_apply_only_to_their_results(spikes, variables, monkeypatch, tmp_path):
    references = {"review": f"{__name__}:VIEW", "report": f"{__name__}:build_spike_sections"}
    register_spec(monkeypatch, replace(SPEC, title="Bright spikes", **references))
    page = skysweep.report(spikes, tmp_path / "report.html").read_text()
    assert "<h1>Bright spikes</h1>" in page and "Three spikes" in page
    with skysweep.review([spikes, variables], labels=tmp_path / "base", port=0, wait=False) as server:
        client = AppClient(server.url).load_page(server.link)
        entries = client.get_api("entries").json()
        assert list(entries["cells"]) == ["rank", "object_id", "dec"]
        curve = client.get_api("curve", row=(row := entries["rows"][1])).json()
        assert (curve["fits"][0]["flux"], curve["focus"]) == ([2, 2], [1, 2])
        assert client.get_api("spike", row=row).json() == entries["cells"]["object_id"][1]
        client.stores.pop(0)
        assert client.get_api("spike", row=row).status_code == 404
        assert client.get_api("curve", row=row).json()["fits"] == []


def test_every_view_has_the_files_that_it_names():
    views = [view for view in hooks.load_views().values() if view.package]
    assert len(views) >= 3
    for view in views:
        filenames = [view.view_script, view.page_markup, view.stylesheet, *(f"{name}.js" for name in view.pages)]
        assert all((view.static_directory / filename).is_file() for filename in filenames if filename)
        assert re.findall(r'<main id="(\w+)"', view.read_page_markup()) == list(view.pages)
