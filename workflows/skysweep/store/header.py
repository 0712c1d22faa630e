"""The header of a store, which is part of its root zarr.json."""

import json
from functools import lru_cache
from pathlib import Path
from typing import Any

from skysweep.core.errors import SkysweepError
from skysweep.core.filesystem import get_file_version, read_bytes
from skysweep.store.checksums import build_damage_error, compute_checksum, require_checksum
from skysweep.store.schema import FORMAT_VERSION, METADATA_FILE

Header = dict[str, Any]

# Present from the commit of an overwrite until the new tables are at their final paths.
PENDING_KEY = "pending_publication"
# In object storage a reader trusts a header for this long, and a writer keeps the replaced tables for as long.
HEADER_VALIDITY_SECONDS = 1.0
_HEADER_ATTRIBUTE, _CHECKSUM_ATTRIBUTE = "skysweep", "skysweep_crc32c"


def build_root_attributes(header: Header) -> dict[str, Any]:
    """Return the root group's attributes: `header` in JSON's own types, and its checksum."""
    header = json.loads(json.dumps(header, default=_convert_to_json_type))
    return {_HEADER_ATTRIBUTE: header, _CHECKSUM_ATTRIBUTE: compute_checksum(json.dumps(header).encode())}


def _convert_to_json_type(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    raise SkysweepError(f"Cannot record {value!r} in a store's header: expected a number, text, a list or a dict.")


def read_header(path: Path) -> Header | None:
    """Return the header without validating it, or None if there is no finished store at `path`."""
    try:
        return json.loads(read_bytes(path / METADATA_FILE))["attributes"][_HEADER_ATTRIBUTE]
    except (FileNotFoundError, NotADirectoryError, KeyError, TypeError, ValueError):
        return None


def read_validated_header(path: Path) -> Header | None:
    """Like `read_header`, but raise SkysweepError if the header is damaged or of a newer format."""
    try:
        content = read_bytes(path / METADATA_FILE)
    except (FileNotFoundError, NotADirectoryError):
        return None
    try:
        attributes = json.loads(content).get("attributes", {})
        if not attributes.keys() & {_HEADER_ATTRIBUTE, _CHECKSUM_ATTRIBUTE}:
            return None
        header = attributes[_HEADER_ATTRIBUTE]
        if header["format_version"] > FORMAT_VERSION:
            raise SkysweepError(
                f"{path} has store format {header['format_version']}, and this skysweep reads up to "
                f"{FORMAT_VERSION}. Upgrade skysweep."
            )
        if header["format_version"] > 1 or _CHECKSUM_ATTRIBUTE in attributes:
            _validate_checksum(content, header, attributes[_CHECKSUM_ATTRIBUTE])
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise build_damage_error(path / METADATA_FILE, error) from error
    return header


def _validate_checksum(content: bytes, header: Header, expected: int) -> None:
    start_marker, end_marker = f'"{_HEADER_ATTRIBUTE}": '.encode(), f', "{_CHECKSUM_ATTRIBUTE}"'.encode()
    start = content.find(start_marker) + len(start_marker)
    # Serializing a header that lists thousands of inputs takes as long as a cone query, so try the file's bytes first.
    if compute_checksum(memoryview(content)[start : content.rfind(end_marker)]) != expected:
        # Zarr reformats the file when a user adds a group or an attribute.
        require_checksum(compute_checksum(json.dumps(header).encode()), expected)


def has_store_id(path: Path, store_id: str) -> bool:
    """Return whether the store now at `path` has this id. While it is unchanged, this costs one stat call."""
    try:
        cached_id = _read_cached_store_id(path, get_file_version(path / METADATA_FILE))
    except (FileNotFoundError, NotADirectoryError):
        return False
    # File times can be coarse, so a mismatch is confirmed from the file.
    return cached_id == store_id or read_store_id(path) == store_id


def read_store_id(path: Path) -> str | None:
    return (read_header(path) or {}).get("id")


@lru_cache(maxsize=256)
def _read_cached_store_id(path: Path, file_stamp: tuple[int, str]) -> str | None:
    return read_store_id(path)
