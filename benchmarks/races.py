"""Writers in separate processes on one hive, some killed at random, with a reader beside them.

    python -m benchmarks.races FOLDER
    python -m benchmarks.races s3://BUCKET/PREFIX --endpoint-url URL

Each writer's points have a height of their own, so the hive tells whose it holds and how often.
"""

import argparse
import collections
import contextlib
import dataclasses
import functools
import importlib
import json
import multiprocessing
import multiprocessing.connection
import random
import re
import time
import traceback
import uuid
import warnings

import google_crc32c
import numpy as np

import leafcube as lc
from leafcube.store import open_store

RACES = ("one leaf", "other leaves", "other fields", "removals", "conversion")
ORDERS, POINTS, FIRST = (3, 4, 5), 20, "h_tdigest"


@dataclasses.dataclass(frozen=True)
class Write:
    root: str
    storage_options: dict | None
    height: int
    lon: float
    field: str = FIRST
    is_named: bool = False
    removes: bool = False
    """Whether it takes out what the same write put in."""

    def __call__(self):
        name = f"height {self.height}" if self.is_named else None
        if self.removes:
            lc.remove(self.root, name, storage_options=self.storage_options, threads=1)
            return
        lon, lat = self.lon + np.linspace(0, 0.01, POINTS), np.full(POINTS, 20.0)
        options = {"orders": ORDERS, "storage_options": self.storage_options, "threads": 1}
        z = np.full(POINTS, self.height)
        options |= {"field": self.field, "source": name, "if_exists": "append"}
        lc.write_hive(self.root, lon, lat, z, **options)


def make_older(root, storage_options=None, number=2):
    """Relabel a hive of unnamed points as one of an older format, which had no list of sources."""
    store = open_store(root, storage_options)
    documents = {key: json.loads(store.read(key)) for key in _keys_under(store) if ".json" in key}
    manifest, coverage = documents["morton_hive.json"], json.loads(store.read("coverage.moc"))
    manifest["leafcube"]["format"] = number
    del manifest["leafcube"]["products"]
    coverage.pop("leafcube", None)
    changed = {"morton_hive.json": manifest, "coverage.moc": coverage}
    for key in [key for key in documents if key.endswith("/sources.json")]:
        version = key.removesuffix("/sources.json")
        entries = {field: own for field, (own,) in documents[key].items()}
        checksums = {}
        if lines := {field: e["timeline"] for field, e in entries.items() if "timeline" in e}:
            times = json.loads(store.read(f"{version}/temporal.toc")) | {"leafcube": lines}
            changed[f"{version}/temporal.toc"] = times
            checksums["temporal.toc"] = google_crc32c.value(json.dumps(times).encode())
        for folder in (version, version.rpartition("/")[0]):
            changed[f"{folder}/zarr.json"] = documents[f"{folder}/zarr.json"]
            stamp = changed[f"{folder}/zarr.json"]["attributes"]["morton_hive_commit"]
            checksums = stamp["leafcube"]["crc32c"] | checksums
            del checksums["sources.json"]
            batches = {field: entry["fingerprints"] for field, entry in entries.items()}
            stamp["leafcube"] = {"format": number, "batches": batches, "crc32c": checksums}
        store.delete(key)
    for key, document in changed.items():
        store.write(key, json.dumps(document).encode())


def weights(root, storage_options, field):
    """Return the weight that a reader finds at each height."""
    hive = lc.open_hive(root, storage_options=storage_options)
    found = collections.Counter()
    for block in hive.read_tensors(field, binning="histogram", z_window=(-0.5, 1), n_bins=32):
        found.update(dict(enumerate(block.tensor.sum(axis=(0, 1)).tolist())))
    return +found


@dataclasses.dataclass(frozen=True)
class Read:
    root: str
    storage_options: dict | None
    least: frozenset
    doomed: frozenset
    """The heights that are being removed."""

    def __call__(self):
        """Return the heights seen, or None for an error. A warning counts as one."""
        with warnings.catch_warnings(), contextlib.suppress(OSError, lc.FormatError, UserWarning):
            warnings.simplefilter("error", UserWarning)
            found = weights(self.root, self.storage_options, FIRST)
            assert set(found.values()) == {POINTS}, f"a reader saw {found}"
            assert self.least <= found.keys(), f"a reader saw {found}, after {set(self.least)}"
            return frozenset(found) - self.doomed
        return None


def _serve(connection):
    warnings.simplefilter("ignore")
    while True:
        job = connection.recv()
        try:
            connection.send((job(), None))
        except Exception:
            connection.send((None, traceback.format_exc()))


class Worker:
    """A process that is kept between trials, since a new one is slow to connect to S3."""

    def __init__(self):
        context = multiprocessing.get_context("fork")
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(theirs,), daemon=True)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # of threads, which survive a fork
            self.process.start()
        theirs.close()

    def result(self):
        value, error = self.connection.recv()
        assert error is None, error
        return value

    def kill(self):
        self.process.kill()
        self.process.join()
        self.connection.close()


def _keys_under(store):
    for name, is_folder in store.list().items():
        below = _keys_under(store.child(name)) if is_folder else [None]
        yield from (name if key is None else f"{name}/{key}" for key in below)


def _check(done, cut_off):
    for field in {write.field for write in done}:
        found = weights(done[0].root, done[0].storage_options, field)
        needed = {write.height for write in done if write.field == field and not write.removes}
        allowed = needed | {write.height for write in cut_off if write.field == field}
        assert needed <= found.keys() <= allowed, f"{field} has {found}, and needs {needed}"
        assert set(found.values()) == {POINTS}, f"{field} has {found}"


def _judge(done, killed):
    """Check the hive as the race left it, and again once the killed writers' work is finished."""
    _check(done, killed)
    # A further write to a leaf clears what a killed one left of it. A new field goes to every leaf.
    spreads = any(write.field != FIRST for write in killed)
    lons = {write.lon for write in killed + done * spreads}
    further = [dataclasses.replace(done[0], height=9 + n, lon=lon) for n, lon in enumerate(lons)]
    for write in [*killed, *further]:
        try:
            write()
        except ValueError as error:  # a removal that was killed when it had just finished
            if "has no source" not in str(error):
                raise
    everyone = [*done, *killed, *further]
    if killed:
        _check(everyone, [])
    store = open_store(done[0].root, done[0].storage_options)
    keys, leaves = list(_keys_under(store)), len({w.lon for w in everyone if not w.removes})
    versions = {found[0] for key in keys if (found := re.match(".*/run-[^/]*", key))}
    assert len(versions) == leaves, f"versions are left over: {versions}"
    assert not [key for key in keys if key.endswith(".partial")], keys
    arrays = collections.Counter(key.split("/")[-2] for key in keys if key.endswith("/zarr.json"))
    assert all(arrays[write.field] == leaves for write in everyone), arrays
    assert sum(key.endswith("/sources.json") for key in keys) == leaves, "a leaf is not converted"
    assert (
        len(lc.open_hive(done[0].root, storage_options=done[0].storage_options).leaves()) == leaves
    )
    store.delete("")


class Races:
    def __init__(self, root, storage_options=None, *, most=8, seed=0):
        self.root, self.storage_options, self.most = root, storage_options, most
        self.random = random.Random(seed)
        self.tallies = {race: collections.Counter() for race in RACES}
        self.workers, self.seconds = {}, 0.05
        Write(warm := {}, None, 0, 10)()  # so that no forked process loads the kernels anew
        weights(warm, None, FIRST)

    def close(self):
        for worker in self.workers.values():
            worker.kill()

    def _start(self, name, job):
        if name not in self.workers:
            self.workers[name] = Worker()
        self.workers[name].connection.send(job)

    def _run(self, writes, read, tally):
        """Run the writes at once, kill some, and return those that were cut off."""
        began, running, killed = time.monotonic(), set(writes), []
        doomed = [name for name in writes if self.random.random() < 0.2]
        deaths = {name: began + self.random.uniform(0, self.seconds) for name in doomed}
        for name, job in (writes | {"reader": read}).items():
            self._start(name, job)
        running.add("reader")
        while running:
            names = {self.workers[name].connection: name for name in running}
            pause = max(min(deaths.values()) - time.monotonic(), 0) if deaths else None
            for name in map(names.get, multiprocessing.connection.wait(names, pause)):
                seen = self.workers[name].result()
                running.remove(name)
                deaths.pop(name, None)
                if name == "reader":
                    tally["reads" if seen else "reads that raised"] += 1
                    read = dataclasses.replace(read, least=seen or read.least)
                    if running:
                        self._start(name, read)
                        running.add(name)
            for name in [name for name, when in deaths.items() if when <= time.monotonic()]:
                self.workers.pop(name).kill()
                running.remove(name)
                killed.append(writes[name])
                del deaths[name]
        self.seconds = 0.8 * (time.monotonic() - began)
        return killed

    def _call(self, job):
        self._start("judge", job)
        self.workers["judge"].result()

    def trial(self, race):
        place = f"{self.root}/{uuid.uuid4().hex}", self.storage_options
        earlier, writes = [Write(*place, 0, 10)], {}
        self._call(earlier[0])
        for n in range(1, 1 + self.random.randint(2, self.most)):
            leaf = {"one leaf": 0, "other leaves": n}.get(race, n % 3)
            field = f"field{n}" if race == "other fields" else FIRST
            writes[n] = Write(*place, n, 10 + 20 * leaf, field, is_named=race in RACES[3:])
            if race == "removals" and self.random.random() < 0.5:
                self._call(writes[n])
                writes[n] = dataclasses.replace(writes[n], removes=True)
        if race == "conversion":
            earlier.append(Write(*place, 31, 90))
            self._call(earlier[-1])
            self._call(functools.partial(make_older, *place))
        doomed = frozenset(write.height for write in writes.values() if write.removes)
        tally = self.tallies[race]
        killed = self._run(writes, Read(*place, frozenset([0]), doomed), tally)
        done = [*earlier, *(write for write in writes.values() if write not in killed)]
        self._call(functools.partial(_judge, done, killed))
        tally.update(trials=1, writers=len(writes), killed=len(killed))


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("root")
    parser.add_argument("--endpoint-url")
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--writers", type=int, default=8, choices=range(2, 9))
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if "://" in arguments.root:
        importlib.import_module("s3fs")  # once, for every process
    options = arguments.endpoint_url and {"endpoint_url": arguments.endpoint_url}
    races = Races(arguments.root, options, most=arguments.writers, seed=arguments.seed)
    with contextlib.closing(races):
        for trial in range(1, arguments.trials + 1):
            for race in RACES:
                races.trial(race)
            for race, tally in races.tallies.items():
                if trial % 5 == 0 or trial == arguments.trials:
                    counts = ", ".join(f"{n} {what}" for what, n in sorted(tally.items()))
                    print(f"{race}: {counts}", flush=True)


if __name__ == "__main__":
    main()
