"""The review app's view of anomalies, which lists first the features that the search found most deviant."""

import numpy as np

from skysweep.webapp.hooks import ReviewView
from skysweep.webapp.session import ReviewSession


def _get_reasons(session: ReviewSession, row: int) -> list[str]:
    reasons = session.get_or_compute("reasons", lambda: session.store.table("reasons").read(["rank", "feature"]))
    return reasons["feature"][np.isin(reasons["rank"], session.find_entries(row) + 1)].tolist()


ANOMALY_REVIEW = ReviewView(list_columns=("score", "odd_features"), get_reasons=_get_reasons)
