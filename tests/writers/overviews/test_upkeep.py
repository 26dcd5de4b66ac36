"""A pyramid beside writers: whatever is stamped is what a fresh build of the leaves would give."""

import json
import multiprocessing
import shutil

import numpy as np
import pytest
from click.testing import CliRunner

import leafcube as lc
from leafcube.cli import main
from leafcube.store import Store
from tests.support import needs
from tests.writers.overviews.conftest import derived, hashes, strip

pytestmark = pytest.mark.kernels
PLACES = [(-76.5, 38.9), (-70.0, 42.0), (30.0, -20.0)]


def write(root, place, seed, **options):
    rng = np.random.default_rng(seed)
    lon, lat = rng.normal(PLACES[place], 0.05, (200, 2)).T
    options = {"if_exists": "append", "orders": (3, 5, 7)} | options
    lc.write_hive(root, lon, lat, rng.gamma(4, 4, 200), **options)


def rebuilt(root):
    copy = root.with_name("copy")
    shutil.rmtree(copy, ignore_errors=True)
    strip(shutil.copytree(root, copy))
    lc.build_overviews(copy)
    return hashes(copy)


def total(root):
    return int(lc.open_array(f"{root}/4/all.zarr/2/count")[...].sum())


@pytest.fixture
def root(tmp_path):
    write(root := tmp_path / "hive", 0, 0)
    write(root, 1, 1)
    lc.build_overviews(root)
    return root


@pytest.mark.parametrize(
    ("place", "options"),
    [(0, {}), (2, {}), (0, {"if_exists": "replace"}), (1, {"field": "other"})],
    ids=["append", "new leaf", "replace", "new field"],
)
def test_a_later_write_keeps_it_fresh(root, place, options):
    before = hashes(root)
    write(root, place, 2, **options)
    assert before != hashes(root) == rebuilt(root)
    assert (
        options.get("field", "h_tdigest") in derived(root)["4/all.zarr"]["zagg_overview"]["fields"]
    )
    assert str(lc.build_overviews(root)).startswith("Up to date")


def test_a_new_field_reaches_every_base_cell(root):
    write(root, 2, 2)
    write(root, 0, 3, field="other", times=np.full(200, np.datetime64("2020-01-01")))
    assert hashes(root) == rebuilt(root)


def test_windows_that_come_later(tmp_path):
    def write_year(place, year):
        times = np.datetime64(f"{year}-03-01") + np.arange(200).astype("m8[D]")
        write(root, place, year, times=times, schedule="yearly")

    root = tmp_path / "hive"
    write_year(0, 2019)
    lc.build_overviews(root)
    write_year(0, 2020)
    write_year(1, 2021)
    assert hashes(root) == rebuilt(root)
    assert total(root) == 600
    for leaf in root.glob("**/run-*/7/h_tdigest/c"):  # only the pyramid can answer now
        shutil.rmtree(leaf)
    for window, count in {"all": 600, "2020": 200}.items():
        coarse = lc.open_hive(root, window=window).select(order=2)
        assert coarse.cell_metrics("h_tdigest", "weight")["weight"].sum() == count


def test_a_narrow_declared_count_is_kept_but_never_wraps(root):
    def declare(dtype):
        manifest = json.loads((root / "morton_hive.json").read_text())
        manifest["pyramid"]["overview"]["fields"]["count"]["dtype"] = dtype
        (root / "morton_hive.json").write_text(json.dumps(manifest))
        lc.build_overviews(root, force=True)

    declare("int32")
    assert total(root) == 400
    with pytest.raises(lc.FormatError, match="too large for int8"):
        declare("int8")


class Killed(BaseException):
    pass


def on_write(monkeypatch, act):
    """Call ``act(number, name)`` before each object is stored."""
    store, names = Store.write, []

    def write(self, key, *args, **options):
        names.append(f"{self.name}/{key}")
        act(len(names), names[-1])
        store(self, key, *args, **options)

    def write_all(self, objects):
        for key, data in objects.items():
            write(self, key, data)

    monkeypatch.setattr(Store, "write", write)
    monkeypatch.setattr(Store, "write_all", write_all)
    return names


@pytest.mark.exhaustive
@pytest.mark.filterwarnings("ignore:.*already has these points")
def test_a_killed_write_leaves_nothing_stale(root, monkeypatch):
    start = shutil.copytree(root, root.with_name("start"))
    old = hashes(root)
    with monkeypatch.context() as patch:
        names = on_write(patch, lambda *_: None)
        write(root, 0, 2, threads=1)
    new, (leaf, *_) = (
        hashes(root),
        (n for n in names if n.endswith(".zarr/zarr.json") and "all." not in n),
    )
    for last in [at for at, name in enumerate(names, 1) if name.endswith(".zarr/zarr.json")]:

        def kill(number, _, last=last):
            if number >= last:
                raise Killed

        shutil.rmtree(root)
        shutil.copytree(start, root)
        with monkeypatch.context() as patch:
            on_write(patch, kill)
            with pytest.raises(Killed):
                write(root, 0, 2, threads=1)
        true = new if leaf in names[: last - 1] else old
        assert all(true[key] == found for key, found in hashes(root).items())
        write(root, 0, 2)
        assert hashes(root) == new


@pytest.mark.parametrize("moment", ["all.pyramid.zarr/5/other/zarr.json", "all.zarr/2/other/c/0"])
def test_a_stopped_write_of_a_new_field_is_mended_by_a_rerun(root, monkeypatch, moment):
    def kill(_, name):
        if name.endswith(moment):
            raise Killed

    with monkeypatch.context() as patch:
        on_write(patch, kill)
        with pytest.raises(Killed):
            write(root, 0, 3, field="other", threads=1)
    write(root, 0, 3, field="other")
    assert hashes(root) == rebuilt(root)


@pytest.mark.parametrize("moment", ["all.pyramid.zarr/5/count/c/0", "4/all.zarr/2/count/c/0"])
def test_a_leaf_that_changes_under_a_builder(root, monkeypatch, moment):
    """The other writer knows nothing of pyramids, so only the builder's own checks can tell."""
    later = shutil.copytree(root, root.with_name("later"))
    write(later, 0, 2)
    write(later, 1, 3)
    done = []

    def change(_, name):
        if name.endswith(moment) and not done:
            done.append(name)
            skipped = ("all.zarr", "all.pyramid.zarr") if "pyramid" in moment else ()
            ignore = shutil.ignore_patterns(*skipped)
            shutil.copytree(later, root, ignore=ignore, dirs_exist_ok=True)

    strip(root)
    on_write(monkeypatch, change)
    lc.build_overviews(root, threads=1)
    assert done
    assert hashes(root) == hashes(later)


def keep_writing(root, worker, turns, options):
    for turn in range(turns):
        if worker:
            write(root, (worker + turn) % 2, 10 * worker + turn, **options)
        else:
            lc.build_overviews(root, force=True, **options)


def all_at_once(root, count, turns, **options):
    context = multiprocessing.get_context("spawn")
    jobs = [(root, worker, turns, options) for worker in range(count)]
    workers = [context.Process(target=keep_writing, args=job) for job in jobs]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert not any(worker.exitcode for worker in workers[1:])


@pytest.mark.exhaustive
def test_writers_and_a_builder_at_once(root):
    all_at_once(root, 4, 2)
    assert total(root) == 8 * 200
    assert hashes(root) == rebuilt(root)


@pytest.mark.exhaustive
def test_all_at_once_without_locks(root, bucket, tmp_path):
    all_at_once(bucket.upload(root).url, 3, 1, storage_options=bucket.options)
    bucket.files.invalidate_cache()
    bucket.files.get(bucket.path, str(copy := tmp_path / "fetched"), recursive=True)
    assert total(copy) == 4 * 200
    assert hashes(copy) == rebuilt(copy)
    assert CliRunner().invoke(main, ["validate", "--deep", str(copy)]).exit_code == 0


def test_a_pyramid_that_zagg_built_is_kept_fresh(root):
    backfill, sweep = needs.peer("zagg.column_backfill"), needs.peer("zagg.sweep_stages")
    ours, leaves = hashes(root), lc.open_hive(root).leaves()
    strip(root)
    manifest = json.loads((root / "morton_hive.json").read_text())
    backfill.backfill_columns(str(root), manifest, {leaf.id: {None} for leaf in leaves})
    sweep.run_stage_sweep(str(root), [(leaf.word, None) for leaf in leaves], scope=["4"])
    assert hashes(root) == ours
    write(root, 0, 2)
    assert ours != hashes(root) == rebuilt(root)


def test_a_first_revision_pyramid_is_withdrawn(root):
    manifest = json.loads((root / "morton_hive.json").read_text())
    overview = manifest["pyramid"]["overview"] | {"spacing": 2, "orders": [2, 0]}
    block = {"spec": "zagg-pyramid/1", "overview": overview}
    (root / "morton_hive.json").write_text(json.dumps(manifest | {"pyramid": block}))
    with pytest.warns(UserWarning, match="withdrawn"):
        write(root, 0, 2)
    assert "4/all.zarr" not in derived(root)
    lc.build_overviews(root)
    assert total(root) == 3 * 200
