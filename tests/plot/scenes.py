"""Small hives whose true shape is known, and what a figure shows."""

import functools

import numpy as np
import pandas as pd
import pyproj

import leafcube as lc

FIELD = "h_tdigest"
BBOX = (-76.560, 38.904, -76.550, 38.912)
"""Forest, in the demo's hive."""
GEOD = pyproj.Geod(ellps="WGS84")


def hive_of(lon, lat, z, **options):
    lc.write_hive(root := {}, lon, lat, z, **options)
    return lc.open_hive(root)


def disc(lon, lat, radius=300.0, **options):
    """A round patch, 20 m high in its north-east quarter and 10 m elsewhere."""
    rng = np.random.default_rng(0)
    bearing, reach = rng.uniform(0, 360, 30_000), radius * np.sqrt(rng.random(30_000))
    east, north, _ = GEOD.fwd(np.full(30_000, lon), np.full(30_000, lat), bearing, reach)
    return hive_of(east, north, np.where(bearing < 90, 20.0, 10.0), **options)


def rendered(ax):
    """Return the RGB pixels inside the axes, top row first."""
    ax.figure.canvas.draw()
    pixels = np.asarray(ax.figure.canvas.buffer_rgba())[::-1, :, :3]
    left, bottom, right, top = ax.bbox.extents.round().astype(int)
    return pixels[bottom + 2 : top - 2, left + 2 : right - 2][::-1].astype(int)


def shown_at(ax, x, y):
    """Return the values that a map's image has at some points of its axes."""
    image = ax.images[0].get_array().filled(np.nan)
    left, right, bottom, top = ax.images[0].get_extent()
    rows = ((np.asarray(y) - bottom) / (top - bottom) * image.shape[0]).astype(int)
    columns = ((np.asarray(x) - left) / (right - left) * image.shape[1]).astype(int)
    return image[rows, columns]


def says_no_data(ax):
    return [text.get_text() for text in ax.texts] == ["No data"]


WEST, EAST = (10.0005, 50.001), (10.0025, 50.001)
YEARS = ("2019", "2021", "2023")


@functools.cache
def photons():
    """A forest of 20 m on a ground at 100 m, seen four times in each of `YEARS`.

    Its western half is felled before the last.
    """
    rng, count = np.random.default_rng(0), 36_000
    lon, lat = rng.uniform((10, 50), (10.003, 50.002), (count, 2)).T
    days = [f"{year}-0{month}-01T10:20:30" for year in YEARS for month in (3, 5, 7, 9)]
    times = rng.choice(np.array(days, "M8[ns]"), count)
    stands = (lon > 10.0015) | (times < np.datetime64("2023"))
    z = 100.2 + stands * (rng.random(count) < 0.6) * rng.uniform(12, 20, count)
    return pd.DataFrame({"lon": lon, "lat": lat, "z": z, "time": times})


def write_felled(root, **options):
    lon, lat, z, times = (column.to_numpy() for _, column in photons().items())
    lc.write_hive(root, lon, lat, z, times=times, vertical_datum="ellipsoid", **options)


@functools.cache
def felled():
    write_felled(root := {})
    return lc.open_hive(root)


def in_year(hive, year):
    return hive.select(when=(year, year + 1))
