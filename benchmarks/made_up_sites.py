"""Made-up ICESat-2 tracks, for what the real sites lack."""

import itertools

import numpy as np

from benchmarks.photon_sites import Scene, side_by_side
from benchmarks.training_scenes import Canopy

FOOTPRINT = 2.75
"""The deviation of ICESat-2's, in metres."""


def rolling(x, y):
    return 300 + 8 * np.sin(x / 70) + 5 * np.cos(y / 50)


def plane(degrees, bearing):
    """Return a slope that rises towards ``bearing``, in degrees from the tracks' direction."""
    rise, turn = np.tan(np.radians(degrees)), np.radians(bearing)
    return lambda x, y: 300 + rise * (x * np.sin(turn) + y * np.cos(turn))


def track(
    rng, terrain=rolling, *, signal=1.4, trees=0, cover=0.7, noise=0, window=400, length=600, east=0
):
    """Return a track that runs north, with so many photons of signal and noise to a metre.

    The noise fills a ``window`` of height that follows the terrain.
    """
    count, strays = int(signal * length), int(noise * length)
    x, y = np.full(count + strays, float(east)), length * (rng.random(count + strays) - 0.5)
    is_tree = rng.random(y.size) < cover
    above = trees * rng.beta(4, 1.5, y.size) * is_tree + rng.normal(0, 0.12, y.size)
    z = terrain(rng.normal(x, FOOTPRINT), rng.normal(y, FOOTPRINT)) + above
    z[count:] = terrain(x, y)[count:] + trees / 2 + window * (rng.random(strays) - 0.5)
    above[count:] = np.nan
    return Scene(x, y, z, above, terrain)


def with_points(scene, at, z):
    """Add points that are no signal, at the places of the scene's points ``at``."""
    added = scene.x[at], scene.y[at], z, np.full(z.size, np.nan)
    return Scene(*(np.r_[old, new] for old, new in zip(scene, added, strict=False)), scene[4])


def under_cloud(rng, scene, *, base, depth, photons, passing=0.5, reach=np.inf):
    """Add ``photons`` a metre of cloud within ``reach`` of the track's middle, and dim the rest."""
    is_under = abs(scene.y) < reach
    kept = ~is_under | np.isnan(scene.above) | (rng.random(scene.z.size) < passing)
    at = rng.choice(np.flatnonzero(is_under), int(photons * np.ptp(scene.y[is_under])))
    floor = scene.ground_at(0.0, 0.0) + base + 0.1 * depth * np.sin(scene.y[at] / 90)
    whole = with_points(scene, at, floor + depth * rng.beta(3, 2, at.size))
    kept = np.r_[kept, np.ones(at.size, bool)]
    return Scene(*(values[kept] for values in whole[:4]), scene.ground_at)


def lake(rng, *, signal=3, noise=0, depth=3, bed=0.5):
    """Return a lake at 100 m, with afterpulses, scatter in the water and a bed."""
    scene = track(rng, lambda x, y: 100 + 0 * y, signal=signal, noise=noise, window=100)
    count = np.isfinite(scene.above).sum()
    at = rng.choice(count, int(count * (0.25 + bed)))
    below = depth * (1 + 0.5 * np.sin(scene.y[at] / 60)) + rng.exponential(0.4, at.size)
    below[: count // 4] = rng.exponential(1.5, count // 4)
    below[: count // 20] = rng.choice([0.45, 2.3, 4.2], count // 20)
    return with_points(scene, at, 100 - below)


BEAMS = ((0.7, 0), (2.7, 0), (0.7, 3), (2.7, 8))
"""Photons of signal and of noise in a metre: a weak and a strong beam, by night and by day."""


def turned(scene, angle):
    sine, cosine = np.sin(angle), np.cos(angle)
    return scene._replace(
        x=scene.x * cosine + scene.y * sine,
        y=scene.y * cosine - scene.x * sine,
        ground_at=lambda x, y: scene.ground_at(x * cosine - y * sine, y * cosine + x * sine),
    )


def bare_slope(rng, degrees, bearing, copies=6):
    """The tracks are turned, since one that runs due north passes all its cells on one side."""
    return side_by_side(
        turned(
            track(rng, plane(degrees, bearing), signal=signal, noise=noise), rng.uniform(0.1, 0.4)
        )
        for signal, noise in BEAMS * copies
    )


def noise_alone(rng, window):
    return side_by_side(
        track(rng, terrain, signal=0, noise=noise, window=window)
        for noise in (0.3, 1, 3, 10)
        for terrain in (plane(0, 0), rolling, plane(15, 0))
    )


def cloudy(rng, depth, passing, noises=(0, 8), photons=4):
    """Return bare land and trees of 25 m under 1 km of cloud, whose base is 500 m up."""
    clear = (
        track(rng, trees=trees, noise=noise, window=3000, length=1000)
        for trees in (0, 25)
        for noise in noises
    )
    return side_by_side(
        under_cloud(rng, scene, base=500, depth=depth, photons=photons, passing=passing)
        for scene in clear
    )


def foggy(rng, base, depth, *, passing=0.5, copies=1):
    """Return bare land and trees of 25 m, level and rolling, under 2 photons a metre of fog."""
    cases = itertools.product((plane(0, 0), rolling), (0, 25), (0, 4) * copies)
    clear = (
        track(rng, terrain, trees=trees, noise=noise, length=1500)
        for terrain, trees, noise in cases
    )
    return side_by_side(
        under_cloud(rng, scene, base=base, depth=depth, photons=2, passing=passing)
        for scene in clear
    )


def giants(rng, survey, height):
    """Return each of `BEAMS` over a survey's forest, enlarged to this 98th percentile."""
    canopy, scale, scenes = Canopy(survey), height / np.nanquantile(survey.above, 0.98), []
    for terrain, (signal, noise) in itertools.product((plane(0, 0), rolling, plane(20, 30)), BEAMS):
        scene = track(rng, terrain, signal=signal, noise=noise, length=1500)
        x, y = rng.normal([scene.x, scene.y], FOOTPRINT) / scale
        above = scale * canopy(rng, x, y) * np.isfinite(scene.above)
        scenes.append(scene._replace(z=scene.z + above, above=scene.above + above))
    return side_by_side(scenes)
