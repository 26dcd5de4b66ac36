"""``leafcube tensors``: the files it makes, and what it does when things go wrong."""

import json
import shutil

import numpy as np
import pytest
import xarray as xr
import zarr

import leafcube as lc
from tests.support import needs
from tests.support.leaves import drop_checksums, write_leaf
from tests.support.webserver import WebServer
from tests.writers.support import SMALL, Fuse, cloud, committed, files, run

FIELD = "h_tdigest"
both_kinds = pytest.mark.parametrize("name", ["out.npz", "out.zarr"])


@pytest.fixture(scope="module")
def pristine(tmp_path_factory):
    root = tmp_path_factory.mktemp("hive")
    lc.write_hive(root, *cloud(), orders=SMALL)
    return root


@pytest.fixture
def hive(pristine, tmp_path):
    return shutil.copytree(pristine, tmp_path / "hive")


def load(path):
    if path.suffix == ".npz":
        with np.load(path) as saved:
            return dict(saved)
    return {name: array[:] for name, array in zarr.open_group(path, mode="r").arrays()}


def record(path):
    return json.loads((path / "zarr.json").read_text())["attributes"]["leafcube_export"]


def assert_holds(path, blocks):
    saved, blocks = load(path), list(blocks)
    assert len(saved["tensors"]) == len(blocks) > 0
    assert saved["tensors"].dtype == blocks[0].tensor.dtype
    for i, block in enumerate(blocks):
        bins = block.tensor.shape[2]
        assert saved["n_bins"][i] == bins
        assert np.array_equal(saved["tensors"][i, ..., :bins], block.tensor)
        assert not saved["tensors"][i, ..., bins:].any()
        assert np.array_equal(saved["masks"][i], block.mask)
        assert tuple(saved["windows"][i]) == block.window
        assert saved["morton"][i] == np.uint64(block.morton_index)
        assert saved["ids"][i] == lc.morton.to_decimal(block.morton_index)
        assert saved["clipped_weight"][i] == block.clipped_weight
        assert saved["exact_occupancy"][i] == block.exact_occupancy


def tensors(*arguments):
    result = run("tensors", *arguments)
    assert result.exit_code == 0, result.output
    return result


@both_kinds
@pytest.mark.parametrize("leaf", ["", "-6/4/4/1/4/1/2/1/2/1/-6441412121.zarr"])
def test_the_real_gedi_hive_gives_moczarrs_arrays(tmp_path, name, leaf):
    tensors(needs.data("hive", "real", "gedi_cerrado") / leaf, "rx_flux", "-o", tmp_path / name)
    saved = load(tmp_path / name)
    for key, values in load(needs.data("hive", "real", "gedi_cerrado.expected.npz")).items():
        assert saved[key].dtype == values.dtype
        assert np.array_equal(saved[key], values)


@both_kinds
@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("", {}),
        ("--fit collapse_bins --n-bins 300", {"fit": "collapse_bins", "n_bins": 300}),
        (
            "--n-bins 8 --resolution 2 --bottom 0.3 --top 0.6 --fit degrade_resolution",
            {"n_bins": 8, "resolution": 2, "bottom": 0.3, "top": 0.6, "fit": "degrade_resolution"},
        ),
        (
            "--z-window -20 1 --dtype uint16 --binning histogram --block-order 5",
            {"z_window": (-20, 1), "dtype": "uint16", "binning": "histogram", "block_order": 5},
        ),
        ("--block-order 8 --bbox 9 19 10 21", {"block_order": 8, "bbox": (9, 19, 10, 21)}),
    ],
)
def test_an_export_holds_the_blocks_of_read_tensors(pristine, tmp_path, name, flags, options):
    result = tensors(pristine, FIELD, "-o", tmp_path / name, *flags.split())
    assert_holds(tmp_path / name, lc.open_hive(pristine).read_tensors(FIELD, **options))
    assert "100%" in result.stderr


@pytest.mark.parametrize("depth", ["", "2", "231"])
def test_subtree_reads_the_same_from_a_leaf_and_from_its_hive(pristine, tmp_path, depth):
    leaf = lc.open_hive(pristine).leaves(bbox=(10, 20, 10.2, 20.2))[0]
    for store in (pristine, pristine / leaf.path):
        tensors(
            store, FIELD, "-o", tmp_path / "out.npz", "--subtree", leaf.id + depth, "--compress"
        )
        blocks = lc.read_tensors(leaf.store, FIELD, subtree=leaf.id + depth, binning=None)
        assert_holds(tmp_path / "out.npz", blocks)


def test_shards_span_leaves_and_xarray_opens_them(pristine, tmp_path):
    options = {"n_bins": 2**17, "resolution": 2**-10}
    area = {"bbox": (9.3, 19.3, 10.7, 20.7)}
    exported = lc.export_tensors(pristine, FIELD, tmp_path / "out.zarr", area=area, **options)
    array = zarr.open_array(tmp_path / "out.zarr" / "tensors")
    assert (array.shards[0], array.chunks[0]) == (16, 1)
    assert exported.leaves > 1
    assert exported.blocks > 16
    with xr.open_zarr(tmp_path / "out.zarr", chunks=None) as dataset:
        assert dataset.tensors.dims == ("block", "row", "col", "bin")
        for i, block in enumerate(lc.open_hive(pristine).read_tensors(FIELD, **area, **options)):
            assert np.array_equal(dataset.tensors[i], block.tensor)
            assert dataset.morton.values[i] == np.uint64(block.morton_index)
    assert run("validate", tmp_path / "out.zarr").exit_code == 0


@both_kinds
def test_an_empty_area_gives_empty_arrays_and_a_warning(pristine, tmp_path, name):
    result = tensors(pristine, FIELD, "-o", tmp_path / name, "--bbox", "100,0,101,1")
    assert "the extent of" in result.stderr
    assert {len(values) for values in load(tmp_path / name).values()} == {0}


def test_a_web_server_gives_the_same_and_its_credentials_stay_out(pristine, tmp_path):
    with WebServer(pristine) as server:
        url = server.url.replace("://", "://user:hunter2@") + "?token=opensesame"
        result = tensors(url, FIELD, "-o", tmp_path / "out.zarr")
    assert_holds(tmp_path / "out.zarr", lc.open_hive(pristine).read_tensors(FIELD))
    written = b"".join(files(tmp_path).values()) + result.output.encode()
    assert b"hunter2" not in written
    assert b"opensesame" not in written


def damage(hive, pattern):
    name, leaf = list(committed(hive).items())[3]
    (path,) = leaf.glob(pattern)
    data = bytearray(path.read_bytes())
    data[len(data) // 2 :] = bytes(8) + data[len(data) // 2 + 8 :]
    path.write_bytes(data)
    return name


@both_kinds
@pytest.mark.parametrize("pattern", ["run-*/9/h_tdigest/c/0", "zarr.json"])
def test_a_bad_leaf_stops_the_run_or_is_skipped_and_listed(pristine, hive, tmp_path, name, pattern):
    bad, output = damage(hive, pattern), tmp_path / name
    result = run("tensors", hive, FIELD, "-o", output)
    assert result.exit_code == 1
    assert [bad in line for line in result.stderr.splitlines()] == [True]
    assert not output.exists() if name == "out.npz" else record(output)["complete"] is False

    assert f"Skipped {bad}" in tensors(hive, FIELD, "-o", output, "--skip-bad-leaves").stderr
    listed = load(output)["skipped"] if name == "out.npz" else record(output)["skipped"]
    assert list(listed) == [bad]
    others = list(committed(hive).keys() - {bad})
    assert_holds(output, lc.open_hive(pristine).read_tensors(FIELD, ids=others))


@both_kinds
def test_a_failed_run_leaves_the_old_output_whole(hive, tmp_path, name):
    output = tmp_path / "outputs" / name
    tensors(hive, FIELD, "-o", output)
    before = files(output.parent)
    damage(hive, "run-*/9/h_tdigest/c/0")
    assert run("tensors", hive, FIELD, "-o", output, "--n-bins", 200, "--overwrite").exit_code == 1
    assert {k: v for k, v in files(output.parent).items() if "/_parts/" not in k} == before


def test_failing_to_write_is_never_blamed_on_a_leaf(pristine):
    with pytest.raises(OSError, match="fuse"):
        lc.export_tensors(pristine, FIELD, Fuse(changes=3), skip_bad_leaves=True)


def test_an_export_cut_off_at_any_step_resumes_to_the_same_bytes(pristine):
    area = {"ids": list(committed(pristine))[:2]}
    unbroken = Fuse()
    lc.export_tensors(pristine, FIELD, unbroken, area=area)
    for changes in range(len(unbroken.log)):
        broken = Fuse(changes=changes)
        with pytest.raises(OSError, match="fuse"):
            lc.export_tensors(pristine, FIELD, broken, area=area)
        if broken and json.loads(broken["zarr.json"])["attributes"]["leafcube_export"]["complete"]:
            assert broken.items() >= unbroken.items()
        resumed = Fuse(broken)
        lc.export_tensors(pristine, FIELD, resumed, area=area)
        assert resumed == unbroken


def test_resuming_redoes_only_leaves_that_changed_or_whose_parts_are_damaged(hive):
    leaves = len(committed(hive))
    broken = Fuse(changes=1 + 2 * leaves)
    with pytest.raises(OSError, match="fuse"):
        lc.export_tensors(hive, FIELD, broken)
    lc.write_hive(hive, [10], [20], [30], orders=SMALL, if_exists="append")
    resumed, unbroken = Fuse(broken | {broken.log[1]: b"cut", broken.log[4]: b"{"}), {}
    lc.export_tensors(hive, FIELD, resumed)
    lc.export_tensors(hive, FIELD, unbroken)
    assert resumed == unbroken
    assert resumed.log.index("zarr.json", 1) == 1 + 2 * 3


def test_other_options_or_other_data_need_overwrite(hive, tmp_path):
    output = tmp_path / "out.zarr"
    assert run("tensors", hive, FIELD, "-o", output, "--n-bins", 2).exit_code == 1
    tensors(hive, FIELD, "-o", output)  # nothing of the failed run was worth protecting
    before = files(output)
    assert "complete already" in tensors(hive, FIELD, "-o", output, "--threads", 1).stdout
    assert (
        "n_bins 128, not 200" in run("tensors", hive, FIELD, "-o", output, "--n-bins", 200).stderr
    )
    lc.write_hive(hive, [10], [20], [30], orders=SMALL, if_exists="append")
    assert "have changed since" in run("tensors", hive, FIELD, "-o", output).stderr
    assert files(output) == before
    tensors(hive, FIELD, "-o", output, "--overwrite", "--bbox", "9,19,10,20")
    tensors(hive, FIELD, "-o", tmp_path / "fresh.zarr", "--bbox", "9,19,10,20")
    assert files(output) == files(tmp_path / "fresh.zarr")


def test_an_unfinished_export_is_not_resumed_with_other_options(pristine):
    broken = Fuse(changes=5)
    with pytest.raises(OSError, match="fuse"):
        lc.export_tensors(pristine, FIELD, broken)
    with pytest.raises(FileExistsError, match="binning 'histogram', not 'cdf'.*overwrite=True"):
        lc.export_tensors(pristine, FIELD, dict(broken), binning="cdf")


def test_every_count_is_kept_by_default(pristine, tmp_path):
    points, narrow = cloud()[2].size, {"n_bins": 8, "bottom": 0.45, "top": 0.55, "resolution": 2}
    blocks = list(lc.open_hive(pristine).read_tensors(FIELD, **narrow, fit="degrade_resolution"))
    assert sum(block.clipped_weight for block in blocks) > 0
    assert sum(int(block.tensor.sum()) + block.clipped_weight for block in blocks) == points
    lc.export_tensors(pristine, FIELD, tmp_path / "out.zarr")
    tensors(pristine, FIELD, "-o", tmp_path / "out.npz")
    for saved in map(load, (tmp_path / "out.zarr", tmp_path / "out.npz")):
        assert saved["tensors"].sum() + saved["clipped_weight"].sum() == points


def test_an_export_of_flux_is_one_request_with_or_without_its_binning(tmp_path):
    lon, lat, z = cloud()
    lc.write_hive(tmp_path / "flux", lon, lat, z, np.full(z.size, 0.3), orders=SMALL, field="rx")
    arguments = tmp_path / "flux", "rx", tmp_path / "out.zarr"
    lc.export_tensors(*arguments, binning="cdf")
    assert lc.export_tensors(*arguments).was_complete
    saved = load(tmp_path / "out.zarr")
    assert saved["tensors"].dtype == np.float32
    total = saved["tensors"].sum(dtype=float) + saved["clipped_weight"].sum()
    assert total == pytest.approx(0.3 * z.size)


def test_what_is_not_its_own_is_never_overwritten(hive, tmp_path):
    zarr.create_group(tmp_path / "group.zarr")
    zarr.create_group(tmp_path / "later.zarr", attributes={"leafcube_export": {"format": 2}})
    (tmp_path / "file.zarr").write_text("mine")
    shutil.copytree(tmp_path / "group.zarr", tmp_path / "folder.npz")
    before = files(tmp_path)
    for name in ("group.zarr", "later.zarr", "file.zarr", "folder.npz", "hive"):
        result = run("tensors", hive, FIELD, "-o", tmp_path / name, "--overwrite")
        assert (result.exit_code, name in result.stderr) == (1, True)
    assert files(tmp_path) == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("HIVE nothing -o out.zarr --skip-bad-leaves", "its fields are"),
        ("HIVE h_tdigest -o out.nc", "must end in .npz or .zarr"),
        ("HIVE h_tdigest -o out.zarr --resolution 0", "resolution"),
        ("HIVE h_tdigest -o out.zarr --max-block-bytes 10", "--max-block-bytes 10"),
        ("HIVE h_tdigest -o out.npz --n-bins 1 --skip-bad-leaves", "no leaf could be read"),
        ("HIVE h_tdigest -o out.npz --scheduler tcp://127.0.0.1:1", "write a .zarr"),
        ("HIVE h_tdigest -o out.zarr --subtree 5 --ids 5", "only one"),
        ("LEAF h_tdigest -o out.npz --bbox 0,0,1,1", "is one leaf"),
        ("nowhere h_tdigest -o out.npz", "no leaf at"),
    ],
)
def test_bad_arguments_leave_nothing_behind(pristine, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    paths = {"HIVE": pristine, "LEAF": next(iter(committed(pristine).values()))}
    result = run("tensors", *(paths.get(word, word) for word in arguments.split()), "-q")
    assert (result.exit_code, message in result.stderr) == (1, True), result.output
    assert not list(tmp_path.iterdir())


def test_an_uncommitted_leaf_is_read_only_on_request(tmp_path):
    leaf = write_leaf(tmp_path / "leaf", {3: np.array([[1.5, 2]], "f4")}, stamped=False)
    assert "uncommitted" in run("tensors", leaf, FIELD, "-o", tmp_path / "out.npz").stderr
    tensors(leaf, FIELD, "-o", tmp_path / "out.npz", "--allow-uncommitted")
    assert_holds(
        tmp_path / "out.npz", lc.read_tensors(leaf, FIELD, binning=None, allow_uncommitted=True)
    )


def test_an_area_is_not_cut_from_a_leaf_in_another_latitude_convention(hive, tmp_path):
    last = hive / lc.open_hive(hive).leaves()[-1].path
    drop_checksums(last)
    for path in last.rglob("zarr.json"):
        path.write_text(path.read_text().replace("authalic-wgs84", "geodetic-spherical"))
    with pytest.raises(lc.FormatError, match="14 km"):
        lc.export_tensors(
            hive,
            FIELD,
            tmp_path / "out.npz",
            area={"bbox": (5, 15, 15, 24)},
            fit="degrade_resolution",
        )
    assert not (tmp_path / "out.npz").exists()
