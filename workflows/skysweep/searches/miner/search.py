"""The hooks of the Miner."""

from skysweep.engine.context import SearchContext, SearchOutput
from skysweep.engine.partitioned_table import copy_columns
from skysweep.features.cost import estimate_scan_cost
from skysweep.registry.cost import Cost, SurveySize
from skysweep.searches.miner.inputs import MinerInputs
from skysweep.searches.miner.matching import TemplateMatches, match_templates
from skysweep.searches.miner.neighbours import SPACE_TABLE
from skysweep.searches.miner.ranking import rank_matches
from skysweep.searches.miner.settings import MinerSettings


def run_miner(context: SearchContext, settings: MinerSettings) -> SearchOutput:
    inputs = MinerInputs.from_settings(settings, context.survey)
    fits = bool(inputs.curves and inputs.seeks_events) if settings.fits is None else settings.fits
    search = match_templates(context, inputs, settings)
    output = rank_matches(context, inputs, search, settings, fits)
    output.settings["fits"] = fits
    output.settings |= {"like": inputs.examples.sources} if inputs.examples else {}
    output.settings |= {"features": inputs.feature_set.settings} if inputs.feature_set and inputs.curves else {}
    output.settings |= {"min_points": search.matrix.min_points} if search.matrix.counts else {}
    if settings.index:
        _add_index_tables(context, search, output)
    return output


def _add_index_tables(context: SearchContext, search: TemplateMatches, output: SearchOutput) -> None:
    """Add the tables and the header entry that `find_similar` reads."""
    if "objects" not in context.partitioned_table_names:
        objects = context.survey.table("objects")
        files = copy_columns(context.survey, "objects", objects.names[:3], context.work_directory, context.runner)
        context.write_partitioned_table("objects", objects.schema[:3], files)
    names = list(search.matrix.names)
    output.tables[SPACE_TABLE], layout = search.space.pack_model()
    output.header[SPACE_TABLE] = {"features": names, "arrays": layout, "partitions": search.partitions}


def estimate_miner_cost(size: SurveySize, settings: MinerSettings) -> Cost:
    index = Cost(result_bytes=size.objects * 250 * settings.index)
    return estimate_scan_cost(size, get_feature_set(settings) or "default", 8e-8) + index


def get_feature_set(settings: MinerSettings) -> str | None:
    return settings.set or (None if settings.like or settings.features else "event")
