"""Every stated bound holds: the format's, the slack queries', the caller's and the report's."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import leafcube as lc
from leafcube.encoding.schemes.quantizers import QUANTIZERS, LogScalar, Rgb
from leafcube.encoding.schemes.scheme import Coder, restore
from leafcube.encoding.statistics import measure
from tests.encoding.helpers import errors, round_trip

pytestmark = pytest.mark.kernels

MODES = st.sampled_from(["auto", "memory", "precision"])


@st.composite
def arrays(draw, signed=True, largest=1e37, dims=(1, 3)):
    """Awkward values from Hypothesis, or a seeded cloud with any offset, spread and grid."""
    shape = draw(hnp.array_shapes(min_dims=dims[0], max_dims=dims[1], max_side=7))
    dtype = np.dtype(draw(st.sampled_from(["f4", "f4", "f8", "f8", "f2", "i4", "u2", "i8"])))
    limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    high = float(
        dtype.type(min(largest, float(limits.max), 2.0**50 if dtype.kind != "f" else 1e99))
    )
    low = -high if signed and dtype.kind != "u" else 0
    if draw(st.booleans()):
        cast = float if dtype.kind == "f" else int
        elements = {"min_value": cast(low), "max_value": cast(high)}
        return draw(hnp.arrays(dtype, shape, elements=elements))
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    shape = (30 * shape[0], *shape[1:])
    cloud = random.lognormal(0, draw(st.sampled_from([0.01, 0.5, 3])), shape)
    cloud *= random.choice([-1, 0, 1, 1] if low else [0, 1, 1, 1], shape) * 10 ** random.uniform(
        -3, 4
    )
    if draw(st.booleans()):
        cloud = np.round(cloud, 1)
    return np.clip(cloud + draw(st.sampled_from([0, 0, 1, 5e6])), low, high).astype(dtype)


def final_cast(data, decoded):
    """Return what the last rounding, and float64 arithmetic before it, may add."""
    noise = 8 * np.spacing(abs(data.astype("f8")).max())
    if decoded.dtype.kind != "f":
        return 0.5 + noise
    larger = np.minimum(abs(decoded), np.nextafter(np.finfo(decoded.dtype).max, 0))
    return np.spacing(larger).astype("f8") / 2 + noise


def stated_bound(encoding, data, truncated):
    """Return the format's error bound for each value, from the stored attributes alone."""
    name, magnitude = encoding["name"], abs(data.astype("f8"))
    top = 255 if name.endswith("8") else 65535
    if name.startswith(("bounded", "rgb")):
        return (encoding.get("max", 1) - encoding.get("min", 0)) / (top if truncated else 2 * top)
    if name.startswith("log_scalar"):
        return (1 + magnitude) * encoding["max_log"] / top
    low = np.array(encoding.get("col_lo", encoding.get("min_log")))
    high = np.array(encoding.get("col_hi", encoding.get("max_log")))
    span = np.maximum(high - low, 1e-30)
    if name.startswith("linear"):
        return span / (2 * top)
    anchors = np.spacing(np.maximum(abs(low), abs(high)).astype("f4")).astype("f8") / 2
    growth = np.expm1(np.maximum(span / (2 * (top - 1)), anchors))
    return (magnitude if name.startswith("geolog") else 1 + magnitude) * growth * (1 + 1e-9)


@pytest.mark.parametrize(
    ("kind", "options", "signed"),
    [
        ("coordinate", {}, True),
        ("bounded_scalar", {}, True),
        ("positive_scalar", {}, False),
        ("positive_scalar", {"positive_scalar_encoding": "log"}, False),
        ("color", {"color_mode": "hdr"}, False),
        ("color", {"color_mode": "sdr"}, False),
        ("cholesky_diag", {}, False),
        ("cholesky_offdiag", {}, True),
        ("positive_scalar", {"custom_encoder": "log_scalar_uint8"}, False),
        ("bounded_scalar", {"custom_encoder": "bounded_scalar_uint16"}, True),
    ],
)
@given(source=st.data(), mode=st.sampled_from(["auto", "memory"]))
def test_the_formats_bounds_hold_and_the_report_is_true(kind, options, signed, source, mode):
    data = source.draw(arrays(signed, 1 if options.get("color_mode") == "sdr" else 1e37))
    if kind == "color":
        data = data.astype(data.dtype if data.dtype.kind == "f" else "f4")
    if truncated := "custom_encoder" in options:
        assume(data.min() < data.max())
        mode, options = "custom", {**options, "bounds": (data.min(), data.max())}
    report, decoded, stored = round_trip(data, kind, mode, allow_lut=False, **options)
    absolute, relative = errors(data, decoded)
    assert (report.max_abs_error, report.max_rel_error) == (absolute.max(), relative.max())
    encoding = stored.attrs["encoding"]
    bound = (
        stated_bound(encoding, data, truncated)
        if stored.dtype.kind == "u" and (report.encoding != "broadcasted")
        else 0
    )
    assert (absolute <= bound + final_cast(data, decoded)).all()
    if report.encoding.startswith(("geolog", "log_per", "signed")):
        assert not decoded[data == 0].any()


@pytest.mark.parametrize("kind", QUANTIZERS)
@given(source=st.data(), bits=st.sampled_from([8, 16]))
def test_each_quantizer_keeps_its_own_error_bound(kind, source, bits):
    signed = kind is not Rgb and (kind.linear or getattr(kind, "signed", False))
    data = source.draw(arrays(signed, 1 if kind is Rgb else 1e37, dims=(2, 2)))
    scheme = kind.fit(measure(data, data.shape[1]), bits, data.dtype)
    assume(scheme.is_sound or (kind is not LogScalar and kind.per_channel))
    absolute, _ = errors(data, restore(scheme, Coder(scheme, data).encode()[0]))
    assert (absolute <= scheme.error_bound(abs(data.astype("f8")))).all()


@given(arrays(dims=(2, 3)), MODES, st.booleans())
def test_coordinate_slack_bounds_every_move(data, mode, allow_lut):
    slack = lc.encoding.ArrayEncoder().coordinate_round_trip_slack(data, mode, allow_lut=allow_lut)
    _, decoded, _ = round_trip(data, "coordinate", mode, allow_lut=allow_lut)
    assert (errors(data, decoded)[0] <= (0 if slack is None else slack)).all()


@given(
    arrays(signed=False),
    MODES,
    st.sampled_from(["linear", "log"]),
    st.sampled_from([None, 8, 16]),
    st.sampled_from([0, 0, 0.5]),
)
def test_positive_scalar_slack_bounds_every_rise(data, mode, scale, bits, tolerance):
    encoder = lc.encoding.ArrayEncoder(broadcast_atol=tolerance)
    options = {"positive_scalar_encoding": scale, "positive_scalar_bits": bits}
    slack = encoder.positive_scalar_round_trip_slack(data, mode, **options)
    _, decoded, _ = round_trip(data, "positive_scalar", mode, encoder=encoder, **options)
    assert (decoded.astype("f8") - data <= (slack or 0)).all()


BOUNDS = st.none() | st.sampled_from([0, 1e-9, 1e-6, 1e-4, 1e-2, 0.3, 50])


@pytest.mark.parametrize("kind", ["bounded_scalar", "coordinate", "cholesky_diag"])
@given(arrays(largest=1e99), MODES, BOUNDS, BOUNDS, st.booleans())
def test_the_callers_bounds_hold(kind, data, mode, max_abs, max_rel, loose):
    assume(max_abs is not None or max_rel is not None)
    encoder = lc.encoding.ArrayEncoder(broadcast_atol=float(loose), float16_allowed=loose)
    options = {"max_abs_error": max_abs, "max_rel_error": max_rel, "encoder": encoder}
    _, decoded, stored = round_trip(data, kind, mode, **options)
    absolute, relative = errors(data, decoded)
    assert max_abs is None or absolute.max() <= max_abs
    assert max_rel is None or relative.max() <= max_rel
    assert decoded.shape == data.shape
    assert stored.nbytes <= data.nbytes


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"max_abs_error": 0.5}, "bounded_scalar_uint8"),
        ({"max_abs_error": 0.49}, "bounded_scalar_uint16"),
        ({"max_rel_error": 0.011}, "geolog_scalar_uint8"),
        ({"max_rel_error": 0.011, "max_abs_error": 0.5}, "bounded_scalar_uint16"),
        ({"max_rel_error": 5e-5}, "geolog_scalar_uint16"),
        ({"max_rel_error": 1e-7}, "float32"),
        ({"max_rel_error": 1e-9}, "none"),
        ({"max_abs_error": 0.5, "mode": "precision"}, "float32"),
    ],
)
def test_the_smallest_encoding_that_meets_the_bound_is_chosen(options, name):
    data = np.random.default_rng(0).uniform(1, 256, 5000)
    assert round_trip(data, "positive_scalar", **options)[0].encoding == name


@pytest.mark.parametrize(
    ("values", "kind", "name"),
    [
        (np.arange(1000, 5000, dtype="f4"), "positive_scalar", "bounded_scalar_uint16"),
        (np.arange(256, dtype="f4") / 255, "bounded_scalar", "bounded_scalar_uint8"),
        (np.arange(2000, dtype="f4").reshape(-1, 2) / 4, "coordinate", "linear_perchannel_u16"),
        (2**60 + np.arange(9), "positive_scalar", "none"),
        (np.arange(300), "index", "uint16"),
        (np.array([-1e308, 0.1, 1e308]), "bounded_scalar", "none"),
    ],
)
def test_a_bound_of_zero_is_exact_and_still_small(values, kind, name):
    report, decoded, _ = round_trip(values, kind, max_abs_error=0)
    assert (report.encoding, report.max_abs_error) == (name, 0)
    assert decoded.tolist() == values.tolist()


def test_a_bound_is_checked_on_the_last_value_of_a_large_array(monkeypatch):
    monkeypatch.setenv("LEAFCUBE_THREADS", "2")
    data = np.arange(2_000_000, dtype="f4") % 256
    data[-1] = 0.4
    report, decoded, _ = round_trip(data, "bounded_scalar", max_abs_error=0.01, allow_lut=False)
    assert report.encoding == "bounded_scalar_uint16"
    assert report.max_abs_error == errors(data, decoded)[0].max() <= 0.01


def test_a_bound_applies_to_a_lone_number():
    assert (
        round_trip(0.1, "positive_scalar", n_elements=2, max_abs_error=0)[1].tolist() == [0.1] * 2
    )
    report, decoded, _ = round_trip(0.1, "positive_scalar", n_elements=2, max_abs_error=1e-6)
    assert (decoded.dtype, report.max_abs_error) == ("float32", float(np.float32(0.1)) - 0.1)
