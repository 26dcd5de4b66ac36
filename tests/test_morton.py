import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import leafcube as lc
from tests.support import needs

pytestmark = pytest.mark.kernels

POINT = 0x4A356BFA1D5E91B4
CONVENTIONS = ["authalic", "geodetic-spherical"]


@st.composite
def cells(draw):
    """(base, digits, is_point)"""
    order = draw(st.sampled_from([0, 1, 9, 19, 26, 27, 28, 29, 29]))
    digits = draw(st.lists(st.integers(0, 3), min_size=order, max_size=order))
    return draw(st.integers(0, 11)), digits, order == 29 and draw(st.booleans())


def plain_word(base, digits, is_point):
    suffix = len(digits)
    if is_point:
        suffix = 48 + 4 * digits[27] + digits[28]
    elif len(digits) > 27:
        suffix = 28 + 5 * digits[27] + (1 + digits[28] if len(digits) == 29 else 0)
    path = sum(digit << (60 - 2 * level) for level, digit in enumerate(digits[:27], 1))
    return (base + 1) << 60 | path | suffix


def plain_rank(digits):
    return int("".join(map(str, digits)) or "0", 4)


@given(cells(), st.integers(0, 29))
def test_every_spelling_agrees_with_plain_python(cell, level):
    base, digits, is_point = cell
    word, order = plain_word(*cell), len(digits)
    decimal = "-" * (base > 5) + str(base % 6 + 1) + "".join(str(d + 1) for d in digits)
    decimal += "p" * is_point
    index = base * 4**order + plain_rank(digits)
    assert lc.morton.to_decimal(word) == decimal
    assert lc.morton.from_decimal(decimal) == lc.morton.as_words(decimal) == word
    assert lc.morton.to_nested(word) == (index, order)
    assert lc.morton.from_nested(index, order) == plain_word(base, digits, False)
    coarser = word if level >= order else plain_word(base, digits[:level], False)
    assert lc.morton.ancestor(word, level) == coarser
    if level <= order:
        assert lc.block_rank(word, level) == (plain_rank(digits[level:]), order)


@given(st.integers(0, 29).flatmap(lambda d: st.tuples(st.just(d), st.integers(0, 4**d - 1))))
def test_rank_bits_alternate_between_column_and_row(case):
    depth, rank = case
    row = sum((rank >> 2 * bit + 1 & 1) << bit for bit in range(depth))
    col = sum((rank >> 2 * bit & 1) << bit for bit in range(depth))
    assert lc.rank_to_rowcol(rank, depth) == (row, col)
    assert lc.rowcol_to_rank(row, col, depth) == rank


def test_arrays_keep_their_shape_whatever_their_layout():
    ranks = np.arange(16, dtype=">i4").reshape(4, 4).T
    rows, cols = lc.rank_to_rowcol(ranks, 2)
    assert rows.dtype == cols.dtype == np.uint64
    assert np.array_equal(lc.rowcol_to_rank(rows, cols, 2), ranks)
    assert lc.rowcol_to_rank([[0], [1]], [0, 1], 1).tolist() == [[0, 1], [2, 3]]
    assert ranks.flags.writeable


def test_small_and_large_words_in_one_list_stay_exact():
    words = [0x1000000000000000, 0xB06A000000000006, POINT]
    assert lc.morton.from_decimal(lc.morton.to_decimal(words)).tolist() == words
    assert lc.morton.as_words(["1", 0xB06A000000000006, POINT]).tolist() == words


@pytest.mark.parametrize("threads", [1, 3])
def test_block_rank_equals_moczarr_on_mixed_orders_and_points(threads):
    hhdc, rng = needs.peer("moczarr.hhdc"), np.random.default_rng(1)
    orders = rng.integers(9, 30, 200_000)
    areas = lc.morton.from_nested(rng.integers(0, 12 * 4**orders), orders)
    points = lc.morton.from_lonlat(rng.uniform(-180, 180, 110_000), rng.uniform(-90, 90, 110_000))
    words = np.concatenate([areas, points]).reshape(2, -1)
    for ours, theirs in zip(
        lc.block_rank(words, 9, threads=threads), hhdc.block_rank(words, 9), strict=True
    ):
        np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("latitude", CONVENTIONS)
@pytest.mark.parametrize("order", [0, 9, 19, 28, 29, None])
def test_positions_equal_mortie(order, latitude):
    mortie, rng = needs.peer("mortie"), np.random.default_rng(2)
    lon, lat = rng.uniform(-180, 180, 20_000), rng.uniform(-90, 90, 20_000)
    words = lc.morton.from_lonlat(lon, lat, order, latitude=latitude)
    depth = {} if order is None else {"order": order}
    assert np.array_equal(words, mortie.geo2mort(lat, lon, latitude=latitude, **depth))
    their_lat, their_lon = mortie.mort2geo(words, latitude=latitude)
    our_lon, our_lat = lc.morton.to_lonlat(words, latitude=latitude)
    assert np.abs(our_lat - their_lat).max() < 1e-12
    assert np.abs((our_lon - their_lon + 180) % 360 - 180).max() < 1e-12
    assert -180 <= our_lon.min() <= our_lon.max() < 180


@pytest.mark.parametrize("latitude", CONVENTIONS)
def test_poles_and_seams_land_in_a_cell_that_is_there(latitude):
    lon, lat = np.meshgrid([-180, -90, -1e-300, 0, 45, 180, 360, 725], [-90, -41.9, 0, 41.9, 90])
    words = lc.morton.from_lonlat(lon, lat, 19, latitude=latitude)
    east, north = lc.morton.to_lonlat(words, latitude=latitude)
    assert np.abs(north - lat).max() < 2e-4
    assert (np.abs((east - lon + 180) % 360 - 180) * np.cos(np.radians(lat))).max() < 2e-4


def test_the_conventions_put_one_point_in_different_cells():
    words = [lc.morton.from_lonlat(-76.56, 38.8901, 9, latitude=name) for name in CONVENTIONS]
    assert lc.morton.to_decimal(words).tolist() == ["4331422233", "4331422412"]
    assert lc.morton.from_lonlat(-76.56, 38.8901) == POINT


def test_a_cells_middle_is_the_corner_its_children_share():
    south_child, east_child, parent = lc.morton.from_decimal(["433141", "433142", "43314"])
    middle = lc.morton.to_lonlat(parent)
    assert lc.morton.to_lonlat(south_child, offset=(1, 1)) == middle
    assert lc.morton.to_lonlat(east_child, offset=(1, 0)) == middle
    assert lc.morton.to_lonlat(lc.morton.from_decimal("1"), offset=(1, 1))[1] == pytest.approx(90)


def test_no_position_and_no_cell_map_to_each_other():
    assert lc.morton.from_lonlat([np.nan, 0, np.inf], [0, np.inf, 0], 5).tolist() == [0, 0, 0]
    assert np.isnan(lc.morton.to_lonlat(0)).all()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: lc.rank_to_rowcol(16, 2), ValueError, "rank"),
        (lambda: lc.rank_to_rowcol(-1, 2), ValueError, "rank"),
        (lambda: lc.rank_to_rowcol(1.5, 2), TypeError, "rank"),
        (lambda: lc.rank_to_rowcol(0, 30), ValueError, "depth"),
        (lambda: lc.rowcol_to_rank(0, 4, 2), ValueError, "col"),
        (lambda: lc.block_rank([POINT], -1), ValueError, "block_order"),
        (lambda: lc.block_rank([POINT, 0], 0), ValueError, "at 1 is 0"),
        (lambda: lc.block_rank([POINT, 0x4A30000000000004], 5), ValueError, "at 1, of order 4"),
        (lambda: lc.block_rank([POINT], 30), ValueError, "block_order 30"),
        (lambda: lc.block_rank(np.array([float(POINT)]), 3), TypeError, "integers"),
        (lambda: lc.morton.from_lonlat(38, -122, 9), ValueError, "longitude comes first"),
        (lambda: lc.morton.from_lonlat(0, 0, 30), ValueError, "order"),
        (lambda: lc.morton.from_lonlat(0, 0, 3, latitude="wgs84"), ValueError, "latitude"),
        (lambda: lc.morton.to_lonlat(43314), ValueError, "as a string"),
        (lambda: lc.morton.to_decimal(0xD000000000000000), ValueError, "not a morton word"),
        (lambda: lc.morton.to_decimal(0x4A30000000000104), ValueError, "not a morton word"),
        (lambda: lc.morton.from_nested(12 * 4**3, 3), ValueError, "past the last cell"),
        (lambda: lc.morton.from_decimal(43314), TypeError, "strings"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("text", ["", "-", "p", "7", "0", "15", "10", "1p", "--1", "1" * 31, " 11"])
def test_malformed_ids_are_refused(text):
    with pytest.raises(ValueError, match="not a decimal morton id"):
        lc.morton.from_decimal(["11", text])
