"""Selected fields of the records in Avro container files and Confluent-framed messages."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import IO, Any

import fastavro
import numpy as np
from fastavro.read import HEADER_SCHEMA, MAGIC

from skysweep.core.errors import SkysweepError
from skysweep.io.readers.avro_blocks import read_blocks
from skysweep_kernels.formats import avro

_HEADER = fastavro.parse_schema(HEADER_SCHEMA)
_MAX_STEPS = 100_000
# The magic byte 0 and a big-endian schema id.
_FRAME_HEADER_BYTES = 5
_PRIMITIVES = {
    **dict.fromkeys(("int", "long", "enum"), (avro.INTEGER, 0)),
    **dict.fromkeys(("string", "bytes"), (avro.BYTES, 0)),
    "float": (avro.FLOAT, 4),
    "double": (avro.DOUBLE, 8),
    "boolean": (avro.BOOLEAN, 1),
}


class AvroProgram:
    """A schema as the kernel's steps. Each field outside the arrays has a slot, by its path such as candidate.ra."""

    def __init__(self, *definitions: bytes | str) -> None:
        """The last of the JSON `definitions` is the record's, and those before it are of the types that it names."""
        self.slots: dict[str, int] = {}
        self.texts: set[str] = set()
        self._types_by_name: dict[str, Any] = {}
        self._steps: list[list[int]] = []
        schemas = [fastavro.parse_schema(json.loads(definition), self._types_by_name) for definition in definitions]
        self._add_type(schemas[-1], "", 0)
        self.steps = np.array(self._steps, np.int64).reshape(-1, 3)

    def _add_step(self, operation: int, argument: int = 0, path: str | None = None) -> list[int]:
        self._steps.append([operation, argument, -1 if path is None else self.slots.setdefault(path, len(self.slots))])
        return self._steps[-1]

    def _add_type(self, schema: Any, path: str | None, depth: int) -> None:
        if depth > avro.MAX_DEPTH or len(self._steps) > _MAX_STEPS:
            raise SkysweepError(f"its schema exceeds the limit of {avro.MAX_DEPTH} levels or {_MAX_STEPS:,} fields.")
        kind = "union" if isinstance(schema, list) else schema if isinstance(schema, str) else schema["type"]
        if kind == "union":
            self._add_step(avro.UNION, len(schema))
            jumps, ends = [self._add_step(avro.JUMP) for _ in schema], []
            for jump, branch in zip(jumps, schema, strict=True):
                jump[1] = len(self._steps)
                self._add_type(branch, path, depth + 1)
                ends.append(self._add_step(avro.JUMP))
            for end in ends:
                end[1] = len(self._steps)
        elif kind in ("array", "map"):
            start, first = self._add_step(avro.ARRAY), len(self._steps)
            for part in [schema["items"]] if kind == "array" else ["string", schema["values"]]:
                self._add_type(part, None, depth + 1)
            self._add_step(avro.NEXT, first)
            start[1] = len(self._steps)
        elif kind == "record":
            for field in schema["fields"]:
                field_path = path if path is None else f"{path}.{field['name']}".lstrip(".")
                self._add_type(field["type"], field_path, depth + 1)
        elif kind == "fixed":
            self._add_step(avro.FIXED, schema["size"])
        elif kind in _PRIMITIVES:
            self._add_step(*_PRIMITIVES[kind], path)
            self.texts |= {path} if path and kind in ("string", "bytes") else set()
        elif kind != "null":
            self._add_type(self._types_by_name[kind], path, depth + 1)


_compile_program = lru_cache(maxsize=64)(AvroProgram)


@dataclass(frozen=True)
class AvroRecord:
    program: AvroProgram
    data: memoryview
    numbers: np.ndarray  # by slot; NaN for null
    integers: np.ndarray

    def __getitem__(self, path: str) -> float:
        """Return the number at `path`, or NaN if it is null or not in the schema."""
        return self.numbers[self.program.slots.get(path, -1)]

    def get_exact(self, path: str) -> int | memoryview | None:
        """Return the integer or the bytes at `path`, or None if it is null."""
        if np.isnan(number := self[path]):
            return None
        integer = int(self.integers[self.program.slots[path]])
        return self.data[integer : integer + int(number)] if path in self.program.texts else integer

    def get_text(self, path: str) -> str:
        value = self.get_exact(path)
        return str(value, "utf-8", "replace") if isinstance(value, memoryview) else "" if value is None else str(value)


class LostRecordsError(SkysweepError):
    """At least `record_count` records of a file could not be decoded."""

    def __init__(self, message: str = "it is truncated or damaged.", record_count: int = 1) -> None:
        super().__init__(message)
        self.record_count = record_count


def parse_schema_id(start: bytes) -> int | None:
    """Return the schema id of a Confluent-framed message from its first five bytes, or None for a container file."""
    if not start:
        raise SkysweepError("it is empty.")
    if start.startswith(MAGIC):
        return None
    if start[0] != 0 or len(start) < _FRAME_HEADER_BYTES:
        raise SkysweepError("it has no Avro header and no Confluent schema id, so its schema is unknown.")
    return int.from_bytes(start[1:_FRAME_HEADER_BYTES])


def read_records(file: IO[bytes], get_program: Callable[[int], AvroProgram] | None = None) -> Iterator[AvroRecord]:
    """Yield the intact records, then raise LostRecordsError if there were others.

    `get_program` resolves the schema ids of Confluent-framed messages. Without it, `file` must be a container.
    """
    is_framed = parse_schema_id(file.read(_FRAME_HEADER_BYTES)) is not None
    file.seek(0)
    return _read_messages(file.read(), get_program) if is_framed and get_program else _read_container(file)


def _decode_record(program: AvroProgram, data: bytes, offset: int) -> tuple[AvroRecord, int]:
    """Return the record at `offset`, and the offset after it, which is negative if the record is damaged."""
    # The last slot stays NaN, for the fields that a schema lacks.
    numbers, integers = np.full(len(program.slots) + 1, np.nan), np.zeros(len(program.slots), np.int64)
    offset = avro.walk_record(program.steps, np.frombuffer(data, np.uint8), offset, numbers, integers)
    return AvroRecord(program, memoryview(data), numbers, integers), offset


def _read_container(file: IO[bytes]) -> Iterator[AvroRecord]:
    try:
        header: Any = fastavro.schemaless_reader(file, _HEADER)
        program = _compile_program(header["meta"]["avro.schema"])
        codec = header["meta"].get("avro.codec", b"null").decode()
    except (SkysweepError, OSError):
        raise
    except Exception as error:
        # Corrupt input raises anything from KeyError to MemoryError.
        raise LostRecordsError from error
    lost_count = 0
    for remaining_count, data in read_blocks(file, codec, header["sync"]):
        offset = 0
        while data and remaining_count:
            record, offset = _decode_record(program, data, offset)
            # The last record must end with its block, or else the count or a length is wrong.
            if offset < 0 or (remaining_count == 1 and offset != len(data)):
                break
            remaining_count -= 1
            yield record
        lost_count += remaining_count or bool(data and not offset)
    if lost_count:
        raise LostRecordsError(record_count=lost_count)


def _read_messages(data: bytes, get_program: Callable[[int], AvroProgram]) -> Iterator[AvroRecord]:
    """Kafka's console consumers write several messages to a file, each followed by a newline."""
    offset = 0
    while offset < len(data):
        schema_id = int.from_bytes(data[offset + 1 : offset + _FRAME_HEADER_BYTES])
        frame_header = data[offset : offset + _FRAME_HEADER_BYTES]
        record, end = _decode_record(get_program(schema_id), data, offset + _FRAME_HEADER_BYTES)
        end += end >= 0 and data.startswith(b"\n", end)
        # A message has no length, so only its end shows whether the schema is the right one.
        if end < 0 or data[end : end + 1] not in (b"", b"\0"):
            raise LostRecordsError(
                f"it is truncated or damaged, or does not match the schema with id {schema_id}.",
                1 + data.count(b"\n" + frame_header, offset),
            )
        offset = end
        yield record
