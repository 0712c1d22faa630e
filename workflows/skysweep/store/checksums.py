"""CRC-32C checksums of chunks, metadata and attachments."""

from collections.abc import Iterator
from pathlib import Path

from numcodecs.checksum32 import CRC32C

from skysweep.core.errors import SkysweepError
from skysweep.core.filesystem import open_binary, walk_tree

CHECKSUM_BYTES = 4
_READ_BLOCK_BYTES = 2**20


def build_damage_error(path: Path, cause: object) -> SkysweepError:
    return SkysweepError(f"{path} is missing or damaged ({cause}). Copy or make the store again.")


def compute_checksum(content: bytes | memoryview, initial_value: int = 0) -> int:
    return CRC32C.checksum(content, initial_value)


def append_checksum(content: bytes) -> bytes:
    """Encode `content` as Zarr's crc32c codec does."""
    return content + compute_checksum(content).to_bytes(CHECKSUM_BYTES, "little")


def strip_checksum(encoded: bytes | memoryview) -> memoryview:
    """Decode Zarr's crc32c codec without a copy. Raise ValueError if the checksum does not match."""
    content = memoryview(encoded)[:-CHECKSUM_BYTES]
    # Four zero bytes would pass as the checksum of no content.
    if not content:
        raise ValueError(f"expected more than {CHECKSUM_BYTES} bytes, got {len(encoded)}")
    require_checksum(compute_checksum(content), int.from_bytes(encoded[-CHECKSUM_BYTES:], "little"))
    return content


def require_checksum(actual: int, expected: int) -> None:
    if actual != expected:
        raise ValueError(f"its crc32c checksum is {actual:08x}, expected {expected:08x}")


def compute_file_checksum(path: Path) -> int:
    checksum = 0
    with open_binary(path) as file:
        while block := file.read(_READ_BLOCK_BYTES):
            checksum = compute_checksum(block, checksum)
    return checksum


def list_attachment_files(attachment: Path) -> Iterator[tuple[str, Path]]:
    """Yield each file of an attachment, after its name relative to the store's root."""
    if attachment.is_file():
        yield attachment.name, attachment
    elif attachment.exists():
        for directory, _, names in walk_tree(attachment):
            prefix = "/".join(directory.parts[len(attachment.parts) - 1 :])
            yield from ((f"{prefix}/{name}", directory / name) for name in sorted(names))
