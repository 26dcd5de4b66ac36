"""Measure the heights from waveforms against outside answers, for docs/accuracy.md.

    python -m benchmarks.accuracy_waveforms [--leave-out]

It reads ``lidar/`` in the outside test data, and needs h5py.
"""

import argparse
import warnings
from unittest import mock

import numpy as np
import pandas as pd

import leafcube as lc
from benchmarks import harness, train_waveforms
from benchmarks.train_waveforms import CLIPS, GRANULES, SPACING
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


def _ids(lon, lat):
    return lc.morton.to_decimal(lc.morton.from_lonlat(np.asarray(lon), np.asarray(lat), 18))


def _measured(store):
    return lc.open_hive(store).cell_metrics("rx_flux", METRICS).set_index("id")


def _shots(site, product, columns):
    beams = train_waveforms.beams(site, product).values()
    found = {
        name: list(np.concatenate([beam[dataset][:] for beam in beams]))
        for name, dataset in ({"shot": "shot_number"} | columns).items()
    }
    return pd.DataFrame(found).set_index("shot")


def gedi(site, **options):
    """Return a row for each shot that is ingested: its metrics, and NASA's as ``true_*``."""
    lc.ingest([train_waveforms.granule(site, p) for p in ("1_B", "2_A")], store := {}, **options)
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
    return " / ".join(f"{round(v, digits) + 0:.{digits}f}" for v in errors(values, truth))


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
        f"{held(shots):.0%}",
        f"{shots.ground_error.median():.1f}",
    )


def _nasa_row(name, shots):
    ground = figures(shots.nasa_ground, shots.true_ground)
    return name, len(shots), "100%", ground, figures(shots.nasa_height, shots.true_height), "", ""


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
    clipped = {"Redwood, zagg's clip": gedi(site, clip_sigma="zagg")} if site == "Redwood" else {}
    return {site: gedi(site)} | clipped


def _left_out():
    """Yield each site's shots, measured by a network that was trained without them."""
    others = [[other for other in GRANULES if other != site] for site in GRANULES]
    for site, weights in zip(GRANULES, train_waveforms.networks(others), strict=True):
        weights.flags.writeable = False  # as the shipped ones are, or the kernel compiles again
        with mock.patch.object(waveforms, "_network", return_value=weights):
            sites = _granules(site)
        yield from ((f"{name}, left out", shots) for name, shots in sites.items())


def main(*, leave_out=False):
    warnings.simplefilter("ignore", UserWarning)
    airborne = {"NEON": neon(), "NEON, zagg's clip": neon(CLIPS[1])}
    granules = {name: shots for site in GRANULES for name, shots in _granules(site).items()}
    sites = airborne | granules | dict(_left_out() if leave_out else ())
    rows = [_height_row(*site) for site in sites.items()]
    rows.insert(len(airborne), _nasa_row("NEON, NASA's L2A", airborne["NEON"]))
    header = "Site", "Shots", "With a value", "Ground", "Canopy height"
    table((*header, "Within `ground_error`", "Its median"), rows)
    ranked = (_rank_row(*site) for site in (airborne | granules).items())
    table(("Site", "Least quarter", "Second", "Third", "Greatest"), ranked)
    table(("Site", "Cover", "PAI", "PAVD", "FHD"), (_plants_row(*s) for s in granules.items()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument(
        "--leave-out", action="store_true", help="Also train without each site, and measure it."
    )
    main(leave_out=parser.parse_args().leave_out)
