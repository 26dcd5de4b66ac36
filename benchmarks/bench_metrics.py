"""Metrics by pixel, cell, point and polygon, on production-sized leaves."""

import functools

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


def _timed_hive():
    """Return the atl03 leaf's photons, with eight passes over each pixel of 100 m."""

    def write(path):
        words, digests = zip(*lc.read_ragged(_hive().leaves()[0], FIELD), strict=True)
        kept = 2000 if harness.QUICK else None
        words, sizes = np.array(words[:kept], np.uint64), list(map(len, digests[:kept]))
        days = np.random.default_rng(0).integers(0, 8, words.size) * np.timedelta64(91, "D")
        lon, lat, times = (np.repeat(own, sizes) for own in (*lc.morton.to_lonlat(words), days))
        heights = np.concatenate(digests[:kept])[:, 0]
        lc.write_hive(path, lon, lat, heights, times=np.datetime64("2019-01-01") + times)

    return lc.open_hive(harness.generated("hive-timed" + "-quick" * harness.QUICK, write))


def _beside_a_sweep(kind, target):
    hive = _hive(kind)
    return _job(hive, target), {"five quantiles": lambda: hive.quantiles(FIELD)}


def _with_intervals():
    plain = functools.partial(_timed_hive().pixel_metrics, FIELD, pixel_size=100)
    return functools.partial(plain, interval=0.95), {"without them": plain}


COMPARISONS = (
    *(
        harness.Comparison(
            f"default metrics, {target}, {kind} leaf",
            functools.partial(_beside_a_sweep, kind, target),
        )
        for kind, target in (
            ("atl03", "100 m pixels"),
            ("atl03", "50 m circles"),
            ("atl03", "polygons"),
            ("gedi", "100 m pixels"),
        )
    ),
    harness.Comparison("100 m metrics with intervals, atl03 leaf", _with_intervals, target=1 / 1.5),
)


class MetricRatios(harness.Ratios):
    comparisons = COMPARISONS


class Times:
    params = (("by year", "by pass", "trend"),)
    param_names = ("result",)
    timeout = 600

    def setup(self, result):
        options = {"names": "trend"} if result == "trend" else {"by": result.removeprefix("by ")}
        self.make = functools.partial(_timed_hive().pixel_metrics, pixel_size=200, **options)
        self.make()

    def time_one_leaf(self, result):
        self.make()
