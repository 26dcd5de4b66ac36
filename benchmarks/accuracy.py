"""Measure the heights against outside answers, and print the tables of docs/accuracy.md.

    python -m benchmarks.accuracy [--seeds N]

It reads ``lidar/`` in the outside test data, and needs h5py, laspy, pyproj and SciPy.
"""

import argparse
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd

import leafcube as lc
from benchmarks import accuracy_waveforms, harness

PHOTONS = ["ground", "ground_quality", "canopy_height", "p5", "p98"]
SURVEYS = {
    "bcts": ("bcts_1", "bcts_2"),
    "Megaplot": ("Megaplot",),
    "Topography": ("Topography",),
    "autzen_trim": ("autzen_trim",),
}
STRIP, APART, SIGNAL, NOISE, WINDOW = 11, 30, 1.4, 6, 400
"""Tracks from a cloud: metres wide and apart, photons a metre, and the noise's depth."""


def _open(path):
    h5py = harness.peer("h5py")
    return h5py.File(path)


def _ids(lon, lat, order=19):
    return lc.morton.to_decimal(lc.morton.from_lonlat(lon, lat, order))


def _measured(store, field, names=PHOTONS, **options):
    return lc.open_hive(store).cell_metrics(field, names, **options).set_index("id")


def _tops(lon, lat, heights):
    """Return each cell's 98th percentile of heights above the true ground."""
    return pd.Series(heights).groupby(_ids(lon, lat)).quantile(0.98)


def wyoming(confidence):
    """Return a row for each cell with signal, beside ATL08's ground line and classes."""
    atl03, atl08 = (harness.outside("lidar", "icesat2", f"atl0{n}_clip.h5") for n in (3, 8))
    with _open(atl03) as photons, _open(atl08) as land:
        lon, lat, z = (photons[f"gt1r/heights/{name}_ph"][:] for name in ("lon", "lat", "h"))
        segments, sizes = (
            photons[f"gt1r/geolocation/segment_{name}"][:] for name in ("id", "ph_cnt")
        )
        listed = pd.DataFrame({name: v[:] for name, v in land["gt1r/signal_photons"].items()})
    listed = listed[listed.ph_segment_id.isin(segments)]
    firsts = (np.cumsum(sizes) - sizes)[segments.searchsorted(listed.ph_segment_id)]
    rows, above = firsts + listed.classed_pc_indx.to_numpy() - 1, listed.ph_h.to_numpy()
    lc.ingest(atl03, store := {}, confidence=confidence)
    cells, north = _measured(store, "h_tdigest"), np.argsort(lat[rows])
    cells["true_ground"] = np.interp(cells.lat, lat[rows][north], (z[rows] - above)[north])
    signal = listed.classed_pc_flag.to_numpy() > 0
    cells["true_height"] = _tops(lon[rows][signal], lat[rows][signal], above[signal])
    return cells.dropna(subset="true_height")


class Cloud(NamedTuple):
    """An airborne survey in metres, and the triangulation of its ground and water classes."""

    x: np.ndarray
    y: np.ndarray
    z: np.ndarray
    above: np.ndarray
    lonlat: object
    ground_at: object

    @classmethod
    def read(cls, name):
        pyproj, interpolate = harness.peer("pyproj"), harness.peer("scipy.interpolate")
        las = harness.peer("laspy").read(harness.outside("lidar", "las", f"{name}.laz"))
        crs, classes = las.header.parse_crs(), np.asarray(las.classification)
        unit, kept = crs.axis_info[0].unit_conversion_factor, ~np.isin(classes, (7, 18))
        x, y, z = ((las.xyz - [*las.header.mins[:2], 0]) * unit)[kept].T
        west, south = las.header.mins[:2]
        known = np.isin(classes[kept], (2, 9))
        surface = interpolate.LinearNDInterpolator(np.c_[x[known], y[known]], z[known])
        degrees = pyproj.Transformer.from_crs(crs, 4326, always_xy=True)

        def ground_at(lon, lat):
            east, north = degrees.transform(lon, lat, direction="INVERSE")
            return surface((east - west) * unit, (north - south) * unit)

        above, walk = np.empty(z.size), np.lexsort((x, y // 5))  # a quick order for the search
        above[walk] = z[walk] - surface(x[walk], y[walk])
        return cls(
            x,
            y,
            z,
            above,
            lambda x, y: degrees.transform(x / unit + west, y / unit + south),
            ground_at,
        )

    def beside(self, cells, x, y, above):
        cells["true_ground"] = self.ground_at(cells.lon.to_numpy(), cells.lat.to_numpy())
        cells["true_height"] = _tops(*self.lonlat(x, y), above)
        return cells.dropna(subset=["true_ground", "true_height"])

    def tracks(self, rng, *, noisy):
        """Yield the cells of each track, running north and then running east."""
        for across, along, way in ((self.x, self.y, 1), (self.y, self.x, -1)):
            for line in np.arange(rng.uniform(STRIP / 2, APART), across.max() - STRIP / 2, APART):
                strip = np.flatnonzero(abs(across - line) < STRIP / 2)
                length = np.ptp(along[strip]) if strip.size else 0
                chosen = rng.permutation(strip)[: int(SIGNAL * length)]
                if length < 80:
                    continue
                count = int(NOISE * length) * noisy
                at = np.r_[along[chosen], along[strip].min() + length * rng.random(count)]
                noise = np.median(self.z[strip]) + WINDOW * (rng.random(count) - 0.5)
                x, y = (np.full(at.size, line), at)[::way]
                lc.write_hive(store := {}, *self.lonlat(x, y), np.r_[self.z[chosen], noise])
                signal = slice(chosen.size)
                cells = _measured(store, "h_tdigest")
                yield self.beside(cells, x[signal], y[signal], self.above[chosen])


def tracks(clouds, seeds, *, noisy):
    return pd.concat(
        track
        for seed in seeds
        for cloud in clouds
        for track in cloud.tracks(np.random.default_rng(seed), noisy=noisy)
    )


def whole(name, cloud):
    """Return a survey's cells, with the ground from its class 2 and with the finder's."""
    path = harness.outside("lidar", "las", f"{name}.laz")
    lc.ingest(path, store := {})
    lc.ingest(path, store, classes=2, field="terrain", if_exists="append")
    return {
        label: cloud.beside(_measured(store, "h_tdigest", ground=g), cloud.x, cloud.y, cloud.above)
        for label, g in (("ground from class 2", "terrain"), ("ground found", "auto"))
    }


def errors(values, truth):
    """Return the bias, the median absolute error and the RMSE."""
    off = np.ravel(np.asarray(values, float) - np.asarray(truth, float))
    off = off[np.isfinite(off)]
    return off.mean(), np.median(abs(off)), np.sqrt(np.mean(off**2))


def _figures(values, truth, digits=2):
    return " / ".join(
        f"{round(v, d := digits if abs(v) < 10 else 0) + 0:.{d}f}" for v in errors(values, truth)
    )


def _table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(map(str, row)), "|")
    print()


def _site_row(name, cells):
    off = abs(cells.ground - cells.true_ground).dropna()
    return (
        name,
        f"{len(cells):,}",
        f"{cells.canopy_height.notna().mean():.0%}",
        _figures(cells.ground, cells.true_ground),
        f"{(off < 2).mean():.0%}",
        _figures(cells.p5, cells.true_ground),
        _figures(cells.canopy_height, cells.true_height),
        _figures(cells.p98 - cells.p5, cells.true_height),
    )


def _quality_row(name, cells):
    def part(low, high):
        some = cells[cells.ground_quality.between(low, high, "left")]
        if len(some) < 5:
            return "too few"
        near = (abs(some.ground - some.true_ground) < 2).mean()
        return f"{errors(some.ground, some.true_ground)[2]:.2f}, {near:.0%} ({len(some):,})"

    return name, part(0, 0.5), part(0.5, 0.8), part(0.8, 2)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seeds", type=int, default=4, help="How often to draw the tracks.")
    seeds = range(200, 200 + parser.parse_args().seeds)
    warnings.simplefilter("ignore", UserWarning)

    accuracy_waveforms.main()
    sites = {"Wyoming, all photons": wyoming(-2), "Wyoming, confidence ≥ 2": wyoming(2)}
    clouds = {name: Cloud.read(name) for names in SURVEYS.values() for name in names}
    for site, names in SURVEYS.items():
        for label in ("clean", "noisy"):
            some = [clouds[name] for name in names]
            sites[f"`{site}` tracks, {label}"] = tracks(some, seeds, noisy=label == "noisy")
    for name, cloud in clouds.items():
        sites |= {f"`{name}`, {label}": cells for label, cells in whole(name, cloud).items()}

    header = "Ground", "Within 2 m", "5th percentile", "Canopy height", "98th less 5th"
    _table(("Site", "Cells", "With a value", *header), (_site_row(*site) for site in sites.items()))
    found = [site for site in sites.items() if "class 2" not in site[0]]
    _table(("Site", "Under 0.5", "0.5 to 0.8", "0.8 and over"), (_quality_row(*s) for s in found))


if __name__ == "__main__":
    main()
