"""Learn one sensor from another: a waveform lidar's canopy height from sparse photons.

Both hives are synthetic. The waveforms give a good canopy height in few cells; the photons cover
more ground, but with only a handful in each cell. The model is a linear one in NumPy, to need no
other library. With PyTorch, `batches` becomes

    DataLoader(dataset, batch_size=8, shuffle=True, num_workers=4)
"""

import tempfile
from pathlib import Path

import numpy as np

import leafcube as lc

SIDE, BINS, FLOOR = 16, 48, -4.0
SOUTH_WEST, NORTH_EAST = (-76.58, 38.885), (-76.52, 38.925)


def returns(lon, lat, rng):
    """Return a height for each position: from the ground, or from a crown above it."""
    ground = 12 + 6 * np.sin(140 * lon) * np.cos(150 * lat)
    canopy = 20 + 10 * np.sin(500 * lon) * np.sin(600 * lat)
    above = np.where(rng.random(lon.size) < 0.6, canopy * np.sqrt(rng.random(lon.size)), 0)
    return ground + above + rng.normal(0, 0.2, lon.size)


def write_sensors(folder):
    """Write photons in 12 m cells and waveforms in 25 m cells; return each root and field."""
    rng = np.random.default_rng(0)
    lon, lat = rng.uniform(SOUTH_WEST, NORTH_EAST, (200_000, 2)).T
    photons = lc.write_hive(folder / "photons", lon, lat, returns(lon, lat, rng))
    lon, lat = rng.uniform(SOUTH_WEST, NORTH_EAST, (3000, 2)).repeat(200, axis=0).T
    waveforms = lc.write_hive(
        folder / "waveforms", lon, lat, returns(lon, lat, rng), orders=(9, 12, 18)
    )
    return folder / "photons", photons.field, folder / "waveforms", waveforms.field


def batches(dataset, size=8):
    order = np.random.default_rng(0).permutation(len(dataset))
    for start in range(0, len(order), size):
        yield [dataset[index] for index in order[start : start + size]]


def highest(weight):
    """Return the height of the highest filled bin of each profile."""
    return FLOOR + BINS - 0.5 - (weight[..., ::-1] > 0).argmax(axis=-1)


def examples(patch):
    """Return features from the photons, and the waveforms' canopy height, where both are."""
    own, target = patch["weight_a"], patch["targets_b"]["canopy_height"]
    padded = np.pad(own, [(1, 1), (1, 1), (0, 0)])
    around = sum(padded[r : r + SIDE, c : c + SIDE] for r in range(3) for c in range(3))
    known = own.any(axis=2) & np.isfinite(target)
    own, around = own[known], around[known]
    mean = around @ np.arange(BINS) / around.sum(axis=1)
    return np.c_[highest(own), highest(around), mean, np.ones(len(own))], target[known]


def stacked(patches):
    return map(np.concatenate, zip(*map(examples, patches), strict=True))


def main():
    with tempfile.TemporaryDirectory() as folder:
        sensors = write_sensors(Path(folder))
        options = {
            "above_ground": True,
            "z_window": (FLOOR, 1.0),
            "n_bins": BINS,
            "targets_b": "canopy_height",
            "min_fill": 0.03,
            "split_order": 14,
        }
        train = lc.PairDataset(*sensors, SIDE, split="train", **options)
        validation = lc.PairDataset(*sensors, SIDE, split="validation", **options)
        print(train, validation, sep="\n")

        gram, moments = 0, 0
        for batch in batches(train):
            features, heights = stacked(batch)
            gram, moments = gram + features.T @ features, moments + features.T @ heights
        coefficients = np.linalg.solve(gram, moments)

        features, heights = stacked(validation)
        for name, guess in (("model", features @ coefficients), ("highest photon", features[:, 0])):
            print(f"{name}: RMS error {np.sqrt(np.mean((guess - heights) ** 2)):.2f} m")


if __name__ == "__main__":
    main()
