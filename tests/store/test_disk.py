"""A write that has returned is on the disk, and replaces only what it may."""

import errno
import os
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import zarr

import leafcube as lc
from leafcube.store import open_store
from tests.support.disk import SystemCalls
from tests.writers.support import SMALL, cloud

TABLE = pd.DataFrame({"lon": [1.0], "lat": [2.0]})
VALUES = np.linspace(1, 2, 5000, dtype="f4")


@pytest.fixture(scope="module")
def hive(tmp_path_factory):
    root = tmp_path_factory.mktemp("hive")
    lc.write_hive(root, *cloud(), orders=SMALL)
    return root


def encode(group, values=VALUES):
    lc.encoding.ArrayEncoder().encode(values, group, "a/b", "positive_scalar", chunks=(1000,))


@pytest.mark.parametrize("name", ["t.csv", "a.asdf", "e.npz", "e.zarr"])
def test_every_output_is_on_the_disk_when_it_returns(tmp_path, monkeypatch, hive, name):
    path = tmp_path / "new" / "folder" / name
    calls = SystemCalls(monkeypatch, tmp_path, scratch=lambda file: file.match("_parts/*/*.json"))
    if name.endswith("csv"):
        lc.write_result(TABLE, path)
    elif name.endswith("asdf"):
        lc.write_asdf(path, {"a": VALUES}, storage="external")
        assert not calls.at_risk(before=calls.last("rename", path))
    else:
        lc.export_tensors(hive, "h_tdigest", path)
    if name.endswith("zarr"):
        assert not calls.at_risk(before=calls.last("rename", path / "zarr.json"))
    assert {file for file in tmp_path.rglob("*") if file.is_file()} <= calls.written()
    assert not calls.at_risk()


@pytest.mark.parametrize("version", [2, 3])
def test_an_encoded_array_is_readable_only_once_its_chunks_are_synced(
    tmp_path, monkeypatch, version
):
    group = zarr.open_group(tmp_path, mode="w", zarr_format=version)
    calls, node = SystemCalls(monkeypatch, tmp_path), tmp_path / "a" / "b"
    for values, last in [(VALUES, ".zarray"), (VALUES + 1, ".zattrs")]:
        encode(group, values)
        shown = calls.last("rename", node / ("zarr.json" if version == 3 else last))
        assert calls.at_risk(before=shown) == calls.at_risk() == []
        assert {file for file in node.rglob("*") if file.is_file()} <= calls.written()


def test_a_batch_syncs_each_folder_once(tmp_path, monkeypatch):
    calls = SystemCalls(monkeypatch, tmp_path)
    open_store(tmp_path).write_all({f"a/{number}": b"x" for number in range(20)})
    assert not calls.at_risk()
    assert sum(call[0] == "sync" for call in calls.calls) == 20 + 2


def test_a_folder_that_a_lock_made_is_synced_with_the_first_write(tmp_path, monkeypatch):
    calls, store = SystemCalls(monkeypatch, tmp_path), open_store(tmp_path)
    with store.lock("a/b/key"):
        assert calls.at_risk()
        store.write("a/b/key", b"x")
    assert not calls.at_risk()


def test_a_full_disk_names_the_path_and_keeps_the_old_files(tmp_path, monkeypatch):
    def refuse(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    (store := open_store(tmp_path)).write("a", b"old")
    monkeypatch.setattr(os, "fsync", refuse)
    with pytest.raises(OSError, match=f"No space left on device: '{tmp_path}/a'"):
        store.write_all({"a": b"new", "b": b"new"})
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"a": b"old"}


def test_a_write_past_the_limit_of_a_file_names_it(tmp_path):
    script = """
import resource, sys
from leafcube.store import open_store
resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
open_store(sys.argv[1]).write("big", [bytes(10), bytes(10**6)])
"""
    ended = subprocess.run([sys.executable, "-Bc", script, tmp_path], capture_output=True)
    assert f"File too large: '{tmp_path}/big'" in ended.stderr.decode()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["t.csv", "a.asdf", "e.npz"])
def test_a_read_only_file_is_not_replaced(tmp_path, hive, name):
    write = {
        "t.csv": lambda path: lc.write_result(TABLE, path),
        "a.asdf": lambda path: lc.write_asdf(path, {"a": VALUES}, storage="external"),
        "e.npz": lambda path: lc.export_tensors(hive, "h_tdigest", path),
    }[name]
    (path := tmp_path / name).write_bytes(b"mine")
    path.chmod(0o444)
    with pytest.raises(PermissionError, match=f"{name} is read-only"):
        write(path)
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == {name: b"mine"}


def test_a_link_is_followed_only_where_the_user_named_it(tmp_path):
    (original := tmp_path / "original").write_bytes(b"old")
    for name in ("key", "output"):
        (tmp_path / name).symlink_to(original)
    open_store(tmp_path).write("key", b"key")
    assert (original.read_bytes(), (tmp_path / "key").is_symlink()) == (b"old", False)
    open_store(tmp_path / "output").write("", b"output")
    assert (original.read_bytes(), (tmp_path / "output").is_symlink()) == (b"output", True)


@pytest.mark.parametrize("lost", ["c", "c/0"])
def test_a_link_that_leads_nowhere_is_not_an_absent_chunk(tmp_path, lost):
    zarr.create_array(tmp_path / "a", data=VALUES, chunks=(1000,))
    (tmp_path / "a" / lost).rename(tmp_path / "moved")
    (tmp_path / "a" / lost).symlink_to(tmp_path / "unmounted")
    with pytest.raises(OSError, match="unmounted, which is not there"):
        lc.open_array(tmp_path / "a")[:]


def test_sigterm_leaves_no_draft_on_any_thread(tmp_path):
    script = """
import sys, threading, time
from leafcube.store import open_store
from leafcube.store.stopping import unwinding_on_sigterm
def slowly():
    yield b"x"
    sys.stdout.write("writing\\n"), sys.stdout.flush()
    time.sleep(60)
with unwinding_on_sigterm():
    threading.Thread(target=open_store(sys.argv[1]).write, args=("a", slowly())).start()
    open_store(sys.argv[1]).write("b", slowly())
"""
    with subprocess.Popen([sys.executable, "-c", script, tmp_path], stdout=subprocess.PIPE) as run:
        run.stdout.readline(), run.stdout.readline()
        assert len(list(tmp_path.iterdir())) == 2
        run.terminate()
    assert run.returncode == -signal.SIGTERM
    assert not list(tmp_path.iterdir())
