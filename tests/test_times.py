"""Time words against mortie, and against the times that moczarr decoded."""

import datetime
import json

import numpy as np
import pytest

import leafcube as lc
from tests.support import needs


@pytest.fixture(scope="module")
def instants():
    rng = np.random.default_rng(0)
    spread = np.datetime64("1851", "ns") + rng.integers(0, 290 * 365 * 86400 * 10**9, 500)
    leaps = np.arange("1972-07", "2018-01", 6, "datetime64[M]").astype("datetime64[ns]")
    return np.concatenate([spread, leaps, leaps - np.timedelta64(1, "ns")])


def test_words_equal_morties_and_come_back(instants):
    mortie = needs.peer("mortie")
    internal = mortie.from_datetime64(instants)
    words = lc.times.from_datetime64(instants)
    assert np.array_equal(words, mortie.time2toc(internal))
    assert np.array_equal(lc.times.to_datetime64(words), instants)
    later = instants + np.timedelta64(77, "s")
    spans = lc.times.from_datetime64(instants, later)
    assert np.array_equal(spans, mortie.span2toc(internal, mortie.from_datetime64(later)))
    for some in np.array_split(np.concatenate([words, spans, words[:1], words[:1]]), 590):
        assert lc.times.join(some) == mortie.toc_reduce(some)
    period = np.array(["1990", "2020"], "datetime64[ns]")
    a, b = map(int, mortie.from_datetime64(period))
    assert np.array_equal(lc.times.overlaps(spans, *period), mortie.toc_overlaps(spans, a, b))
    assert np.array_equal(lc.times.contained(spans, *period), mortie.toc_contains(spans, a, b))


def test_bounds_of_a_zagg_hive():
    path = needs.data("hive", "pipeline", "timed_hive.expected.json")
    decoded = json.loads(path.read_text())["decoded_times"]
    first, last = np.array(list(decoded.values()), "datetime64[ns]").T
    start, end = lc.times.bounds([int(word) for word in decoded])
    assert np.array_equal(start, first)
    assert np.array_equal(end, last + (first == last).astype("m8[ns]"))


@pytest.mark.parametrize(
    "given",
    [
        "2020",
        "2020-01-01T00:00:00Z",
        "2020-01-01T02:00:00+02:00",
        "2019-12-31 19:00-05:00",
        datetime.date(2020, 1, 1),
        datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC),
        np.datetime64("2020-01", "M"),
    ],
)
def test_every_spelling_of_one_instant(given):
    assert lc.times.from_datetime64(given) == 10729324836993577984
    assert lc.times.from_delta_time(730 * 86400) == 10729324836993577984


def test_no_time_is_in_no_period():
    words = lc.times.from_datetime64(np.array(["NaT", "2020"], "datetime64[D]"))
    assert words[0] == 0 == lc.times.from_delta_time(np.nan) == lc.times.join([])
    assert np.isnat(lc.times.to_datetime64(words)).tolist() == [True, False]
    assert lc.times.join(words) == words[1]
    for test in (lc.times.overlaps, lc.times.contained):
        assert test(words, "0001", "9999").tolist() == [False, True]


def test_bad_arguments():
    for far in ("1849-12-31", "2142", "2600"):
        with pytest.raises(ValueError, match="1850 to 2141"):
            lc.times.from_datetime64(far)
    with pytest.raises(ValueError, match="1850 to 2141"):
        lc.times.from_delta_time([1.0, 3.4e38])
    with pytest.raises(TypeError, match="got 2019"):
        lc.times.overlaps([1], 2019, 2020)
    with pytest.raises(ValueError, match="after end"):
        lc.times.overlaps([1], "2021", "2020")
    with pytest.raises(TypeError, match="integers"):
        lc.times.bounds(np.array([1e19]))
    with pytest.raises(ValueError, match="uint64"):
        lc.times.bounds(np.array([-1]))
