"""Index arrays select what NumPy's do, at a cost that follows what they select."""

import json
import tracemalloc

import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st

import leafcube as lc
from tests.formats.zarr.support import document, numbered
from tests.support import needs
from tests.support.webserver import WebServer

pytestmark = pytest.mark.kernels

VALUES = numbered((9, 12, 7, 5), "int32")
VALUES[:4, :6] = -1


@pytest.fixture(scope="module")
def array():
    store = {}
    options = {"shards": (4, 6, 6, 5), "chunks": (2, 3, 2, 5), "fill_value": -1}
    zarr.create_array(store, data=VALUES, **options)
    return lc.open_array(store)


def part(random, length, shapes):
    kind = random.integers(5)
    if kind == 0:
        return int(random.integers(-length, length))
    if kind == 1:
        return slice(*random.integers(-length, length, 2), random.choice([1, 2, -1, -3]))
    if kind == 2:
        return slice(None)
    return random.integers(-length, length, shapes[random.integers(len(shapes))])


@given(st.integers(0, 2**32))
def test_any_mixture_of_index_arrays_is_numpys(array, seed):
    random = np.random.default_rng(seed)
    shapes = [(), (1,), (3,), (4, 1), (4, 3), (2, 1, 1), (0, 1, 1), (2,)][: random.integers(3, 9)]
    key = [part(random, length, shapes) for length in VALUES.shape]
    if random.random() < 0.3:
        key[1:3] = [... if seed % 2 else VALUES[8, :, :, 0] % 140 == 1]
    if random.random() < 0.3:
        key.insert(random.integers(len(key) + 1), [None, True][random.integers(2)])
    try:
        expected = VALUES[*key]
    except IndexError:
        with pytest.raises(IndexError):
            array[*key]
    else:
        np.testing.assert_array_equal(array[*key], expected, strict=True)


@given(st.integers(0, 2**32))
def test_oindex_takes_each_axis_on_its_own(array, seed):
    random, expected = np.random.default_rng(seed), VALUES
    key = [part(random, length, [(0,), (1,), (6,), (3,)]) for length in VALUES.shape]
    key[2] = random.random(7) < 0.5 if seed % 2 else key[2]
    for axis in reversed(range(4)):
        expected = expected[*[slice(None)] * axis, key[axis]]
    np.testing.assert_array_equal(array.oindex[*key], expected, strict=True)


def test_vindex_puts_the_points_first(array):
    mask = VALUES % 50 == 0
    np.testing.assert_array_equal(array.vindex[mask], VALUES[mask])
    np.testing.assert_array_equal(array[:, mask[8, :, :, 4]], VALUES[:, mask[8, :, :, 4]])
    assert (
        array.vindex[[8, 5], 1, [[2], [3]], 0].tolist() == VALUES[[8, 5], 1, [[2], [3]], 0].tolist()
    )
    found = array.vindex[:, [11, 0, 7], [6, 6, 1]]
    np.testing.assert_array_equal(found, VALUES[:, [11, 0, 7], [6, 6, 1]].swapaxes(0, 1))
    assert array.vindex[8, 1, 2, 3] == VALUES[8, 1, 2, 3]
    for key in [None, [[1]], [9], np.ones(3, bool), 1.5]:
        with pytest.raises(IndexError):
            array.oindex[key]


def test_points_of_every_outside_array():
    random = np.random.default_rng(0)
    for folder in sorted(needs.data("zarr", "arrays").iterdir()):
        array = lc.open_array(folder)
        if array.size and array.ndim:
            whole, key = array[...], [random.integers(0, n, 9) for n in array.shape]
            assert repr(array[*key]) == repr(whole[*key]), folder.name
            assert repr(array.oindex[*key].tolist()) == repr(whole[np.ix_(*key)].tolist())


def test_a_thousand_points_of_a_vast_array_take_little_memory():
    meta = document([4096] * 3, "uint8", chunks=[64] * 3, fill=7)
    first = numbered((64,) * 3, "uint8")
    array = lc.open_array({"zarr.json": json.dumps(meta).encode(), "c/0/0/0": first.tobytes()})
    points = np.random.default_rng(0).integers(64, 4096, (3, 1000))
    points[:, 500] = 1, 2, 3
    ends = np.arange(0, 4096, 64)[:, None] + [0, 63]
    array[0, 0, :99]
    tracemalloc.start()
    found, rows = array[*points], array[ends.ravel(), :256, :256]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found.tolist() == [7] * 500 + [first[1, 2, 3]] + [7] * 499
    assert peak < 3 * rows.nbytes


def test_many_indices_on_each_axis_take_little_more_than_the_result():
    meta = document([2**14] * 2, "uint8", chunks=[2**10] * 2, fill=7)
    array, every_fourth = (
        lc.open_array({"zarr.json": json.dumps(meta).encode()}),
        np.r_[: 2**14 : 4],
    )
    tracemalloc.start()
    found = array[np.ix_(every_fourth, every_fourth)]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (found.shape, (found == 7).all(), peak < 3 * found.nbytes) == ((4096, 4096), True, True)


@pytest.mark.parametrize("count", [2, 20_000])
def test_only_the_chunks_that_hold_points_are_fetched(tmp_path, count):
    values = numbered((200, 200), "int32")
    zarr.create_array(tmp_path, data=values, chunks=(100, 100))
    diagonal = np.arange(count) * 199 // (count - 1)
    with WebServer(tmp_path) as server:
        found = lc.open_array(server.url)[diagonal, diagonal]
        assert sorted(key for key, _ in server.requests) == ["c/0/0", "c/1/1", "zarr.json"]
    np.testing.assert_array_equal(found, values[diagonal, diagonal])
    np.testing.assert_array_equal(lc.open_array(tmp_path)[values % 3 > 0], values[values % 3 > 0])
