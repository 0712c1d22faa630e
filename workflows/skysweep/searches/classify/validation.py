"""Opening and validating the inputs of `classify`, without training or writing."""

from datetime import datetime, timedelta

from skysweep.core.errors import SkysweepError
from skysweep.core.filesystem import PathLike
from skysweep.labels.database import resolve_base_path
from skysweep.labels.importer import open_labels
from skysweep.labels.object_index import DetectionIndex, require_cutouts
from skysweep.labels.snapshot import read_class_events
from skysweep.searches.classify.pipeline_runs import PipelineRun
from skysweep.searches.classify.settings import ClassifySettings
from skysweep.searches.classify.spec import CLASSIFY
from skysweep.store.reader import Store, Stores, open_stores


def open_cutout_stores(stores: Stores) -> list[Store]:
    return open_stores(map(require_cutouts, open_stores(stores)))


def open_labelled_runs(
    stores: list[Store], labels: PathLike | None, labelled: Stores, read_only: bool = False
) -> list[PipelineRun]:
    """Return a run for each of `stores` and then of `labelled`. At least one must have class labels."""
    if not (stores := open_cutout_stores([*stores, *open_stores(labelled)])):
        raise SkysweepError("Name a store of cutouts.")
    base = open_labels(labels, DetectionIndex(stores[0]), read_only=read_only)
    runs = [PipelineRun(store, base) for store in stores]
    if not any(run.label_index.get_classes() for run in runs):
        raise SkysweepError(
            "No detection of these has a class. Label some with `skysweep review`, or name their store with --labelled."
        )
    return runs


def require_real_and_bogus(runs: list[PipelineRun]) -> None:
    flags = {
        key: run.label_index.classes.terms[key].real for run in runs for key in run.label_index.get_classes().values()
    }
    if len(flags) < 2 or not any(flags.values()):
        raise SkysweepError("A real/bogus score needs labels in a class that is marked real, and in another.")


def validate_inputs(settings: ClassifySettings, survey: Store | None) -> None:
    if survey is None:
        open_cutout_stores(settings.labelled)
    else:
        require_real_and_bogus(open_labelled_runs([survey], settings.labels, settings.labelled, read_only=True))


def is_result_current(settings: ClassifySettings, survey: Store, result: Store) -> bool:
    """Return whether the header of `result` shows this `survey` and these `settings`, and no label is newer."""
    header = result.header
    if result.kind != CLASSIFY.result_kind or header["inputs"][0]["id"] != survey.header["id"]:
        return False
    runs = open_labelled_runs([survey], settings.labels, settings.labelled, read_only=True)
    expected = {"labelled": [str(run.store.path) for run in runs], "top": settings.top, "seed": settings.seed}
    # `created` is truncated to the second, as are the times that it is compared with.
    start_time = datetime.fromisoformat(header["created"]) - timedelta(seconds=header["timing"]["seconds"] - 1)
    change_times = [event.time for event in read_class_events(resolve_base_path(settings.labels))]
    change_times += [run.store.header["created"] for run in runs[1:]]
    return (
        expected.items() <= header["settings"].items()
        and header["summary"]["labels"] == sum(len(run.label_index.get_classes()) for run in runs)
        and all(datetime.fromisoformat(time) <= start_time for time in change_times)
    )
