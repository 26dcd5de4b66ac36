"""Every way to name a store gives the same bytes, the same absences and the same errors."""

import functools
import pickle
import shutil
import threading
import uuid
from http.server import SimpleHTTPRequestHandler

import fsspec
import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st

import leafcube as lc
from leafcube.store import open_store
from tests.support import needs
from tests.support.leaves import assert_same_blocks, random_digest, write_leaf
from tests.support.webserver import LoopbackServer, WebServer

CONTENT = np.random.default_rng(0).bytes(3000)
KINDS = [
    *("path", "file URL", "local mapper", "dict", "memory URL", "zip URL"),
    *("http", "http mapper", "http without ranges", "s3", "s3 mapper"),
    *("zarr local", "zarr memory", "zarr fsspec", "zarr wrapper", "zarr zip", "zarr path"),
    *("obstore local", "obstore http"),
]


class QuietFiles(SimpleHTTPRequestHandler):
    def log_message(self, *args):
        pass


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    rng = np.random.default_rng(1)
    root = tmp_path_factory.mktemp("a folder #1 (50%)")
    write_leaf(root, {cell: random_digest(rng) for cell in range(0, 256, 9)}, observed=[1, 2])
    (root / "odd name?%41[0].bin").write_bytes(CONTENT)
    return root


@pytest.fixture(scope="module")
def web(folder):
    with WebServer(folder) as server:
        yield server


@pytest.fixture(scope="module")
def plain_web(folder):
    with LoopbackServer(functools.partial(QuietFiles, directory=folder)) as server:
        yield server


def open_kind(kind, folder, request):
    """Return (store, storage_options)."""
    contents = {
        str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()
    }
    fixture = request.getfixturevalue
    if kind.startswith("s3"):
        bucket = fixture("bucket").upload(folder)
        return (
            (bucket.url, bucket.options)
            if kind == "s3"
            else (bucket.files.get_mapper(bucket.path), None)
        )
    if kind == "memory URL":
        fsspec.get_mapper(url := f"memory://{uuid.uuid4().hex}").update(contents)
        return url, None
    archive = "zip" in kind and shutil.make_archive(fixture("tmp_path") / "leaf", "zip", folder)
    stores, buffer = zarr.storage, zarr.core.buffer.cpu.Buffer.from_bytes
    return {
        "path": lambda: folder,
        "file URL": lambda: f"file://{folder}",
        "local mapper": lambda: fsspec.get_mapper(str(folder)),
        "dict": lambda: contents,
        "zip URL": lambda: f"zip://::{archive}",
        "http": lambda: fixture("web").url,
        "http mapper": lambda: fsspec.get_mapper(fixture("web").url),
        "http without ranges": lambda: fixture("plain_web").url,
        "zarr local": lambda: stores.LocalStore(folder),
        "zarr memory": lambda: stores.MemoryStore({k: buffer(v) for k, v in contents.items()}),
        "zarr fsspec": lambda: stores.FsspecStore.from_url(fixture("web").url),
        "zarr wrapper": lambda: stores.WrapperStore(stores.LocalStore(folder)),
        "zarr zip": lambda: stores.ZipStore(archive),
        "zarr path": lambda: stores.StorePath(stores.LocalStore(folder.parent), folder.name),
        "obstore local": lambda: stores.ObjectStore(needs.peer("obstore.store").LocalStore(folder)),
        "obstore http": lambda: stores.ObjectStore(
            needs.peer("obstore.store").HTTPStore(
                fixture("web").url, client_options={"allow_http": True}
            )
        ),
    }[kind](), None


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_store_reads_alike(kind, folder, request):
    store, options = open_kind(kind, folder, request)
    read = functools.partial(lc.read_tensors, field="h_tdigest", fit="degrade_resolution")
    assert_same_blocks(read(store, storage_options=options), read(folder))
    assert lc.has_exact_occupancy(store, storage_options=options)

    opened = open_store(store, options)
    assert opened.read("absent") is None
    assert opened.read("zarr.json/below") is None
    stored = opened.object("odd name?%41[0].bin")
    assert stored.read_upto(2990, 50) == CONTENT[2990:]
    assert stored.read_ranges([(9, 4), (0, 10), (2999, 1), (7, 0)]) == [
        *(CONTENT[9:13], CONTENT[:10], CONTENT[2999:], b"")
    ]
    assert (stored.tail(5), stored.tail(4000)) == (CONTENT[-5:], CONTENT)
    for beyond in ((2990, 11), (3000, 1), (2**63, 8)):
        with pytest.raises(lc.FormatError, match="past the end"):
            stored.read_range(*beyond)
    with pytest.raises(lc.FormatError, match="into the last 100 bytes"):
        stored.read_range(2891, 10, margin=100)
    assert stored.size() == len(CONTENT)


@pytest.mark.parametrize(
    "kind", ["path", "dict", "memory URL", "s3", "zarr memory", "http without ranges"]
)
def test_listing_tells_folders_from_objects(kind, folder, request):
    store = open_store(*open_kind(kind, folder, request))
    assert store.list("8") == {"h_tdigest": True, "morton": True, "zarr.json": False}


@given(
    st.lists(st.tuples(st.integers(0, 2900), st.integers(0, 100)), max_size=20), st.integers(0, 500)
)
def test_merged_ranges_are_the_ranges_asked_for(ranges, gap):
    bodies = open_store({"key": CONTENT}).object("key").read_ranges(ranges, gap=gap)
    assert bodies == [CONTENT[offset : offset + nbytes] for offset, nbytes in ranges]


def test_near_ranges_share_a_request_and_far_ones_run_at_once(folder):
    with WebServer(folder) as server:
        stored = open_store(server.url).object("odd name?%41[0].bin")
        stored.read_ranges([(100, 10), (0, 10), (50, 10)])
        assert [nbytes for _, nbytes in server.requests] == [110]

        meeting = threading.Barrier(3, timeout=20)

        class Together(list):
            def append(self, request):
                meeting.wait()

        server.requests = Together()
        assert len(stored.read_ranges([(0, 1), (1000, 1), (2000, 1)], gap=10)) == 3
        assert not meeting.broken


@pytest.mark.parametrize("kind", ["path", "http", "s3"])
def test_a_store_pickles_as_its_address(kind, folder, request):
    store = open_store(*open_kind(kind, folder, request))
    expected = store.read("zarr.json")
    pickled = pickle.dumps(store)
    assert len(pickled) < 1000
    assert pickle.loads(pickled).read("zarr.json") == expected


def test_a_failed_write_leaves_the_old_object_and_no_litter(tmp_path):
    def parts():
        yield b"new"
        raise OSError("disk full")

    store = open_store(tmp_path)
    store.write("a/b", b"old")
    with pytest.raises(OSError, match="disk full"):
        store.write("a/b", parts())
    assert (store.read("a/b"), store.list("a")) == (b"old", {"b": False})


def test_keys_stay_inside_their_store_and_a_folder_is_no_absent_key(tmp_path):
    store = open_store(tmp_path)
    with pytest.raises(ValueError, match="would leave"):
        store.read("a/../../secret")
    (tmp_path / "folder").mkdir()
    with pytest.raises(IsADirectoryError, match="folder"):
        store.read("folder")
