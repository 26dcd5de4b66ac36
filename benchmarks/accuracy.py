"""Measure the heights from photons against known answers, for docs/accuracy.md.

    python -m benchmarks.accuracy [--seeds N] [--leave-out] [--picture FILE] [--survey FILE]

It reads ``lidar/`` in the outside test data, and needs h5py, laspy, rasterio and SciPy.
"""

import argparse
import contextlib
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

from benchmarks import harness, made_up_sites, photon_sites, train_photons
from benchmarks.accuracy_waveforms import errors, figures, held, table

METRICS = ["ground", "ground_error", "canopy_height", "cover"]
SURVEYS = ("bcts_2", *train_photons.SURVEYS)
FOLDS = (
    ("bcts_1", "bcts_2", "Wellington", "Amery 1"),
    ("Megaplot", "ISPRS 53", "Amery 3"),
    ("Topography", "autzen_trim", "Wyoming"),
)
"""The sources that are left out of the training together."""


def _views(name, survey, seeds):
    for kind in ("clean", "noisy"):
        yield f"{name}, {kind}", photon_sites.tracks([survey], seeds, noisy=kind == "noisy")
    yield f"{name}, whole", photon_sites.side_by_side([survey])


def real_sites(seeds):
    """Yield each site's source, its name, and its points."""
    for pond in (1, 3):
        for lake, name in ((False, "dry ice"), (True, "lakes")):
            yield f"Amery {pond}", f"Amery {pond}, {name}", photon_sites.amery(pond, -2, lake=lake)
    for confidence, name in ((-2, "all photons"), (2, "confidence ≥ 2")):
        yield "Wyoming", f"Wyoming, {name}", photon_sites.wyoming(confidence)
    for name in SURVEYS:
        yield from ((name, *view) for view in _views(name, photon_sites.survey(name), seeds))


def blind_sites(surveys, seeds):
    """Yield the sites that had no part in the training, nor in any choice of a constant."""
    yield "Sea ice", photon_sites.sea_ice()
    yield "4_6_crop, whole", photon_sites.side_by_side([photon_sites.survey("4_6_crop")])
    for path in surveys:
        yield from _views(path.stem, photon_sites.las_survey(path), seeds)


def left_out(sites):
    """Return each site's cells, by networks that never saw its source."""
    lots, found = list(train_photons.lessons()), {}
    for fold in FOLDS:
        fitted = zip(train_photons.NETWORKS, train_photons.networks(lots, fold), strict=True)
        with contextlib.ExitStack() as patches:
            for network, weights in fitted:
                patches.enter_context(mock.patch.object(network, "weights", weights))
            found |= {name: site.cells(METRICS) for own, name, site in sites if own in fold}
    return found


def _row(name, cells):
    return (
        name,
        f"{len(cells)}/{cells.canopy_height.notna().mean():.0%}",
        figures(cells.ground, cells.true_ground),
        figures(cells.canopy_height, cells.true_height),
        f"{held(cells):.0%}/{cells.ground_error.median():.1f}",
    )


def _left_out_figures(cells):
    rmse = errors(cells.ground, cells.true_ground)[2]
    return f"{rmse:.2f}/{held(cells):.0%}/{cells.ground_error.median():.1f}"


def print_water_and_ice(measured):
    rows = []
    for pond in (1, 3):
        ice, lakes = (measured[f"Amery {pond}, {name}"] for name in ("dry ice", "lakes"))
        deep = photon_sites.amery(pond, -2, lake=True, least_depth=photon_sites.OPEN_WATER)
        off, water = (cells.ground - cells.true_ground for cells in (lakes, deep.cells(METRICS)))
        near = (f"{(abs(some) < 0.15).mean():.0%}" for some in (off, water))
        rows.append((pond, f"{ice.canopy_height.median():.2f}", *near, f"{water.median():.3f}"))
    header = (
        "Median canopy on ice",
        "Lake cells within 0.15",
        "On open water",
        "Level's error",
    )
    table(("Amery", *header), rows)


def print_made_up():
    rng, rows = np.random.default_rng(100), []
    for degrees in (10, 20, 30):
        found = (made_up_sites.bare_slope(rng, degrees, way).cells(METRICS) for way in (0, 45, 90))
        pairs = ((errors(c.ground, c.true_ground)[0], c.cover.mean()) for c in found)
        rows.append((f"{degrees}°", *(f"{bias:.2f}/{cover:.2f}" for bias, cover in pairs)))
    table(("Bare slope", "Along the track", "At 45°", "Across it"), rows)
    depths = 15, 30, 50, 100, 1000
    cases = {
        "Noise alone": [made_up_sites.noise_alone(rng, window) for window in (60, 100, 400)],
        "Opaque cloud": [made_up_sites.cloudy(rng, depth, 0, [0, 8] * 6) for depth in depths],
        "Faint opaque cloud": [
            made_up_sites.cloudy(rng, depth, 0, [0, 8] * 6, 1) for depth in depths
        ],
        "Thin cloud, night": [made_up_sites.cloudy(rng, depth, 0.5, [0, 0]) for depth in depths],
        "Thin cloud, day": [made_up_sites.cloudy(rng, depth, 0.5, [8, 8]) for depth in depths],
        "No cloud, day": [made_up_sites.cloudy(rng, depth, 0.5, [8, 8], 0) for depth in depths],
    }
    rows = []
    for name, sites in cases.items():
        heights = [site.measured(METRICS).canopy_height for site in sites]
        shares = "/".join(f"{100 * own.notna().mean():.1f}" for own in heights)
        rows.append((name, shares, "/".join(f"{own.fillna(0).max():.0f}" for own in heights)))
    table(("Case", "Percent with a canopy", "Tallest"), rows)


def print_fog():
    """Print how often fog gives false trees, and how often real crowns as tall keep a height."""
    rng, rows = np.random.default_rng(101), []
    for base, depth in ((20, 20), (20, 50), (40, 20), (40, 50), (60, 50), (20, 150)):
        site = made_up_sites.foggy(rng, base, depth, copies=3)
        heights = (site.measured(METRICS, ground=g).canopy_height for g in ("auto", site.ground_at))
        rows.append((f"{base} to {base + depth}", *(f"{(h > 33).mean():.1%}" for h in heights)))
    table(("Fog", "Cells over 33 m", "On a given ground"), rows)
    rows = []
    for name in ("bcts_2", "Megaplot", "Wellington"):
        survey = photon_sites.survey(name)
        cells = (made_up_sites.giants(rng, survey, height).cells(METRICS) for height in (60, 90))
        pairs = ((c.ground.notna().mean(), c.canopy_height.notna().mean()) for c in cells)
        rows.append((name, *(f"{grounds:.0%}/{heights:.0%}" for grounds, heights in pairs)))
    table(("Enlarged forest: with a ground/a height", "60 m", "90 m"), rows)


def draw(measured, path):
    """Draw the spread of each site's errors beside the error that it states."""
    figure = harness.peer("matplotlib.figure").Figure((8, 7), dpi=100, layout="constrained")
    axes, rows = figure.subplots(), -np.arange(len(measured))
    off = np.array([abs(c.ground - c.true_ground).quantile([0.5, 0.9]) for c in measured.values()])
    stated = [cells.ground_error.median() for cells in measured.values()]
    axes.hlines(rows, *off.T, color="tab:blue", lw=4, label="actual: median to 90th percentile")
    axes.plot(stated, rows, "D", color="tab:orange", ms=5, label="stated: median ground_error")
    axes.set(xscale="log", xlabel="Error of the ground (m)", yticks=rows, yticklabels=measured)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.grid(axis="x", color="0.9")
    axes.legend(loc="upper right", frameon=False)
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seeds", type=int, default=4, help="How often to draw the tracks.")
    parser.add_argument("--leave-out", action="store_true", help="Also fit without each source.")
    parser.add_argument("--picture", help="Draw the errors into this file.")
    parser.add_argument(
        "--survey", type=Path, action="append", default=[], help="Add a classified LAS file."
    )
    given = parser.parse_args()
    seeds = range(200, 200 + given.seeds)
    sites = list(real_sites(seeds))
    measured = {name: site.cells(METRICS) for _, name, site in sites}
    blind = {f"{n} (blind)": site.cells(METRICS) for n, site in blind_sites(given.survey, seeds)}
    header = ["Site", "Cells/valued", "Ground", "Canopy height", "Within/error"]
    rows = [_row(*site) for site in (measured | blind).items()]
    if given.leave_out:
        unseen = left_out(sites)
        print(f"Left out, the error holds {held(pd.concat(unseen.values())):.0%} of all cells.\n")
        header.append("Left out: RMSE/within/error")
        figured = {name: _left_out_figures(cells) for name, cells in unseen.items()}
        rows = [(*row, figured.get(row[0], "")) for row in rows]
    table(header, rows)
    print_water_and_ice(measured)
    print_made_up()
    print_fog()
    if given.picture:
        draw(measured | blind, given.picture)


if __name__ == "__main__":
    main()
