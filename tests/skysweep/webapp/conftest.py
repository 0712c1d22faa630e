from contextlib import ExitStack

import pytest

import skysweep
from systems.browser import launch_chromium, open_page


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as running:
        yield running


@pytest.fixture
def open_app(browser, tmp_path):
    """A function that serves the given stores and opens their page, or opens a URL. Any page error fails the test."""
    pages = []
    with ExitStack() as stack:

        def open_target(target, **options):
            if isinstance(target, str):
                pages.append(open_page(browser, target))
            else:
                server = stack.enter_context(
                    skysweep.review(target, labels=tmp_path / "base", port=0, wait=False, **options)
                )
                pages.append(open_page(browser, server.link))
                pages[-1].server = server
            return pages[-1]

        yield open_target
        for page in pages:
            page.context.close()
    assert [error for page in pages for error in page.errors] == []
