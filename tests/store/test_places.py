"""Archives, caches and the spellings of a path."""

import errno
import multiprocessing
import os
import pickle
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import fsspec
import numpy as np
import pytest
import zarr
from fsspec.implementations.dirfs import DirFileSystem
from fsspec.implementations.memory import MemoryFileSystem

import leafcube as lc
from leafcube.store import open_object, open_store, remote
from tests.support import needs
from tests.support.proxy import FaultyProxy
from tests.support.webserver import WebServer

IMAGE = np.random.default_rng(0).integers(1, 999, (512, 512)).astype("u2")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("places")
    group = zarr.create_group(root / "group")
    group.create_array("chunked", data=IMAGE, chunks=(32, 32), compressors=None)
    group.create_array("sharded", data=IMAGE, chunks=(32, 32), shards=(256, 512), compressors=None)
    return root


def zipped(folder, path, method=zipfile.ZIP_STORED, top=""):
    with zipfile.ZipFile(path, "w", method) as archive:
        for file in sorted((folder / "group").rglob("*")):
            if "chunked/c/" not in file.as_posix():
                archive.write(file, top + file.relative_to(folder / "group").as_posix())
        if top:
            archive.writestr(f"__MACOSX/{top}._zarr.json", "a Finder's litter")
    return path


def reads_right(array):
    return np.array_equal(array[:], IMAGE)


@pytest.fixture(scope="module")
def tar(folder):
    with tarfile.open(folder / "all.tar", "w") as archive:
        archive.add(folder / "group", "group")
    return folder / "all.tar"


@pytest.mark.parametrize("wrapped", [False, True])
def test_a_file_system_that_is_not_thread_safe_gives_the_right_bytes(tar, wrapped):
    store = f"tar://group::{tar}"
    if wrapped:
        store = DirFileSystem("group", fsspec.filesystem("tar", fo=str(tar))).get_mapper("")
    for name in ("chunked", "chunked", "sharded"):
        assert reads_right(lc.open_array(store, name))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="nothing forks here")
def test_forked_children_share_no_file_position(tar):
    array = lc.open_array(f"tar://group/chunked::{tar}")
    assert reads_right(array)

    def read():
        os._exit(not all(reads_right(array) for _ in range(3)))

    children = [multiprocessing.get_context("fork").Process(target=read) for _ in range(3)]
    for child in children:
        child.start()
    assert [child.join() or child.exitcode for child in children] == [0, 0, 0]


def test_a_file_system_without_suffixes_reads(folder):
    class LikeAzure(MemoryFileSystem):
        store, pseudo_dirs = {}, [""]

        def cat_file(self, path, start=None, end=None, **options):
            assert (start or 0) >= 0
            return super().cat_file(path, start, end)

    files = LikeAzure()
    files.put(str(folder / "group/sharded"), "/sharded", recursive=True)
    assert reads_right(lc.open_array(files.get_mapper("/sharded")))


@pytest.mark.parametrize("top", ["", "group/", "./deep/group/"])
@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_zipped_store_opens_by_its_path(folder, tmp_path, method, top):
    path = zipped(folder, tmp_path / "a.ZIP", method, top)
    with WebServer(tmp_path) as server:
        for place in (path, path.as_uri(), f"{server.url}/a.ZIP"):
            assert reads_right(lc.open_array(place, "sharded"))
            assert reads_right(lc.open_array(f"{place}/{top}sharded"))
            store = pickle.loads(pickle.dumps(open_store(place)))
            assert store.list() == {"chunked": True, "sharded": True, "zarr.json": False}
            assert store.read("absent") is store.read("zarr.json/below") is None
            assert open_object(place).read() == path.read_bytes()


def test_a_tile_of_a_remote_zip_costs_its_bytes(folder, tmp_path):
    zipped(folder, tmp_path / "a.zip")
    with WebServer(tmp_path) as server:
        assert lc.open_array(f"{server.url}/a.zip/sharded")[300, 300] == IMAGE[300, 300]
        assert sum(nbytes for _, nbytes in server.requests[1:]) < 8000


def test_a_zip_that_zarr_wrote_over_gives_the_last_values(tmp_path):
    with zarr.storage.ZipStore(tmp_path / "a.zarr", mode="w") as store:
        array = zarr.create_array(store, data=np.zeros(4))
        array[:] = 1
        with pytest.warns(UserWarning, match="Duplicate"):
            array[:] = 2
    assert lc.open_array(tmp_path / "a.zarr")[:].tolist() == [2] * 4


def test_a_zipped_hive_reads_as_the_unzipped_one(tmp_path):
    path = needs.data("hive", "pipeline", "yearly_hive.zip")
    shutil.unpack_archive(path, tmp_path)
    root = tmp_path / "yearly_hive"
    ours, theirs = (lc.open_hive(place, window="2019").leaves() for place in (path, root))
    assert [leaf.path for leaf in ours] == [leaf.path for leaf in theirs] != []
    store = open_store(path)
    for file in filter(Path.is_file, root.rglob("*")):
        assert store.read(file.relative_to(root).as_posix()) == file.read_bytes()


def test_a_damaged_zip_is_named_and_none_is_written_into(folder, tmp_path):
    path = zipped(folder, tmp_path / "a.zip")
    whole = path.read_bytes()
    with pytest.raises(OSError, match="only read"):
        open_store(path).write("new", b"")
    assert path.read_bytes() == whole
    path.write_bytes(whole.replace(b'"uint16"', b'"int16" '))
    with pytest.raises(lc.FormatError, match="a.zip/sharded/zarr.json cannot be unzipped.*CRC"):
        lc.open_array(path, "sharded")
    path.write_bytes(whole[:-100])
    with pytest.raises(lc.FormatError, match="a.zip is not a whole zip archive"):
        lc.open_array(path, "sharded")


@pytest.mark.parametrize("lists", [False, True])
def test_a_folder_may_be_named_like_a_zip(folder, tmp_path, lists):
    shutil.copytree(folder / "group/sharded", tmp_path / "a.zip")
    with WebServer(tmp_path, lists=lists) as server:
        assert reads_right(lc.open_array(tmp_path / "a.zip"))
        assert reads_right(lc.open_array(f"{server.url}/a.zip"))


@pytest.mark.parametrize("source", ["http", "s3", "s3, flat options"])
def test_simplecache_keeps_a_local_copy(folder, tmp_path, request, source):
    options = {"simplecache": {"cache_storage": str(tmp_path)}}
    with WebServer(folder / "group") as server:
        bucket = source != "http" and request.getfixturevalue("public_bucket")
        with FaultyProxy(bucket.endpoint if bucket else server.url) as proxy:
            url = f"{proxy.url}/sharded"
            if bucket:
                url = bucket.upload(folder / "group/sharded").url
                s3 = {"endpoint_url": proxy.url, "anon": True}
                options |= {"s3": s3} if source == "s3" else s3
            for requests in (3, 0):
                proxy.requests.clear()
                array = lc.open_array(f"simplecache::{url}", storage_options=options)
                assert reads_right(array)
                assert len(proxy.requests) == requests
            store = pickle.loads(pickle.dumps(open_store(f"simplecache::{url}", options)))
            assert store.read("absent") is None
    assert len(list(tmp_path.iterdir())) == 3


@pytest.mark.parametrize("fault", [503, 403, "truncate"])
def test_a_fault_behind_a_cache_is_neither_absence_nor_kept(folder, tmp_path, monkeypatch, fault):
    monkeypatch.setattr(remote, "FIRST_PAUSE", 0.001)
    options = {"simplecache": {"cache_storage": str(tmp_path)}}
    with WebServer(folder) as server, FaultyProxy(server.url) as proxy:
        array = lc.open_array(f"simplecache::{proxy.url}/group/sharded", storage_options=options)
        proxy.fault = lambda *_: fault
        with pytest.raises(OSError, match="sharded/c/"):
            array[:]
        proxy.fault = lambda *_: None
        assert reads_right(array)


def test_a_write_through_a_cache_drops_the_copy(bucket, tmp_path):
    options = {"simplecache": {"cache_storage": str(tmp_path)}, "s3": bucket.options}
    store = open_store(f"simplecache::{bucket.url}", options)
    for data in (b"old", b"new"):
        store.write("a/b", data)
        assert store.read("a/b") == data
    store.delete("a")
    assert store.read("a/b") is None


def test_a_cache_that_would_mix_up_keys_is_refused(tmp_path):
    options = {"cache_storage": str(tmp_path), "same_names": True}
    with pytest.raises(ValueError, match="same_names"):
        open_store("simplecache::memory://store", options)


@pytest.mark.parametrize("name", ["a b", "50% #1", "a%20b", "é"])
def test_a_file_url_may_be_escaped_or_pasted(tmp_path, name):
    (root := tmp_path / name).mkdir()
    for url in (root.as_uri(), f"file://{root}", root.as_uri().replace("//", "//localhost", 1)):
        open_store(f"{url}/new").write("key", url.encode())
        assert open_store(root).read("new/key") == url.encode()
    assert list(tmp_path.iterdir()) == [root]


def test_a_folder_is_a_folder_where_opening_it_is_not_permitted(folder, monkeypatch):
    def open_as_windows_does(path, *args, opener=os.open, **options):
        if os.path.isdir(path):  # noqa: PTH112
            raise PermissionError(errno.EACCES, "Permission denied", path)
        return opener(path, *args, **options)

    monkeypatch.setattr(os, "open", open_as_windows_does)
    with pytest.raises(IsADirectoryError):
        open_store(folder).read("group")
    with pytest.raises(IsADirectoryError):
        lc.open_asdf(folder)


FORKING = """
import gc, multiprocessing, sys
from leafcube.store import open_store

def use():
    store = open_store(sys.argv[1], {"endpoint_url": sys.argv[2]})
    store.write("key", b"value")
    assert store.overlap(store.read, ["key"] * 4) == [b"value"] * 4
    gc.collect()

use()
child = multiprocessing.get_context("fork").Process(target=use)
child.start()
child.join()
use()
sys.exit(child.exitcode)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="nothing forks here")
def test_a_forked_child_leaves_its_parents_connections_alone(bucket):
    command = [sys.executable, "-W", "ignore", "-c", FORKING, bucket.url, bucket.endpoint]
    done = subprocess.run(command, capture_output=True, text=True, timeout=45)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_file_is_lent_only_within_its_length_and_its_version(tmp_path):
    (store := open_store(tmp_path)).write("a", b"0123456789")
    stored = store.object("a")
    stored.tail(1)
    assert stored.with_descriptor(os.read, 10, 3) == b"012"
    assert stored.with_descriptor(os.read, 11, 3) is None
    store.write("a", b"9876543210")
    with pytest.raises(OSError, match="replaced"):
        stored.with_descriptor(os.read, 10, 3)
