import zipfile

import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table

import skysweep
from skysweep import SkysweepError


def ingest_points(paths, tmp_path, **options):
    return skysweep.query(skysweep.ingest(paths, tmp_path / "store", overwrite=True, **options), table="points")


def test_zipped_validation_table_is_read_and_normalised(data, tmp_path):
    (archive,) = (data / "transits" / "kepler75").iterdir()
    (member,) = zipfile.ZipFile(archive).namelist()
    source = (
        Table.read(zipfile.ZipFile(archive).extract(member, tmp_path), format="ipac")
        .to_pandas()
        .dropna(subset=["TIME", "INIT_FLUX_PL"])
    )
    for path in (archive, tmp_path / member):
        actual = ingest_points(path, tmp_path)
        assert set(actual["object_id"]) == {757450}
        np.testing.assert_allclose(actual["time"], source["TIME"] + 54832.5, rtol=0, atol=1e-9)
        np.testing.assert_allclose(actual["flux"], 1 + source["INIT_FLUX_PL"], atol=2e-5)


def test_a_pixel_file_gives_its_apertures_flux_and_centroid(data, tmp_path):
    (path,) = (data / "transits" / "koi608").iterdir()
    actual = ingest_points(path, tmp_path)
    with fits.open(path) as hdus:
        rows = np.searchsorted(np.nan_to_num(np.fmax.accumulate(hdus[1].data["TIME"])), actual["time"] - 54832.5 - 1e-6)
        images = np.where(hdus[2].data == 3, hdus[1].data["FLUX"][rows], 0).astype(float)
    total = images.sum(axis=(1, 2))
    np.testing.assert_allclose(actual["flux"], total / np.median(total), rtol=1e-6)
    for name, axis in (("centroid_x", 1), ("centroid_y", 2)):
        centroid = images.sum(axis) @ np.arange(images.shape[3 - axis]) / total
        assert np.ptp(actual[name] - centroid) < 1e-6


def test_centroids_survive_files_without_centroids(data, tmp_path):
    path = next((data / "transits" / "kic1430163").iterdir())
    actual = ingest_points([path, data / "transits" / "k2" / "EPIC201367065.csv"], tmp_path).set_index("object_id")
    source = Table.read(path, hdu=1, unit_parse_strict="silent").to_pandas().dropna(subset="TIME")
    star = actual.loc[1430163]
    expected = np.interp(star["time"], source["TIME"] + 54832.5, source["MOM_CENTR1"].fillna(0))
    assert np.ptp(star["centroid_x"] - expected) < 1e-5 and actual.loc[201367065, "centroid_x"].isna().all()


def test_k2_text_gives_its_corrected_flux_under_its_epic_number(data, tmp_path):
    path = next((data / "transits" / "k2").glob("*210490365*"))
    actual, source = ingest_points(path, tmp_path), np.loadtxt(path, skiprows=1)
    assert set(actual["object_id"]) == {210490365} and actual["time"][0] == pytest.approx(source[0, 0] + 54832.5)
    np.testing.assert_allclose(actual["flux"], source[:, 2] / np.median(source[:, 2]), rtol=1e-6)


@pytest.mark.parametrize(
    "text",
    [
        "1.5,1.01\n2.5,0.99\n",
        "1.5, 1.01\n2.5, 0.99\n",
        "\ufeff1,5;1,01\r\n\r\n2,5;0,99\r\n",
        "# my star\n  1.5   1.01\n  2.5   0.99\n",
        "My best star ever\n1.5\t1.01\t0.1\n2.5\t0.99\t0.1\n",
        "0.5,NA\n1.5,1.01\n2.5,0.99\n",
        "1.5e0 1.01E+00\n2.5 .99",
    ],
)
def test_time_and_flux_need_no_header(tmp_path, text):
    (tmp_path / "star.txt").write_text(text)
    actual = ingest_points(tmp_path / "star.txt", tmp_path)
    assert actual["time"].tolist() == [1.5, 2.5] and actual["flux"].tolist() == pytest.approx([1.01, 0.99])


def test_ambiguous_headerless_column_requires_a_role(tmp_path):
    (tmp_path / "star.txt").write_text("1.5 12.1 0.1\n2.5 12.3 0.2\n")
    with pytest.raises(SkysweepError, match="--column mag=col2"):
        ingest_points(tmp_path / "star.txt", tmp_path)
    assert ingest_points(tmp_path / "star.txt", tmp_path, columns={"mag": "col2"})["magerr"].tolist() == pytest.approx(
        [0.1, 0.2]
    )


def test_mission_time_origin_applies_only_to_mission_times(tmp_path):
    (tmp_path / "TIC_123456_ground.csv").write_text("mjd,flux\n59000,200\n59001,400\n")
    (tmp_path / "ktwo201234567.txt").write_text("BJD - 2454833, Corrected Flux\n2000, 1.5\n2001, 0.5\n")
    (tmp_path / "tic654321.csv").write_text("time,flux\n0,1\n1,1\n")
    actual = ingest_points(tmp_path / "*.[ct]??", tmp_path).set_index("object_id")
    assert actual.loc[654321, "time"].tolist() == [0, 1]
    assert actual.loc[123456, "flux"].tolist() == [200, 400] and actual.loc[201234567, "time"].tolist() == [
        56832.5,
        56833.5,
    ]


def test_a_zip_of_several_files_is_rejected(tmp_path):
    with zipfile.ZipFile(tmp_path / "two.zip", "w") as archive:
        for name in "ab":
            archive.writestr(f"{name}.csv", "time,flux\n1,1\n")
    with pytest.raises(SkysweepError, match=r"alone in a \.zip"):
        ingest_points(tmp_path / "two.zip", tmp_path)
