import json
import zipfile

import numpy as np
import pytest

import leafcube as lc
from tests.analysis.targets.grid import scenes
from tests.support import needs

pytestmark = [pytest.mark.kernels, pytest.mark.filterwarnings("error::UserWarning")]

LANES = ["land", "ocean", "sea_ice", "land_ice", "inland_water", "low", "med", "high"]
FIELDS = ["h_tdigest_signal", "h_tdigest_noise"]


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory):
    """Give a hive that zagg wrote, and what it should hold."""
    folder = tmp_path_factory.mktemp("pipeline")

    def opened(name, **options):
        if not (folder / name).exists():
            zipfile.ZipFile(needs.data("hive", "pipeline", f"{name}.zip")).extractall(folder)
        expected = json.loads(needs.data("hive", "pipeline", f"{name}.expected.json").read_text())
        return lc.open_hive(folder / name, **options), expected

    return opened


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("serc_hive", {}),
        ("overview_hive", {"product": "atl06"}),
        ("overview_hive", {"product": "atl06_windows", "window": "2020"}),
    ],
)
def test_dense_variables_equal_moczarrs(name, options):
    root = str(needs.data("hive", name))
    theirs = needs.peer("moczarr").open_hive(root, **options).load()
    theirs, hive = theirs.isel(cells=theirs["count"].values > 0), lc.open_hive(root, **options)
    maps, table = hive.variables(), hive.cell_metrics(None)
    pixels = scenes.pixels_of(maps, theirs.morton.values)
    assert set(maps) == {*theirs, "mask"}
    assert (maps.mask == 2).sum() == pixels.size
    for variable, values in theirs.items():
        assert maps[variable].dtype == table[variable].dtype == values.dtype
        assert np.array_equal(maps[variable].values.ravel()[pixels], values, equal_nan=True)
        assert np.array_equal(table[variable], values, equal_nan=True)
    assert np.isnan(maps.h_mean.values[maps.mask < 2]).all()


@pytest.mark.parametrize("order", [5, 4, 2])
def test_a_composition_is_decoded_at_every_level(pipeline, order):
    hive, expected = pipeline("timed_hive")
    hive, cells = hive.select(order=order), expected["levels"][str(order)]["cells"]
    counts = [cell["composition_counts"] for cell in cells.values()]
    table = hive.cell_metrics(None).set_index("id").loc[list(cells)]
    assert table[[f"composition_{lane}" for lane in LANES]].to_numpy().tolist() == counts
    maps = hive.variables("composition")
    assert maps.lane.values.tolist() == LANES
    assert np.array_equal(maps.composition.sum(["y", "x"]), np.sum(counts, axis=0))


def test_pixels_and_polygons_combine_each_variable_by_its_method(pipeline):
    shapely = needs.peer("shapely")
    needs.peer("geopandas")
    hive = pipeline("pyramid_hive")[0].select(bbox=(-100, 10, -60, 60))
    cells = hive.cell_metrics(None)
    expected = [cells["count"].sum(), cells.h_min.min(), cells.h_mean.mean(), len(cells)]
    names = ["count", "h_min", "h_mean", "n_cells"]
    row = hive.polygon_metrics(None, shapely.box(-100, 10, -60, 60)).loc[0]
    assert row[names].tolist() == pytest.approx(expected)
    pixel = hive.variables(crs="EPSG:6933", pixel_size=2e7)
    assert [pixel[name].item() for name in names] == pytest.approx(expected)
    mixed = hive.point_metrics("h_tdigest", cells.lon, cells.lat, ["h_min", "p0", "count"])
    assert list(mixed) == ["lon", "lat", "h_min", "p0", "count"]
    assert np.array_equal(mixed[["h_min", "count"]], cells[["h_min", "count"]])
    sparse = hive.cell_metrics(None, "h_mean", min_count=cells["count"].median())
    assert sparse.h_mean.isna().equals(cells["count"] < cells["count"].median())


def test_a_variable_without_a_method_is_not_folded(pipeline):
    coarse = pipeline("pyramid_hive")[0].select(order=8)
    with pytest.raises(ValueError, match="no method to fold 'h_mean'"):
        coarse.variables("h_mean")
    with pytest.warns(UserWarning, match="no method to fold h_mean"):
        assert set(coarse.variables()) == {"count", "h_min", "mask"}
    with pytest.raises(ValueError, match="not a dense variable"):
        coarse.variables("h_tdigest")


def test_windows_add_up_on_one_grid(pipeline):
    whole = pipeline("yearly_hive", window="all")[0].variables("count")["count"]
    years = [pipeline("yearly_hive", window=year)[0] for year in (2019, 2020, 2021)]
    assert np.array_equal(sum(year.variables()["count"].values for year in years), whole)


@pytest.mark.parametrize("rule", ["overlaps", "contained"])
def test_every_target_says_how_much_weight_was_in_doubt(pipeline, rule):
    shapely = needs.peer("shapely")
    needs.peer("geopandas")
    hive, expected = pipeline("timed_hive")
    period = expected["when"][2]
    hive = hive.select(when=(period["start"], period["end"]), straddling=rule)
    kept = period["overlapping" if rule == "overlaps" else "contained"]
    doubt = period["overlapping"] - period["contained"]
    field = FIELDS if hive.cell_metrics(FIELDS, "weight").weight.sum() == kept else FIELDS[0]
    cells = hive.cell_metrics(field, "weight")
    assert (cells.weight.sum(), cells.attrs["doubtful_weight"]) == (kept, doubt)
    for result in (
        hive.pixel_metrics(field, "weight"),
        hive.pixel_metrics(field, "weight", crs=6933, pixel_size=1e6),
        hive.polygon_metrics(field, shapely.box(-180, -90, 180, 90), "weight"),
        hive.point_metrics(field, 0, 0, "weight", radius=3e7),
    ):
        assert (result.weight.sum(), result.doubtful_weight.sum()) == (kept, doubt)
