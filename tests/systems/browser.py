"""Headless Chromium, kept to this machine."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from systems.machine import require_programs, wait_for

_CHROMIUM_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@contextmanager
def launch_chromium():
    require_programs("chromium")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=_CHROMIUM_FLAGS)


def open_page(browser, url, **options):
    """A page in a new profile. Its `errors` gather script errors, blocked content, and requests to other hosts."""
    page = browser.new_context(viewport={"width": 1500, "height": 900}, **options).new_page()
    page.errors = []
    page.set_default_timeout(60_000)
    page.on("pageerror", lambda error: page.errors.append(str(error)))
    page.on("console", lambda line: "Content Security Policy" in line.text and page.errors.append(line.text))
    page.route(
        lambda address: not address.startswith(("http://127.0.0.1:", "data:")),
        lambda route: page.errors.append(route.request.url) or route.abort(),
    )
    page.goto(url)
    return page


def wait_until_idle(page):
    """Once the page has shown something, and is waiting for nothing."""
    page.wait_for_selector("main[aria-busy=false]:not([hidden])")
    return page


def wait_for_expression(page, expression):
    """Playwright's own wait needs `eval`, which the app's pages forbid."""
    wait_for(lambda: page.evaluate(expression), explain=lambda: expression)


def press_keys(page, *keys):
    for key in keys:
        wait_until_idle(page).keyboard.press(key)
    return wait_until_idle(page)


def evaluate_in_plot(page, selector, expression):
    """A JavaScript expression of a plot's `view`, and of the `data` of its visible glyphs."""
    return page.evaluate(
        f"""(selector) => {{
            const view = [...Bokeh.index].find((one) => one.el.parentElement.matches(selector));
            const data = view.model.renderers.filter((one) => one.visible).map((one) => one.data_source.data);
            return {expression};
        }}""",
        selector,
    )


def get_plot_pixel(page, selector, x, y=None):
    """Where a point of a plot is in the window; with no y, halfway up."""
    up = "view.frame.bbox.vcenter" if y is None else f"view.frame.y_scale.compute({y})"
    box = page.locator(selector).bounding_box()
    across, up = evaluate_in_plot(page, selector, f"[view.frame.x_scale.compute({x}), {up}]")
    return box["x"] + across, box["y"] + up


def drag_mouse(page, start, end):
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end, steps=4)
    page.mouse.up()
