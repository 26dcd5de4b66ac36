import matplotlib.pyplot as plt
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure

import leafcube as lc
from leafcube.writers.demo import demo_photons, demo_surfaces
from tests.plot.scenes import BBOX, FIELD, GEOD, disc, hive_of, says_no_data
from tests.support import needs

START, END = (-76.559, 38.9115), (-76.551, 38.9060)


def _along(start, end, distances):
    bearing = GEOD.inv(*start, *end)[0]
    return GEOD.fwd(*np.broadcast_arrays(*start, bearing, distances))[:2]


def _steps(line):
    """Return the middle, length and value of each step of a transect's line."""
    x, y = line.get_data()
    return (x[::2] + x[1::2]) / 2, x[1::2] - x[::2], y[::2]


@pytest.mark.parametrize(
    ("start", "end"),
    [
        (START, END),
        ((179.99, -17), (-179.99, -17.01)),
        ((95, 87.3), (179, 87.3)),
        ((0, 89.99), (180, 89.99)),
        ((-76.56, 38.9), (2.35, 48.85)),
    ],
)
@pytest.mark.filterwarnings("ignore:no data")
def test_distance_is_geodesic(start, end):
    ax = lc.plot.transect(hive_of([0.0], [0.0], [1.0]).canopy(FIELD), start, end)
    metres = GEOD.inv(*start, *end)[2]
    unit, scale = ("km", 1000) if metres >= 5000 else ("m", 1)
    assert ax.get_xlabel() == f"Distance ({unit})"
    assert ax.get_xlim() == pytest.approx((0, metres / scale), rel=1e-5)


def test_a_curtain_shows_the_photons_of_each_cell_that_the_line_crosses(forest):
    mesh = lc.plot.transect(forest.cube(FIELD, BBOX), START, END).collections[0]
    edges, heights = mesh.get_coordinates()[0, :, 0], mesh.get_coordinates()[:, 0, 1]
    lon, lat, z, *_ = demo_photons()
    cells = lc.morton.from_lonlat(lon, lat, 19)
    clear = np.flatnonzero(np.diff(edges) > 4)  # a shorter step may be a corner that is grazed
    crossed = lc.morton.from_lonlat(*_along(START, END, (edges[clear] + edges[clear + 1]) / 2), 19)
    expected = [np.histogram(z[cells == cell].astype("f4"), heights)[0] for cell in crossed]
    assert clear.size > 50
    np.testing.assert_array_equal(mesh.get_array().filled(0).T[clear], expected)


@pytest.mark.parametrize(("crs", "width"), [(None, None), ("auto", None), (None, 40), ("auto", 40)])
def test_a_canopy_transect_follows_the_true_surfaces(forest, crs, width):
    ax = lc.plot.transect(forest.canopy(FIELD, BBOX, crs=crs, min_count=8), START, END, width=width)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["top", "ground"]
    (middles, _, top), (_, _, ground) = map(_steps, ax.lines)
    true_ground, true_canopy = demo_surfaces(*_along(START, END, middles))
    assert np.isfinite(ground).mean() > 0.75
    assert np.nanmedian(np.abs(ground - true_ground)) < 0.3
    assert np.nanmedian(np.abs(top - true_ground - true_canopy)) < 1.5
    assert ax.get_ylabel() == "Height (m)"


@pytest.mark.parametrize(("lon", "lat"), [(180, -17), (100, 87), (0, 41.9378)])
@pytest.mark.parametrize(("crs", "width"), [(None, None), (None, 30), ("EPSG:4326", None)])
def test_a_transect_of_a_disc_has_its_diameter(lon, lat, crs, width):
    start, end = (GEOD.fwd(lon, lat, bearing, 500)[:2] for bearing in (225, 45))
    heights = disc(lon, lat).quantiles(FIELD, 0.5, crs=crs)
    middles, lengths, values = _steps(lc.plot.transect(heights, start, end, width=width).lines[0])
    assert lengths[np.isfinite(values)].sum() == pytest.approx(600, abs=60)
    np.testing.assert_allclose(values[(middles > 230) & (middles < 460)], 10)
    np.testing.assert_allclose(values[(middles > 540) & (middles < 770)], 20)


def test_a_swath_is_the_mean_of_the_cells_with_data_within_it():
    lon, lat, _ = GEOD.fwd([10.0] * 3, [0.0] * 3, [0, 180, 0], [30, 30, 90])
    hive, line = hive_of(lon, lat, [10.0, 20.0, 90.0]), ((9.9, 0), (10.07, 0))
    ax = lc.plot.transect(hive.quantiles(FIELD, 0.5), *line, width=100)
    values = _steps(ax.lines[0])[2]
    assert values[np.isfinite(values)].tolist() == [15]
    curtain = lc.plot.transect(hive.cube(FIELD), *line, width=100).collections[0]
    assert curtain.get_array().compressed().tolist() == [0.5, 0.5]
    counts = _steps(
        lc.plot.transect(hive.canopy(FIELD), *line, "total_weight", width=100).lines[0]
    )[2]
    assert counts[np.isfinite(counts)].tolist() == [1]


def test_quantiles_are_one_line_each(forest):
    ax = lc.plot.transect(forest.quantiles(FIELD, [0.1, 0.9], BBOX), START, END)
    legend = ax.get_legend()
    assert [text.get_text() for text in legend.get_texts()] == ["quantile 0.9", "quantile 0.1"]
    assert legend.get_lines()[0].get_color() == ax.lines[1].get_color()
    assert np.nanmean(ax.lines[1].get_ydata() - ax.lines[0].get_ydata()) > 10


def test_a_lazy_cube_gives_the_same_sections(forest):
    eager, lazy = (forest.cube(FIELD, BBOX, chunks=chunks) for chunks in (None, 64))
    curtains = [lc.plot.transect(cube, START, END).collections[0] for cube in (eager, lazy)]
    np.testing.assert_array_equal(*(curtain.get_array().filled(0) for curtain in curtains))
    profiles = [lc.plot.profile(cube).patches[0].get_data().values for cube in (eager, lazy)]
    np.testing.assert_array_equal(*profiles)


@settings(max_examples=20)
@given(
    lon=st.floats(-180, 180) | st.sampled_from([-180, -90, 0, 45, 180]),
    lat=st.floats(-90, 90),
    latitude=st.sampled_from(["authalic", "geodetic-spherical"]),
)
def test_a_profile_is_of_the_cell_that_holds_the_point(lon, lat, latitude):
    rng = np.random.default_rng(1)
    east, north, _ = GEOD.fwd(
        [lon] * 200, [lat] * 200, rng.uniform(0, 360, 200), rng.uniform(0, 30, 200)
    )
    east[0], north[0], z = lon, lat, rng.integers(0, 30, 200) + 0.25
    cube = hive_of(east, north, z, orders=(15, 17, 19), latitude=latitude).cube(FIELD)
    weights, edges, _ = (
        lc.plot.profile(cube, (lon, lat), ax=Figure().subplots()).patches[0].get_data()
    )
    cells = lc.morton.from_lonlat(east, north, 19, latitude=latitude)
    np.testing.assert_array_equal(weights, np.histogram(z[cells == cells[0]], edges)[0])


def test_a_profile_without_a_point_is_of_the_fullest_cell():
    hive = hive_of([10.0, 10.001, 10.001, 10.001], [50.0] * 4, [1.0, 5.0, 6.0, 9.0])
    ax = lc.plot.profile(hive.cube(FIELD))
    assert ax.patches[0].get_data().values.sum() == 3
    assert ax.get_title().startswith(("10.001", "10.0009"))
    assert ax.get_ylabel() == "Height (m)"
    line = lc.plot.profile(hive.quantiles(FIELD, [1, 0, 0.5])).lines[0]
    assert line.get_xydata().tolist() == [[0, 5], [0.5, 6], [1, 9]]
    line = lc.plot.profile(hive.canopy(FIELD, ground=4, percentiles=[50, 100])).lines[0]
    assert line.get_xydata().tolist() == [[50, 2], [100, 5]]


def test_a_profile_takes_a_cell_a_sum_or_one_bin():
    cube = hive_of([10.0, 10.0], [50.0, 50.0], [1.1, 5.1]).cube(FIELD, resolution=2)
    for data in (cube.isel(y=0, x=0), cube.weight.sum(("y", "x"))):
        weights, edges, _ = lc.plot.profile(data).patches[0].get_data()
        np.testing.assert_array_equal(weights, np.histogram([1.1, 5.1], edges)[0])
    one_bin = lc.plot.profile(cube.weight.sel(z=slice(0, 2))).patches[0].get_data()
    assert one_bin.edges.tolist() == [0, 2]


def test_a_pair_s_profile_shows_shares_under_their_names():
    photons, flux = (
        hive_of([10.0] * 2, [50.0] * 2, [1, 9]),
        hive_of([10.0], [50.0], [5], weights=[0.3]),
    )
    ax = lc.plot.profile(lc.pair(photons, FIELD, flux, FIELD, names=("_old", "new")))
    assert [patch.get_data().values.max() for patch in ax.patches] == [0.5, 1]
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["_old", "new"]


def test_pictures_that_share_a_height_axis_all_fit_it():
    cube = hive_of([10.0, 10.01], [50.0] * 2, [1.0, 60.0]).cube(FIELD)
    left, right = Figure().subplots(1, 2, sharey=True)
    lc.plot.transect(cube, (10.009, 50), (10.011, 50), ax=left)
    lc.plot.profile(cube, (10, 50), ax=right)
    low, high = left.get_ylim()
    assert low <= 1 < 60 < high


def test_a_real_waveform_has_its_ground_where_nasa_found_it():
    table = np.genfromtxt(
        needs.data("hive", "real", "gedi_cerrado_l2a.csv"), delimiter=",", names=True
    )
    cube = lc.open_hive(needs.data("hive", "real", "gedi_cerrado")).cube("rx_flux")
    for shot in table[::60]:
        ax = lc.plot.profile(cube, (shot["longitude"], shot["latitude"]))
        weights, edges, _ = ax.patches[0].get_data()
        median = np.interp(0.5, np.r_[0, weights.cumsum()] / weights.sum(), edges)
        assert median == pytest.approx(shot["elev_lowestmode"] + shot["rh50"], abs=0.3)


@pytest.mark.parametrize("crs", [None, "auto"])
def test_swapped_coordinates_warn_with_the_extent(forest, crs):
    cube = forest.cube(FIELD, BBOX, crs=crs)
    with pytest.warns(UserWarning, match=r"no data at .* spans \(-76\.5") as caught:
        assert says_no_data(lc.plot.profile(cube, START[::-1]))
    assert caught[0].filename == __file__
    for width in (None, 50):
        with pytest.warns(UserWarning, match="no data from"):
            assert says_no_data(lc.plot.transect(cube, START[::-1], END[::-1], width=width))


def test_titles_are_text_and_the_axes_given_are_used(forest):
    figure, (left, right) = plt.subplots(1, 2)
    cube = forest.cube(FIELD, BBOX)
    assert lc.plot.transect(cube, START, END, ax=left, title=r"$\bad$", colorbar=False) is left
    assert lc.plot.profile(cube, ax=right, title=r"$\bad$") is right
    figure.canvas.draw()
    assert len(figure.axes) == 2


def test_bad_arguments_name_the_cause_and_leave_no_figure(forest):
    cube = forest.cube(FIELD, BBOX)
    for call, error, message in [
        (lambda: lc.plot.transect(cube, START, START), ValueError, "no one line"),
        (lambda: lc.plot.transect(cube, (0, 0), (180, 0)), ValueError, "no one line"),
        (lambda: lc.plot.transect(cube, (38, -120), END), ValueError, "longitude comes first"),
        (lambda: lc.plot.transect(cube, START, (np.nan, 0)), ValueError, "end must be finite"),
        (lambda: lc.plot.transect(cube, START, END, width=0), ValueError, "width"),
        (lambda: lc.plot.profile(cube, *START), TypeError, r"\(longitude, latitude\)"),
        (lambda: lc.plot.profile(cube, START, "mask"), ValueError, "one value to a cell"),
        (lambda: lc.plot.profile(cube.isel(y=0, x=0), START), ValueError, "one cell already"),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert not plt.get_fignums()
