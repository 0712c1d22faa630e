"""Avro schemas by their Confluent schema id, from .avsc files and saved responses of a schema registry."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import takewhile
from posixpath import basename, dirname
from typing import TYPE_CHECKING, Any

from skysweep.core.errors import SkysweepError

if TYPE_CHECKING:
    from skysweep.io.readers.avro import AvroProgram

MAX_SCHEMA_BYTES = 2**24
# Files in Rubin's schema tree that would pass for a table and for an alert.
SCHEMA_PACKAGE_EXTRAS = ("schema/latest.txt", "sample_data/fakeAlert.avro")
_ID_FILE_NAME = re.compile(r"(?:schema[-_]?)?(?:id[-_]?)?(\d{1,10})(?:\.avsc|\.json)?", re.IGNORECASE)
# Rubin registers lsst.v7_1.alert under the id 701.
_RUBIN_ALERT_NAME = re.compile(r"lsst\.v(\d+)_(\d+)\.alert")


class MissingSchemaError(SkysweepError):
    """A Confluent-framed message has a schema id that no schema file defines."""

    def __init__(self, schema_id: int) -> None:
        super().__init__(schema_id)
        self.schema_id = schema_id

    def __str__(self) -> str:
        major, minor = divmod(self.schema_id, 100)
        rubin_hint = f", or Rubin's lsst.v{major}_{minor}.*.avsc files" if 0 < major < 100 else ""
        return (
            f"it has no Avro header: it is a Kafka message of schema id {self.schema_id}, and no valid schema file "
            f"has that id. Put beside it the registry's response as {self.schema_id}.json{rubin_hint}."
        )


@dataclass(frozen=True)
class SchemaDocument:
    """One schema, whose `location` is the path of its file, with slashes."""

    location: str
    definition: str  # JSON
    full_name: str
    schema_id: int | None  # as stated by the registry or by the file name

    @property
    def rubin_id(self) -> int | None:
        version = _RUBIN_ALERT_NAME.fullmatch(self.full_name)
        return 100 * int(version[1]) + int(version[2]) if version else None


def is_schema_candidate(name: str) -> bool:
    """Return whether a file's name allows it to be a schema."""
    return name.lower().endswith((".avsc", ".json")) or has_schema_name(name)


def has_schema_name(name: str) -> bool:
    """Return whether a file's name is that of a schema: NAME.avsc, or a schema id such as 701.json."""
    return name.lower().endswith(".avsc") or bool(_ID_FILE_NAME.fullmatch(name))


def parse_schema_file(location: str, content: bytes) -> list[SchemaDocument]:
    """Return the schemas in an .avsc file or a registry's response. Any other content gives none."""
    id_match = _ID_FILE_NAME.fullmatch(basename(location))
    try:
        parsed = json.loads(content)
        entries = parsed if isinstance(parsed, list) else [parsed]
        file_id = int(id_match[1]) if id_match and len(entries) == 1 else None
        return [_parse_entry(location, entry, file_id) for entry in entries]
    except (ValueError, TypeError, KeyError, AttributeError):
        return []


def _parse_entry(location: str, entry: dict[str, Any], file_id: int | None) -> SchemaDocument:
    schema, schema_id = (entry["schema"], entry.get("id", file_id)) if "schema" in entry else (entry, file_id)
    schema = json.loads(schema) if isinstance(schema, str) else schema
    if schema["type"] not in ("record", "enum", "fixed"):
        raise ValueError("not a named Avro type")
    name, namespace = schema["name"], schema.get("namespace")
    full_name = f"{namespace}.{name}" if namespace and "." not in name else name
    return SchemaDocument(location, json.dumps(schema), full_name, None if schema_id is None else int(schema_id))


class SchemaIndex:
    """Compiles schemas on demand. Ids are unique only within a registry, so the file nearest to a packet wins."""

    def __init__(self, documents: Iterable[SchemaDocument]) -> None:
        self.documents = list(documents)
        self._programs: dict[tuple[int, str], AvroProgram] = {}

    def get_program(self, packet_location: str, schema_id: int) -> "AvroProgram":
        key = schema_id, dirname(packet_location)
        if key not in self._programs:
            matches = [document for document in self.documents if document.schema_id == schema_id]
            matches += [document for document in self.documents if document.rubin_id == schema_id]
            if not matches:
                raise MissingSchemaError(schema_id)
            self._programs[key] = self._compile_schema(_select_nearest(matches, packet_location), schema_id)
        return self._programs[key]

    def _compile_schema(self, root: SchemaDocument, schema_id: int) -> "AvroProgram":
        # Late, since every ingest imports this module, and only alerts need numba.
        from fastavro.schema import UnknownType

        from skysweep.io.readers.avro import AvroProgram

        description = f"its schema (id {schema_id}, {root.location})"
        documents = [root]
        # Each attempt reveals one type that must be defined earlier. The bound ends a circular reference.
        for _ in range(len(self.documents) ** 2):
            try:
                return AvroProgram(*(document.definition for document in documents))
            except UnknownType as error:
                matches = [document for document in self.documents if document.full_name == error.name]
                if not matches:
                    raise SkysweepError(
                        f"{description} refers to {error.name}, which no schema file defines."
                    ) from None
                dependency = _select_nearest(matches, root.location)
                documents = [dependency, *(document for document in documents if document is not dependency)]
            except SkysweepError:
                raise
            except Exception as error:  # fastavro raises many types for an invalid schema
                raise SkysweepError(f"{description} is invalid: {error!r}.") from error
        raise SkysweepError(f"{description} has a circular reference.")


def _select_nearest(documents: list[SchemaDocument], location: str) -> SchemaDocument:
    """Return the first document with the longest common ancestor directory, and the least depth below it."""

    def measure_distance(document: SchemaDocument) -> tuple[int, int]:
        directories = document.location.split("/")[:-1]
        pairs = zip(directories, location.split("/"), strict=False)
        return -len(list(takewhile(lambda pair: pair[0] == pair[1], pairs))), len(directories)

    return min(documents, key=measure_distance)
