"""The review app's view of a stream: its track, its members and the control strips."""

from typing import Any

from skysweep.webapp.hooks import ReviewView
from skysweep.webapp.routing import RequestContext, Router, Row
from skysweep.webapp.views.curves import round_for_json

_PLOTTED_COLUMNS = {
    "members": "phi1 phi2 pmra pmdec probability",
    "tracks": "phi1 phi2 pmra pmdec",
    "comparison": "on_stream like_motion pm1_offset pm2_offset color mag",
}

router = Router()


@router.add_route("GET", "stream")
def get_stream(context: RequestContext, row: Row) -> dict[str, Any]:
    session, content = context.session, {}
    for name, columns in _PLOTTED_COLUMNS.items():
        table = session.get_or_compute(name, session.store.table(name).read)
        content[name] = {column: round_for_json(table[column][table["rank"] == row + 1]) for column in columns.split()}
    return content


STREAM_REVIEW = ReviewView(
    list_columns=("score", "length", "name"),
    search_radii=(30.0,),
    get_tracks=lambda store: store.table("tracks").read(["rank", "ra", "dec"]),
    router=router,
    package=__package__,
    view_script="stream.js",
    commands={},
)
