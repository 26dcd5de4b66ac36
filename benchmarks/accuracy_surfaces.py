"""Measure a ground from classified points against each survey's own, for docs/accuracy.md.

    python -m benchmarks.accuracy_surfaces

It reads ``lidar/`` in the outside test data, and needs laspy, rasterio and SciPy.
"""

import numpy as np
import pandas as pd

import leafcube as lc
from benchmarks import harness

LOCAL = "+proj=aeqd +lon_0=-76.56 +lat_0=38.89 +datum=WGS84"
STRIP, APART, PHOTONS = 11, 35, 0.5
"""Tracks from a cloud: metres wide and apart, and ground photons a metre."""


def _to_degrees(*places, **options):
    pyproj = harness.peer("pyproj")
    return pyproj.Transformer.from_crs(LOCAL, 4326, always_xy=True).transform(*places, **options)


def _ground_points(name):
    """Return a survey's ground as (n, 3) metres, from its south-west corner."""
    if name == "isprs_samp53":
        table = np.loadtxt(harness.outside("lidar", "las", f"{name}.txt"))
        points = table[table[:, 3] == 0, :3]
    else:
        las = harness.peer("laspy").read(harness.outside("lidar", "las", f"{name}.laz"))
        points = las.xyz[np.isin(las.classification, (2, 9))]
        points *= 0.3048 if name == "autzen_trim" else 1
    if name == "wellington_normalised":
        path = harness.outside("lidar", "rasters", "wellington_dtm.tif")
        with harness.peer("rasterio").open(path) as dtm:
            heights, (a, _, c, _, e, f) = dtm.read(1, masked=True).filled(np.nan), dtm.transform[:6]
        places = [(points[:, 1] - f) / e - 0.5, (points[:, 0] - c) / a - 0.5]
        ndimage = harness.peer("scipy.ndimage")
        points[:, 2] = ndimage.map_coordinates(heights, places, order=1, mode="nearest")
    points = points[np.isfinite(points[:, 2])]
    return points - [*points[:, :2].min(axis=0), 0]


def _tracks(points, rng):
    for axis in (0, 1):
        for line in np.arange(STRIP, points[:, axis].max() - STRIP / 2, APART):
            if len(strip := points[abs(points[:, axis] - line) < STRIP / 2]) > 9:
                strip = rng.permutation(strip)[: int(PHOTONS * np.ptp(strip[:, 1 - axis]))]
                strip[:, axis] = line
                yield strip


def _measured(points, truth):
    lc.write_hive(root := {}, *_to_degrees(points[:, 0], points[:, 1]), points[:, 2])
    names = ["ground", "ground_error", "p50"]
    cells = lc.open_hive(root).cell_metrics("h_tdigest", names, ground="h_tdigest")
    true = truth(*_to_degrees(cells.lon.to_numpy(), cells.lat.to_numpy(), direction="INVERSE"))
    bound = cells.ground_error
    return pd.DataFrame({"plane": cells.ground - true, "median": cells.p50 - true, "bound": bound})


def main():
    print("| Survey | Points | RMSE | Of the cell's median | Median `ground_error` | It holds |")
    print("| --- | --- | --- | --- | --- | --- |")
    names = "bcts_1", "bcts_2", "autzen_trim", "Topography", "isprs_samp53", "wellington_normalised"
    for name in names:
        points, rng = _ground_points(name), np.random.default_rng(0)
        truth = harness.peer("scipy.interpolate").LinearNDInterpolator(points[:, :2], points[:, 2])
        for kind, parts in (("all", [points]), ("tracks", _tracks(points, rng))):
            cells = pd.concat(_measured(part, truth) for part in parts).dropna()
            plane, median = np.sqrt((cells[["plane", "median"]] ** 2).mean())
            held = (abs(cells.plane) <= cells.bound).mean()
            figures = f"{plane:.2f} | {median:.2f} | {cells.bound.median():.2f} | {held:.0%}"
            print(f"| `{name}` | {kind} | {figures} |")


if __name__ == "__main__":
    main()
