"""Files that are truncated, empty, of another kind or past a limit, in a process whose memory is capped."""

import gzip
import io
import json
import subprocess
import sys
import tarfile

import fastavro
import pandas as pd
import pytest
from astropy.table import Table

MEMORY_LIMITED_SCRIPT = """
import json, resource, sys, psutil, skysweep
from astropy.io import fits, votable
skysweep.ingest(sys.argv[1], sys.argv[1] + ".zarr")
room = psutil.Process().memory_info().data + 2**29
resource.setrlimit(resource.RLIMIT_DATA, (room, room))
for path in sys.argv[2:]:
    try:
        skysweep.ingest(path, path + ".zarr")
        message = "accepted"
    except skysweep.SkysweepError as error:
        message = str(error)
    print(json.dumps([path, message]))
"""


def encode_avro(schema, records):
    fastavro.writer(file := io.BytesIO(), schema, records)
    return file.getvalue()


@pytest.mark.slow
def test_each_invalid_file_is_reported_by_name(tmp_path, data):
    stars = pd.DataFrame({"source_id": range(3000), "ra": 1.0, "dec": 2.0, "pmra": 3.0, "pmdec": 4.0})
    stars.to_parquet(tmp_path / "whole.parquet")
    for suffix, form in (("fits", "fits"), ("vot", "votable")):
        Table.from_pandas(stars).write(tmp_path / f"whole.{suffix}", format=form)
    intact = {path.suffix: path.read_bytes() for path in tmp_path.iterdir()}
    packet = next((data / "alerts" / "rubin").iterdir())
    intact |= {".csv.gz": gzip.compress(stars.to_csv().encode()), ".avro": packet.read_bytes()}
    intact[".tar.gz"] = (data / "alerts" / "ztf_alerts.tar.gz").read_bytes()[:400_000]
    (tmp_path / "good.avro").write_bytes(intact[".avro"])
    files = {}
    for suffix, content in intact.items():
        files |= {
            f"cut{suffix}": content[: len(content) // 2],
            f"empty{suffix}": b"",
            f"png{suffix}": b"\x89PNG\r\n\x1a\n\0" * 500,
        }
    node = {"type": "record", "name": "node", "fields": [{"name": "next", "type": ["null", "node"]}]}
    (member := tarfile.TarInfo("huge.avro")).size = 2**32
    files |= {
        "one-line.csv.gz": gzip.compress(b"a" * 2**24) * 100,
        "endless.avro": encode_avro(node, [{"next": None}]),
        "other.avro": encode_avro(
            {"type": "record", "name": "x", "fields": [{"name": "a", "type": "long"}]}, [{"a": 1}]
        ),
        "long-block.avro": encode_avro("long", []) + b"\x02" + b"\xfe" * 5 + b"\x01",
        "huge.tar": member.tobuf() + bytes(1024),
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    command = [sys.executable, "-c", MEMORY_LIMITED_SCRIPT, "good.avro", *files]
    outcomes = list(map(json.loads, subprocess.check_output(command, cwd=tmp_path, text=True).splitlines()))
    assert (
        len(outcomes) == len(files) and [outcome for outcome in outcomes if f"{outcome[0]}: " not in outcome[1]] == []
    )
