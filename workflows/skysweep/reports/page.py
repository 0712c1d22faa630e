"""`report`: one self-contained HTML page for a result. The search's spec supplies the title and the sections."""

import logging
import math
from pathlib import Path

from jinja2 import Environment, PackageLoader

from skysweep.core.errors import SkysweepError
from skysweep.core.filesystem import PathLike, require_writable, resolve_path, write_atomic
from skysweep.dataset.description import format_value
from skysweep.registry.discovery import find_result_spec
from skysweep.reports.generic import build_generic_sections
from skysweep.reports.sections import Section
from skysweep.store.curve_source import describe_lineage_problem
from skysweep.store.reader import Store, list_stores, open_store
from skysweep.store.schema import REPORT_FILE, SURVEY_KINDS

log = logging.getLogger(__name__)

# Surveys and saved detectors are not the results of searches.
_KINDS_WITHOUT_REPORT = (*SURVEY_KINDS, "detector")


def report(result: PathLike | Store, output: PathLike | None = None, *, overwrite: bool = False) -> Path:
    """Write a self-contained HTML report of a result.

    Parameters
    ----------
    result : path or Store
        The result of a search, or a directory of results, such as a plan's. For a directory it writes a page for
        each result, and an index page that links them.
    output : path, optional
        The HTML file. By default ``report.html`` inside `result`.
    overwrite : bool
        Whether to replace existing files. The default report of a single result is always replaced.

    Returns
    -------
    pathlib.Path
        The report, or the index page.

    Examples
    --------
    >>> report("anomalies.zarr", "anomalies.html").name  # doctest: +SKIP
    'anomalies.html'
    """
    if not isinstance(result, Store) and (stores := _find_results(directory := resolve_path(result))):
        path = resolve_path(output) if output else directory / REPORT_FILE
        return _write_linked_pages(directory, stores, path, overwrite)
    store = open_store(result)
    if store.kind in _KINDS_WITHOUT_REPORT:
        raise SkysweepError(f"{store.path} holds {store.kind}. A report needs the result of a search.")
    path = resolve_path(output) if output else store.path / REPORT_FILE
    require_writable(path, overwrite or not output)
    _write_page(path, _get_title(store), store.path.name, _build_sections(store), store)
    return path


def _find_results(directory: Path) -> list[Store]:
    """Return the results in `directory`, in the order of their specs. Those of unknown searches come last."""
    stores = [store for store in list_stores(directory) if store.kind not in _KINDS_WITHOUT_REPORT]
    return sorted(stores, key=lambda store: spec.order if (spec := find_result_spec(store.header)) else math.inf)


def _write_linked_pages(directory: Path, stores: list[Store], path: Path, overwrite: bool) -> Path:
    files = [f"{store.path.name.removesuffix('.zarr')}.html" for store in stores]
    files = files if len({path.name, *files}) > len(files) else [f"{store.path.name}.report.html" for store in stores]
    for file in (path.name, *files):
        require_writable(path.with_name(file), overwrite)
    links, summaries = [("All", path.name), *((file.removesuffix(".html"), file) for file in files)], []
    for store, file in zip(stores, files, strict=True):
        title, sections = _get_title(store), _build_sections(store)
        _write_page(path.with_name(file), title, store.path.name, sections, store, links=links)
        # The top candidate's plot, which has an anchor, is more informative than the sky map.
        images = [section.image for section in sorted(sections, key=lambda item: not item.anchor) if section.image]
        text = f"{sections[0].title}. {sections[0].text}"
        summaries.append(Section(f"{title}: {store.path.name}", text, images[0] if images else "", link=file))
    _write_page(path, "Results", directory.name, summaries, links=links)
    return path


def _get_title(store: Store) -> str:
    spec = find_result_spec(store.header)
    return spec.title if spec and spec.title else store.kind.capitalize()


def _build_sections(store: Store) -> list[Section]:
    spec = find_result_spec(store.header)
    return (spec.load_hook("report") if spec and spec.report else build_generic_sections)(store)


def _write_page(
    path: Path, title: str, name: str, sections: list[Section], store: Store | None = None, **variables: object
) -> None:
    if notice := describe_lineage_problem(store) if store else "":
        log.warning("%s: %s", name, notice)
    variables |= {"header": store and store.header, "notice": notice}
    environment = Environment(loader=PackageLoader("skysweep.reports", "."), autoescape=True)
    environment.filters["format_value"] = format_value
    page = environment.get_template("page.html")
    write_atomic(path, page.render(title=title, name=name, sections=sections, filename=path.name, **variables))
