"""The report of a result whose search has no `report` hook, or is not installed."""

from skysweep.reports.curve_plots import PanelCache, draw_curve
from skysweep.reports.overview import (
    MAX_PLOTS,
    build_overview,
    format_anchor,
    format_heading,
    format_location,
    read_candidate_curves,
)
from skysweep.reports.sections import Listing, Section, render_data_url
from skysweep.store.reader import Store


def build_generic_sections(result: Store) -> list[Section]:
    """List every table. A main table of ranked objects also gets a sky map and the top light curves."""
    listings = [Section(name, "", listing=Listing.from_table(result.table(name))) for name in result.table_names]
    if not {"rank", "object_id", "ra", "dec"} <= set(result.table().names):
        return listings
    candidates = result.table().to_pandas()
    sections, top = build_overview(result, candidates, "", "") + listings[1:], candidates.head(MAX_PLOTS)
    curves, panels = read_candidate_curves(result, top["object_id"]), PanelCache()
    for index, row in enumerate(top.itertuples()):
        figure, (axes,) = panels.get_cleared_figure(1)
        if curves:
            draw_curve(axes, curves, index)
        image = render_data_url(figure) if curves else ""
        sections.append(Section(format_heading(row), format_location(row), image, anchor=format_anchor(index + 1)))
    return sections
