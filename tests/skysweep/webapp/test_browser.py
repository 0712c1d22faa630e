import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

import skysweep
from app_client import PASSWORD
from real_transits import GJ_357
from skysweep.io.known_catalogues import KnownCatalogues
from systems.browser import (
    drag_mouse,
    evaluate_in_plot,
    get_plot_pixel,
    press_keys,
    wait_for_expression,
    wait_until_idle,
)

pytestmark = pytest.mark.slow

BINARY = "287282"
MARKUP = "<img src=x onerror=alert(1)>$$x$$"


def get_object_name(page):
    return wait_until_idle(page).inner_text("#name")


def search_for(page, text):
    press_keys(page, "/").keyboard.type(f"{text}\n")


def log_in(page, user):
    page.fill("[name=name]", user)
    page.fill("[name=password]", PASSWORD)
    expect(page.get_by_role("button", name="Log in")).to_be_enabled()
    page.keyboard.press("Enter")
    return wait_until_idle(page)


def download_csv(page, text):
    with page.expect_download() as download:
        page.click(f"text={text}")
    return pd.read_csv(download.value.path(), dtype={"object_id": str})


@pytest.mark.parametrize("method", ["default", "aad", "pineforest"])
def test_keyboard_labelling_matches_active_search(open_app, odd_variables, tmp_path, method):
    page, search = open_app(odd_variables), skysweep.ActiveSearch(odd_variables, method=method)
    wait_until_idle(page).select_option("#method", method)
    for key in "nynny":
        assert get_object_name(page) == str(search.suggest())
        search.label(last := search.suggest(), key == "y")
        press_keys(page, key)
    expect(page.locator("#tally")).to_have_text("2 finds in 5")
    assert get_object_name(press_keys(page, "u")) == str(last)
    expect(page.locator("#history .undone")).to_contain_text("answered yes")
    press_keys(page, "n", "b")
    expect(page.locator("#no")).to_have_attribute("aria-pressed", "true")
    search.label(last, False)
    assert skysweep.ActiveSearch(odd_variables, labels=tmp_path / "base").labels == search.labels
    assert get_object_name(press_keys(page, "s")) != get_object_name(press_keys(page, "s"))


def test_list_scrolls_to_selected_object(open_app, odd_variables):
    page, ids = open_app(odd_variables), skysweep.query(odd_variables)["object_id"].astype(str).tolist()
    search_for(page, ids[180])
    selected = page.locator("#list tr[aria-selected=true]")
    expect(selected.locator("td:nth-child(2)")).to_have_text(ids[180])
    expect(selected).to_be_in_viewport()
    assert get_object_name(press_keys(page, "k")) == ids[179]
    for rows in (len(ids) - 30, len(ids)):
        page.evaluate("document.querySelector('#list').scrollTop = 0")
        expect(page.locator("#list tbody tr")).to_have_count(rows)
    assert page.locator("#list tbody td:nth-child(2)").all_inner_texts() == ids


def test_tags_and_notes_stay_text_and_follow_the_object(open_app, odd_variables, variables):
    page = open_app(odd_variables)
    tagged = get_object_name(page)
    press_keys(page, "2", "t").keyboard.type("lyr\n")
    press_keys(page, "t").keyboard.type(f"{MARKUP}\n")
    press_keys(page, "c").keyboard.type("</p><script>alert(1)</script> no\n")
    expect(page.locator("#notes p")).to_contain_text("</p><script>alert(1)</script> no")
    press_keys(page, "2")
    expect(page.locator("#tags button")).to_have_text(["RR Lyrae", MARKUP])
    assert get_object_name(page) == tagged and not page.locator("main img[src=x], main script").count()

    later = open_app(variables)
    search_for(later, tagged)
    expect(later.locator("#tags button")).to_have_text(["RR Lyrae", MARKUP])
    expect(later.locator("#history li")).to_have_count(5)
    later.select_option("#with-tag", "variable")
    expect(later.locator("#list tbody tr")).to_have_count(1)
    later.select_option("#goal", "variable")
    expect(later.locator("#tally")).to_have_text("1 find in 1")


def test_a_light_curve_is_zoomed_folded_and_fitted(open_app, odd_variables, variables, data):
    page = open_app(odd_variables, known=data / "ztf" / "gcvs.parquet")
    search_for(page, BINARY)
    expect(page.locator("#period")).to_have_value(re.compile(r"0\.5416"))
    points = skysweep.query(variables, table="points", ids=[BINARY])
    plotted = evaluate_in_plot(page, "#curve", "data.flatMap((one) => [...(one.y ?? [])])")
    np.testing.assert_allclose(sorted(plotted), np.sort(points["mag"]), atol=1e-5)
    assert evaluate_in_plot(page, "#curve", "view.model.y_range.start > view.model.y_range.end")
    flux = evaluate_in_plot(press_keys(page, "m"), "#curve", "data.flatMap((one) => [...(one.y ?? [])])")
    np.testing.assert_allclose(sorted(flux), np.sort(10 ** (0.4 * (31.4 - points["mag"]))), rtol=1e-4)

    span = "[view.model.x_range.start, view.model.x_range.end]"
    full_range, (left, middle) = evaluate_in_plot(page, "#curve", span), get_plot_pixel(page, "#curve", 58400)
    drag_mouse(page, (left, middle - 60), (get_plot_pixel(page, "#curve", 58600)[0], middle + 60))
    assert evaluate_in_plot(page, "#curve", span) == pytest.approx([58400, 58600], abs=3)
    assert evaluate_in_plot(press_keys(page, "0"), "#curve", span) == full_range

    expect(press_keys(page, "[").locator("#period")).to_have_value(re.compile(r"0\.2708"))
    phases = evaluate_in_plot(page, "#folded", "data.flatMap((one) => [...(one.x ?? [])]).filter((x) => x < 1)")
    np.testing.assert_allclose(
        sorted(phases), np.sort(points["time"] / float(page.input_value("#period")) % 1), atol=0.005
    )
    wait_for_expression(
        page, "[...Bokeh.index].some((one) => one.el.parentElement.id === 'periodogram' && one.model.renderers.length)"
    )
    page.mouse.click(*get_plot_pixel(page, "#periodogram", 0.372))
    expect(page.locator("#period")).to_have_value(re.compile(r"0\.37[12]"))
    expect(press_keys(page, "f").locator("#legend")).to_contain_text("bazin, reduced chi-square")

    expect(page.locator("#features .feature")).to_have_count(6)
    assert (
        "354.484210%20%2B55.760110" in page.get_attribute("text=SIMBAD", "href")
        and page.locator("#links a").count() == 3
    )
    similar_id = page.inner_text("#similar a span")
    expect(press_keys(page, "l").locator("#name")).to_have_text(similar_id)
    candidates = skysweep.query(odd_variables)
    known_names = KnownCatalogues.from_options(data / "ztf" / "gcvs.parquet", 2, False).match_positions(
        candidates["ra"].to_numpy(), candidates["dec"].to_numpy()
    )["known"]
    search_for(page, candidates["object_id"][(known_names != "").argmax()])
    expect(page.locator("#known")).to_contain_text(known_names[known_names != ""][0])


def test_list_map_and_search_box_select_objects(open_app, curves, features, tmp_path):
    result = skysweep.find_anomalies(features, tmp_path / "odd", top=150, grouping=False)
    page, table = open_app(result), skysweep.query(result)
    assert get_object_name(press_keys(page, "j", "j", "k")) == str(table["object_id"][1])
    page.click("th:text('id')")
    ids = page.locator("#list tbody td:nth-child(2)")
    expect(ids.first).to_have_text(str(table["object_id"].min()))
    ids.last.scroll_into_view_if_needed()
    expect(ids).to_have_text(list(map(str, sorted(table["object_id"]))))
    ids.last.click()
    expect(page.locator("#name")).to_have_text(str(table["object_id"].max()))
    top = table.loc[table["dec"].idxmax()]
    page.mouse.click(*get_plot_pixel(page, "#sky", top["ra"], top["dec"]))
    expect(page.locator("#name")).to_have_text(str(top["object_id"]))

    other = skysweep.query(curves).query("object_id not in @table.object_id").iloc[500]
    search_for(page, f"{other['ra']:.5f} {other['dec']:.5f}")
    wait_for_expression(
        page, "document.querySelector('#search input').value === '' || !document.querySelector('#search .popup').hidden"
    )
    page.keyboard.press("Enter")
    expect(page.locator("#position")).to_contain_text("not a candidate")
    near = skysweep.query(curves, cone=(other["ra"], other["dec"], 2 / 60))["object_id"].astype(str)
    neighbour_ids = page.locator("#neighbours a span:first-child").all_inner_texts()
    assert (
        get_object_name(page) == str(int(other["object_id"]))
        and set(neighbour_ids) < set(near)
        and len(neighbour_ids) == min(6, len(near) - 1)
    )


def test_streams_and_transits_have_custom_views(open_app, gd1, tess_transits):
    page = open_app([gd1, tess_transits])
    assert get_object_name(page) == "Stream 1" and page.inner_text("#verdict") == "GD-1"
    assert (
        evaluate_in_plot(page, "#stream-view .pair:first-child .plot", "data[0].x.length") == gd1.table("members").rows
    )
    page.select_option("#store", label="transits")
    expect(page.locator("#name")).to_have_text(str(GJ_357))
    hours, flux = np.array(evaluate_in_plot(wait_until_idle(page), "#folded", "[[...data[1].x], [...data[1].y]]"))
    assert abs(hours[flux.argmin()]) < 0.7 and 0.0007 < 1 - flux.min() < 0.0014
    wait_for_expression(page, "document.querySelector('#sheet img').naturalWidth === 1200")


def test_taxonomy_editing_and_label_import_export(open_app, odd_variables, tmp_path):
    page = wait_until_idle(open_app(odd_variables))
    page.click("text=Knowledge base")
    expect(page.locator("#tree")).to_contain_text("supernova")
    page.fill("#tag-form [name=name]", "SN Ia")
    page.select_option("#tag-form [name=parent]", "supernova")
    page.click("#tag-form >> text=Save")
    expect(page.locator("#tree")).to_contain_text("SN Ia")
    (tmp_path / "mine.csv").write_text(f"ID;Tag;Note;User\n{BINARY};EW;by eye;someone else\n;lost;;\n")
    page.set_input_files("#upload", tmp_path / "mine.csv")
    expect(page.locator("#message")).to_have_text("Imported 1 tag, 0 answers and 1 note. 1 row had no id or position.")
    page.click("#tree >> text='EW'")
    page.select_option("#tag-form [name=merge_into]", "SN Ia")
    page.once("dialog", lambda dialog: dialog.accept())
    page.click("#tag-form >> text=Save")
    expect(page.locator("#tree")).not_to_contain_text("EW")
    (row,) = download_csv(page, "Labelled objects").itertuples()
    assert (row.object_id, row.tags, row.notes) == (BINARY, "transient/supernova/SN Ia", "by eye")
    assert row.changed_by != "someone else"


def test_transit_windows_are_draggable_and_per_user(open_app, tess_transits, tmp_path):
    def get_windows(page):
        return np.array(evaluate_in_plot(page, "#windows", "[[...data[1].left], [...data[1].right]]")).T

    def open_star(page):
        page.evaluate(f"location.hash = 'tagging/{GJ_357}'")
        expect(page.locator("#star")).to_have_text(str(GJ_357))
        return wait_until_idle(page)

    def drag_window(page, start, end):
        drag_mouse(page, get_plot_pixel(page, "#windows", start), get_plot_pixel(page, "#windows", end))

    skysweep.add_user("bo", PASSWORD, labels=tmp_path / "base")
    page = open_star(wait_until_idle(open_app(tess_transits)))
    model = skysweep.query(tess_transits, table="windows", ids=[GJ_357], where="transit_like")[
        ["start", "end"]
    ].to_numpy()
    np.testing.assert_allclose(get_windows(page), model)
    drag_window(page, 58523, 58524)
    drag_window(page, 58523.5, 58522.5)
    drag_window(page, 58523, 58524.5)
    np.testing.assert_allclose(get_windows(page), [*model, [58522, 58524.5]], atol=0.04)
    np.testing.assert_allclose(get_windows(press_keys(page, "u"))[-1], [58522, 58523], atol=0.04)
    np.testing.assert_allclose(get_windows(press_keys(page, "Escape")), model)
    assert (
        len(get_windows(press_keys(page, "j", "Delete")))
        == len(model) - 1
        == len(get_windows(press_keys(page, "r"))) - 1
    )
    press_keys(page, "x", "0")
    drag_window(page, 58520, 58522)
    press_keys(page, "Enter")
    assert page.inner_text("#star") != str(GJ_357)
    visited = {page.inner_text("#star"), press_keys(page, "Enter").inner_text("#star"), str(GJ_357)}
    assert len(visited) == 3
    expect(press_keys(page, "Enter").locator("#message")).to_have_text("You have confirmed every star.")

    other = open_star(log_in(open_app(page.server.url), "bo"))
    np.testing.assert_allclose(get_windows(other), model)
    other.select_option("#start", "none")
    drag_window(other, 58521, 58523)
    other.click("#confirm")
    expect(other.locator("#message")).to_contain_text("Saved 1 window")
    np.testing.assert_allclose(get_windows(open_star(page)), [[58520, 58522]], atol=0.04)
    (agreed,) = download_csv(page, "Export the consensus").query(f"object_id == '{GJ_357}'").itertuples()
    assert (agreed.start, agreed.end, agreed.taggers, agreed.agreement) == pytest.approx(
        (58521, 58522, 2, 1 / 3), abs=0.04
    )
    skysweep.export_windows(tess_transits, tmp_path / "points.parquet", labels=tmp_path / "base", points=True)
    points = pd.read_parquet(tmp_path / "points.parquet").query(f"object_id == '{GJ_357}'")
    assert (
        points["in_transit"].equals(points["time"].between(agreed.start, agreed.end))
        and points["in_transit"].sum() > 100
    )


@pytest.mark.parametrize("passes_prefix", [False, True])
def test_it_works_on_another_port_under_a_proxys_prefix(open_app, odd_variables, tmp_path, passes_prefix):
    prefix = "/user/ana/proxy/8765"
    skysweep.add_user("ana", PASSWORD, labels=tmp_path / "base")
    server = open_app(odd_variables, prefix=prefix * passes_prefix).server

    class Proxy(BaseHTTPRequestHandler):
        def do_GET(self):
            if not self.path.startswith(f"{prefix}/"):
                return self.send_error(404)
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            headers = {**self.headers, "Accept-Encoding": "identity"}
            target = server.url + self.path.removeprefix(f"{prefix}/")
            response = httpx.request(self.command, target, headers=headers, content=body, trust_env=False, timeout=90)
            self.send_response_only(response.status_code)
            for header in response.headers.multi_items():
                self.send_header(*header)
            self.end_headers()
            return self.wfile.write(response.content)

        do_POST = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        proxy_url = f"http://127.0.0.1:{proxy.server_port}{prefix}/"
        page = press_keys(open_app(proxy_url + server.link.removeprefix(server.url)), "y")
        assert "token" not in page.url and [cookie["path"] for cookie in page.context.cookies()] == [prefix]
        page.click("#logout")
        page.fill("[name=name]", "ana")
        page.fill("[name=password]", "wrong\n")
        page.click("button")
        expect(page.locator("[role=alert]")).to_contain_text("wrong")
        expect(press_keys(log_in(page, "ana"), "n").locator("#tally")).to_have_text("1 find in 2")
        page.context.close()
        proxy.shutdown()


def test_failed_request_is_not_displayed_as_saved(open_app, odd_variables):
    page = open_app(odd_variables)
    first = get_object_name(page)
    page.server.stop()
    press_keys(page, "y", "c").keyboard.type("keep this\n")
    expect(page.locator("#message")).to_contain_text("may not be saved")
    assert (get_object_name(page), page.input_value("#note"), page.get_attribute("#yes", "aria-pressed")) == (
        first,
        "keep this",
        "false",
    )
    page.errors[:] = [error for error in page.errors if "did not respond" not in error]
