"""HATS catalogues written by the specification, and a web server for them."""

import threading
import time
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import hpgeom
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq


def make_stars(pixels, order=6, stars_per_pixel=2):
    """Return stars at the centres of `pixels`, with the columns Norder and Npix."""
    pixels = np.repeat(pixels, stars_per_pixel)
    ra, dec = hpgeom.pixel_to_angle(2**order, pixels)
    columns = {"source_id": np.arange(len(pixels)), "ra": ra, "dec": dec, "pmra": 1.0, "pmdec": 2.0}
    return pd.DataFrame(columns | {"Norder": order, "Npix": pixels})


def write_catalogue(directory, stars, suffix=".parquet", **properties):
    """With a `suffix` that ends in a slash, each star is a file in its partition's directory."""
    collector = []
    table = pa.Table.from_pandas(stars.drop(columns=["Norder", "Npix"]), preserve_index=False)
    for (order, pixel), rows in stars.groupby(["Norder", "Npix"]).indices.items():
        leaf = f"Norder={order}/Dir={pixel // 10_000 * 10_000}/Npix={pixel}{suffix}"
        parts = {f"{leaf}part{row}.parquet": [row] for row in rows} if suffix.endswith("/") else {leaf: rows}
        for name, part_rows in parts.items():
            (path := directory / "dataset" / name).parent.mkdir(parents=True, exist_ok=True)
            pq.write_table(table.take(part_rows), path, metadata_collector=collector)
            collector[-1].set_file_path(name)
    pq.write_metadata(table.schema, directory / "dataset/_metadata", metadata_collector=collector)
    stars[["Norder", "Npix"]].drop_duplicates().to_csv(directory / "partition_info.csv", index=False)
    properties = {"dataproduct_type": "object", "hats_npix_suffix": suffix} | properties
    (directory / "hats.properties").write_text("".join(f"{key}={value}\n" for key, value in properties.items()))
    return directory


class _FileHandler(SimpleHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def log_message(self, *_):
        pass

    def send_head(self):
        server, path = self.server, Path(self.translate_path(self.path))
        server.requests.append((self.command, self.path))
        server.active_requests.add(self)
        server.max_concurrency = max(server.max_concurrency, len(server.active_requests))
        time.sleep(server.latency)
        server.active_requests.remove(self)
        if not path.is_file() and not (server.has_listing and path.is_dir()):
            return self.send_error(server.missing_status)
        if not (server.has_ranges and path.is_file() and "Range" in self.headers):
            return super().send_head()
        content = path.read_bytes()
        first, last = self.headers["Range"].removeprefix("bytes=").split("-")
        body = content[int(first) : int(last) + 1 if last else None]
        self.send_response(206)
        self.send_header("Content-Range", f"bytes {first}-{int(first) + len(body) - 1}/{len(content)}")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
        return None


class _FileServer(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, *_):
        """A client may close a connection as soon as it has the headers."""


@contextmanager
def serve_directory(directory, has_listing=False, has_ranges=True, missing_status=404, latency=0.0):
    """Yield a server with the attributes `url`, `requests` and `max_concurrency`."""
    with _FileServer(("127.0.0.1", 0), partial(_FileHandler, directory=directory)) as server:
        vars(server).update(has_listing=has_listing, has_ranges=has_ranges, missing_status=missing_status)
        vars(server).update(latency=latency, requests=[], active_requests=set(), max_concurrency=0)
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
