"""Latency of each command, function and page, at each input scale in SIZES."""

import contextlib
import io
import os
import sys
import time
from collections import defaultdict

import pandas as pd

import skysweep
from app_client import AppClient
from measuring import SKYSWEEP, make_temp_directory, measure_command, measure_fastest
from skysweep.cli.main import main

SIZES = {"tiny": 0.01, "usual": 1, "ten times": 10}
seconds = defaultdict(dict)


def time_command(name, size, *arguments):
    """Time the command in a new process and, for the tiny size, also in this process, without imports."""
    arguments = [*map(str, arguments), *(["--overwrite"] if {"--to", "--output"} & set(arguments) else [])]
    # The first run may compile.
    cost = measure_fastest(1 + (size == "tiny"), *SKYSWEEP, *arguments)
    seconds[name][size], seconds[name]["GB"] = cost.seconds, cost.largest_process_gb
    for _ in range(2 * (size == "tiny")):
        started = time.perf_counter()
        with contextlib.redirect_stdout(io.StringIO()):
            main(["--quiet", *arguments], standalone_mode=False)
        seconds[name]["tiny, in Python"] = time.perf_counter() - started


def time_pages(size, store, calls):
    with contextlib.redirect_stdout(io.StringIO()), skysweep.review(store, port=0, wait=False) as server:
        client = AppClient(server.url).load_page(server.link)
        for _ in range(3):
            for name, call in calls.items():
                started = time.perf_counter()
                call(client)
                seconds[f"app: {name}"][size] = time.perf_counter() - started


def answer_suggestion(client):
    row = client.post_api("suggest", skipped=[]).json()
    client.post_api("answer", row=row, answer=row % 2 == 0)
    for name in ("facts", "labels", "curve", "periodogram", "similarity"):
        client.get_api(name, row=row).raise_for_status()


def label_grid(client):
    rows = [cell["row"] for cell in client.post_api("grid", skipped=[]).json()]
    client.post_api("assign", rows=rows[:8], names=["real", "bogus"] * 4).raise_for_status()


def measure_size(size, scale):
    stars = skysweep.simulate_stars("stars", radius=5 * scale**0.5, streams=0, seed=21)
    for suffix in ("parquet", "csv", "fits", "vot"):
        time_command(f"query --output .{suffix}", size, "query", stars.path, "--output", f"stars.{suffix}")
        time_command(f"ingest .{suffix}", size, "ingest", f"stars.{suffix}", "--to", "again")
    time_command("query --cone", size, "query", stars.path, "--cone", 160, 35, 0.3)
    time_command("streams", size, "streams", stars.path, "--to", "streams")
    skysweep.simulate_lightcurves("curves", objects=int(10_000 * scale), seed=21)
    for search, source in (("features", "curves"), ("anomalies", "features"), ("mine", "curves"), ("flares", "curves")):
        time_command(search, size, search, source, "--to", search)
    time_command("report", size, "report", "anomalies")
    lists = {"the list and the map": lambda client: [client.get_api(name) for name in ("entries", "sky")]}
    time_pages(size, "anomalies", {"an answer, and the next object": answer_suggestion, **lists})
    time_command("rerank", size, "rerank", "anomalies", "--to", "again")
    skysweep.simulate_transits("tess", stars=max(1, int(100 * scale)), seed=21)
    time_command("transits", size, "transits", "tess", "--to", "transits")
    calls = {"the next star": lambda app: app.get_api("star", row=app.post_api("next_star", skipped=[]).json())}
    time_pages(size, "transits", calls)
    skysweep.simulate_cutouts("cutouts", objects=int(3000 * scale), seed=21)
    calls = {name: lambda client, name=name: client.get_api(name) for name in ("summary", "shares")}
    time_pages(size, "cutouts", {"a grid": label_grid, **calls})
    time_command("classify", size, "classify", "cutouts", "--to", "classes")


if __name__ == "__main__":
    for size in sys.argv[1:] or SIZES:
        with make_temp_directory() as directory, contextlib.chdir(directory):
            os.environ["SKYSWEEP_LABELS"] = f"{directory}/labels.sqlite"
            measure_size(size, SIZES[size])
    print(f"--help: {measure_command(*SKYSWEEP, '--help').seconds:.2f} s")
    print(pd.DataFrame(seconds).T.reindex(columns=["tiny, in Python", *SIZES, "GB"]).round(2).to_string())
