"""The light curves to display beside a result's candidates."""

from skysweep.store.reader import Store


def find_curve_survey(result: Store) -> Store | None:
    """Return the light-curve survey behind `result` or, if it was appended to, the survey that contains it now.

    The latter has other row numbers, so look objects up in it by id.
    """
    extended = (Store(*ancestor.match) for ancestor in result.ancestors if ancestor.match and ancestor.is_extended)
    return result.find_source("lightcurves") or next((store for store in extended if store.kind == "lightcurves"), None)


def describe_lineage_problem(result: Store) -> str:
    """Return a notice for whoever views `result`, or "" if every store that it derives from is available."""
    if not (problem := result.explain_missing_ancestors()) or result.find_source("lightcurves"):
        return problem
    if find_curve_survey(result):
        return f"{problem} The light curves shown include points that the search did not use."
    return f"{problem} Only what the result and its remaining sources hold is shown."
