"""Endpoints for one object's measurements, neighbours, most deviant features and similar objects."""

from typing import Any
from urllib.parse import quote

import numpy as np
from scipy.special import ndtr

from skysweep.store.schema import FEATURE_TABLE
from skysweep.webapp.routing import RequestContext, Router, Row
from skysweep.webapp.session import ReviewSession
from skysweep.webapp.views.listing import summarise_objects

_LINKS = {
    "SIMBAD": "https://simbad.cds.unistra.fr/simbad/sim-coo?Coord={position}&Radius=5&Radius.unit=arcsec",
    "TNS": "https://www.wis-tns.org/search?ra={ra:.6f}&decl={dec:.6f}&radius=5&coords_unit=arcsec",
    "SNAD viewer": "https://ztf.snad.space/search/{position}/2",
}
_HIDDEN_COLUMNS = {"ra", "dec", "known", "known_type", "known_separation", "odd_features", "start"}
_NEIGHBOUR_COUNT, _NEIGHBOUR_DEGREES, _SIMILAR_COUNT, _FEATURE_COUNT = 6, 2 / 60, 8, 6

router = Router()


@router.add_route("GET", "facts")
def describe_object(context: RequestContext, row: Row, entry: Row | None = None) -> dict[str, Any]:
    session, object_index = context.session, context.session.object_index
    cells = session.read_entry(row, entry)
    name, _, ra, dec, *_ = object_index.describe_rows(np.array([row])).iloc[0]
    siblings, neighbours, links = session.find_entries(row), [], {}
    if np.isfinite(ra):
        rows, separations = object_index.find_in_cone(ra, dec, _NEIGHBOUR_DEGREES)
        others = np.flatnonzero(rows != row)[:_NEIGHBOUR_COUNT]
        neighbours = summarise_objects(session, rows[others], arcseconds=3600 * separations[others])
        position = quote(f"{ra:.6f} {dec:+.6f}")
        links = {site: url.format(ra=ra, dec=dec, position=position) for site, url in _LINKS.items()}
    columns = [column for column in session.table.schema if column.name not in (*_HIDDEN_COLUMNS, session.id_name)]
    return {
        "row": row,
        "id": name,
        "ra": ra,
        "dec": dec,
        "entry": cells.get("entry"),
        "entries": siblings[:100],
        "rank": None if session.id_name == "rank" else cells.get("rank"),
        "verdict": cells.get("verdict") or cells.get("name") or "likely artefact" * cells.get("likely_artefact", False),
        "measures": [[column.name, cells[column.name], column.unit, column.meaning] for column in columns if cells],
        "known": _get_known_matches(session, cells),
        "neighbours": neighbours,
        "links": links,
    }


def _get_known_matches(session: ReviewSession, cells: dict[str, Any]) -> list[list[Any]]:
    """Return the matches stored in the result, and those in the catalogues passed to `review`."""
    matches = [[cells.get(name) for name in ("known", "known_type", "known_separation")]]
    if session.catalogues.paths and cells:
        matched = session.get_or_compute(
            "known", lambda: session.catalogues.match_positions(*session.table.read(["ra", "dec"]).values())
        )
        matches.append([values[cells["entry"]] for values in matched.values()])
    return list({match[0]: match for match in matches if match[0]}.values())


@router.add_route("GET", "similarity")
def get_similarity(context: RequestContext, row: Row) -> dict[str, Any]:
    """Return the object's most deviant features, and its nearest neighbours in feature space."""
    session = context.session
    pool = session.get_object_pool()
    rows, values = pool.features.read(np.array([session.validate_row(row)]))
    if not len(rows):
        return {"features": [], "similar": []}
    values = values[:, pool.feature_indices]
    (filled,), names = pool.scaler.fill_missing(values), pool.names
    (scaled,), medians = pool.scaler.scale_features(filled[None]), np.median(pool.scaler.quantiles, axis=1)
    deviations = np.abs(pool.detector.compute_deviations(values)[0] if pool.detector else scaled)
    reasons = session.view.get_reasons(session, row) if session.view.get_reasons else []
    indices = dict.fromkeys([*(names.index(name) for name in reasons if name in names), *np.argsort(-deviations)])
    descriptions = _get_feature_descriptions(session)
    features = [
        {"name": names[index], "value": filled[index], "median": medians[index], "quantile": ndtr(scaled[index])}
        | {"description": descriptions.get(names[index], "")}
        for index in list(indices)[:_FEATURE_COUNT]
    ]
    return {"features": features, "similar": _find_similar(session, row, filled)}


def _get_feature_descriptions(session: ReviewSession) -> dict[str, str]:
    features = session.get_object_pool().features
    stored = features.store and FEATURE_TABLE in features.store.table_names and features.store.table(FEATURE_TABLE)
    schema = features.feature_set.columns if features.feature_set else (stored or session.table).schema
    return {column.name: column.meaning for column in schema}


def _find_similar(session: ReviewSession, row: int, filled: np.ndarray) -> list[dict[str, Any]]:
    if session.view.find_similar and (neighbours := session.view.find_similar(session.store, row, _SIMILAR_COUNT)):
        return summarise_objects(session, neighbours[0], distance=neighbours[1])
    pool = session.get_object_pool()
    indices, distances = pool.find_nearest(filled, _SIMILAR_COUNT + 1)
    others = np.flatnonzero(pool.rows[indices] != row)[:_SIMILAR_COUNT]
    return summarise_objects(session, pool.rows[indices[others]], distance=distances[others])
