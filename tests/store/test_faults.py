"""Through a proxy that misbehaves, every reader gives the right values or an error."""

import collections
import shutil
import threading

import numpy as np
import pytest
import zarr

import leafcube as lc
from leafcube.store import remote
from tests.support.leaves import assert_same_blocks, random_digest, write_leaf
from tests.support.proxy import FaultyProxy
from tests.support.webserver import WebServer

IMAGE = np.random.default_rng(0).integers(1, 999, (64, 64)).astype("u2")


def some_leaf(path, seed, **layout):
    rng = np.random.default_rng(seed)
    digests = {int(cell): random_digest(rng) for cell in rng.choice(256, 40 + seed, replace=False)}
    return write_leaf(path, digests, observed=rng.choice(256, 30).tolist(), **layout)


def tensors(store, options=None):
    return list(
        lc.read_tensors(store, "h_tdigest", fit="degrade_resolution", storage_options=options)
    )


def flat(blocks):
    return np.concatenate([part.ravel() for block in blocks for part in block[:2]])


def asdf_tile(url, options):
    with lc.open_asdf(f"{url}/image.asdf", storage_options=options) as file:
        return file.get_ndarray("image")[3:40, 5:9]


def hive_blocks(url, options):
    hive = lc.open_hive(f"{url}/hive", storage_options=options)
    return flat(hive.read_tensors("h_tdigest", fit="degrade_resolution"))


READERS = {
    "leaf": lambda url, options: flat(tensors(f"{url}/leaf", options)),
    "hive": hive_blocks,
    "array": lambda url, options: lc.open_array(f"{url}/array", storage_options=options)[5:50],
    "asdf": asdf_tile,
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("faults")
    some_leaf(root / "leaf", 0)
    lc.write_hive(
        root / "hive", [10.0, 10.0, 40.0], [5.0, 5.0, 5.0], [1.2, 7.0, 3.3], orders=(2, 3, 5)
    )
    zarr.create_array(root / "array", data=IMAGE, chunks=(8, 8), shards=(32, 64))
    lc.write_asdf(root / "image.asdf", {"image": IMAGE})
    return root


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(remote, "FIRST_PAUSE", 0.001)


@pytest.fixture(params=["http", "s3"])
def proxied(request, folder):
    """(proxy, URL, storage options)"""
    if request.param == "http":
        with WebServer(folder) as server, FaultyProxy(server.url) as proxy:
            yield proxy, proxy.url, None
        return
    bucket = request.getfixturevalue("public_bucket").upload(folder)
    with FaultyProxy(bucket.endpoint) as proxy:
        # botocore pauses for up to a second before its first retry, and then ever longer.
        hasty = {"retries": {"total_max_attempts": 2}}
        yield proxy, bucket.url, {"endpoint_url": proxy.url, "anon": True, "config_kwargs": hasty}


def once_each(fault):
    seen, lock = collections.Counter(), threading.Lock()

    def pick(path, headers):
        with lock:
            seen[path, headers["Range"]] += 1
            return fault if seen[path, headers["Range"]] == 1 else None

    return pick


def at_request(number, fault):
    """Spoil one request, and every retry of it."""
    order, lock = {}, threading.Lock()

    def pick(path, headers):
        with lock:
            return (
                fault if order.setdefault((path, headers["Range"]), len(order)) == number else None
            )

    return pick


@pytest.mark.parametrize("fault", ["delay", "reset", "truncate", 500, 503])
def test_a_passing_fault_at_every_request_is_retried(folder, fault):
    with WebServer(folder) as server, FaultyProxy(server.url) as proxy:
        for read in READERS.values():
            proxy.fault = once_each(fault)
            np.testing.assert_array_equal(read(proxy.url, None), read(folder, None))


@pytest.mark.parametrize("fault", ["reset", "truncate", 500, 503])
def test_a_passing_fault_in_the_digests_is_retried(proxied, folder, fault):
    proxy, url, options = proxied
    first_time = once_each(fault)
    proxy.fault = lambda path, headers: (
        first_time(path, headers) if "h_tdigest/c/" in path else None
    )
    np.testing.assert_array_equal(READERS["leaf"](url, options), READERS["leaf"](folder, None))
    assert sum("h_tdigest/c/" in path for path, _ in proxy.requests) == 4


def test_a_server_that_ignores_range_still_gives_the_right_bytes(proxied, folder):
    proxy, url, options = proxied
    proxy.fault = lambda *_: "ignore range"
    for read in READERS.values():
        np.testing.assert_array_equal(read(url, options), read(folder, None))


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("fault", [403, 500, "reset", "truncate"])
def test_a_lasting_fault_at_any_request_is_an_error(folder, reader, fault):
    with WebServer(folder) as server, FaultyProxy(server.url) as proxy:
        READERS[reader](proxy.url, None)
        for number in range(len({(path, headers["Range"]) for path, headers in proxy.requests})):
            proxy.fault = at_request(number, fault)
            with pytest.raises(PermissionError if fault == 403 else OSError) as caught:
                READERS[reader](proxy.url, None)
            assert not isinstance(caught.value, FileNotFoundError)


@pytest.mark.parametrize("fault", [403, 503, "truncate", "shorten", "wrong range"])
def test_a_lasting_fault_in_the_digests_is_given_up_on(proxied, fault):
    proxy, url, options = proxied
    proxy.fault = lambda path, _: fault if "h_tdigest/c/" in path else None
    with pytest.raises(
        PermissionError if fault == 403 else OSError, match="h_tdigest/c/0"
    ) as caught:
        READERS["leaf"](url, options)
    assert not isinstance(caught.value, FileNotFoundError)
    tries = sum("h_tdigest/c/" in path for path, _ in proxy.requests)
    assert tries == (1 if fault in (403, "wrong range") else 2 if options and fault == 503 else 5)


class Swap:
    """Replaces a leaf just before a given request."""

    def __init__(self, live, new, number):
        self.live, self.new, self.left = live, new, number
        self.lock = threading.Lock()

    def __call__(self, *request):
        with self.lock:
            self.left -= 1
            if self.left == -1:
                shutil.rmtree(self.live)
                shutil.copytree(self.new, self.live, copy_function=shutil.copy)


class SwappingStore(zarr.storage.WrapperStore):
    """Tells no versions, so only the stamp can reveal a replacement."""

    async def get(self, key, prototype, byte_range=None):
        self.before_request()
        return await self._store.get(key, prototype, byte_range)


@pytest.mark.parametrize("through", ["http", "zarr"])
@pytest.mark.parametrize("layout", [{}, {"shard_cells": None, "chunk": 64}])
def test_a_leaf_replaced_at_any_moment_gives_one_version_or_an_error(tmp_path, through, layout):
    old, new = (
        some_leaf(tmp_path / name, seed, **layout) for seed, name in enumerate(["old", "new"])
    )
    versions, live, outcomes = [flat(tensors(old)), flat(tensors(new))], tmp_path / "live", set()
    wrapped = SwappingStore(zarr.storage.LocalStore(live))
    with WebServer(live) as server, FaultyProxy(server.url) as proxy:
        for number in range(16):
            shutil.rmtree(live, ignore_errors=True)
            shutil.copytree(old, live, copy_function=shutil.copy)
            proxy.fault = wrapped.before_request = Swap(live, new, number)
            try:
                values = flat(tensors(proxy.url if through == "http" else wrapped))
            except (OSError, lc.FormatError):
                outcomes.add("error")
            else:
                (version,) = (i for i in (0, 1) if np.array_equal(values, versions[i]))
                outcomes.add(version)
    assert outcomes == {0, 1, "error"}


def test_a_local_leaf_replaced_after_it_was_opened(tmp_path):
    blocks = lc.read_tensors(some_leaf(tmp_path / "leaf", 0), "h_tdigest", fit="degrade_resolution")
    some_leaf(tmp_path / "leaf", 1)
    with pytest.raises(OSError, match="replaced while it was being read"):
        list(blocks)
    assert_same_blocks(tensors(tmp_path / "leaf"), tensors(some_leaf(tmp_path / "same", 1)))
