"""Tensors across the leaves of a hive."""

import numpy as np
import pytest

import leafcube as lc
from tests.readers.hive.forests import CELL_ORDER, SHARDS, leaf_path, write_forest
from tests.readers.hive.trees import document
from tests.support import needs
from tests.support.leaves import assert_same_blocks, cell_words, edit_json
from tests.support.webserver import WebServer

BOX = (-79.4, 35.1, -76.9, 38.6)
OPTIONS = {"fit": "degrade_resolution", "n_bins": 32}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("forest")
    write_forest(root)
    return root


def moczarrs(root, **options):
    moczarr = needs.peer("moczarr")
    leaves = (moczarr.open_leaf(str(root), shard) for shard in SHARDS)
    return [b for leaf in leaves for b in moczarr.read_tensors(leaf, "8/h_tdigest", **options)]


@pytest.mark.parametrize("block_order", [None, 4, 5])
def test_the_whole_hive_gives_moczarrs_blocks_leaf_after_leaf(root, block_order):
    hive = lc.open_hive(root)
    ours = hive.read_tensors("h_tdigest", block_order=block_order, binning="cdf", **OPTIONS)
    assert_same_blocks(ours, moczarrs(root, block_order=block_order, **OPTIONS))


@pytest.mark.parametrize("block_order", [5, 6, 7])
def test_a_box_gives_the_whole_blocks_that_hold_one_of_its_centres(root, block_order):
    words = np.concatenate([cell_words(shard, CELL_ORDER) for shard in SHARDS])
    lon, lat = lc.morton.to_lonlat(words)
    inside = (lon >= BOX[0]) & (lat >= BOX[1]) & (lon <= BOX[2]) & (lat <= BOX[3])
    wanted = set(lc.morton.ancestor(words[inside], block_order).tolist())
    options = {"block_order": block_order, "binning": None, **OPTIONS}
    hive = lc.open_hive(root)
    every = [
        b for leaf in hive.leaves() for b in lc.read_tensors(leaf.store, "h_tdigest", **options)
    ]
    expected = [block for block in every if block[3] in wanted]
    assert 1 < len(expected) < len(every)
    assert_same_blocks(hive.read_tensors("h_tdigest", bbox=BOX, **options), expected)


def test_the_real_gedi_hive_over_plain_http():
    expected = np.load(needs.data("hive", "real", "gedi_cerrado.expected.npz"))
    with WebServer(needs.data("hive", "real", "gedi_cerrado")) as server:
        hive = lc.open_hive(server.url)
        assert hive.fields == ("rx_flux", "count")
        blocks = list(hive.read_tensors("rx_flux", bbox=hive.extent))
    assert np.array_equal([block.tensor for block in blocks], expected["tensors"])
    assert [block.morton_index for block in blocks] == expected["morton"].tolist()


def test_only_the_selected_leaf_is_asked_for(root):
    with WebServer(root) as server:
        assert (
            len(list(lc.open_hive(server.url).read_tensors("h_tdigest", ids="-5112311", **OPTIONS)))
            == 1
        )
        assert {key.split("/")[0] for key, _ in server.requests} == {
            "morton_hive.json",
            "coverage.moc",
            "-5",
        }


@pytest.mark.parametrize("area", [{"bbox": (0, 0, 1, 1)}, {"ids": "43313"}, {"ids": []}])
def test_no_data_gives_no_blocks_and_one_warning(root, area):
    with pytest.warns(UserWarning, match="extent") as seen:
        assert list(lc.open_hive(root).read_tensors("h_tdigest", **area)) == []
    assert [warning.filename for warning in seen] == [__file__]


@pytest.mark.parametrize(
    ("field", "options", "error", "message"),
    [
        ("heights", {}, ValueError, "its fields are 8/h_tdigest"),
        (8, {}, TypeError, "field"),
        ("h_tdigest", {"n_bins": 0}, ValueError, "n_bins"),
        ("h_tdigest", {"block_order": 3}, ValueError, "coarser than the leaf"),
        ("h_tdigest", {"bins": 3}, TypeError, "bins"),
    ],
)
def test_a_bad_argument_is_refused_at_the_call(root, field, options, error, message):
    with pytest.raises(error, match=message):
        lc.open_hive(root).read_tensors(field, **options)


def test_leaves_of_two_latitude_conventions_are_never_placed_on_one_map(tmp_path):
    write_forest(tmp_path)
    edit_json(
        leaf_path(tmp_path, "43314") / "8/zarr.json", lambda group: group["attributes"].clear()
    )
    assert list(lc.open_hive(tmp_path).read_tensors("h_tdigest", **OPTIONS))
    assert list(
        lc.open_hive(tmp_path, latitude="authalic").read_tensors("h_tdigest", BOX, **OPTIONS)
    )
    with pytest.raises(lc.FormatError, match=r"43314\.zarr.*geodetic-spherical.*authalic"):
        list(lc.open_hive(tmp_path).read_tensors("h_tdigest", BOX, **OPTIONS))


def test_leaves_of_another_order_than_the_manifests_are_refused(tmp_path):
    write_forest(tmp_path, shards=["43311"])
    manifest = {"spec": "morton-hive/1", "shard_order": 4, "cell_order": 9}
    (tmp_path / "morton_hive.json").write_bytes(document(manifest))
    with pytest.raises(lc.FormatError, match=r"order 8.*manifest.*9"):
        lc.open_hive(tmp_path).read_tensors("8/h_tdigest", ids="433111")
