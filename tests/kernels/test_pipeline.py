"""The lean pipeline is in use, and computes what Numba's own does, bit for bit."""

import numba
import numpy as np
import pytest

from leafcube import kernels
from leafcube.kernels.pipeline import PIPELINE

RECORD = np.dtype([("height", "f8"), ("count", "i4")])
RNG = np.random.default_rng(0)


@kernels.kernel
def _mixed(value, step):
    return min(value, 3) * step + 1


def elements(cube, flags, small, records, strided, out):
    first = cube[0, 0, 0]
    for i in range(-cube.shape[0], cube.shape[0]):
        for j in range(-cube.shape[1], cube.shape[1]):
            out[i, j] += cube[i, j, small[j]] + cube[i][j, np.uint8(1)] * first + strided[i]
            out[np.uint64(abs(i) % 3), j] -= _mixed(j, 2) + _mixed(cube[i, j, -1], 0.5)
        flags[i] = not flags[i - 1 if i else 0] if i > -3 else True
        small[i] = -small[i] // 1.0
        records[i].height += records[-1].count * flags[i]
    return first


def powers(values, out):
    for i in range(values.size):
        x = values[i]
        out[i, 0], out[i, 1], out[i, 2], out[i, 3] = x**0, x**1, x**2, x**3
        out[i, 4], out[i, 5], out[i, 6], out[i, 7] = x**13, (x + 99) ** -2, x**1.5, i**3


def extremes(values, out):
    for i in range(values.size - 1):
        x, y = values[i], values[i + 1]
        out[i, 0], out[i, 1], out[i, 2] = min(x, y), max(x, y, 0), max(np.float32(x), i)
    return min(np.uint64(3), values.size), max((2, 1.5))


def nested(values):
    def scaled(value):
        return value * values[0]

    return scaled(values[1]) + scaled(2)


def some_elements():
    records = np.array([(1.5, 2), (2.5, 3), (0.1, -7)], RECORD)
    cube, small = RNG.normal(size=(3, 4, 5)), np.array([-4, 2, 0, -1], np.int8)
    return cube, np.zeros(3, bool), small, records, RNG.normal(size=6)[::2], np.zeros((3, 4), "f4")


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (elements, some_elements()),
        (powers, (np.append(RNG.normal(0, 9, 500), [0, -0.0, np.inf]), np.zeros((503, 8)))),
        (extremes, (np.array([1, np.nan, -2.1, 0, -0.0, 0, 7.3]), np.zeros((6, 3)))),
        (nested, (RNG.normal(size=2),)),
    ],
)
def test_it_gives_the_bits_of_numbas_own_pipeline(function, arguments):
    def run(compiled):
        copies = [each.copy() if each.flags.contiguous else each for each in arguments]
        return compiled(*copies), [each.tobytes() for each in copies]

    lean = numba.njit(**kernels._OPTIONS)(function)
    assert run(lean) == run(numba.njit(error_model="numpy")(function))
    (result,) = lean.overloads.values()
    assert list(result.metadata["pipeline_times"]) == [PIPELINE]


def test_bounds_checking_still_checks():
    checked = numba.njit(boundscheck=True, **kernels._OPTIONS)(lambda values, i: values[i])
    assert checked(np.arange(3), -3) == 0
    with pytest.raises(IndexError):
        checked(np.arange(3), 3)
