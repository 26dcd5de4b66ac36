"""What ``validate`` finds without reading chunks: the absent, the hidden and the stale."""

import json
import shutil

import numpy as np
import pytest
import zarr

import leafcube as lc
from tests.formats.zarr.support import document, numbered, save
from tests.readers.inspect.support import report
from tests.support import needs
from tests.support.webserver import WebServer

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")


def write(root, lon):
    lc.write_hive(root, lon, [38.89] * len(lon), [12.0] * len(lon), orders=(15, 17, 19))


def edit(path, old, new):
    assert old in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(old, new, 1))


def one(leaf, pattern):
    (path,) = leaf.glob(pattern)
    return path


DAMAGE = {
    "version": lambda leaf: one(leaf, "run-*/zarr.json").unlink(),
    "pointer": lambda leaf: (leaf / "zarr.json").unlink(),
    "folder": shutil.rmtree,
    "digests": lambda leaf: one(leaf, "run-*/19/h_tdigest/c/0").unlink(),
    "counts": lambda leaf: shutil.rmtree(one(leaf, "run-*/19/count/c")),
    "array": lambda leaf: shutil.rmtree(one(leaf, "run-*/19/h_tdigest")),
    "bitmap": lambda leaf: one(leaf, "run-*/coverage.moc").unlink(),
    "stamp's key": lambda leaf: edit(leaf / "zarr.json", b"hive_commit", b"hive_commiu"),
    "current's key": lambda leaf: edit(leaf / "zarr.json", b'"current', b'"curreNt'),
    "current": lambda leaf: edit(leaf / "zarr.json", b'"run-', b'"run-0'),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_each_kind_of_absence_names_its_leaf(tmp_path, damage):
    write(tmp_path, [-76.56, -70.0])
    assert report(tmp_path)["problems"] + report(tmp_path)["warnings"] == []
    leaf = lc.open_hive(tmp_path).leaves()[1]
    DAMAGE[damage](tmp_path / leaf.path)
    with WebServer(tmp_path) as server:
        for target in (tmp_path, server.url):
            problems = report(target)["problems"]
            assert problems
            assert all(f"{leaf.id}.zarr" in problem["object"] for problem in problems)


def test_a_leaf_that_the_root_coverage_hides(tmp_path):
    write(tmp_path, [-76.56])
    coverage = (tmp_path / "coverage.moc").read_bytes()
    write(tmp_path, [-70.0])
    leaves = {leaf.path for leaf in lc.open_hive(tmp_path).leaves()}
    (tmp_path / "coverage.moc").write_bytes(coverage)
    (hidden,) = leaves - {leaf.path for leaf in lc.open_hive(tmp_path).leaves()}
    (problem,) = report(tmp_path)["problems"]
    assert (problem["object"], hidden in problem["message"]) == (f"{tmp_path}/coverage.moc", True)


def test_a_windowed_hive_with_a_pyramid(tmp_path):
    shutil.unpack_archive(needs.data("hive", "pipeline", "yearly_hive.zip"), tmp_path)
    root = one(tmp_path, "**/morton_hive.json").parent
    assert report(root)["problems"] == []
    leaf = root / lc.open_hive(root, window="2020").leaves()[0].path
    for path in leaf.glob("**/zarr.json"):
        meta = json.loads(path.read_bytes())
        if stamp := meta["attributes"].get("morton_hive_commit"):
            stamp["written_at"] = "2999-01-01T00:00:00+00:00"
            path.write_text(json.dumps(meta))
    stale = {p["object"] for p in report(root)["problems"] if p["kind"] == "stale"}
    assert str(leaf.with_name("2020.pyramid.zarr")) in stale
    assert {name.rpartition("/")[2] for name in stale} == {
        "2020.pyramid.zarr",
        "2020.zarr",
        "all.zarr",
    }
    shutil.rmtree(leaf.parent)
    assert any("which has no leaf" in problem["message"] for problem in report(root)["problems"])


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("change", ["shape", "attributes", "codecs", "added", "removed"])
def test_stale_consolidated_metadata(tmp_path, zarr_format, change):
    root = zarr.create_group(tmp_path, zarr_format=zarr_format)
    array = root.create_array("g/a", data=numbered((4,)), attributes={"x": np.nan})
    if zarr_format == 3:  # consolidating spells out what this leaves to defaults
        terse = document([2], "uint8", [{"name": "bytes"}])
        save(tmp_path / "terse", terse | {"chunk_key_encoding": {"name": "default"}})
    zarr.consolidate_metadata(tmp_path)
    assert report(tmp_path, "--deep")["problems"] == []
    {
        "shape": lambda: array.resize(9),
        "attributes": lambda: array.attrs.update(x=1),
        "codecs": lambda: root.create_array(
            "g/a", data=numbered((4,)), attributes={"x": np.nan}, compressors=None, overwrite=True
        ),
        "added": lambda: root.create_array("g/b", data=numbered((4,))),
        "removed": lambda: shutil.rmtree(tmp_path / "g/a"),
    }[change]()
    (problem,) = report(tmp_path)["problems"]
    assert (problem["kind"], problem["loc"][-1]) == ("stale", "g/b" if change == "added" else "g/a")
    assert change in problem["message"] or change in ("added", "removed")


def test_zarr_2_and_forgiven_slips_are_checked_to_the_last_chunk(tmp_path):
    root = zarr.create_group(tmp_path, zarr_format=2)
    root.create_array("g/a", data=numbered((6,)), chunks=(2,))
    zarr.consolidate_metadata(tmp_path)
    with WebServer(tmp_path) as server:
        for target in (tmp_path, server.url, tmp_path / "g/a/.zarray"):
            found = report(target, "--deep")
            assert (found["problems"], found["checked"]["chunks"]) == ([], 3)
    (tmp_path / "g/a/1").write_bytes(b"junk")
    edit(tmp_path / "g/a/.zarray", b'"fill_value": 0', b'"fill_value": "0"')
    slip, chunk = report(tmp_path, "--deep")["problems"]
    assert (slip["loc"], chunk["object"]) == (["fill_value"], f"{tmp_path}/g/a/1")
    assert report(tmp_path / "g/a/.zarray")["problems"] == [slip]


def test_an_asdf_file(tmp_path):
    lc.write_asdf(path := tmp_path / "sky.asdf", {"image": np.full(99, 7, "u1")})
    assert report(path, "--deep")["checked"]["arrays"] == 1
    edit(path, b"\7" * 99, b"\7" * 98 + b"\6")
    assert (report(path)["valid"], report(path, "--deep")["valid"]) == (True, False)


@pytest.mark.parametrize(
    "key", ["19/count/c/0", "19/count/zarr.json", "19/zarr.json", "coverage.moc"]
)
def test_deep_holds_a_leaf_to_its_checksums(tmp_path, key):
    write(tmp_path, [-76.56])
    assert report(tmp_path, "--deep")["problems"] == []
    data = (path := one(tmp_path, f"**/run-*/{key}")).read_bytes()
    path.write_bytes(data + b" " if key.endswith("json") else bytes([data[0] ^ 1]) + data[1:])
    problems = report(tmp_path, "--deep")["problems"]
    assert any(p["object"] == str(path) and "CRC32C" in p["message"] for p in problems)
