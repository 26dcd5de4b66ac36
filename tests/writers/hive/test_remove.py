"""Taking sources out, and putting others in their place."""

import json
import zipfile

import numpy as np
import pytest

import leafcube as lc
from leafcube.readers.points import Points
from leafcube.writers.hive import Source, WriteOptions, write_sources
from tests.support import needs
from tests.writers.hive.support import write
from tests.writers.support import SMALL, Fuse, cloud, committed, files, run

pytestmark = pytest.mark.kernels

GOOD, BAD = cloud(1, 200, spread=0.6), cloud(2, 200, centre=(11.5, 20), spread=1.2)


def contents(objects):
    """The hash of every array of every stamped leaf, column and overview, and what is listed."""
    objects = objects if isinstance(objects, dict) else files(objects)
    documents = {k: json.loads(v) for k, v in objects.items() if k.endswith(".zarr/zarr.json")}
    stamps = {key: d["attributes"].get("morton_hive_commit") for key, d in documents.items()}
    coverage = json.loads(objects["coverage.moc"])
    found = {k: (s["content_hashes"], s.get("time_range")) for k, s in stamps.items() if s}
    return found | {"listed": (coverage["ranges"], coverage.get("leafcube"))}


def when(points, start):
    return np.datetime64(start) + np.arange(len(points[0])).astype("m8[D]")


@pytest.mark.parametrize(("schedule", "kind"), [(None, "flux"), ("yearly", "counts")])
def test_a_removed_source_leaves_the_hive_that_never_had_it(tmp_path, schedule, kind):
    def add(root, name, points, start, **options):
        # Weights so unequal that a digest merges some, though it has room for all.
        weights = 1e6 ** np.sin(points[2]) if kind == "flux" else None
        options |= {"times": when(points, start), "schedule": schedule, "if_exists": "append"}
        write(root, (*points, weights), source=name, **options)

    never, once = tmp_path / "never", tmp_path / "once"
    add(once, "bad", BAD, "2019-10-01")
    for root in (never, once):
        add(root, "good", GOOD, "2020-02-01")
        add(root, "good", GOOD, "2020-02-01", field="other")
    add(once, "bad", BAD, "2019-10-01", field="other")
    for root in (never, once):
        lc.build_overviews(root)
    removed = lc.remove(once, "bad")
    assert (removed.sources, removed.points) == (("bad",), 400)
    assert contents(once) == contents(never)
    ours, theirs = (lc.open_hive(root, window=schedule and "all") for root in (once, never))
    assert ours.sources.equals(theirs.sources)
    assert ours.windows == theirs.windows
    assert run("validate", once, "--deep").exit_code == 0


def test_a_source_is_removed_from_one_field_alone(tmp_path):
    for field in ("a", "b"):
        write(tmp_path, GOOD, source="x", field=field)
    result = run("remove", tmp_path, "x", "--field", "a")
    assert "removed 200 points of 1 source" in result.output
    table = lc.open_hive(tmp_path).sources
    assert table[["name", "field", "points"]].to_numpy().tolist() == [["x", "b", 200]]
    assert lc.open_hive(tmp_path).variables("count")["count"].sum() == 200
    assert "sources" in run("info", tmp_path).output.lower()
    assert needs.peer("moczarr").open_hive(str(tmp_path))["count"].sum() == 200


def test_merged_centroids_forbid_a_removal_and_nothing_changes():
    crowd = [np.append(values, np.full(50, values[0])) for values in GOOD[:2]]
    store = {}
    write(store, (*crowd, np.arange(250)), source="a", delta=8)
    write(store, BAD, source="b", if_exists="append")
    write(store, ([GOOD[0][0], 50], [GOOD[1][0], 0], [1, 2]), source="c", if_exists="append")
    before = dict(store)
    for name in "ac":
        with pytest.raises(ValueError, match=f"points of {name} were merged .* larger delta="):
            lc.remove(store, name)
        with pytest.raises(ValueError, match="were merged"):
            write(store, cloud(5), source=name, if_exists="replace")
    assert store == before
    lc.remove(store, ["a", "c"])
    write(alone := {}, BAD, delta=8)
    assert contents(store) == contents(alone)


def shots(seed, name):
    """Waveforms of 30 samples, some with nothing above the noise, in cells that others share."""
    rng, times = np.random.default_rng(seed), when([range(12)], f"202{seed}")
    lon, lat = (np.repeat(values, 30) for values in cloud(0, 12, spread=0.5)[:2])
    weights = 1e5 ** rng.uniform(-1, 1, 360) * np.repeat(rng.random(12) > 0.2, 30)
    counts = np.where(np.arange(360) % 30, 0, 700)
    points = Points(lon, lat, rng.normal(9, 5, 360), weights, times.repeat(30), counts)
    spans = [(times[0], times[-1])]
    return Source(name, [points], product="GEDI01_B", version="002", beam="BEAM0000", spans=spans)


@pytest.mark.filterwarnings("ignore:dropped")
def test_waveforms_that_share_cells_count_once_and_come_out_exactly():
    options = WriteOptions(orders=SMALL, weight_kind="flux", precise=True, if_exists="append")
    write_sources(alone := {}, [shots(1, "a")], options)
    write_sources(both := {}, [shots(1, "a"), shots(2, "b"), shots(1, "copy")], options)
    assert lc.open_hive(both).variables("count")["count"].sum() == 2 * 12 * 700
    assert list(lc.open_hive(both).sources.name) == ["a", "b"]
    lc.remove(both, "b")
    assert contents(both) == contents(alone)


def file(path, points, content):
    name = path.name
    return Source(name, [Points(*points)], location=str(path.resolve()), content=content)


def test_files_of_one_name_are_told_apart_by_their_folders(tmp_path):
    store, first, second = {}, tmp_path / "2020/tile.laz", tmp_path / "2021/tile.laz"
    replace = WriteOptions(orders=SMALL, if_exists="replace")
    write_sources(store, [file(first, GOOD, "1")], replace)
    with pytest.raises(ValueError, match="from another folder"):
        write_sources(store, [file(second, BAD, "2")], replace)
    write_sources(store, [file(second, BAD, "2")], WriteOptions(if_exists="append"))
    write_sources(store, [file(second, cloud(3, 7), "3")], replace)
    table = lc.open_hive(store).sources
    assert (sorted(table.points), table.name.nunique()) == ([7, 200], 2)
    assert str(tmp_path).encode() not in b"".join(store.values())
    with pytest.raises(ValueError, match=r"several 'tile\.laz'"):
        lc.remove(store, "tile.laz")
    assert lc.remove(store, second).points == 7
    assert list(lc.open_hive(store).sources.name) == ["tile.laz"]


def test_a_file_read_with_other_filters_adds_only_other_points():
    def add(rows, if_exists="append"):
        points = [Points(*np.array(GOOD)[:, rows])]
        source = Source("a.las", points, location="a.las", content="1", filters=str(rows))
        write_sources(store, [source], WriteOptions(orders=SMALL, if_exists=if_exists))
        return lc.open_hive(store).sources.points.tolist()

    store = {}
    assert (add(slice(50)), add(slice(50, 90))) == ([50], [90])
    with pytest.raises(ValueError, match="with other options, and some would count twice"):
        add(slice(None))
    assert add(slice(None), "replace") == [200]


def test_a_file_that_has_grown_is_replaced_and_not_appended(tmp_path):
    def add(heights, if_exists):
        path.write_text("lon,lat,z\n" + "".join(f"10,20,{z}\n" for z in heights))
        lc.ingest(path, store, orders=SMALL, if_exists=if_exists)
        return lc.open_hive(store).sources.points.tolist()

    store, path = {}, tmp_path / "log.csv"
    assert add(range(10), "append") == [10]
    with pytest.raises(ValueError, match="as it was before"):
        add(range(15), "append")
    assert add(range(15), "replace") == [15]
    assert add(range(13, 30), "append") == [32]


def test_an_archive_is_removed_by_its_path(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("trees.csv", "lon,lat,z\n10,20,3\n")
    lc.ingest(tmp_path / "a.zip", store := {}, orders=SMALL)
    assert lc.remove(store, tmp_path / "a.zip").sources == ("trees.csv",)


def test_what_is_not_there_is_not_removed(tmp_path):
    with pytest.raises(FileNotFoundError, match="no hive"):
        lc.remove(tmp_path, "a")
    write(tmp_path, GOOD, source="a")
    before = files(tmp_path)
    for names, options, message in [
        (["a", "b"], {}, "has no source 'b'; it has a"),
        ([], {}, "at least one"),
        ("a", {"field": "other"}, "has no field 'other'"),
    ]:
        with pytest.raises(ValueError, match=message):
            lc.remove(tmp_path, names, **options)
    assert files(tmp_path) == before
    lc.remove(tmp_path, "a")
    assert not committed(tmp_path)
    assert write(tmp_path, BAD).points == 200


@pytest.mark.parametrize(
    "change",
    [
        lambda store: lc.remove(store, "bad"),
        lambda store: lc.write_hive(store, [10], [20], [5], source="bad", if_exists="replace"),
        lambda store: lc.write_hive(store, [10], [20], [5], field="new"),
    ],
    ids=["remove", "replace", "new field"],
)
def test_a_change_cut_off_at_any_step_is_finished_by_a_rerun_pyramid_and_all(change):
    start = {}
    lc.write_hive(start, [10, 10], [20, -40], [1, 2], source="good", orders=(1, 2, 3))
    lc.write_hive(start, [10, 100], [20, 20], [3, 4], source="bad", if_exists="append")
    lc.build_overviews(start)
    change(unbroken := Fuse(start))
    old, new = contents(start), contents(unbroken)
    # The objects of one array are all alike to a kill.
    for step in [n for n, key in enumerate(unbroken.log) if "/c/" not in key][::5]:
        with pytest.raises(OSError, match="fuse"):
            change(broken := Fuse(start, step))
        for leaf in lc.open_hive(resumed := dict(broken)).leaves():
            key = f"{leaf.path}/zarr.json"
            assert contents(resumed)[key] in (old[key], new.get(key))
        change(resumed)
        assert contents(resumed) == new
