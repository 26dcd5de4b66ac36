import csv

import geopandas
import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely
import xarray as xr
from click.testing import CliRunner
from PIL import Image

import leafcube as lc
from leafcube.cli import main
from tests.support import needs

FIELD = "rx_flux"
GEDI = needs.data("hive", "real", "gedi_cerrado")
SHOTS = pd.read_csv(needs.data("hive", "real", "gedi_cerrado_l2a.csv"))
pytestmark = pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")


@pytest.fixture(scope="module")
def hive():
    return lc.open_hive(GEDI)


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(words, store=GEDI, field=FIELD, command="metrics", fails=False):
    words = [command, str(store), *field.split(), *words.split()]
    result = CliRunner().invoke(main, words, catch_exceptions=False)
    assert bool(result.exit_code) == fails, result.output
    return result.output


def test_a_geotiff_and_another_on_its_grid(hive):
    expected = hive.pixel_metrics(FIELD, crs="auto", pixel_size=100)
    assert "EPSG:32723" in run("-o a.tif --pixel-size 100")
    run("-o b.tif --like a.tif -m rh50,pavd -m weight")
    with rasterio.open("a.tif") as file, rasterio.open("b.tif") as other:
        bands = dict(zip(file.descriptions, file.read(), strict=True))
        assert (other.transform, other.shape, other.crs) == (file.transform, file.shape, file.crs)
        assert {"rh50", "pavd_0", "pavd_145", "weight"} <= set(other.descriptions)
        assert file.xy(0, 0) == (expected.x[0], expected.y[0])
    assert list(bands) == list(expected)
    for name, band in bands.items():
        np.testing.assert_array_equal(band, expected[name].astype("f4"))


def test_netcdf_holds_what_python_returns(hive):
    run("-o m.nc -m ground,rh98,pavd --ground 780 --min-count 9000")
    names = ["ground", "rh98", "pavd"]
    expected = hive.pixel_metrics(FIELD, names, ground=780, min_count=9000)
    xr.testing.assert_identical(xr.load_dataset("m.nc"), expected)
    run("-o m.nc -m p50 --order 15")
    expected = hive.select(order=15).pixel_metrics(FIELD, "p50")
    xr.testing.assert_identical(xr.load_dataset("m.nc"), expected)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("command", "words", "titles"),
    [
        ("metrics", "", ["Canopy height"]),
        ("metrics", "-m cover,ground", ["Canopy cover", "Height of the ground"]),
        ("canopy", "--variable rh50", ["Relative height RH50"]),
    ],
)
def test_a_png_is_titled_by_what_it_shows(command, words, titles):
    run(f"-o map.png {words}", command=command)
    with Image.open("map.png") as picture:
        found = picture.text["Title"].split("; ")
    assert [title[: len(start)] for title, start in zip(found, titles, strict=True)] == titles
    assert all(title.endswith("from rx_flux (GEDI01_B)") for title in found)


@pytest.mark.parametrize("suffix", ["csv", "parquet", "gpkg"])
def test_a_table_of_cells(hive, suffix):
    assert run(f"-o cells.{suffix} -m ground,p50") == f"cells.{suffix}: 300 rows\n"
    if suffix == "csv":
        saved = pd.read_csv("cells.csv", converters={"id": str} | dict.fromkeys(range(1, 5), float))
    else:
        read = geopandas.read_parquet if suffix == "parquet" else geopandas.read_file
        saved = read(f"cells.{suffix}")
        assert saved.pop("geometry").x.tolist() == saved["lon"].tolist()
    expected = hive.cell_metrics(FIELD, ["ground", "p50"])
    assert saved.to_dict("list") == expected.to_dict("list")


def test_points_keep_their_order_and_their_own_columns(tmp_path):
    shots = SHOTS[::-30].reset_index(drop=True)
    rows = [f"00{at};{row.latitude};{row.longitude};=São" for at, row in shots.iterrows()]
    text = "\n".join(["plot;Latitude;Longitude;ground", *rows, "far;0;0;NA"]).replace(".", ",")
    (tmp_path / "plots.csv").write_text(text, "utf-16")
    run("-o out.csv --points plots.csv -m ground")
    with (tmp_path / "out.csv").open(encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    assert header == ["plot", "ground_given", "lon", "lat", "ground"]
    assert (rows[3][:2], rows[-1]) == (["003", "'=São"], ["far", "NA", "0.0", "0.0", ""])
    found = [float(row[4]) for row in rows[:-1]]
    assert np.median(np.abs(found - shots.elev_lowestmode)) < 0.3

    points = geopandas.points_from_xy(shots.longitude, shots.latitude, crs=4326).to_crs(32723)
    geopandas.GeoDataFrame({"plot": shots.index}, geometry=points).to_file("plots.gpkg")
    run("-o out.gpkg --points plots.gpkg -m ground --radius 30")
    saved = geopandas.read_file("out.gpkg")
    assert (saved.crs.to_epsg(), saved["n_cells"].tolist()) == (32723, [1] * 10)
    np.testing.assert_allclose(saved["ground"], found)


def test_polygons_keep_their_attributes_and_a_bucket_takes_the_file(hive, bucket):
    boxes = [shapely.box(-44.2, -13.8, -44.1, -13.7), shapely.box(-45, -13, -44.9, -12.9)]
    stands = geopandas.GeoDataFrame({"name": ["=all", "none"]}, geometry=boxes, crs=4326)
    stands.to_crs(32723).to_file("stands.shp")
    to_bucket = f"--endpoint-url {bucket.endpoint} -o {bucket.url}"
    run(f"{to_bucket}/stands.parquet --polygons stands.shp -m weight,top")
    with bucket.files.open(f"{bucket.path}/stands.parquet") as file:
        saved = geopandas.read_parquet(file)
    assert (saved["name"].tolist(), saved["n_cells"].tolist()) == (["=all", "none"], [300, 0])
    assert saved["top"][0] == pytest.approx(hive.cell_metrics(FIELD, "top")["top"].mean())

    run(f"{to_bucket}/canopy.tif", command="canopy")
    with rasterio.MemoryFile(bucket.files.cat(f"{bucket.path}/canopy.tif")).open() as file:
        assert file.descriptions[0] == "canopy_height"


def test_dense_variables_need_no_field():
    store = needs.data("hive", "serc_hive")
    run("-o dense.csv -m count,h_mean", store, field="")
    expected = lc.open_hive(store).variables(["count"])["count"].sum()
    assert pd.read_csv("dense.csv")["count"].sum() == expected > 0
    run("-o dense.png", store, field="")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("-o old.xlsx", ".png, .csv, .parquet"),
        ("-o old.tif -m rh500", "rh500"),
        ("-o old.tif --bbox 0,0,1,1", "was not written"),
        ("-o old.csv --bbox 0,0,1,1", "was not written"),
        ("-o old.tif --polygons bad.csv", "a map, which takes no --polygons"),
        ("-o old.csv --crs auto", "cells, which takes no --crs"),
        ("-o old.csv --radius 5", "takes no --radius"),
        ("-o old.csv --points bad.csv --polygons bad.csv", "takes no --polygons"),
        ("-o old.csv --points bad.csv", "line 3: 'north' under 'lat'"),
        ("-o old.gpkg --points absent.csv", "absent.csv"),
    ],
)
def test_a_failure_is_explained_and_keeps_the_old_file(tmp_path, words, message):
    (tmp_path / "bad.csv").write_text("lon,lat\n1,2\n3,north\n")
    (old := tmp_path / words.split()[1]).write_text("old")
    assert message in run(words, fails=True).splitlines()[-1]
    assert (old.read_text(), len(list(tmp_path.iterdir()))) == ("old", 2)


@pytest.mark.parametrize(
    "words",
    [
        "-o in.gpkg --polygons in.gpkg",
        "-o in.gpkg --geometry in.gpkg:metrics",
        "-o link.csv --points ./in.csv",
        "-o in.tif --like in.tif",
        "-o in.tif --ground *.tif",
    ],
)
def test_no_output_replaces_an_input(tmp_path, words):
    for name in ("in.gpkg", "in.csv", "in.tif"):
        (tmp_path / name).write_text("mine")
    (tmp_path / "link.csv").symlink_to("in.csv")
    assert f"is the input of {words.split()[2]}" in run(words, fails=True)
    assert {path.read_text() for path in tmp_path.iterdir()} == {"mine"}
