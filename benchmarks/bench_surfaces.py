"""A plot under a huge DEM. ``python -m benchmarks.bench_surfaces`` prints the memory it adds."""

import subprocess
import sys

import numpy as np

import leafcube as lc
from benchmarks import harness

SIDE, PLOT = 40_000, 400
"""In pixels of 1 m."""
WEST, NORTH, UTM = 345_000, 4_326_000, "EPSG:32618"
LAYOUTS = ("tiled", "striped")
_PEAK = """
import re, sys, leafcube as lc
ground = sys.argv[2] if sys.argv[2:] else 100.0
maps = lc.open_hive(sys.argv[1]).pixel_metrics("h_tdigest", ground=ground)
assert abs(maps.ground - 100).max() < 1e-6
print(1024 * int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]))
"""


def _places(count):
    pyproj, rng = harness.peer("pyproj"), np.random.default_rng(0)
    x, y = SIDE / 2 + rng.uniform(0, PLOT, (2, count))
    return pyproj.Transformer.from_crs(UTM, 4326, always_xy=True).transform(WEST + x, NORTH - y)


def _plot():
    heights = np.random.default_rng(1).choice([100.0, 120.0], 20_000)
    return harness.generated("plot", lambda root: lc.write_hive(root, *_places(20_000), heights))


def _dem(layout):
    """Return a DEM of 6.4 GB. Only the blocks near the plot take room on the disk."""
    rasterio = harness.peer("rasterio")

    def write(path):
        shape = {"width": SIDE, "height": SIDE, "count": 1, "dtype": "float32", "crs": UTM}
        shape |= {"transform": rasterio.Affine(1, 0, WEST, 0, -1, NORTH), "sparse_ok": True}
        with rasterio.open(
            path, "w", "GTiff", tiled=layout == "tiled", compress="deflate", **shape
        ) as file:
            span = SIDE // 2 - 100, SIDE // 2 + PLOT + 100
            file.write(np.full((PLOT + 200,) * 2, 100, "f4"), 1, window=(span, span))

    return harness.generated(f"dem-{layout}.tif", write)


def _peak(*ground):
    return int(subprocess.check_output([sys.executable, "-c", _PEAK, _plot(), *ground]))


class PlotUnderADem:
    params = (LAYOUTS,)
    param_names = ("layout",)
    timeout = 300

    def setup(self, layout):
        self.hive, self.dem = lc.open_hive(_plot()), _dem(layout)
        self.time_metrics(layout)

    def time_metrics(self, layout):
        self.hive.pixel_metrics("h_tdigest", ground=self.dem)

    def track_more_memory(self, layout):
        return (_peak(self.dem) - _peak()) / 1e6

    track_more_memory.unit = "MB"


if __name__ == "__main__":
    _peak()  # so that the kernels are compiled
    without = _peak()
    for layout in LAYOUTS:
        print(f"{layout}: {(_peak(_dem(layout)) - without) / 1e6:.0f} MB more than without a DEM")
