"""Random made-up scenes, which the photon finder's network learns from.

Each is a terrain, what covers it, where the shots fall, and the noise and cloud around them.
"""

import numpy as np

from benchmarks.photon_sites import Scene


def _between(rng, low, high):
    """Return a number whose logarithm is uniform."""
    return low * (high / low) ** rng.random()


def _waves(rng, shortest, longest, count=5):
    """Return a smooth random field whose deviation is 1."""
    lengths = shortest * (longest / shortest) ** rng.random(count)
    turns, phases = rng.uniform(0, 2 * np.pi, (2, count))
    east, north = (2 * np.pi / lengths * part(turns) for part in (np.sin, np.cos))
    sizes = lengths / np.sqrt(np.sum(lengths**2) / 2)
    parts = [np.float32(part) for part in (east, north, phases, sizes)]

    def field(x, y):
        x, y = np.float32(x), np.float32(y)
        return sum(size * np.sin(e * x + n * y + at) for e, n, at, size in zip(*parts, strict=True))

    return field


def _terrain(rng, steepest, turn, *, is_plane=False):
    """Return a plane, with hills, bumps and cliffs as chance has it."""
    rise = np.tan(np.radians(steepest * rng.random() ** 1.3)) * (rng.random() < 0.7)
    hills, bumps = _waves(rng, 120, 700), _waves(rng, 20, 110)
    if is_plane:
        rise = np.tan(np.radians(rng.uniform(5, steepest)))
    is_plane |= rng.random() < 0.2
    high = 0 if is_plane else _between(rng, 0.02, 0.6) * steepest
    rough = 0 if is_plane else _between(rng, 0.02, 0.3 + 0.1 * high + 2 * rise)
    cliffs = [
        (_waves(rng, 100, 600), rng.normal(0, 0.7), _between(rng, 2, 40), _between(rng, 6, 60))
        for _ in range(rng.integers(1, 4) * (steepest > 20 and rng.random() < 0.1))
    ]

    def terrain(x, y):
        z = 500 + rise * (x * np.sin(turn) + y * np.cos(turn))
        if not is_plane:
            z = z + high * hills(x, y) + rough * bumps(x, y)
        for field, level, height, sharpness in cliffs:
            z = z + height / 2 * np.tanh(sharpness * (field(x, y) - level))
        return z

    return terrain


def _shots(rng, scale):
    """Return the places of photons along tracks or over an area, and their number in a metre."""
    kind = rng.choice(["track", "pair", "crossing", "area"], p=[0.58, 0.12, 0.14, 0.16])
    if kind == "area":
        side, density = scale * _between(rng, 25, 130), _between(rng, 0.03, 1.5) / scale**1.5
        return (
            *rng.uniform(-side / 2, side / 2, (2, int(side**2 * density) + 1)),
            12 * density,
            0,
            1,
        )
    length = scale * (_between(rng, 2, 100) if rng.random() < 0.15 else rng.uniform(150, 600))
    rate, turn, places = _between(rng, 0.45, 4) * rng.choice([1, 1, 1, 1, 4]), rng.uniform(0, 7), []
    for n in range({"track": 1, "pair": 2, "crossing": rng.integers(2, 5)}[kind]):
        aside = n * rng.choice([90, rng.uniform(0, 90)]) - 45 * (kind != "track")
        if kind == "crossing":
            turn, aside = rng.uniform(0, 7), rng.uniform(-60, 60)
        along = length * (
            rng.random(int(length * rate * (rng.choice([0.3, 1]) if n else 1)) + 1) - 0.5
        )
        sine, cosine = np.sin(turn), np.cos(turn)
        places.append([along * sine + aside * cosine, along * cosine - aside * sine])
    return (
        *np.concatenate(places, axis=1),
        rate,
        turn,
        len(places[0][0]) / sum(len(x) for x, _ in places),
    )


class Canopy:
    """The heights of a real survey's points above its ground, to be laid over any terrain."""

    def __init__(self, survey):
        known = np.isfinite(survey.above)
        column, row = (survey.x[known] // 3).astype(int), (survey.y[known] // 3).astype(int)
        self.shape = column.max() + 1, row.max() + 1
        square = np.ravel_multi_index((column, row), self.shape)
        self.above = np.append(survey.above[known][square.argsort()], 0).clip(-0.3)
        self.sizes = np.bincount(square, minlength=np.prod(self.shape))
        self.firsts = np.cumsum(self.sizes) - self.sizes

    def __call__(self, rng, x, y):
        # Mirrored copies of the survey tile the plane.
        at = [
            abs((v / 3 + rng.uniform(0, 2 * size)) % (2 * size) - size)
            .astype(int)
            .clip(0, size - 1)
            for v, size in zip((x, y), self.shape, strict=True)
        ]
        square = np.ravel_multi_index(at, self.shape)
        return self.above[
            self.firsts[square] + (self.sizes[square] * rng.random(x.size)).astype(int)
        ]


def _plants(rng, x, y, canopy):
    """Return each photon's height above the ground."""
    kind = rng.choice(["real", "even", "low", "patchy", "scrub"], p=[0.27, 0.24, 0.14, 0.23, 0.12])
    if kind == "real":
        above = canopy(rng, x, y)
        return above * (1 if rng.random() < 0.5 else _between(rng, 0.3, 1.8))
    height, cover = _between(rng, 2.5, 75), rng.uniform(0.1, 0.96) ** 0.6
    if kind == "low":
        height, kind = rng.uniform(2, 7), "even"
    if height < 8:  # some light gets through low plants
        cover *= 0.85
    shape = rng.beta(_between(rng, 0.8, 7), _between(rng, 0.9, 2.5), x.size)
    if rng.random() < 0.3:  # crowns, over trunks and undergrowth
        shape = np.where(
            rng.random(x.size) < rng.uniform(0, 0.3), 0.2 * shape, 1 - rng.uniform(0.1, 0.7) * shape
        )
    if kind == "scrub":  # low and dense, with a few trees standing out
        height, cover = _between(rng, 2.5, 10), rng.uniform(0.65, 0.97)
        shape = rng.gamma(order := rng.uniform(1.5, 5), 0.4 / order, x.size)
        shape *= 1 + 3 * rng.random(x.size) * (rng.random(x.size) < rng.uniform(0, 0.12))
    if kind != "even":
        height = height * np.exp(rng.uniform(0.15, 0.4) * _waves(rng, 8, 150)(x, y))
        cover = cover + rng.uniform(0, 0.2) * _waves(rng, 15, 200)(x, y)
    if rng.random() < 0.3:
        cover = cover * (_waves(rng, 30, 300)(x, y) > rng.uniform(-1.3, 1))
    return height * shape * (rng.random(x.size) < np.minimum(cover, 0.98))


def _under_surface(rng, count):
    """Return how deep the photons go that ice, snow or water scatter, and a detector's echoes."""
    depth = rng.exponential(_between(rng, 0.2, 1.5), count) * rng.lognormal(0, 0.7, count)
    depth *= rng.random(count) < rng.uniform(0.02, 0.4)
    is_echo = rng.random(count) < rng.choice([0, 0, 0.03, 0.15])
    return np.where(is_echo, rng.choice([0.45, 0.45, 0.9, 2.3, 4.2], count), depth)


def _surface(rng, x, y, canopy, uphill):
    """Return the true ground, and the heights of the photons on it and above it."""
    kinds = {"plants": 54, "bare": 11, "plane": 14, "ice": 6, "lake": 10, "town": 5}
    kind = rng.choice(list(kinds), p=np.array(list(kinds.values())) / 100)
    ground_at = _terrain(
        rng,
        {"ice": 15, "lake": 6, "town": 6, "plane": 36}.get(kind, 42),
        uphill,
        is_plane=kind == "plane",
    )
    land, above, below = ground_at(x, y), np.zeros(x.size), 0
    if kind == "plants" or (kind in ("lake", "town") and rng.random() < 0.3):
        above = _plants(rng, x, y, canopy)
    if kind in ("ice", "lake") or rng.random() < 0.04:
        below = _under_surface(rng, x.size) * (above == 0)
    if kind == "town":
        side = rng.uniform(25, 70)
        is_roof = (x / side % 1 < rng.uniform(0.2, 0.5)) & (y / side % 1 < rng.uniform(0.2, 1))
        above = np.where(is_roof, rng.uniform(3, 12) + np.sin(x // side + 2 * (y // side)), above)
    if kind != "lake":
        return ground_at, land, above, below
    level = np.quantile(land, rng.uniform(0.3, 1)) + rng.choice([0, _between(rng, 0.5, 8)])
    depth = np.maximum(level - land, 0)
    seen = rng.uniform(0.1, 0.92) * np.exp(-depth / _between(rng, 4, 60)) * (depth > 0)
    bed = depth + rng.exponential(_between(rng, 0.1, 3), x.size) * rng.lognormal(0, 0.8, x.size)
    below = np.where(rng.random(x.size) < seen, bed, below)
    return (
        lambda x, y: np.maximum(ground_at(x, y), level),
        land + depth,
        above * (depth == 0),
        below,
    )


def scene(rng, canopy, scale=1):
    """Return a random scene. ``scale`` stretches it, for larger cells."""
    x, y, rate, heading, first_share = _shots(rng, scale)
    # Slopes right across a track are the hardest to see, so they are made commoner.
    uphill = heading + np.pi / 2 + rng.choice([0, rng.normal(0, 0.2), *rng.uniform(0, 7, 3)])
    spread = rng.choice([0, 1, 1, 1, 1]) * rng.uniform(2.5, 3.8)
    offsets = rng.normal(0, spread, (2, x.size))
    if rng.random() < 0.3:
        offsets = np.outer([np.cos(heading), -np.sin(heading)], rng.uniform(-5.5, 5.5, x.size))
    ground_at, land, above, below = _surface(rng, x + offsets[0], y + offsets[1], canopy, uphill)
    above = above + rng.normal(0, _between(rng, 0.04, 0.25) * (rng.random() < 0.97), x.size)
    z, is_seen = land + above - below, np.ones(x.size, bool)
    above = np.where(np.asarray(below) > 0, np.nan, above)
    middle, added = np.quantile(z - land, 0.98) / 2, []

    if rng.random() < 0.65:
        window = rng.choice([_between(rng, 50, 200), rng.uniform(200, 500)], p=[0.35, 0.65])
        window = max(window, 2 * middle + 20)
        is_filtered = rng.random() < 0.2  # by confidence, which leaves noise near the signal
        window = 2 * middle + rng.uniform(4, 30) if is_filtered else window
        density = _between(rng, 0.002, 0.07) if rng.random() < 0.75 else _between(rng, 1e-4, 2e-3)
        by_day = max(round(x.size * rng.choice([first_share, 1])), 1)
        at = rng.integers(by_day, size=int(by_day * min(density * window / rate, 16)))
        is_level = not is_filtered and np.ptp(land) < window / 3
        centre = middle + (np.median(land) if is_level else ground_at(x[at], y[at]))
        strays = centre + window * (rng.random(at.size) - 0.5)
        added.append((at, strays))
        is_seen &= is_filtered or by_day < x.size or rng.random() > 0.2
    if rng.random() < 0.16:
        cloud = np.flatnonzero(_waves(rng, 300, 2000)(x, y) > rng.uniform(-3, 0.5))
        is_seen[cloud] &= rng.random(cloud.size) < rng.choice([0, 0, 0, rng.random()])
        at = rng.choice(cloud, int(cloud.size * _between(rng, 0.5, 4)))
        depth = _between(rng, 10, 200)
        base = (
            land.max()
            + _between(rng, 130, 1500)
            + rng.uniform(0, 0.1) * depth * _waves(rng, 200, 2000)(x[at], y[at])
        )
        shape = [
            rng.normal(0, 0.25, at.size),
            rng.random(at.size),
            rng.beta(4, 2, at.size),
            1 - rng.gamma(1.5, 0.2, at.size),
        ]
        added.append((at, base + depth * shape[rng.integers(4)]))
    at = np.concatenate([np.flatnonzero(is_seen), *(places for places, _ in added)])
    z = np.concatenate([z[is_seen], *(heights for _, heights in added)])
    above = np.r_[above[is_seen], np.full(at.size - is_seen.sum(), np.nan)]
    return Scene(x[at], y[at], z, above, ground_at)


def varied(rng, track, *, is_level):
    """Return a real track thinned, turned, and laid over other hills unless it is to stay level."""
    turn, hills, height = rng.uniform(0, 7), _waves(rng, 150, 900), _between(rng, 0.5, 15)
    height *= not is_level
    kept = rng.random(track.z.size) < _between(rng, 0.1 if is_level else 0.6, 1.5)
    sine, cosine, (east, north) = np.sin(turn), np.cos(turn), rng.uniform(-20, 20, 2)

    def ground_at(x, y):
        return track.ground_at(0, (x - east) * sine + (y - north) * cosine) + height * hills(x, y)

    x, y = east + track.y[kept] * sine, north + track.y[kept] * cosine
    return Scene(x, y, track.z[kept] + height * hills(x, y), track.above[kept], ground_at)
