"""Locks and conditional writes keep writers apart, or the store says that they cannot."""

import errno
import subprocess
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import filelock
import pytest
import zarr

from leafcube.errors import ConflictError, LeafcubeWarning
from leafcube.store import locks, open_store
from tests.support.proxy import FaultyProxy

EXCLUSIONS = {
    **dict.fromkeys(["path", "dict", "memory URL", "zarr memory"], "lock"),
    **dict.fromkeys(["bucket", "moto_bucket"], "conditional"),
    "zarr wrapper": "none",
}


def empty_store(kind, request):
    if kind.endswith("bucket"):
        bucket = request.getfixturevalue(kind)
        return open_store(bucket.url, bucket.options)
    places = {
        "path": request.getfixturevalue("tmp_path") / "new",
        "dict": {},
        "memory URL": f"memory://{uuid.uuid4().hex}",
        "zarr memory": zarr.storage.MemoryStore(),
        "zarr wrapper": zarr.storage.WrapperStore(zarr.storage.MemoryStore()),
    }
    return open_store(places[kind])


def assert_conditions_hold(store):
    assert store.read_versioned("a/key") == (None, None)
    store.write("a/key", b"one", if_version=None)
    data, first = store.read_versioned("a/key")
    assert data == b"one"
    store.write("a/key", [b"t", b"wo"], if_version=first)
    for stale in (None, first):
        with pytest.raises(ConflictError, match="a/key was changed by another writer"):
            store.write("a/key", b"three", if_version=stale)
    with pytest.raises(ConflictError):
        store.write("a/absent", b"three", if_version=first)
    assert store.read("a/key") == b"two"


@pytest.mark.parametrize("kind", EXCLUSIONS)
def test_a_write_lands_only_on_the_version_that_was_read(kind, request):
    store = empty_store(kind, request)
    assert store.exclusion == EXCLUSIONS[kind]
    with store.lock("a/key"):
        assert_conditions_hold(store)
    assert (store.list(), store.list("a")) == ({"a": True}, {"key": False})


@pytest.mark.parametrize("kind", ["path", "dict", "bucket"])
def test_racing_writers_lose_no_update(kind, request):
    store = empty_store(kind, request)

    def add(number):
        while True:
            data, version = store.read_versioned("all")
            try:
                return store.write("all", (data or b"") + bytes([number]), if_version=version)
            except ConflictError:
                continue

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(add, range(30)))
    assert sorted(store.read("all")) == list(range(30))


@pytest.mark.parametrize("fault", ["ignore conditions", 501])
def test_a_server_without_conditions_is_found_out(moto_bucket, fault):
    def pick(path, headers):
        return fault if "If-Match" in headers or "If-None-Match" in headers else None

    with FaultyProxy(moto_bucket.endpoint, pick) as proxy:
        store = open_store(moto_bucket.url, {"endpoint_url": proxy.url})
        with pytest.warns(UserWarning, match="does not honour conditional writes"):
            assert_conditions_hold(store)
        assert store.exclusion == "none"


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_lost_reply_does_not_pass_for_a_server_without_conditions(moto_bucket):
    answered = set()

    def pick(path, headers):
        is_first = "If-Match" in headers and path not in answered
        answered.update([path] * is_first)
        return "lose reply" if is_first else None

    with FaultyProxy(moto_bucket.endpoint, pick) as proxy:
        assert open_store(moto_bucket.url, {"endpoint_url": proxy.url}).exclusion == "conditional"
    assert answered


COUNT = """
import sys
from leafcube.store import open_store
store = open_store(sys.argv[1])
print(flush=True)
sys.stdin.readline()
for _ in range(100):
    with store.lock("count"):
        store.write("count", str(int(store.read("count") or 0) + 1).encode())
"""
HOLD = """
import sys
from leafcube.store import open_store
with open_store(sys.argv[1]).lock("count"):
    print(flush=True)
    sys.stdin.readline()
"""


def test_a_lock_keeps_processes_apart_and_dies_with_its_holder(tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    holder, *counters = (
        subprocess.Popen([sys.executable, "-c", script, tmp_path], **pipes)
        for script in (HOLD, COUNT, COUNT, COUNT)
    )
    for process in (holder, *counters):
        process.stdout.readline()
    for process in counters:
        process.stdin.close()
    assert not (tmp_path / "count").exists()
    holder.kill()
    assert [process.wait() for process in counters] == [0, 0, 0]
    holder.wait()
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"count": "300"}


def test_a_waiter_outlasts_holders_that_keep_removing_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "_POLL_SECONDS", 0)

    def hold_alone(_):
        with locks.among_processes(tmp_path / "lock"):
            (tmp_path / "holder").mkdir()
            (tmp_path / "holder").rmdir()

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(hold_alone, range(300)))
    assert not list(tmp_path.iterdir())


def test_a_disk_without_locks_says_so_and_still_takes_writes(tmp_path, monkeypatch):
    def refuse(*args, **kwargs):
        raise OSError(errno.ENOLCK, "No locks available")

    for kind in (filelock.FileLock, filelock.SoftFileLease):
        monkeypatch.setattr(kind, "acquire", refuse)
    monkeypatch.setattr(locks, "_locking_by_device", {})
    store = open_store(tmp_path)
    assert store.exclusion == "none"
    with store.lock("a/key"):
        assert_conditions_hold(store)


def holding(script, folder):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    holder = subprocess.Popen([sys.executable, "-c", script, folder], **pipes)
    holder.stdout.readline()
    return holder


def test_a_writer_that_waits_says_so_and_gives_up(tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "QUIET_SECONDS", 0.05)
    monkeypatch.setenv("LEAFCUBE_LOCK_SECONDS", "0.2")
    with (
        holding(HOLD, tmp_path),
        pytest.warns(LeafcubeWarning, match="waiting up to 0.2 s for another writer.*count"),
        pytest.raises(TimeoutError, match="still holds .*count.* after 0.2 s"),
        open_store(tmp_path).lock("count"),
    ):
        pass


WITHOUT_FLOCK = """
import errno, fcntl, socket
from leafcube.store import locks
def flock(*_):
    raise OSError(errno.ENOSYS, "Function not implemented")
fcntl.flock, socket.gethostname, locks.LEASE_SECONDS = flock, lambda: "another-host", 1.0
"""


def test_without_locks_a_lease_holds_until_its_writer_is_killed(tmp_path, monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr("fcntl.flock", flock)
    monkeypatch.setattr(locks, "_locking_by_device", {})
    monkeypatch.setattr(locks, "LEASE_SECONDS", 1.0)
    store = open_store(tmp_path)
    assert store.exclusion == "lock"
    with holding(WITHOUT_FLOCK + HOLD, tmp_path) as holder:
        monkeypatch.setenv("LEAFCUBE_LOCK_SECONDS", "1.5")
        with pytest.raises(TimeoutError), store.lock("count"):
            pass
        holder.kill()
    monkeypatch.setenv("LEAFCUBE_LOCK_SECONDS", "9")
    began = time.monotonic()
    with store.lock("count"):
        assert time.monotonic() - began > 0.5  # it could not know that the holder had ended
    assert not list(tmp_path.iterdir())
