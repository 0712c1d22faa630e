"""ZTF's and Rubin's alert packets: Avro files, alone or in tarballs."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import islice
from pathlib import Path

import numpy as np

from skysweep.core.errors import SkysweepError
from skysweep.core.filesystem import read_ranges
from skysweep.core.spherical_geometry import wrap_ra
from skysweep.ingestion.cutouts.alert_archives import GZIP_MAGIC, SchemaResolver, open_avro_files
from skysweep.ingestion.cutouts.batch import (
    BATCH_DETECTIONS,
    MISSING,
    CutoutBatch,
    get_band_name,
    get_night_names,
    is_positive,
)
from skysweep.ingestion.cutouts.centring import DetectionStamps, centre_stamps
from skysweep.io import column_aliases
from skysweep.io.readers import get_table_suffix
from skysweep.io.readers.avro import AvroProgram, AvroRecord, LostRecordsError, parse_schema_id
from skysweep.io.readers.avro_schemas import MissingSchemaError, is_schema_candidate
from skysweep.io.readers.stamps import Stamp, read_stamp
from skysweep.store.schema import Column, Schema

# A path with its size and version, so that a changed file misses its checkpoint.
StampedFile = tuple[Path, int, str]

_BYTES_PER_TASK, _MAX_TASKS_PER_TARBALL = 2**25, 2
_MAX_REPORTED_ERRORS = 3


@dataclass(frozen=True)
class AlertFormat:
    """The field paths of a survey's packets. Of several alternatives, the first in the schema is used."""

    name: str
    source: str  # the record of measurements
    candid: tuple[str, ...]
    object_id: tuple[str, ...]
    time: tuple[str, ...]
    days_from_mjd: float
    band: tuple[str, ...]
    detector: tuple[str, ...]
    dec: tuple[str, ...]
    detector_position: tuple[str, str]  # on the detector, y first
    stamp_suffix: str
    measurements: str

    @cached_property
    def names(self) -> list[str]:
        return self.measurements.split()


ALERT_FORMATS = (
    AlertFormat(
        name="ZTF",
        source="candidate",
        candid=("candid",),
        object_id=("objectId",),
        time=("jd",),
        days_from_mjd=2_400_000.5,
        band=("fid",),
        detector=("rcid",),
        dec=("dec",),
        detector_position=("candidate.ypos", "candidate.xpos"),
        stamp_suffix=".stampData",
        measurements=column_aliases.ZTF_MEASUREMENTS,
    ),
    AlertFormat(
        name="Rubin",
        source="diaSource",
        candid=("diaSourceId",),
        object_id=("diaObjectId",),
        time=("midpointMjdTai", "midPointTai"),
        days_from_mjd=0.0,
        band=("band", "filterName"),
        detector=("detector",),
        dec=("dec", "decl"),
        detector_position=("diaSource.y", "diaSource.x"),
        stamp_suffix="",
        measurements=column_aliases.RUBIN_MEASUREMENTS,
    ),
)
MEASUREMENTS: Schema = tuple(
    Column(name, "float32", "", f"The {survey.name} packet's own {name}")
    for survey in ALERT_FORMATS
    for name in survey.names
)


class _AlertFields:
    """A survey's paths and slots in one schema."""

    def __init__(self, program: AvroProgram) -> None:
        matches = [survey for survey in ALERT_FORMATS if f"{survey.source}.ra" in program.slots]
        if not matches:
            raise SkysweepError("it is not a ZTF or Rubin alert packet.")
        self.survey = survey = matches[0]

        def find_path(names: tuple[str, ...]) -> str:
            options = [value for name in names for value in (f"{survey.source}.{name}", name)]
            return next((value for value in options if value in program.slots), "")

        self.candid = find_path(survey.candid)
        self.texts = [find_path(survey.object_id), find_path(survey.band), find_path(survey.detector)]
        self.stamps = [f"cutout{plane}{survey.stamp_suffix}" for plane in ("Science", "Template", "Difference")]
        numbers = [("ra",), survey.dec, survey.time, *((name,) for name in survey.names)]
        self.slots = np.array([program.slots.get(find_path(names), -1) for names in numbers])


_get_fields = lru_cache(maxsize=64)(_AlertFields)


@dataclass(frozen=True)
class _Alert:
    survey: AlertFormat
    candid: int
    texts: list[str]
    numbers: np.ndarray
    stamps: list[Stamp | None]
    position: tuple[float, float]

    @classmethod
    def from_record(cls, record: AvroRecord) -> "_Alert":
        fields = _get_fields(record.program)
        candid, numbers, survey = record.get_exact(fields.candid), record.numbers[fields.slots], fields.survey
        contents = [record.get_exact(path) for path in fields.stamps]
        stamps = [read_stamp(content) if content and isinstance(content, memoryview) else None for content in contents]
        if not isinstance(candid, int) or not any(stamps):
            raise SkysweepError("a packet has no cutouts." if isinstance(candid, int) else "a packet has no id.")
        if "isdiffpos" in survey.names:
            numbers[3 + survey.names.index("isdiffpos")] = is_positive(record.get_text("candidate.isdiffpos"))
        numbers[2] -= survey.days_from_mjd
        position = record[survey.detector_position[0]], record[survey.detector_position[1]]
        return cls(survey, candid, list(map(record.get_text, fields.texts)), numbers, stamps, position)


@dataclass(frozen=True)
class AlertFiles:
    """The packets of `files`. Of a tarball, only the members whose index modulo `parts` is `part`."""

    files: tuple[StampedFile, ...]
    schema_files: tuple[StampedFile, ...]
    part: int = 0
    parts: int = 1

    def __str__(self) -> str:
        return str(self.files[0][0])

    @property
    def bytes_to_read(self) -> int:
        return sum(size for _, size, _ in self.files)

    def read_batches(self, skip_counts: Counter[str]) -> Iterator[CutoutBatch]:
        alerts = self._read_alerts(skip_counts)
        while alert_batch := list(islice(alerts, BATCH_DETECTIONS)):
            yield _build_batch(alert_batch)

    def _read_alerts(self, skip_counts: Counter[str]) -> Iterator[_Alert]:
        """Yield the valid alerts, and count the invalid packets instead of raising."""
        error_count = 0

        def count_error(name: str, error: SkysweepError) -> None:
            nonlocal error_count
            if (error_count := error_count + 1) <= _MAX_REPORTED_ERRORS:
                reason = f"{name}: {error}"
            elif isinstance(error, MissingSchemaError):
                reason = f"other packets of the missing schema id {error.schema_id}"
            else:
                reason = "other unreadable packets"
            skip_counts[reason] += error.record_count if isinstance(error, LostRecordsError) else 1

        schemas = SchemaResolver([path for path, _, _ in self.schema_files])
        for path, _, _ in self.files:
            for avro_file in open_avro_files(path, schemas, skip_counts, self.part, self.parts):
                try:
                    for record in avro_file.read_records():
                        try:
                            yield _Alert.from_record(record)
                        except SkysweepError as error:
                            count_error(avro_file.name, error)
                except SkysweepError as error:
                    count_error(avro_file.name, error)


def _build_batch(alerts: list[_Alert]) -> CutoutBatch:
    centred = centre_stamps([DetectionStamps(alert.stamps, alert.position, alert.numbers[:2]) for alert in alerts])
    ra, dec, time = np.array([alert.numbers[:3] for alert in alerts]).T
    object_id, band, detector = zip(*(alert.texts for alert in alerts), strict=True)
    has_position = np.isfinite(ra) & (np.abs(dec) <= 90)
    columns = {
        "candid": np.array([alert.candid for alert in alerts]),
        # Rubin gives a moving object's detections the object 0.
        "object_id": np.array(["" if value == "0" else value for value in object_id], "T"),
        "ra": np.where(has_position, wrap_ra(ra), np.nan),
        "dec": np.where(has_position, dec, np.nan),
        "time": time,
        "night": get_night_names(time, np.array([alert.survey.name == "Rubin" for alert in alerts])),
        "band": np.array(list(map(get_band_name, band)), "T"),
        "detector": np.array(detector, "T"),
    }
    for survey in ALERT_FORMATS:
        if rows := [row for row, alert in enumerate(alerts) if alert.survey is survey]:
            values = np.full((len(survey.names), len(alerts)), np.nan)
            values[:, rows] = np.array([alerts[row].numbers[3:] for row in rows]).T
            values[(values == MISSING) | ~(np.abs(values) < 1e38)] = np.nan
            columns |= dict(zip(survey.names, values, strict=True))
    return CutoutBatch(columns | centred.columns, centred.images)


def validate_packet(path: Path, schema_paths: list[Path]) -> None:
    """Raise SkysweepError if a loose packet is not Avro, or if its schema is missing."""
    if path.suffix.lower() == ".avro" and not (start := read_ranges(path, [(0, 5)])[0]).startswith(GZIP_MAGIC):
        try:
            if (schema_id := parse_schema_id(start)) is not None:
                SchemaResolver(schema_paths).get_program(path, None, schema_id)
        except SkysweepError as error:
            raise SkysweepError(f"{path}: {error}") from None


def plan_alert_sources(files: list[StampedFile]) -> list[AlertFiles]:
    """Group small files into tasks. A large tarball, which is read sequentially, is divided among a few."""
    schema_files = tuple(file for file in files if is_schema_candidate(file[0].name))
    files = [file for file in files if not is_schema_candidate(file[0].name)]
    sources, pending, size = [], [], 0
    for number, file in enumerate(files, start=1):
        if file[1] >= _BYTES_PER_TASK:
            max_parts = 1 if get_table_suffix(file[0]) == ".avro" else _MAX_TASKS_PER_TARBALL
            parts = min(max_parts, 1 + file[1] // (4 * _BYTES_PER_TASK))
            sources += [AlertFiles((file,), schema_files, part, parts) for part in range(parts)]
        else:
            pending.append(file)
            size += file[1]
        if pending and (size >= _BYTES_PER_TASK or number == len(files)):
            sources.append(AlertFiles(tuple(pending), schema_files))
            pending, size = [], 0
    return sources
