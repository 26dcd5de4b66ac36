"""Random made-up scenes, which the photon finder's network learns from.

Each is a terrain, what covers it, where the shots fall, and the noise and cloud around them.
"""

import numpy as np

from benchmarks.photon_sites import Scene

KINDS = {
    "plants": 34,
    "closed": 11,
    "scrub": 14,
    "bare": 12,
    "plane": 13,
    "ice": 4,
    "lake": 7,
    "town": 5,
}
"""The percent of the scenes that is of each."""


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


def _eroded(rng):
    """Return spurs and gullies of every size, sharp or rounded, whose slopes are all alike."""
    slope, longest = rng.uniform(0.1, 0.8), _between(rng, 120, 600)
    lengths = longest / 2 ** np.arange(np.log2(longest / 25))
    sizes = lengths ** rng.uniform(1, 1.5)
    sizes *= slope / np.linalg.norm(2 * np.pi * sizes / lengths)
    octaves = [(_waves(rng, 0.7 * own, 1.4 * own, 3), rng.choice([-1, 0, 1])) for own in lengths]
    rounding = _between(rng, 0.05, 0.6)

    def folded(waves, sign):
        return sign * np.hypot(waves, rounding) if sign else waves

    return lambda x, y: sum(
        size * folded(waves(x, y), sign) for size, (waves, sign) in zip(sizes, octaves, strict=True)
    )


def _terrain(rng, steepest, turn, cliffs, *, is_plane=False):
    """Return a plane, with hills, bumps and cliffs as chance has it."""
    rise = np.tan(np.radians(steepest * rng.random() ** 1.3)) * (rng.random() < 0.7)
    hills, bumps = _waves(rng, 120, 700), _waves(rng, 20, 110)
    if is_plane or rng.random() < 0.15:
        rise = np.tan(np.radians(steepest * rng.uniform(0.04 if is_plane else 0.4, 1) ** 0.6))
    is_plane |= rng.random() < 0.15
    high = 0 if is_plane else _between(rng, 0.02, 0.6) * steepest
    rough = 0 if is_plane else _between(rng, 0.02, 0.3 + 0.1 * high + 2 * rise)
    if steepest > 30 and not is_plane and rng.random() < 0.25:
        hills, high, rough, rise = _eroded(rng), 1, 0.2 * rough, 0.7 * rise
    steps = [
        (_waves(rng, 100, 600), rng.normal(0, 0.7), _between(rng, 2, 40), _between(rng, 6, 60))
        for _ in range(rng.integers(1, 4) * (rng.random() < cliffs))
    ]
    if steps and rng.random() < 0.4:  # terraces, as in a quarry
        field, level, height, _ = steps[0]
        apart, sharpness = _between(rng, 0.1, 0.5), _between(rng, 20, 100)
        steps = [(field, level + n * apart, height / 2, sharpness) for n in range(3)]

    def terrain(x, y):
        z = 500 + rise * (x * np.sin(turn) + y * np.cos(turn))
        if not is_plane:
            z = z + high * hills(x, y) + rough * bumps(x, y)
        for field, level, height, sharpness in steps:
            z = z + height / 2 * np.tanh(sharpness * (field(x, y) - level))
        return z

    return terrain


def _shots(rng, scale):
    """Return the places of photons along tracks or over an area, and their number in a metre."""
    kind = rng.choice(["track", "pair", "crossing", "area"], p=[0.58, 0.12, 0.14, 0.16])
    if kind == "area":
        side, density = scale * _between(rng, 25, 130), _between(rng, 0.03, 1.5) / scale**1.5
        if rng.random() < 0.12:
            side = scale * rng.uniform(200, 600)
            density = _between(rng, 20, 150) / side**2
        elif rng.random() < 0.15:
            side, density = min(side, 70 * scale), _between(rng, 1.5, 8) / scale**2
        return (
            *rng.uniform(-side / 2, side / 2, (2, int(side**2 * density) + 1)),
            12 * density,
            0,
            1,
        )
    length = scale * (_between(rng, 2, 100) if rng.random() < 0.15 else rng.uniform(150, 600))
    rate, turn, places = _between(rng, 0.45, 4) * rng.choice([1, 1, 1, 1, 4]), rng.uniform(0, 7), []
    if rng.random() < 0.03:  # many passes
        rate, length = _between(rng, 15, 80), length / 3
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


def _layer(rng, x, y):
    """Return a layer of leaves, which is even or patchy, and the share of photons that it stops."""
    height, cover = _between(rng, 2.5, 75), 1 - _between(rng, 0.03, 0.8)
    if rng.random() < 0.4:
        height = rng.uniform(15, 45)
    if rng.random() < 0.15:
        height = rng.uniform(2, 7)
    if height < 8:  # some light gets through low plants
        cover *= 0.85
    shape = rng.beta(_between(rng, 0.8, 8), _between(rng, 0.8, 2.5), x.size)
    if rng.random() < 0.45:  # crowns, over trunks and undergrowth
        is_low, cover = rng.random(x.size) < rng.uniform(-0.15, 0.3), min(cover, 0.92)
        shape = np.where(is_low, 0.2 * shape, 1 - rng.uniform(0.2, 0.7) * shape)
        if rng.random() < 0.45:  # all of one age
            shape, cover = rng.normal(0.8, rng.uniform(0.04, 0.12), x.size), rng.uniform(0.6, 0.87)
    if rng.random() < 0.5:
        height = height * np.exp(rng.uniform(0.05, 0.4) * _waves(rng, 8, 150)(x, y))
        cover = 1 - (1 - cover) * np.exp(rng.uniform(0, 0.8) * _waves(rng, 15, 200)(x, y))
    else:  # only cloud is both even and opaque
        cover = min(cover, 0.9)
    return height * shape, cover


def _scrub(rng, x, y):
    """Return low, dense growth, with a few trees standing out."""
    height = _between(rng, 1, 5) * np.exp(rng.uniform(0.1, 0.5) * _waves(rng, 15, 400)(x, y))
    shape = rng.gamma(order := rng.uniform(1.5, 7), 1 / order, x.size)
    shape *= 1 + 3 * rng.random(x.size) * (rng.random(x.size) < rng.uniform(-0.06, 0.1))
    return height * shape, 1 - _between(rng, 0.01, 0.35)


def _trees(rng, x, y, ground_at):
    """Return single crowns, from lone trees to a closed forest, over undergrowth."""
    tallest = _between(rng, 6, 60) if rng.random() < 0.5 else rng.uniform(15, 40)
    apart = tallest**0.6 * rng.uniform(0.8, 1.8)
    standing = rng.choice([1, 1, rng.uniform(0.3, 1), _between(rng, 0.02, 0.3)])
    uneven, deep, pointed = rng.uniform(0.1, 0.7), rng.uniform(0.15, 0.8), rng.uniform(1, 2.5)
    stand = np.exp(rng.uniform(0, 0.3) * _waves(rng, 40, 400)(x, y))
    lots, above = rng.random((4, 64, 64)), np.zeros(x.size)
    for shift in (0, 0.5):  # two lattices, whose crowns overlap
        column, row = (np.floor(v / apart + shift) for v in (x, y))
        own = lots[:, (column + 62 * shift).astype(int) % 64, row.astype(int) % 64]
        east, north = (
            apart * (v + 0.3 + 0.4 * u - shift) for v, u in ((column, own[0]), (row, own[1]))
        )
        height = tallest * stand * (1 - uneven * own[2])
        out = np.hypot(x - east, y - north) / (apart * (0.6 - 0.3 * uneven * own[2]))
        crown = height * (1 - deep * out**pointed) + ground_at(east, north) - ground_at(x, y)
        above = np.maximum(above, crown * (out < 1) * (own[3] < standing))
    above -= rng.exponential(_between(rng, 0.04, 0.4) * tallest, x.size)
    gaps = _between(rng, 0.012, 0.4) * np.exp(rng.uniform(0.2, 1) * _waves(rng, 10, 150)(x, y))
    bushes = rng.exponential(_between(rng, 0.02, 0.2) * tallest, x.size)
    bushes *= rng.random(x.size) < rng.uniform(-0.3, 0.9 if standing == 1 else 0.3)
    return np.where((above > 0) & (rng.random(x.size) > gaps), above, bushes), 1


def _closed(rng, x, y):
    """Return a deep forest of several storeys, as in the tropics, whose floor is hardly lit."""
    crowns, stands = _waves(rng, 10, 35, 8)(x, y), _waves(rng, 40, 300)(x, y)
    roof = _between(rng, 12, 45) * np.exp(rng.uniform(0.03, 0.25) * (crowns + stands))
    depth = rng.gamma(rng.uniform(1, 2), _between(rng, 0.1, 0.35), x.size)
    # What passes the crowns is mostly stopped by the storeys under them.
    storeys = rng.uniform(0.3, 1) * rng.random(x.size) ** _between(rng, 0.6, 2)
    gaps = _between(rng, 0.01, 0.1) * np.exp(rng.uniform(0, 0.9) * _waves(rng, 15, 200)(x, y))
    return roof * np.where(depth < rng.uniform(0.7, 1), 1 - depth, storeys), 1 - gaps


def _plants(rng, x, y, ground_at, kind):
    """Return each photon's height above the ground."""
    if kind == "scrub":
        above, cover = _scrub(rng, x, y)
    elif kind == "closed":
        above, cover = _closed(rng, x, y)
    elif rng.random() < 0.5:
        above, cover = _layer(rng, x, y)
    else:
        above, cover = _trees(rng, x, y, ground_at)
    if rng.random() < 0.4:  # plants grow taller in hollows, so their roof is smoother than the land
        steps = rng.uniform(15, 40) * np.array([[1, 0], [-1, 0], [0, 1], [0, -1]])
        hollow = sum(ground_at(x + east, y + north) for east, north in steps) / 4 - ground_at(x, y)
        shelter = np.tanh(hollow / (np.quantile(above, 0.9) / 3 + 1))
        above = above * np.exp(rng.uniform(0.2, 0.6) * shelter)
    if rng.random() < 0.3:  # clearings
        cover = cover * (_waves(rng, 30, 300)(x, y) > rng.uniform(-1.3, 1))
    above = above * (rng.random(x.size) < np.minimum(cover, 0.985))
    if rng.random() < 0.35:  # herbs and litter
        herbs = rng.exponential(_between(rng, 0.1, 0.7), x.size)
        above += herbs * (above == 0) * (rng.random(x.size) < rng.uniform(0.2, 0.9))
    return above


def _giants(rng, x, y, above):
    """Give plants whose top is about 1 the wide crowns of very tall trees, and some bare trunks."""
    if rng.random() < 0.15:
        return above
    if rng.random() < 0.5:
        trunks = rng.uniform(0.5, 0.8)
        undergrowth = above * rng.uniform(-0.2, 0.5) * (rng.random(x.size) < rng.uniform(0.3, 1))
        above = np.where(above > trunks, above, np.maximum(undergrowth, 0))
    return above * np.exp(rng.uniform(0.06, 0.16) * (_waves(rng, 20, 70, 8)(x, y) - 1))


def _under_surface(rng, count):
    """Return how deep the photons go that ice, snow or water scatter, and a detector's echoes."""
    depth = rng.exponential(_between(rng, 0.2, 1.5), count) * rng.lognormal(0, 0.7, count)
    depth *= rng.random(count) < rng.uniform(0.02, 0.4)
    is_echo = rng.random(count) < rng.choice([0, 0, 0.03, 0.15])
    return np.where(is_echo, rng.choice([0.45, 0.45, 0.9, 2.3, 4.2], count), depth)


def _surface(rng, x, y, canopy, heading):
    """Return the true ground, and the heights of the photons on it and above it."""
    kind = "plants" if canopy else rng.choice(list(KINDS), p=np.array(list(KINDS.values())) / 100)
    # Planes right across a track are the hardest to see, so they are made commoner.
    is_across = kind == "plane" and rng.random() < 0.4
    uphill = heading + np.pi / 2 + (rng.normal(0, 0.1) if is_across else rng.uniform(0, 7))
    ground_at = _terrain(
        rng,
        {"ice": 15, "lake": 6, "town": 6, "plane": 36, "plants": 42, "closed": 42}.get(
            kind, rng.choice([18, 18, 42])
        ),
        uphill,
        {"bare": 0.55, "plants": 0.08, "scrub": 0.08, "ice": 0.05}.get(kind, 0),
        is_plane=kind == "plane",
    )
    land, above, below = ground_at(x, y), np.zeros(x.size), 0
    if canopy:
        above = canopy(rng, x, y) * (1 if rng.random() < 0.5 else _between(rng, 0.3, 1.8))
    elif kind in ("plants", "scrub", "closed") or (kind in ("lake", "town") and rng.random() < 0.3):
        above = _plants(rng, x, y, ground_at, kind)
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


def _confident(rng, along, above):
    """Return the photons that a filter like ATL03's keeps: whole bins that stand out of noise."""
    kept = np.zeros(above.size, bool)
    for length, depth in (
        (rng.uniform(10, 30), rng.uniform(1, 3)),
        rng.uniform((40, 4), (120, 12)),
    ):
        column, row = (
            ((v - v.min()) / step).astype(int) for v, step in ((along, length), (above, depth))
        )
        bins = column * (row.max() + 1) + row
        counts = np.bincount(bins)
        usual = np.median(np.bincount(row // 4)) / 4 / np.unique(column).size
        kept |= counts[bins] > usual + rng.uniform(2.5, 4) * np.sqrt(usual) + 1
    return kept


def _cloud(rng, x, y):
    """Return the heights of a cloud's photons, from about 0 up."""
    depth = _between(rng, 11, rng.choice([22, 70, 70, 400]))
    shapes = [
        rng.normal(0.5, 0.2, x.size),
        rng.random(x.size),
        rng.beta(*rng.uniform(1.5, 4, 2), x.size),
        1 - rng.gamma(1.5, 0.2, x.size),
    ]
    swell = rng.uniform(0, 0.15) * _waves(rng, 150, 2000)(x, y)
    if rng.random() < 0.35:  # billows
        swell = swell + rng.uniform(0, 0.1) * _waves(rng, 50, 200)(x, y)
    return depth * (shapes[rng.choice([0, 1, 2, 2, 3])] + swell)


def scene(rng, canopy=None, scale=1, tallest=None):
    """Return a random scene, or one under a real ``canopy``.

    ``scale`` stretches it, and its trees or roofs are stretched upwards to ``tallest``.
    """
    x, y, rate, heading, first_share = _shots(rng, scale)
    spread = rng.choice([0, 1, 1, 1, 1]) * rng.uniform(2.5, 3.8)
    offsets = rng.normal(0, spread, (2, x.size))
    if rng.random() < 0.3:
        offsets = np.outer([np.cos(heading), -np.sin(heading)], rng.uniform(-5.5, 5.5, x.size))
    ground_at, land, above, below = _surface(rng, x + offsets[0], y + offsets[1], canopy, heading)
    if tallest and (top := np.quantile(above, 0.98)) > 8:
        above = _giants(rng, x + offsets[0], y + offsets[1], above / top) * tallest
    # Heights may be measured from an elevation model, which leaves only the footprint's spread.
    left = land - ground_at(x, y)
    if left.std() < 1.5 and rng.random() < (0.06 if above.any() else 0.3 * (left.std() > 0.2)):
        ground_at, land = (lambda x, y: 0 * y), left
    above = above + rng.normal(0, _between(rng, 0.04, 0.25) * (rng.random() < 0.97), x.size)
    z, is_seen = land + above - below, np.ones(x.size, bool)
    above = np.where(np.asarray(below) > 0, np.nan, above)
    if rng.random() < 0.12:  # dark water, or thin cloud, dims stretches of the signal
        is_lit = _waves(rng, 100, 600)(x, y) > rng.uniform(-1.2, 0.3)
        is_seen = is_lit | (rng.random(x.size) < _between(rng, 0.03, 0.4))
    middle, added, sunlight = np.quantile(z - land, 0.98) / 2, [], 0

    if rng.random() < 0.72:
        window = rng.choice([_between(rng, 50, 200), rng.uniform(200, 500)], p=[0.35, 0.65])
        window = max(window, 2 * middle + 20)
        is_filtered = rng.random() < 0.12  # to a buffer, which leaves noise near the signal
        window = 2 * middle + rng.uniform(4, 30) if is_filtered else window
        density = _between(rng, 0.002, 0.07) if rng.random() < 0.72 else _between(rng, 1e-4, 3e-3)
        by_day = max(round(x.size * rng.choice([first_share, 1])), 1)
        at = rng.integers(by_day, size=int(by_day * min(density * window / rate, 16)))
        is_level = not is_filtered and np.ptp(land) < window / 3
        centre = middle + (np.median(land) if is_level else ground_at(x[at], y[at]))
        strays = centre + window * (rng.random(at.size) - 0.5)
        if not is_filtered and spread and at.size and rng.random() < 0.2:
            along = x * np.sin(heading) + y * np.cos(heading)
            heights = np.r_[z - land, strays - ground_at(x[at], y[at])]
            kept = _confident(rng, np.r_[along, along[at]], heights)
            is_seen, at, strays = (
                is_seen & kept[: x.size],
                at[kept[x.size :]],
                strays[kept[x.size :]],
            )
        else:
            is_seen &= is_filtered or by_day < x.size or rng.random() > 0.15
            sunlight, recorded = at.size / window, strays.max(initial=0)
        added.append((at, strays))
    cloud = np.flatnonzero(_waves(rng, 300, 2000)(x, y) > rng.uniform(-3, 0.5))
    if cloud.size > 4 and rng.random() < 0.22:
        is_seen[cloud] &= rng.random(cloud.size) < rng.choice([0, 0, 0, rng.random()])
        at = rng.choice(cloud, int(cloud.size * _between(rng, 0.4, 4)))
        heights = land.max() + _between(rng, 130, 1500) + _cloud(rng, x[at], y[at])
        added.append((at, heights))
        if sunlight:  # what records a cloud by day records the noise around it too
            low, high = np.quantile(heights, (0.01, 0.99))
            margins = rng.choice([200, _between(rng, 10, 200)]) * rng.uniform(0.7, 1.3, 2)
            low, high = max(low - margins[0], recorded), max(high + margins[1], recorded)
            at = rng.integers(by_day, size=int(min(sunlight * (high - low), 24 * by_day)))
            added.append((at, rng.uniform(low, high, at.size)))
    at = np.concatenate([np.flatnonzero(is_seen), *(places for places, _ in added)])
    z = np.concatenate([z[is_seen], *(heights for _, heights in added)])
    above = np.r_[above[is_seen], np.full(at.size - is_seen.sum(), np.nan)]
    kept = slice(None)
    # A table of a few points, or the faint noise of a night, which must be told apart.
    if not (sunlight and is_seen.any()) and rng.random() < 0.22:
        kept = rng.permutation(at.size)[: int(_between(rng, 6, 120))]
    return Scene(x[at][kept], y[at][kept], z[kept], above[kept], ground_at)


def giant_or_foggy(rng, scale=1):
    """Return very tall trees, or fog. Its ``above`` is 1 for fog and 0 for signal."""
    is_foggy = rng.random() < 0.5
    is_giant = rng.random() < (0.1 if is_foggy else 0.7)
    x, y, z, above, ground_at = scene(rng, None, scale, is_giant * _between(rng, 40, 105))
    is_under = np.isfinite(above) & (_waves(rng, 300, 2000)(x, y) > rng.uniform(-4, 0.5))
    if not is_foggy or is_under.sum() < 5:
        return Scene(x, y, z, 0 * above, ground_at)
    at = rng.choice(np.flatnonzero(is_under), int(is_under.sum() * _between(rng, 0.08, 4)) + 1)
    land, heights = ground_at(x, y), _cloud(rng, x[at], y[at])
    heights += rng.normal(0, _between(rng, 0.001, 0.03), 2) @ [x[at], y[at]]
    top = np.quantile(heights, 0.98)
    heights += np.nanmedian(land) + max(rng.uniform(50, 135) - top, rng.uniform(-0.5, 0) * top)
    # Only so much is recorded, and ingest drops what is far above the land.
    recorded = np.nanmax(z - land) if np.isnan(above).mean() > 0.3 else np.inf
    is_kept = (heights > land[at]) & (heights - land[at] < rng.choice([150, recorded, recorded]))
    is_seen = ~is_under | (rng.random(z.size) < _between(rng, 0.08, 1))
    at, z = np.r_[np.flatnonzero(is_seen), at[is_kept]], np.r_[z[is_seen], heights[is_kept]]
    return Scene(x[at], y[at], z, np.r_[0 * above[is_seen], np.ones(is_kept.sum())], ground_at)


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
