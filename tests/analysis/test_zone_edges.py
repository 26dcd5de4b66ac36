"""Zones at their limits: saved results, shots among small polygons, and very many zones."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import shapely
from click.testing import CliRunner

import leafcube as lc
from leafcube.analysis.targets import pool
from leafcube.cli import main
from tests.readers.points.test_products import save, shots
from tests.support import needs

pytestmark = [pytest.mark.kernels, pytest.mark.filterwarnings("error")]
geopandas = needs.peer("geopandas")
LON, LAT = -76.56, 38.89
PLOTS = {"lon": LON + 0.001 * np.arange(3), "lat": np.full(3, LAT)}


@pytest.fixture(scope="module")
def felled(tmp_path_factory):
    """Three plots of 30 m trees in 2019. In 2022 the first is not seen; the others lost 1 and 2."""
    plots, years = np.array([0, 1, 2, 1, 2]), ["2019-07-01"] * 3 + ["2022-07-01"] * 2
    root, tops = tmp_path_factory.mktemp("felled"), np.array([30, 30, 30, 29, 28.0])
    lon, times = PLOTS["lon"][plots].repeat(9), np.repeat(years, 9)
    lc.write_hive(root, lon, np.full(45, LAT), tops.repeat(9), times=times)
    return root


def years_of(table):
    return (table[table.time == year] for year in ("2019", "2022"))


@pytest.mark.parametrize("zones", ["cells", "circles", "polygons", "nested circles"])
def test_the_times_of_a_saved_table_are_matched_by_their_zones(felled, tmp_path, zones):
    hive, options = lc.open_hive(felled), {"names": "canopy_height", "ground": 0, "by": "year"}
    squares = geopandas.GeoSeries(shapely.points(*PLOTS.values()), crs=4326).to_crs(32618)
    twice = {name: np.tile(own, 2) for name, own in PLOTS.items()}
    table = {
        "cells": lambda: hive.cell_metrics(**options),
        "circles": lambda: hive.point_metrics(**PLOTS, radius=30, **options),
        "polygons": lambda: hive.polygon_metrics(squares.buffer(30, cap_style=3), **options),
        "nested circles": lambda: hive.point_metrics(**twice, radius=[25, 30] * 3, **options),
    }[zones]()
    lc.write_result(table, tmp_path / "table.parquet")
    saved = geopandas.read_parquet(tmp_path / "table.parquet")
    expected = [-2, -2, -1, -1] if zones == "nested circles" else [-2, -1]
    for first, second in ((table, table), (saved, saved), (table, saved)):
        (before, _), (_, after) = years_of(first), years_of(second)
        assert sorted(lc.change(before, after).canopy_height) == pytest.approx(expected)
    with pytest.raises(ValueError, match="2 times for a zone"):
        lc.change(saved, saved)


def test_times_that_cannot_be_compared_are_refused(felled):
    hive, options = lc.open_hive(felled), {"ground": 0, "by": "year"}
    maps = hive.pixel_metrics(**options)
    with pytest.raises(ValueError, match="after has no time"):
        lc.change(maps.sel(time="2019"), maps.sel(time=slice("2020", "2021")))
    before, after = years_of(hive.point_metrics(**PLOTS, radius=30, **options))
    with pytest.raises(ValueError, match="none has data in both"):
        lc.change(before[:1], after)
    with pytest.raises(ValueError, match="trend needs passes over about a year"):
        hive.pixel_metrics(names="trend", by="month")
    with pytest.raises(ValueError, match="dense variables have none"):
        hive.pixel_metrics(names="count", interval=0.95)


def test_elevations_that_are_stored_as_values_have_no_change(tmp_path):
    granule = save(tmp_path / "2a.h5", shots())
    for name in ("elev_lowestmode", "sensitivity"):
        lc.ingest(granule, tmp_path / name, value=name, bbox=(-1, 19, 1, 21))
    others = lc.open_hive(tmp_path / "sensitivity").pixel_metrics()
    assert lc.change(others, others)["mean"].item() == 0
    assert others.p50.long_name == "percentile 50 of sensitivity"
    elevations = lc.open_hive(tmp_path / "elev_lowestmode").pixel_metrics()
    assert elevations["mean"].vertical_datum == elevations.vertical_datum
    with pytest.raises(ValueError, match=r"Absolute heights \(mean, p25"):
        lc.change(elevations, elevations)


def test_small_polygons_count_each_shot_once():
    lon, lat = LON + np.arange(6) * 0.0007, LAT + np.arange(6) * 0.0003
    lc.write_hive(store := {}, lon, lat, np.ones(6), orders=(9, 12, 18), weight_kind="flux")
    west, south = np.meshgrid(LON + np.arange(-4, 24) * 0.0002, LAT + np.arange(-4, 12) * 0.0002)
    net = geopandas.GeoSeries(shapely.box(west, south, west + 2e-4, south + 2e-4).ravel(), crs=4326)
    assert lc.open_hive(store).polygon_metrics(net, names="n_shots").n_shots.sum() == 6


def test_points_of_a_file_have_a_row_for_each_time_with_data(felled, tmp_path):
    points, out = tmp_path / "points.csv", tmp_path / "out.csv"
    points.write_text(f"lon,lat,time,time_given\n10,10,a,b\n{LON + 0.001},{LAT},c,d\n")
    arguments = ["metrics", felled, "-o", out, "--points", points, "--by", "year", "-m", "p50"]
    assert CliRunner().invoke(main, list(map(str, arguments))).output.endswith("out.csv: 2 rows\n")
    assert pd.read_csv(out)[
        ["time_given_given", "time_given", "time", "p50"]
    ].to_numpy().tolist() == [
        ["c", "d", "2019-01-01", 30],
        ["c", "d", "2022-01-01", 29],
    ]


def test_a_wide_table_is_written_quietly(felled, tmp_path):
    table = lc.open_hive(felled).cell_metrics(names="pavd", ground=0, interval=0.95)
    lc.write_result(table, tmp_path / "wide.parquet")
    assert pd.read_parquet(tmp_path / "wide.parquet").shape[1] > 100


@pytest.fixture(scope="module")
def hundred():
    rng = np.random.default_rng(0)
    lon, lat = LON + rng.uniform(0, 0.002, 100), LAT + rng.uniform(0, 0.002, 100)
    lc.write_hive(store := {}, lon, lat, z := rng.uniform(0, 20, 100).astype("f4"))
    return lc.open_hive(store), z


@pytest.mark.parametrize(("count", "spread"), [(100_000, 0.5), (20_000, 0.002)])
def test_many_large_circles_take_little_memory(hundred, count, spread):
    hive, z = hundred
    east, north = np.random.default_rng(1).uniform(-spread, spread, (2, count))
    hive.point_metrics(..., LON, LAT, "p50", radius=1000)  # compiling takes memory too
    tracemalloc.start()
    try:
        table = hive.point_metrics(..., LON + east, LAT + north, "p50", radius=1000)
        assert tracemalloc.get_traced_memory()[1] < 150e6
    finally:
        tracemalloc.stop()
    distances = np.hypot((east - 0.001) * 86_700, (north - 0.001) * 111_000)
    np.testing.assert_allclose(near := table.p50[distances < 800], np.median(z), rtol=1e-6)
    assert len(near) > 10
    assert table.p50[distances > 1200].isna().all()


def test_zones_are_the_same_however_early_they_are_measured(monkeypatch):
    rng = np.random.default_rng(2)
    lon, lat = LON + rng.uniform(0, 0.02, 600), LAT + rng.uniform(0, 0.02, 600)
    times = rng.choice(["2019-01-01", "2019-06-01", "2020-01-01", "2020-06-01"], 600)
    lc.write_hive(store := {}, lon, lat, rng.uniform(0, 20, 600), times=times, orders=(12, 14, 19))
    options = {"radius": 500, "by": "year", "interval": 0.9}
    late = lc.open_hive(store).point_metrics(..., lon[:20], lat[:20], "p50", **options)
    monkeypatch.setattr(pool.PendingSamples, "is_full", True)
    early = lc.open_hive(store).point_metrics(..., lon[:20], lat[:20], "p50", **options)
    pd.testing.assert_frame_equal(early, late)
