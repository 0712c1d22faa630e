"""The Avro files in an alert input, which is one such file or a tarball of them. Either may be gzipped."""

import io
import tarfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from posixpath import basename, normpath
from typing import IO, NamedTuple

from isal import igzip, isal_zlib

from skysweep.core.errors import SkysweepError
from skysweep.core.filesystem import open_binary
from skysweep.ingestion.cutouts.alert_schema_files import read_schema_files
from skysweep.io.readers import get_table_suffix
from skysweep.io.readers.avro import AvroProgram, AvroRecord, LostRecordsError, read_records
from skysweep.io.readers.avro_schemas import (
    MAX_SCHEMA_BYTES,
    SCHEMA_PACKAGE_EXTRAS,
    SchemaDocument,
    SchemaIndex,
    is_schema_candidate,
    parse_schema_file,
)

MAX_MEMBER_BYTES = 2**30
GZIP_MAGIC = b"\x1f\x8b"
_GZIP_ERRORS = (EOFError, isal_zlib.IsalError, igzip.BadGzipFile)


class SchemaResolver:
    """Reads schema files only when a Confluent-framed packet needs them, since container files have their own."""

    def __init__(self, schema_paths: list[Path]) -> None:
        self._schema_paths = schema_paths
        self._indexes: dict[Path | None, SchemaIndex] = {}  # by tarball, or None for loose packets

    def get_program(self, path: Path, member_name: str | None, schema_id: int) -> AvroProgram:
        """Return the schema of the file `path`, or of its member if `path` is a tarball."""
        if None not in self._indexes:
            self._indexes[None] = SchemaIndex(read_schema_files(self._schema_paths))
        if member_name is None:
            return self._indexes[None].get_program(str(path), schema_id)
        if path not in self._indexes:
            # A separate pass, since a schema may come after its packets.
            with _open_tarball(path) as archive:
                documents = [
                    document for member in _list_members(archive) for document in _read_schemas(path, archive, member)
                ]
            self._indexes[path] = SchemaIndex([*documents, *self._indexes[None].documents])
        return self._indexes[path].get_program(f"{path}/{normpath(member_name)}", schema_id)


class AvroFile(NamedTuple):
    name: str
    content: IO[bytes]
    get_program: Callable[[int], AvroProgram]

    def read_records(self) -> Iterator[AvroRecord]:
        content = self.content
        if _is_gzipped(content):
            try:
                content = io.BytesIO(data := igzip.open(content).read(MAX_MEMBER_BYTES + 1))
            except _GZIP_ERRORS as error:
                raise LostRecordsError from error
            if len(data) > MAX_MEMBER_BYTES:
                self.content.seek(0)
                content = igzip.open(self.content)
        return read_records(content, self.get_program)


def open_avro_files(
    path: Path, schemas: SchemaResolver, skip_counts: Counter[str], part: int, part_count: int
) -> Iterator[AvroFile]:
    """Yield the file `path`, or the Avro members of a tarball whose index modulo `part_count` is `part`."""
    if get_table_suffix(path) == ".avro":
        with open_binary(path) as file:
            yield AvroFile(str(path), file, partial(schemas.get_program, path, None))
        return
    with _open_tarball(path) as archive:
        for index, member in enumerate(_list_members(archive)):
            name = member.name
            if index % part_count != part or name.endswith(SCHEMA_PACKAGE_EXTRAS):
                continue
            if member.size > MAX_MEMBER_BYTES:
                raise SkysweepError(f"{path}: {name} exceeds the limit of {MAX_MEMBER_BYTES >> 30} GB. Unpack it.")
            if not member.isfile():
                skip_counts["links in a tarball"] += 1
            elif name.lower().endswith((".avro", ".avro.gz")):
                content = io.BytesIO(_read_member(archive, member))
                yield AvroFile(f"{name} in {path}", content, partial(schemas.get_program, path, name))
            elif not _read_schemas(path, archive, member):
                skip_counts["files in a tarball that are not .avro"] += 1
        # tarfile takes a cut between members for the end, but a complete archive ends in a second empty block.
        if archive.fileobj and (rest := archive.fileobj.read(2**20)).strip(b"\0") + b"cut" * (len(rest) < 512):
            raise EOFError("it lacks its end")


def _is_gzipped(file: IO[bytes]) -> bool:
    start = file.read(len(GZIP_MAGIC))
    file.seek(0)
    return start == GZIP_MAGIC


@contextmanager
def _open_tarball(path: Path) -> Iterator[tarfile.TarFile]:
    try:
        with (
            open_binary(path) as file,
            tarfile.open(fileobj=igzip.open(file) if _is_gzipped(file) else file, mode="r:") as archive,
        ):
            yield archive
    except (tarfile.TarError, *_GZIP_ERRORS) as error:
        raise SkysweepError(f"{path}: it is truncated or damaged ({error}). Download it again.") from None


def _list_members(archive: tarfile.TarFile) -> Iterator[tarfile.TarInfo]:
    """Yield the members other than directories and hidden files."""
    for member in iter(archive.next, None):
        # It would otherwise remember a night's million members.
        archive.members.clear()  # type: ignore[attr-defined]
        if not member.isdir() and not basename(member.name).startswith("."):
            yield member


def _read_member(archive: tarfile.TarFile, member: tarfile.TarInfo) -> bytes:
    return content.read() if (content := archive.extractfile(member)) else b""


def _read_schemas(path: Path, archive: tarfile.TarFile, member: tarfile.TarInfo) -> list[SchemaDocument]:
    if not (member.isfile() and member.size <= MAX_SCHEMA_BYTES and is_schema_candidate(basename(member.name))):
        return []
    return parse_schema_file(f"{path}/{normpath(member.name)}", _read_member(archive, member))
