"""The training dataset, against the digests that were written."""

import multiprocessing
import pickle
import re
import runpy
import shutil
import tracemalloc

import numpy as np
import pytest

import leafcube as lc
from tests.readers.hive.forests import CELL_ORDER, SHARDS, leaf_path, write_forest
from tests.support import needs
from tests.support.leaves import descendant
from tests.support.webserver import WebServer
from tests.support.workers import send_all

SPLITS = ("train", "validation", "test")


@pytest.fixture(scope="module")
def forest(tmp_path_factory):
    root = tmp_path_factory.mktemp("forest")
    return root, write_forest(root)


def cells_by_patch(contents, side):
    """Map each patch's id to its observed cells, as (row, col, digest or None)."""
    depth, patches = side.bit_length() - 1, {}
    for shard, (digests, observed) in contents.items():
        for cell in sorted(observed):
            name = descendant(shard, 4, cell)
            patch, digits = name[: len(name) - depth], name[len(name) - depth :]
            row = int("0" + "".join("01"[digit in "34"] for digit in digits), 2)
            col = int("0" + "".join("01"[digit in "24"] for digit in digits), 2)
            patches.setdefault(patch, []).append((row, col, digests.get(cell)))
    return patches


def names(dataset):
    return [patch["id"] for patch in dataset]


def assert_same(ours, theirs):
    for one, other in zip(ours, theirs, strict=True):
        np.testing.assert_equal(one, other)


@pytest.mark.parametrize("side", [1, 2, 4, 8, 16, 32, 64])
def test_patches_of_any_side_are_histograms_of_their_cells(forest, side):
    root, contents = forest
    expected = cells_by_patch(contents, side)
    patches = list(lc.CubeDataset(root, "h_tdigest", side, n_bins=24, resolution=1))
    assert names(patches) == list(expected)
    for patch in patches:
        weight, mask, total = (
            np.zeros((side, side, 24), np.float32),
            np.zeros((side, side), "u1"),
            0,
        )
        for row, col, digest in expected[patch["id"]]:
            mask[row, col] = 1 if digest is None else 2
            for mean, count in [] if digest is None else digest.tolist():
                total += count
                if 0 <= mean - patch["z0"] < 24:
                    weight[row, col, int(mean - patch["z0"])] += count
        np.testing.assert_array_equal(patch["weight"], weight, strict=True)
        np.testing.assert_array_equal(patch["mask"], mask, strict=True)
        assert patch["clipped_weight"] == total - weight.sum(dtype=np.float64)
        assert (patch["lon"], patch["lat"]) == lc.morton.to_lonlat(
            lc.morton.from_decimal(patch["id"])
        )


def test_patches_of_the_real_hive_can_be_moczarrs_blocks():
    expected = np.load(needs.data("hive", "real", "gedi_cerrado.expected.npz"))
    root = needs.data("hive", "real", "gedi_cerrado")
    patches = list(lc.CubeDataset(root, "rx_flux", 64, binning="cdf"))
    assert np.array_equal([patch["weight"] for patch in patches], expected["tensors"])
    assert np.array_equal([patch["mask"] for patch in patches], expected["masks"])
    assert [patch["z0"] for patch in patches] == expected["windows"][:, 0].tolist()
    with pytest.raises(ValueError, match="flux"):
        lc.CubeDataset(root, "rx_flux", dtype="uint16")


def test_plain_geometry_gives_the_same_patches(forest, tmp_path):
    write_forest(tmp_path, shard_cells=None)
    for side in (2, 8):
        assert_same(*(lc.CubeDataset(root, "h_tdigest", side) for root in (tmp_path, forest[0])))


def test_an_open_hive_will_do_for_a_root(forest):
    hive = lc.open_hive(forest[0])
    assert_same(lc.CubeDataset(hive, "h_tdigest"), lc.CubeDataset(forest[0], "h_tdigest"))
    with pytest.raises(ValueError, match="window goes to open_hive"):
        lc.CubeDataset(hive, "h_tdigest", window="2020")


def test_z_first_and_a_fixed_axis(forest):
    options = {"n_bins": 8, "z_window": (18, 0.25), "dtype": "uint16"}
    last = lc.CubeDataset(forest[0], "h_tdigest", 4, **options)[3]
    first = lc.CubeDataset(forest[0], "h_tdigest", 4, z_axis="first", **options)[3]
    assert (first["z0"], first["weight"].dtype, first["weight"].flags.carray) == (
        18,
        "uint16",
        True,
    )
    assert last["weight"].any()
    assert np.array_equal(first["weight"], np.moveaxis(last["weight"], 2, 0))


def test_strays_neither_coarsen_the_bins_nor_carry_the_window_off():
    store, heights = {}, [*np.linspace(100.25, 130.25, 40), -400, 900]
    lon, lat = lc.morton.to_lonlat(lc.morton.from_decimal([f"4331411{d}" for d in "1" * 40 + "23"]))
    lc.write_hive(store, lon, lat, heights, orders=(4, 5, 7))
    (patch,) = lc.CubeDataset(store, "h_tdigest", 2)
    assert (patch["z0"], patch["weight"].sum(), patch["clipped_weight"]) == (100, 40, 2)


@pytest.mark.parametrize(("side", "min_fill"), [(4, 0.5), (4, 1), (8, 0.5), (32, 0.2)])
def test_min_fill_is_decided_without_reading_a_digest(forest, side, min_fill):
    root, contents = forest
    patches = cells_by_patch(contents, side)
    expected = [name for name, cells in patches.items() if len(cells) >= min_fill * side**2]
    assert 0 < len(expected) < len(patches)
    with WebServer(root) as server:
        dataset = lc.CubeDataset(server.url, "h_tdigest", side, min_fill=min_fill)
        sent = [size for key, size in server.requests if key.endswith("h_tdigest/c/0")]
        assert sent == [16 * 16 + 4] * len(SHARDS)  # the shard indexes
        assert names(dataset) == expected


def test_without_exact_coverage_the_digests_decide(tmp_path):
    contents = write_forest(tmp_path, coverage="box")
    filled = {shard: (digests, digests) for shard, (digests, _) in contents.items()}
    with pytest.warns(UserWarning, match="4 of 4 leaves have no exact coverage"):
        dataset = lc.CubeDataset(tmp_path, "h_tdigest", 2, min_fill=0.75)
    assert names(dataset) == [n for n, cells in cells_by_patch(filled, 2).items() if len(cells) > 2]


def test_a_patch_is_in_an_area_if_its_centre_is(forest):
    every = list(lc.CubeDataset(forest[0], "h_tdigest", 4))
    west = lc.CubeDataset(forest[0], "h_tdigest", 4, bbox=(-180, -90, -78, 90))
    assert 0 < len(west) < len(every)
    assert_same(west, [patch for patch in every if patch["lon"] <= -78])
    assert names(lc.CubeDataset(forest[0], "h_tdigest", 32, ids="-51123")) == ["-5112"]


def test_splits_share_out_whole_areas_by_seed(forest):
    def split(name, side=1, **options):
        options = {"fractions": (0.5, 0.3, 0.2), "split_order": 7} | options
        return names(lc.CubeDataset(forest[0], "h_tdigest", side, n_bins=1, split=name, **options))

    parts = [split(name) for name in SPLITS]
    assert sorted(name for part in parts for name in part) == sorted(split(None))
    areas = [{name[:-1] for name in part} for part in parts]
    total = len(set().union(*areas))
    assert [len(own) / total for own in areas] == pytest.approx([0.5, 0.3, 0.2], abs=0.1)
    assert sum(map(len, areas)) == total
    assert set(split("test", side=2)) == areas[2]
    assert split("test", ids="43312") == [name for name in parts[2] if name.startswith("43312")]
    assert split("test", seed=1) != parts[2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bbox": (0, 0, 1, 1)}, "extent"),
        ({"side": 16, "min_fill": 1}, "the fullest has 0"),
        ({"split": "test", "fractions": (0.5, 0.5, 0)}, "drew none"),
    ],
)
def test_an_empty_dataset_says_why(forest, options, message):
    with pytest.warns(UserWarning, match=message):
        assert list(lc.CubeDataset(forest[0], "h_tdigest", **options)) == []


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_read_what_the_parent_read(forest, method):
    with WebServer(forest[0]) as server:
        dataset = lc.CubeDataset(server.url, "h_tdigest", 4)
        expected = dataset.__getitems__(range(len(dataset)))
        context = multiprocessing.get_context(method)
        # A forked worker inherits these arguments as they are, warm caches included.
        ours, theirs = context.Pipe(duplex=False)
        worker = context.Process(target=send_all, args=(dataset, theirs), daemon=True)
        worker.start()
        theirs.close()
        assert ours.poll(120)
        assert_same(ours.recv(), expected)
        worker.join()


def test_a_pickle_holds_no_data_and_patches_share_no_memory(forest):
    dataset = lc.CubeDataset(forest[0], "h_tdigest", 4)
    cold, expected = pickle.dumps(dataset), list(dataset)
    assert len(pickle.dumps(dataset)) == len(cold) < 4000
    dataset[0]["weight"][:] = dataset[0]["mask"][:] = 9
    assert_same(dataset, expected)
    assert_same(pickle.loads(cold), expected)


def test_a_patch_costs_one_request_and_a_repeat_none(forest):
    with WebServer(forest[0]) as server:
        dataset = lc.CubeDataset(server.url, "h_tdigest", 4)
        dataset[0]
        server.requests.clear()
        dataset[1], dataset[0], dataset[1]
        assert len(server.requests) == 1


def test_caches_keep_within_their_bytes():
    rng, store = np.random.default_rng(0), {}
    lon, lat = rng.uniform(-60, -40, 400_000), rng.uniform(-20, 0, 400_000)
    lc.write_hive(store, lon, lat, rng.normal(0, 5, lon.size), orders=(3, 6, 9))

    def kept(cache_bytes):
        dataset = lc.CubeDataset(store, "h_tdigest", 8, n_bins=4, cache_bytes=cache_bytes)
        tracemalloc.start()
        try:
            assert sum(p["weight"].sum() + p["clipped_weight"] for p in dataset) == lon.size
            return tracemalloc.get_traced_memory()[0]
        finally:
            tracemalloc.stop()

    assert kept(2**28) > 4 * 2**20
    assert kept(2**20) < 2**20


def test_leaves_that_fit_three_quarters_of_the_cache_stay_open(tmp_path):
    rng = np.random.default_rng(0)
    lon, lat = rng.uniform(-60, -40, 300), rng.uniform(-20, 0, 300)
    lc.write_hive(tmp_path, lon, lat, lat, orders=(3, 6, 9))
    room = len(lc.open_hive(tmp_path).leaves()) * 66_560
    dataset = lc.CubeDataset(tmp_path, "h_tdigest", 64, cache_bytes=room * 4 // 3 + 4)
    masks = [patch["mask"] for patch in dataset]
    for document in tmp_path.rglob("h_tdigest/zarr.json"):
        document.unlink()
    np.testing.assert_array_equal([patch["mask"] for patch in dataset], masks)


def test_a_leaf_that_vanishes_is_an_error_and_not_an_empty_patch(tmp_path):
    write_forest(tmp_path, shards=SHARDS[:1])
    dataset = lc.CubeDataset(tmp_path, "h_tdigest", 4)
    shutil.rmtree(leaf_path(tmp_path, SHARDS[0]))
    with pytest.raises(lc.FormatError, match=SHARDS[0]):
        dataset[0]


def test_indices_are_pythons(forest):
    dataset = lc.CubeDataset(forest[0], "h_tdigest", 8)
    assert_same([dataset[-1], dataset[np.uint8(2)]], dataset.__getitems__([len(dataset) - 1, 2]))
    for index in (len(dataset), -len(dataset) - 1, 2**70):
        with pytest.raises(IndexError, match=f"{len(dataset)} patches"):
            dataset[index]
    with pytest.raises(TypeError):
        dataset[1.0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"side": 24}, "power of two"),
        ({"side": 2 ** (CELL_ORDER + 1)}, "at most 256"),
        ({"side": 2**14}, "max_block_bytes"),
        ({"min_fill": 50}, "min_fill"),
        ({"split": "val"}, "validation"),
        ({"fractions": (0.8, 0.2)}, "fractions"),
        ({"fractions": (80, 10, 10)}, "add up to 1"),
        ({"split_order": 4}, "split_order"),
        ({"z_axis": 0}, "z_axis"),
        ({"resolution": 0}, "resolution"),
        ({"field": "heights"}, "its fields are"),
    ],
)
def test_bad_arguments(forest, options, message):
    with pytest.raises(ValueError, match=message):
        lc.CubeDataset(forest[0], **{"field": "h_tdigest"} | options)


@pytest.mark.exhaustive
def test_the_example_trains_a_model_that_beats_the_highest_photon(capsys):
    runpy.run_path(str(needs.REPOSITORY / "examples" / "train_on_patches.py"), run_name="__main__")
    model, highest = map(float, re.findall(r"error ([\d.]+) m", capsys.readouterr().out))
    assert model < 0.7 * highest
