"""Streams of points: batches, spilling, fill values, and files that count once."""

import collections
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import leafcube as lc
from leafcube.readers.points import Points
from leafcube.writers.hive import Source, WriteOptions, placing, spill, staging, write_sources
from tests.writers.hive.support import counts, hashes, write
from tests.writers.support import SMALL, Fuse, cloud, committed, files, pointer, stored

pytestmark = pytest.mark.kernels

CLOUDS = [np.array(cloud(seed, 40, spread=0.7)) for seed in range(16)]
A, B, C = CLOUDS[:3]


def ingest(root, *sources, **options):
    given = [
        s if isinstance(s, Source) else Source(f"file{n}", [Points(*s)])
        for n, s in enumerate(sources)
    ]
    return write_sources(root, given, WriteOptions(**{"orders": SMALL} | options))


def test_batches_of_any_form_equal_one_call(tmp_path):
    points = np.array(cloud(count=900))

    def batches():
        reused = np.empty((3, 100))
        for start in range(0, 600, 100):
            reused[:] = points[:, start : start + 100]
            yield tuple(reused)
        yield [], [], []
        yield dict(zip(("z", "lat", "lon"), points[::-1, 600:700], strict=True))
        yield collections.namedtuple("Batch", "lat lon z")(*points[[1, 0, 2], 700:800])
        yield pd.DataFrame(points[:, 800:].T, columns=["lon", "lat", "z"]).assign(other="x")

    assert lc.write_hive(tmp_path / "a", batches(), orders=SMALL, threads=3).points == 900
    write(tmp_path / "b", points)
    assert hashes(tmp_path / "a") == hashes(tmp_path / "b")
    assert write(tmp_path / "a", points).unchanged


@pytest.mark.parametrize("given", [A[0], A, A[:, :3].tolist(), [A[:2]], {"lon": 1}, 5, "abc"])
def test_what_is_not_a_stream_of_batches_is_refused(tmp_path, given):
    with pytest.raises(TypeError, match="batch"):
        lc.write_hive(tmp_path, given)


def test_a_late_fault_is_named_and_leaves_the_hive_untouched(tmp_path):
    write(tmp_path, A)
    before, bad = files(tmp_path), B.copy()
    bad[1, 3] = 91
    with pytest.raises(ValueError, match=r"b\.csv: latitude 91\.0 at 43"):
        ingest(tmp_path, C, Source("b.csv", [Points(*B), Points(*bad)]), if_exists="append")
    assert files(tmp_path) == before


@pytest.mark.parametrize("timed", [False, True])
def test_spilled_points_give_the_same_leaves_in_one_commit_each(tmp_path, monkeypatch, timed):
    points = np.array(cloud(count=6000))
    times = np.datetime64("2020") + np.arange(6000).astype("m8[h]") if timed else None
    write(tmp_path / "whole", points, times=times, delta=3)
    monkeypatch.setattr(spill, "MEMORY_BYTES", 10_000)
    monkeypatch.setattr(placing, "_SLICE", 500)
    monkeypatch.setattr(staging, "_LARGEST_GROUP", 100)
    store = Fuse()
    write(store, points, times=times, delta=3, threads=2)
    stamps = [key for key in store if key.endswith(".zarr/zarr.json")]
    found = [json.loads(store[key])["attributes"]["morton_hive_commit"] for key in sorted(stamps)]
    assert [stamp["content_hashes"] for stamp in found] == list(hashes(tmp_path / "whole").values())
    assert sum(key.endswith("h_tdigest/c/0") for key in store.log) == len(stamps)


def test_each_file_counts_once(tmp_path):
    root = tmp_path / "hive"
    ingest(root, A)
    ingest(root, A, B, if_exists="append")
    with pytest.warns(UserWarning, match="file2 has the very points of file1"):
        assert ingest(root, B, C, C[:, ::-1], if_exists="append").points == 80
    ingest(root, C, A, if_exists="append")
    write(tmp_path / "once", np.hstack([A, B, C]))
    assert hashes(root) == hashes(tmp_path / "once")


def test_files_that_share_a_point_in_a_leaf_both_count(tmp_path):
    shared = np.array([[-100.0], [-40], [7]])
    ingest(tmp_path, np.hstack([A, shared]), np.hstack([B, shared]))
    assert sum(counts(tmp_path).values()) == 82


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_the_usual_fills_are_dropped_and_counted(tmp_path, dtype):
    fills = [-9999, -999, -32768, 9999, -9999.9, 3.4028235e38, -3.40282e38, 9.96921e36, 1e20]
    z = np.array([*fills, np.finfo(dtype).min, np.nan, -430.5, 8848], dtype)
    with pytest.warns(UserWarning, match="dropped 11 of 13 points: 10 are fill values, 1 are not"):
        written = write(tmp_path, (np.full(13, 10), np.full(13, 20), z))
    assert (written.points, written.dropped) == (2, 11)
    assert list(stored(tmp_path).values()) == [[[-430.5, 1], [8848, 1]]]


@pytest.mark.filterwarnings("ignore:dropped")
@pytest.mark.parametrize(
    ("nodata", "kept"),
    [(None, [-9999, -1, 0]), ((), [-9999, -1, 0]), (-1, [0]), ([0, 5.5], [-1])],
)
def test_nodata_names_other_fills_or_keeps_them(tmp_path, nodata, kept):
    write(tmp_path, ([10] * 3, [20] * 3, [-9999, -1, 0]), nodata=nodata)
    assert list(stored(tmp_path).values()) == [[[z, 1] for z in kept]]


def test_a_fill_for_a_position_or_a_weight_drops_the_point(tmp_path):
    points = [10, -9999, 10, 10], [20, 20, 3.4028235e38, 20], [1, 2, 3, 4], [1, 1, 1, -9999]
    with pytest.warns(UserWarning, match="dropped 3 of 4"):
        write(tmp_path, points)
    with pytest.raises(ValueError, match="beyond 90"):
        write(tmp_path, points, nodata=None)
    with pytest.raises(TypeError, match="nodata"):
        write(tmp_path, points, nodata="-9999")


STEP = st.tuples(st.sampled_from("ab"), st.sampled_from(["append", "replace"]), st.booleans())


@settings(max_examples=15)
@given(st.lists(STEP, min_size=2, max_size=5))
def test_count_is_the_sum_over_fields_after_any_writes(steps):
    """Points may bring their own counts, as waveforms do, even with no weight."""
    store, expected = {}, collections.defaultdict(collections.Counter)
    for seed, (field, if_exists, is_counted) in enumerate(steps):
        lon, lat, z = cloud(seed, 12, spread=0.2)
        own = np.arange(1, 13) * 10 if is_counted else None
        weights = np.arange(12) % 3 if is_counted else np.full(12, 2)
        points = Points(lon, lat, z, weights, counts=own)
        ingest(store, Source("", [points]), field=field, if_exists=if_exists, orders=(5, 8, 9))
        if if_exists == "replace":
            expected[field].clear()
        words = lc.morton.from_lonlat(lon, lat, 9).tolist()
        for word, count in zip(words, own if is_counted else weights, strict=True):
            expected[field][word] += int(count)
    (leaf,) = lc.open_hive(store).leaves()
    stamp = json.loads(store[f"{leaf.path}/zarr.json"])["attributes"]["morton_hive_commit"]
    folder = f"{leaf.path}/{stamp['current']}/9"
    words, found = (lc.open_array(store, f"{folder}/{name}")[:] for name in ("morton", "count"))
    total = sum(expected.values(), collections.Counter())
    assert dict(zip(words[found > 0].tolist(), found[found > 0].tolist(), strict=True)) == total
    assert stamp["cells_with_data"] == len(total)


def test_precise_points_are_grouped_before_they_are_rounded(tmp_path):
    z, weights = 1000 + np.array([2.9e-5, 2.9e-5, 9e-5]), np.array([0.1, 0.1, 0.1])
    ingest(tmp_path, ([10.0] * 3, [20.0] * 3, z, weights), delta=0.5, precise=True)
    mean = np.float32(z.mean())
    assert mean != np.float32(z.astype("f4").astype("f8").mean())
    assert list(stored(tmp_path).values()) == [[[mean, np.float32(weights.sum())]]]
    (leaf,) = committed(tmp_path).values()
    assert pointer(leaf)["granule_count"] == 1
