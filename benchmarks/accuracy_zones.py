"""Pooled heights and intervals against known answers: ``python -m benchmarks.accuracy_zones``.

The references are plain NumPy over made-up or surveyed points, and share no code with leafcube.
"""

import sys
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyproj

import leafcube as lc
from benchmarks import harness, photon_sites

CRS, ORIGIN = 32618, np.array([365_000.0, 4_306_000.0])
STRONG, WEAK = 2.7, 0.7
"""Signal photons for each metre of track."""
DAY, NIGHT, WINDOW = 3.0, 0.05, 300
"""Noise photons for each metre of track, and the metres of height that they fill."""
RANGING, TALLER, HIGHER = 0.15, 0.5, 0.3
"""Deviations in metres: of a photon, and of a pass's bias in the trees and in all heights."""
_DEGREES = pyproj.Transformer.from_crs(CRS, 4326, always_xy=True)


class Forest(NamedTuple):
    """``crowns(rng, x, y)`` draws the height of a plant's return at each place."""

    plants: float
    """The share of the returns that plants give."""
    crowns: object

    def heights(self, rng, x, y):
        is_plant = rng.random(x.size) < self.plants
        return is_plant * self.crowns(rng, x, y) + rng.normal(0, RANGING, x.size)

    def truth(self):
        """Return the 98th percentile and the plant area index of a dense sample."""
        rng = np.random.default_rng(0)
        heights = self.heights(rng, *rng.uniform(0, 2000, (2, 10**6)))
        plants = (heights > 1).mean()
        return np.percentile(heights, 98), -2 * np.log(1 - plants / (plants + 1.5 * (1 - plants)))


def _trees(x, y):
    """A number in 0..1 for each crown of 7 m."""
    return (np.sin(np.floor(x / 7) * 12.9898 + np.floor(y / 7) * 78.233) * 43758.5453) % 1


FORESTS = {
    "broadleaf": Forest(0.7, lambda rng, x, y: 25 * rng.beta(5, 2, x.size)),
    "plantation": Forest(0.8, lambda rng, x, y: rng.normal(15, 1.5, x.size)),
    "uneven conifers": Forest(
        0.65, lambda rng, x, y: (15 + 20 * _trees(x, y)) * rng.beta(3, 1.5, x.size)
    ),
    "two storeys": Forest(
        0.75,
        lambda rng, x, y: np.where(_trees(x, y) < 0.4, 32, 12) * rng.beta(6, 1.5, x.size),
    ),
    "open woodland": Forest(0.3, lambda rng, x, y: 12 * rng.beta(4, 2, x.size)),
}
SCATTERED = Forest(0.7, lambda rng, x, y: 14 * (_trees(x, y) < 0.15) * rng.beta(5, 2, x.size))
STRIPED = Forest(0.7, lambda rng, x, y: 25 * rng.beta(5, 2, x.size) * (y % 240 < 120))
"""Strips of forest and of clearing, 120 m wide."""


def terrain(x, y):
    return 200 + 8 * np.sin(x / 130) + 6 * np.cos(y / 170)


def track(rng, forest, east, length, signal, noise):
    """Return x, y and z of a northward track. Each photon comes from somewhere in its footprint."""
    count, strays = rng.poisson([signal * length, noise * length])
    y = rng.uniform(0, length, count + strays)
    x = np.full(y.size, float(east))
    at = x[:count] + rng.normal(0, 2.75, count), y[:count] + rng.normal(0, 2.75, count)
    stray = terrain(x, y)[count:] + rng.uniform(-WINDOW / 2, WINDOW / 2, strays)
    return x, y, np.append(terrain(*at) + forest.heights(rng, *at), stray)


def degrees(x, y):
    return _DEGREES.transform(np.add(x, ORIGIN[0]), np.add(y, ORIGIN[1]))


def hive_of(tracks, times=None, store=None):
    x, y, z = map(np.concatenate, zip(*tracks, strict=True))
    if times is not None:
        times = np.repeat(times, [own[0].size for own in tracks])
    lc.write_hive(store := store or {}, *degrees(x, y), z, times=times)
    return lc.open_hive(store)


def beams(forest, signal, noise, *, apart=25, width=400, length=1000, seed=0):
    """Return the mean height and plant area at 100 m, and the mean height at 30 m and in cells."""
    rng = np.random.default_rng(seed)
    easts = np.arange(0, width, apart) + apart * rng.uniform(0.2, 0.8, width // apart)
    hive = hive_of([track(rng, forest, east, length, signal, noise) for east in easts])
    names = ["canopy_height", "pai", "weight"]
    coarse, fine = (hive.pixel_metrics(names=names, crs=CRS, pixel_size=s) for s in (100, 30))
    # A pixel that holds only a sliver of a cell says nothing of its size of pixel.
    coarse, fine = (
        m.where(m.weight > m.weight.where(m.mask == 2).median() / 2) for m in (coarse, fine)
    )
    found = coarse.canopy_height, coarse.pai, fine.canopy_height, hive.cell_metrics().canopy_height
    return [float(values.mean()) for values in found]


def strips(signal, noise, width=300):
    """Return the heights in squares of 30 m, in the middle of `STRIPED`'s forests and clearings."""
    rng, shapely = np.random.default_rng(0), harness.peer("shapely")
    hive = hive_of([track(rng, STRIPED, east, 960, signal, noise) for east in range(10, width, 25)])
    x, y = np.meshgrid(np.arange(0, width, 30), np.arange(45, 960, 120))
    squares = shapely.box(*degrees(x.ravel(), y.ravel()), *degrees(x.ravel() + 30, y.ravel() + 30))
    heights = hive.polygon_metrics(list(squares), names="canopy_height").canopy_height.to_numpy()
    return heights.reshape(x.shape)[::2], heights.reshape(x.shape)[1::2]


def passes(forest, count, *, signal=STRONG, loss=0.0, year=2019, seed=0, zones=(10, 20), side=200):
    """Return tracks and times. Each pass crosses each zone once, with biases of its own."""
    rng, tracks, times = np.random.default_rng(seed), [], []
    for column in range(zones[0]):
        for row in range(zones[1]):
            for number in range(count):
                taller, higher = rng.normal(0, (TALLER, HIGHER))

                def crowns(rng, x, y, taller=taller):
                    return forest.crowns(rng, x, y) + taller - loss

                east, noise = side * (column + rng.uniform(0.05, 0.95)), (DAY, NIGHT)[number % 2]
                x, y, z = track(rng, forest._replace(crowns=crowns), east, side, signal, noise)
                y = y + side * row
                tracks.append((x, y, z - terrain(x, y - side * row) + terrain(x, y) + higher))
                times.append(np.datetime64(f"{year}-01-01") + np.timedelta64(9 * number, "D"))
    return tracks, np.array(times)


def coverage(forest, count, signal, side=200, **options):
    """Return the share of zones whose 95% interval holds the truth, for height and for PAI."""
    tracks, times = passes(forest, count, signal=signal, side=side, **options)
    maps = hive_of(tracks, times).pixel_metrics(
        names=["canopy_height", "pai"], crs=CRS, pixel_size=side, interval=0.95
    )
    maps = maps.where((maps.n_passes == count) & (maps.n_cells >= side / 25 * count))
    rng = np.random.default_rng(0)
    x, y = rng.uniform(0, 2000, (2, 10**6))
    is_plant = rng.random(x.size) < forest.plants
    # The truth is what endless such passes would give, so their biases blur it.
    blurred = is_plant * (forest.crowns(rng, x, y) + rng.normal(0, TALLER, x.size))
    blurred += rng.normal(0, np.hypot(HIGHER, RANGING), x.size)
    truths = {"canopy_height": np.percentile(blurred, 98), "pai": forest.truth()[1]}
    known = maps.canopy_height.notnull()
    return [
        float(
            ((maps[f"{name}_low"] <= truth) & (truth <= maps[f"{name}_high"])).sum() / known.sum()
        )
        for name, truth in truths.items()
    ]


def significant(forest, count, loss, side=200, **options):
    """Return the mean change from a weak beam to a strong one, and its significant share."""
    early = passes(forest, count, signal=WEAK, side=side, **options)
    late = passes(forest, count, loss=loss, year=2022, seed=1, side=side, **options)
    hive = hive_of(early[0] + late[0], np.append(early[1], late[1]))
    maps = hive.pixel_metrics(
        names="canopy_height", crs=CRS, pixel_size=side, interval=0.95, by="year"
    )
    maps = maps.where((maps.n_cells >= side / 25 * count).all("time"))
    found = lc.change(maps.sel(time="2019"), maps.sel(time="2022"))
    known = found.canopy_height_se.notnull()
    return float(found.canopy_height.mean()), float(
        found.canopy_height_significant.sum() / known.sum()
    )


def plots(cloud, per_cell=None, radius=25):
    """Return the errors of plots in a survey, against the 98th percentile of all their points."""
    rng, known = np.random.default_rng(0), np.isfinite(cloud.above)
    grid = (np.arange(radius + 5, axis.max() - radius - 5, 30) for axis in (cloud.x, cloud.y))
    east, north = (axis.ravel() for axis in np.meshgrid(*grid))
    inside = [np.hypot(cloud.x - x, cloud.y - y) < radius for x, y in zip(east, north, strict=True)]
    sound = [own.sum() > 100 and known[own].mean() > 0.95 for own in inside]
    truth = [
        np.nanpercentile(cloud.above[own], 98) for own, ok in zip(inside, sound, strict=True) if ok
    ]
    lon, lat = cloud.lonlat(cloud.x, cloud.y)
    kept = np.arange(lon.size)
    if per_cell:
        cells = np.unique(lc.morton.from_lonlat(lon, lat, 19)).size
        kept = rng.permutation(kept)[: per_cell * cells]
    lc.write_hive(store := {}, lon[kept], lat[kept], cloud.z[kept])
    centres = cloud.lonlat(east[sound], north[sound])
    found = lc.open_hive(store).point_metrics(..., *centres, "canopy_height", radius=radius)
    return found.canopy_height.to_numpy() - truth


def wyoming(confidence):
    """Return canopy_height beside ATL08's ``h_canopy``, for its first eight segments of 100 m."""
    atl03, atl08 = (harness.outside("lidar", "icesat2", f"atl0{n}_clip.h5") for n in (3, 8))
    with harness.peer("h5py").File(atl08) as file:
        segments = file["gt1r/land_segments"]
        lon, lat, theirs = (
            segments[name][:8] for name in ("longitude", "latitude", "canopy/h_canopy")
        )
    lc.ingest(atl03, store := {}, confidence=confidence)
    found = lc.open_hive(store).point_metrics(lon=lon, lat=lat, names="canopy_height", radius=50)
    return pd.DataFrame({"ours": found.canopy_height, "h_canopy": theirs})


def print_table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(f"{v:.2f}" if isinstance(v, float) else str(v) for v in row) + " |")
    print(flush=True)


def print_beams(**options):
    cases = [(signal, noise) for signal in (STRONG, WEAK) for noise in (NIGHT, DAY)]
    labels = ["Strong, night", "Strong, day", "Weak, night", "Weak, day"]
    rows = []
    for name, forest in FORESTS.items():
        (height, area), found = (
            forest.truth(),
            np.array([beams(forest, *c, **options) for c in cases]),
        )
        errors = found - [height, area, height, height]
        cells = [f"{a:+.1f}/{c:+.1f}/{d:+.1f}" for a, _, c, d in errors]
        rows.append([name, f"{height:.1f}", *cells, abs(errors[:, 1]).max()])
    print_table(["Forest", "Height", *labels, "PAI"], rows)


def print_hard_cases():
    """A weak beam by day, on tracks too far apart to help each other, and beside clearings."""
    rows = []
    for name, forest in (FORESTS | {"scattered trees": SCATTERED}).items():
        found = (beams(forest, WEAK, DAY, apart=apart, width=16 * apart) for apart in (25, 300))
        rows.append([name, *(own[0] - forest.truth()[0] for own in found)])
    print_table(["Forest", "100 m pixels, tracks 25 m apart", "300 m apart"], rows)
    _, clearings = strips(WEAK, DAY, 1500)
    print(f"Clearings of 30 m that get trees over 5 m: {np.mean(clearings > 5):.0%}\n")


def print_plots():
    rows = []
    for name in ("bcts_1", "bcts_2", "Megaplot", "Topography", "autzen_trim"):
        whole, thin = (plots(photon_sites.survey(name), per_cell) for per_cell in (None, 8))
        rows.append([name, whole.size, np.nanmean(whole), np.nanstd(whole), np.nanmean(thin)])
    print_table(["Survey", "Plots", "Mean error", "Its deviation", "At 8 points a cell"], rows)


def print_wyoming():
    found = {"all": wyoming(-2), "confidence 2 and over": wyoming(2)}
    rows = []
    for name, table in found.items():
        errors = (table.ours - table.h_canopy).to_numpy(float)
        rows.append([name, *table.mean(), np.median(abs(errors)), np.sqrt(np.mean(errors**2))])
    print_table(["Photons", "Mean", "Mean `h_canopy`", "Median absolute error", "RMSE"], rows)


def print_intervals():
    rows = []
    for name in ("broadleaf", "uneven conifers"):
        for count in (3, 6, 20):
            found = [coverage(FORESTS[name], count, signal) for signal in (STRONG, WEAK)]
            same, felled = (significant(FORESTS[name], count, loss) for loss in (0, 5))
            shares = [f"{a:.0%}/{b:.0%}" for a, b in found]
            rows.append([name, count, *shares, *(f"{m:+.1f}/{s:.0%}" for m, s in (same, felled))])
    print_table(["Forest", "Passes", "Strong", "Weak", "No change", "A loss of 5 m"], rows)


def main(*words):
    warnings.simplefilter("ignore")
    for table in (print_beams, print_hard_cases, print_plots, print_wyoming, print_intervals):
        if not words or any(word in table.__name__ for word in words):
            table()


if __name__ == "__main__":
    main(*sys.argv[1:])
