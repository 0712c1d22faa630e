"""Avro codecs, damaged containers, and Confluent-framed packets with their schemas."""

import gzip
import io
import json
import shutil
import struct
import tarfile

import fastavro
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import skysweep
from skysweep import SkysweepError
from skysweep.ingestion.cutouts import alert_archives
from skysweep.io.readers.avro import LostRecordsError, read_records
from synthetic_alerts import (
    ALERT_SCHEMA,
    SOURCE_TYPES,
    encode_container,
    encode_record,
    inline_schemas,
    make_alert,
    make_schemas,
)

SYNC_MARKER = bytes(range(100, 116))
ALERTS = [make_alert(source_id, 100.2 * source_id, 2000.7) for source_id in (1, 2, 3, 4, 5)]
ROW_SCHEMA = {"type": "record", "name": "row", "fields": [{"name": "number", "type": "long"}]}
REVERSED_SOURCE_TYPES = dict(reversed(SOURCE_TYPES.items()))


def encode_blocks(codec, blocks):
    """Return a container with `blocks`, each a record count and data, encoded as the specification describes."""
    metadata = {"avro.schema": json.dumps(ROW_SCHEMA).encode(), "avro.codec": codec.encode()}
    content = b"Obj\x01" + encode_record(metadata, {"type": "map", "values": "bytes"}) + SYNC_MARKER
    return content + b"".join(
        encode_record(count, "long") + encode_record(data, "bytes") + SYNC_MARKER for count, data in blocks
    )


def encode_numbers(numbers):
    return b"".join(encode_record(number, "long") for number in numbers)


def read_numbers(content):
    """Return the values that are read, and the count of records that are reported lost."""
    numbers = []
    try:
        numbers.extend(record.get_exact("number") for record in read_records(io.BytesIO(content)))
    except LostRecordsError as error:
        return numbers, error.record_count
    return numbers, 0


def frame_alert(alert, schema_id=701, schema=ALERT_SCHEMA):
    return struct.pack(">bi", 0, schema_id) + encode_record(alert, schema)


def write_files(directory, contents):
    for name, content in contents.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return directory


def write_tarball(path, contents):
    directory = write_files(path.with_name("members"), contents)
    with tarfile.open(path, "w:gz") as archive:
        for name in contents:
            archive.add(directory / name, name)
    shutil.rmtree(directory)
    return path


def name_rubin_schemas(directory, namespace="lsst.v7_1", source_types=SOURCE_TYPES):
    return {f"{directory}{namespace}.{item['name']}.avsc": item for item in make_schemas(namespace, source_types)}


def assert_stored(store, alerts, skip_counts=None):
    table = skysweep.query(store).sort_values("candid", ignore_index=True)
    expected = pd.DataFrame([alert["diaSource"] for alert in alerts])
    assert table[["candid", "ra", "dec"]].values.tolist() == expected[["diaSourceId", "ra", "dec"]].values.tolist()
    assert store.header["summary"]["rows_left_out"] == (skip_counts or {})


@pytest.mark.parametrize("codec", ["null", "deflate", "bzip2", "snappy", "xz"])
@given(st.lists(st.integers(-(2**63), 2**63 - 1), max_size=30))
def test_a_codec_is_read_as_fastavro_writes_it(codec, numbers):
    fastavro.writer(buffer := io.BytesIO(), ROW_SCHEMA, [{"number": item} for item in numbers], codec, sync_interval=20)
    assert read_numbers(buffer.getvalue()) == (numbers, 0)


def compress_zstandard_stream(data):
    """Java's writer streams, so its frames do not state their decompressed size."""
    with pa.CompressedOutputStream(sink := pa.BufferOutputStream(), "zstd") as stream:
        stream.write(data)
    return sink.getvalue().to_pybytes()


@pytest.mark.parametrize(
    ("codec", "compress"),
    [
        ("zstandard", lambda data: pa.compress(data, "zstd", asbytes=True)),
        ("zstandard", compress_zstandard_stream),
        ("lz4", lambda data: struct.pack("<i", len(data)) + pa.compress(data, "lz4_raw", asbytes=True)),
    ],
)
def test_a_codec_is_read_as_arrow_compresses_it(codec, compress):
    blocks = [(500, compress(encode_numbers(range(start, start + 500)))) for start in (0, 500)]
    assert read_numbers(encode_blocks(codec, blocks)) == (list(range(1000)), 0)


def test_unknown_codec_is_reported():
    with pytest.raises(SkysweepError, match="codec is 'brotli'"):
        read_numbers(encode_blocks("brotli", []))


def test_a_snappy_block_with_a_wrong_checksum_is_lost():
    block = pa.compress(encode_numbers([7, 8]), "snappy", asbytes=True) + bytes(4)
    assert read_numbers(encode_blocks("snappy", [(2, block)])) == ([], 2)


@given(st.lists(st.integers(1, 40), min_size=1, max_size=5), st.data())
def test_damaged_block_loses_and_counts_only_its_records(block_sizes, data):
    index = data.draw(st.integers(0, len(block_sizes) - 1))
    numbers = [list(range(1000 * block, 1000 * block + size)) for block, size in enumerate(block_sizes)]
    blocks = [(len(values), pa.compress(encode_numbers(values), "zstd", asbytes=True)) for values in numbers]
    content, end = encode_blocks("zstandard", blocks), len(encode_blocks("zstandard", blocks[: index + 1]))
    before, after = ([value for block in side for value in block] for side in (numbers[:index], numbers[index + 1 :]))
    overwritten = encode_blocks("zstandard", [*blocks[:index], (block_sizes[index], bytes(99)), *blocks[index + 1 :]])
    assert read_numbers(overwritten) == (before + after, block_sizes[index])
    assert read_numbers(content[: end - 20] + content[end - 17 :]) == (before + after, block_sizes[index])
    assert read_numbers(content[: end - 20]) == (before, block_sizes[index])


def test_records_beyond_a_blocks_count_are_reported():
    assert read_numbers(encode_blocks("null", [(2, encode_numbers([1, 2, 3])), (1, encode_numbers([4]))])) == (
        [1, 4],
        1,
    )


def test_every_packet_of_a_truncated_container_is_counted(tmp_path):
    intact_length = len(encode_container(ALERTS[:3], sync_interval=70_000))
    contents = {"a.avro": encode_container(ALERTS, sync_interval=70_000)[: intact_length + 99]}
    contents["b.avro.gz"] = gzip.compress(encode_container(ALERTS[:1]))[:-99]
    store = skysweep.ingest(write_files(tmp_path / "night", contents), tmp_path / "store")
    reasons = (f"{tmp_path}/night/{name}: it is truncated or damaged." for name in contents)
    assert_stored(store, ALERTS[:3], dict(zip(reasons, (2, 1), strict=True)))


def test_a_gzipped_container_above_the_memory_limit_is_streamed(tmp_path, monkeypatch):
    monkeypatch.setattr(alert_archives, "MAX_MEMBER_BYTES", 30_000)
    write_files(tmp_path, {"a.avro.gz": gzip.compress(encode_container(ALERTS))})
    assert_stored(skysweep.ingest(tmp_path / "a.avro.gz", tmp_path / "store", workers=1), ALERTS)


SCHEMA_LAYOUTS = {
    "beside": name_rubin_schemas("alerts/"),
    "rubin-tree": name_rubin_schemas("schema/7/1/")
    | name_rubin_schemas("schema/7/10/", "lsst.v7_10", REVERSED_SOURCE_TYPES)
    | {"schema/latest.txt": b"7.10\n", "schema/7/1/sample_data/fakeAlert.avro": encode_container([make_alert(99)])},
    "archive": {"schemas/701.json": inline_schemas(*make_schemas("custom"))},
    "response-by-id": {"alerts/701": {"schema": json.dumps(inline_schemas(*make_schemas("custom")))}},
    "response-by-subject": {
        "alerts/latest.json": {"id": 701, "version": 3, "schema": json.dumps(make_schemas("custom")[0])},
        "alerts/source.json": {"id": 4, "version": 701, "schema": json.dumps(make_schemas("custom")[1])},
    },
}


@pytest.mark.parametrize("layout", SCHEMA_LAYOUTS)
@pytest.mark.parametrize("input_form", ["root", "glob", "tarball"])
def test_framed_packets_are_read_by_the_schema_beside_them(tmp_path, caplog, layout, input_form):
    contents = {
        "alerts/1.avro": frame_alert(ALERTS[0]),
        "alerts/2.avro.gz": gzip.compress(frame_alert(ALERTS[1])),
        "alerts/3-4.avro": b"".join(frame_alert(alert) + b"\n" for alert in ALERTS[2:4]),
        "alerts/5.avro": encode_container(ALERTS[4:]),
    } | SCHEMA_LAYOUTS[layout]
    root = tmp_path / "night"
    path = write_tarball(tmp_path / "night.tgz", contents) if input_form == "tarball" else write_files(root, contents)
    store = skysweep.ingest(root / "alerts/*.avro*" if input_form == "glob" else path, tmp_path / "store", workers=1)
    assert_stored(store, ALERTS)
    assert "skipped" not in caplog.text


def test_schema_may_be_beside_a_tarball_or_an_input(tmp_path):
    (tmp_path / "night").mkdir()
    tarball = write_tarball(tmp_path / "night/night.tar.gz", {"1.avro": frame_alert(ALERTS[0])})
    schemas = write_files(tmp_path / "elsewhere", name_rubin_schemas(""))
    assert_stored(skysweep.ingest([tarball, schemas], tmp_path / "directory"), ALERTS[:1])
    assert_stored(skysweep.ingest([tarball, schemas / "*.avsc"], tmp_path / "files"), ALERTS[:1])
    shutil.copytree(schemas, tarball.parent, dirs_exist_ok=True)
    assert_stored(skysweep.ingest(tarball, tmp_path / "beside"), ALERTS[:1])


def test_of_two_schemas_with_one_id_the_nearer_is_used(tmp_path):
    other_schema = inline_schemas(*make_schemas("other", REVERSED_SOURCE_TYPES))
    contents = {"a/1.json": ALERT_SCHEMA, "a/x.avro": frame_alert(ALERTS[0], 1)}
    contents |= {"b/1.json": other_schema, "b/x.avro": frame_alert(ALERTS[1], 1, other_schema)}
    assert_stored(skysweep.ingest(write_files(tmp_path / "night", contents), tmp_path / "store"), ALERTS[:2])


def test_missing_schema_is_reported_by_id_and_rerun_succeeds(tmp_path):
    night = write_files(tmp_path / "night", {f"{index}.avro": frame_alert(item) for index, item in enumerate(ALERTS)})
    with pytest.raises(SkysweepError, match=r"schema id 701.*701\.json.*lsst\.v7_1"):
        skysweep.ingest(night / "0.avro", tmp_path / "store")
    assert not (tmp_path / "store").exists()
    with pytest.raises(SkysweepError, match="other packets of the missing schema id 701"):
        skysweep.ingest(night, tmp_path / "store")
    write_files(night, {"lsst.v7_1.alert.avsc": make_schemas()[0]})
    with pytest.raises(SkysweepError, match=r"refers to lsst\.v7_1\.diaSource"):
        skysweep.ingest(night, tmp_path / "store")
    write_files(night, name_rubin_schemas(""))
    assert_stored(skysweep.ingest(night, tmp_path / "store"), ALERTS)


@pytest.mark.parametrize("source_types", [SOURCE_TYPES | {"snr": "double"}, SOURCE_TYPES | {"x": "float"}])
def test_a_packet_that_does_not_match_its_schema_is_not_stored(tmp_path, source_types):
    write_files(tmp_path, {"1.avro": frame_alert(ALERTS[0])} | name_rubin_schemas("", source_types=source_types))
    with pytest.raises(SkysweepError, match="does not match the schema with id 701"):
        skysweep.ingest(tmp_path / "1.avro", tmp_path / "store")


def test_real_framed_packets_equal_their_containers(data, tmp_path):
    contents = {}
    for path in (data / "alerts" / "rubin").iterdir():
        reader = fastavro.reader(io.BytesIO(path.read_bytes()))
        contents["12.json"] = {"schema": reader.metadata["avro.schema"]}
        contents[path.name] = frame_alert(next(reader), 12, reader.writer_schema)
    framed = skysweep.ingest(write_files(tmp_path / "framed", contents), tmp_path / "framed.zarr")
    expected = skysweep.ingest(data / "alerts" / "rubin", tmp_path / "containers.zarr")
    pd.testing.assert_frame_equal(skysweep.query(framed), skysweep.query(expected))
    np.testing.assert_equal(framed.table("images").read(), expected.table("images").read())
