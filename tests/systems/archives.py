"""Stand-ins for a TAP service (TAP 1.1 with UWS 1.1) and for MAST's portal (its Mashup API)."""

import io
import json
import re
import socket
import sqlite3
import struct
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.sax.saxutils import escape

import numpy as np
import pandas as pd
from astropy.coordinates import angular_separation
from astropy.io.votable import from_table
from astropy.io.votable.tree import Info
from astropy.table import Table

TRANSFER_FAULTS = ("closed", "reset", "chunked", "no_length", "stalled")


@contextmanager
def serve_mock(service, get_failure=lambda method, path: None):
    """`service.answer(method, path, fields)` gives a status, a body and headers.

    `get_failure` may return one of TRANSFER_FAULTS, which then ends that response halfway through its body.
    """

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            url, sent = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
            fields = {key.upper(): value for key, value in parse_qsl(f"{url.query}&{sent.decode()}")}
            fields |= {"RANGE": self.headers["Range"]} if "Range" in self.headers else {}
            with lock:
                status, body, headers = service.answer(self.command, url.path, fields)
                failure = get_failure(self.command, url.path) if body and self.command != "HEAD" else None
            framing = {"chunked": {"Transfer-Encoding": "chunked"}, "no_length": {}}
            self.send_response(status)
            for name, value in (framing.get(failure, {"Content-Length": len(body)}) | headers).items():
                self.send_header(name, value)
            self.end_headers()
            if failure:
                self.send_half(body, failure)
            elif self.command != "HEAD":
                self.wfile.write(body)

        def send_half(self, body, failure):
            self.wfile.write(b"%x\r\n" % len(body) * (failure == "chunked") + body[: len(body) // 2])
            if failure == "reset":
                self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                self.rfile.close()
                self.connection.close()
            elif failure == "stalled":
                stop_event.wait()

        do_GET = do_POST = do_HEAD = do_DELETE = respond

        def log_message(self, *_):
            pass

    lock, stop_event = threading.Lock(), threading.Event()
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        service.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield service
        finally:
            stop_event.set()
            server.shutdown()


class StaticFiles:
    """A web server that honours range requests and lists no directories."""

    def __init__(self, directory):
        self.directory = directory

    def answer(self, method, path, fields):
        if not (file := self.directory / unquote(path).lstrip("/")).is_file():
            return 404, b"", {}
        content = file.read_bytes()
        if "RANGE" not in fields:
            return 200, content, {}
        first, last = map(int, fields["RANGE"].removeprefix("bytes=").split("-"))
        body = content[first : last + 1]
        return 206, body, {"Content-Range": f"bytes {first}-{first + len(body) - 1}/{len(content)}"}


class Tap:
    """SQLite runs the queries, with ADQL's geometry as functions."""

    def __init__(self, stars, row_limit, admits_overflow=True):
        self.row_limit, self.admits_overflow = row_limit, admits_overflow
        self.jobs, self.queries, self.down_after = {}, [], np.inf
        # A query that scans more than `max_scanned_rows` ends in the state `timeout_state`.
        self.max_scanned_rows, self.timeout_state = np.inf, {"phase": "ABORTED"}
        self._source_ids = stars["source_id"]
        self.database = sqlite3.connect(":memory:", check_same_thread=False)
        stars.to_sql("stars", self.database, index=False)
        self.database.execute("ATTACH ':memory:' AS gaiadr3")
        self.database.execute("CREATE TABLE gaiadr3.gaia_source AS SELECT * FROM stars")
        self.database.execute("CREATE INDEX gaiadr3.ids ON gaia_source (source_id)")
        for shape in ("POINT", "CIRCLE"):
            self.database.create_function(shape, -1, lambda frame, *degrees: np.radians(degrees).tobytes())
        self.database.create_function("CONTAINS", 2, self._contains)

    @staticmethod
    def _contains(point, circle):
        *centre, radius = np.frombuffer(circle)
        return int(angular_separation(*np.frombuffer(point), *centre) <= radius)

    def answer(self, method, path, fields):
        _, kind, name, *rest = (*path.split("/"), "")
        if kind != "async":
            return 404, b"", {}
        if not name and method == "POST":
            if len(self.queries) >= self.down_after:
                return 503, b"down for maintenance", {}
            assert fields["LANG"] == "ADQL"
            self.queries.append(fields["QUERY"])
            name = str(len(self.queries))
            self.jobs[name] = {"phase": "PENDING", **fields}
        elif not name:
            return 200, b"<uws:jobs xmlns:uws='http://www.ivoa.net/xml/UWS/v1.0'/>", {}
        elif name not in self.jobs:
            return 404, b"no such job", {}
        elif method == "DELETE" or fields.get("ACTION") == "DELETE":
            del self.jobs[name]
            name = ""
        elif rest[0] == "phase" and fields.get("PHASE") == "RUN":
            self._run(self.jobs[name])
        else:
            return 200, self.jobs[name]["result"] if rest[0] == "results" else self._describe(name), {}
        return 303, b"", {"Location": f"{self.url}/async/{name}"}

    def _run(self, job):
        id_range = map(int, re.search(r"source_id BETWEEN (\d+) AND (\d+)", job["QUERY"]).groups())
        # Counting is cheaper than fetching, so either can be the query that times out.
        cost_per_row = 0.25 if "COUNT(*)" in job["QUERY"] else 1
        if cost_per_row * self._source_ids.between(*id_range).sum() > self.max_scanned_rows:
            job.update(self.timeout_state)
            return
        try:
            rows = pd.read_sql(job["QUERY"], self.database)
        except pd.errors.DatabaseError as error:
            job.update(phase="ERROR", error=str(error.__cause__))
            return
        limit = min(self.row_limit, int(job.get("MAXREC", 10)))
        table = Table.from_pandas(rows.head(limit).apply(pd.to_numeric))
        if "pmra" in table.colnames:
            table["pmra"].unit = "mas / yr"
        document = from_table(table)
        statuses = ["OK", *["OVERFLOW"] * (len(rows) > limit and self.admits_overflow)]
        document.resources[0].infos.extend(Info(ID=status, name="QUERY_STATUS", value=status) for status in statuses)
        document.to_xml(content := io.BytesIO(), tabledata_format="binary2")
        job.update(phase="COMPLETED", result=content.getvalue())

    def _describe(self, name):
        job = self.jobs[name]
        result = f'<uws:result id="result" xlink:href="{self.url}/async/{name}/results/result"/>' * ("result" in job)
        error = (
            f'<uws:errorSummary type="fatal" hasDetail="false">'
            f"<uws:message>{escape(job.get('error', ''))}</uws:message>"
        )
        return f"""<?xml version="1.0" encoding="UTF-8"?>
            <uws:job xmlns:uws="http://www.ivoa.net/xml/UWS/v1.0" xmlns:xlink="http://www.w3.org/1999/xlink"
            version="1.1">
            <uws:jobId>{name}</uws:jobId><uws:phase>{job["phase"]}</uws:phase>
            <uws:results>{result}</uws:results>{f"{error}</uws:errorSummary>" * ("error" in job)}</uws:job>""".encode()


class Mast:
    """Each observation is a dict with its target_name, its provenance_name, and the content of its files by name."""

    def __init__(self, observations):
        self.observations = [
            one | {"obsid": str(100 + n), "dataproduct_type": "timeseries"} for n, one in enumerate(observations)
        ]
        self.fetched, self.cut_short = [], set()

    def answer(self, method, path, fields):
        if path.endswith("/columnsconfig"):
            columns = {
                name: {"type": "string"} for name in ("obsid", "target_name", "provenance_name", "dataproduct_type")
            }
            return 200, json.dumps(columns).encode(), {}
        if path == "/api/v0.1/Download/file":
            name = fields["URI"].rpartition("/")[2]
            (content,) = (one["files"][name] for one in self.observations if name in one["files"])
            self.fetched += [name] * (method == "GET")
            return 200, content[: len(content) // 2] if name in self.cut_short else content, {}
        assert path == "/api/v0/invoke"
        request = json.loads(fields["REQUEST"])
        if request["service"] == "Mast.Caom.Filtered":
            filters, names = request["params"]["filters"], ["obsid", "target_name", "provenance_name"]
            rows = [
                one for one in self.observations if all(one[rule["paramName"]] in rule["values"] for rule in filters)
            ]
        else:
            assert request["service"] == "Mast.Caom.Products"
            names = ["parent_obsid", "dataURI", "productFilename"]
            rows = [
                dict(zip(names, (one["obsid"], f"mast:Mission/url/{file}", file), strict=True))
                for one in self.observations
                if one["obsid"] in request["params"]["obsid"].split(",")
                for file in one["files"]
            ]
        answer = {
            "status": "COMPLETE",
            "fields": [{"name": name, "type": "string"} for name in names],
            "data": [{name: row[name] for name in names} for row in rows],
            "paging": {"page": 1, "pagesFiltered": 1, "rows": len(rows)},
        }
        return 200, json.dumps(answer).encode(), {}
