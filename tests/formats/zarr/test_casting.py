"""cast_value and scale_offset against exact rational arithmetic."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest

import leafcube as lc
from tests.formats.zarr.support import LITTLE, document, field
from tests.support import needs

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
TYPES = [*INTEGERS, "float16", "float32", "float64"]
ROUND = {
    "nearest-even": round,
    "nearest-away": lambda x: math.floor(abs(x) + Fraction(1, 2)) * (1 if x > 0 else -1),
    "towards-zero": math.trunc,
    "towards-positive": math.ceil,
    "towards-negative": math.floor,
}


def pipeline(source, count, codec, fill=None):
    return lc.CodecPipeline.resolve(document([count], source, [codec, LITTLE], fill=fill))


def encode(values, target, **options):
    cast = field("cast_value", data_type=target, **options)
    return np.frombuffer(pipeline(values.dtype.name, values.size, cast).encode(values), target)


def exact_cast(value, target, rounding, mode):
    """Return the result, or None for an error."""
    to_float = target.startswith("float")
    if not math.isfinite(value) or value == 0:
        return value if to_float else 0 if value == 0 else None
    if to_float:
        info = np.finfo(target)
        exponent = abs(value).bit_length() if isinstance(value, int) else math.frexp(value)[1]
        step = Fraction(2) ** (max(exponent - 1, info.minexp) - info.nmant)
        rounded = ROUND[rounding](Fraction(value) / step) * step
        if abs(rounded) > Fraction(float(info.max)):
            return math.copysign(math.inf, value) if mode else None
        return math.copysign(float(rounded), value)
    info, whole = np.iinfo(target), ROUND[rounding](Fraction(value))
    if mode == "wrap":
        return (whole - info.min) % 2**info.bits + info.min
    clamped = min(max(whole, info.min), info.max)
    return clamped if mode or clamped == whole else None


def awkward(source):
    """Values at and beside every type's limits and ties, and some at random."""
    random = np.random.default_rng(0)
    wholes = {0, 65504, 65510, 65519, 65520, 65535}
    for bits in (7, 8, 11, 15, 16, 24, 31, 32, 53, 63, 64):
        ties = [2**bits >> digits for digits in (11, 24, 53)]
        wholes |= {2**bits + tie + step for tie in (0, *ties) for step in (-1, 0, 1)}
    wholes |= {-whole for whole in wholes}
    noise = np.frombuffer(random.bytes(160), source)[:20]
    if source in INTEGERS:
        info = np.iinfo(source)
        return np.append(np.array([n for n in wholes if info.min <= n <= info.max], source), noise)
    parts = [0.4, 0.5, 0.49999999999999994, 1.5, 2.5, 127.5, 255.5, 1 + 2**-11 + 2**-40, 1e39]
    parts += [2.0**-25, 3 * 2.0**-25, 2.0**-150, 5e-324, 1.7e308, math.inf, 0.0]
    with np.errstate(over="ignore"):
        values = np.array([*map(float, wholes), *parts, *(-x for x in parts), math.nan], source)
    return np.append(values, noise[np.isfinite(noise)])


@pytest.mark.parametrize("source", TYPES)
def test_every_pair_of_types_rounding_and_range_mode(source):
    values = awkward(source)
    for target, rounding in itertools.product(TYPES, ROUND):
        if source in INTEGERS and target in INTEGERS and rounding != "towards-zero":
            continue
        for mode in (None, "clamp", "wrap")[: 3 if target in INTEGERS else 2]:
            options = {"rounding": rounding} | ({"out_of_range": mode} if mode else {})
            expected = [exact_cast(value, target, rounding, mode) for value in values.tolist()]
            fits = np.array([result is not None for result in expected])
            wanted = np.array([result for result in expected if result is not None], target)
            found = encode(values[fits], target, **options)
            assert found.tobytes() == wanted.tobytes(), (target, options)
            alone = pipeline(source, 1, field("cast_value", data_type=target, **options))
            for value in values[~fits]:
                with pytest.raises(ValueError, match="cast_value: .* " + target):
                    alone.encode([value])


@pytest.mark.parametrize("rounding", ROUND)
def test_cast_value_rs_agrees(rounding):
    theirs = needs.peer("cast_value_rs").cast_array
    values = np.random.default_rng(1).integers(-4000, 4000, 500) / 8
    for target, mode in [("int8", "clamp"), ("uint8", "wrap"), ("float32", "clamp")]:
        given = values / 3 if target == "float32" else values
        expected = theirs(
            given, target_dtype=target, rounding_mode=rounding, out_of_range_mode=mode
        )
        assert (
            encode(given, target, rounding=rounding, out_of_range=mode).tolist()
            == expected.tolist()
        )


@pytest.mark.filterwarnings("ignore:.*the fill value")
def test_the_first_matching_key_of_a_scalar_map_wins():
    pairs = [["NaN", 255], [0.0, 7], [1e9, 3], [1e9, 4], [7, 8]]
    values = np.array([np.nan, -0.0, 1e9, 7, 2], "float32")
    assert encode(values, "uint8", scalar_map={"encode": pairs}).tolist() == [255, 7, 3, 8, 2]


def test_a_stored_value_that_cannot_be_cast_back_is_damage():
    codec = pipeline("uint8", 1, field("cast_value", data_type="int16"))
    with pytest.raises(lc.FormatError, match="cast_value: 300 is outside uint8"):
        codec.decode((300).to_bytes(2, "little"))


def test_floats_are_scaled_in_their_own_type():
    values = np.random.default_rng(2).normal(0, 100, 200).astype("float32")
    codec = pipeline("float32", 200, field("scale_offset", offset=0.3, scale=0.1))
    offset, scale = np.float32(0.3), np.float32(0.1)
    assert codec.encode(values) == ((values - offset) * scale).tobytes()
    assert codec.decode(values.tobytes()).tobytes() == (values / scale + offset).tobytes()


@pytest.mark.parametrize(
    ("dtype", "settings", "way", "value", "text"),
    [
        ("int64", {"scale": 4}, "encode", 2**62 + 1, "overflows"),
        ("int8", {"offset": -100, "scale": -1}, "encode", 28, "overflows"),
        ("int8", {"scale": -1}, "decode", -128, "overflows"),
        ("uint8", {"offset": 200}, "decode", 56, "overflows"),
        ("int16", {"scale": 3}, "decode", 10, "no multiple of 3"),
    ],
)
def test_integer_scaling_never_overflows_or_drops_a_remainder(dtype, settings, way, value, text):
    codec = pipeline(dtype, 1, field("scale_offset", **settings), settings.get("offset"))
    with pytest.raises(ValueError, match=text):
        getattr(codec, way)(np.array([value], dtype))
