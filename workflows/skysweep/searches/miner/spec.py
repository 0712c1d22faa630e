"""The declarations of `mine` and `inject transients`."""

from skysweep.registry.spec import SearchSpec, build_injection_spec

_DISPLAY_COLUMNS = "rank score object_id ra dec verdict peak_time peak_mag rise fall template known"

MINER = SearchSpec(
    package=__package__,
    command="mine",
    description="Find missed transients, or objects similar to your own examples.",
    settings=".settings:MinerSettings",
    input_kinds=("lightcurves", "features", "stars"),
    result_kind="transients",
    run=".search:run_miner",
    validate_inputs=".inputs:validate_inputs",
    estimate_cost=".search:estimate_miner_cost",
    get_feature_set=".search:get_feature_set",
    title="Transients",
    order=30,
    report=".report:build_transient_sections",
    review=".review:TRANSIENT_REVIEW",
    display_columns=tuple(_DISPLAY_COLUMNS.split()),
    commands={"similar": ".commands:list_similar", "export tns": ".commands:export_tns"},
)
TRANSIENT_INJECTION = build_injection_spec(
    "transients",
    package=__package__,
    description="Inject transients into a store's light curves, and plot the fraction that `mine` recovers. "
    "The store is unchanged.",
    settings=".settings:TransientInjectionSettings",
    input_kinds=("lightcurves",),
    run=".injection:run_transient_injection",
    recovery_plot=".injection:RECOVERY_PLOT",
)
SPECS = (MINER, TRANSIENT_INJECTION)
