"""10 km of a large ATL03 granule behind a web server, against h5py through earthaccess's file."""

import functools
import tempfile
import zlib
from types import SimpleNamespace

import numpy as np

import leafcube as lc
from benchmarks import harness
from benchmarks.bench_remote import LATENCY, served
from tests.support.webserver import WebServer

SEGMENTS = 3_000 if harness.QUICK else 150_000
"""Of 20 m: a whole granule is 3,000 km long."""
PER_SEGMENT = 70
BEAMS = ("gt1l", "gt1r", "gt2l", "gt2r", "gt3l", "gt3r")
LAYOUTS = {
    "release 6": (10_000, {}),
    "release 7": (100_000, {"fs_strategy": "page", "fs_page_size": 8 * 2**20}),
}
"""Rows in a chunk, and h5py's options. In release 7 the arrays' chunks interleave."""
_DEGREES = 20 / 111_200
"""Of latitude, in a segment."""
_MIDDLE = int(0.6 * SEGMENTS)
BOX = (-80.0, 27 + _MIDDLE * _DEGREES, -70.0, 27 + (_MIDDLE + 500) * _DEGREES)


def _position(beam, segments):
    aside = 0.037 * (beam // 2) + 0.001 * (beam % 2)
    return -75 + aside - 0.1 * _DEGREES * segments, 27 + _DEGREES * segments


def _photons(beam, first, count):
    """A forest under daylight, with the other arrays that ATL03 has for each photon."""
    rng = np.random.default_rng([beam, first])
    along = (first + np.arange(count)) / PER_SEGMENT
    pulses = np.floor(along * 28.6) / 28.6
    is_signal, ground = rng.random(count) < 0.4, 300 + 20 * np.sin(along / 50)
    trees = rng.uniform(0, 25, count) * (rng.random(count) < 0.7) + rng.normal(0, 0.2, count)
    z = ground + np.where(is_signal, trees, rng.uniform(-150, 150, count))
    lon, lat = _position(beam, pulses + (z - 300) * 2e-4)
    return {
        "lon_ph": lon,
        "lat_ph": lat,
        "h_ph": z.astype("f4"),
        "delta_time": 1e8 + pulses * 20 / 7000,
        "signal_conf_ph": np.where(is_signal[:, None], [4, -1, -1, -1, -1], 0).astype("i1"),
        "quality_ph": np.zeros(count, "i1"),
        "dist_ph_along": (pulses % 1 * 20).astype("f4"),
        "pce_mframe_cnt": (along // 7).astype("u4"),
        "ph_id_channel": rng.integers(1, 17, count, "u1"),
        "ph_id_pulse": (along * 28.6 % 200).astype("u1"),
        "weight_ph": rng.integers(0, 64, count, "u1"),
    }


def _segments(beam):
    rng, ids = np.random.default_rng(beam), np.arange(SEGMENTS)
    lon, lat = _position(beam, ids + rng.random(SEGMENTS))
    unread = {f"geolocation/other_{n}": np.zeros(SEGMENTS, "f4") for n in range(25)}
    return unread | {
        "geolocation/reference_photon_lon": lon,
        "geolocation/reference_photon_lat": lat,
        "geolocation/segment_id": ids.astype("i4"),
        "geolocation/segment_ph_cnt": np.full(SEGMENTS, PER_SEGMENT, "i4"),
        "geolocation/ph_index_beg": ids * PER_SEGMENT + 1,
        "geolocation/podppd_flag": np.zeros(SEGMENTS, "i1"),
        "geophys_corr/dem_h": (300 + 20 * np.sin(ids / 50)).astype("f4"),
    }


def _compressed(values):
    planes = values.view("u1").reshape(-1, values.itemsize).T
    return zlib.compress((values if values.dtype.kind == "f" else planes).tobytes(), 6)


def granule(layout):
    """Its index is true throughout. Far from `BOX`, one chunk of photons is repeated."""
    rows, options = LAYOUTS[layout]

    def create(file, name, values, length):
        shape, tail = (length, *values.shape[1:]), values.shape[1:]
        filters = {"compression": 6, "shuffle": values.dtype.kind != "f"}
        dataset = file.create_dataset(
            name, shape, values.dtype, chunks=(rows, *tail), maxshape=(None, *tail), **filters
        )
        dataset.attrs.update({f"note_{n}": np.bytes_("x" * 80) for n in range(7)})
        return dataset

    def save(path):
        photons = SEGMENTS * PER_SEGMENT
        near = range((_MIDDLE - 300) * PER_SEGMENT, (_MIDDLE + 800) * PER_SEGMENT)
        with harness.peer("h5py").File(path, "w", **options) as file:
            for number, beam in enumerate(BEAMS):
                for name, values in _segments(number).items():
                    create(file, f"{beam}/{name}", values, SEGMENTS)[:] = values
                sample = _photons(number, 0, rows)
                arrays = {
                    n: create(file, f"{beam}/heights/{n}", v, photons) for n, v in sample.items()
                }
                filler = {name: _compressed(values) for name, values in sample.items()}
                starts = range(0, photons, rows)
                true = {
                    first: {n: _compressed(v) for n, v in _photons(number, first, rows).items()}
                    for first in starts
                    if near.start - rows < first < near.stop
                }
                order = [(first, name) for first in starts for name in arrays]
                for first, name in order if options else sorted(order, key=lambda at: at[1]):
                    corner = (first, 0)[: arrays[name].ndim]
                    arrays[name].id.write_direct_chunk(corner, true.get(first, filler)[name])

    return harness.generated(f"atl03-{layout.replace(' ', '-')}-{SEGMENTS}.h5", save)


def found_at(url):
    """Return a search result for ``url``, with earthaccess as after a login."""
    earthaccess = harness.peer("earthaccess")
    earthaccess.__store__ = store = object.__new__(earthaccess.Store)  # which asks no host
    store.auth = SimpleNamespace(authenticated=True, token={"access_token": "dummy"})
    links = [{"Type": "GET DATA", "URL": url}]
    return [earthaccess.DataGranule({"umm": {"RelatedUrls": links}, "meta": {"concept-id": "G"}})]


def by_leafcube(found, root):
    lc.ingest(found, root, bbox=BOX)


def by_h5py(found, root):
    """What a careful user writes: the same index and the same filters, but for the cloud's."""
    west, south, east, north = BOX
    (file,), columns = harness.peer("earthaccess").open(found, show_progress=False), []
    with file.f, harness.peer("h5py").File(file) as granule:
        for beam in BEAMS:
            index, heights = granule[f"{beam}/geolocation"], granule[f"{beam}/heights"]
            lon, lat = index["reference_photon_lon"][:], index["reference_photon_lat"][:]
            near = (lon > west) & (lon < east) & (lat > south - 5e-4) & (lat < north + 5e-4)
            first, last = np.flatnonzero(near)[[0, -1]]
            counts = index["segment_ph_cnt"][:]
            rows = slice(counts[:first].sum(), counts[: last + 1].sum())
            kept = heights["signal_conf_ph"][rows].max(axis=1) >= 2
            kept &= heights["quality_ph"][rows] % 10 == 0
            kept &= np.repeat(index["podppd_flag"][first : last + 1] == 0, counts[first : last + 1])
            names = "lon_ph", "lat_ph", "h_ph", "delta_time"
            columns.append([heights[name][rows][kept] for name in names])
    lon, lat, z, seconds = (np.concatenate(parts) for parts in zip(*columns, strict=True))
    times = np.datetime64("2018-01-01", "ns") + (seconds * 1e9).astype("m8[ns]")
    lc.write_hive(root, lon, lat, z, times=times)


def _in_a_new_hive(ingest, found, then=None):
    with tempfile.TemporaryDirectory() as root:
        ingest(found, root)
        return then and then(lc.open_hive(root))


def _weights(hive):
    return hive.cell_metrics("h_tdigest", ["weight", "p50"], bbox=BOX)


def _map(hive):
    return hive.pixel_metrics("h_tdigest", bbox=BOX, crs="auto", pixel_size=100).compute()


def _against_h5py(layout, then=None):
    path = granule(layout)
    found = found_at(f"{served(path.parent, LATENCY)}/{path.name}")
    ours, theirs = (functools.partial(_in_a_new_hive, by, found) for by in (by_leafcube, by_h5py))
    assert ours(_weights).equals(theirs(_weights))
    return lambda: ours(then), {"earthaccess, h5py and write_hive": lambda: theirs(then)}


COMPARISONS = (
    *(
        harness.Comparison(
            f"10 km of a remote 1 GB granule, {layout}", functools.partial(_against_h5py, layout), 3
        )
        for layout in LAYOUTS
    ),
    harness.Comparison(
        "a remote granule to a canopy map", functools.partial(_against_h5py, "release 6", _map)
    ),
)


class GranuleRatios(harness.Ratios):
    comparisons = COMPARISONS


def traffic(layout, ingest=by_leafcube):
    """Return the requests made, and the share of the granule's bytes that they took."""
    path = granule(layout)
    with WebServer(path.parent) as server:
        _in_a_new_hive(ingest, found_at(f"{server.url}/{path.name}"))
        return len(server.requests), server.bytes_sent / path.stat().st_size


class Traffic:
    params = (list(LAYOUTS),)
    param_names = ("layout",)
    timeout = 600

    def track_percent_of_the_bytes(self, layout):
        return 100 * traffic(layout)[1]


if __name__ == "__main__":
    for name in LAYOUTS:
        print(f"{name}: {granule(name).stat().st_size / 1e9:.2f} GB")
        for reader in (by_leafcube, by_h5py):
            print("  {}: {} requests, {:.1%}".format(reader.__name__, *traffic(name, reader)))
