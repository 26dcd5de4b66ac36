"""What keeps a pyramid true while leaves are written, and what finds the leaves to build on."""

import contextlib
from collections.abc import Iterable, Sequence

from leafcube import morton, pool
from leafcube._warnings import warn
from leafcube.errors import ObjectChangedError
from leafcube.formats.hive.manifest import ALL_TIME
from leafcube.readers.hive.opening import read_catalog
from leafcube.store import Store
from leafcube.writers.overviews.builder import Builder, Site, stages, unstamp
from leafcube.writers.overviews.places import Place
from leafcube.writers.overviews.recipe import (
    Recipe,
    Wishes,
    redeclare,
    survey_fields,
    undeclared_fields,
)

_COLUMN_ENDING = ".pyramid.zarr"
ATTEMPTS = 4
_SITES_AHEAD = 4


def _shards(store: Store) -> list[str]:
    catalog = read_catalog(store)
    words = morton.from_nested(catalog.shards(catalog.everything), catalog.manifest.shard_order)
    return sorted(morton.to_decimal(words).tolist())


def find_leaves(recipe: Recipe) -> list[Site]:
    """Return each shard and window that may have a leaf, or that still has a column."""
    manifest, shards = recipe.manifest, _shards(recipe.store)
    if manifest.schedule is None:
        return [Site(shard, None) for shard in shards]

    def sites(shard: str) -> set[Site]:
        folder = manifest.folder(shard)
        names = recipe.store.list(folder)
        leaves = filter(None, (manifest.parse_leaf_path(f"{folder}/{name}") for name in names))
        labels = {
            name.removesuffix(_COLUMN_ENDING) for name in names if name.endswith(_COLUMN_ENDING)
        }
        return {Site(*leaf) for leaf in leaves} | {Site(shard, w) for w in labels - {ALL_TIME}}

    return sorted(site for found in recipe.store.overlap(sites, shards) for site in found)


def by_window(leaves: Iterable[Site]) -> dict[str | None, list[str]]:
    shards: dict[str | None, list[str]] = {}
    for shard, window in sorted(leaves):
        shards.setdefault(window, []).append(shard)
    return shards


def _unstamp_above(recipe: Recipe, leaves: Sequence[Site]) -> None:
    """Unstamp all that the declared pyramid has above some leaves, from the bottom up."""
    if recipe.pyramid is None or recipe.manifest.path_grouping != 1:
        return
    nodes = set(recipe.pyramid.levels.values())
    for stage in stages(recipe, leaves):
        due = [site for site in stage if recipe.order_of(site.node) in nodes]
        recipe.store.overlap(lambda site: unstamp(recipe.derived(*site)), due)


def declare(store: Store, leaves: Sequence[Site], wishes: Wishes) -> Recipe:
    """Declare the pyramid that is wished for, with the fields of the first of ``leaves``."""

    def change(old: Recipe) -> Recipe:
        places = (Place.read(old.leaf(*site), *site) for site in leaves)
        if (leaf := next((place for place in places if place.attributes), None)) is None:
            raise ValueError(f"{store.name} has no committed leaf to build overviews of")
        found = survey_fields(old, leaf.commit())
        new = old.with_block(wishes.block(old, *found))
        if obstacle := new.obstacle():
            raise ValueError(f"overviews cannot be built on {store.name}: {obstacle}")
        if not old.obstacle() and new.gives_same(old):
            return old
        # Readers notice that an object lacks a field, but not that its delta or order is another.
        if old.obstacle() or wishes != Wishes():
            _unstamp_above(old, leaves)
        return new

    return redeclare(store, change)


def invalidate(store: Store, shard: str, window: str | None = None) -> None:
    """Withdraw the column of a leaf and every overview above it, if the hive declares any.

    A writer calls this just before and just after it commits the leaf.
    """
    _unstamp_above(Recipe.read(store), [Site(shard, window)])


def _rebuild(store: Store, changed: Sequence[Site], threads: int) -> None:
    recipe = Recipe.read(store)
    if recipe.pyramid is None:
        return
    if obstacle := recipe.obstacle():
        warn(
            f"the overviews above the written leaves of {store.name} were withdrawn and not "
            f"rebuilt, since {obstacle}; run `leafcube overviews`"
        )
        return
    leaves = sorted({*find_leaves(recipe), *changed})
    if undeclared_fields(recipe):
        recipe = declare(store, [*changed, *leaves], Wishes())
        changed = leaves
    builder = Builder(recipe, by_window(leaves), threads)
    for stage in stages(recipe, changed):
        overlaps = store.waits or threads > 1
        list(pool.ordered(builder, stage, threads=1, waits=overlaps, ahead=_SITES_AHEAD))


def refresh(
    store: Store, leaves: Iterable[tuple[str, str | None]], threads: int | None = None
) -> None:
    """Build what is due above ``leaves``, which are (shard id, window), if a pyramid is declared.

    The leaves are committed by now, and readers do without what is not built. So damage elsewhere
    in the hive is a warning, and a race that is lost again and again is left to the winner.
    """
    changed = [Site(*leaf) for leaf in leaves]
    try:
        for _ in range(ATTEMPTS if changed else 0):
            with contextlib.suppress(ObjectChangedError):
                return _rebuild(store, changed, pool.thread_count(threads))
    except ValueError as error:
        warn(f"the points are stored, but the overviews above them were not rebuilt: {error}")
    return None
