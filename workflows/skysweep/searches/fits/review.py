"""The review app's views of fits and of a formula search: the stored fit in each band, over the light curve."""

from collections.abc import Iterator
from typing import Any

from skysweep.webapp.hooks import FitLine, ReviewView
from skysweep.webapp.session import ReviewSession
from skysweep.webapp.views.curves import evaluate_fits


def _evaluate_stored_fits(session: ReviewSession, cells: dict[str, Any]) -> Iterator[FitLine]:
    fits = session.table.read_rows(session.find_entries(session.rows[cells["entry"]]))
    return evaluate_fits(session.store.header["settings"]["model"], fits)


FIT_REVIEW = ReviewView(list_columns=("band", "reduced_chi2"), get_fits=_evaluate_stored_fits)
FORMULA_REVIEW = ReviewView(list_table="fits", get_fits=_evaluate_stored_fits)
