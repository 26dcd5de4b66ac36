import subprocess
import sys

import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr

import leafcube as lc
from tests.plot.scenes import BBOX, FIELD, disc, hive_of, rendered, says_no_data, shown_at
from tests.support import needs

RED_IS_HIGH = {"cmap": "bwr", "vmin": 10, "vmax": 20}

FIVE_LINES = """\
import leafcube as lc
hive = lc.open_hive("{root}")
bbox = (-76.566, 38.900, -76.546, 38.916)
cube = hive.cube("h_tdigest", bbox=bbox)
lc.plot.map(cube).figure.savefig("cube.png")
"""


def test_open_select_cube_and_plot_take_five_lines(forest_root, tmp_path):
    script = FIVE_LINES.format(root=forest_root.as_posix())
    assert len(script.splitlines()) == 5
    subprocess.run(
        [sys.executable, "-W", "error::UserWarning", "-c", script], cwd=tmp_path, check=True
    )
    picture = plt.imread(tmp_path / "cube.png")[..., :3]
    assert (np.ptp(picture, axis=2) > 0.1).mean() > 0.4


def _red_and_blue(ax):
    red, _, blue = rendered(ax).transpose(2, 0, 1)
    return red - blue > 128, blue - red > 128


def _assert_is_round(filled):
    rows, columns = np.nonzero(filled)
    narrow, wide = np.linalg.eigvalsh(np.cov(rows, columns))
    assert np.sqrt(wide / narrow) < 1.03
    return rows.mean(), columns.mean()


@pytest.mark.parametrize(
    ("lon", "lat", "crs", "latitude"),
    [
        (-76.56, 38.89, None, "authalic"),
        (-76.56, 38.89, None, "geodetic-spherical"),
        (180, -17, None, "authalic"),
        (100, 87, None, "authalic"),
        (180, 87, None, "authalic"),
        (0, 41.9378, None, "authalic"),  # three base cells meet
        (-75, 38.89, "auto", "authalic"),
        (-45, 87, "auto", "authalic"),
        (180, 60, "EPSG:4326", "authalic"),
    ],
)
def test_a_disc_is_round_and_north_is_up(lon, lat, crs, latitude):
    heights = disc(lon, lat, latitude=latitude).quantiles(FIELD, 0.5, crs=crs)
    ax = lc.plot.map(heights.height, **RED_IS_HIGH)
    red, blue = _red_and_blue(ax)
    row, column = _assert_is_round(red | blue)
    rows, columns = np.nonzero(red)
    bearing = np.degrees(np.arctan2(columns.mean() - column, row - rows.mean()))
    assert bearing == pytest.approx(45, abs=3)
    assert red.sum() / (red | blue).sum() == pytest.approx(0.25, abs=0.02)
    if crs != "auto":
        assert (np.mean(ax.get_xlim()) - lon + 180) % 360 - 180 == pytest.approx(0, abs=0.01)
        assert np.mean(ax.get_ylim()) == pytest.approx(lat, abs=2e-4)
        ticks = [label.get_text().replace("\N{MINUS SIGN}", "-") for label in ax.get_xticklabels()]
        assert all(abs(float(tick)) <= 180 for tick in ticks)
        assert len(set(ticks)) == len(ticks)


@pytest.mark.parametrize(("lat", "pole", "up"), [(89.999, "North", -1), (-89.999, "South", 1)])
def test_a_disc_around_a_pole_is_round(lat, pole, up):
    ax = lc.plot.map(disc(0, lat).quantiles(FIELD, 0.5), **RED_IS_HIGH)
    _assert_is_round(np.isfinite(ax.images[0].get_array().filled(np.nan)))
    assert pole in ax.get_xlabel()
    # The centre is 0.11 km down the prime meridian, where east is to the right and north is up.
    centre = 0.1117 * up
    assert shown_at(ax, [0.1, -0.1, 0.1], centre + np.array([0.1, 0.1, -0.1])).tolist() == [
        20,
        10,
        10,
    ]


@pytest.mark.parametrize("cut", [{}, {"y": slice(None, None, -1)}, {"x": slice(20, 50)}])
def test_every_cell_is_drawn_at_its_own_coordinates(forest, cut):
    top = forest.canopy(FIELD, BBOX).top.isel(cut).transpose("x", "y")
    known = top.notnull().values
    lon, lat = (top[name].transpose("x", "y").values[known] for name in ("lon", "lat"))
    np.testing.assert_array_equal(shown_at(lc.plot.map(top), lon, lat), top.values[known])


@pytest.mark.parametrize("factor", [1, 3])
def test_a_projected_grid_is_drawn_pixel_for_pixel(forest, factor):
    top = (
        forest.canopy(FIELD, BBOX, crs="auto")
        .top.coarsen(y=factor, x=factor, boundary="trim")
        .mean()
    )
    ax = lc.plot.map(top)
    rows, columns = np.nonzero(top.notnull().values)
    np.testing.assert_array_equal(
        shown_at(ax, top.x[columns], top.y[rows]), top.values[rows, columns]
    )
    assert ax.images[0].get_array().count() == rows.size
    assert (ax.get_xlabel(), ax.get_ylabel()) == (
        "Easting (m), WGS 84 / UTM zone 18N",
        "Northing (m)",
    )


@pytest.mark.parametrize("crs", [None, "auto"])
def test_one_cell_is_drawn_with_its_own_area(crs):
    ax = lc.plot.map(hive_of([10.0], [0.5], [7.0]).quantiles(FIELD, 0.5, crs=crs))
    image, (left, right, bottom, top) = ax.images[0].get_array(), ax.images[0].get_extent()
    area = image.count() / image.size * (right - left) * (top - bottom)
    assert set(image.compressed()) == {7.0}
    if crs is None:
        assert area * 111_320 * 110_574 == pytest.approx(12.44**2, rel=0.02)


@pytest.mark.parametrize("chunks", [None, 32])
def test_a_cube_shows_its_median_height(chunks):
    hive = hive_of([10.0] * 5 + [10.001], [50.0] * 6, [1.1, 2.1, 3.1, 40.1, 41.1, 9.1])
    ax = lc.plot.map(hive.cube(FIELD, chunks=chunks))
    assert set(ax.images[0].get_array().compressed()) == {3.25, 9.25}
    assert ax.images[0].colorbar.ax.get_ylabel() == "Median height (m)"


def test_each_kind_of_result_has_a_default(forest):
    def label(*arguments):
        return lc.plot.map(*arguments).images[0].colorbar.ax.get_ylabel()

    canopy = forest.canopy(FIELD, BBOX)
    assert label(canopy) == "Canopy height (m)"
    assert label(canopy.rh.sel(percentile=75)) == "Relative height, percentile 75 (m)"
    assert label(forest.quantiles(FIELD, [0.1, 0.6, 0.9], BBOX)) == "Height at the quantile 0.6 (m)"
    bar = lc.plot.map(lc.pair(forest, FIELD, forest, FIELD, BBOX)).images[0].colorbar
    assert bar.ax.get_yticklabels()[2].get_text().split() == ["has", "data"]
    assert lc.plot.map(canopy, "total_weight").images[0].get_array().min() >= 1


def test_one_stray_does_not_set_the_colours(forest):
    top = forest.canopy(FIELD, BBOX).top
    highest = float(top.max())
    top[top.shape[0] // 2, top.shape[1] // 2] = 900
    image = lc.plot.map(top).images[0]
    assert image.norm.vmax <= highest
    assert image.colorbar.extend == "both"
    assert lc.plot.map(top, norm="log").images[0].norm.vmax == 900


def test_cells_too_small_to_see_are_averaged_and_none_is_lost():
    along = np.linspace(0, 1, 40_000)
    ax = lc.plot.map(hive_of(10 + 0.3 * along, 50 + 0.2 * along, 100 * along).quantiles(FIELD, 0.5))
    (lon, lat), heights = ax.collections[0].get_offsets().T, ax.collections[0].get_array()
    np.testing.assert_allclose(heights, (lon - 10) / 0.3 * 100, atol=0.4)
    np.testing.assert_allclose(heights, (lat - 50) / 0.2 * 100, atol=0.4)
    assert np.diff(np.sort([0, *heights, 100])).max() < 0.5


def test_a_large_dense_grid_is_an_overview():
    lon, lat = np.meshgrid(np.linspace(0, 20, 700), np.linspace(-10, 10, 700))
    ax = lc.plot.map(hive_of(lon, lat, lon, orders=(3, 6, 11)).quantiles(FIELD, 0.5))
    assert max(ax.images[0].get_array().shape) == 400
    np.testing.assert_allclose(shown_at(ax, [2, 11, 18], [-8, 0, 9]), [2, 11, 18], atol=0.06)


def test_real_photons_400_km_apart_at_87_north_both_show(tmp_path):
    lc.ingest(needs.data("hive", "real", "ATL03_gt1l.h5"), tmp_path)
    ax = lc.plot.map(lc.open_hive(tmp_path).cube(FIELD))
    x, y = ax.collections[0].get_offsets().T
    np.testing.assert_allclose(np.hypot(x, y), 302, atol=2)
    assert set((np.degrees(np.arctan2(x, -y)) / 2).round() * 2) <= {94, 96, 178, 180}
    assert np.ptp(x) > 290


def test_it_draws_on_the_axes_given_and_keeps_text_as_text(forest):
    figure, (left, right) = plt.subplots(1, 2)
    top = forest.canopy(FIELD, BBOX).top.assign_attrs(long_name=r"$\nonsense$", units="$")
    assert lc.plot.map(top, ax=left, title=r"$5_^ or \frac$6") is left
    lc.plot.map(top, ax=right, colorbar=False)
    figure.canvas.draw()  # as formulas, neither would parse
    assert left.get_title() == r"$5_^ or \frac$6"
    assert (len(figure.axes), plt.get_fignums()) == (3, [figure.number])


def test_a_reopened_file_is_drawn_like_the_result(forest, tmp_path):
    canopy = forest.canopy(FIELD, BBOX)
    canopy.to_netcdf(tmp_path / "canopy.nc")
    with xr.open_dataset(tmp_path / "canopy.nc") as saved:
        np.testing.assert_array_equal(rendered(lc.plot.map(saved)), rendered(lc.plot.map(canopy)))


@pytest.mark.parametrize("method", ["cube", "quantiles", "canopy"])
@pytest.mark.parametrize("crs", [None, "auto"])
def test_every_picture_of_an_empty_result_says_so(forest, method, crs):
    with pytest.warns(UserWarning, match="no data"):
        empty = getattr(forest, method)(FIELD, bbox=(0, 0, 1, 1), crs=crs)
    assert says_no_data(lc.plot.map(empty))
    assert says_no_data(lc.plot.transect(empty, (0, 0), (1, 1)))
    assert says_no_data(lc.plot.profile(empty))
    assert says_no_data(lc.plot.profile(empty, (0.5, 0.5)))


def test_a_grid_of_nan_says_so(forest):
    assert says_no_data(lc.plot.map(forest.canopy(FIELD, BBOX, min_count=1e6)))


def test_bad_arguments_name_the_cause_and_leave_no_figure(forest):
    canopy = forest.canopy(FIELD, BBOX)
    for arguments, error, message in [
        ((canopy, "hieght"), ValueError, "'canopy_height'.*got 'hieght'"),
        ((canopy, "rh"), ValueError, r"\.sel\(percentile=98"),
        ((canopy.top, "ground"), ValueError, "is for a Dataset"),
        ((canopy.top.drop_vars("lon"),), ValueError, "lacks lon"),
        ((canopy.top.isel(y=0),), ValueError, "has dimensions"),
        ((canopy.top.values,), TypeError, "got ndarray"),
        ((forest,), TypeError, "got Hive"),
    ]:
        with pytest.raises(error, match=message):
            lc.plot.map(*arguments)
    assert not plt.get_fignums()


def test_without_matplotlib_it_says_what_to_install(forest, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match="pip install matplotlib"):
        lc.plot.map(forest.canopy(FIELD, BBOX))
