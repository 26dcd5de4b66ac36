"""Holding a hive's root coverage and its pyramid against its leaves."""

from collections.abc import Generator, Iterator
from dataclasses import replace

import numpy as np

from leafcube import morton
from leafcube.errors import FormatError
from leafcube.formats.hive.root_coverage import ROOT_COVERAGE
from leafcube.formats.zarr.problems import Problem
from leafcube.readers.hive.catalog import Catalog
from leafcube.readers.hive.commit import Pointer
from leafcube.readers.hive.directory import HiveLeaf
from leafcube.readers.hive.opening import read_catalog
from leafcube.readers.hive.staleness import stale_objects
from leafcube.readers.inspect.findings import Finding, from_error, warning
from leafcube.readers.zarr.shards import exists
from leafcube.store import Store


def _pointers(catalog: Catalog, leaves: list[HiveLeaf]) -> list[Pointer | None]:
    def read(leaf: HiveLeaf) -> Pointer | None:
        try:
            return Pointer(leaf.store)
        except FormatError:
            return None  # the leaf's own check says what is wrong with it

    return catalog.store.overlap(read, leaves)


def _absent_leaves(catalog: Catalog) -> Iterator[Finding]:
    shards = catalog.shards(catalog.everything)
    words = morton.from_nested(shards, catalog.manifest.shard_order)
    leaves, ids = catalog.leaves_at(shards), morton.to_decimal(words).tolist()
    by_shard: dict[str, dict[str | None, Pointer]] = {shard: {} for shard in ids}
    damaged = set()
    for leaf, pointer in zip(leaves, _pointers(catalog, leaves), strict=True):
        if pointer is None:
            damaged.add(leaf.id)
        else:
            by_shard[leaf.id][leaf.window] = pointer
    for shard, pointers in by_shard.items():
        absences = catalog.absences(shard, pointers) if pointers or shard not in damaged else []
        for absence in absences:
            names = (p.root.name for p in pointers.values() if p.root.name in absence)
            folder = catalog.store.child(catalog.manifest.folder(shard)).name
            yield Finding(next(names, folder), Problem((), absence, "missing"))
        for pointer in () if absences else pointers.values():
            name = pointer.root.name
            if pointer.content is not None and pointer.stamp is None:
                yield warning(name, "has no commit stamp, so reads of the hive leave it out")
            elif pointer.content is None and (lost := pointer.orphaned_versions()):
                # Other writers make a version first, and may have been stopped after that.
                yield Finding(name, Problem((), lost, "missing"), is_warning=True)


def _hidden_leaves(catalog: Catalog) -> Iterator[Finding]:
    name = catalog.store.object(ROOT_COVERAGE).name
    if catalog.directory.listed is None:
        if exists(catalog.store, ROOT_COVERAGE):
            yield warning(name, "is not in a known form, so leaves are found by listing folders")
        return
    stored = replace(catalog.directory, listed=None).shards(catalog.everything)
    leaves = catalog.leaves_at(np.setdiff1d(stored, catalog.shards(catalog.everything)))
    for leaf, pointer in zip(leaves, _pointers(catalog, leaves), strict=True):
        if pointer is not None and pointer.stamp_as(None):
            message = f"hides the committed leaf {leaf.path}, which only listing=True reads"
            yield Finding(name, Problem(("ranges",), message, "stale"))


def _stale_levels(catalog: Catalog) -> Iterator[Finding]:
    try:
        if len(catalog.levels) == 1:
            return
    except FormatError as error:
        yield from_error(catalog.store.name, error, "invalid_value")
        return
    try:
        for name, why in stale_objects(catalog):
            yield Finding(name, Problem((), f"is stale: {why}", "stale"))
    except FormatError as error:  # the damaged stamp is reported where it lies
        yield warning(catalog.store.name, f"its pyramid could not be checked: {error}")


def check_hive(root: Store, *, listable: bool) -> Generator[Finding, None, list[str]]:
    """Check what lies at a hive's root; return its leaves, if they cannot be listed."""
    try:
        catalog = read_catalog(root).in_every_window()
    except FormatError as error:
        yield from_error(root.name, error, "invalid_value")
        return []
    leaves = [] if listable else catalog.leaves_at(catalog.shards(catalog.everything))
    yield from _absent_leaves(catalog)
    yield from _hidden_leaves(catalog) if listable else ()
    yield from _stale_levels(catalog)
    return [leaf.path for leaf in leaves]
