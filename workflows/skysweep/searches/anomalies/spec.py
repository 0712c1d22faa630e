"""The declaration of `anomalies`."""

from skysweep.registry.spec import SearchSpec

ANOMALIES = SearchSpec(
    package=__package__,
    command="anomalies",
    description="Rank the most anomalous objects in a store of light curves, features or stars.",
    settings=".settings:AnomalySettings",
    input_kinds=("lightcurves", "features", "stars"),
    result_kind="anomalies",
    run=".search:run_anomaly_search",
    validate_inputs=".search:validate_inputs",
    estimate_cost=".search:estimate_anomaly_cost",
    get_feature_set=".search:get_feature_set",
    title="Anomalies",
    order=20,
    report=".report:build_anomaly_sections",
    review=".review:ANOMALY_REVIEW",
    commands={"rerank": ".commands:rerank_survey"},
    display_columns=("rank", "score", "object_id", "ra", "dec", "period", "known", "known_type", "odd_features"),
)
SPECS = (ANOMALIES,)
