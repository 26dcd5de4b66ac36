"""GEDI's real shots, and shots with a known ground that are simulated from airborne surveys."""

import functools
import io
import zipfile
from typing import NamedTuple

import numpy as np

from benchmarks import harness, photon_sites

SPACING, SAMPLES, CEILING = 0.15, 1024, 110
"""Simulated samples fall by this many metres from this far above the ground."""
CLIPS = 3.0, 4.4923
"""Ingest's default and zagg's, in deviations of the noise."""
GRANULES = {"Cerrado": "GEDI0{}_*_sub.zip", "Redwood": "redwood_GEDI0{}_*.h5"}
SURVEYS = {
    "Megaplot": 0.27,
    "Topography": 0.2,
    "bcts_1": 0.13,
    "bcts_2": 0.17,
    "autzen_trim": 0.1,
    "Wellington": 0.13,
}
"""The share of the simulated shots that falls on each."""
STOREYS = 0.5, 2, 5, 10, 17, 25, 45
"""At these heights the foliage is made denser or sparser, each by its own factor."""
MOUNTAINS = 0.2
"""The share of the footprints that is tilted steeply, whatever their survey's own slope."""
ASIDE = 10.0
"""The deviation of a footprint from its cell's centre, along each axis, in metres. A shot is said
to lie 7 m from it, and really lies as far again from there."""


class Shot(NamedTuple):
    heights: np.ndarray
    samples: np.ndarray
    """In deviations of the noise, over its mean."""
    ground: float
    """In the middle of the footprint."""
    slope: float = 0.0
    canopy: float = np.nan
    """The 98th percentile of the survey's points within 12.5 m, above the ground under each."""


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


@functools.cache
class Instrument:
    """GEDI's pulses and the spectrum of its noise, as they were over Cerrado."""

    def __init__(self):
        self.pulses, smoothed = [], harness.peer("scipy.ndimage").gaussian_filter1d
        for beam in beams("Cerrado", "1_B").values():
            sent = beam["txwaveform"][:].astype(float)
            for start in beam["tx_sample_start_index"][:].astype(int):
                pulse = sent[start - 1 : start + 127]
                # NASA's grounds are smoothed peaks, which a pulse's tail draws 0.2 m down.
                if pulse.size == 128 and 30 <= (peak := smoothed(pulse, 6).argmax()) <= 77:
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
        wave += rng.uniform(0.02, 0.14) * np.convolve(wave, tail / tail.sum())[:SAMPLES]
        wave *= np.exp(rng.uniform(np.log(800), np.log(8000))) / wave.sum()
        # At both real sites the scatter is 0.53 of the stated deviation, and its variance doubles
        # under a signal of 7 times that. One shot in ten is noisier, as under a lower clip.
        scatter = rng.uniform(0.42, 0.68) if rng.random() < 0.9 else rng.uniform(0.68, 1)
        variance = scatter**2 + scatter * wave / rng.uniform(5, 12)
        knots = rng.normal(0, scatter * rng.uniform(0.15, 0.5), 6)  # the mean of the noise wanders
        drift = np.interp(np.linspace(0, 5, SAMPLES), np.arange(6), knots)
        return wave + drift + np.sqrt(variance) * self.noise(rng)

    def weakened(self, rng, shot):
        """Return a real shot as a weaker beam would have seen it."""
        gain = rng.uniform(0.6, 1)
        noise = np.sqrt(1 - gain**2) * shot.samples[:100].std() * self.noise(rng, shot.samples.size)
        return shot._replace(samples=gain * shot.samples + noise)


@functools.cache
class Survey:
    """Airborne points: their places, the ground under each, and their heights above it."""

    def __init__(self, name):
        scene = photon_sites.survey(name)
        kept = np.flatnonzero(np.isfinite(scene.above))
        kept = np.sort(np.random.default_rng(0).permutation(kept)[:100_000])
        self.places, self.above = np.c_[scene.x, scene.y][kept], scene.above[kept]
        self.ground = scene.z[kept] - self.above
        self.tree = harness.peer("scipy.spatial").cKDTree(self.places)

    def footprint(self, rng):
        """Return a footprint's profile of reflectance, the slope under it, and its canopy height.

        The slope, the trees' height and density, the ground's brightness and the shade vary.
        """
        near = ()
        while len(near) < 150:
            centre = self.places[rng.integers(len(self.places))]
            near = np.array(self.tree.query_ball_point(centre, 14))
        offsets, aspect = self.places[near] - centre, rng.uniform(0, 2 * np.pi)
        squares = (offsets**2).sum(1)
        beam = np.exp(-squares / 2 / 5.5**2)
        degrees = rng.uniform(15, 42) if rng.random() < MOUNTAINS else min(rng.exponential(7), 40)
        tilt = np.tan(np.radians(degrees))
        floor = self.ground[near] * rng.uniform(0.2, 1.2)
        floor += offsets @ [tilt * np.cos(aspect), tilt * np.sin(aspect)]
        floor -= floor @ beam / beam.sum()
        plants = self.above[near].clip(-0.3, 45)
        is_plant = plants > 0.5
        light = beam * np.exp(np.interp(plants, STOREYS, rng.normal(0, 0.5, len(STOREYS))))
        light[~is_plant] = beam[~is_plant] * np.exp(rng.normal(0.1, 0.5))
        plants[is_plant] *= min(np.exp(rng.normal(0.15, 0.45)), 95 / max(plants.max(), 1))
        canopy = np.percentile(plants[squares < 12.5**2], 98)
        if rng.random() < 0.2:  # open land, which the surveys hardly have
            light[is_plant] *= rng.random() ** 4
            canopy = np.nan
        elif rng.random() < 0.3:  # a clear floor, as under old or grazed woods
            light[is_plant] *= np.minimum(plants[is_plant] / rng.uniform(3, 15), 1) ** 2
        downward = np.argsort(-plants, kind="stable")
        light[downward] *= np.exp(-rng.uniform(-0.7, 1.5) * light[downward].cumsum() / light.sum())
        # Some light passes through gaps that are too small to give a survey a return.
        light = np.r_[light, beam * (light.sum() / beam.sum() * 0.01 * 10 ** rng.random())]
        bins = (CEILING - np.r_[floor + plants, floor]) / SPACING
        bins = bins.round().astype(int).clip(0, SAMPLES - 1)
        centred = offsets - offsets.mean(0)
        slope = np.linalg.solve(centred.T @ centred, centred.T @ floor)
        return np.bincount(bins, light, SAMPLES), np.hypot(*slope), canopy


def simulated(rng, name, count):
    """Yield the shots of one cell at a time, whose centre's ground is at 0.

    One cell in eight has several shots.
    """
    heights = CEILING - SPACING * np.arange(SAMPLES)
    for _ in range(count):
        profile, slope, canopy = Survey(name).footprint(rng)
        shots = 1 if rng.random() < 7 / 8 else rng.integers(2, 5)
        yield [
            Shot(heights + ground, Instrument().received(rng, profile), ground, slope, canopy)
            for ground in rng.normal(0, np.hypot(ASIDE * slope, 0.25), shots)
        ]


def digest(shots, clip):
    """Return the means and weights that a hive would hold of one cell's shots."""
    heights, samples = (np.concatenate([shot[k] for shot in shots]) for k in (0, 1))
    kept = np.flatnonzero(samples > clip)
    kept = kept[np.argsort(heights[kept], kind="stable")]
    return heights[kept].astype("f4"), samples[kept].astype("f4")
