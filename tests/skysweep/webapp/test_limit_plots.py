import pytest

from ingesting import ingest_table
from systems.browser import evaluate_in_plot, press_keys, wait_until_idle

pytestmark = pytest.mark.slow


def test_upper_limits_are_plotted_in_both_units(open_app, tmp_path):
    store = ingest_table("mjd,mag,limit\n58990,,21.4\n58995,,9\n59000,18,\n59001,18.5,\n", tmp_path / "curve.csv")
    page = wait_until_idle(open_app(store))
    page.get_by_text("upper limit").wait_for()
    limit_values = "Array.from(data.find((layer) => layer.x?.[0] === 58990).y)"
    assert [round(value, 3) for value in evaluate_in_plot(page, "#curve", limit_values)] == [21.4, 9]
    assert evaluate_in_plot(page, "#curve", "view.model.y_range.end") > 17
    assert round(evaluate_in_plot(press_keys(page, "m"), "#curve", limit_values)[0], -1) == 10_000
