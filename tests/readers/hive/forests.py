"""Small hives with digests, written by zarr-python."""

import numpy as np

from tests.readers.hive.trees import folder, saved, tree
from tests.support.leaves import random_digest, write_leaf

SHARDS = ["43311", "43312", "43314", "-51123"]
CELL_ORDER = 8


def write_forest(root, *, shards=SHARDS, chunk=16, coverage="bitmap", **layout):
    """Return ``{shard: (digests, observed cells)}`` of a hive of 16 x 16 leaves at ``root``.

    Some chunks are absent, some observed cells have no digest, and one listed leaf is debris.
    """
    rng, contents = np.random.default_rng(7), {}
    objects = tree([*shards, "43313"], CELL_ORDER)
    saved({key: objects[key] for key in ("morton_hive.json", "coverage.moc")}, root)
    for shard in [*shards, "43313"]:
        chance = rng.choice([0, 0.1, 0.5, 1], 256 // chunk).repeat(chunk)
        chance[:chunk] = 0.5
        cells = np.flatnonzero(rng.random(256) < chance).tolist()
        digests = {cell: random_digest(rng) for cell in cells}
        written = np.isin(np.arange(256) // chunk, np.array(cells) // chunk)
        observed = np.flatnonzero(written & (rng.random(256) < 0.2)).tolist()
        write_leaf(
            leaf_path(root, shard),
            digests,
            shard=shard,
            cell_order=CELL_ORDER,
            chunk=chunk,
            observed=observed,
            coverage=coverage,
            stamped=shard in shards,
            **layout,
        )
        contents[shard] = digests, {*cells, *observed}
    return {shard: contents[shard] for shard in shards}


def leaf_path(root, shard):
    return root / folder(shard) / f"{shard}.zarr"
