import sqlite3

import numpy as np
import pandas as pd
import pytest

import skysweep
from skysweep import SkysweepError
from skysweep.labels.database import LabelBase
from skysweep.labels.label_index import LabelIndex
from skysweep.labels.object_index import ObjectIndex
from skysweep.labels.records import TAG


def ingest_release(directory, name, ids, ra=None, dec=None):
    table = pd.DataFrame({"object_id": ids, "a": np.arange(len(ids)) / 2})
    (table if ra is None else table.assign(ra=ra, dec=dec)).to_parquet(directory / f"{name}.parquet")
    return skysweep.ingest(directory / f"{name}.parquet", directory / name, kind="features")


def set_tag(base, store, object_id, name, present=True, user="ana"):
    with LabelIndex(LabelBase(base), ObjectIndex.from_store(store)).write_transaction() as label_index:
        (row,) = label_index.object_index.require_rows([object_id])
        label_index.record_statements(user, [(row, TAG, label_index.get_or_create_tag(user, name), present)])


def read_export(base, store=None, table="objects"):
    skysweep.export_labels(base.with_name("out.parquet"), labels=base, store=store, table=table, overwrite=True)
    return pd.read_parquet(base.with_name("out.parquet"))


def read_tags(base, store=None):
    return dict(read_export(base, store)[["object_id", "tags"]].to_numpy())


def test_tags_follow_an_object_to_a_release_with_other_ids(tmp_path):
    rng, base = np.random.default_rng(0), tmp_path / "base"
    ra, dec = rng.uniform(0, 360, 70_000), np.degrees(np.arcsin(rng.uniform(-1, 1, 70_000)))
    ra[:3], dec[:3] = (359.99999, 45, 10), (0, 89.9999, 10)
    old = ingest_release(tmp_path, "old", np.arange(70_000), ra, dec)
    # Every id now belongs to another star, and the third star has gone.
    new = ingest_release(tmp_path, "new", np.arange(70_000) + 1, (ra + 1e-4) % 360, np.where(ra == 10, 10.001, dec))
    for object_id in (0, 1, 2, 60_000):
        set_tag(base, old, object_id, "supernova")
    assert read_tags(base, new) == dict.fromkeys(("1", "2", "60001"), "transient/supernova")
    set_tag(base, new, 1, "supernova", present=False, user="bo")
    assert sorted(read_tags(base, old)) == sorted(read_tags(base)) == ["1", "2", "60000"]
    history = read_export(base, old, "history").query("object_id == '0'")
    assert history[["user", "change"]].to_numpy().tolist() == [
        ["ana", "added the tag supernova"],
        ["bo", "removed the tag supernova"],
    ]


def test_without_positions_only_a_long_id_carries_over(tmp_path):
    ids, base = ["7", "ZTF18abcdefg", "star"], tmp_path / "base"
    first, second = ingest_release(tmp_path, "first", ids), ingest_release(tmp_path, "second", ids)
    for object_id in ids:
        set_tag(base, first, object_id, "AGN")
    assert len(read_tags(base, first)) == 3 and read_tags(base, second) == {"ZTF18abcdefg": "AGN"}


@pytest.mark.slow
def test_label_on_an_alias_resolves_to_the_merged_object(data, tmp_path):
    points = pd.read_parquet(data / "ztf" / "white_dwarfs.parquet")
    curves = skysweep.ingest(data / "ztf" / "white_dwarfs.parquet", tmp_path / "curves")
    alias, primary_id = skysweep.query(curves, table="aliases", where="id != object_id").iloc[0][["id", "object_id"]]
    assert alias in set(points["oid"].astype(int))
    (tmp_path / "tags.csv").write_text(f"oid,tags\n{alias},white dwarf\n")
    skysweep.import_labels(tmp_path / "tags.csv", labels=tmp_path / "base")
    anomalies = skysweep.find_anomalies(curves, tmp_path / "odd")
    assert read_tags(tmp_path / "base", anomalies) == {str(primary_id): "white dwarf"}
    set_tag(tmp_path / "base", anomalies, primary_id, "rotating")
    # With its position now known, it is found even where the survey and its aliases are not.
    curves.path.rename(tmp_path / "gone")
    assert read_tags(tmp_path / "base", anomalies) == {str(primary_id): "white dwarf;variable/rotating"}


@pytest.mark.slow
def test_a_streams_tag_follows_it_into_another_search(gd1, gaia, result, tmp_path):
    set_tag(tmp_path / "base", gd1, 1, "stream")
    half = pd.read_parquet(gaia / "gd1_box.parquet").query("ra < 152")
    half.to_parquet(tmp_path / "half.parquet")
    again = skysweep.find_streams(skysweep.ingest(tmp_path / "half.parquet", tmp_path / "half"), tmp_path / "again")
    assert read_tags(tmp_path / "base", again) == {"1": "stream"} and read_tags(tmp_path / "base", result) == {}


def test_snad_tag_import_is_idempotent_and_lossless(data, snad, tmp_path):
    expected = pd.read_csv(data / "snad" / "tags.csv", dtype=str).fillna("").set_index("oid")
    assert skysweep.import_labels(data / "snad" / "tags.csv", labels=tmp_path / "base")["objects"] == len(expected)
    assert skysweep.import_labels(data / "snad" / "tags.csv", labels=tmp_path / "base")["tags"] == 0
    actual = read_tags(tmp_path / "base", snad)
    assert [object_id for object_id, tags in actual.items() if "SN" in tags.split(";")] and len(actual) == len(expected)
    for object_id, tags in expected["tags"].items():
        names = {path.rpartition("/")[2].lower() for path in actual[object_id].split(";")} | {"artefact", ""}
        assert {name.lower().replace("_", " ") for name in tags.split(";")} <= {
            name.replace("_", " ") for name in names
        }


@pytest.mark.parametrize("suffix", ["csv", "parquet", "ecsv", "vot"])
def test_export_round_trips_and_escapes_formulas(tmp_path, suffix):
    rows = pd.DataFrame(
        {
            "Name": ["ZTF20aaaaaaa", "1234567890123456789", ""],
            "RA": [1.5, np.nan, 200.25],
            "Dec": [-2.5, np.nan, 3.0],
            "Tags": ["=cmd; artefact/glint", "quasar, uncertain", ""],
            "Interesting": ["Yes", "", "no"],
            "Answers": ["", "supernova: no", ""],
            "Note": ['=HYPERLINK("x"), é\n# second line\n\nand a second note', "", "-"],
        }
    )
    rows.to_csv(tmp_path / "in.csv", index=False)
    skysweep.import_labels(tmp_path / "in.csv", labels=tmp_path / "first", user="ana")
    skysweep.export_labels(tmp_path / f"moved.{suffix}", labels=tmp_path / "first")
    skysweep.import_labels(tmp_path / f"moved.{suffix}", labels=tmp_path / "second")
    first, second = (read_export(tmp_path / name).drop(columns="changed_at") for name in ("first", "second"))
    pd.testing.assert_frame_equal(first, second)
    assert first["tags"].tolist() == ["=cmd;artefact/glint", "AGN/quasar;uncertain", ""]
    assert first["notes"].tolist() == rows["Note"].tolist() and first["object_id"].tolist() == rows["Name"].tolist()
    assert suffix != "csv" or '"=' not in (tmp_path / "moved.csv").read_text()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("oid,mag\n1234567,3\n", "labels need"),
        ("oid,interesting\n1234567,-1\n", "holds '-1'"),
        ("oid,tags\n12,SN\n", "short id such as '12'"),
        (f"oid,tags\n1234567,SN\n1234568,{'x' * 81}\n", "1 to 80 characters"),
        ("oid,tags\n1234567,a/b/c/d/e/f/g/h/i\n", "8 deep"),
    ],
)
def test_invalid_table_is_rejected_atomically(tmp_path, text, message):
    (tmp_path / "in.csv").write_text(text)
    LabelIndex(LabelBase(tmp_path / "base"), None)
    with pytest.raises(SkysweepError, match=message):
        skysweep.import_labels(tmp_path / "in.csv", labels=tmp_path / "base")
    assert (
        read_export(tmp_path / "base").empty
        and "SN" not in read_export(tmp_path / "base", table="tags")["tag"].tolist()
    )


def test_tags_imply_answers_and_keep_their_objects_when_merged(tmp_path):
    store, base = ingest_release(tmp_path, "s", list("abcdef")), tmp_path / "base"
    for object_id, name in zip("abcde", ("supernova", "SN", "transient", "ghost", "uncertain"), strict=True):
        set_tag(base, store, object_id, name)

    def infer_labels(goal):
        return skysweep.ActiveSearch(store, labels=base, goal=goal).labels

    assert infer_labels("supernova") == {"a": True, "b": False, "d": False} and infer_labels("interesting") == {
        "d": False
    }
    with LabelIndex(LabelBase(base), None).write_transaction() as label_index:
        tags = label_index.tags
        label_index.define_term("ana", tags, tags.edit_term(tags.require_key("sn"), merged_into="supernova"))
        label_index.define_term("ana", tags, tags.edit_term("transient", name="explosion"))
        for fields in ({"parent": "supernova"}, {"merged_into": "nova"}, {"name": "GHOST"}):
            with pytest.raises(SkysweepError, match=r"into itself|taken"):
                tags.edit_term("transient", **fields)
    assert infer_labels("explosion") == {"a": True, "b": True, "c": True, "d": False}
    assert read_tags(base)["b"] == "explosion/supernova"


def test_database_is_private_append_only_and_rejects_other_files(tmp_path):
    set_tag(tmp_path / "base", ingest_release(tmp_path, "s", [1, 2]), 1, "AGN")
    assert (tmp_path / "base").stat().st_mode & 0o777 == 0o600
    database = sqlite3.connect(tmp_path / "base", isolation_level=None)
    assert database.execute("PRAGMA journal_mode").fetchone() == ("delete",)
    with pytest.raises(sqlite3.IntegrityError):
        database.execute("DELETE FROM events")
    database.execute("PRAGMA user_version = 99")
    sqlite3.connect(tmp_path / "other").execute("CREATE TABLE theirs (x)")
    (tmp_path / "text").write_text("notes " * 100)
    for name, message in (
        ("base", "Upgrade"),
        ("other", "another program"),
        ("text", "not a database"),
        ("none", "no label"),
    ):
        with pytest.raises(SkysweepError, match=message):
            read_export(tmp_path / name)
    assert (tmp_path / "text").read_text() == "notes " * 100
