"""Writers at once: real processes, and rivals that strike at each step of a write."""

import contextlib
import json
import os
import subprocess
import sys
import time

import pytest

import leafcube as lc
from benchmarks import harness, races
from leafcube.errors import ConflictError
from leafcube.store import Store, locks
from leafcube.store.backend import LocalFiles
from leafcube.writers import racing
from tests.writers.hive.support import write
from tests.writers.support import Fuse, cloud, committed, files

forks = pytest.mark.skipif(not hasattr(os, "fork"), reason="the writers are forked")


@forks
@pytest.mark.parametrize("race", races.RACES)
def test_processes_on_a_disk_all_land(tmp_path, race):
    with contextlib.closing(races.Races(str(tmp_path))) as running:
        for _ in range(3):
            running.trial(race)
    assert running.tallies[race]["trials"] == 3


@forks
@pytest.mark.exhaustive
def test_processes_on_s3_all_land(bucket):
    options = ["--endpoint-url", bucket.endpoint, "--trials", "1", "--writers", "3"]
    command = [sys.executable, "-m", "benchmarks.races", bucket.url, *options]
    result = subprocess.run(command, capture_output=True, text=True, cwd=harness.REPOSITORY)
    assert result.stdout.count(" 1 trials") == len(races.RACES), result.stderr


@forks
@pytest.mark.exhaustive
def test_a_sibling_killed_while_it_draws_a_bar_stops_no_writer():
    script = """
import os, tqdm, leafcube as lc
lock = tqdm.tqdm.get_lock()
if os.fork() == 0:
    lock.acquire()
    os._exit(0)
os.wait()
for shown in (False, True):
    written = lc.write_hive({}, [1], [2], [3], orders=(1, 2, 3), progress=shown)
print(written.points)
"""
    assert subprocess.check_output([sys.executable, "-c", script], timeout=120).strip() == b"1"


@pytest.fixture
def _impatient(monkeypatch):
    """A rival that runs within one of our puts would wait in vain for our claim to end."""
    monkeypatch.setattr(racing, "_FIRST_PAUSE", 0)
    monkeypatch.setattr(racing, "_CLAIM_SECONDS", 0)


def add(store, height, lon=10, field=races.FIRST):
    races.Write(store, None, height, lon, field)()


class Rivalled(dict):
    """A store in which another write runs from start to end just after the n-th put."""

    def __init__(self, objects, puts, rival):
        super().__init__(objects)
        self.puts, self.rival = puts, rival

    def __setitem__(self, key, value):
        super().__setitem__(key, value)
        self.puts -= 1
        if self.puts == 0:
            self.rival(self)


@pytest.mark.usefixtures("_impatient")
@pytest.mark.parametrize("exclusion", ["conditional", "none"])
@pytest.mark.parametrize(
    ("is_new", "ours", "theirs"),
    [
        (False, {}, {}),
        (True, {}, {}),
        (False, {"lon": 50}, {"lon": 90}),
        (False, {"lon": 50, "field": "a"}, {"lon": 90, "field": "b"}),
    ],
)
def test_a_rival_at_any_step_costs_nothing(monkeypatch, exclusion, is_new, ours, theirs):
    monkeypatch.setattr(Store, "exclusion", exclusion)
    start = {}
    if not is_new:
        add(start, 0)
    alone = Fuse(start)
    add(alone, 1, **ours)
    # The objects of one version are all alike to a rival.
    steps = [n for n, key in enumerate(alone.log, 1) if "/5/" not in key and key in alone]
    for puts in {1, *steps}:
        store = Rivalled(start, puts, lambda store: add(store, 2, **theirs))
        add(store, 1, **ours)
        if store.puts > 0:
            continue
        fields = json.loads(store["morton_hive.json"])["leafcube"]["fields"]
        found = [item for field in fields for item in races.weights(store, None, field).items()]
        assert sorted(found) == [(height, races.POINTS) for height in range(is_new, 3)]
        for leaf in lc.open_hive(store).leaves():
            stamp = json.loads(store[f"{leaf.path}/zarr.json"])["attributes"]["morton_hive_commit"]
            assert {f"5/{field}" for field in fields} <= stamp["content_hashes"]["arrays"].keys()
            statistics = json.loads(store[f"{leaf.path.rpartition('/')[0]}/stats.json"])
            assert statistics["content_hashes"] == stamp["content_hashes"]
            versions = {key[len(leaf.path) :].split("/")[1] for key in store if leaf.path in key}
            assert versions == {"zarr.json", stamp["current"]}


@pytest.mark.usefixtures("_impatient")
def test_with_no_exclusion_a_lost_update_is_an_error_and_keeps_the_old_data(monkeypatch):
    """The rival takes us for dead, and commits between our last look at the stamp and our put."""

    class Blind(dict):
        is_due = False

        def __setitem__(self, key, value):
            if self.is_due and key.endswith(".zarr/zarr.json"):
                self.is_due = False
                add(self, 2)
            super().__setitem__(key, value)

    monkeypatch.setattr(Store, "exclusion", "none")
    store = Blind()
    add(store, 0)
    store.is_due = True
    with pytest.raises(TimeoutError, match="both writers again"):
        add(store, 1)
    assert races.weights(store, None, races.FIRST) == {0: races.POINTS, 1: races.POINTS}
    add(store, 2)
    add(store, 1)
    assert races.weights(store, None, races.FIRST) == dict.fromkeys(range(3), races.POINTS)


@forks
def test_processes_with_no_locks_and_slow_puts_all_land(tmp_path, monkeypatch):
    put = LocalFiles.put

    def slow(self, path, *arguments, **options):
        time.sleep(0.02 * path.endswith((".zarr/zarr.json", "hive.json", "coverage.moc")))
        put(self, path, *arguments, **options)

    add({}, 0)
    monkeypatch.setattr(locks, "locking", lambda path: "absent")
    monkeypatch.setattr(LocalFiles, "put", slow)
    workers = [races.Worker() for _ in range(4)]
    try:
        for height, worker in enumerate(workers):
            worker.connection.send(races.Write(str(tmp_path), None, height, 10 + 20 * (height > 2)))
        for worker in workers:
            worker.result()
    finally:
        for worker in workers:
            worker.kill()
    assert races.weights(tmp_path, None, races.FIRST) == dict.fromkeys(range(4), races.POINTS)
    assert not list(tmp_path.rglob("*.claim"))


@pytest.mark.usefixtures("_impatient")
@pytest.mark.parametrize("exclusion", ["conditional", "none"])
@pytest.mark.parametrize("removal_is_rival", [False, True])
def test_a_leaf_that_is_emptied_and_filled_at_once_stays_listed(
    monkeypatch, exclusion, removal_is_rival
):
    monkeypatch.setattr(Store, "exclusion", exclusion)
    add(start := {}, 0, lon=50)
    races.Write(start, None, 1, 10, is_named=True)()
    calls = [lambda store: lc.remove(store, "height 1"), lambda store: add(store, 2)]
    ours, rival = calls[::-1] if removal_is_rival else calls
    ours(alone := Fuse(start))
    for puts in range(1, len(alone.log)):
        ours(store := Rivalled(start, puts, rival))
        if store.puts <= 0:
            assert races.weights(store, None, races.FIRST) == {0: races.POINTS, 2: races.POINTS}


def test_a_writer_whose_field_was_undone_says_so_and_can_run_again(monkeypatch):
    """With no exclusion, a rival stores a manifest that it read before ours was stored."""
    monkeypatch.setattr(Store, "exclusion", "none")
    add(start := {}, 0)

    def rival(store):
        store["morton_hive.json"] = start["morton_hive.json"]
        add(store, 2, field="b")

    add(alone := Fuse(start), 1, field="a")
    store = Rivalled(start, 3, rival)
    assert alone.log[1] == "morton_hive.json"
    with pytest.raises(ConflictError, match="undone the field 'a'"):
        add(store, 1, field="a")
    add(store, 1, field="a")
    found = [races.weights(store, None, field) for field in (races.FIRST, "a", "b")]
    assert found == [{height: races.POINTS} for height in range(3)]


def test_a_commit_whose_reply_is_lost_is_not_undone(monkeypatch):
    store, put = {}, Store.write

    def lossy(self, key, data, **condition):
        put(self, key, data, **condition)
        if condition:
            raise ConflictError("the retry met the first attempt")

    monkeypatch.setattr(Store, "write", lossy)
    add(store, 0)
    add(store, 1)
    assert races.weights(store, None, races.FIRST) == {0: races.POINTS, 1: races.POINTS}


def test_what_killed_writers_left_is_cleared(tmp_path):
    write(tmp_path, cloud(spread=0.01))
    (leaf,) = committed(tmp_path).values()
    count = len(files(tmp_path))
    (leaf / f"run-{'0' * 32}-00000200").mkdir()
    for path in (
        leaf / f"run-{'0' * 32}-00000200" / ".0.abc.partial",
        leaf / ".zarr.json.abc.partial",
        leaf.with_name(".stats.json.abc.partial"),
        tmp_path / ".morton_hive.json.abc.partial",
        tmp_path / ".coverage.moc.abc.partial",
    ):
        path.write_bytes(b"half")
    write(tmp_path, cloud(1, spread=0.01), if_exists="append")
    assert len(files(tmp_path)) == count


def test_a_full_disk_is_left_no_fuller():
    class Full(dict):
        def __setitem__(self, key, value):
            if key.endswith("morton/c/0"):
                raise OSError("no space left")
            super().__setitem__(key, value)

    add(before := {}, 0)
    with pytest.raises(OSError, match="no space"):
        add(store := Full(before), 1)
    assert store == before


def test_leaves_committed_before_a_failure_are_listed(tmp_path):
    west, east = cloud(spread=0.01), cloud(centre=(10, -60), spread=0.01)
    write(tmp_path, east)
    next(tmp_path.glob("**/h_tdigest/c/0")).unlink()
    both = [[*one, *other] for one, other in zip(west, east, strict=True)]
    both[2][-1] = 0.0
    with pytest.raises(lc.FormatError, match="missing"):
        write(tmp_path, both, if_exists="append", threads=1)
    assert len(lc.open_hive(tmp_path).leaves()) == 2
