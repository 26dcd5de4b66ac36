"""Hives of formats 1 and 2, at their first write."""

import json
import shutil

import numpy as np
import pytest

import leafcube as lc
from leafcube.readers.points import Points
from leafcube.writers.hive import Source, WriteOptions, write_sources
from tests.support import needs
from tests.writers.hive.support import counts, hashes, older, write
from tests.writers.hive.test_model import band, granule
from tests.writers.support import Fuse, cloud, committed, files, pointer, run

pytestmark = pytest.mark.kernels

A, B, C = (np.array(cloud(seed, 40, spread=0.7)) for seed in range(3))
APPEND = WriteOptions(if_exists="append")


def released(commit, name, tmp_path):
    source = needs.data("released", commit, "stored", name)
    root = shutil.copytree(source, tmp_path / name, copy_function=shutil.copyfile)
    for path in [root, *root.rglob("*")]:
        path.chmod(0o755)
    return root


def cells(root, window):
    hive = lc.open_hive(root, window=window)
    digests = [name for name in hive.fields if name in ("h_tdigest", "noise", "rx_flux")]
    return {
        (leaf.path, field, word): rows.tobytes()
        for leaf in hive.leaves()
        for field in digests
        for word, rows in lc.read_ragged(leaf.store, field)
    }


@pytest.mark.parametrize(
    ("commit", "name", "field"),
    [
        ("1396556", "hive", "h_tdigest"),
        ("1396556", "flux", "rx_flux"),
        ("1497fed", "hive", "h_tdigest"),
        ("1497fed", "yearly", "h_tdigest"),
    ],
)
@pytest.mark.filterwarnings("ignore:these heights are taken")
def test_a_released_hive_keeps_every_centroid_and_gains_one_unnamed_source(
    tmp_path, commit, name, field
):
    root, window = released(commit, name, tmp_path), "all" if name == "yearly" else None
    before, total = cells(root, window), lc.open_hive(root, window=window).variables("count")
    assert set(lc.open_hive(root, window=window).sources.name) == {"(unnamed)"}
    options = {"field": field, "source": "new", "if_exists": "append", "times": window and "2020"}
    lc.write_hive(root, [-76.56, -70], [38.908, 40], [9, 9], [2, 2], **options)
    assert {
        pointer(leaf)["leafcube"]["format"]
        for leaf in root.glob("**/[1-4]*.zarr")
        if "current" in pointer(leaf)
    } == {3}
    assert lc.remove(root, "new").points == 2
    assert cells(root, window) == before
    hive = lc.open_hive(root, window=window)
    assert (hive.variables("count")["count"] == total["count"]).all()
    assert hive.sources.points.sum() == total["count"].sum()
    assert run("validate", root, "--deep").exit_code == 0
    assert window or all(
        needs.peer("moczarr").verify_arrays(str(root), leaf)["match"] for leaf in committed(root)
    )


def test_the_dataset_of_an_older_hive_belongs_to_its_first_field(tmp_path):
    root = released("1497fed", "hive", tmp_path)
    lc.write_hive(root, [-70], [40], [9], field="third")
    table = lc.open_hive(root).sources.set_index("field")
    assert table["product"].fillna("").to_dict() == {"h_tdigest": "ATL03", "noise": "", "third": ""}


def test_a_conversion_cut_off_at_any_step_loses_nothing_and_is_finished_by_a_rerun():
    def change(store):
        lc.write_hive(store, [10], [20], [5], source="new", if_exists="append", times="2021")

    start = {}
    options = {"orders": (1, 2, 3), "schedule": "yearly", "times": ["2020", "2021"]}
    lc.write_hive(start, [100, 10], [20, 20], [1, 2], **options)
    change(unbroken := Fuse(older(start)))
    for step in range(0, len(unbroken.log), 3):
        with pytest.raises(OSError, match="fuse"):
            change(broken := Fuse(start, step))
        resumed = dict(broken)
        assert lc.open_hive(resumed, window="all").variables("count")["count"].sum() in (2, 3)
        change(resumed)
        assert list(lc.open_hive(resumed, window="all").sources.points) == [2, 1]
        assert len(resumed) == len(unbroken)
        for key, part in (("morton_hive.json", "leafcube"), ("coverage.moc", "leafcube")):
            assert json.loads(resumed[key])[part] == json.loads(unbroken[key])[part]


def test_a_format_1_field_keeps_the_large_delta_that_it_never_recorded():
    write(store := {}, (np.full(9000, 10), np.full(9000, 20), np.arange(9000) / 9), delta=1e5)
    manifest = json.loads(older(store, 1)["morton_hive.json"])
    del manifest["leafcube"]["deltas"]
    store["morton_hive.json"] = json.dumps(manifest).encode()
    write(store, ([10], [20], [1]), if_exists="append")
    ((_, rows),) = lc.read_ragged(lc.open_hive(store).leaves()[0].store, "h_tdigest")
    assert len(rows) == 9001


def table(name, points, **facts):
    return Source(name, [Points(*points)], location=name, content=name, **facts)


@pytest.mark.parametrize("number", [1, 2])
def test_the_same_call_again_leaves_an_older_hive_as_it_is(tmp_path, number):
    write(tmp_path, np.hstack([A, B]))
    before = files(older(tmp_path, number))
    assert write(tmp_path, np.hstack([B, A])).unchanged
    assert write_sources(tmp_path, [table("a", A), table("b", B)], WriteOptions()).unchanged
    assert files(tmp_path) == before


def test_a_file_that_may_be_among_the_older_points_is_refused(tmp_path):
    write(tmp_path, np.hstack([A, B]))
    before, area = files(older(tmp_path, 1)), band(19.8, 20.4)
    for source, if_exists in [
        (table("a", A), "append"),
        (table("a", A[:, area(*A[:2])], area=area), "append"),
        (table("a", A + np.array([[0], [0], [1]])), "replace"),
    ]:
        with pytest.raises(ValueError, match=r"those of a may be among them.*'\(unnamed\)'"):
            write_sources(tmp_path, [source], WriteOptions(if_exists=if_exists))
    assert files(tmp_path) == before
    write_sources(tmp_path, [table("c", C)], APPEND)
    assert sum(counts(tmp_path).values()) == 120
    lc.remove(tmp_path, "(unnamed)")
    write(alone := tmp_path.with_name("alone"), C)
    assert hashes(tmp_path) == hashes(alone)


def test_older_points_are_told_from_a_granule_by_their_times():
    def sources(*arguments):
        return [source for source, _ in granule(*arguments)]

    beams = [source.batches[0] for source in sources(0, "006")]
    write(store := {}, [((p.lon, p.lat, p.z, None, p.times) for p in beams)], dataset="ATL03")
    before = dict(older(store))
    assert write_sources(store, sources(0, "006"), APPEND).unchanged
    for again in (sources(0, "007"), sources(0, "006", band(19, 20))):
        with pytest.raises(ValueError, match="may be among them"):
            write_sources(store, again, APPEND)
    assert store == before
    write_sources(store, sources(1, "007"), APPEND)
    assert list(lc.open_hive(store).sources.name) == ["(unnamed)", "ATL03_1_007.h5"]
