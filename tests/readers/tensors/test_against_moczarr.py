"""Seeded random leaves and arguments: the same blocks as moczarr, or an error where it has one."""

import numpy as np
import pytest
import zarr

import leafcube as lc
from tests.support import needs
from tests.support.leaves import (
    assert_same_blocks,
    cell_words,
    descendant,
    ragged_attributes,
    random_digest,
    write_leaf,
)

pytestmark = pytest.mark.kernels


def pick(rng, *options):
    return options[rng.integers(len(options))]


def random_leaf(path, rng):
    """Return the cell order, the shard (or a base cell of a flat store) and the chunk's depth."""
    shard = pick(rng, "43314", "-5112333", "-6", "1" + "4" * 23, None)
    depth, chunk_depth = (3, pick(rng, 0, 1, 1, 2, 3)) if shard else (2, pick(rng, 1, 2))
    cell_order = depth + (len(shard.lstrip("-")) - 1 if shard else 0)
    length, chunk = len(cell_words(shard, cell_order)), 4**chunk_depth
    flux, whole = rng.random() < 0.3, rng.random() < 0.6
    cells = rng.choice(length, pick(rng, 1, 5, 30), replace=False).tolist()
    write_leaf(
        path,
        {c: random_digest(rng, whole_weights=whole, centre=pick(rng, 20.0, -3.0)) for c in cells},
        shard=shard,
        cell_order=cell_order,
        chunk=chunk,
        shard_cells=pick(rng, "all", "all", max(chunk, 16), None),
        observed=rng.choice(length, 20).tolist(),
        coverage=pick(rng, "bitmap", "bitmap", "full", "box"),
        attributes=ragged_attributes(weights="flux" if flux else "counts"),
        compress=rng.random() < 0.8,
    )
    return cell_order, shard or pick(rng, "2", "-6"), depth, chunk_depth


def random_options(rng, cell_order, top_cell, depth, chunk_depth):
    options = {
        "n_bins": pick(rng, 128, 128, 256, 32, 1),
        "resolution": pick(rng, 0.5, 0.5, 1.0, 0.3, 7.0),
        "fit": pick(rng, "raise", "degrade_resolution", "degrade_resolution", "collapse_bins"),
        "dtype": pick(rng, "uint16", "uint32", "float32", "float32"),
    }
    if rng.random() < 0.4:
        options["bottom"], options["top"] = pick(rng, (0.0, 1.0), (0.3, 0.31), (0.5, 0.5))
    if rng.random() < 0.3:
        options["z_window"] = pick(rng, (-60.0, 1.0), (-75.3, 0.1), (10.0, 0.5))
    levels = rng.integers(depth - chunk_depth + 1)
    if rng.random() < 0.4:
        options["subtree"] = descendant(top_cell, levels, int(rng.integers(4**levels)))
    if rng.random() < 0.4:
        options["block_order"] = cell_order - int(rng.integers(chunk_depth, depth + 2))
    return options


def until_error(read):
    blocks = []
    try:
        blocks.extend(read())
    except ValueError:
        return blocks, "error"
    return blocks, "end"


@pytest.mark.filterwarnings("ignore:subtree")
@pytest.mark.parametrize("seed", range(40))
def test_blocks_equal_moczarrs(tmp_path, seed):
    moczarr, rng = needs.peer("moczarr"), np.random.default_rng(seed)
    geometry = random_leaf(tmp_path, rng)
    store, field = zarr.storage.LocalStore(tmp_path, read_only=True), f"{geometry[0]}/h_tdigest"
    everything = {"fit": "degrade_resolution", "dtype": "float32"}
    for options in (everything, *(random_options(rng, *geometry) for _ in range(6))):
        theirs, ending = until_error(lambda: moczarr.read_tensors(store, field, **options))  # noqa: B023
        ours, our_ending = until_error(lambda: lc.read_tensors(store, field, **options))  # noqa: B023
        assert_same_blocks(ours, theirs)
        # moczarr skips its checks of the arguments where there is nothing to read.
        assert our_ending == ending or (
            our_ending == "error" and not theirs and "subtree" in options
        )
        assert ours or options is not everything
    assert lc.has_exact_occupancy(store) == moczarr.has_exact_occupancy(store)


@pytest.mark.parametrize("seed", range(40, 48))
def test_rows_equal_moczarrs(tmp_path, seed):
    moczarr, rng = needs.peer("moczarr"), np.random.default_rng(seed)
    cell_order, top_cell, _, chunk_depth = random_leaf(tmp_path, rng)
    store, field = zarr.storage.LocalStore(tmp_path, read_only=True), f"{cell_order}/h_tdigest"
    for subtree in (top_cell, None):
        ours, theirs = (
            [
                (word, rows.tobytes())
                for word, rows in reader.read_ragged(store, field, subtree=subtree)
            ]
            for reader in (lc, moczarr)
        )
        assert ours == theirs
    chunk = lc.morton.ancestor(ours[-1][0], cell_order - chunk_depth)
    where = store, field, chunk, 2**chunk_depth - 1, 0
    cell = lc.cell_index(*where)
    assert cell == moczarr.cell_index(*where)
    np.testing.assert_array_equal(
        lc.read_cell(store, field, cell), moczarr.read_cell(store, field, cell), strict=True
    )
