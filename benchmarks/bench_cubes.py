"""Cubes, quantiles and canopy maps of a production-sized leaf."""

import numpy as np

import leafcube as lc
from benchmarks import harness
from leafcube.analysis.targets.grid.native import NativePlane
from leafcube.analysis.targets.grid.projected import ProjectedPlane

FIELD = "h_tdigest"
FRACTIONS = (0.02, 0.15, 0.5, 0.85, 0.98)


def _hive(kind="atl03"):
    return lc.open_hive(harness.synthetic_hive(kind))


class Results:
    params = (("quantiles", "canopy", "cube"), ("native", "projected"))
    param_names = ("result", "grid")

    def setup(self, result, grid):
        hive, crs = _hive(), "auto" if grid == "projected" else None
        options = {"resolution": 2} if result == "cube" else {}
        self.make = lambda **more: getattr(hive, result)(FIELD, crs=crs, **options, **more)
        self.make(ids=hive.leaves()[0].id + "11")

    def time_one_leaf(self, result, grid):
        self.make()

    def peakmem_one_leaf(self, result, grid):
        self.make()


class Lazy:
    def setup(self):
        self.hive = _hive()
        self.time_canopy_in_chunks()

    def time_planning(self):
        self.hive.cube(FIELD, z_range=(0, 64), chunks=256)

    def time_canopy_in_chunks(self):
        self.hive.canopy(FIELD, chunks=256).canopy_height.mean().compute()

    def peakmem_canopy_in_chunks(self):
        self.time_canopy_in_chunks()

    def time_intersection(self):
        self.hive.intersection(self.hive)


class Kernels:
    """The kernels of the grids, through the steps that call them, on 65,536 cells."""

    def setup(self):
        word = lc.morton.from_lonlat(-76.56, 38.89, 11)
        self.cells = lc.morton.to_nested(word)[0] * 4**8 + np.arange(4**8)
        self.native = NativePlane.around(self.cells, 19, "authalic")
        self.projected = ProjectedPlane.around(self.cells, 19, "authalic", None, None)
        boxes = self.projected.boxes(self.cells, 19)
        self.box = (*boxes[:, :2].min(axis=0).tolist(), *boxes[:, 2:].max(axis=0).tolist())
        self.shared, _ = self.projected.land(self.cells, self.box, self.box)
        self.pixels = (self.box[2] - self.box[0]) * (self.box[3] - self.box[1])
        self.values = np.random.default_rng(0).random(self.cells.size)
        offsets, self.targets, hits = self.shared.links
        self.sources = np.repeat(np.arange(self.cells.size), np.diff(offsets))
        self.parts = hits / self.shared.samples
        for warm in (self.time_centres, self.time_share, self.time_average):
            warm()

    def time_unfold(self):
        self.native.boxes(self.cells, 19)

    def time_centres(self):
        self.native.locate(np.arange(256), np.arange(256), *np.empty((2, 256, 256)))

    def time_centres_cell_by_cell(self):
        lc.morton.to_lonlat(lc.morton.from_nested(self.cells, 19))

    def time_project_and_link(self):
        self.projected.land(self.cells, self.box, self.box)

    def time_share(self):
        self.shared.fold(np.zeros((1, self.pixels)), self.values[None], "sum")

    def time_share_numpy(self):
        np.bincount(self.targets, self.values[self.sources] * self.parts, self.pixels)

    def time_average(self):
        out, seen = np.empty((1, self.pixels)), np.zeros(self.pixels, np.int64)
        self.shared.average(out, self.values[None], seen, np.empty((0, 0)))

    def time_average_numpy(self):
        sums = np.bincount(self.targets, self.values[self.sources] * self.parts)
        return sums / np.maximum(np.bincount(self.targets, self.parts), 1e-9)

    def peakmem_project_and_link(self):
        self.time_project_and_link()


def _quantiles():
    moczarr, root = harness.peer("moczarr"), str(harness.synthetic_hive("atl03"))
    return (
        lambda: lc.open_hive(root).quantiles(FIELD, FRACTIONS, rule="reference"),
        {"moczarr": lambda: moczarr.quantile_surface(moczarr.open_hive(root), FIELD, FRACTIONS)},
    )


def _intersection():
    moczarr = harness.peer("moczarr")
    first, second = (str(harness.synthetic_hive(kind)) for kind in ("atl03", "gedi"))
    return (
        lambda: lc.open_hive(first).intersection(lc.open_hive(second)),
        {"moczarr": lambda: list(moczarr.iter_occupancy_and(first, second))},
    )


def _north_up():
    hive = _hive()
    return lambda: hive.canopy(FIELD, crs="auto"), {"the native map": lambda: hive.canopy(FIELD)}


COMPARISONS = (
    harness.Comparison("north-up canopy map, atl03 leaf", _north_up, target=1 / 2.5),
    harness.Comparison("five quantiles, atl03 leaf", _quantiles, target=50),
    harness.Comparison("occupancy intersection, atl03 and gedi leaves", _intersection),
)


class CubeRatios(harness.Ratios):
    comparisons = COMPARISONS
