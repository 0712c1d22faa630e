"""The data blocks of an Avro container file, and their codecs."""

import bz2
import lzma
from collections.abc import Callable, Iterator
from typing import IO, Any

import cramjam
import fastavro
from isal import isal_zlib

from skysweep.core.errors import SkysweepError

_MAX_BLOCK_BYTES = 2**31
_SCAN_BYTES = 2**20


def _decompress_snappy(block: bytes) -> bytes:
    data = bytes(cramjam.snappy.decompress_raw(block[:-4]))
    if isal_zlib.crc32(data) != int.from_bytes(block[-4:]):
        raise ValueError("CRC-32 mismatch")
    return data


# Every codec of the specification, and fastavro's lz4. fastavro needs further packages for zstandard and lz4,
# and does not verify snappy's checksum.
_DECOMPRESSORS: dict[str, Callable[[bytes], bytes]] = {
    "null": bytes,
    "deflate": lambda block: isal_zlib.decompress(block, -15),
    "bzip2": bz2.decompress,
    "snappy": _decompress_snappy,
    "xz": lzma.decompress,
    "zstandard": lambda block: bytes(cramjam.zstd.decompress(block)),
    "lz4": lambda block: bytes(cramjam.lz4.decompress_block(block)),
}


def read_blocks(file: IO[bytes], codec: str, sync_marker: bytes) -> Iterator[tuple[int, bytes | None]]:
    """Yield each block's record count and decompressed data, from the end of the header on.

    A damaged block has the data None, and the count 1 if its own is implausible. Reading resumes at the next marker.
    """
    if codec not in _DECOMPRESSORS:
        raise SkysweepError(f"its Avro codec is {codec[:30]!r}, expected one of {', '.join(_DECOMPRESSORS)}.")
    while file.read(1):
        block_start = file.seek(-1, 1)
        record_count, byte_count = _read_long(file), _read_long(file)
        block = file.read(byte_count) if 0 <= byte_count <= _MAX_BLOCK_BYTES else b""
        data = None
        if file.read(len(sync_marker)) == sync_marker:
            data = _decompress_block(block, codec)
        else:
            _seek_past_marker(file, block_start, sync_marker)
        if data is not None and 0 <= record_count <= len(data):
            yield record_count, data
        else:
            yield record_count if 0 < record_count <= byte_count else 1, None


def _read_long(file: IO[bytes]) -> Any:
    """Return -1 at the end of the file."""
    try:
        return fastavro.schemaless_reader(file, "long")
    except (EOFError, IndexError):
        return -1


def _decompress_block(block: bytes, codec: str) -> bytes | None:
    try:
        return _DECOMPRESSORS[codec](block)
    except Exception:  # each library has its own error types
        return None


def _seek_past_marker(file: IO[bytes], offset: int, sync_marker: bytes) -> None:
    """Seek past the first `sync_marker` from `offset` on, or to the end of the file."""
    file.seek(offset)
    while len(chunk := file.read(_SCAN_BYTES)) >= len(sync_marker):
        if (index := chunk.find(sync_marker)) >= 0:
            file.seek(offset + index + len(sync_marker))
            return
        offset = file.seek(offset + len(chunk) - len(sync_marker) + 1)
