"""Transects that find their own way."""

import numpy as np
import pandas as pd
import pytest

import leafcube as lc
from tests.plot.scenes import BBOX, FIELD, GEOD, hive_of, says_no_data
from tests.support import needs


def track(lon, lat, bearing, metres, bend=0.0):
    """Return places at ``metres`` along a track that ends ``bend`` metres to one side."""
    east, north, back = GEOD.fwd(*np.broadcast_arrays(lon, lat, bearing, metres))
    return GEOD.fwd(east, north, back + 90, bend * (metres / metres.max()) ** 2)[:2]


def table(*tracks, order=19):
    """Return a row for each place of each (lon, lat, height)."""
    lon, lat, height = (
        np.concatenate(part)
        for part in zip(*(np.broadcast_arrays(*one) for one in tracks), strict=True)
    )
    words, first = np.unique(lc.morton.from_lonlat(lon, lat, order), return_index=True)
    lon, lat = lc.morton.to_lonlat(words)
    rows = pd.DataFrame({"lon": lon, "lat": lat, "height": height[first]})
    rows.attrs = {"cell_order": order, "latitude": "authalic"}
    return rows


def drawn(ax):
    """Return the middle of each stretch of the first line that has a value, and that value."""
    x, y = (values.reshape(-1, 2) for values in ax.lines[0].get_data())
    known = np.isfinite(y[:, 0])
    return x.mean(axis=1)[known], y[known, 0]


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("lon", "lat", "bearing"), [(-76.5, 38.9, 5), (179.8, -17, 40), (20, 87.5, 80), (10, 0, 90)]
)
def test_a_long_track_is_followed_through_its_bend_and_its_gaps(lon, lat, bearing):
    metres = np.arange(0, 167_000, 7.0)
    seen = metres[(metres % 20_000 < 17_000) | (metres > 160_000)]
    main = (*track(lon, lat, bearing, seen, bend=400), seen / 1000)
    beside = track(*GEOD.fwd(lon, lat, bearing + 90, 90)[:2], bearing, metres[:9000], bend=57)
    rows = table(main, (*beside, -1.0))
    ax = lc.plot.transect(rows)
    kilometres, heights = drawn(ax)
    assert ax.get_xlabel() == "Distance (km)"
    assert ax.get_xlim()[1] == pytest.approx(167, abs=0.1)
    # It runs from the south, and an eastward track that bends left or right may end there.
    along = kilometres if heights[0] < heights[-1] else 167 - kilometres
    np.testing.assert_allclose(heights, along, atol=0.1)
    assert np.abs(np.diff(along)).max() < 3.2
    assert (np.abs(np.diff(along)) > 0.2).sum() == 8


@pytest.mark.parametrize("crs", [None, "auto"])
def test_through_chooses_among_crossing_tracks(crs):
    metres = np.arange(0, 1500, 3.0)
    first, second = track(10, 50, 10, metres), track(10.008, 50.002, -40, metres[:300])
    hive = hive_of(*np.hstack([first, second]), np.repeat([10.2, 30.2], [500, 300]))
    medians = hive.quantiles(FIELD, 0.5, crs=crs)
    for through, height, length in [(None, 10.2, 1500), ((10.008, 50.0021), 30.2, 900)]:
        ax = lc.plot.transect(medians, through=through)
        assert np.isclose(drawn(ax)[1], height).mean() > 0.9
        assert ax.get_xlim()[1] == pytest.approx(length, abs=45)
    curtain = lc.plot.transect(hive.cube(FIELD, crs=crs)).collections[0].get_array()
    assert curtain[0].count() > 0.9 * curtain.shape[1]


def test_each_real_gedi_shot_belongs_to_the_track_of_its_own_beam():
    shots = pd.read_csv(needs.data("hive", "real", "gedi_cerrado_l2a.csv"))
    lon, lat = shots[["longitude", "latitude"]].to_numpy().T
    beams = (shots["shot_number"] // 10**11).factorize()[0]  # its orbit and beam
    medians = hive_of(lon, lat, beams, orders=(9, 12, 18)).quantiles(FIELD, 0.5)
    for beam in set(beams):
        at = np.flatnonzero(beams == beam)
        ax = lc.plot.transect(medians, through=(lon[at[3]], lat[at[3]]))
        assert drawn(ax)[1].tolist() == [beam] * at.size
    assert drawn(lc.plot.transect(medians))[1].size == np.bincount(beams).max()


def test_few_cells_and_none(forest):
    assert drawn(lc.plot.transect(table(([10.0], [50.0], 7.0))))[1].tolist() == [7]
    far = lc.plot.transect(table(([10.0, 10.3], [50.0, 50.2], [1.0, 2.0])))
    assert drawn(far)[1].tolist() == [1, 2]
    assert says_no_data(lc.plot.transect(forest.canopy(FIELD, BBOX, min_count=1e6)))
    assert says_no_data(lc.plot.transect(table(([10.0], [50.0], 7.0))[:0]))


def test_bad_arguments():
    rows = table(([10.0], [50.0], 7.0))
    with pytest.raises(TypeError, match="end must be"):
        lc.plot.transect(rows, (10, 50))
    with pytest.raises(ValueError, match="either start and end, or through"):
        lc.plot.transect(rows, (10, 50), (11, 50), through=(10, 50))
    with pytest.raises(ValueError, match="lon and lat"):
        lc.plot.transect(rows.drop(columns="lon"))
