"""Planning: which leaves of a large hive an area touches, and which cells of a leaf."""

import functools
from pathlib import Path

import numpy as np

import leafcube as lc
from benchmarks import harness
from leafcube import cells as ranges
from leafcube.formats.hive.manifest import MANIFEST, Manifest, build_manifest
from leafcube.formats.hive.root_coverage import ROOT_COVERAGE, build_root_coverage
from leafcube.readers.hive.area import select
from leafcube.readers.hive.opening import open_catalog
from tests.readers.hive.trees import STAMP, group, saved

LEAVES = 2_000 if harness.QUICK else 100_000
LAYOUT = Manifest(shard_order=9, cell_order=19)
WRITTEN = "2026-01-01T00:00:00+00:00"
CENTRE = -100.0, 40.0


def coast(radius: float, vertices: int) -> dict:
    """A polygon round the hive's centre with bays at every scale."""
    angles = np.linspace(0, 2 * np.pi, vertices, endpoint=False)
    reach = radius * (1 + sum(0.15 * np.sin(3**k * angles) / 2**k for k in range(1, 9)))
    ring = CENTRE + reach[:, None] * np.c_[np.cos(angles), np.sin(angles)]
    return {"type": "Polygon", "coordinates": [ring.tolist()]}


AREAS = {
    "town": lambda: {"bbox": (-100.2, 39.8, -99.8, 40.2)},
    "state": lambda: {"geometry": coast(3.5, 50_000)},
    "continent": lambda: {"geometry": coast(20, 50_000)},
    "everything": dict,
}


@functools.cache
def large_hive() -> dict[str, bytes]:
    """Stamps alone, in memory. Every other shard is left out, so the root coverage is long."""
    every = np.arange(0, 12 * 4**9, 2)
    lon, lat = lc.morton.to_lonlat(lc.morton.from_nested(every, 9))
    shards = every[np.argsort(np.hypot(lon - CENTRE[0], lat - CENTRE[1]))[:LEAVES]]
    objects = {
        MANIFEST: build_manifest(LAYOUT, WRITTEN),
        ROOT_COVERAGE: build_root_coverage(shards, 9, WRITTEN),
    }
    stamp, cells = group(morton_hive_commit=STAMP), group(dggs={"latitude": "authalic-wgs84"})
    for shard in lc.morton.to_decimal(lc.morton.from_nested(shards, 9)).tolist():
        leaf = LAYOUT.leaf_path(shard)
        objects |= {f"{leaf}/zarr.json": stamp, f"{leaf}/19/zarr.json": cells}
    return objects


def plan(root, **area) -> list[str]:
    """Open a hive, and work out the path of every leaf that a read of the area would fetch."""
    catalog = open_catalog(root)
    return [leaf.path for leaf in catalog.leaves_at(catalog.shards(catalog.select(**area)))]


class PlanInALargeHive:
    params = (list(AREAS),)
    param_names = ("area",)

    def setup(self, area):
        self.root, self.area = large_hive(), AREAS[area]()
        plan(self.root, **AREAS["town"]())

    def time_open_and_plan(self, area):
        plan(self.root, **self.area)

    def peakmem_open_and_plan(self, area):
        plan(self.root, **self.area)

    def time_leaves_with_their_stamps(self, area):
        lc.open_hive(self.root).leaves(**self.area)

    def track_leaves(self, area):
        return len(plan(self.root, **self.area))


def _cells_of_a_leaf():
    shapely = harness.peer("shapely")
    plot = shapely.geometry.shape(coast(0.04, 2_000))
    shard = lc.morton.to_nested(lc.morton.from_lonlat(*CENTRE, 9))[0]
    cells = shard * 4**10 + np.arange(4**10)
    shapely.prepare(plot)

    def ours():
        return select(19, "authalic", geometry=plot).ranges(shard, 9)

    def every_centre():
        return shapely.intersects_xy(plot, *lc.morton.to_lonlat(lc.morton.from_nested(cells, 19)))

    assert np.array_equal(ranges.expanded(ours()), cells[every_centre()])
    return ours, {"shapely on every centre": every_centre}


class CellsOfALeaf:
    def setup(self):
        self.select = _cells_of_a_leaf()[0]

    def time_polygon(self):
        self.select()

    def peakmem_polygon(self):
        self.select()


def _planning_by_id():
    def write(path: Path) -> None:
        saved({key: large_hive()[key] for key in (MANIFEST, ROOT_COVERAGE)}, path)

    moczarr, root = harness.peer("moczarr"), str(harness.generated(f"coverage-{LEAVES}", write))
    ids = np.array([lc.morton.from_lonlat(*CENTRE, 4)], np.uint64)
    ours = functools.partial(plan, root, ids=ids)
    theirs = functools.partial(moczarr.candidate_leaves, root, aoi=ids)
    assert ours() == theirs()
    return ours, {"moczarr": theirs}


COMPARISONS = (
    harness.Comparison("hive: plan an area among 100,000 leaves", _planning_by_id),
    harness.Comparison("hive: cells of a leaf in a polygon", _cells_of_a_leaf),
)


class HiveRatios(harness.Ratios):
    comparisons = COMPARISONS
