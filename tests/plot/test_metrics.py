"""Pictures of metrics, of dense variables, and of tables."""

import numpy as np
import pytest

import leafcube as lc
from tests.plot.scenes import FIELD, shown_at
from tests.support import needs

BBOX = (-76.557, 38.907, -76.553, 38.910)
NAMES = ["weight", "ground", "top", "canopy_height", "rh75", "rh25", "p50", "pavd"]


@pytest.fixture(scope="module")
def metrics(forest):
    return forest.pixel_metrics(FIELD, NAMES, BBOX)


@pytest.fixture(scope="module")
def cells(forest):
    return forest.cell_metrics(FIELD, NAMES, BBOX)


def label(ax):
    return ax.images[0].colorbar.ax.get_ylabel()


def test_a_table_is_drawn_as_its_grid_is(metrics, cells):
    known = cells.dropna(subset="canopy_height")
    for data in (metrics, metrics.drop_vars("mask"), cells):
        ax = lc.plot.map(data)
        np.testing.assert_array_equal(shown_at(ax, known.lon, known.lat), known.canopy_height)
        assert label(ax).startswith("Canopy height")
        assert lc.plot.map(data, "weight").images[0].get_array().min() > 0
    ends = (-76.5568, 38.9072), (-76.5532, 38.9098)
    for ours, theirs in zip(
        *(lc.plot.transect(data, *ends).lines for data in (cells, metrics)), strict=True
    ):
        at = np.linspace(0, 400, 50)
        np.testing.assert_allclose(
            np.interp(at, *ours.get_data()), np.interp(at, *theirs.get_data())
        )
    assert label(lc.plot.map(metrics[["pavd", "mask", "ground"]])) == "Height of the ground (m)"
    assert "layer 5" in label(lc.plot.map(metrics.pavd.sel(layer=5)))


def test_profiles_of_metrics(metrics, cells):
    cell = cells.loc[cells.canopy_height.idxmax()]
    for data in (metrics, cells):
        line = lc.plot.profile(data, (cell.lon, cell.lat)).lines[0]
        assert np.array(line.get_data()).tolist() == [[25, 75], [cell.rh25, cell.rh75]]
        steps = lc.plot.profile(data, (cell.lon, cell.lat), "pavd").patches[0].get_data()
        assert steps.edges[:3].tolist() == [0, 5, 10]
        assert steps.values[:2].tolist() == [cell.pavd_0, cell.pavd_5]


def test_dense_variables():
    hive = lc.open_hive(needs.data("hive", "serc_hive"))
    dense = hive.variables(["h_mean", "count"])
    known = dense.stack(at=("y", "x")).dropna("at", subset=["h_mean"])
    np.testing.assert_array_equal(shown_at(lc.plot.map(dense), known.lon, known.lat), known.h_mean)
    assert label(lc.plot.map(dense, "count")).lower().startswith("count")
    assert lc.plot.transect(dense).lines
