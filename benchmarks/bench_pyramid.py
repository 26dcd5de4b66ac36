"""Pyramids and windows: building overviews, reading a level, and pooling years."""

import atexit
import functools
import json
import os
import shutil
import tempfile
import warnings
from pathlib import Path

import numpy as np

import leafcube as lc
from benchmarks import harness
from benchmarks.bench_remote import LATENCY, served
from benchmarks.bench_tensors import WIDE, consume
from leafcube.formats.hive.pyramid import parse_fold
from leafcube.formats.hive.root_coverage import build_root_coverage
from leafcube.formats.zarr.nodes import group
from leafcube.tdigest import folding
from leafcube.writers.overviews import encoding, slabs

FIELD = "h_tdigest"
QUANTILES = (0.02, 0.15, 0.5, 0.85, 0.98)
COLUMNS, CALIFORNIA = (4, 8) if harness.QUICK else (256, 2721)
LEAVES, LEAF_POINTS = (1, 20_000) if harness.QUICK else (4, 5_000_000)
YEARS = ("2019", "2020", "2021", "2022")
FIRST_SHARD = int(lc.morton.to_nested(lc.morton.from_lonlat(-120, 37, 3))[0]) * 4**6
WRITTEN = "2026-01-01T00:00:00+00:00"
FIELDS = {
    "count": {"class": "exact", "method": "sum", "dtype": "int64", "fill_value": 0},
    FIELD: {"class": "approximate", "method": "tdigest_kway", "dtype": "float32"}
    | {"inner_shape": [2], "delta": 4096, "overview_delta": 128},
}


def _store(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data if isinstance(data, bytes) else json.dumps(data).encode())


def _column_objects(rng):
    """Return group 13 of a column: 256 digests of 128 centroids, merged from 2,000 photons."""
    cells, folds = np.arange(256), {name: parse_fold(f, name) for name, f in FIELDS.items()}
    means = np.sort(rng.gamma(2, 8, (256, 128)), axis=1) + rng.uniform(0, 900, (256, 1))
    weights = rng.poisson(24 * np.sin(np.linspace(0, np.pi, 128)), (256, 128)) + 1
    pairs = np.stack([means, weights], axis=-1, dtype=np.float32).reshape(-1, 2)
    digests = folding.Runs(cells, np.arange(257) * 128, pairs)
    slab = slabs.Slab({FIELD: digests}, {"count": slabs.DenseValues(cells, weights.sum(axis=1))})
    traits = {encoding.LATITUDE: "authalic-wgs84"}
    objects = encoding.encode("1" * 10, {13: slab}, folds, traits, role="column", threads=1).objects
    for key in [key for key in objects if key.endswith(".json")]:
        objects[key] = json.loads(objects[key])
        objects[key]["attributes"].pop("leafcube", None)  # zagg stores no checksums
    return objects


def _leaf_documents(column):
    documents = {}
    for key in [key for key in column if key.endswith(".json")]:
        text = json.dumps(column[key]).replace("[256]", f"[{4**10}]")
        documents["19" + key[2:]] = text.replace('level": 13', 'level": 19').encode()
    return documents


def _write_columns(count, root):
    """Write a hive as zagg lays it out, but with empty leaves, and 16 columns' data for all."""
    rng, shards = np.random.default_rng(0), FIRST_SHARD + np.arange(count)
    variants = [_column_objects(rng) for _ in range(min(count, 16))]
    stamp = {"spec": "morton-hive/1", "complete": True, "granule_count": 1, "written_at": WRITTEN}
    groups = {"13": {"regime": "leaf-column", "merges_from_raw": 1, "n_cells": 256}}
    leaf = _leaf_documents(variants[0]) | {"zarr.json": group({"morton_hive_commit": stamp})}
    first_copies = {}
    for at, node in enumerate(lc.morton.to_decimal(lc.morton.from_nested(shards, 9)).tolist()):
        folder = root.joinpath(*node)
        shared = {(f"{node}.zarr", key, 0): data for key, data in leaf.items()}
        shared |= {("all.pyramid.zarr", k, at % 16): v for k, v in variants[at % 16].items()}
        del shared["all.pyramid.zarr", "13/morton/c/0", at % 16]
        for (name, key, variant), data in shared.items():
            path = folder / name / key
            if (original := first_copies.setdefault((key, variant), path)) == path:
                _store(path, data)
            else:
                path.parent.mkdir(parents=True, exist_ok=True)
                os.link(original, path)
        words = lc.morton.from_nested(shards[at] * 256 + np.arange(256), 13)
        _store(folder / "all.pyramid.zarr/13/morton/c/0", words.tobytes())
        made = {"spec": "zagg-column/1", "node": node, "order": 9, "source_cell_order": 19}
        made |= {"window": "all", "fields": FIELDS, "groups": groups}
        attributes = {"role": "column", "zagg_column": made, "morton_hive_commit": stamp}
        _store(folder / "all.pyramid.zarr/zarr.json", group(attributes))
    levels = [{"node": node, "cells": [node + 4]} for node in range(9, -1, -1)]
    pyramid = {
        "spec": "zagg-pyramid/2",
        "overviews": levels,
        "overview": {"all_time": False, "fields": FIELDS},
    }
    manifest = {"spec": "morton-hive/1", "cell_order": 19, "shard_order": 9, "pyramid": pyramid}
    _store(root / "morton_hive.json", manifest)
    _store(root / "coverage.moc", build_root_coverage(shards.tolist(), 9, WRITTEN))


def column_hive(count):
    return harness.generated(f"columns-{count}", functools.partial(_write_columns, count))


def _photons(shard, size, seed):
    """Return photons along the same 240 tracks each time: about 45 in a tenth of the cells."""
    tracks, rng = np.random.default_rng(shard), np.random.default_rng([shard, seed])
    slopes, starts = tracks.choice([0.82, 1.22], 240), tracks.uniform(-1.1, 0.9, 240) * 1024
    rows, own = np.divmod(np.arange(1024 * 240), 240)
    cols = np.rint(slopes[own] * rows + starts[own]).astype(int)
    rows, cols = (axis[(cols >= 0) & (cols < 1024)] for axis in (rows, cols))
    words = lc.morton.from_nested(shard * 4**10 + lc.rowcol_to_rank(rows, cols, 10), 19)
    lon, lat = lc.morton.to_lonlat(words)
    at = np.sort(rng.integers(0, min(words.size, size // 10), size))
    ground = 100 + 20 * np.sin(rows / 150) + 15 * np.cos(cols / 90)
    above = np.where(rng.random(size) < 0.4, rng.normal(0, 0.3, size), rng.gamma(4, 4, size))
    return lon[at], lat[at], ground[at] + above


def _write_leaves(root):
    for shard in range(FIRST_SHARD, FIRST_SHARD + LEAVES):
        lc.write_hive(root, *_photons(shard, LEAF_POINTS, 0), field=FIELD)


def _write_years(root):
    for year in YEARS:
        lon, lat, z = _photons(FIRST_SHARD, LEAF_POINTS // 2, int(year))
        with_times = {
            "times": np.full(z.size, np.datetime64(f"{year}-06-01")),
            "schedule": "yearly",
        }
        lc.write_hive(root, lon, lat, z, field=FIELD, **with_times)


def level_quantiles(root):
    return lc.open_hive(root).select(order=13).quantiles(FIELD, QUANTILES)


def _against_open_surface():
    root, moczarr = column_hive(COLUMNS), harness.peer("moczarr")
    theirs = functools.partial(moczarr.open_surface, str(root), 13, FIELD, quantiles=QUANTILES)
    return functools.partial(level_quantiles, root), {"moczarr": theirs}


def scratch_hive(**options):
    """Return a copy of the leaves, with a pyramid."""
    folder = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    leaves = harness.generated(f"tracks-{LEAVES}-{LEAF_POINTS}", _write_leaves)
    shutil.copytree(leaves, folder / "hive")
    lc.build_overviews(folder / "hive", **options)
    return folder / "hive"


def _strip(root):
    for name in ("all.pyramid.zarr", "all.zarr"):
        for path in list(root.glob(f"**/{name}")):
            shutil.rmtree(path)


def build(root):
    _strip(root)
    lc.build_overviews(root)


def zagg_builds(root):
    _strip(root)
    leaves = lc.open_hive(root).leaves()
    manifest = json.loads((root / "morton_hive.json").read_text())
    with warnings.catch_warnings(action="ignore"):
        backfill = harness.peer("zagg.column_backfill").backfill_columns
        backfill(str(root), manifest, {leaf.id: {None} for leaf in leaves})
        sweep = harness.peer("zagg.sweep_stages").run_stage_sweep
        sweep(str(root), [(leaf.word, None) for leaf in leaves], scope=[leaves[0].id[0]])
    if len(list(root.glob("**/all.zarr/zarr.json"))) != 9:
        raise RuntimeError("zagg did not build the pyramid")


def _against_zagg(**options):
    harness.peer("zagg")
    ours, theirs = scratch_hive(**options), scratch_hive(**options)
    return functools.partial(build, ours), {"zagg": functools.partial(zagg_builds, theirs)}


def sweep(root, **options):
    consume(lc.open_hive(root, **options).read_tensors(FIELD, **WIDE))


COMPARISONS = (
    harness.Comparison("five quantiles of 256 columns at order 13", _against_open_surface, 40),
    harness.Comparison("build the pyramid of 4 atl03 leaves", _against_zagg, 10),
)


class PyramidRatios(harness.Ratios):
    comparisons = COMPARISONS


class Building:
    params = (["13"] if harness.QUICK else ["13", "16-13"],)
    param_names = ("orders",)
    timeout = 600

    def setup(self, orders):
        self.root = scratch_hive(orders=range(13, int(orders[:2]) + 1))

    def peakmem_build(self, orders):
        build(self.root)

    def track_time_over_a_sweep(self, orders):
        """Building, over reading the same leaves into tensors."""
        jobs = lambda: _strip(self.root), lambda: lc.build_overviews(self.root)
        _, building, sweeping = harness.medians(*jobs, lambda: sweep(self.root))
        return building / sweeping

    track_time_over_a_sweep.unit = "times"


class California:
    timeout = 600
    number, repeat, warmup_time = 1, 1, 0

    def setup(self):
        level_quantiles(column_hive(COLUMNS))
        self.url = served(column_hive(CALIFORNIA), LATENCY)

    def time_quantiles_over_http(self):
        level_quantiles(self.url)


class Pooling:
    params = (["tensors", "quantiles"],)
    param_names = ("job",)
    timeout = 300

    def setup(self, job):
        self.root = harness.generated(f"years-{LEAF_POINTS}", _write_years)

    def track_time_over_one_by_one(self, job):
        """Four windows pooled, over the same four read one after another."""

        def read(window):
            if job == "tensors":
                return sweep(self.root, window=window)
            return lc.open_hive(self.root, window=window).quantiles(FIELD, QUANTILES)

        pooled, apart = harness.medians(
            lambda: read(list(YEARS)), lambda: [read(year) for year in YEARS]
        )
        return pooled / apart

    track_time_over_one_by_one.unit = "times"
