"""`ReviewView`, the value of a search's `review` hook, and the lookup of the view for a store."""

import logging
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from skysweep.core.errors import SkysweepError
from skysweep.registry.discovery import find_result_spec, list_specs
from skysweep.store.reader import Store
from skysweep.store.schema import Columns
from skysweep.webapp.routing import Router

if TYPE_CHECKING:
    from skysweep.webapp.session import ReviewSession

log = logging.getLogger(__name__)

RERANK_COMMAND = {"Sweep the whole survey with these answers": ("rerank", "{store}", "--to", "reranked.zarr")}


class FitLine(NamedTuple):
    """A fitted model, drawn over one band of a light curve.

    Parameters
    ----------
    name, band : str
        The label in the legend, and the passband.
    time, flux : numpy.ndarray
        The model's flux, in the light curve's unit, at each MJD.

    Examples
    --------
    >>> FitLine("Bazin", "g", time, flux)  # doctest: +SKIP
    """

    name: str
    band: str
    time: np.ndarray
    flux: np.ndarray


class Export(NamedTuple):
    """A download that is offered for every store whose objects are of `object_kind`, whichever search made it."""

    filename: str
    title: str
    object_kind: str
    write: Callable[["ReviewSession", Path], object]


@dataclass(frozen=True, kw_only=True)
class ReviewView:
    """How the review app presents a search's results. The defaults are the generic view.

    Parameters
    ----------
    survey_kinds : tuple of str
        Kinds of survey that get this view too.
    list_table : str, optional
        The table whose rows are the list's entries. By default the main table.
    list_columns : tuple of str
        The list's columns, after the rank and the id.
    search_radii : tuple of float
        Radii, in degrees, that a search by position tries in turn.
    get_fits : callable, optional
        ``(session, cells) -> iterable of FitLine``: the stored fits of the entry whose column values are `cells`.
    zoom_to_fit : bool
        Whether the light curve starts zoomed to the time range of the first fit.
    get_tracks : callable, optional
        ``(store) -> columns`` with ``rank``, ``ra`` and ``dec``: the sky map draws one line per rank.
    get_reasons : callable, optional
        ``(session, row) -> list of str``: the features to list first for an object.
    find_similar : callable, optional
        ``(store, row, count) -> (rows, distances)``, or None to fall back on the candidates and a survey sample.
    warm_up : callable, optional
        ``(session, sessions)``: runs in a thread at start-up, instead of loading the active learner's features.
    router : Router
        Further endpoints, served only for the stores that have this view.
    package : str, optional
        The package whose ``static`` directory holds the files below. Its scripts import the app's from ``../``.
    view_script : str
        A module that exports ``createView``, to replace the review page's light-curve plots.
    has_review_page : bool
        Whether the store has the review page.
    pages : mapping of str to str
        The titles of further pages, by name. ``NAME.js`` exports ``createPage``.
    page_markup : str
        An HTML file with a ``<main id="NAME">`` for each of `pages`.
    stylesheet : str
        A CSS file.
    commands : mapping of str to tuple of str
        The commands that the Knowledge base page suggests, by title. ``{store}`` stands for the store's path.
    exports : tuple of Export
        Further downloads on the Knowledge base page.

    Examples
    --------
    >>> SPIKE_REVIEW = ReviewView(list_columns=("score", "time"))
    """

    survey_kinds: tuple[str, ...] = ()
    list_table: str | None = None
    list_columns: tuple[str, ...] = ("ra", "dec")
    search_radii: tuple[float, ...] = (1 / 60, 1.0)
    get_fits: Callable[["ReviewSession", dict[str, Any]], Iterable[FitLine]] | None = None
    zoom_to_fit: bool = False
    get_tracks: Callable[[Store], Columns] | None = None
    get_reasons: Callable[["ReviewSession", int], list[str]] | None = None
    find_similar: Callable[[Store, int, int], tuple[np.ndarray, np.ndarray] | None] | None = None
    warm_up: Callable[["ReviewSession", list["ReviewSession"]], object] | None = None
    router: Router = field(default_factory=Router)
    package: str | None = None
    view_script: str = ""
    has_review_page: bool = True
    pages: Mapping[str, str] = field(default_factory=dict)
    page_markup: str = ""
    stylesheet: str = ""
    commands: Mapping[str, tuple[str, ...]] = field(default_factory=RERANK_COMMAND.copy)
    exports: tuple[Export, ...] = ()

    @property
    def static_directory(self) -> Path:
        return Path(str(files(str(self.package))), "static")

    def get_url(self, filename: str) -> str:
        """Return the URL of a file in `static_directory`, relative to the app's own static files."""
        return f"./{self.package}/{filename}"

    def read_page_markup(self) -> str:
        return (self.static_directory / self.page_markup).read_text(encoding="utf-8") if self.page_markup else ""


def load_views() -> dict[str, ReviewView]:
    """Return the searches' views, by command. A hook that fails to import is logged and left out."""
    views: dict[str, ReviewView] = {}
    for spec in list_specs():
        try:
            views |= {spec.command: spec.load_hook("review")} if spec.review else {}
        except SkysweepError as error:
            log.warning("%s", error)
    return views


def select_view(store: Store, views: Mapping[str, ReviewView]) -> ReviewView:
    """Return the view of the search that made `store`, else one that lists its kind, else the generic view."""
    if (spec := find_result_spec(store.header)) and spec.command in views:
        return views[spec.command]
    return next((view for view in views.values() if store.kind in view.survey_kinds), ReviewView())
