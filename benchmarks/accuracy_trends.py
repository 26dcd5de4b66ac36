"""``trend`` and a lake's level on made-up tracks: ``python -m benchmarks.accuracy_trends``."""

import warnings

import numpy as np
import pandas as pd
import shapely

import leafcube as lc
from benchmarks.accuracy_zones import CRS, degrees, print_table

RATE, SEASON, START = -0.5, 0.3, np.datetime64("2019-01-01")
"""Metres a year, and the amplitude of the yearly cycle."""


def ice(x, y, slope, years):
    relief = 1.5 * np.sin(x / 170 + 1) * np.cos(y / 230) + 0.1 * np.sin(x / 11) * np.sin(y / 7)
    rise = np.tan(np.radians(slope)) * (0.8 * x + 0.6 * y)
    return 1500 + rise + relief + RATE * years + SEASON * np.sin(2 * np.pi * years)


def returns(rng, surface, east, length, *, photons):
    """Return x, y and z of one beam: ATL06's segments with blunders, or photons with noise."""
    y = np.arange(rng.uniform(0, 20), length, 20)
    y = rng.uniform(0, length, int(3 * length)) if photons else y
    x, blur = east + 0.02 * y, 2.75 * photons
    z = surface(rng.normal(x, blur), rng.normal(y, blur)) + rng.normal(
        0, 0.03 + 0.1 * photons, y.size
    )
    is_stray = rng.random(y.size) < (0.3 if photons else 0.04)
    z += is_stray * rng.uniform(-100, 100, y.size) * (1 if photons else 0.2)
    if rng.random() < 0.3:  # cloud hides a third of the track
        is_cloud = abs(y - rng.uniform(0, length)) < length / 6
        z += is_cloud * rng.normal(rng.uniform(80, 600), 15, y.size)
    return x, y, z


def repeats(slope, *, photons, length=3000, beams=(55, 145), shift=0.0, rate=RATE, seed=0):
    """Return a hive of 24 quarterly cycles, 35% lost. The later half lie ``shift`` aside."""
    rng, parts = np.random.default_rng(seed), []
    for start in range(
        0, length, 1000
    ):  # each stretch has its own passes, as separate tracks would
        for cycle in np.flatnonzero(rng.random(24) > 0.35):
            days, aside = 91 * cycle, rng.normal(shift * (cycle >= 12), 10)
            east, north, up = rng.normal(0, (3, 3, 0.03))

            def surface(x, y, years=days / 365.25, east=east, north=north + 2 * start, up=up):
                return ice(x + east, y + north, slope, years) + up + (rate - RATE) * years

            for beam in beams:
                x, y, z = returns(rng, surface, beam + aside - 10, 1000, photons=photons)
                parts.append(
                    (x, y + 2 * start, z, np.full(y.size, START + np.timedelta64(days, "D")))
                )
    x, y, z, times = map(np.concatenate, zip(*parts, strict=True))
    lc.write_hive(store := {}, *degrees(x, y), z, times=times)
    return lc.open_hive(store)


def trends(hive):
    """Return the rows of the 200 m pixels that the tracks run through."""
    maps = hive.pixel_metrics(names=["trend", "weight"], crs=CRS, pixel_size=200, interval=0.95)
    table = maps.to_dataframe()
    return table[table.weight > table.weight.max() / 2]


def lake(count=12, seed=0):
    """Return the error of a lake's level in each pass, under noise, afterpulses and some cloud."""
    rng, parts = np.random.default_rng(seed), []
    levels = 100 + rng.normal(0, 0.5, count)
    for number, level in enumerate(levels):

        def surface(x, y, level=level):
            return level - (rng.random(x.size) < 0.1) * rng.choice([0.45, 2.3, 4.2], x.size)

        x, y, z = returns(rng, surface, rng.uniform(0, 400), 1000, photons=True)
        parts.append((x, y, z, np.full(y.size, START + np.timedelta64(30 * number, "D"))))
    x, y, z, times = map(np.concatenate, zip(*parts, strict=True))
    lc.write_hive(store := {}, *degrees(x, y), z, times=times)
    shore = shapely.Polygon(np.transpose(degrees([-50, 500, 500, -50], [0, 0, 1000, 1000])))
    found = lc.open_hive(store).polygon_metrics([shore], names=["ground", "p50"], by="pass")
    return found[["ground", "p50"]].sub(levels, axis=0)


def main():
    warnings.simplefilter("ignore")
    rows = []
    for photons in (False, True):
        for slope in (1, 5):
            found = trends(repeats(slope, photons=photons, length=16_000))
            held = ((found.trend_low <= RATE) & (found.trend_high >= RATE)).mean()
            error = 100 * np.sqrt(((found.trend - RATE) ** 2).mean())
            counts = f"{found.trend.count()} of {len(found)}"
            rows.append(
                ["Photons" if photons else "ATL06", f"{slope}°", counts, error, f"{held:.0%}"]
            )
    print_table(["Data", "Slope", "Zones with a rate", "RMSE, cm a year", "Held"], rows)
    rows = []
    for label, beams in (("One beam", (70,)), ("A pair", (30, 120))):
        # The pixels of one stretch share its passes, so a share of 5% takes many stretches to see.
        unchanging = {"photons": False, "length": 16_000, "beams": beams, "shift": 60, "rate": 0}
        found = pd.concat(trends(repeats(10, **unchanging, seed=seed)) for seed in range(40))
        false = ((found.trend_low > 0) | (found.trend_high < 0)).sum()
        rows.append([label, f"{found.trend.count()} of {len(found)}", false])
    print_table(["Unchanging 10°, tracks 60 m apart", "Zones with a rate", "Significant"], rows)
    print_table(["Lake", "Worst error, cm"], list((100 * lake().abs().max(skipna=False)).items()))


if __name__ == "__main__":
    main()
