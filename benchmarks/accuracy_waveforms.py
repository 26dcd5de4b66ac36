"""Measure the heights from waveforms against outside answers, for docs/accuracy.md.

    python -m benchmarks.accuracy_waveforms [--leave-out]

It reads ``lidar/`` in the outside test data, and needs h5py, laspy, rasterio and SciPy.
"""

import argparse
import functools
import warnings
from unittest import mock

import numpy as np
import pandas as pd

import leafcube as lc
from benchmarks import harness, simulated_waveforms, train_waveforms
from benchmarks.simulated_waveforms import CLIPS, GRANULES, SPACING, SURVEYS
from leafcube.analysis.ground import waveforms

METRICS = [
    "ground",
    "ground_error",
    "ground_quality",
    "canopy_height",
    "cover",
    "pai",
    "pavd",
    "fhd",
]
FOLDS = (
    ("bcts_1", "bcts_2"),
    *((site,) for site in train_waveforms.SITES if not site.startswith("bcts")),
)
"""The sites that are left out of training in turn. The two tiles of bcts lie side by side."""
SIMULATED = 6000


def _ids(lon, lat):
    return lc.morton.to_decimal(lc.morton.from_lonlat(np.asarray(lon), np.asarray(lat), 18))


def _measured(store):
    return lc.open_hive(store).cell_metrics("rx_flux", METRICS).set_index("id")


def _shots(site, product, columns):
    beams = simulated_waveforms.beams(site, product).values()
    found = {
        name: list(np.concatenate([beam[dataset][:] for beam in beams]))
        for name, dataset in ({"shot": "shot_number"} | columns).items()
    }
    return pd.DataFrame(found).set_index("shot")


def gedi(site, **options):
    """Return a row for each shot that is ingested: its metrics, and NASA's as ``true_*``."""
    files = [simulated_waveforms.granule(site, product) for product in ("1_B", "2_A")]
    lc.ingest(files, store := {}, **options)
    places = "2_A", {"x": "lon_lowestmode", "y": "lat_lowestmode"}
    if options.get("clip_sigma") == "zagg":
        places = "1_B", {"x": "geolocation/longitude_bin0", "y": "geolocation/latitude_bin0"}
    plants = {"cover": "cover", "pai": "pai", "pavd": "pavd_z", "fhd": "fhd_normal"}
    nasa = (
        _shots(site, *places)
        .join(_shots(site, "2_A", {"true_ground": "elev_lowestmode", "rh": "rh"}), how="inner")
        .join(_shots(site, "2_B", {f"true_{k}": v for k, v in plants.items()}), how="inner")
    )
    nasa = nasa[nasa.true_cover >= 0].copy()  # L2B has fill where it failed
    nasa["true_height"] = [rh[98] for rh in nasa.rh]
    return _measured(store).join(nasa.set_index(_ids(nasa.x, nasa.y)), how="inner")


def neon(clip=CLIPS[0]):
    """Return a row for each shot: its metrics, airborne lidar's as ``true_*``, and NASA's."""
    with np.load(harness.outside("lidar", "gedi", "neon_validation.npz")) as file:
        samples = file["samples"]
        shots = pd.DataFrame({name: file[name] for name in file if name != "samples"})
    owners = np.repeat(shots.index, shots["count"])
    own = shots.loc[owners].assign(z=lambda s: s.z_first - SPACING * s.groupby(level=0).cumcount())
    kept = samples > clip
    points = (own[name].to_numpy()[kept] for name in ("lon", "lat", "z"))
    lc.write_hive(store := {}, *points, samples[kept], field="rx_flux", orders=(9, 12, 18))
    shots = shots.set_index(_ids(shots.lon, shots.lat)).drop(columns=["lon", "lat"])
    return shots.join(_measured(store))


@functools.cache
def _simulated_hive(survey):
    rng = np.random.default_rng(0)  # no seed of the training's gives these shots
    cells = list(simulated_waveforms.simulated(rng, survey, round(SIMULATED * SURVEYS[survey])))
    digests = [simulated_waveforms.digest(shots, CLIPS[0]) for shots in cells]
    lon, lat = np.zeros(len(cells)), 0.001 * np.arange(len(cells))
    places = (own.repeat([means.size for means, _ in digests]) for own in (lon, lat))
    points = map(np.concatenate, zip(*digests, strict=True))
    lc.write_hive(store := {}, *places, *points, field="rx_flux", orders=(9, 12, 18))
    truth = {"true_ground": 0.0, "true_height": [shots[0].canopy for shots in cells]}
    return store, pd.DataFrame(truth, _ids(lon, lat))


def simulated(survey):
    """Return a row for each cell of simulated shots: its metrics, and the truth as ``true_*``."""
    store, truth = _simulated_hive(survey)
    return truth.join(_measured(store))


def nothing_below(site, shots):
    """Return the shots whose whole waveform has only noise from 8 m under NASA's ground down.

    There no 6 m of samples average one stated deviation, which is four times their own.
    """
    grounds = [
        shot.ground
        for shot in simulated_waveforms.measured(site)
        if np.convolve(shot.samples * (shot.heights < shot.ground - 8), np.ones(40)).max() < 40
    ]
    return shots[shots.true_ground.isin(grounds)]


def errors(values, truth):
    """Return the bias, the median absolute error and the RMSE, where there is a value."""
    off = np.ravel(np.asarray(values, float) - np.asarray(truth, float))
    off = off[np.isfinite(off)]
    return off.mean(), np.median(abs(off)), np.sqrt(np.mean(off**2))


def held(shots):
    """Return the share of the grounds that lie within ``ground_error`` of the truth."""
    found = shots.dropna(subset="ground")
    return (abs(found.ground - found.true_ground) <= found.ground_error).mean()


def figures(values, truth, digits=2):
    return "/".join(f"{round(v, digits) + 0:.{digits}f}" for v in errors(values, truth))


def table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(map(str, row)), "|")
    print()


def _height_row(name, shots):
    return (
        name,
        len(shots),
        f"{shots.canopy_height.notna().mean():.0%}",
        figures(shots.ground, shots.true_ground),
        figures(shots.canopy_height, shots.true_height),
        f"{held(shots):.0%}; {shots.ground_error.median():.1f}",
    )


def _nasa_row(name, shots):
    ground = figures(shots.nasa_ground, shots.true_ground)
    return name, len(shots), "100%", ground, figures(shots.nasa_height, shots.true_height), ""


def _rank_row(name, shots):
    quarters = shots.groupby(pd.qcut(shots.ground_error, 4), observed=True)
    return name, *(f"{errors(some.ground, some.true_ground)[2]:.2f}" for _, some in quarters)


def _plants_row(name, shots):
    density = shots[[f"pavd_{metres}" for metres in range(0, 150, 5)]].to_numpy()
    theirs = np.stack(shots.true_pavd.tolist())
    used = (density > 0) | (theirs > 0)
    return (
        name,
        *(figures(shots[metric], shots[f"true_{metric}"]) for metric in ("cover", "pai")),
        figures(density[used], theirs[used], 3),
        figures(shots.fhd, shots.true_fhd),
    )


def _granules(site):
    found = {site: gedi(site)}
    if site == "Redwood":
        found["Redwood, nothing below"] = nothing_below(site, found[site])
        found["Redwood, zagg's clip"] = gedi(site, clip_sigma="zagg")
    return found


def left_out():
    """Return each site's shots, measured by a network that was trained without them."""
    found = {}
    for fold in FOLDS:
        weights = train_waveforms.network([s for s in train_waveforms.SITES if s not in fold])
        weights.flags.writeable = False  # as the shipped ones are, or the kernel compiles again
        with mock.patch.object(waveforms, "_weights", return_value=weights):
            for site in fold:
                found |= _granules(site) if site in GRANULES else {site: simulated(site)}
    return found


def main(*, leave_out=False):
    warnings.simplefilter("ignore", UserWarning)
    airborne = {"NEON": neon(), "NEON, zagg's clip": neon(CLIPS[1])}
    granules = {name: shots for site in GRANULES for name, shots in _granules(site).items()}
    sites = airborne | {"Simulated": pd.concat(map(simulated, SURVEYS))} | granules
    rows = [_height_row(*site) for site in sites.items()]
    rows.insert(len(airborne), _nasa_row("NEON, NASA's L2A", airborne["NEON"]))
    header = "Site", "Shots", "With a value", "Ground", "Canopy height", "Within; median error"
    table(header, rows)
    ranked = (_rank_row(*site) for site in sites.items())
    table(("Site", "Least quarter", "Second", "Third", "Greatest"), ranked)
    table(("Site", "Cover", "PAI", "PAVD", "FHD"), (_plants_row(*s) for s in granules.items()))
    if leave_out:
        table(("Left out", *header[1:]), left_out_rows(left_out()))


def left_out_rows(sites):
    pooled = {"Simulated": SURVEYS, "All": (*SURVEYS, *GRANULES)}
    sites |= {name: pd.concat([sites[site] for site in own]) for name, own in pooled.items()}
    return [_height_row(*site) for site in sites.items()]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument(
        "--leave-out", action="store_true", help="Also train without each site, and measure it."
    )
    main(leave_out=parser.parse_args().leave_out)
