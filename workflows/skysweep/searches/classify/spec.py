"""The declaration of `classify`."""

from skysweep.registry.spec import SearchSpec

CLASSIFY = SearchSpec(
    package=__package__,
    command="classify",
    description="Give every detection in a store of cutouts its class probabilities and a real/bogus score.",
    settings=".settings:ClassifySettings",
    input_kinds=("cutouts",),
    result_kind="classes",
    resolve_input="skysweep.labels.object_index:require_cutouts",
    validate_inputs=".validation:validate_inputs",
    run=".search:run_classification",
    is_result_current=".validation:is_result_current",
    estimate_cost=".search:estimate_classification_cost",
    title="Classes of detection",
    order=60,
    report=".report:build_class_sections",
    review=".review:CLASS_REVIEW",
    object_index=".object_index:open_detection_index",
    print_result=".commands:print_result",
    commands={"shares": ".commands:compare_fractions"},
)
SPECS = (CLASSIFY,)
