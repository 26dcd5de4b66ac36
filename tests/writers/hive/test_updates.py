"""Writing to a hive that exists, and writes that stop midway."""

import json
import shutil

import numpy as np
import pytest

import leafcube as lc
from tests.support import needs
from tests.writers.hive.support import write
from tests.writers.support import (
    Fuse,
    arrays_of,
    cloud,
    committed,
    files,
    pointer,
    stored,
)

HERE, ELSEWHERE = cloud(1, 300, spread=1), cloud(2, 300, centre=(-60, -30), spread=1)
AGAIN = cloud(3, 300, spread=1)


def alone(tmp_path, *clouds):
    """What a fresh hive of these points holds."""
    root = tmp_path / "alone"
    shutil.rmtree(root, ignore_errors=True)
    write(root, np.concatenate(clouds, axis=1))
    return stored(root)


@pytest.fixture
def root(tmp_path):
    write(tmp_path / "hive", HERE)
    return tmp_path / "hive"


def total_count(root):
    return sum(arrays_of(leaf)["count"][:].sum() for leaf in committed(root).values())


def test_existing_data_is_not_changed_unasked(root):
    before = files(root)
    with pytest.raises(FileExistsError, match="already has other points.*append"):
        write(root, AGAIN)
    with pytest.raises(FileExistsError):
        write(root, np.concatenate([AGAIN, ELSEWHERE], axis=1))
    assert files(root) == before


def test_a_second_area_leaves_the_first_untouched(root, tmp_path):
    before = files(root)
    write(root, ELSEWHERE)
    after = files(root)
    assert [key for key in before if after[key] != before[key]] == ["coverage.moc"]
    assert stored(root) == alone(tmp_path, HERE, ELSEWHERE)
    assert {leaf.id for leaf in lc.open_hive(root).leaves()} == set(committed(root))


def test_a_hive_without_root_coverage_is_not_given_a_partial_one(root):
    (root / "coverage.moc").unlink()
    write(root, ELSEWHERE)
    assert {leaf.id for leaf in lc.open_hive(root).leaves()} == set(committed(root))


def test_append_equals_writing_all_at_once_and_never_counts_twice(root, tmp_path):
    write(root, AGAIN, if_exists="append")
    assert stored(root) == alone(tmp_path, HERE, AGAIN)
    before = files(root)
    for if_exists in ("append", "error"):
        written = write(root, np.array(HERE)[:, ::-1], if_exists=if_exists)
        assert written.unchanged == len(written.leaves)
    assert (files(root), total_count(root)) == (before, 600)


def test_replace_swaps_one_field_and_keeps_one_version(root, tmp_path):
    write(root, AGAIN, field="noise")
    fewer = [values[::2] for values in HERE]
    write(root, fewer, if_exists="replace")
    assert stored(root) == alone(tmp_path, fewer)
    assert stored(root, "noise") == alone(tmp_path, AGAIN)
    assert total_count(root) == 450
    for leaf in committed(root).values():
        assert {path.name for path in leaf.iterdir()} == {"zarr.json", pointer(leaf)["current"]}


def test_masks_tell_cells_that_only_another_field_has(root):
    write(root, np.concatenate([HERE, cloud(4, 300, spread=0.7)], axis=1), field="noise")
    signal, noise = stored(root), stored(root, "noise")
    blocks = list(lc.open_hive(root).read_tensors("h_tdigest", block_order=5))
    assert sum((block.mask == 2).sum() for block in blocks) == len(signal)
    assert sum((block.mask == 1).sum() for block in blocks) == len(noise.keys() - signal.keys())


def test_fields_over_different_areas_read_in_moczarr(root):
    moczarr = needs.peer("moczarr")
    write(root, ELSEWHERE, field="other")
    dataset = moczarr.open_hive(str(root))
    for field in ("h_tdigest", "other"):
        medians = moczarr.quantile_surface(dataset, field, [0.5])[field].values
        assert np.isfinite(medians).sum() == len(stored(root, field)) > 100
    assert all(moczarr.verify_arrays(str(root), name)["match"] for name in committed(root))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"orders": (5, 7, 10)}, r"has orders \(5, 7, 9\), not \(5, 7, 10\)"),
        ({"orders": (5, 6, 9)}, "has orders"),
        ({"latitude": "geodetic-spherical"}, "has latitude authalic"),
        ({"weights": np.full(300, 0.5)}, "holds counts, and these points carry flux"),
        ({"weight_kind": "flux"}, "holds counts"),
        ({"field": "H_tdigest"}, "only in case"),
    ],
)
def test_what_does_not_match_the_hive_is_refused(root, options, message):
    before = files(root)
    with pytest.raises(ValueError, match=message):
        write(root, ELSEWHERE, if_exists="replace", **options)
    assert files(root) == before


def test_a_flux_field_takes_whole_weights_but_not_bare_points(tmp_path):
    write(tmp_path, HERE, weights=np.full(300, 0.5))
    with pytest.raises(ValueError, match="holds flux, and these points carry counts"):
        write(tmp_path, ELSEWHERE)
    write(tmp_path, ELSEWHERE, weights=np.full(300, 2))
    kinds = {arrays_of(p)["h_tdigest"].attrs["weights"] for p in committed(tmp_path).values()}
    assert kinds == {"flux"}


def test_other_peoples_data_is_never_written_over(root, tmp_path):
    leaf = next(iter(committed(root).values()))
    shutil.copytree(root / "5", tmp_path / "headless" / "5")
    before = files(tmp_path)
    for target, message in [
        (tmp_path, "would hide"),
        (leaf, "Zarr"),
        (tmp_path / "headless", "no"),
    ]:
        with pytest.raises(FileExistsError, match=message):
            write(target, HERE, if_exists="replace")
    assert files(tmp_path) == before

    manifest = json.loads((root / "morton_hive.json").read_text())
    manifest["leafcube"]["format"] = 4
    (root / "morton_hive.json").write_text(json.dumps(manifest))
    with pytest.raises(lc.FormatError, match="later release"):
        write(root, ELSEWHERE)
    del manifest["leafcube"]
    (root / "morton_hive.json").write_text(json.dumps(manifest))
    with pytest.raises(FileExistsError, match="another program"):
        write(root, ELSEWHERE)


@pytest.mark.parametrize("options", [{"if_exists": "append"}, {"field": "noise"}])
def test_a_lost_shard_is_not_taken_for_an_empty_field(root, options):
    for path in root.glob("**/h_tdigest/c/0"):
        path.unlink()
    with pytest.raises(lc.FormatError, match="missing"):
        write(root, HERE if "field" in options else AGAIN, **options)


def contents(objects):
    """For each leaf that readers find, the digests of each field that has any."""
    stamps = sum(
        key.endswith(".zarr/zarr.json") and b"morton_hive_commit" in data
        for key, data in objects.items()
    )
    if not stamps:
        return {}
    fields = json.loads(objects["morton_hive.json"])["leafcube"]["fields"]
    found = {}
    for leaf in lc.open_hive(objects, listing=True).leaves():
        stamp = json.loads(objects[f"{leaf.path}/zarr.json"])["attributes"]["morton_hive_commit"]
        hashes = stamp["content_hashes"]
        if (statistics := objects.get(leaf.path.rpartition("/")[0] + "/stats.json")) is not None:
            assert json.loads(statistics)["content_hashes"] == hashes
        read = {
            field: [(word, rows.tolist()) for word, rows in lc.read_ragged(leaf.store, field)]
            for field in fields
            if f"9/{field}" in hashes["arrays"]
        }
        found[leaf.id] = {field: cells for field, cells in read.items() if cells}
    assert len(found) == stamps
    return found


def few(seed, *longitudes):
    return (
        np.repeat(longitudes, 3),
        np.full(3 * len(longitudes), 20),
        seed + np.arange(3 * len(longitudes)),
    )


@pytest.mark.parametrize(
    ("earlier", "options"),
    [
        (False, {}),
        (True, {"if_exists": "replace"}),
        (True, {"if_exists": "append"}),
        (True, {"field": "noise"}),
    ],
)
def test_a_write_cut_off_at_any_step_loses_nothing_and_is_finished_by_a_rerun(earlier, options):
    start, points = {}, few(100, 20, 30)
    if earlier:
        write(start, few(0, 10, 20))
    unbroken = Fuse(start)
    write(unbroken, points, **options)
    old, new = contents(start), contents(unbroken)
    assert old != new
    for changes in range(len(unbroken.log)):
        broken = Fuse(start, changes)
        with pytest.raises(OSError, match="fuse"):
            write(broken, points, **options)
        found = contents(broken)
        assert all(found.get(leaf) in (old.get(leaf), new[leaf]) for leaf in new)
        resumed = dict(broken)
        write(resumed, points, **options)
        assert contents(resumed) == new
        assert len(resumed) == len(unbroken)
        assert [leaf.id for leaf in lc.open_hive(resumed).leaves()] == list(new)


def test_the_stamp_follows_its_version_and_precedes_the_listing():
    store = Fuse()
    write(store, few(0, 10))
    assert store.log[:2] == ["coverage.moc", "morton_hive.json"]
    leaf = lc.open_hive(store).leaves()[0].path
    statistics = f"{leaf.rpartition('/')[0]}/stats.json"
    assert store.log[-3:] == [f"{leaf}/zarr.json", statistics, "coverage.moc"]


def test_a_leaf_that_another_writer_committed_meanwhile_is_kept():
    class Overtaken(dict):
        rival = few(50, 10)

        def __setitem__(self, key, value):
            super().__setitem__(key, value)
            if key.endswith("h_tdigest/c/0") and self.rival:
                rival, self.rival = self.rival, None
                write(self, rival)

    store, expected = Overtaken(), {}
    write(expected, store.rival)
    with pytest.raises(OSError, match="another writer"):
        write(store, few(0, 10))
    assert contents(store) == contents(expected)


def test_storage_with_latency_gets_the_same_hive(root, tmp_path):
    import fsspec

    mapper = fsspec.get_mapper(f"memory:/{tmp_path}")
    for target in (mapper, root):
        write(target, AGAIN, if_exists="replace")
        write(target, ELSEWHERE, field="noise")
    write(root, AGAIN, if_exists="replace")
    assert contents(dict(mapper)) == contents(files(root))
