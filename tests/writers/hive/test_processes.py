"""Exports by real processes, some of which are killed midway."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import distributed
import pytest

import leafcube as lc
from tests.support.webserver import WebServer
from tests.writers.support import SMALL, cloud, committed, files, run

FIELD = "h_tdigest"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """A hive's server, slow enough to catch an export in the act, and an unbroken export."""
    root, output = tmp_path_factory.mktemp("hive"), tmp_path_factory.mktemp("local")
    lc.write_hive(root, *cloud(spread=3), orders=SMALL)
    with WebServer(root, delay=0.02) as server:
        lc.export_tensors(server.url, FIELD, output)
        yield server.url, len(committed(root)), files(output)


@pytest.fixture(scope="module")
def cluster():
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        yield cluster


def finished_parts(output):
    return len(list(output.glob("_parts/*/*.json")))


def wait_for_parts(output, is_running):
    deadline = time.monotonic() + 120
    while finished_parts(output) < 2:
        assert is_running()
        assert time.monotonic() < deadline
        time.sleep(0.002)


def test_a_killed_export_resumes_to_the_same_bytes(served, tmp_path):
    url, leaves, unbroken = served
    arguments = ["tensors", url, FIELD, "-o", str(tmp_path), "-q"]
    with subprocess.Popen([sys.executable, "-m", "leafcube", *arguments]) as process:
        wait_for_parts(tmp_path, lambda: process.poll() is None)
        process.kill()
    assert 2 <= finished_parts(tmp_path) < leaves
    assert run(*arguments).exit_code == 0
    assert files(tmp_path) == unbroken


@pytest.mark.skipif(os.name != "posix", reason="only there can SIGTERM be handled")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_stopped_export_leaves_the_old_file_and_nothing_else(served, tmp_path, number):
    (scratch := tmp_path / "scratch").mkdir()
    (output := tmp_path / "out.npz").write_bytes(b"old")
    # A job in the background of a shell starts with Ctrl-C ignored.
    script = "import signal as s, leafcube.cli as c; s.signal(2, s.default_int_handler); c.main()"
    command = [sys.executable, "-c", script, "tensors", served[0], FIELD, "-o", output, "-q"]
    with subprocess.Popen(command, env=os.environ | {"TMPDIR": str(scratch)}) as process:
        while not (any(scratch.glob("*/*")) and any(tmp_path.glob(".*.partial"))):
            assert process.poll() is None
            time.sleep(0.002)
        process.send_signal(number)
    assert process.returncode != 0
    assert set(tmp_path.rglob("*")) == {scratch, output}
    assert output.read_bytes() == b"old"


def test_two_workers_equal_a_local_export(served, cluster, tmp_path):
    url, _, unbroken = served
    result = run("tensors", url, FIELD, "-o", tmp_path, "--scheduler", cluster.scheduler_address)
    assert result.exit_code == 0, result.output
    assert files(tmp_path) == unbroken


def test_a_worker_killed_midway_changes_nothing(served, cluster, tmp_path):
    url, leaves, unbroken = served
    with distributed.Client(cluster, set_as_default=False) as client:
        victim = min(client.run(os.getpid).values())
    with ThreadPoolExecutor(1) as background:
        export = background.submit(
            lc.export_tensors, url, FIELD, tmp_path, scheduler=cluster.scheduler_address
        )
        wait_for_parts(tmp_path, lambda: not export.done())
        os.kill(victim, getattr(signal, "SIGKILL", signal.SIGTERM))
        assert finished_parts(tmp_path) < leaves
        export.result()
    assert files(tmp_path) == unbroken


def test_a_bad_leaf_on_a_worker_is_named(cluster, tmp_path):
    lc.write_hive(tmp_path / "hive", *cloud(spread=1), orders=SMALL)
    name, leaf = list(committed(tmp_path / "hive").items())[-1]
    next(leaf.glob("run-*/9/h_tdigest/c/0")).write_bytes(b"cut short")
    with pytest.raises(lc.FormatError, match=name):
        lc.export_tensors(
            tmp_path / "hive", FIELD, tmp_path / "out.zarr", scheduler=cluster.scheduler_address
        )


def test_an_output_that_workers_do_not_share_is_not_marked_complete(served, cluster):
    with pytest.raises(OSError, match="every worker shares"):
        lc.export_tensors(served[0], FIELD, {}, scheduler=cluster.scheduler_address)
