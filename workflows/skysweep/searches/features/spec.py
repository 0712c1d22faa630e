"""The declaration of `features`."""

from skysweep.registry.spec import SearchSpec

FEATURES = SearchSpec(
    package=__package__,
    command="features",
    description="Compute the features of every light curve in a store.",
    settings=".settings:FeatureSettings",
    input_kinds=("lightcurves",),
    result_kind="features",
    run=".search:run_feature_computation",
    validate_inputs=".search:validate_inputs",
    estimate_cost=".search:estimate_feature_cost",
    get_output_feature_set=".search:get_output_feature_set",
    order=15,
    print_result=".commands:print_features",
)
SPECS = (FEATURES,)
