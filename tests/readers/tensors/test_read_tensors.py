"""What `read_tensors` adds to the reference, and how it reads."""

import multiprocessing
import pickle
from copy import deepcopy

import numpy as np
import pytest
import zarr

import leafcube as lc
from tests.support.leaves import (
    assert_same_blocks,
    cell_words,
    ragged_attributes,
    random_digest,
    word_of,
    write_leaf,
    write_ragged,
)
from tests.support.webserver import WebServer

pytestmark = pytest.mark.kernels

WIDE = {"fit": "degrade_resolution"}


@pytest.fixture(scope="module")
def digests():
    rng = np.random.default_rng(0)
    return {int(cell): random_digest(rng) for cell in np.sort(rng.choice(256, 70, replace=False))}


@pytest.fixture(scope="module")
def leaf(tmp_path_factory, digests):
    return write_leaf(tmp_path_factory.mktemp("leaf"), digests, observed=range(0, 256, 7))


@pytest.mark.parametrize("binning", ["cdf", "histogram"])
@pytest.mark.parametrize("block_order", [4, 6, 7, 8])
def test_blocks_of_any_order_are_made_of_their_own_cells(leaf, digests, block_order, binning):
    depth, options = 8 - block_order, {"n_bins": 24, **WIDE}
    blocks = list(
        lc.read_tensors(
            leaf, "h_tdigest", block_order=block_order, binning=binning, dtype="f4", **options
        )
    )
    numbers = sorted({cell // 4**depth for cell in digests})
    assert [block.morton_index for block in blocks] == cell_words("43314", block_order)[
        numbers
    ].tolist()
    for number, block in zip(numbers, blocks, strict=True):
        cells = range(number * 4**depth, (number + 1) * 4**depth)
        own = [digests[cell] for cell in cells if cell in digests]
        z0, bins, dz = lc.chunk_z_range(own, **options)
        assert block.window == (z0, dz)
        for rank, cell in enumerate(cells):
            place = lc.rank_to_rowcol(rank, depth)
            profile = lc.rasterize_cell(digests.get(cell, []), z0, dz, bins, binning=binning)
            assert block.tensor[place].tobytes() == profile.astype(np.float32).tobytes()
            assert block.mask[place] == (2 if cell in digests else cell % 7 == 0)
        weight = sum(digest[:, 1].sum(dtype=float) for digest in own)
        assert block.tensor.sum(dtype=float) + block.clipped_weight == pytest.approx(weight)


def test_histogram_counts_add_up_exactly(leaf, digests):
    blocks = list(lc.read_tensors(leaf, "h_tdigest", binning="histogram", n_bins=8, **WIDE))
    assert sum(block.clipped_weight for block in blocks) > 0
    total = sum(int(block.tensor.sum()) + block.clipped_weight for block in blocks)
    assert total == sum(digest[:, 1].sum(dtype=float) for digest in digests.values())


def test_weight_on_the_windows_lower_edge(tmp_path):
    write_leaf(tmp_path, {0: np.float32([(10, 5)])})
    (reference,) = lc.read_tensors(tmp_path, "h_tdigest")
    (exact,) = lc.read_tensors(tmp_path, "h_tdigest", binning="histogram")
    assert (reference.tensor.sum(), reference.clipped_weight) == (0, 5)
    assert (exact.tensor[0, 0, 0], exact.clipped_weight) == (5, 0)


@pytest.mark.parametrize("threads", [1, 3])
def test_chunks_of_any_size_may_follow_each_other(tmp_path, threads):
    """A thread keeps room for some 131,000 centroids, and takes more for a fuller chunk."""
    rng, sizes = np.random.default_rng(0), [9, 131_000, 3, 131_200, 400_000, 5]
    heights = [np.sort(rng.uniform(0, 64, size)).astype("f4") for size in sizes]
    write_leaf(tmp_path, {16 * n: np.stack([z, z * 0 + 1], 1) for n, z in enumerate(heights)})
    options = {"binning": "histogram", "z_window": (0, 0.5), "threads": threads}
    for block, z in zip([*lc.read_tensors(tmp_path, "h_tdigest", **options)], heights, strict=True):
        assert block.tensor[0, 0].tolist() == np.histogram(z, np.arange(129) / 2)[0].tolist()
        assert block.tensor.sum() == z.size


def test_a_subtree_finer_than_a_chunk_is_one_block(leaf):
    fine = list(lc.read_tensors(leaf, "h_tdigest", block_order=7, **WIDE))
    for block in fine[:4]:
        assert_same_blocks(lc.read_tensors(leaf, "h_tdigest", subtree=block[3], **WIDE), [block])
    under = [block for block in fine if lc.morton.to_decimal(block[3]).startswith("433142")]
    assert_same_blocks(
        lc.read_tensors(leaf, "h_tdigest", subtree="433142", block_order=7, **WIDE), under
    )


def test_a_subtree_above_the_leaf_is_all_of_it_and_one_elsewhere_warns(leaf):
    whole = lc.read_tensors(leaf, "h_tdigest", **WIDE)
    assert_same_blocks(lc.read_tensors(leaf, "h_tdigest", subtree=word_of("43"), **WIDE), whole)
    with pytest.warns(UserWarning, match="subtree -13 lies outside") as caught:
        assert list(lc.read_tensors(leaf, "h_tdigest", subtree="-13")) == []
    assert len(caught) == 1


def test_a_block_is_a_tuple_of_plain_values_that_pickles(leaf):
    block = next(lc.read_tensors(leaf, "h_tdigest", **WIDE))
    tensor, mask, (offset, gain), word = copy = pickle.loads(pickle.dumps(block))
    assert [type(value) for value in (offset, gain, word)] == [float, float, int]
    assert (tensor.dtype, mask.dtype) == (np.uint32, np.uint8)
    assert (copy.exact_occupancy, copy.clipped_weight) == (True, block.clipped_weight)


def test_tensors_are_the_callers_own(leaf):
    expected = list(lc.read_tensors(leaf, "h_tdigest", n_bins=4096, **WIDE))
    for block, wanted in zip(
        lc.read_tensors(leaf, "h_tdigest", n_bins=4096, **WIDE), expected, strict=True
    ):
        assert np.array_equal(block.tensor, wanted.tensor)
        block.tensor[...] = 7  # and dropped, so that its memory serves a later block
    kept = []
    for block, wanted in zip(
        lc.read_tensors(leaf, "h_tdigest", n_bins=4096, **WIDE), expected, strict=True
    ):
        assert np.array_equal(block.tensor, wanted.tensor)
        block.tensor[...] = 7
        kept.append(block.tensor[1:, 2])
    assert all((view == 7).all() for view in kept)


@pytest.mark.parametrize("fit", ["degrade_resolution", "collapse_bins"])
def test_one_buffer_can_serve_every_block(leaf, fit):
    options = {"n_bins": 512, "fit": fit, "dtype": np.uint16}
    out = np.ones((4, 4, 512), np.uint16)
    reused = lc.read_tensors(leaf, "h_tdigest", out=out, threads=3, **options)
    for block, fresh in zip(reused, lc.read_tensors(leaf, "h_tdigest", **options), strict=True):
        assert np.shares_memory(block.tensor, out)
        assert_same_blocks([block], [fresh])


@pytest.mark.parametrize("binning", ["cdf", "histogram"])
@pytest.mark.parametrize("block_order", [6, 5, 4])
def test_whole_chunks_take_a_short_way_to_the_same_blocks(leaf, monkeypatch, block_order, binning):
    options = {"block_order": block_order, "binning": binning, "bottom": 0.4, "top": 0.6, **WIDE}
    out = np.empty((2 ** (8 - block_order),) * 2 + (128,), np.uint32)
    decoded = [deepcopy(b) for b in lc.read_tensors(leaf, "h_tdigest", out=out, **options)]
    monkeypatch.delattr("leafcube.readers.hive.decoding.PieceDecoder.contents")
    direct = list(lc.read_tensors(leaf, "h_tdigest", **options))
    assert_same_blocks(direct, decoded)
    assert [block.clipped_weight for block in direct] == [b.clipped_weight for b in decoded]


@pytest.mark.parametrize("compress", [True, False])
def test_photons_and_a_few_heavier_centroids_are_binned_as_each_cell_alone(tmp_path, compress):
    rng, digests = np.random.default_rng(0), {}
    for cell in np.flatnonzero(rng.random(256) < 0.8).tolist():
        z = np.sort(rng.normal(9, 5, rng.integers(1, 70)))
        digests[cell] = np.float32([z, np.where(rng.random(z.size) < 0.02, 2.7, 1)]).T
    write_leaf(tmp_path, digests, chunk=256, compress=compress)
    options = {"bottom": 1, "top": 1, "dtype": "f4", **WIDE}
    (block,) = lc.read_tensors(tmp_path, "h_tdigest", **options)
    for cell, digest in digests.items():
        profile = lc.rasterize_cell(digest, *block.window, 128).astype("f4")
        assert block.tensor[lc.rank_to_rowcol(cell, 4)].tobytes() == profile.tobytes()
    (decoded,) = lc.read_tensors(tmp_path, "h_tdigest", out=block.tensor, **options)
    assert block.clipped_weight == decoded.clipped_weight > 0


@pytest.mark.parametrize("z0", np.linspace(0.1, 0.9, 9))
def test_a_blocks_clipped_weight_is_its_chunks_added_in_turn(tmp_path, z0):
    rng = np.random.default_rng(0)
    digests = {cell: np.float32([(-rng.random(), 1), (1, 7), (2, 7)]) for cell in range(0, 256, 3)}
    write_leaf(tmp_path, digests)
    options = {"z_window": (z0, 1), "bottom": 0.6}
    chunks = [block.clipped_weight for block in lc.read_tensors(tmp_path, "h_tdigest", **options)]
    (whole,) = lc.read_tensors(tmp_path, "h_tdigest", block_order=4, **options)
    assert whole.clipped_weight == np.cumsum(chunks)[-1] > 0


def test_a_tensor_too_large_to_make_ahead_is_the_same_on_any_threads(leaf):
    options = {"block_order": 4, "n_bins": 20_000, "resolution": 0.01}
    one, many = (list(lc.read_tensors(leaf, "h_tdigest", threads=n, **options)) for n in (1, 4))
    assert_same_blocks(many, one)
    assert many[0].clipped_weight == one[0].clipped_weight
    assert one[0].tensor.any()


@pytest.mark.parametrize("shard_cells", ["all", 64, None])
@pytest.mark.parametrize("chunk", [4, 16])
def test_a_dot_separator_and_a_server_that_lists_nothing(
    tmp_path, digests, leaf, shard_cells, chunk
):
    write_leaf(
        tmp_path,
        digests,
        observed=range(0, 256, 7),
        separator=".",
        shard_cells=shard_cells,
        chunk=chunk,
        morton=cell_words("43314", 8),
    )
    options = {"block_order": 5, **WIDE}
    expected = list(lc.read_tensors(leaf, "h_tdigest", **options))
    assert_same_blocks(lc.read_tensors(tmp_path, "h_tdigest", **options), expected)
    with WebServer(tmp_path) as server:
        assert_same_blocks(lc.read_tensors(server.url, "h_tdigest", **options), expected)


def test_float64_digests_and_a_bare_name_in_a_flat_store(tmp_path):
    digest = np.array([(0.1, 1), (1.3, 2), (2.7, 1)])
    attributes = ragged_attributes("float64")
    write_leaf(tmp_path, {190: digest}, shard=None, cell_order=2, attributes=attributes)
    (block,) = lc.read_tensors(tmp_path, "h_tdigest", dtype=np.float32, bottom=0)
    assert (block.morton_index, block.exact_occupancy) == (word_of("-6"), False)
    assert (
        block.tensor[3, 2].tolist() == np.float32(lc.rasterize_cell(digest, 0, 0.5, 128)).tolist()
    )


def test_a_field_with_no_digests_yields_nothing(tmp_path):
    write_leaf(tmp_path, {})
    assert list(lc.read_tensors(tmp_path, "h_tdigest")) == []
    assert list(lc.read_ragged(tmp_path, "h_tdigest", subtree="433141")) == []
    assert lc.read_cell(tmp_path, "h_tdigest", 3).shape == (0, 2)


def with_times(path, times):
    write_leaf(path, {5: np.float32([(1, 1), (2, 1)])}, attributes=ragged_attributes(times="when"))
    temporal = {"spec": "zagg-toc/1", "shape": "per-centroid", "grammar": "mortie-toc/1"}
    write_ragged(
        zarr.open_group(path / "8"),
        "when",
        {cell: np.uint64(words) for cell, words in times.items()},
        length=256,
        layout={"shape": (256,), "chunks": (16,), "shards": (256,)},
        attributes=ragged_attributes("uint64", [-1], temporal=temporal),
    )
    return path


def test_times_come_with_their_rows(tmp_path):
    ((_, _, times),) = lc.read_ragged(
        with_times(tmp_path, {5: [2**63 + 1, 4]}), "h_tdigest", times=True
    )
    assert times.tolist() == [2**63 + 1, 4]
    with pytest.raises(ValueError, match="declares no locations"):
        lc.read_ragged(tmp_path, "h_tdigest", locations=True)


@pytest.mark.parametrize(("times", "cell"), [({5: [1]}, 5), ({}, 5), ({5: [1, 2], 99: [3]}, 99)])
def test_a_sibling_needs_a_word_for_every_row(tmp_path, times, cell):
    with pytest.raises(lc.FormatError, match=f"when, cell {cell}: . words"):
        list(lc.read_ragged(with_times(tmp_path, times), "h_tdigest", times=True))


class CountingStore(zarr.storage.WrapperStore):
    """A store that tells neither an object's size nor its version."""

    def __init__(self, store):
        super().__init__(store)
        self.requests = []

    async def get(self, key, prototype, byte_range=None):
        value = await self._store.get(key, prototype, byte_range)
        self.requests.append((key, len(value or b"")))
        return value


def test_one_block_takes_eight_requests_and_one_chunk_of_words(tmp_path):
    digest = np.float32([(1, 1), (2, 3)])
    write_leaf(tmp_path, dict.fromkeys(range(0, 4**7, 500), digest), cell_order=11, chunk=1024)
    wrapped = CountingStore(zarr.storage.LocalStore(tmp_path))
    with WebServer(tmp_path) as server:
        for store, log in ((server.url, server.requests), (wrapped, wrapped.requests)):
            assert len(list(lc.read_tensors(store, "h_tdigest", subtree="4331423"))) == 1
            assert len(log) <= 8
            assert sum(nbytes for key, nbytes in log if "morton/c" in key) < 9 * 1024


def total_of(store):
    return sum(
        int(block[0].sum()) for block in lc.read_tensors(store, "h_tdigest", threads=2, **WIDE)
    )


@pytest.mark.parametrize("remote", [False, True])
def test_a_child_forked_after_a_read_reads_too(leaf, remote):
    with WebServer(leaf) as server:
        store = server.url if remote else leaf
        expected = total_of(store)
        with multiprocessing.get_context("fork").Pool(2) as children:
            assert children.map_async(total_of, [store] * 2).get(60) == [expected] * 2
