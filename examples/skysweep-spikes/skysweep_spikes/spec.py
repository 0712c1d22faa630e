"""The declaration of the search. Listing the commands imports it, so it imports nothing heavy."""

from skysweep.plugins import SearchSpec

SPIKES = SearchSpec(
    package=__package__,
    command="spikes",
    description="Rank light curves by the height of their brightest point.",
    settings=".search:SpikeSettings",
    input_kinds=("lightcurves",),
    result_kind="spikes",
    run=".search:run_spike_search",
    estimate_cost=".search:estimate_spike_cost",
    display_columns=("rank", "score", "object_id"),
)
SPECS = (SPIKES,)
