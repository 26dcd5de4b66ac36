"""Measure the heights from photons against known answers, for docs/accuracy.md.

    python -m benchmarks.accuracy [--seeds N] [--leave-out] [--picture FILE]

It reads ``lidar/`` in the outside test data, and needs h5py, laspy, rasterio and SciPy.
"""

import argparse
from unittest import mock

import numpy as np
import pandas as pd

from benchmarks import harness, made_up_sites, photon_sites, train_photons
from benchmarks.accuracy_waveforms import errors, figures, held, table
from leafcube.analysis.ground import photons
from leafcube.analysis.ground.constants import PHOTONS

METRICS = ["ground", "ground_error", "canopy_height", "cover"]
SURVEYS = ("bcts_2", *train_photons.SURVEYS)


def real_sites(seeds):
    """Yield each site's source, its name, and its points."""
    for pond in (1, 3):
        for lake, name in ((False, "dry ice"), (True, "lakes")):
            yield f"Amery {pond}", f"Amery {pond}, {name}", photon_sites.amery(pond, -2, lake=lake)
    for confidence, name in ((-2, "all photons"), (2, "confidence ≥ 2")):
        yield "Wyoming", f"Wyoming, {name}", photon_sites.wyoming(confidence)
    for name in SURVEYS:
        survey = photon_sites.survey(name)
        for kind in ("clean", "noisy"):
            tracks = photon_sites.tracks([survey], seeds, noisy=kind == "noisy")
            yield name, f"{name}, {kind} tracks", tracks
        yield name, f"{name}, whole", photon_sites.side_by_side([survey])


def left_out(sites, measured):
    """Return each site's cells, by a network and an ``error_factor`` that never saw its source.

    These networks get a quarter of the shipped one's training.
    """
    lots, found = list(train_photons.lessons()), dict(measured)
    for source in train_photons.SOURCES:
        weights = train_photons.network(lots, source, epochs=train_photons.EPOCHS // 4)
        weights.flags.writeable = False  # as the shipped ones are, or the kernel compiles again
        with mock.patch.object(photons, "_network", return_value=weights):
            found |= {name: site.cells(METRICS) for own, name, site in sites if own == source}

    def factor(without=None):
        others = [found[name] for source, name, _ in sites if source != without]
        trials = np.arange(0.5, 2, 0.01)
        shares = [
            np.mean([held(cells.assign(ground_error=cells.ground_error * f)) for cells in others])
            for f in trials
        ]
        return np.interp(0.9, shares, trials)

    print(f"From all sites, error_factor would be {PHOTONS.error_factor * factor():.2f}.\n")
    factors = {source: factor(source) for source in {source for source, _, _ in sites}}
    return {
        name: found[name].assign(ground_error=found[name].ground_error * factors[source])
        for source, name, _ in sites
    }


def _row(name, cells):
    return (
        name,
        f"{len(cells):,}",
        f"{cells.canopy_height.notna().mean():.0%}",
        figures(cells.ground, cells.true_ground),
        figures(cells.canopy_height, cells.true_height),
        f"{held(cells):.0%}; {cells.ground_error.median():.1f}",
    )


def _left_out_figures(cells):
    rmse = errors(cells.ground, cells.true_ground)[2]
    return f"{rmse:.2f}; {held(cells):.0%}; {cells.ground_error.median():.1f}"


def print_water_and_ice(measured):
    rows = []
    for pond in (1, 3):
        ice, lakes = (measured[f"Amery {pond}, {name}"] for name in ("dry ice", "lakes"))
        off = lakes.ground - lakes.true_ground
        water = off[~lakes.lat.between(*photon_sites.AMERY_LID)]
        near = (f"{(abs(some) < 0.15).mean():.0%}" for some in (off, water))
        rows.append((pond, f"{ice.canopy_height.median():.2f}", *near, f"{water.median():.3f}"))
    header = (
        "Median canopy on ice",
        "Lake cells within 0.15",
        "Without the ice lid",
        "Level's error",
    )
    table(("Amery", *header), rows)


def print_made_up():
    rng, rows = np.random.default_rng(100), []
    for degrees in (10, 20, 30):
        found = (made_up_sites.bare_slope(rng, degrees, way).cells(METRICS) for way in (0, 45, 90))
        pairs = ((errors(c.ground, c.true_ground)[0], c.cover.mean()) for c in found)
        rows.append((f"{degrees}°", *(f"{bias:.2f}; {cover:.2f}" for bias, cover in pairs)))
    table(("Bare slope", "Along the track", "At 45°", "Across it"), rows)
    rows = []
    for window in (60, 100, 400):
        cells = made_up_sites.noise_alone(rng, window).measured(METRICS)
        rows.append((f"Noise alone, in {window} m", cells))
    for depth in (15, 100, 1000):
        for passing, name in ((0.5, "half"), (0, "all")):
            cells = made_up_sites.cloudy(rng, depth, passing).measured(METRICS)
            rows.append((f"Cloud {depth} m deep that hides {name} of the signal", cells))
    table(
        ("Case", "Cells with a canopy height", "The greatest"),
        (
            (
                name,
                f"{c.canopy_height.notna().mean():.1%}",
                f"{c.canopy_height.fillna(0).max():.0f}",
            )
            for name, c in rows
        ),
    )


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
    given = parser.parse_args()
    sites = list(real_sites(range(200, 200 + given.seeds)))
    measured = {name: site.cells(METRICS) for _, name, site in sites}
    header = ["Site", "Cells", "With a value", "Ground", "Canopy height", "Within; median error"]
    rows = [_row(*site) for site in measured.items()]
    if given.leave_out:
        unseen = left_out(sites, measured)
        header.append("Left out: RMSE; within; median error")
        rows = [(*row, _left_out_figures(unseen[row[0]])) for row in rows]
        print(f"Left out, the error holds {held(pd.concat(unseen.values())):.0%} of all cells.\n")
    table(header, rows)
    print_water_and_ice(measured)
    print_made_up()
    if given.picture:
        draw(measured, given.picture)


if __name__ == "__main__":
    main()
