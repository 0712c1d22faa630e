import pytest
from playwright.sync_api import expect

import skysweep
from systems.browser import wait_until_idle

pytestmark = pytest.mark.slow


def test_page_says_that_the_survey_was_replaced(open_app, tmp_path):
    survey = skysweep.simulate_lightcurves(tmp_path / "curves.zarr", objects=60, workers=1)
    result = skysweep.find_anomalies(survey, tmp_path / "anomalies.zarr", workers=1)
    page = wait_until_idle(open_app(result))
    expect(page.locator("#curve-view")).to_be_visible()
    expect(page.locator("#notice")).to_be_hidden()
    page.server.stop()

    skysweep.simulate_lightcurves(survey.path, objects=60, seed=1, workers=1, overwrite=True)
    page = wait_until_idle(open_app(result))
    expect(page.locator("#notice")).to_contain_text("curves.zarr was replaced")
    expect(page.locator("#notice")).to_be_visible()
    expect(page.locator("#curve-view")).to_be_hidden()
