"""`demo`: simulated surveys, from ingestion to reports."""

import logging
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import pandas as pd

from skysweep.core.errors import SkysweepError
from skysweep.core.filesystem import PathLike, resolve_path
from skysweep.dataset.queries import query
from skysweep.ingestion.api import ingest
from skysweep.labels.database import LabelBase
from skysweep.reports.page import report
from skysweep.searches.anomalies.api import find_anomalies
from skysweep.searches.classify.api import classify
from skysweep.searches.classify.pipeline_runs import PipelineRun
from skysweep.searches.features.api import compute_features
from skysweep.searches.flares.api import find_flares
from skysweep.searches.miner.api import mine
from skysweep.searches.streams.api import find_streams
from skysweep.searches.streams.recovery import find_matching_ranks
from skysweep.searches.transits.api import find_transits
from skysweep.simulation.cutouts.api import simulate_cutouts
from skysweep.simulation.lightcurves.api import simulate_lightcurves
from skysweep.simulation.lightcurves.variables import ODDITIES, VARIABLES
from skysweep.simulation.missions.api import simulate_transits
from skysweep.simulation.stars.api import describe_planted, plan_sky
from skysweep.simulation.stars.sky import Sky
from skysweep.store.reader import Store

log = logging.getLogger(__name__)

_MARKER = ".skysweep-demo"
# Each search of light curves, its survey, and the planted kinds that it should find.
_CURVE_SEARCHES: dict[str, tuple[Callable[..., Store], str, tuple[str, ...]]] = {
    "anomalies": (find_anomalies, "curves.zarr", (*VARIABLES, *ODDITIES)),
    "transients": (mine, "curves.zarr", ("transient",)),
    "flares": (find_flares, "curves.zarr", ("flare star",)),
    "transits": (find_transits, "tess.zarr", ("planet", "single transit")),
}
_OUTPUT_NAMES = ["files", "stars.zarr", "report.html", "curves.zarr", "features.zarr", "tess.zarr", "cutouts.zarr"]
_OUTPUT_NAMES += [name + suffix for name in ("streams", "classes", *_CURVE_SEARCHES) for suffix in (".zarr", ".html")]
_DETECTIONS, _DETECTIONS_LABELLED = 3000, 500


def demo(
    folder: PathLike = "skysweep-demo", *, workers: int | None = None, overwrite: bool = False
) -> tuple[pd.DataFrame, Path]:
    """Simulate stars, light curves and cutouts with known signals, run the searches on them, and write reports.

    Parameters
    ----------
    folder : path, default "skysweep-demo"
        The directory for the surveys, results and reports.
    workers : int, optional
        The number of Dask workers; by default as many as each step can use, and at most one per core.
    overwrite : bool, default False
        Whether to replace an earlier demo in `folder`.

    Returns
    -------
    comparison : pandas.DataFrame
        Each planted stream, followed by the candidates that match it.
    report : pathlib.Path
        The page that links the report of every search.

    Examples
    --------
    >>> comparison, report = demo("skysweep-demo")  # doctest: +SKIP
    """
    directory = resolve_path(folder)
    is_demo_directory = (directory / _MARKER).exists()
    if (directory / "report.html").exists() and is_demo_directory and not overwrite:
        raise SkysweepError(f"{directory} already holds a demo. Choose another directory, or pass --overwrite.")
    if conflicts := [name for name in _OUTPUT_NAMES if (directory / name).exists() and not is_demo_directory]:
        raise SkysweepError(
            f"{directory / conflicts[0]} already exists and is not the demo's. Choose another directory."
        )
    (directory / "files").mkdir(parents=True, exist_ok=True)
    (directory / _MARKER).touch()

    log.info("Simulating a sky")
    sky = plan_sky(ra=160.0, dec=35.0, radius=15.0, density=1100.0, streams=3, seed=0)
    files = []
    for index, tile in enumerate(sky.plan_tiles()):
        files.append(directory / "files" / f"stars-{index}.parquet")
        pd.concat(map(pd.DataFrame, tile.read_batches(Counter()))).to_parquet(files[-1], index=False)
    survey = ingest(files, directory / "stars.zarr", workers=workers, overwrite=True)
    result = find_streams(survey.path, directory / "streams.zarr", workers=workers, overwrite=True)
    _sweep_curves(directory, workers)
    _classify_cutouts(directory, workers)
    log.info("Writing the reports")
    return _compare_streams(sky, result), report(directory, overwrite=True)


def _sweep_curves(directory: Path, workers: int | None) -> None:
    log.info("Simulating light curves")
    simulate_transits(directory / "tess.zarr", stars=100, workers=workers, overwrite=True)
    simulate_lightcurves(
        directory / "curves.zarr",
        objects=6000,
        variables=0.003,
        oddities=0.005,
        artefacts=0.01,
        workers=workers,
        overwrite=True,
    )
    compute_features(directory / "curves.zarr", directory / "features.zarr", workers=workers, overwrite=True)
    for name, (search, survey, _) in _CURVE_SEARCHES.items():
        source = "features.zarr" if search is find_anomalies else survey
        search(directory / source, directory / f"{name}.zarr", workers=workers, overwrite=True)


def _classify_cutouts(directory: Path, workers: int | None) -> None:
    """Use the simulated classes of some detections as labels."""
    log.info("Simulating cutouts")
    cutouts = simulate_cutouts(directory / "cutouts.zarr", objects=_DETECTIONS, workers=workers, overwrite=True)
    detections = query(cutouts, columns=["candid"]).merge(query(cutouts, table="planted"))
    labels = detections.iloc[PipelineRun(cutouts, LabelBase(None)).rows[:_DETECTIONS_LABELLED]]
    label_path = directory / "files" / "classes.csv"
    labels[["candid", "kind"]].rename(columns={"kind": "class"}).to_csv(label_path, index=False)
    classify(cutouts, directory / "classes.zarr", labels=label_path, workers=workers, overwrite=True)


def summarize_curve_searches(directory: Path) -> pd.DataFrame:
    """For each light-curve search of a demo, count how many of its n planted objects are in its top n."""
    rows = []
    for name, (_, survey, kinds) in _CURVE_SEARCHES.items():
        planted = query(directory / survey, table="planted")
        expected_ids = planted["object_id"][planted["kind"].isin(kinds)]
        recovered_count = expected_ids.isin(query(directory / f"{name}.zarr", top=len(expected_ids))["object_id"]).sum()
        rows.append(
            {
                "search": name,
                "planted": len(expected_ids),
                "among_the_best": recovered_count,
                "report": directory / f"{name}.html",
            }
        )
    return pd.DataFrame(rows)


def _compare_streams(sky: Sky, result: Store) -> pd.DataFrame:
    shared = ["ra", "dec", "pmra", "pmdec", "length", "width", "members"]
    planted = describe_planted(sky.streams)
    planted["members"] = planted["stars_per_degree"] * planted["length"]
    candidates = query(result).set_index("rank")
    rows = []
    for (_, truth), stream in zip(planted.iterrows(), sky.streams, strict=True):
        rows.append({"stream": f"planted {truth['stream']}", **truth[shared]})
        ranks = find_matching_ranks(result, stream)
        rows += [{"stream": f"found, rank {rank}", **candidates.loc[rank, shared]} for rank in ranks] or [
            {"stream": "missed"}
        ]
        candidates = candidates.drop(index=ranks)
    rows += [{"stream": f"not planted, rank {rank}", **row[shared]} for rank, row in candidates.iterrows()]
    return pd.DataFrame(rows)
