"""Metrics by pixel, cell, point and polygon, on production-sized leaves."""

import numpy as np

import leafcube as lc
from benchmarks import harness

FIELD = "h_tdigest"
POINTS, POLYGONS = (500, 50) if harness.QUICK else (10_000, 1_000)


def _hive(kind="atl03"):
    hive = lc.open_hive(harness.synthetic_hive(kind))
    return hive.select(ids=hive.leaves()[0].id + "11") if harness.QUICK else hive


def _job(hive, target):
    """Return what makes the default metrics for one target. Rows lie around cells with data."""
    cells = hive.cell_metrics(FIELD, "weight").sample(POINTS, replace=True, random_state=0)
    lon, lat = cells.lon.to_numpy(), cells.lat.to_numpy()
    if target == "polygons":
        shapely = harness.peer("shapely")
        radii = np.random.default_rng(0).uniform(5e-4, 3e-3, POLYGONS)
        stands = shapely.buffer(shapely.points(lon, lat)[:POLYGONS], radii)
        return lambda: hive.polygon_metrics(FIELD, stands)
    return {
        "native pixels": lambda: hive.pixel_metrics(FIELD),
        "100 m pixels": lambda: hive.pixel_metrics(FIELD, pixel_size=100),
        "cells": lambda: hive.cell_metrics(FIELD),
        "points": lambda: hive.point_metrics(FIELD, lon, lat),
        "50 m circles": lambda: hive.point_metrics(FIELD, lon, lat, radius=50),
        "dense variables": hive.variables,
    }[target]


class Targets:
    params = (
        (
            *("native pixels", "100 m pixels", "cells", "points", "50 m circles", "polygons"),
            "dense variables",
        ),
    )
    param_names = ("target",)
    timeout = 600

    def setup(self, target):
        self.make = _job(_hive(), target)
        self.make()

    def time_one_leaf(self, target):
        self.make()

    def peakmem_one_leaf(self, target):
        self.make()
