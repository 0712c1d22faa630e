"""The review app's view of a flare: the light curve, zoomed to the fitted profile."""

from typing import Any

import numpy as np

from skysweep.webapp.hooks import FitLine, ReviewView
from skysweep.webapp.session import ReviewSession
from skysweep.webapp.views.curves import FIT_POINTS


def _evaluate_profile(session: ReviewSession, cells: dict[str, Any]) -> list[FitLine]:
    from skysweep_kernels.flares.flare_fit import compute_profiles

    time = cells["time"] + max(cells["duration"], 0.005) * np.linspace(-2, 4, FIT_POINTS)
    peaks = session.read_rank_records("peaks", cells["rank"])
    flux = sum(peak["flux"] * compute_profiles((time - peak["time"]) / peak["fwhm"]) for peak in peaks)
    return [FitLine("flare", cells["band"], time, cells["quiet_flux"] + flux)]


FLARE_REVIEW = ReviewView(
    list_columns=("score", "amplitude"), get_fits=_evaluate_profile, zoom_to_fit=True, commands={}
)
