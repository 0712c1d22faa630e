"""Ranking light curves by the height of their brightest point."""

from functools import partial

import numpy as np

from skysweep import plugins

RANK = plugins.Column("rank", "int64", "", "1 for the highest score")
SCORE = plugins.Column("score", "float64", "mag", "Height of the brightest point above its band's median")


class SpikeSettings(plugins.SearchSettings):
    top: int = plugins.declare_setting(100, "Maximum number of candidates.", ge=1, metavar="N")


def search_patch(patch: plugins.RowPatch, survey: plugins.Store, top: int) -> plugins.TopRows:
    parts = []
    for objects, curves in plugins.iterate_curve_batches(survey, patch.row_ranges):
        bands = np.split(curves.magnitudes[0], curves.edges[1:-1])
        heights = [np.median(mag) - mag.min() if len(mag) else 0 for mag in bands]
        scores = np.reshape(heights, (len(curves), -1)).max(axis=1)
        parts.append(plugins.TopRows(objects | {"score": scores}, {"objects": len(curves)}))
    return plugins.merge_top_rows(parts, top)


def run_spike_search(context: plugins.SearchContext, settings: SpikeSettings) -> plugins.SearchOutput:
    patches = plugins.plan_curve_patches(context.survey, 2**20, 2**24)
    context.expect_tasks(len(patches))
    combine = partial(plugins.merge_top_rows, row_count=settings.top)
    spikes = context.map_reduce("find spikes", search_patch, patches, context.survey, settings.top, combine=combine)
    candidates = spikes.columns | {"rank": np.arange(1, len(spikes.columns["score"]) + 1)}
    schema = (RANK, SCORE, *context.survey.table().schema[:3])
    return plugins.SearchOutput({"candidates": (schema, candidates)}, spikes.counts)


def estimate_spike_cost(size: plugins.SurveySize, settings: SpikeSettings) -> plugins.Cost:
    return plugins.Cost(tasks=size.points // 2**20 + 2, cpu_seconds=3e-5 * size.objects * size.bands, worker_bytes=3e8)
