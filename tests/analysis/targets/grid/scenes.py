"""Points with known heights, and the plain NumPy answers for them."""

import numpy as np

import leafcube as lc

FIELD = "h_tdigest"
ORDERS = (9, 12, 16)
CELL = 99.5
"""The side of an order-16 cell, in metres."""

PLACES = {
    "maryland": (-76.56, 38.89),
    "two belts": (-76.0, 29.3),
    "four base cells": (45.0, 0.0),
    "antimeridian": (180.0, -16.8),
    "north seam": (90.0, 60.0),
    "north antimeridian": (180.0, 66.0),
    "south seam": (0.0, -70.0),
    "three base cells": (90.0, 41.9378),
    "north pole": (0.0, 90.0),
    "south pole": (0.0, -90.0),
}


def around(place, east, north):
    """The positions some metres from a place, on a sphere."""
    lon, lat = np.radians(place)
    up = np.array([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])
    right = np.array([-np.sin(lon), np.cos(lon), 0])
    points = 6.371e6 * up + np.outer(east, right) + np.outer(north, np.cross(up, right))
    x, y, z = points.T
    return np.degrees(np.arctan2(y, x)), np.degrees(np.arctan2(z, np.hypot(x, y)))


def cloud(place, count=20_000, reach=1200, seed=0):
    """Points that leave no cell of a square empty, on ground that rises to the east."""
    rng = np.random.default_rng(seed)
    east, north = rng.uniform(-reach, reach, (2, count))
    heights = 100 + east / 100 + rng.uniform(0, 20, count)
    return *around(place, east, north), heights.astype(np.float32)


def write(root, lon, lat, z, weights=None, **options):
    lc.write_hive(root, lon, lat, z, weights, **{"orders": ORDERS} | options)
    return lc.open_hive(root)


def pixel_words(result):
    """The cell of each pixel of a native grid, found from its coordinates alone."""
    return lc.morton.from_lonlat(
        result.lon, result.lat, result.cell_order, latitude=result.latitude
    )


def pixels_of(result, words):
    """The flat pixel of each word, which must be on the grid."""
    flat = pixel_words(result).ravel()
    order = np.argsort(flat)
    found = order[flat[order].searchsorted(words)]
    assert np.array_equal(flat[found], words)
    return found


def naive_cube(result, lon, lat, z):
    """Count points into the pixels and bins that ``result`` says it has."""
    pixels = pixels_of(result, lc.morton.from_lonlat(lon, lat, result.cell_order))
    bins = result.z_edges.values.searchsorted(z, "right") - 1
    inside = (bins >= 0) & (bins < result.sizes["z"])
    counts = np.zeros((result.lon.size, result.sizes["z"]), np.uint32)
    np.add.at(counts, (pixels[inside], bins[inside]), 1)
    return counts.reshape(*result.lon.shape, -1)
