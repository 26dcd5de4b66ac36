"""Times for each centroid, and leaves for each time window, against zagg's own hives."""

import contextlib
import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import leafcube as lc
from leafcube.readers.points import Points
from leafcube.writers.hive import Source, WriteOptions, write_sources
from tests.support import needs
from tests.writers.hive.support import counts, hashes, write
from tests.writers.support import SMALL, Fuse, cloud, committed, files, pointer

pytestmark = pytest.mark.kernels

HERE = np.array(cloud(1, 40, spread=0.2))
TIMES = np.datetime64("2019-12-12", "ns") + np.arange(40).astype("m8[D]")


def coverage(root):
    return json.loads((root / "coverage.moc").read_text())


def leaf_times(leaf):
    return json.loads((leaf / pointer(leaf)["current"] / "temporal.toc").read_text())


def rewritten(name, tmp_path, delta=16, **options):
    """Return zagg's hive, and ours of the same photons."""
    with zipfile.ZipFile(needs.data("hive", "pipeline", f"{name}.zip")) as archive:
        archive.extractall(tmp_path)
    with np.load(needs.data("hive", "pipeline", "photons.npz")) as photons:
        lon, lat, h, seconds, confidence = (
            photons[f"{name}.{column}"] for column in ("lon", "lat", "h", "delta_time", "conf")
        )
    times = lc.times.to_datetime64(lc.times.from_delta_time(seconds))
    is_signal = (confidence >= 2).any(axis=1)
    for field, own in (("h_tdigest_signal", is_signal), ("h_tdigest_noise", ~is_signal)):
        points = lon[own], lat[own], h[own]
        options |= {"times": times[own], "field": field, "orders": (2, 3, 5), "delta": delta}
        lc.write_hive(tmp_path / "ours", *points, **options)
    return tmp_path / name, tmp_path / "ours"


@pytest.mark.parametrize(("name", "schedule"), [("timed_hive", None), ("yearly_hive", "yearly")])
def test_zaggs_photons_give_zaggs_leaves(tmp_path, name, schedule):
    theirs, ours = rewritten(name, tmp_path, schedule=schedule)
    leaves = {n: leaf for n, leaf in committed(theirs).items() if "current" in pointer(leaf)}
    assert leaves.keys() == committed(ours).keys()
    for leaf, other in zip(committed(ours).values(), leaves.values(), strict=True):
        stamp, expected = pointer(leaf), pointer(other)
        for key in ("spec", "window", "time_range", "cells_with_data", "coverage"):
            assert stamp.get(key) == expected.get(key)
        found, wanted = stamp["content_hashes"]["arrays"], expected["content_hashes"]["arrays"]
        shared = {path for path in wanted if not path.endswith(("composition", "locations"))}
        assert {path: found[path] for path in shared} == {path: wanted[path] for path in shared}
        assert ("5/morton" in found) == (schedule is None)
        for key in ("n_obs", "word", "counts", "cover"):
            assert leaf_times(leaf)[key] == leaf_times(other)[key]
    for key in ("ranges", "time_range"):
        assert coverage(ours).get(key) == coverage(theirs).get(key)
    assert coverage(ours)["temporal"]["shards"] == coverage(theirs)["temporal"]["shards"]


def test_moczarr_opens_each_window(tmp_path):
    moczarr = needs.peer("moczarr")
    theirs, ours = map(str, rewritten("yearly_hive", tmp_path, schedule="yearly"))
    for array in list(Path(theirs).rglob("composition")):  # moczarr refuses it with an older xarray
        shutil.rmtree(array)
    for window in ("2019", "2020", "2021"):
        found, expected = (moczarr.open_hive(root, window=window) for root in (ours, theirs))
        for name in ("morton", "count", "h_tdigest_signal", "h_tdigest_noise"):
            assert found[name].values.tolist() == expected[name].values.tolist()
    assert moczarr.verify_arrays(ours, "433", window="2020")["match"]
    when = {"when": ("2020-01-01", "2020-01-02"), "window": "2020"}
    assert [*moczarr.candidate_shards(ours, **when)] == [*moczarr.candidate_shards(theirs, **when)]


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        ("yearly", {"2019": 1, "2020": 3}),
        ("monthly", {"201912": 1, "202001": 2, "202002": 1}),
        ("daily", {"20191231": 1, "20200101": 1, "20200131": 1, "20200201": 1}),
    ],
)
def test_a_window_holds_its_start_and_not_its_end(tmp_path, schedule, expected):
    edges = np.array(["2020-01", "2020-02", "NaT"], "M8[ns]")
    times = np.concatenate([edges, edges[:2] - np.timedelta64(1, "ns")])
    with pytest.warns(UserWarning, match="dropped 1 of 5 points that have no time"):
        written = write(tmp_path, HERE[:, :5], times=times, schedule=schedule)
    assert written.windows == tuple(expected)
    assert {name.partition("_")[2]: n for name, n in counts(tmp_path).items()} == expected


@pytest.mark.parametrize("schedule", [None, "monthly"])
def test_appends_equal_one_write(tmp_path, schedule):
    whole, parts = tmp_path / "whole", tmp_path / "parts"
    write(whole, HERE, times=TIMES, schedule=schedule)
    write(parts, HERE[:, ::2], times=TIMES[::2], schedule=schedule)
    write(parts, HERE[:, 1::2], times=TIMES[1::2], if_exists="append")
    assert hashes(parts) == hashes(whole)
    for one, other in zip(committed(parts).values(), committed(whole).values(), strict=True):
        assert leaf_times(one)["counts"] == leaf_times(other)["counts"]
        assert pointer(one).get("time_range") == pointer(other).get("time_range")
    assert coverage(parts)["temporal"]["shards"] == coverage(whole)["temporal"]["shards"]
    assert coverage(parts).get("time_range") == coverage(whole).get("time_range")


def test_the_same_points_at_another_time_are_other_points(tmp_path):
    write(tmp_path, HERE, times="2019-06-01")
    write(tmp_path, HERE, times="2021-06-01", if_exists="append")
    zoned = pd.Series(pd.Timestamp("2021-06-01T02:00", tz="Europe/Paris"), range(40))
    write(tmp_path, HERE, times=zoned, if_exists="append")
    assert sum(counts(tmp_path).values()) == 80


def test_replacing_a_field_forgets_its_times_alone(tmp_path):
    write(tmp_path, HERE, times="2020-01-05", schedule="yearly")
    write(tmp_path, HERE, times="2020-06-01", field="other")
    write(tmp_path, HERE[:, :5], times="2020-03-01", if_exists="replace")
    (leaf,) = committed(tmp_path).values()
    assert pointer(leaf)["time_range"] == ["2020-03-01T00:00:00+00:00", "2020-06-01T00:00:00+00:00"]
    assert leaf_times(leaf)["n_obs"] == 45


def test_many_times_are_counted_in_wider_buckets(tmp_path):
    times = np.datetime64("2019") + np.arange(2000).astype("m8[h]")
    write(tmp_path, cloud(spread=0.01), times=times)
    (found,) = (leaf_times(leaf)["counts"] for leaf in committed(tmp_path).values())
    assert 256 <= found["count"] <= 512
    assert (found["obs_total"], found["temporal_order"]) == (2000, 19)


def test_a_cut_off_append_is_never_missed_by_a_time_filter():
    start, unbroken = {}, None
    write(start, HERE, times="2019-06-01")
    for changes in range(100):
        store = Fuse(start, changes)
        with contextlib.suppress(OSError):
            unbroken = write(store, HERE, times="2021-06-01", if_exists="append")
        (leaf,) = lc.open_hive(store).leaves()
        held = sum(len(rows) for _, rows in lc.read_ragged(leaf.store, "h_tdigest"))
        (word,) = json.loads(store["coverage.moc"])["temporal"]["shards"].values()
        assert held == 40 or lc.times.overlaps(int(word), "2021-01-01", "2022-01-01")
        if unbroken:
            break
    assert held == 80


def test_points_and_fields_with_and_without_times(tmp_path):
    write(tmp_path, HERE, times=TIMES)
    write(tmp_path, HERE, field="plain")
    with pytest.warns(UserWarning, match="has none for 40 points"):
        write(tmp_path, HERE, if_exists="append")
    with pytest.raises(ValueError, match="has no times"):
        write(tmp_path, HERE + 0.01, times=TIMES, field="plain", if_exists="append")
    file = Source("file", [Points(*HERE[:, :9], times=TIMES[:9])])
    with pytest.warns(UserWarning, match="keeps no times"):
        write_sources(
            tmp_path, [file], WriteOptions(field="plain", orders=SMALL, if_exists="append")
        )
    assert sum(counts(tmp_path).values()) == 129


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"times": None}, ValueError, "no times, which yearly windows need"),
        ({"schedule": "monthly"}, ValueError, "has schedule yearly, not monthly"),
        ({"schedule": "weekly"}, ValueError, "schedule must be"),
        ({"times": TIMES[:3]}, ValueError, "one shape"),
        ({"times": np.arange(40.0)}, TypeError, "time"),
        ({"times": "1500-01-01"}, ValueError, "1850"),
        ({"field": "h_tdigest_times"}, ValueError, "which the hive has"),
    ],
)
def test_what_does_not_suit_a_windowed_hive_is_refused(tmp_path, options, error, message):
    write(tmp_path, HERE, times=TIMES, schedule="yearly")
    before = files(tmp_path)
    with pytest.raises(error, match=message):
        write(tmp_path, HERE, **{"times": TIMES, "if_exists": "replace"} | options)
    assert files(tmp_path) == before
