"""HATS catalogues and collections, as their properties files describe them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from skysweep.core.errors import SkysweepError
from skysweep.core.filesystem import is_http, is_remote, is_url, read_if_exists, resolve_path
from skysweep.io.readers.java_properties import parse_properties

PROPERTIES_FILE_NAMES = ("hats.properties", "properties", "collection.properties")
# The values of dataproduct_type whose rows are not a survey's objects.
_AUXILIARY_TYPES = {
    "association": "pairs the ids of two other catalogues",
    "margin": "repeats the rows near another catalogue's partition boundaries",
    "index": "maps another catalogue's values to partitions",
    "map": "holds one value for each HEALPix pixel",
}
_PARTITION_PATH = re.compile(r"Norder=(\d+)/Dir=\d+/Npix=(\d+)")
_LEAF_PATH = re.compile(r"(.*)/dataset/Norder=\d+/Dir=\d+/Npix=\d")

Partition = tuple[int, int]  # HEALPix order and pixel
PositionColumns = dict[str, str]  # column names by role, "ra" or "dec"


@dataclass(frozen=True)
class HatsCatalogue:
    path: Path
    properties: dict[str, str]

    @property
    def auxiliary_type(self) -> str:
        """The dataproduct_type of a catalogue that cannot be ingested, and otherwise ""."""
        product_type = self.properties.get("dataproduct_type", "").lower()
        return product_type if product_type in _AUXILIARY_TYPES else ""

    @property
    def position_columns(self) -> PositionColumns:
        return {role: name for role in ("ra", "dec") if (name := self.properties.get(f"hats_col_{role}"))}

    def require_primary(self) -> None:
        if product_type := self.auxiliary_type:
            primary_url = self.properties.get("hats_primary_table_url")
            raise SkysweepError(
                f"{self.path} is a HATS {product_type} catalogue, which {_AUXILIARY_TYPES[product_type]}. "
                f"Name an object or source catalogue{f', such as {primary_url}' if primary_url else ''}."
            )


def open_catalogue(directory: Path) -> HatsCatalogue | None:
    """Return the catalogue in `directory`, the primary table if it is a collection, or None if it is neither."""
    if catalogue := _open_table(directory):
        return catalogue
    if (properties := _read_properties(directory / "collection.properties")) is None:
        return None
    if not (primary_url := properties.get("hats_primary_table_url", "").rstrip("/")):
        raise SkysweepError(f"{directory / 'collection.properties'} has no hats_primary_table_url.")
    # A copy of a collection may still name the absolute location of its original.
    is_absolute = is_url(primary_url) or primary_url.startswith("/")
    catalogue = _open_table(directory / (primary_url.rpartition("/")[2] if is_absolute else primary_url))
    is_remote_url = is_url(primary_url) and not primary_url.startswith("file:")
    if not catalogue and is_absolute and (is_remote_url or not is_remote(directory)):
        catalogue = _open_table(resolve_path(primary_url))
    if not catalogue:
        raise SkysweepError(
            f"The HATS collection {directory} has hats_primary_table_url={primary_url}, where no catalogue was found."
        )
    return catalogue


def _open_table(directory: Path) -> HatsCatalogue | None:
    if (properties := _read_properties(path := directory / "hats.properties")) is None:
        if (properties := _read_properties(path := directory / "properties")) is None:
            return None
        # Other formats, such as HiPS, also have a file of this name.
        has_hats_keys = any(key.startswith("hats_") for key in properties)
        if not has_hats_keys and (is_http(directory) or not (directory / "dataset").is_dir()):
            return None
    if not properties:
        raise SkysweepError(f"{path} has no entries, so the catalogue's type and position columns are unknown.")
    return HatsCatalogue(directory, properties)


def _read_properties(path: Path) -> dict[str, str] | None:
    if (content := read_if_exists(path)) is None:
        return None
    try:
        return {key.lower(): value.strip() for key, value in parse_properties(content).items()}
    except SkysweepError as error:
        raise SkysweepError(f"{path}: {error}") from None


def parse_partition(leaf: Path | str) -> Partition | None:
    """Return the partition that a file of a HATS catalogue belongs to, or None for any other file."""
    matches = _PARTITION_PATH.findall(str(leaf))
    return (int(matches[-1][0]), int(matches[-1][1])) if matches else None


def get_catalogue_location(leaf: Path) -> str:
    """Return the path or URL of the catalogue that contains `leaf`, or "" for any other file."""
    return match[1] if (match := _LEAF_PATH.match(str(leaf))) else ""


def read_position_columns(paths: Iterable[Path]) -> dict[str, PositionColumns]:
    """Return hats_col_ra and hats_col_dec of the catalogues that contain `paths`, by catalogue location."""
    leaves = {location: path for path in paths if (location := get_catalogue_location(path))}
    catalogues = {
        location: _open_table(leaf.parents[str(leaf).removeprefix(location).count("/") - 1])
        for location, leaf in leaves.items()
    }
    return {location: catalogue.position_columns for location, catalogue in catalogues.items() if catalogue}
