import json
import sys

import matplotlib.pyplot as plt
import numpy as np
import pyproj
import pytest
import rasterio
import xarray as xr
from click.testing import CliRunner

import leafcube as lc
from leafcube.cli import main
from leafcube.writers.demo import demo_surfaces
from tests.plot.scenes import BBOX, FIELD
from tests.support import needs


@pytest.fixture
def canopy(forest_root):
    def run(output, *options, area=("--bbox", *BBOX), field=FIELD):
        words = ["canopy", forest_root, field, "-o", output, *area, *options]
        return CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)

    return run


def test_a_geotiff_has_named_bands_in_the_right_place(canopy, forest, tmp_path):
    result = canopy(tmp_path / "new folder" / "canopy.TIF")
    assert result.exit_code == 0, result.output
    expected = forest.canopy(FIELD, BBOX, crs="auto")
    with rasterio.open(tmp_path / "new folder" / "canopy.TIF") as file:
        bands = dict(zip(file.descriptions, file.read(), strict=True))
        assert (file.crs.to_epsg(), file.descriptions[0], file.units[0]) == (
            32618,
            "canopy_height",
            "m",
        )
        assert np.isnan(file.nodata)
        assert file.tags()["definition"] == expected.definition
        rows, columns = np.nonzero(np.isfinite(bands["ground"]))
        x, y = file.xy(rows, columns)
    np.testing.assert_array_equal(bands["canopy_height"], expected.canopy_height.astype("f4"))
    np.testing.assert_array_equal(bands["rh50"], expected.rh.sel(percentile=50).astype("f4"))
    np.testing.assert_allclose(x, expected.x[columns], rtol=0, atol=1e-6)
    ground, _ = demo_surfaces(
        *pyproj.Transformer.from_crs(32618, 4326, always_xy=True).transform(x, y)
    )
    assert np.median(np.abs(bands["ground"][rows, columns] - ground)) < 0.3
    assert f"{rows.size:,} heights" in result.output


@pytest.mark.parametrize(
    ("options", "keywords"),
    [
        ("", {}),
        (
            "--ground p10 --top-percentile 90 --percentiles 20,80 --min-count 12",
            {
                "ground": "p10",
                "top_percentile": 90,
                "percentiles": (20, 80),
                "min_count": 12,
            },
        ),
        (
            "--ground -3.5 --crs EPSG:3857 --pixel-size 50",
            {"ground": -3.5, "crs": 3857, "pixel_size": 50},
        ),
    ],
)
def test_netcdf_holds_what_python_returns(canopy, forest, tmp_path, options, keywords):
    assert canopy(tmp_path / "canopy.nc", *options.split()).exit_code == 0
    with xr.open_dataset(tmp_path / "canopy.nc") as saved:
        expected = forest.canopy(FIELD, BBOX, **keywords)
        xr.testing.assert_equal(saved, expected)
        assert saved.definition == expected.definition
        assert lc.plot.map(saved).images


def test_one_variable_written_as_a_geotiff_serves_as_the_ground(canopy, forest, tmp_path):
    assert canopy(tmp_path / "ground.tif", "--variable", "ground").exit_code == 0
    result = canopy(tmp_path / "rh.nc", "--ground", tmp_path / "ground.tif", "--variable", "rh98")
    assert result.exit_code == 0, result.output
    with xr.open_dataset(tmp_path / "rh.nc") as saved:
        assert list(saved) == ["rh98"]
        assert abs(saved.rh98 - forest.canopy(FIELD, BBOX).canopy_height).median() < 0.3


def test_a_png_of_a_polygon_replaces_the_old_file(canopy, tmp_path):
    west, south, east, north = BBOX
    ring = [[west, south], [east, south], [west, north], [west, south]]
    (tmp_path / "site.json").write_text(json.dumps({"type": "Polygon", "coordinates": [ring]}))
    (tmp_path / "map.png").write_text("old")
    assert canopy(tmp_path / "map.png", area=("--geometry", tmp_path / "site.json")).exit_code == 0
    coloured = np.ptp(plt.imread(tmp_path / "map.png")[..., :3], axis=2) > 0.1
    middle, centre = np.array(coloured.shape) // 2
    assert coloured[middle:, :centre].mean() > 4 * coloured[:middle, centre:].mean()


@pytest.mark.parametrize("suffix", [".tif", ".nc", ".png"])
def test_the_real_gedi_hive(tmp_path, suffix):
    words = [
        str(needs.data("hive", "real", "gedi_cerrado")),
        "rx_flux",
        "-o",
        tmp_path / f"c{suffix}",
    ]
    result = CliRunner().invoke(main, ["canopy", *map(str, words)], catch_exceptions=False)
    assert result.exit_code == 0
    assert ("EPSG:32723" if suffix == ".tif" else "300 heights") in result.output


@pytest.mark.parametrize(
    ("name", "options", "changes", "message"),
    [
        ("old.tif", [], {"area": ["--bbox", "0,0,1,1"]}, "was not written"),
        ("old.tif", [], {"field": "nothing"}, "h_tdigest"),
        ("old.tif", ["--variable", "rh10"], {}, "'rh25'"),
        ("old.tif", ["--crs", "nowhere"], {}, "crs"),
        ("old.nc", ["--percentiles", "half"], {}, "--percentiles"),
        ("old.nc", ["--max-bytes", "100"], {}, "max_bytes"),
        ("old.png", ["--ground", "absent.tif"], {}, "absent.tif"),
        ("old.jpg", [], {}, ".tif, .tiff, .nc, .png"),
    ],
)
def test_a_failure_is_explained_and_keeps_the_old_file(
    canopy, tmp_path, name, options, changes, message
):
    (tmp_path / name).write_text("old")
    result = canopy(tmp_path / name, *options, **changes)
    assert result.exit_code != 0
    assert message in result.stderr.splitlines()[-1]
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: "old"}


@pytest.mark.parametrize(
    ("suffix", "module"), [(".tif", "rasterio"), (".nc", "h5netcdf"), (".png", "matplotlib")]
)
def test_a_missing_extra_is_named(canopy, tmp_path, monkeypatch, suffix, module):
    monkeypatch.setitem(sys.modules, module, None)
    result = canopy(tmp_path / f"canopy{suffix}")
    assert result.exit_code == 1
    assert f"pip install {module}" in result.stderr
