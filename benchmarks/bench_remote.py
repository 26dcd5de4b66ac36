"""Leaves behind a web server: requests, bytes, and how well latency is hidden."""

import atexit
import functools
import subprocess
import sys
import time

import leafcube as lc
from benchmarks import harness
from benchmarks.bench_tensors import FIELD, ONE_BLOCK, WIDE, consume, leaf_path
from leafcube.store import open_store
from tests.support.webserver import WebServer

LEAVES = 1 if harness.QUICK else 16
LATENCY = 0.030
_SERVE = """
import sys
from tests.support.webserver import WebServer
with WebServer(sys.argv[1], float(sys.argv[2]), lists=True) as server:
    print(server.url, flush=True)
    sys.stdin.read()
"""


@functools.cache
def served(folder, delay):
    """Return the URL of ``folder``, served by another process so that it shares no GIL."""
    command = [sys.executable, "-c", _SERVE, folder, str(delay)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    server = subprocess.Popen(command, cwd=harness.REPOSITORY, text=True, **pipes)
    atexit.register(server.communicate)
    return server.stdout.readline().strip()


def served_hive(delay):
    return served(harness.synthetic_hive("atl03", LEAVES), delay)


def sweep(url):
    consume(lc.open_hive(url).read_tensors(FIELD, **WIDE))


def moczarr_reads(url, subtree=None):
    store = harness.peer("zarr.storage").FsspecStore.from_url(url, read_only=True)
    subtree = ONE_BLOCK if harness.QUICK else subtree
    consume(harness.peer("moczarr").read_tensors(store, FIELD, subtree=subtree, **WIDE))


def _against_moczarr():
    url = served_hive(LATENCY)
    # moczarr is handed the leaves' URLs, while leafcube's time includes finding them.
    leaves = [f"{url}/{leaf.path}" for leaf in lc.open_hive(url).leaves()]
    return lambda: sweep(url), {"moczarr": lambda: consume(map(moczarr_reads, leaves))}


COMPARISONS = (
    harness.Comparison("16 atl03 leaves over HTTP, 30 ms a request", _against_moczarr, 25),
)


class RemoteRatios(harness.Ratios):
    comparisons = COMPARISONS


class Latency:
    timeout = 900

    def setup(self):
        self.near, self.far = served_hive(0.0), served_hive(LATENCY)
        sweep(self.near)

    def time_sweep_with_latency(self):
        sweep(self.far)

    def peakmem_sweep_with_latency(self):
        sweep(self.far)

    def track_slowdown(self):
        """The sweep's time with 30 ms added to each request, over its time with none."""
        jobs = [functools.partial(sweep, url) for url in (self.near, self.far)]
        near, far = harness.medians(*jobs)
        return far / near

    track_slowdown.unit = "times"


class Traffic:
    params = (["leafcube", "moczarr"], ["block", "leaf"])
    param_names = ("reader", "extent")
    timeout = 300

    def setup(self, reader, extent):
        subtree = ONE_BLOCK if extent == "block" else None
        with WebServer(leaf_path("atl03"), lists=True) as self.server:
            if reader == "leafcube":
                consume(lc.read_tensors(self.server.url, FIELD, subtree=subtree, **WIDE))
            else:
                moczarr_reads(self.server.url, subtree)

    def track_requests(self, reader, extent):
        return len(self.server.requests)

    def track_bytes(self, reader, extent):
        return self.server.bytes_sent

    track_requests.unit, track_bytes.unit = "requests", "bytes"


class SmallRequests:
    """Many small objects at 30 ms each, as in a pyramid. The web server also plays S3."""

    params = (["http", "s3"],)
    param_names = ("protocol",)
    timeout = 300
    count = 64 if harness.QUICK else 15_000

    def setup(self, protocol):
        url = served_hive(LATENCY)
        self.keys = [f"{lc.open_hive(url).leaves()[0].path}/zarr.json"] * self.count
        if protocol == "http":
            self.store = open_store(url)
        else:
            hive = harness.synthetic_hive("atl03", LEAVES)
            options = {"endpoint_url": served(hive.parent, LATENCY), "key": "a", "secret": "b"}
            self.store = open_store(f"s3://{hive.name}", options)
        assert all(self.store.overlap(self.store.read, self.keys[:64]))

    def track_seconds(self, protocol):
        return harness.seconds(lambda: self.store.overlap(self.store.read, self.keys))

    def track_cpu_for_each(self, protocol):
        start = time.process_time()
        self.store.overlap(self.store.read, self.keys[:2000])
        return (time.process_time() - start) / len(self.keys[:2000]) * 1e6

    track_seconds.unit, track_cpu_for_each.unit = "seconds", "microseconds"
