"""Leaves and expected values that zagg and moczarr wrote."""

import json

import numpy as np
import pytest

import leafcube as lc
from tests.support import needs
from tests.support.leaves import assert_same_blocks

pytestmark = pytest.mark.kernels

GEDI = "real/gedi_cerrado/-6/4/4/1/4/1/2/1/2/1/-6441412121.zarr"
STRATA = "strata_hive/4/3/3/1/4/43314.zarr"


def stacked(tensors, masks, windows, words):
    return zip(tensors, masks, windows, words.tolist(), strict=True)


@pytest.mark.parametrize("field", ["18/rx_flux", "rx_flux"])
@pytest.mark.parametrize("threads", [1, 4])
def test_real_gedi_leaf_through_its_version_pointer(field, threads):
    expected = np.load(needs.data("hive", "real", "gedi_cerrado.expected.npz"))
    blocks = lc.read_tensors(needs.data("hive", GEDI), field, threads=threads)
    assert_same_blocks(
        blocks, stacked(*(expected[k] for k in ("tensors", "masks", "windows", "morton")))
    )


def test_a_leaf_that_moczarr_opened():
    moczarr = needs.peer("moczarr")
    leaf = moczarr.open_leaf(str(needs.data("hive", "real", "gedi_cerrado")), "-6441412121")
    options = {"dtype": "float32", "block_order": 10, "n_bins": 64, "fit": "degrade_resolution"}
    assert_same_blocks(
        lc.read_tensors(leaf, "18/rx_flux", **options),
        moczarr.read_tensors(leaf, "18/rx_flux", **options),
    )
    assert lc.has_exact_occupancy(leaf)


@pytest.mark.parametrize("stratum", ["signal", "noise"])
def test_strata_goldens(stratum):
    parts = ("tensors", "masks", "windows", "morton")
    expected = [np.load(needs.data("hive", "strata_goldens", f"{stratum}_{p}.npy")) for p in parts]
    blocks = lc.read_tensors(needs.data("hive", STRATA), f"6/h_tdigest_{stratum}")
    assert_same_blocks(blocks, stacked(*expected))


def test_strata_golden_of_one_coarse_block():
    parts = ("tensor", "mask", "window", "morton")
    *expected, word = (
        np.load(needs.data("hive", "strata_goldens", f"signal_block_{p}.npy")) for p in parts
    )
    blocks = lc.read_tensors(needs.data("hive", STRATA), "6/h_tdigest_signal", block_order=4)
    assert_same_blocks(blocks, [(*expected, word.item())])


@pytest.mark.parametrize(
    "name", ["strata_hive", "spec/minimal", "spec/kitchen_sink", "spec/flux", "spec/column"]
)
def test_rows_equal_the_writers_record(name):
    expected = json.loads(needs.data("hive", f"{name}.expected.json").read_text())
    leaf = needs.data("hive", name, expected["leaf"])
    fields = {key for key in expected["cells"][0] if key.startswith(("h_tdigest", "rx_flux"))}
    digests = sorted(field for field in fields if not field.endswith("_locations"))
    assert digests
    for field in digests:
        located = f"{field}_locations" in fields
        cells = [cell for cell in expected["cells"] if cell[field]]
        found = list(lc.read_ragged(leaf, field, locations=located))
        assert [row[0] for row in found] == [int(cell["morton"]) for cell in cells]
        for (_, values, *places), cell in zip(found, cells, strict=True):
            np.testing.assert_array_equal(values, np.float32(cell[field]), strict=True)
            np.testing.assert_array_equal(lc.read_cell(leaf, field, cell["index"]), values)
            assert not values.flags.writeable
            if located:
                assert places[0].tolist() == list(map(int, cell[f"{field}_locations"]))


@pytest.mark.parametrize("order", [4, 5])
def test_unsharded_columns_equal_moczarr(order):
    moczarr, zarr = needs.peer("moczarr"), needs.peer("zarr")
    (column,) = needs.data("hive", "spec", "minimal").rglob("all.pyramid.zarr")
    options = {"field": f"{order}/h_tdigest", "fit": "degrade_resolution"}
    expected = list(moczarr.read_tensors(zarr.storage.LocalStore(column), **options))
    assert expected
    assert_same_blocks(lc.read_tensors(column, **options), expected)


def test_cell_index_of_the_worked_example():
    leaf = needs.data("hive", STRATA)
    assert lc.cell_index(leaf, "6/h_tdigest_signal", "433144", 1, 1) == 15
    assert lc.cell_index(leaf, "6/h_tdigest_signal", "433142", 0, 1) == 5  # holds only noise
    for chunk in ("433143", "43314", "4331441", "533144"):
        with pytest.raises(ValueError, match="none of the stored read chunks"):
            lc.cell_index(leaf, "6/h_tdigest_signal", chunk, 0, 0)
    with pytest.raises(ValueError, match="row"):
        lc.cell_index(leaf, "6/h_tdigest_signal", "433144", 2, 0)


def test_ragged_fields_that_are_no_digests_read_as_rows_only():
    leaf = next(needs.data("hive", "multiproduct_hive", "atl06_ragged").rglob("*.zarr"))
    theirs = needs.peer("moczarr").read_ragged(
        needs.peer("zarr").storage.LocalStore(leaf), "5/h_li_tdigest"
    )
    expected = [(word, values.tolist()) for word, values in theirs]
    assert expected
    assert [
        (w, values.tolist()) for w, values in lc.read_ragged(leaf, "5/h_li_tdigest")
    ] == expected
    with pytest.raises(lc.FormatError, match="not a t-digest field"):
        lc.read_tensors(leaf, "5/h_li_tdigest")
