"""Train the network that finds the ground in a waveform, and write its weights into the package.

    python -m benchmarks.train_waveforms [--seed N]

It reads ``lidar/`` in the outside test data, and needs h5py, laspy and SciPy. The network has two
scores. The first learns the true ground of waveforms that are simulated from airborne surveys. The
second learns NASA's ground in real shots, and the simulated ones with less weight.
"""

import argparse
import io
import itertools
import zipfile
from typing import NamedTuple

import numpy as np

from benchmarks import harness
from leafcube.analysis.ground.constants import WAVEFORMS, as_record
from leafcube.analysis.ground.waveforms import NETWORK
from leafcube.kernels import waveforms as kernels

SPACING, SAMPLES, CEILING = 0.15, 1024, 105
"""Simulated samples fall by this many metres from this far above the ground."""
CLIPS = 3.0, 4.4923
"""Ingest's default and zagg's, in deviations of the noise."""
GRANULES = {"Cerrado": "GEDI0{}_*_sub.zip", "Redwood": "redwood_GEDI0{}_*.h5"}
SURVEYS = {"Megaplot": 0.35, "Topography": 0.2, "bcts_1": 0.17, "bcts_2": 0.18, "autzen_trim": 0.1}
"""The share of the simulated shots that falls on each."""
SIMULATED, COPIES, EPOCHS, BATCH, RATE = 20_000, 5, 14, 32, 6e-3
"""Each real shot is shown at each clip in so many copies, all but one of them weakened."""
SIMULATED_IN_SECOND = 0.1
"""The weight of a simulated shot in the second score's loss."""


class Shot(NamedTuple):
    heights: np.ndarray
    samples: np.ndarray
    """In deviations of the noise, over its mean."""
    ground: float


def granule(site, product):
    return next(harness.outside("lidar", "gedi").glob(GRANULES[site].format(product)))


def beams(site, product):
    path = granule(site, product)
    if path.suffix == ".zip":
        with zipfile.ZipFile(path) as archive:
            path = io.BytesIO(archive.read(next(n for n in archive.namelist() if n[-3:] == ".h5")))
    file = harness.peer("h5py").File(path)
    return {name: b for name, b in file.items() if name[:4] == "BEAM" and "shot_number" in b}


def measured(site):
    """Yield the shots that NASA flags as good, with its lowest mode as their ground."""
    answers = beams(site, "2_A")
    for name, beam in beams(site, "1_B").items():
        l2a = (answers[name][n][:] for n in ("shot_number", "elev_lowestmode", "quality_flag"))
        grounds = {number: ground for number, ground, flag in zip(*l2a, strict=True) if flag == 1}
        names = "shot_number", "rx_sample_start_index", "rx_sample_count"
        names += "noise_mean_corrected", "noise_stddev_corrected"
        names += "geolocation/elevation_bin0", "geolocation/elevation_lastbin"
        received, columns = beam["rxwaveform"][:], [beam[name][:] for name in names]
        for number, start, count, mean, deviation, high, low in zip(*columns, strict=True):
            if number in grounds:
                samples = (received[int(start) - 1 :][:count] - mean) / deviation
                yield Shot(np.linspace(high, low, count), samples, float(grounds[number]))


class Instrument:
    """GEDI's pulses and the spectrum of its noise, as they were over Cerrado."""

    def __init__(self):
        self.pulses = []
        for beam in beams("Cerrado", "1_B").values():
            sent = beam["txwaveform"][:].astype(float)
            for start in beam["tx_sample_start_index"][:].astype(int):
                pulse = sent[start - 1 : start + 127]
                if pulse.size == 128 and 30 <= (peak := pulse.argmax()) <= 77:
                    pulse = (pulse - np.median(pulse[:15]))[peak - 30 : peak + 51].clip(0)
                    self.pulses.append(pulse / pulse.sum())
        quiet = np.array([shot.samples[:200] for shot in measured("Cerrado")])
        quiet = (quiet - quiet.mean(1, keepdims=True)) * np.hanning(200)
        self.spectrum = np.sqrt(np.mean(abs(np.fft.rfft(quiet, SAMPLES)) ** 2, 0))
        self.spectrum[:6] = self.spectrum[6]  # taking off the mean emptied these

    def noise(self, rng, size=SAMPLES):
        real, imaginary = rng.normal(size=(2, self.spectrum.size))
        noise = np.fft.irfft(self.spectrum * (real + 1j * imaginary))
        return np.resize(noise / noise.std(), size)

    def received(self, rng, profile):
        """Return the samples of a profile of reflectance, with the power and the noise varied."""
        wave = np.convolve(profile, self.pulses[rng.integers(len(self.pulses))])[30 : 30 + SAMPLES]
        # The recorded pulses stop at 7 m, but a received one trails on for 20 m, with ripples of
        # noise that would pass for a faint ground.
        tail = np.exp(-SPACING * np.arange(200) / rng.uniform(3, 7))
        wave += rng.uniform(0, 0.14) * np.convolve(wave, tail / tail.sum())[:SAMPLES]
        wave *= np.exp(rng.uniform(np.log(500), np.log(8000))) / wave.sum()
        scatter = rng.uniform(0.45, 1)  # NASA's stated deviation is up to twice the real one
        knots = rng.normal(0, rng.uniform(0.1, 0.7), 10)  # the mean of the noise wanders
        drift = np.interp(np.linspace(0, 9, SAMPLES), np.arange(10), knots)
        return wave + drift + scatter * self.noise(rng) * np.sqrt(1 + wave / 25)


class Survey:
    """Airborne points: their places, the ground under each, and their heights above it."""

    def __init__(self, name, rng):
        tree = harness.peer("scipy.spatial").cKDTree
        las = harness.peer("laspy").read(harness.outside("lidar", "las", f"{name}.laz"))
        unit = las.header.parse_crs().axis_info[0].unit_conversion_factor
        classes, xyz = np.asarray(las.classification), (las.xyz - las.header.mins) * unit
        kept = ~np.isin(classes, (7, 18)) & (rng.random(classes.size) < 1.5e5 / classes.size)
        xyz, low = xyz[kept], xyz[kept & np.isin(classes, (2, 9))]
        distance, nearest = tree(low[:, :2]).query(xyz[:, :2], 4)
        self.ground = np.average(low[nearest, 2], 1, 1 / (distance + 0.05) ** 2)
        self.places, self.above, self.tree = xyz[:, :2], xyz[:, 2] - self.ground, tree(xyz[:, :2])

    def footprint(self, rng):
        """Return a footprint's profile of reflectance, and the slope under it.

        The slope, the trees' height and density, the ground's brightness and the shade vary.
        """
        near = ()
        while len(near) < 150:
            centre = self.places[rng.integers(len(self.places))]
            near = np.array(self.tree.query_ball_point(centre, 14))
        offsets, aspect = self.places[near] - centre, rng.uniform(0, 2 * np.pi)
        beam = np.exp(-(offsets**2).sum(1) / 2 / 5.5**2)
        tilt = np.tan(np.radians(min(rng.exponential(9), 40)))
        floor = self.ground[near] + offsets @ [tilt * np.cos(aspect), tilt * np.sin(aspect)]
        floor -= np.average(floor, weights=beam)
        plants = self.above[near].clip(-0.3, 45)
        is_plant = plants > 0.5
        plants = np.where(is_plant, plants * np.exp(rng.uniform(-0.7, 0.85)), plants)
        light = beam * np.where(is_plant, 1, np.exp(rng.normal(-0.2, 0.7)))
        if rng.random() < 0.2:  # open land, which the surveys hardly have
            light[is_plant] *= rng.random() ** 4
        downward = np.argsort(-plants, kind="stable")
        light[downward] *= np.exp(-rng.uniform(-0.5, 2) * light[downward].cumsum() / light.sum())
        bins = ((CEILING - floor - plants) / SPACING).round().astype(int).clip(0, SAMPLES - 1)
        centred = offsets - offsets.mean(0)
        slope = np.linalg.solve(centred.T @ centred, centred.T @ floor)
        return np.bincount(bins, light, SAMPLES), slope


def simulated(rng, instrument, count):
    """Yield the shots of one cell at a time. One cell in eight has several."""
    surveys = [Survey(name, rng) for name in SURVEYS]
    heights = CEILING - SPACING * np.arange(SAMPLES)
    for survey in rng.choice(len(surveys), count, p=list(SURVEYS.values())):
        profile, slope = surveys[survey].footprint(rng)
        # The truth is at the cell's centre. A shot is said to lie 7 m from it in each direction,
        # and really lies as far again from there.
        shifts = rng.normal(0, 10, (1 if rng.random() < 7 / 8 else rng.integers(2, 5), 2)) @ slope
        shifts += rng.normal(0, 0.25, shifts.size)
        yield [Shot(heights + shift, instrument.received(rng, profile), 0.0) for shift in shifts]


def weakened(rng, instrument, shot):
    """Return a real shot as a weaker beam would have seen it."""
    gain = rng.uniform(0.6, 1)
    noise = (
        np.sqrt(1 - gain**2) * shot.samples[:100].std() * instrument.noise(rng, shot.samples.size)
    )
    return shot._replace(samples=gain * shot.samples + noise)


def digest(shots, clip):
    """Return the means and weights that a hive would hold of one cell's shots."""
    heights, samples = (np.concatenate([shot[k] for shot in shots]) for k in (0, 1))
    kept = np.flatnonzero(samples > clip)
    kept = kept[np.argsort(heights[kept], kind="stable")]
    return heights[kept].astype("f4"), samples[kept].astype("f4")


def examples(cells, weights):
    """Yield each cell's features, the chances that it should get, and its weight in each loss."""
    work, rows = np.empty((2, kernels.BINS)), np.empty((kernels.ROWS, kernels.WIDTH), "f4")
    constants = as_record(WAVEFORMS)
    for shots, clip in cells:
        means, flux = digest(shots, clip)
        if not means.size:
            continue
        origin, size, _, level, lowest, _ = kernels.survey(means, flux, True, constants, work)
        first, count = kernels.features(work[1, :size], level, lowest, work[0], rows)
        candidates = origin + kernels.STEP * (first + 2 * np.arange(count))
        ground = np.clip(shots[0].ground, candidates[0], candidates[-1])
        wanted = np.exp(-0.5 * np.minimum(((candidates - ground) / 0.3) ** 2, 40))
        yield (
            rows[: kernels.LAYERS[0], :count].T.copy(),
            (wanted / wanted.sum()).astype("f4"),
            weights,
        )


def gradients(layers, batch):
    """Return the slopes of the cross-entropy of a softmax over each cell's candidates."""
    features, wanted, weights = zip(*batch, strict=True)
    sizes = np.array([own.size for own in wanted])
    starts, values = sizes.cumsum() - sizes, [np.concatenate(features)]
    for layer in layers:
        value = values[-1] @ layer[:-1] + layer[-1]
        values.append(value if layer is layers[-1] else np.maximum(value, 0, out=value))
    scores = values.pop()
    odds = np.exp(np.maximum(scores - np.maximum.reduceat(scores, starts).repeat(sizes, 0), -25))
    slope = odds / np.add.reduceat(odds, starts).repeat(sizes, 0) - np.concatenate(wanted)[:, None]
    slope *= np.array(weights, "f4").repeat(sizes, 0) / len(batch)
    found = []
    for layer, value in zip(layers[::-1], values[::-1], strict=True):
        found.append(np.vstack([value.T @ slope, np.ones(len(slope), "f4") @ slope]))
        if layer is not layers[0]:
            slope = slope @ layer[:-1].T * (value > 0)
    return found[::-1]


def trained(rng, cases):
    """Return the layers, each (inputs + 1, units) with the biases last, as fitted by Adam."""
    layers = [
        np.vstack([rng.normal(0, inputs**-0.5, (inputs, units)), np.zeros(units)]).astype("f4")
        for inputs, units in itertools.pairwise(kernels.LAYERS)
    ]
    means, squares = ([np.zeros_like(layer) for layer in layers] for _ in range(2))
    order = np.concatenate([rng.permutation(len(cases)) for _ in range(EPOCHS)])
    batches = np.array_split(order, order.size // BATCH)
    for step, batch in enumerate(batches, 1):
        pace = RATE * (1 - (step - 1) / len(batches)) * (1 - 0.999**step) ** 0.5 / (1 - 0.9**step)
        slopes = gradients(layers, [cases[i] for i in batch])
        for layer, mean, square, slope in zip(layers, means, squares, slopes, strict=True):
            mean += 0.1 * (slope - mean)
            square += 0.001 * (slope * slope - square)
            layer -= pace * mean / (np.sqrt(square) + 1e-7)
    return np.concatenate([layer.T.ravel() for layer in layers])


def networks(choices, seed=1):
    """Yield flat weights for each choice of real sites to learn from, beside the simulation."""
    rng, instrument = np.random.default_rng(seed), Instrument()
    cells = zip(simulated(rng, instrument, SIMULATED), itertools.cycle(CLIPS))
    made_up = list(examples(cells, (1, SIMULATED_IN_SECOND)))
    for sites in choices:
        copies = [
            ([weakened(rng, instrument, shot) if copy else shot], clip)
            for site in sites
            for shot in measured(site)
            for copy in range(COPIES)
            for clip in CLIPS
        ]
        yield trained(rng, [*made_up, *examples(copies, (0, 1))])


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seed", type=int, default=1)
    (weights,) = networks([GRANULES], parser.parse_args().seed)
    np.save(str(NETWORK), weights.astype("<f4"))
    print(f"wrote {weights.size:,} weights to {NETWORK}")


if __name__ == "__main__":
    main()
