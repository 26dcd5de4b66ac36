"""A pyramid never changes which points count, and a lost leaf never gives a short total."""

import json
import shutil
import tracemalloc
import warnings

import numpy as np
import pytest
import xarray as xr
from click.testing import CliRunner

import leafcube as lc
from benchmarks.races import make_older
from leafcube.cli import main
from leafcube.formats.hive import derived
from leafcube.readers.hive import directory
from tests.support.disk import SystemCalls

FIELD, ORDERS = "h_tdigest", (3, 5, 7)
PLACES = np.array([(-76.5, 38.9), (-70.0, 42.0)])


def write(root, count, places=(0, 1), when=None, **options):
    """Add ``count`` points at each place."""
    lon, lat = np.repeat(PLACES[list(places)], count, axis=0).T
    z = np.random.default_rng(count).uniform(10.1, 10.4, lon.size)
    times = None if when is None else np.resize(np.array(when, "M8[s]"), lon.size)
    lc.write_hive(root, lon, lat, z, times=times, orders=ORDERS, if_exists="append", **options)


def totals(root, window=None, missing="raise", **narrowing):
    """Return the weights that the leaves, a column and two overviews give."""
    hive = lc.open_hive(root, window=window, missing=missing)
    tables = (hive.select(order=k, **narrowing).cell_metrics(FIELD, "weight") for k in (7, 5, 4, 2))
    return {table["weight"].sum() for table in tables}


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)))


def edit(path, change):
    document = json.loads(path.read_text())
    change(document)
    path.write_text(json.dumps(document))


@pytest.mark.parametrize("has_leaves_key", [True, False], ids=["0.2", "0.1"])
@pytest.mark.parametrize("yearly", [False, True])
def test_a_shard_put_back_from_a_backup(tmp_path, monkeypatch, yearly, has_leaves_key):
    if not has_leaves_key:
        monkeypatch.setattr(derived, "of_leaves", lambda sources: None)
    options = {"when": ["2019", "2020"], "schedule": "yearly"} if yearly else {}
    root, window = tmp_path / "hive", "all" if yearly else None
    write(root, 10, **options)
    lc.build_overviews(root)
    folder = (root / lc.open_hive(root, window=window).leaves()[0].path).parent
    backup = shutil.copytree(folder, tmp_path / "backup")
    write(root, 4, **options)
    assert run("validate", root).exit_code == 0

    bare = shutil.copytree(root, tmp_path / "bare")  # in which only overviews can answer
    for chunks in [*bare.glob("**/run-*/*/*/c"), *bare.glob("**/*.pyramid.zarr/*/*/c")]:
        shutil.rmtree(chunks)
    coarse = lc.open_hive(bare, window=window).select(order=2)
    assert coarse.cell_metrics(FIELD, "weight")["weight"].sum() == 28

    shutil.rmtree(folder)
    shutil.copytree(backup, folder)
    assert totals(root, window) == {24}
    assert "is stale" in (report := run("validate", root)).output
    assert report.exit_code == 1
    assert lc.build_overviews(root).columns == 0
    assert run("validate", root).exit_code == 0


@pytest.mark.parametrize("schedule", [None, "yearly"])
def test_a_period_counts_the_same_points_at_every_order(tmp_path, schedule):
    write(tmp_path, 1000, when=["2020-03-01", "2020-09-01"], schedule=schedule)
    lc.build_overviews(tmp_path, delta=8)
    for straddling in ("overlaps", "contained"):
        spring = {"when": ("2020-01-01", "2020-06-01"), "straddling": straddling}
        assert totals(tmp_path, schedule and "all", **spring) == {1000}


@pytest.mark.filterwarnings("ignore:.*has none for")
def test_points_without_a_time_lie_in_no_period(tmp_path):
    write(tmp_path, 10, when=["2020-03-01"])
    write(tmp_path, 3)
    lc.build_overviews(tmp_path)
    assert totals(tmp_path) == {26}
    for when in (("2020", "2021"), (None, "2030"), (None, None)):
        assert totals(tmp_path, when=when) == {20}
    table = lc.open_hive(tmp_path).select(when=("2020", "2021")).cell_metrics(FIELD, "weight")
    assert table["doubtful_weight"].sum() == 0


@pytest.mark.parametrize("kind", ["with a pyramid", "format 2", "converted"])
def test_a_yearly_hive_that_has_lost_one_year(tmp_path, kind):
    write(tmp_path, 10, when=["2019", "2020"], schedule="yearly")
    if kind == "converted":
        make_older(tmp_path)
    write(tmp_path, 1, [1], when=["2021"], schedule="yearly")
    if kind == "format 2":
        make_older(tmp_path)
    if kind == "with a pyramid":
        lc.build_overviews(tmp_path)
    lost = lc.open_hive(tmp_path, window=2020).leaves()[0].path
    shutil.rmtree(tmp_path / lost)
    for window, rest in (("all", 16), ("2020", 5), ("2019,2020", 15)):
        with pytest.raises(lc.FormatError, match=f"{lost} is missing"):
            totals(tmp_path, window)
        with pytest.warns(lc.LeafcubeWarning, match=lost):
            assert totals(tmp_path, window, "skip") == {rest}
    with warnings.catch_warnings(action="error"):
        assert (totals(tmp_path, 2019), totals(tmp_path, 2021)) == ({10}, {1})
        assert totals(tmp_path, "all", when=("2019", "2020")) == {10}
        lc.open_hive(tmp_path, window=2019).pixel_metrics(FIELD, "weight")
    assert lost in run("validate", tmp_path).output
    assert run("info", tmp_path).exit_code == 0


@pytest.mark.parametrize("schedule", [None, "yearly"])
def test_a_removed_leaf_is_not_lost_and_leaves_nothing_in_the_pyramid(tmp_path, schedule):
    write(tmp_path, 10, [0], when=["2019"], schedule=schedule, source="kept")
    write(tmp_path, 3, [1], when=["2020"], source="removed")
    lc.build_overviews(tmp_path)
    earlier = lc.open_hive(tmp_path, window=(window := schedule and "all"))
    folder = (tmp_path / earlier.leaves()[1].path).parent
    lc.remove(tmp_path, ["removed"])
    assert earlier.cell_metrics(FIELD, "weight")["weight"].sum() == 10
    assert totals(tmp_path, window) == {10}
    assert not list(folder.rglob("c"))
    assert run("validate", tmp_path).exit_code == 0


def _incomplete(leaf):
    for path in (leaf / "zarr.json", *leaf.glob("run-*/zarr.json")):
        edit(path, lambda group: group["attributes"]["morton_hive_commit"].update(complete=False))


DAMAGE = {
    "gone": shutil.rmtree,
    "incomplete": _incomplete,
    "unstamped": lambda leaf: edit(leaf / "zarr.json", lambda group: group.update(attributes={})),
    "no version": lambda leaf: shutil.rmtree(next(leaf.glob("run-*"))),
    "no array": lambda leaf: shutil.rmtree(next(leaf.glob(f"run-*/7/{FIELD}"))),
    "no chunks": lambda leaf: next(leaf.glob(f"run-*/*/{FIELD}/c/0")).unlink(),
}


def _exported(root, out, **how):
    lc.export_tensors(root, FIELD, out / "out.npz", hive_options=how)
    with np.load(out / "out.npz") as saved:
        return saved["tensors"].sum()


ROADS = {
    "table": lambda root, _, **how: (
        lc.open_hive(root, **how).cell_metrics(FIELD, "weight")["weight"].sum()
    ),
    "backend": lambda root, _, **how: xr.open_dataset(root, engine="leafcube", **how).weight.sum(),
    "dataset": lambda root, _, **how: sum(
        patch["weight"].sum() for patch in lc.CubeDataset(root, FIELD, 4, **how)
    ),
    "export": _exported,
}


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    write(root := tmp_path_factory.mktemp("sound") / "hive", 10)
    return root


@pytest.mark.parametrize(("damage", "which"), [("gone", 1), *((name, 0) for name in DAMAGE)])
def test_every_road_refuses_a_lost_leaf_or_skips_it(sound, tmp_path, damage, which):
    root = shutil.copytree(sound, tmp_path / "hive")
    lost = lc.open_hive(root).leaves()[which].path
    DAMAGE[damage](root / lost)
    for read in ROADS.values():
        with pytest.raises(lc.FormatError, match=f'{lost}.*missing="skip"'):
            read(root, tmp_path)
        with pytest.warns(lc.LeafcubeWarning, match=lost):
            assert read(root, tmp_path, missing="skip") == 10
    command = "tensors", root, FIELD, "-o", tmp_path / "cli.npz"
    assert "--missing skip" in run(*command).output
    assert run(*command, "--missing", "skip").exit_code == 0
    assert run("info", root).exit_code == 0
    assert lost in (report := run("validate", root)).output
    assert report.exit_code == 1
    assert run("overviews", root).exit_code == 1


def test_a_partial_copy_of_a_pyramid_gives_way_to_the_leaves(sound, tmp_path):
    lc.build_overviews(root := shutil.copytree(sound, tmp_path / "hive"))
    for chunks in list(root.glob(f"**/all*.zarr/*/{FIELD}/c")):
        shutil.rmtree(chunks)
    assert totals(root, missing="skip") == {20}


def test_a_count_is_summed_over_a_year_that_no_sampled_shard_has(tmp_path, monkeypatch):
    write(tmp_path, 10, when=["2019"], schedule="yearly")
    write(tmp_path, 3, [1], when=["2020"], schedule="yearly")
    edit(tmp_path / "coverage.moc", lambda coverage: coverage.pop("leafcube", None))
    monkeypatch.setattr(directory.Directory, "windows", ("2019",))
    assert lc.open_hive(tmp_path, window="all").cell_metrics(None, "count")["count"].sum() == 23


def test_daily_windows_take_little_memory_each():
    """At this rate, 365 windows of 40 shards fit in 768 MiB."""

    def peak(days):
        times = np.datetime64("2020-01-01") + np.arange(days).astype("m8[D]")
        place = np.repeat(PLACES[:1], days, axis=0).T
        lc.write_hive(store := {}, *place, np.ones(days), times=times, schedule="daily")
        (hive := lc.open_hive(store, window="all")).cell_metrics(FIELD, "ground")
        tracemalloc.start()
        try:
            assert hive.cell_metrics(FIELD, ["ground", "weight"])["weight"].sum() == days
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert (peak(24) - peak(4)) / 20 < 768 * 2**20 / (365 * 40)


def test_a_pyramid_is_on_the_disk_before_its_stamps(sound, tmp_path, monkeypatch):
    root = shutil.copytree(sound, tmp_path / "hive")
    calls = SystemCalls(monkeypatch, root)
    lc.build_overviews(root, threads=1)
    assert calls.at_risk(before=calls.last("rename", root / "4/all.zarr/zarr.json")) == []
    assert calls.at_risk() == []
