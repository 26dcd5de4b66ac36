"""Real photons and airborne surveys whose ground is known, for `benchmarks.accuracy`."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

import leafcube as lc
from benchmarks import harness

STRIP, APART, SIGNAL, NOISE, WINDOW = 11, 30, 1.4, 6, 400
"""Tracks from a survey: metres wide and apart, photons a metre, and the noise's depth."""
GAP = 500
"""Metres between scenes that share a hive, so that none sees another."""
OPEN_WATER = 0.5
"""Where Amery's lakes were drawn shallower than this, in metres, ice stands above their level."""
CENTRE = -76.55, 38.9
"""Where scenes are put."""


def _metres(centre):
    return 111_200 * np.cos(np.radians(centre[1])), 111_200


def _degrees(x, y, centre):
    east, north = _metres(centre)
    return centre[0] + x / east, centre[1] + y / north


class Site(NamedTuple):
    """Points, and what is true of them."""

    lon: np.ndarray
    lat: np.ndarray
    z: np.ndarray
    above: np.ndarray
    """Each point's height above the true ground; NaN for noise."""
    ground_at: Callable

    def hive(self):
        lc.write_hive(store := {}, self.lon, self.lat, self.z)
        return lc.open_hive(store)

    def measured(self, names=None, **options):
        return self.hive().cell_metrics("h_tdigest", names, **options).set_index("id")

    def cells(self, names=None, **options):
        """Return the metrics of the cells that have signal, beside the truth."""
        cells, signal = self.measured(names, **options), np.isfinite(self.above)
        words = lc.morton.from_lonlat(self.lon[signal], self.lat[signal], 19)
        tops = pd.Series(self.above[signal]).groupby(words).quantile(0.98)
        cells["true_height"] = tops.set_axis(lc.morton.to_decimal(tops.index.to_numpy()))
        cells["true_ground"] = self.ground_at(cells.lon.to_numpy(), cells.lat.to_numpy())
        return cells.dropna(subset=["true_ground", "true_height"])


class Scene(NamedTuple):
    """The same in metres, east and north of anywhere."""

    x: np.ndarray
    y: np.ndarray
    z: np.ndarray
    above: np.ndarray
    ground_at: Callable

    def lonlat(self, x, y):
        return _degrees(x, y, CENTRE)

    def tracks(self, rng, *, noisy):
        """Yield what ICESat-2 might see of a survey, running north and then running east."""
        for across, along, way in ((self.x, self.y, 1), (self.y, self.x, -1)):
            for line in np.arange(rng.uniform(STRIP / 2, APART), across.max() - STRIP / 2, APART):
                strip = np.flatnonzero(abs(across - line) < STRIP / 2)
                length = np.ptp(along[strip]) if strip.size else 0
                chosen = rng.permutation(strip)[: int(SIGNAL * length)]
                if length < 80:
                    continue
                count = int(NOISE * length) * noisy
                at = np.r_[along[chosen], along[strip].min() + length * rng.random(count)]
                noise = np.median(self.z[strip]) + WINDOW * (rng.random(count) - 0.5)
                x, y = (np.full(at.size, line), at)[::way]
                above = np.r_[self.above[chosen], np.full(count, np.nan)]
                yield Scene(x, y, np.r_[self.z[chosen], noise], above, self.ground_at)


def side_by_side(scenes, centre=CENTRE):
    """Return one site that holds the scenes on a square lattice."""
    scenes = list(scenes)
    metres = _metres(centre)
    reach = max(abs(np.r_[scene.x, scene.y]).max() for scene in scenes)
    step, columns = 2 * reach + GAP, int(len(scenes) ** 0.5) + 1

    def ground_at(lon, lat):
        x, y = (lon - centre[0]) * metres[0], (lat - centre[1]) * metres[1]
        column, row, heights = np.rint(x / step), np.rint(y / step), np.full(x.size, np.nan)
        owners, x, y = row * columns + column, x - step * column, y - step * row
        for n, scene in enumerate(scenes):
            own = np.flatnonzero(owners == n)
            heights[own] = scene.ground_at(x[own], y[own])
        return heights

    x = np.concatenate([s.x + n % columns * step for n, s in enumerate(scenes)])
    y = np.concatenate([s.y + n // columns * step for n, s in enumerate(scenes)])
    z, above = (np.concatenate([scene[i] for scene in scenes]) for i in (2, 3))
    return Site(*_degrees(x, y, centre), z, above, ground_at)


def _triangulated(x, y, z, is_ground):
    x, y = x - x.min(), y - y.min()
    surface = harness.peer("scipy.interpolate").LinearNDInterpolator(
        np.c_[x[is_ground], y[is_ground]], z[is_ground]
    )
    above, walk = np.empty(z.size), np.lexsort((x, y // 5))  # a quick order for the search
    above[walk] = z[walk] - surface(x[walk], y[walk])
    return Scene(x, y, z, above, surface)


def las_survey(path, terrain=None):
    """Return a LAS file's points, over a triangulation of its ground and water classes.

    ``terrain`` is a raster of the heights that were taken off the points.
    """
    las = harness.peer("laspy").read(path)
    classes, unit = np.asarray(las.classification), las.header.parse_crs().axis_info[0]
    kept = ~np.isin(classes, (7, 18))
    x, y, z = las.xyz[kept].T * unit.unit_conversion_factor
    if terrain:
        with harness.peer("rasterio").open(terrain) as raster:
            at = (np.reshape(~raster.transform, (3, 3)) @ [x, y, np.ones(x.size)])[1::-1] - 0.5
            bilinear = harness.peer("scipy.ndimage").map_coordinates
            z = z + bilinear(raster.read(1).astype(float), at, order=1, mode="nearest")
    return _triangulated(x, y, z, np.isin(classes[kept], (2, 9)))


def survey(name):
    """Return an airborne survey of the outside test data."""
    folder = harness.outside("lidar", "las")
    if name == "ISPRS 53":
        x, y, z, label = np.loadtxt(folder / "isprs_samp53.txt").T
        return _triangulated(x, y, z, label == 0)
    if name == "Wellington":
        terrain = harness.outside("lidar", "rasters", "wellington_dtm.tif")
        return las_survey(folder / "wellington_normalised.laz", terrain)
    return las_survey(folder / ("4_6_crop.las" if name == "4_6_crop" else f"{name}.laz"))


def tracks(surveys, seeds, *, noisy):
    return side_by_side(
        track
        for seed in seeds
        for scene in surveys
        for track in scene.tracks(np.random.default_rng(seed), noisy=noisy)
    )


def wyoming(confidence):
    """Return the photons of at least this confidence, over ATL08's ground line."""
    h5py = harness.peer("h5py")
    atl03, atl08 = (harness.outside("lidar", "icesat2", f"atl0{n}_clip.h5") for n in (3, 8))
    with h5py.File(atl03) as photons, h5py.File(atl08) as land:
        lon, lat, z = (photons[f"gt1r/heights/{name}_ph"][:] for name in ("lon", "lat", "h"))
        kept = photons["gt1r/heights/signal_conf_ph"][:].max(axis=1) >= confidence
        segments, sizes = (
            photons[f"gt1r/geolocation/segment_{name}"][:] for name in ("id", "ph_cnt")
        )
        listed = pd.DataFrame({name: v[:] for name, v in land["gt1r/signal_photons"].items()})
    listed = listed[listed.ph_segment_id.isin(segments)]
    firsts = (np.cumsum(sizes) - sizes)[segments.searchsorted(listed.ph_segment_id)]
    rows, heights = firsts + listed.classed_pc_indx.to_numpy() - 1, listed.ph_h.to_numpy()
    above, north = np.full(z.size, np.nan), np.argsort(lat[rows])
    above[rows] = np.where(listed.classed_pc_flag > 0, heights, np.nan)
    line = lat[rows][north], (z[rows] - heights)[north]
    return Site(lon[kept], lat[kept], z[kept], above[kept], lambda _, at: np.interp(at, *line))


def _medians(lon, lat, z):
    """Return a function that gives the median of the heights in the cell at each place."""
    medians = pd.Series(z).groupby(lc.morton.from_lonlat(lon, lat, 19)).median()
    return lambda east, north: medians.reindex(lc.morton.from_lonlat(east, north, 19)).to_numpy()


def sea_ice():
    """Return a track near the North Pole. Its truth is a cell's median of confidence 4."""
    with harness.peer("h5py").File(harness.outside("hive", "real", "ATL03_gt1l.h5")) as file:
        lon, lat, z = (file[f"gt1l/heights/{name}_ph"][:] for name in ("lon", "lat", "h"))
        sure = file["gt1l/heights/signal_conf_ph"][:].max(axis=1) == 4
    return Site(lon, lat, z, np.where(sure, 0, np.nan), _medians(lon[sure], lat[sure], z[sure]))


def amery(pond, confidence, *, lake, least_depth=-np.inf):
    """Return a track over ice and melt lakes, whose truth is known on the one or the other.

    A lake's is the surface that people drew, where they drew the bed ``least_depth`` under it. Dry
    ice's is a cell's median of confidence 4.
    """
    path = harness.outside("lidar", "icesat2", f"amery_pond{pond}.csv")
    lat, lon, z, trust = np.loadtxt(path, delimiter=",", usecols=range(4)).T
    picks = pd.read_csv(path.with_name("amery_picks.csv")).query(f"pond == {pond}")
    dry_at = _medians(*(values[trust == 4] for values in (lon, lat, z)))

    def ground_at(east, north):
        drawn = picks.lat.to_numpy()
        apart = abs(north[:, None] - drawn).min(axis=1) * 111_600
        if lake:
            depth = np.interp(north, drawn, (picks.surface - picks.bed).fillna(0))
            is_lake = (apart < 3) & (depth >= least_depth)
            return np.where(is_lake, np.interp(north, drawn, picks.surface), np.nan)
        return np.where(apart > 20, dry_at(east, north), np.nan)

    kept = trust >= confidence
    return Site(lon[kept], lat[kept], z[kept], np.where(trust == 4, 0, np.nan)[kept], ground_at)
