import re

import numpy as np
import pytest
from astropy.table import Table
from playwright.sync_api import expect

import skysweep
from labeller import Labeller, read_true_classes
from systems.browser import press_keys, wait_for_expression, wait_until_idle

pytestmark = pytest.mark.slow

MARKUP = "<b>dipole & co"


def get_image_rows(page, selector):
    sources = wait_until_idle(page).locator(f"{selector} img").evaluate_all("(all) => all.map((one) => one.src)")
    return [int(re.search(r"row=(\d+)", source)[1]) for source in sources]


def test_keyboard_creates_and_assigns_classes(open_app, runs, tmp_path):
    page, truth, names = wait_until_idle(open_app(runs[0])), read_true_classes(runs[0]), []
    expect(page.locator("#grid .class-list")).to_contain_text("no classes yet")
    wait_for_expression(
        page, "[...document.querySelectorAll('#grid img')].filter((one) => one.naturalWidth === 63).length === 27"
    )
    labelled_rows = []
    for _ in range(3):
        rows = get_image_rows(page, "#grid .cells")
        assert len(rows) == 24 and not set(rows) & set(labelled_rows)
        labelled_rows += rows
        for kind in truth[rows]:
            if kind in names:
                press_keys(page, str(names.index(kind) + 1))
            else:
                press_keys(page, "n").keyboard.type(f"{kind}\n")
                names.append(kind)
    expect(page.locator("#progress")).to_contain_text("72 labels")
    assert len(names) >= 6 and page.locator("#grid .class-list .badge").count() == 1

    rows, captions = get_image_rows(page, "#grid .cells"), page.locator("#grid .cells figcaption").all_inner_texts()
    assert captions[3::4] == ["audit"] * 6 and sum(caption.endswith("?") for caption in captions) == 18
    page.locator("#grid .cells figure").nth(5).click()
    expect(page.locator("#grid dd").first).to_have_text(str(skysweep.query(runs[0])["candid"][rows[5]]))
    assert get_image_rows(page, "#grid .planes") == [rows[5]] * 3
    expect(press_keys(page, "a").locator("#progress")).to_contain_text("90 labels")
    expect(press_keys(page, "u").locator("#progress")).to_contain_text("72 labels")
    later = get_image_rows(press_keys(page, "s"), "#grid .cells")
    assert later[3::4] == rows[3::4] and len(set(later) & set(rows)) == 6
    assert get_image_rows(press_keys(page, "u"), "#grid .cells")[0] == labelled_rows[-1]
    press_keys(page, "/").keyboard.type(f"{skysweep.query(runs[0])['object_id'][labelled_rows[0]]}\n")
    expect(page.locator("#grid .history")).to_contain_text(f"classed it as {truth[labelled_rows[0]]}")
    skysweep.export_labels(tmp_path / "labels.fits", labels=tmp_path / "base", store=runs[0])
    assert sorted(Table.read(tmp_path / "labels.fits")["detection_class"]) == sorted(truth[labelled_rows[:-1]])


def test_a_class_is_confirmed_reassigned_renamed_and_merged_and_runs_are_compared(open_app, runs, tmp_path):
    labeller, truth = Labeller(runs, tmp_path / "base"), read_true_classes(runs[0])
    for run_index in (0, 1) * 9:
        labeller.label_next_grid(run_index)
    page = wait_until_idle(open_app(runs))
    page.click("nav >> text=Shares")
    expect(page.locator("#share-table tr", has_text=re.compile(r"-2\d\.\d% significant"))).to_have_count(1)
    page.select_option("#by", "detector")
    expect(page.locator("#share-table tr")).to_have_count(17)

    page.click("nav >> text=Classes")
    expect(page.locator("#summary .card")).to_have_count(7)
    assert np.mean(truth[get_image_rows(page, "#summary .card:has(h2:text-is('dipole'))")] == "dipole") >= 0.9
    assert len(get_image_rows(page, "#summary")) == 70
    page.click("#summary h2:text-is('dipole')")
    cells, labels = (
        page.locator("#classes .cells figure"),
        page.locator("#classes .class-list button:has-text('dipole') .end"),
    )
    expect(cells).to_have_count(120)
    before = int(labels.inner_text())
    cells.nth(2).click()
    cells.nth(4).click(modifiers=["Shift"])
    cells.nth(9).click(modifiers=["Control"])
    page.click("#classes .class-list >> text=streak")
    expect(page.locator("#classes .done figcaption")).to_have_text(["streak"] * 4)
    expect(press_keys(page, "a", "Enter").locator("#classes .done")).to_have_count(0)
    expect(labels).to_have_text(str(before + 116))

    page.fill("#class-form [name=name]", MARKUP)
    page.click("#class-form button")
    expect(page.locator("#classes .class-list")).to_contain_text(MARKUP)
    wait_until_idle(page).select_option("#class-form [name=merge_into]", "ghost")
    page.once("dialog", lambda dialog: dialog.accept())
    page.click("#class-form button")
    expect(page.locator("#classes .class-list button")).to_have_count(6)
    fractions = skysweep.class_shares(runs[0], labels=tmp_path / "base").set_index("class")
    assert fractions.loc["ghost", "low"] < 0.29 < fractions.loc["ghost", "high"]
    page.click("text=Knowledge base")
    with page.expect_download() as download:
        page.click("text=Artefacts, with their images")
    assert Table.read(download.value.path(), format="fits")["difference"].shape[1:] == (63, 63)
