"""Train the network that finds the ground in a waveform, and write its weights into the package.

    python -m benchmarks.train_waveforms [--seed N]

It reads ``lidar/`` in the outside test data, and needs h5py, laspy, rasterio and SciPy. The network
has two scores. The first learns the true ground of waveforms that are simulated from airborne
surveys. The second learns NASA's ground in real shots, and the simulated ones with less weight.
"""

import argparse
import functools
import itertools

import numpy as np

from benchmarks import simulated_waveforms as sites
from leafcube.analysis.ground import waveforms
from leafcube.kernels import as_input
from leafcube.kernels.waveform_network import LAYERS
from leafcube.kernels.waveforms import STEP

SITES = (*sites.SURVEYS, *sites.GRANULES)
SIMULATED, COPIES = 60_000, 7
"""Each real shot is shown at each clip in so many copies, all but one of them weakened."""
EPOCHS, BATCH, RATE, DECAY = 20, 32, 8e-3, 0.01
SIMULATED_WEIGHTS, REAL_WEIGHTS = (1, 0.2), (0, 3)
"""The weight of a shot in each score's loss."""
STRIDE = 4
"""Far from the truth and the lowest mode, one candidate stands for so many, to save time."""


def example(rng, shots, clip):
    """Return a cell's features, the chances that they should get, and how many each stands for."""
    means, flux = (as_input(column, "f4") for column in sites.digest(shots, clip))
    found, bins = waveforms.smoothed(as_input([0, means.size], "i8"), means, flux, clipped=True)
    features, (cell,) = waveforms.described(found, bins), found
    index = np.arange(cell["candidates"])
    features = features[: LAYERS[0] * index.size].reshape(LAYERS[0], -1).T
    heights = cell["origin"] + STEP * (cell["first"] + 2 * index)
    # The cell's centre may lie on any side of the footprints. To learn all those grounds at once
    # is less noisy than to learn the one that was drawn.
    ground = np.clip(np.mean([shot.ground for shot in shots]), heights[0], heights[-1])
    deviation = np.hypot(0.3, sites.ASIDE * shots[0].slope / len(shots) ** 0.5)
    wanted = np.exp(-0.5 * np.minimum(((heights - ground) / deviation) ** 2, 40))
    lowest = cell["origin"] + STEP * cell["lowest"]
    is_near = (abs(heights - ground) < 3) | (abs(heights - lowest) < 2)
    kept = is_near | (index % STRIDE == rng.integers(STRIDE))
    repeats = np.where(is_near, 1, STRIDE)[kept].astype("f4")
    wanted = wanted[kept] * repeats
    return features[kept], (wanted / wanted.sum()).astype("f4"), repeats


@functools.cache
def examples(site, seed):
    """Return a site's examples, each with its weight in each loss."""
    rng = np.random.default_rng([seed, SITES.index(site)])
    if site in sites.SURVEYS:
        cells = sites.simulated(rng, site, round(SIMULATED * sites.SURVEYS[site]))
        clips, weights = itertools.cycle(sites.CLIPS[:1] + sites.CLIPS), SIMULATED_WEIGHTS
    else:
        cells = (
            [sites.Instrument().weakened(rng, shot) if copy else shot]
            for shot in sites.measured(site)
            for copy in range(COPIES)
            for _ in sites.CLIPS
        )
        clips, weights = itertools.cycle(sites.CLIPS), REAL_WEIGHTS
    return [
        (*example(rng, shots, clip), weights)
        for shots, clip in zip(cells, clips, strict=False)
        if max(shot.samples.max() for shot in shots) > clip
    ]


def gradients(layers, batch):
    """Return the slopes of the cross-entropy of a softmax over each cell's candidates."""
    features, wanted, repeats, weights = zip(*batch, strict=True)
    sizes = np.array([own.size for own in wanted])
    starts, values = sizes.cumsum() - sizes, [np.concatenate(features)]
    for layer in layers:
        value = values[-1] @ layer[:-1] + layer[-1]
        values.append(value if layer is layers[-1] else np.maximum(value, 0, out=value))
    scores = values.pop() + np.log(np.concatenate(repeats))[:, None]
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
    """Return the weights that Adam fits, as the kernel reads them."""
    layers = [
        np.vstack([rng.normal(0, inputs**-0.5, (inputs, units)), np.zeros(units)]).astype("f4")
        for inputs, units in itertools.pairwise(LAYERS)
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
            layer -= pace * (mean / (np.sqrt(square) + 1e-7) + DECAY * layer)
    return np.concatenate([layer.T.ravel() for layer in layers])


def network(names=SITES, seed=1):
    """Return the flat weights that these sites teach."""
    cases = [case for site in names for case in examples(site, seed)]
    return trained(np.random.default_rng(seed), cases)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seed", type=int, default=1)
    weights = network(seed=parser.parse_args().seed)
    np.save(str(waveforms.NETWORK), weights.astype("<f4"))
    print(f"wrote {weights.size:,} weights to {waveforms.NETWORK}")


if __name__ == "__main__":
    main()
