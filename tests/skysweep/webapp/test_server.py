import random
import re
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pandas as pd
import psutil
import pytest
from astropy.timeseries import LombScargle
from click.testing import CliRunner

import skysweep
from app_client import PASSWORD, AppClient
from skysweep.cli.main import main
from skysweep.webapp.app import ENDPOINTS
from systems.machine import SKYSWEEP, find_free_port, wait_for

pytestmark = pytest.mark.slow


@pytest.fixture
def server(odd_variables, tmp_path):
    with skysweep.review(odd_variables, labels=tmp_path / "base", port=0, wait=False) as running:
        yield running


@pytest.fixture
def owner(server):
    return AppClient(server.url).load_page(server.link)


def test_endpoints_require_login_and_link_is_single_use(server, odd_variables):
    anonymous, link = AppClient(server.url).load_page(), server.link
    assert server.url.startswith("http://127.0.0.1:") and odd_variables.path.name not in anonymous.get("").text
    for method, name in ENDPOINTS:
        assert anonymous.request(method, f"api/{name}", params={"store": odd_variables.header["id"]}).status_code == 401
    assert AppClient(server.url).load_page(link).get_api("about").json()["rows"] == 208
    assert "has been used" in anonymous.get(link).text and anonymous.get("?token=é").status_code == 401
    assert anonymous.load_page(server.link).stores


def test_post_requires_csrf_token(server, owner):
    token = owner.headers["X-CSRF-Token"]
    for headers in ({"X-CSRF-Token": ""}, AppClient(server.url).load_page().headers, {"Sec-Fetch-Site": "same-site"}):
        owner.headers.update(headers)
        assert owner.post_api("answer", row=0, answer=True).status_code == owner.post("logout").status_code == 403
        owner.headers.update({"X-CSRF-Token": token, "Sec-Fetch-Site": "same-origin"})
    assert owner.get_api("answer", row=0, answer=True).status_code == 404
    assert owner.get_api("labels", row=0).json()["history"] == []
    cookie = dict(owner.cookies)
    assert owner.post("logout").status_code == 200
    owner.cookies.update(cookie)
    assert owner.get_api("about").status_code == 401


def test_password_hashing_rate_limit_and_account_removal(server, tmp_path):
    for name in ("ana", "bo"):
        added = CliRunner().invoke(
            main, ["users", "add", name, "--labels", str(tmp_path / "base")], input=f"{PASSWORD}\n" * 2
        )
        assert added.exit_code == 0
    ana, other_client = AppClient(server.url), AppClient(server.url)
    assert "HttpOnly" in ana.log_in("Ana").headers["set-cookie"]
    stored = (tmp_path / "base").read_bytes()
    assert b"$argon2id$" in stored and not any(
        secret.encode() in stored for secret in (PASSWORD, *ana.cookies.values())
    )
    assert [other_client.log_in("bo", "wrong").status_code for _ in range(6)] == [401] * 5 + [429]
    assert other_client.log_in("BO ").status_code == 429 and other_client.log_in("nobody").status_code == 401
    assert ana.post_api("answer", row=0, answer=True).json()["history"][0]["user"] == "ana"
    skysweep.remove_user("ana", labels=tmp_path / "base")
    assert ana.get_api("about").status_code == 401 and skysweep.list_users(labels=tmp_path / "base") == ["bo"]


def test_invalid_requests_return_error_and_change_nothing(owner):
    for name, values in (
        ("answer", {"row": 208, "answer": True}),
        ("answer", {"row": -1, "answer": True}),
        ("answer", {"row": 0, "answer": "no"}),
        ("answer", {"row": 0, "answer": True, "goal": "nothing"}),
        ("answer", {"row": 0, "answer": True, "context": "bo"}),
        ("tag", {"row": 0, "name": " / ", "present": True}),
        ("tag", {"row": 999, "name": "fresh", "present": True}),
        ("note", {"row": 0, "text": "x" * 10_001}),
        ("suggest", {"skipped": [], "method": "guess"}),
        ("undo", {}),
    ):
        response = owner.post_api(name, **values)
        assert response.status_code == 400 and response.json()["error"], values
    assert owner.post_api("confirm_windows", row=0, spans=[]).status_code == 404
    assert "no export" in owner.get_api("download", name="artefacts.fits").json()["error"]
    url = f"api/note?store={owner.stores[0]}"
    for body, status in ((b"[" * 100_000, 400), (b"\xff", 400), (b" " * (2**20 + 1), 413)):
        assert owner.post(url, content=body).status_code == status
    assert owner.post("api/answer?store=other", json={"row": 0, "answer": True}).status_code == 409
    assert "fresh" not in owner.get_api("tree").text and owner.get_api("labels", row=0).json()["history"] == []


def test_suggestions_and_undo_are_per_user(server, owner, tmp_path):
    skysweep.add_user("bo", PASSWORD, labels=tmp_path / "base")
    (bo := AppClient(server.url)).log_in("bo")
    for _ in range(3):
        rows = [item.post_api("suggest", skipped=[]).json() for item in (owner, bo)]
        assert rows[0] != rows[1]
        for item, row in zip((owner, bo), rows, strict=True):
            item.post_api("answer", row=row, answer=True)
    assert owner.post_api("undo").json() == rows[:1]
    assert [bo.get_api("labels", row=row).json()["answer"] for row in rows] == [None, True]


def test_list_sorting_and_pagination_match_pandas(owner, odd_variables):
    table = skysweep.query(odd_variables)
    for name, descending in (("period", True), ("odd_features", False), ("object_id", True)):
        entries, page = [], {"more": True}
        while page["more"]:
            after = {"after": entries[-1]} if entries else {}
            page = owner.get_api("entries", sort=name, descending=descending, only="open", **after).json()
            entries += page["entries"]
            # An answer between two requests must not make the next page skip an entry.
            owner.post_api("answer", row=page["rows"][0], answer=False)
        assert entries == table.sort_values(name, ascending=not descending, kind="stable").index.tolist()
        for _ in range(3):
            owner.post_api("undo")


def test_search_accepts_id_and_position_formats(owner, odd_variables):
    from astropy.coordinates import SkyCoord

    item = skysweep.query(odd_variables).iloc[7]
    position = SkyCoord(item["ra"], item["dec"], unit="deg")
    decimal = f"{item['ra']:.5f} {item['dec']:+.5f}"
    spellings = [
        f" {item['object_id']} ",
        decimal,
        decimal.replace(" ", ","),
        decimal.replace(".", ",").replace(" ", "; "),
    ]
    for text in [
        *spellings,
        *(position.to_string("hmsdms", sep=sep) for sep in (":", " ")),
        position.to_string("hmsdms"),
    ]:
        assert owner.get_api("search", text=text).json()[0]["id"] == str(item["object_id"]), text
    for text in ("12345", "10 95", "", "1:2:3", "9" * 400 + " 1", "nan nan"):
        assert "No object has the id" in owner.get_api("search", text=text).json()["error"]


def test_periodogram_peak_matches_astropy(owner):
    row = owner.get_api("search", text="287282").json()[0]["row"]
    peaks, band = owner.get_api("periodogram", row=row).json(), owner.get_api("curve", row=row).json()["bands"][0]
    frequency, power = LombScargle(band["time"], band["mag"]).autopower(maximum_frequency=30, samples_per_peak=20)
    assert peaks["period"][np.argmax(peaks["power"])] == pytest.approx(1 / frequency[power.argmax()], rel=3e-5)


def test_endpoints_serve_every_store_kind(curves, features, survey, snad, gd1, tess_transits, tmp_path):
    object_ids = skysweep.query(curves, top=3)["object_id"]
    stores = [
        curves,
        features,
        survey,
        snad,
        gd1,
        tess_transits,
        skysweep.fit_curves(curves, tmp_path / "fits", ids=object_ids),
    ]
    stores += [skysweep.mine(curves, tmp_path / "mined"), skysweep.find_flares(curves, tmp_path / "flares")]
    # A result whose survey has been moved.
    skysweep.find_flares(
        skysweep.simulate_lightcurves(tmp_path / "gone", objects=3000, oddities=0.05), tmp_path / "alone"
    )
    (tmp_path / "gone").rename(tmp_path / "elsewhere")
    with skysweep.review([*stores, tmp_path / "alone"], labels=tmp_path / "base", port=0, wait=False) as server:
        owner = AppClient(server.url).load_page(server.link)
        for store in owner.stores:
            owner.stores = [store]
            about, row = owner.get_api("about").json(), owner.post_api("suggest", skipped=[]).json()
            assert owner.post_api("answer", row=row, answer=True).json()["answer"] is True
            assert owner.get_api("entries", only="yes", sort="learned score").json()["rows"].count(row)
            views = ["curve", "periodogram"] * about["has_curves"] + {
                "streams": ["stream"],
                "transits": ["transit", "star"],
            }.get(about["kind"], [])
            for name in ("facts", "similarity", *views):
                assert owner.get_api(name, row=row).status_code == 200, (about["kind"], name)
            if about["has_curves"] and about["kind"] in ("fits", "transients", "flares"):
                assert owner.get_api("curve", row=row).json()["fits"]
            assert owner.get_api("sky").status_code == owner.post_api("suggest", skipped=[]).status_code == 200


def test_twenty_users_lose_no_acknowledged_label_when_the_server_is_killed(snad, tmp_path):
    port, names = find_free_port(), [f"user{number}" for number in range(20)]
    for name in names:
        skysweep.add_user(name, PASSWORD, labels=tmp_path / "base")

    def start_server():
        command = [*SKYSWEEP, "review", snad.path, "--labels", tmp_path / "base", "--port", str(port)]
        process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        assert f"http://127.0.0.1:{port}/?token=" in process.stdout.readline()
        connections = psutil.Process(process.pid).net_connections()
        assert {item.laddr.ip for item in connections if item.status == "LISTEN"} == {"127.0.0.1"}
        return process

    acknowledged, stop = [], threading.Event()

    def label_objects(name, client):
        rng = random.Random(name)
        while not stop.wait(0.01):
            text = f"{name} {rng.random()}"
            try:
                row, answer = client.post_api("suggest", skipped=[]).raise_for_status().json(), rng.random() < 0.3
                client.post_api("answer", row=row, answer=answer).raise_for_status()
                acknowledged.append((name, row, f"answered {'yes' if answer else 'no'} to interesting"))
                client.post_api("note", row=row, text=text).raise_for_status()
                acknowledged.append((name, row, f"noted: {text}"))
            except httpx.TransportError:
                stop.wait(0.2)

    process, clients = start_server(), [AppClient(f"http://127.0.0.1:{port}/") for _ in names]
    with ThreadPoolExecutor(20) as threads:
        try:
            assert all(item.is_success for item in threads.map(AppClient.log_in, clients, names))
            futures = [threads.submit(label_objects, *pair) for pair in zip(names, clients, strict=True)]
            for count in (150, 300, 450):
                wait_for(lambda count=count: len(acknowledged) > count or any(item.done() for item in futures))
                process.kill()
                process.wait()
                # Logins persist across a restart, so the clients continue.
                process = start_server()
            wait_for(lambda: len(acknowledged) > 550 or any(item.done() for item in futures))
        finally:
            stop.set()
            process.terminate()
    assert [item.result() for item in futures] == [None] * 20 and process.wait(30) == 0
    skysweep.export_labels(tmp_path / "history.parquet", labels=tmp_path / "base", table="history")
    history, ids = pd.read_parquet(tmp_path / "history.parquet"), skysweep.query(snad)["object_id"]
    expected = {(name, str(ids[row]), change) for name, row, change in acknowledged}
    stored = set(history[["user", "object_id", "change"]].itertuples(index=False, name=None))
    assert len(expected) > 450 and expected <= stored


def test_dip_filter_selects_stars_with_model_windows(tmp_path):
    result = skysweep.find_transits(skysweep.simulate_transits(tmp_path / "tess", stars=40), tmp_path / "t", signals=0)
    dips, stars = skysweep.query(result, table="windows"), {}
    with skysweep.review(result, labels=tmp_path / "labels.sqlite", port=0, wait=False) as server:
        client = AppClient(server.url).load_page(server.link)
        while (row := client.post_api("next_star", skipped=list(stars), with_dips=True).json()) is not None:
            stars[row] = client.get_api("star", row=row).json()
    assert all(star["model"] for star in stars.values())
    transit_like_ids = set(dips.query("transit_like")["object_id"])
    assert {int(star["id"]) for star in stars.values()} == transit_like_ids < set(dips["object_id"])


def test_directory_expands_to_its_results(variables, tmp_path):
    for name in ("one", "two"):
        skysweep.find_anomalies(skysweep.compute_features(variables, tmp_path / f"{name}.features"), tmp_path / name)
    with skysweep.review(tmp_path, port=0, wait=False) as server:
        page = httpx.get(server.link, follow_redirects=True).text
    assert re.findall(r'<option value="\w{32}"(?: selected)?>(.*?)<', page) == ["one", "two"]
    with pytest.raises(skysweep.SkysweepError, match="Name one of them: one, one"):
        skysweep.query(tmp_path)
