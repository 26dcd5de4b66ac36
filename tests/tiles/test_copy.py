"""The tile kernels against NumPy views and against arithmetic on Python numbers."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from leafcube.tiles.copy import convert_tiles, copy_tiles

pytestmark = pytest.mark.kernels

INTEGERS = ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"]
FLOATS = ["f2", "f4", "f8"]


@st.composite
def tiles(draw, itemsize):
    """Return source bytes, a zeroed target and a plan row, with any strides and alignment."""
    shape = draw(st.lists(st.integers(0, 5), max_size=4))
    dense = [itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    strides = [draw(st.just(stride) | st.integers(-70, 70)) for stride in dense]
    target_strides, span = [0] * len(shape), itemsize
    for axis in draw(st.just(range(len(shape))[::-1]) | st.permutations(range(len(shape)))):
        span *= draw(st.sampled_from([1, 1, 2]))
        target_strides[axis] = span * draw(st.sampled_from([1, 1, -1]))
        span *= max(shape[axis], 1)

    def extent(steps):
        reaches = [max(length - 1, 0) * step for length, step in zip(shape, steps, strict=True)]
        offset = draw(st.integers(0, 9)) - sum(min(reach, 0) for reach in reaches)
        return offset, offset + sum(max(reach, 0) for reach in reaches) + itemsize

    (start, size), (at, target_size) = extent(strides), extent(target_strides)
    source = np.random.default_rng(size).bytes(size)
    return source, np.zeros(target_size, "u1"), (start, at, *shape, *strides, *target_strides)


def view(buffer, dtype, row, side):
    shape, *strides = np.reshape(row[2:], (3, -1)).astype(int).tolist()
    return np.ndarray(shape, dtype, buffer, row[side], strides[side])


@pytest.mark.kernels
@settings(max_examples=200)
@given(st.data(), st.sampled_from([1, 2, 3, 4, 8, 16, 21]))
def test_copy_matches_numpy_and_touches_nothing_else(data, itemsize):
    source, target, row = data.draw(tiles(itemsize))
    expected = target.copy()
    view(expected, f"V{itemsize}", row, 1)[...] = view(source, f"V{itemsize}", row, 0)
    copy_tiles(source, target, row, itemsize)
    assert target.tobytes() == expected.tobytes()


@pytest.mark.kernels
@settings(max_examples=150)
@given(st.data(), st.sampled_from([">i2", ">f4", ">f8", ">c8", ">U2", ">u2,<f4,(2,3)>i2,S3"]))
def test_swap_keeps_every_bit(data, dtype):
    stored = np.dtype(dtype)
    native = stored.newbyteorder("=")
    source, target, row = data.draw(tiles(stored.itemsize))
    expected = target.copy()
    for name in stored.names or [...]:
        values = view(source, stored, row, 0)[name].copy()
        swapped = values if values.dtype.isnative else values.byteswap()
        view(expected, native, row, 1)[name] = swapped.view(values.dtype.newbyteorder("="))
    convert_tiles(source, stored, target, native, row)
    assert target.tobytes() == expected.tobytes()


@pytest.mark.kernels
def test_a_batch_places_tiles_of_different_shapes_and_fills():
    source, out = np.arange(24, dtype="i4").reshape(4, 6), np.zeros((4, 6), "i4")
    plan = [(0, 56, 2, 4, 24, 4, 24, 4), (92, 0, 2, 6, 0, 0, 24, 4), (0, 0, 0, 9, 99, 99, 99, 99)]
    copy_tiles(source, out, plan, 4)
    assert out.tolist() == [[23] * 6, [23] * 6, [0, 0, 0, 1, 2, 3], [0, 0, 6, 7, 8, 9]]


@pytest.mark.kernels
@pytest.mark.parametrize(
    "row",
    [
        (1, 0, 4, 4, 4),
        (0, 1, 4, 4, 4),
        (-1, 0, 1, 4, 4),
        (0, 0, 5, 4, 0),
        (8, 0, 4, -4, 4),
        (0, 0, -1, 4, 4),
        (0, 0, 5, 2**62, 0),
        (0, 0, 3, -(2**63), 0),
        (2**63 - 1, 0, 2, 4, 4),
        (13, 0),
    ],
)
def test_a_tile_outside_its_buffers_is_refused_before_any_is_copied(row):
    out, ndim = np.zeros(4, "i4"), len(row) // 3
    good = (0, 0, *[1] * ndim, *[4] * 2 * ndim)
    with pytest.raises(IndexError, match="outside"):
        copy_tiles(np.ones(4, "i4"), out, [good, row], 4)
    with pytest.raises(IndexError, match="outside"):
        convert_tiles(np.ones(4, "i4"), np.dtype(">i4"), out, out.dtype, [good, row])
    assert not out.any()


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="read-only"):
        copy_tiles(b"a", b"b", (0, 0), 1)
    with pytest.raises(ValueError, match="columns"):
        copy_tiles(b"a", bytearray(1), (0, 0, 1), 1)
    with pytest.raises(ValueError, match="one byte"):
        copy_tiles(b"a", bytearray(1), (0, 0), 0)
    with pytest.raises(ValueError, match="native"):
        convert_tiles(b"a", np.dtype("u1"), bytearray(2), np.dtype("i2").newbyteorder(), (0, 0))


def converted(values, dtype, clamp=False):
    out = np.empty(values.shape, dtype)
    plan = (0, 0, values.size, values.itemsize, out.itemsize)
    convert_tiles(values, values.dtype, out, out.dtype, plan, clamp=clamp)
    return out


def edges(dtype):
    """Return the values of ``dtype`` at and beside the limits of every type."""
    marks = [0, 1, 65504, 65505, 2**24 + 1, 2**53 + 1]
    marks += [2**bits + step for bits in (7, 8, 15, 16, 31, 32, 63, 64) for step in (-1, 0, 1)]
    marks += [-mark for mark in marks]
    if dtype in INTEGERS:
        return np.array(
            [m for m in marks if np.iinfo(dtype).min <= m <= np.iinfo(dtype).max], dtype
        )
    marks += [0.5, -0.5, -2.9, 127.5, 1e-8, 1e-46, -0.0, math.inf, -math.inf, math.nan]
    marks += [sign * float(np.finfo(kind).max) for kind in FLOATS for sign in (1, -1)]
    with np.errstate(over="ignore"):
        values = np.array([float(mark) for mark in marks]).astype(dtype)
        beside = [np.nextafter(values, np.array(way, dtype)) for way in (-math.inf, math.inf)]
    return np.concatenate([values, *beside])


def saturated(value, dtype):
    """Return what libasdf's rules make of one NumPy scalar, and whether it was in range."""
    number = value.item()
    if dtype in FLOATS:
        fits = not math.isfinite(number) or abs(number) <= float(np.finfo(dtype).max)
        return (value.astype(dtype) if fits else math.copysign(math.inf, number)), fits
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return (0 if number != number else int(min(max(number, low), high))), low <= number <= high


# Each pair is compiled on its own, so only a few run again under bounds checking.
PAIRS = [
    pytest.param(
        source,
        target,
        marks=[pytest.mark.kernels] if source + target in ("f4f8", "f8f2", "f2i1", "i8u2") else [],
    )
    for source in INTEGERS + FLOATS
    for target in INTEGERS + FLOATS
]


@pytest.mark.exhaustive
@pytest.mark.parametrize(("source", "target"), PAIRS)
def test_every_conversion_at_its_limits(source, target):
    values = np.tile(edges(source), 3)  # long enough for the vector loop and its remainder
    results, fits = zip(*(saturated(value, target) for value in values), strict=True)
    expected, fits = np.array(results, target), np.array(fits)
    for stored in values, values.astype(values.dtype.newbyteorder()):
        actual = converted(stored, target, clamp=True)
        np.testing.assert_array_equal(actual, expected, strict=True)
        np.testing.assert_array_equal(np.signbit(actual), np.signbit(expected))
        np.testing.assert_array_equal(converted(stored[fits], target), expected[fits])
    for value in np.unique(values[~fits]):
        with pytest.raises(OverflowError, match="does not fit"):
            converted(np.array([0] * 40 + [value] + [0] * 40, source), target)


@pytest.mark.exhaustive
@settings(max_examples=300)
@given(st.data(), st.sampled_from(INTEGERS + FLOATS), st.sampled_from(INTEGERS + FLOATS))
def test_any_bits_convert_by_the_rules(data, source, target):
    size = np.dtype(source).itemsize
    values = np.frombuffer(data.draw(st.binary(min_size=8 * size, max_size=8 * size)), source)
    with np.errstate(invalid="ignore"):  # signalling NaNs
        expected = np.array([saturated(value, target)[0] for value in values], target)
        np.testing.assert_array_equal(converted(values, target, clamp=True), expected)


@pytest.mark.kernels
def test_float16_matches_numpy_on_every_value_and_every_tie():
    halves = np.arange(2**16, dtype="u2").view("f2")
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(converted(halves, "f8"), halves.astype("f8"))
    finite = np.sort(halves[np.isfinite(halves)].astype("f8"))
    ties = (finite[1:] + finite[:-1]) / 2
    values = np.concatenate([finite, ties, np.nextafter(ties, 0), np.nextafter(ties, 2 * ties)])
    assert converted(values, "f2").tobytes() == values.astype("f2").tobytes()


@pytest.mark.parametrize("target", [*INTEGERS, *FLOATS, "c8", "c16", "?"])
def test_any_byte_but_zero_is_true(target):
    flags = np.array([0, 1, 2, 255], "u1").view(bool)
    assert converted(flags, target).tobytes() == np.array([0, 1, 1, 1], target).tobytes()


@pytest.mark.kernels
def test_complex_targets():
    assert converted(np.array([1.5, -2], ">f4"), "c16").tolist() == [1.5, -2]
    assert converted(np.array([1 + 2j, -3j], ">c8"), "c16").tolist() == [1 + 2j, -3j]
    large = np.array([1 + 1e300j, math.inf])
    assert converted(large, "c8", clamp=True).tolist() == [complex(1, math.inf), math.inf]
    with pytest.raises(OverflowError, match=r"1e\+300"):
        converted(large, "c8")


@pytest.mark.parametrize(
    "pair",
    ["c8 f8", "c8 i8", "u1 ?", "f8 ?", "S2 U2", "U2 U3", "S2 i2", "i4 U9", "i8 M8[s]", "i8 O"],
)
def test_other_conversions_are_refused(pair):
    source, target = map(np.dtype, pair.split())
    with pytest.raises(TypeError, match="cannot convert"):
        convert_tiles(bytes(64), source, bytearray(64), target, (0, 0))
