"""The network that gives every second bin of a smoothed waveform its chance of being the ground.

``shots`` and ``bins`` are as `waveforms.smooth_digests` fills them, and ``c`` is the table of
`WaveformConstants`. Each kernel puts its shots' results end to end, for the next to read.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leafcube.kernels import inline, kernel

U, F = np.uint64, np.float32
Floats = NDArray[np.float64]
Singles = NDArray[np.float32]

LAYERS = (32, 32, 16, 2)
"""The network's widths, from a candidate's features to its two scores. Inputs come in eights."""
_DEPTH, _HEADROOM = 180, 16
"""Candidates start so many bins below the signal, and end so many above it."""
BEYOND = (_DEPTH + _HEADROOM) // 2
"""The most candidates that lie outside a shot's bins."""
_PAD = 48
"""So many more candidates at each end are only looked at."""
ROWS, WIDTH = sum(LAYERS), 1272
"""Of the scratch array: a row for each unit, and a column for each candidate."""

_SPIKE = 0.6
"""Once smoothed, most spikes of noise stay under this share of the clip."""
_MARKS = (0.005, 0.1, 0.5, 0.98)
"""A candidate sees how far it is from these shares of the flux, and from the lowest mode."""
_LEVEL, _MEAN, _UNDER, _OVER, _SHARE, _RELATIVE, _RISE, _BEND = range(8)
_ENERGY, _STRENGTH, _EXTENT, _FINE, _BELOW = range(8, 13)
"""Rows of the scratch array. `describe` says what each holds."""
_SEEN = np.array(
    [
        *((_LEVEL, higher) for higher in (-6, -4, -2, -1, 0, 1, 2, 4, 6, 9)),
        *((_MEAN, higher + 6) for higher in (-26, -14, 0, 14, 26, 40)),
        *((_UNDER, higher) for higher in (-3, -9, -24)),
        *((_OVER, 4), (_SHARE, 0), (_RELATIVE, 0), (_RISE, 1), (_BEND, 3)),
        *((_ENERGY, 0), (_STRENGTH, 0), (_EXTENT, 0)),
    ]
)
"""A candidate's other features: a row, and how many candidates higher up it is read."""
_HELD = 0.9
"""The share of the chances that lies within the error."""


@kernel
def describe(shots: NDArray[Any], bins: Floats, rows: Singles, features: Singles) -> None:
    """Set each shot's candidates, and write its features as an array of (feature, candidate)."""
    flat, used = rows.reshape(-1), U(0)
    for shot in shots:
        smooth, clip, most = bins[shot["start"] : shot["stop"]], shot["clip"], shot["largest"]
        spike, strong = _SPIKE * min(clip, most), 0.0
        for value in smooth:  # stray samples of noise must not move the marks
            strong += value if value > spike else 0.0
        marks, top, passed = rows[-1], -1, 0.0
        for k in range(len(_MARKS)):
            while passed < _MARKS[k] * strong:
                top += 1
                passed += smooth[top] if smooth[top] > spike else 0.0
            marks[k] = top
        marks[len(_MARKS)], bottom, lowest = shot["lowest"], int(marks[0]), int(shot["lowest"])
        first = shot["first"] = min(bottom - _DEPTH, max(bottom - 2 * _DEPTH, 0), lowest)
        count = shot["candidates"] = (max(top, lowest) + _HEADROOM - first) // 2

        total, below = shot["total"] / (2 * clip), 0.0
        energy, strength = math.log(total) - 4.5, math.log(most / clip) - 1.5
        extent, fine = math.log((top - bottom + 6) / 72), rows[_FINE]
        for at in range(count + 2 * _PAD):
            b = first + 2 * (at - _PAD)
            own = fine[at] = smooth[b] / clip if 0 <= b < smooth.size else 0.0
            under = rows[_BELOW, at] = below + own / 2
            below += own
            rows[_LEVEL, at], rows[_UNDER, at], rows[_OVER, at] = 8 * own, 4 * under, total - under
            rows[_SHARE, at], rows[_RELATIVE, at] = under * (2 / total), own * (clip / most)
            rows[_ENERGY, at], rows[_STRENGTH, at], rows[_EXTENT, at] = energy, strength, extent
            if at >= 12:  # these look back, so each is stored past its middle
                rows[_MEAN, at] = under - rows[_BELOW, at - 12]
                rows[_RISE, at] = F(2) * (fine[at] - fine[at - 2]) / (fine[at - 1] + F(0.5))
                bend = F(2) * fine[at - 3] - fine[at] - fine[at - 6]
                rows[_BEND, at] = bend / (fine[at - 3] + F(0.5))
        for k in range(_OVER + 1):  # a fourth root does what a logarithm would, and is quicker
            for i in range(U(k * WIDTH + 12), U(k * WIDTH + count + 2 * _PAD)):
                flat[i] = np.sqrt(np.sqrt(F(1) + abs(flat[i]))) - F(1)

        for k in range(len(_MARKS) + 1):
            start = F(first) - marks[k]
            for i in range(U(count)):
                apart = start + F(2 * np.int32(i))
                features[used + i] = apart / np.sqrt(F(24) * abs(apart) + F(100))
            used += U(count)
        for k in range(len(_SEEN)):
            source = U(_SEEN[k, 0] * WIDTH + _PAD + _SEEN[k, 1])
            for i in range(U(count)):
                features[used + i] = flat[source + i]
            used += U(count)


@inline
def _eight(values: Singles, at: Any, step: Any) -> tuple[Any, ...]:
    return (
        values[at],
        values[at + step],
        values[at + U(2) * step],
        values[at + U(3) * step],
        values[at + U(4) * step],
        values[at + U(5) * step],
        values[at + U(6) * step],
        values[at + U(7) * step],
    )


@inline
def _dot(w: tuple[Any, ...], x: tuple[Any, ...]) -> Any:
    left = (w[0] * x[0] + w[1] * x[1]) + (w[2] * x[2] + w[3] * x[3])
    return left + ((w[4] * x[4] + w[5] * x[5]) + (w[6] * x[6] + w[7] * x[7]))


@kernel
def score(
    shots: NDArray[Any], features: Singles, weights: Singles, rows: Singles, scores: Singles
) -> None:
    """Write each shot's scores as an array of (score, candidate).

    A unit's weights end with its bias. Two units share each pass over eight inputs, and the order
    of the sums is fixed, so that a cell's result never depends on its neighbours in a batch.
    """
    flat, width, read, written = rows.reshape(-1), U(WIDTH), U(0), U(0)
    for shot in shots:
        count, size = U(shot["candidates"]), U(shot["candidates"] + 15 & ~15)
        for row in range(LAYERS[0]):  # the lanes past the last candidate are never read
            for i in range(count):
                flat[U(row * WIDTH) + i] = features[read + i]
            read += count
        source, own = 0, 0
        for depth in range(1, len(LAYERS)):
            inputs, least = LAYERS[depth - 1], F(0 if depth < len(LAYERS) - 1 else -math.inf)
            for unit in range(source + inputs, source + inputs + LAYERS[depth], 2):
                out, other = U(unit * WIDTH), own + inputs + 1
                one, two = weights[own + inputs], weights[other + inputs]
                for i in range(size):
                    flat[out + i], flat[out + width + i] = one, two
                for k in range(0, inputs, 8):
                    u, v = _eight(weights, U(own + k), U(1)), _eight(weights, U(other + k), U(1))
                    floor, at = least if k + 8 == inputs else F(-math.inf), U((source + k) * WIDTH)
                    for i in range(size):
                        x = _eight(flat, at + i, width)
                        one, two = flat[out + i] + _dot(u, x), flat[out + width + i] + _dot(v, x)
                        flat[out + i] = one if one > floor else floor
                        flat[out + width + i] = two if two > floor else floor
                own = other + inputs + 1
            source += inputs
        for row in range(source, ROWS):
            for i in range(count):
                scores[written + i] = flat[U(row * WIDTH) + i]
            written += count


@inline
def _chance_under(summed: Floats, place: float) -> Any:
    edge = min(max(place + 0.5, 0.0), summed.size - 1.0)
    at = min(int(edge), summed.size - 2)
    return summed[at] + (edge - at) * (summed[at + 1] - summed[at])


@kernel
def _chance_near(summed: Floats, place: float, reach: float) -> float:
    """Return the chance of a ground within ``reach`` of ``place``, which count candidates."""
    return float(_chance_under(summed, place + reach) - _chance_under(summed, place - reach))


@kernel
def _likeliest(summed: Floats, wide: float, narrow: float) -> float:
    """Return the summit of the chances in the stretch that holds most of them, in candidates.

    That stretch reaches ``wide`` to each side. Weighted means that narrow down climb from there.
    """
    count, side, best, place = summed.size - 1, int(wide), 0.0, 0.0
    for at in range(count):
        chance = summed[min(at + side + 1, count)] - summed[max(at - side, 0)]
        if chance > best:
            best, place = chance, float(at)
    for turn in range(5):
        reach, moment, total = max(wide + 2 - 2 * turn, narrow), 0.0, 1e-12
        for at in range(max(math.ceil(place - reach), 0), min(int(place + reach) + 1, count)):
            weight = (summed[at + 1] - summed[at]) * (1 - ((at - place) / reach) ** 2) ** 2
            moment, total = moment + weight * (at - place), total + weight
        place += moment / total
    return place


@kernel
def choose(shots: NDArray[Any], scores: Singles, step: float, c: np.record, work: Floats) -> None:
    """Set each shot's ground and its error. ``step`` is a bin's height, and ``scores`` are spent.

    The network has seen only GEDI's samples, so other digests keep their lowest mode.
    """
    read, apart = 0, 2 * step
    for shot in shots:
        count = shot["candidates"]
        summed = work[: count + 1]  # the chance that the ground is at one of the first n candidates
        for i in range(count + 1):
            summed[i] = 0.0
        for weight in (1 - c.second_weight, c.second_weight):
            own, best, total, running = scores[read : read + count], scores[read], 0.0, 0.0
            for value in own:
                best = value if value > best else best
            for i in range(U(count)):
                own[i] = math.exp(own[i] - best) if own[i] > best - F(16) else F(0)
                total += own[i]
            for i in range(U(count)):
                running += own[i]
                summed[i + U(1)] += running * (weight / total)
            read += count

        place = lowest = (shot["lowest"] - shot["first"]) / 2
        is_fair = _chance_near(summed, lowest, c.placing_reach / apart) >= c.fair_chance
        if shot["is_sampled"] and not (shot["is_open"] and is_fair):
            place = _likeliest(summed, c.search_reach / apart, c.placing_reach / apart)
            reach = c.lone_reach if shot["is_lone"] else c.peak_reach
            place = lowest if abs(place - lowest) < reach / apart else place
        low, high = 0.0, float(summed.size)
        for _ in range(24):
            middle = (low + high) / 2
            is_short = _chance_near(summed, place, middle) < _HELD
            low, high = (middle, high) if is_short else (low, middle)
        shot["ground"], shot["error"] = shot["first"] + 2 * place, 2 * high
