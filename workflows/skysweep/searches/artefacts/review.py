"""The review app's view of an artefact classifier's result, and its export of labelled artefacts."""

from pathlib import Path

from skysweep.webapp.hooks import Export, ReviewView
from skysweep.webapp.session import ReviewSession


def _export_artefacts(session: ReviewSession, path: Path) -> None:
    from skysweep.searches.artefacts.exporter import write_artefacts

    write_artefacts(session.object_index.store, session.label_index.base, path, False)


ARTEFACT_REVIEW = ReviewView(
    list_columns=("score", "label"),
    exports=(Export("artefacts.fits", "Artefacts, with their images", "detection", _export_artefacts),),
)
