"""Power cuts, and copies that share their files with the original."""

import os
import shutil

import pytest

import leafcube as lc
from tests.support.disk import SystemCalls
from tests.writers.hive.support import write
from tests.writers.support import cloud, committed, files, pointer, run

A, B = cloud(1, 40, spread=0.7), cloud(2, 40, spread=0.7)


@pytest.fixture
def original(tmp_path):
    write(tmp_path / "original", A, source="a")
    lc.build_overviews(tmp_path / "original")
    return tmp_path / "original"


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_changes_to_a_copy_made_of_links_leave_the_original_alone(original, tmp_path, link):
    before, copy = files(original), shutil.copytree(original, tmp_path / "copy", copy_function=link)
    write(copy, B, if_exists="append")
    write(copy, B, field="other")
    lc.remove(copy, "a")
    assert files(original) == before
    assert lc.open_hive(copy).variables("count")["count"].sum() == 80
    assert run("validate", copy, "--deep").exit_code == 0


@pytest.mark.parametrize("linked", ["tree", "leaf", "version", "overview"])
def test_a_folder_that_is_a_link_into_the_original_is_refused(original, tmp_path, linked):
    before, copy = files(original), shutil.copytree(original, tmp_path / "copy")
    leaf = next(p for p in committed(copy).values() if "current" in pointer(p))
    tree = copy / leaf.relative_to(copy).parts[0]
    version = leaf / pointer(leaf)["current"]
    folder = {"tree": tree, "leaf": leaf, "version": version, "overview": tree / "all.zarr"}[linked]
    shutil.rmtree(folder)
    folder.symlink_to(original / folder.relative_to(copy))
    for change in (lambda: write(copy, B, if_exists="append"), lambda: lc.remove(copy, "a")):
        with pytest.raises(PermissionError, match="link into the hive"):
            change()
    assert files(original) == before


def test_a_folder_may_be_a_link_to_another_disk(original, tmp_path):
    tree = next(path for path in original.iterdir() if path.is_dir())
    tree.symlink_to(tree.rename(tmp_path / "elsewhere"))
    write(original, B, if_exists="append")
    assert lc.open_hive(original).variables("count")["count"].sum() == 80


@pytest.mark.parametrize("change", ["append", "new leaf", "remove"])
def test_a_power_cut_finds_the_old_version_or_the_new_one_whole(tmp_path, monkeypatch, change):
    write(root := tmp_path / "hive", ([10], [20], [1]), source="a")
    write(root, ([10], [20], [2]), source="b", if_exists="append")
    ((_, leaf),), calls = committed(root).items(), SystemCalls(monkeypatch, root)
    old = leaf / pointer(leaf)["current"]
    if change == "remove":
        lc.remove(root, "a")
    else:
        write(root, ([10 if change == "append" else 50], [20], [3]), if_exists="append")
    if change == "new leaf":
        (leaf,) = set(committed(root).values()) - {leaf}
    new, moved = leaf / pointer(leaf)["current"], calls.last("rename", leaf / "zarr.json")
    assert {path for path in new.rglob("*") if path.is_file()} <= calls.written()
    assert calls.at_risk(before=moved) == []
    if change == "new leaf":
        assert calls.at_risk(before=calls.last("rename", root / "coverage.moc")) == []
    else:
        assert calls.at_risk(before=(removed := calls.last("unlink", old / "zarr.json"))) == []
        assert removed > moved
    assert calls.at_risk() == []
