"""Made-up granules along great circles, stored as NASA stores them."""

import h5py
import numpy as np
from pyproj import Geod

import leafcube as lc

START = 1e8
SPEED = 7000.0
"""In metres a second."""
SEGMENT = 20.0
_EARTH = Geod(ellps="WGS84")


def along(start, bearing, metres, aside=0.0):
    """Return the positions ``metres`` along a track from ``start``, and ``aside`` to its right."""
    lon, lat, ahead = (np.full(np.shape(metres), float(value)) for value in (*start, bearing))
    lon, lat, back = _EARTH.fwd(lon, lat, ahead, metres)
    return _EARTH.fwd(lon, lat, back - 90, aside + 0 * metres)[:2]


def atl03(start=(10.0, 45.0), bearing=5.0, metres=6000, beams=("gt1l", "gt2r"), seed=0):
    """Return the arrays of a granule with about ten photons in each segment, and none in some."""
    random, arrays = np.random.default_rng(seed), {}
    for number, beam in enumerate(beams):
        counts = random.poisson(10, int(metres // SEGMENT))
        counts[random.random(counts.size) < 0.05] = 0
        middles = (np.arange(counts.size) + 0.5) * SEGMENT
        places = np.sort(np.repeat(middles, counts) + random.uniform(-10, 10, counts.sum()))
        lon, lat = along(start, bearing, places, 90 * number + random.normal(0, 2, places.size))
        fill = np.where(counts > 0, 0, float(np.finfo("f4").max))
        reference = along(start, bearing, middles, 90.0 * number)
        own = {
            "heights/lon_ph": lon,
            "heights/lat_ph": lat,
            "heights/h_ph": random.uniform(100, 130, places.size).astype("f4"),
            "heights/delta_time": START + places / SPEED,
            "heights/signal_conf_ph": random.integers(1, 5, (places.size, 1), "i1").repeat(5, 1),
            "heights/quality_ph": (random.random(places.size) < 0.02).astype("i1"),
            "geolocation/reference_photon_lon": reference[0] + fill,
            "geolocation/reference_photon_lat": reference[1] + fill,
            "geolocation/segment_id": 500 + np.arange(counts.size, dtype="i4"),
            "geolocation/segment_ph_cnt": counts.astype("i4"),
            "geolocation/ph_index_beg": (np.cumsum(counts) - counts + 1) * (counts > 0),
            "geolocation/podppd_flag": (random.random(counts.size) < 0.03).astype("i1"),
            "geophys_corr/dem_h": np.full(counts.size, 100, "f4"),
        }
        arrays |= {f"{beam}/{name}": values for name, values in own.items()}
    return arrays


def good_photons(arrays):
    """Return the longitudes, latitudes and heights that the default filters keep."""
    columns = []
    for beam in sorted({name.partition("/")[0] for name in arrays}):
        own = {name.rpartition("/")[2]: v for name, v in arrays.items() if name.startswith(beam)}
        kept = (own["signal_conf_ph"].max(axis=1) >= 2) & (own["quality_ph"] == 0)
        kept &= np.repeat(own["podppd_flag"] == 0, own["segment_ph_cnt"])
        columns.append([own[name][kept] for name in ("lon_ph", "lat_ph", "h_ph")])
    return tuple(np.concatenate(parts) for parts in zip(*columns, strict=True))


def by_cell(lon, lat, z, order=19):
    cells = {}
    for word, height in zip(lc.morton.from_lonlat(lon, lat, order).tolist(), z, strict=True):
        cells.setdefault(word, []).append(float(height))
    return {word: sorted(heights) for word, heights in cells.items()}


def save_chunked(path, arrays, rows=200, version=None, **filters):
    """Store arrays in compressed chunks of ``rows``. Only integers are shuffled, as in ATL03."""
    with h5py.File(path, "w") as file:
        if version is not None:
            file.create_group("METADATA/DatasetIdentification").attrs["VersionID"] = version
        for name, values in arrays.items():
            usual = {"compression": "gzip", "shuffle": values.dtype.kind != "f"}
            shape = {"chunks": (rows, *values.shape[1:]), "maxshape": (None, *values.shape[1:])}
            file.create_dataset(name, data=values, **shape | usual | filters)
    return path
