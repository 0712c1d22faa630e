"""The hooks of `features`."""

from skysweep.engine.context import SearchContext, SearchOutput
from skysweep.features.computation import add_features
from skysweep.features.cost import estimate_computation_cost
from skysweep.features.sets import FeatureSet
from skysweep.lightcurves.loader import get_bands
from skysweep.registry.cost import Cost, SurveySize
from skysweep.searches.features.settings import FeatureSettings
from skysweep.store.reader import Store
from skysweep.store.schema import INDEX_TABLE


def run_feature_computation(context: SearchContext, settings: FeatureSettings) -> SearchOutput:
    bands, index = get_bands(context.survey), context.survey.table(INDEX_TABLE)
    feature_set = FeatureSet.from_name(settings.set, bands, settings.periodogram, settings.all_periods)
    features, _ = add_features(context, feature_set)
    summary = {"objects": features.rows, "features": len(feature_set.columns)}
    return SearchOutput({INDEX_TABLE: (index.schema, index.read())}, summary, {"features": feature_set.settings})


def validate_inputs(settings: FeatureSettings, survey: Store | None) -> None:
    if survey:
        FeatureSet.from_name(settings.set, get_bands(survey))


def estimate_feature_cost(size: SurveySize, settings: FeatureSettings) -> Cost:
    return estimate_computation_cost(size, settings.set, settings.periodogram)


def get_output_feature_set(settings: FeatureSettings) -> str | None:
    """Return the set's name if the result equals the features that another search would compute for itself."""
    return settings.set if settings.periodogram and not settings.all_periods else None
