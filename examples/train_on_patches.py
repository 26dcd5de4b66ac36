"""Train a model on patches: find each cell's ground from its height profile.

The hive is synthetic, so its true ground is known. The model is a linear one in NumPy, to need no
other library. With PyTorch, `batches` becomes

    DataLoader(dataset, batch_size=8, shuffle=True, num_workers=4)
"""

import tempfile

import numpy as np

import leafcube as lc

SIDE, RESOLUTION = 16, 0.5
SHARES = np.array([0.02, 0.1, 0.25, 0.5, 0.9])


def true_ground(lon, lat):
    return 12 + 6 * np.sin(140 * lon) * np.cos(150 * lat)


def write_forest(root, count=2_000_000):
    """Write noisy photons, most of them from crowns, and return the field's name."""
    rng = np.random.default_rng(0)
    lon, lat = rng.uniform([-76.58, 38.885], [-76.53, 38.92], (count, 2)).T
    canopy = 18 + 8 * np.sin(500 * lon) * np.sin(600 * lat)
    above = np.where(rng.random(count) < 0.8, canopy * np.cbrt(rng.random(count)), 0)
    z = true_ground(lon, lat) + above + rng.normal(0, 0.15, count)
    return lc.write_hive(root, lon, lat, z).field


def batches(dataset, size=8):
    order = np.random.default_rng(0).permutation(len(dataset))
    for start in range(0, len(order), size):
        yield [dataset[index] for index in order[start : start + size]]


def examples(patch):
    """Return features and the true ground, above the patch's z0, for each cell with photons."""
    filled = patch["weight"].any(axis=2)
    running = patch["weight"][filled].cumsum(axis=1)
    # Where a profile's running total passes each share of its weight.
    heights = RESOLUTION * (running[:, None] < SHARES[:, None] * running[:, None, -1:]).sum(axis=2)

    depth = SIDE.bit_length() - 1
    index, order = lc.morton.to_nested(lc.morton.from_decimal(patch["id"]))
    ranks = lc.rowcol_to_rank(*np.nonzero(filled), depth)
    cells = lc.morton.from_nested(index * SIDE**2 + ranks, order + depth)
    ground = true_ground(*lc.morton.to_lonlat(cells))
    return np.c_[heights, np.ones(len(heights))], ground - patch["z0"]


def stacked(patches):
    return map(np.concatenate, zip(*map(examples, patches), strict=True))


def main():
    with tempfile.TemporaryDirectory() as root:
        field = write_forest(root)
        options = {"resolution": RESOLUTION, "min_fill": 0.5, "split_order": 14, "seed": 0}
        train = lc.CubeDataset(root, field, SIDE, split="train", **options)
        validation = lc.CubeDataset(root, field, SIDE, split="validation", **options)
        print(train, validation, sep="\n")

        gram, moments = 0, 0
        for batch in batches(train):
            features, ground = stacked(batch)
            gram, moments = gram + features.T @ features, moments + features.T @ ground
        coefficients = np.linalg.solve(gram, moments)

        features, ground = stacked(validation)
        for name, guess in (("model", features @ coefficients), ("2nd percentile", features[:, 0])):
            print(
                f"{name}: RMS error of the ground {np.sqrt(np.mean((guess - ground) ** 2)):.2f} m"
            )


if __name__ == "__main__":
    main()
