"""By default, every public way to a ground or a height gives the rugged demo's truth."""

import numpy as np
import pandas as pd
import pytest
import shapely
import xarray as xr
from click.testing import CliRunner

import leafcube as lc
from leafcube.cli import main
from leafcube.writers.demo import demo_surfaces

pytestmark = pytest.mark.filterwarnings("error::leafcube.LeafcubeWarning")
BBOX = (-76.560, 38.905, -76.550, 38.915)
AREA = ["--bbox", ",".join(map(str, BBOX))]


class Scene:
    def __init__(self, folder, sensor):
        self.folder, self.root = folder, folder / "hive"
        lc.write_demo_hive(self.root, sensor=sensor, scene="rugged")
        self.hive = lc.open_hive(self.root).select(BBOX)
        cells = self.hive.cell_metrics(names="weight")
        self.lon, self.lat = cells.lon, cells.lat

    def opened(self, kind, **options):
        return xr.open_dataset(self.root, engine="leafcube", kind=kind, bbox=BBOX, **options)

    def command(self, name, output):
        words = [name, str(self.root), "-o", str(path := self.folder / output), *AREA]
        result = CliRunner().invoke(main, words, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return pd.read_csv(path) if path.suffix == ".csv" else xr.load_dataset(path)

    def polygons(self):
        plots = shapely.buffer(shapely.points(self.lon, self.lat), 1e-4)
        return self.hive.polygon_metrics(plots).assign(lon=self.lon, lat=self.lat)

    def patches(self, dataset, ending=""):
        """A row for each cell of each patch, placed by the patch's id alone."""
        tables, order = [], self.hive.cell_order
        ranks = lc.rowcol_to_rank(*np.indices((8, 8)), 3).ravel()
        for patch in dataset:
            first = lc.morton.to_nested(lc.morton.from_decimal(patch["id"]))[0] * np.uint64(64)
            lon, lat = lc.morton.to_lonlat(lc.morton.from_nested(first + ranks, order))
            maps = {"ground": patch[f"ground{ending}"]} | patch[f"targets{ending}"]
            maps = {name: values.ravel() for name, values in maps.items()}
            tables.append(pd.DataFrame({"lon": lon, "lat": lat} | maps))
        return pd.concat(tables)


@pytest.fixture(scope="module", params=["atl03", "gedi"])
def scene(request, tmp_path_factory):
    return Scene(tmp_path_factory.mktemp(request.param), request.param)


ROADS = {
    "canopy": lambda s: s.hive.canopy(),
    "canopy, auto": lambda s: s.hive.canopy(ground="auto"),
    "canopy, north-up": lambda s: s.hive.canopy(crs="auto"),
    "pixel_metrics": lambda s: s.hive.pixel_metrics(),
    "pixel_metrics, None": lambda s: s.hive.pixel_metrics(ground=None),
    "cell_metrics": lambda s: s.hive.cell_metrics(),
    "point_metrics": lambda s: s.hive.point_metrics(lon=s.lon, lat=s.lat),
    "circles": lambda s: s.hive.point_metrics(lon=s.lon, lat=s.lat, radius=15),
    "polygon_metrics": Scene.polygons,
    "cube": lambda s: s.hive.cube(above_ground=True),
    "pair": lambda s: lc.pair(s.hive, None, s.hive, None, above_ground=True).rename(
        ground_b="ground"
    ),
    "CubeDataset": lambda s: s.patches(
        lc.CubeDataset(s.hive, side=8, above_ground=True, targets="canopy_height")
    ),
    "PairDataset": lambda s: s.patches(
        lc.PairDataset(s.hive, None, s.hive, None, 8, above_ground=True, targets_b="canopy_height"),
        "_b",
    ),
    "xarray, canopy": lambda s: s.opened("canopy"),
    "xarray, metrics": lambda s: s.opened("metrics"),
    "xarray, cube": lambda s: s.opened("cube", above_ground=True),
    "leafcube canopy": lambda s: s.command("canopy", "canopy.nc"),
    "leafcube metrics, a map": lambda s: s.command("metrics", "metrics.nc"),
    "leafcube metrics, a table": lambda s: s.command("metrics", "cells.csv"),
}


@pytest.mark.parametrize("road", ROADS)
def test_the_ground_and_the_height_are_true(scene, road):
    found = ROADS[road](scene)
    ground, height = demo_surfaces(np.asarray(found["lon"]), np.asarray(found["lat"]), "rugged")
    truths = {"ground": (ground, 1.5), "canopy_height": (height, 3), "top": (ground + height, 3)}
    assert "canopy_height" in found or "cube" in road or road == "pair"
    for name in filter(found.__contains__, truths):
        truth, limit = truths[name]
        limit += 2 * (
            "north-up" in road and name != "canopy_height"
        )  # the slope from cell to pixel
        errors = np.abs(np.asarray(found[name]) - truth)
        assert np.isfinite(errors).sum() > 0.7 * len(scene.lon), name
        assert np.nanmedian(errors) < limit, name


@pytest.mark.parametrize("grid", [{}, {"pixel_size": 60}])
def test_canopy_and_quantiles_are_names_for_metrics(scene, grid):
    metrics = scene.hive.pixel_metrics(names=["weight", "top", "rh25", "rh98", "p15"], **grid)
    canopy = scene.hive.canopy(**grid)
    for ours, theirs in (
        (canopy.total_weight, metrics.weight),
        (canopy.top, metrics.top),
        (canopy.canopy_height, metrics.rh98),
        (canopy.rh.sel(percentile=25), metrics.rh25),
        (scene.hive.quantiles(**grid).height.sel(quantile=0.15), metrics.p15),
    ):
        np.testing.assert_array_equal(ours, theirs)


def test_cubes_and_patches_are_binned_as_the_weights_need(scene):
    binning = {"counts": "histogram", "flux": "cdf"}[scene.hive.cube().weights]
    xr.testing.assert_identical(scene.hive.cube(), scene.hive.cube(binning=binning))
    usual, named = (lc.CubeDataset(scene.hive, **own)[0] for own in ({}, {"binning": binning}))
    np.testing.assert_array_equal(usual["weight"], named["weight"])
