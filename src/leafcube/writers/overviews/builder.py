"""Bringing columns and overviews up to date, beside other writers.

They are not versioned, so three rules keep a stamped one true. Whoever changes a leaf unstamps
everything above it, from the bottom up. Whoever stamps an object then reads its sources' stamps
again, and starts afresh if they changed. And an unstamped ``zarr.json`` asks to be built before
anything above it is, so that an overview never has a hole. Two builders with the same sources
store the same arrays, which makes this hold where there are no locks too.
"""

import bisect
import uuid
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from leafcube.errors import FormatError, ObjectChangedError
from leafcube.formats.hive import derived
from leafcube.formats.hive.manifest import ALL_TIME
from leafcube.formats.hive.pyramid import column_name
from leafcube.formats.zarr.nodes import DOCUMENT, dumped, group
from leafcube.store import Store
from leafcube.writers.overviews import levels
from leafcube.writers.overviews.places import Place
from leafcube.writers.overviews.recipe import Recipe

_ATTEMPTS = 6
_UNSTAMPED = dumped(group({}))


class Site(NamedTuple):
    """A shard's column or a coarser node's overview, for one window or `ALL_TIME`."""

    node: str
    window: str | None


def stages(recipe: Recipe, leaves: Iterable[Site]) -> list[list[Site]]:
    """Return the columns of some leaves and all above them. A stage needs only earlier ones."""
    found = [sorted(set(leaves))]
    for _ in range(recipe.manifest.shard_order):
        found.append(sorted({Site(node[:-1], window) for node, window in found[-1]}))
    if recipe.closes:
        found.append(sorted({Site(node, ALL_TIME) for stage in found[1:] for node, _ in stage}))
    return found


def unstamp(store: Store) -> None:
    """Make readers pass over a column or an overview, and builders see that it is due."""
    store.write(DOCUMENT, _UNSTAMPED)


def _clear(store: Store, kept: Iterable[str]) -> None:
    """Remove the groups, arrays and chunks that are not about to be written again."""
    wanted = {tuple(key.split("/")[:depth]) for key in kept for depth in (1, 2, 3)}

    def clear(path: tuple[str, ...]) -> None:
        if path and path not in wanted:
            store.delete("/".join(path))
        elif len(path) < 3 and (*path, "c") not in wanted:
            listed = store.list("/".join(path))
            store.overlap(clear, [(*path, name) for name in listed if listed[name]])

    clear(())


def _stamps(places: Sequence[Place]) -> list[derived.Attributes]:
    return [place.attributes for place in places if place.attributes is not None]


@dataclass(frozen=True)
class Builder:
    """One run over a hive. It pickles, so that a cluster can share the sites of a stage."""

    recipe: Recipe
    shards: dict[str | None, list[str]]
    """For each window, the sorted ids of the shards that may have a leaf in it."""
    threads: int
    force: bool = False
    run_id: str = field(default_factory=lambda: f"leafcube-{uuid.uuid4().hex[:12]}")

    def _place(self, site: Site) -> Place:
        try:
            return Place.read(self.recipe.derived(*site), *site)
        except FormatError:  # a damaged cache is as good as an unstamped one
            return Place(None, self.recipe.derived(*site), *site, None)

    def _is_column(self, node: str) -> bool:
        return self.recipe.order_of(node) == self.recipe.manifest.shard_order

    def _may_have_data(self, node: str, window: str | None) -> bool:
        shards = self.shards.get(window, [])
        at = bisect.bisect_left(shards, node)
        return at < len(shards) and shards[at].startswith(node)

    def _below(self, node: str, window: str | None) -> list[Place]:
        """Read the stamp of each place that a site could be made from."""
        store = self.recipe.store
        if self._is_column(node):
            return [Place.read(self.recipe.leaf(node, window), node, window)]
        if window != ALL_TIME:
            return store.overlap(self._place, [Site(node + digit, window) for digit in "1234"])
        names = store.list(self.recipe.manifest.folder(node))
        labels = {name.removesuffix(".zarr") for name in names if name.endswith(".zarr")}
        labels = {label for label in labels | {*self.shards} if label and "." not in label}
        return store.overlap(self._place, [Site(node, w) for w in sorted(labels - {ALL_TIME})])

    def _sources(self, node: str, window: str | None) -> list[Place]:
        """Return the stamped sources of a site, once those that are due have been built."""
        places = self._below(node, window)
        for at, place in enumerate([] if self._is_column(node) else places):
            if place.attributes is not None and levels.follows(self.recipe, place):
                continue
            if place.exists or self._may_have_data(place.node, place.window):
                places[at] = self._settle(Site(place.node, place.window), force=False)[0]
        return [place for place in places if place.attributes is not None]

    def _columns(self, places: Sequence[Place]) -> list[Place]:
        """Return the columns under some overviews of one order, ascending."""
        while places and not self._is_column(places[0].node):
            found = self.recipe.store.overlap(lambda p: self._sources(p.node, p.window), places)
            places = [place for some in found for place in some]
        return list(places)

    def _make(
        self, place: Place, sources: Sequence[Place], columns: Sequence[Place]
    ) -> levels.Made:
        if self._is_column(place.node):
            return levels.column(self.recipe, sources[0], self.threads)
        return levels.overview(self.recipe, place, sources, columns, self.run_id, self.threads)

    def _unchanged(self, site: Site, sources: Sequence[Place]) -> bool:
        return _stamps(self._below(*site)) == _stamps(sources)

    def _store(self, place: Place, made: levels.Made, sources: Sequence[Place]) -> bool:
        """Store an object, and tell whether it stands. If not, it is left unstamped."""
        store, site = place.store, Site(place.node, place.window)
        folder, name = store.split()
        unstamp(store)
        _clear(store, made.objects)
        if not self._is_column(place.node) and place.exists:  # zagg's working copy is outdated too
            folder.delete(column_name(place.window))
        store.write_all(made.objects)
        if not self._unchanged(site, sources):
            unstamp(store)  # another builder may have stamped what was just overwritten
            return False
        store.write(DOCUMENT, dumped(group(made.attributes)))
        declared = Recipe.read(self.recipe.store).gives_same(self.recipe)
        if declared and self._unchanged(site, sources):
            return True
        unstamp(store)
        if not declared:
            raise ObjectChangedError(f"the pyramid was declared anew while {name} was built")
        return False

    def _empty(self, place: Place) -> bool:
        """Remove the arrays of a place that has no sources, unless it has some by now."""
        folder, name = place.store.split()
        with folder.lock(name):
            if is_unchanged := self._unchanged(Site(place.node, place.window), []):
                _clear(place.store, [])
        return is_unchanged

    def _is_sound(self, place: Place, sources: Sequence[Place]) -> bool:
        if place.attributes is None or not levels.follows(self.recipe, place):
            return False
        return derived.is_fresh(place.attributes, _stamps(sources))

    def _attempt(self, site: Site, *, force: bool) -> tuple[Place, bool] | None:
        """Return a site's place and whether it was built, or None if its sources changed."""
        sources, place = self._sources(*site), self._place(site)
        if not sources:
            if place.attributes is not None:
                unstamp(place.store)
                return None
            return (place, False) if not place.exists or self._empty(place) else None
        if not force and self._is_sound(place, sources):
            return place, False
        shard_order = self.recipe.manifest.shard_order
        gathers = site.window != ALL_TIME and not self._is_column(site.node)
        gathers = gathers and levels.overview_order(self.recipe, site.node) >= shard_order
        columns = self._columns(sources) if gathers else []
        if gathers and len(columns) != derived.generation(_stamps(sources))["n_leaves"]:
            for source in sources:
                self._settle(Site(source.node, source.window), force=False)
            return None
        try:
            made = self._make(place, sources, columns)
        except (FormatError, ObjectChangedError, FileNotFoundError):
            again = [self._place(Site(column.node, column.window)) for column in columns]
            if self._unchanged(site, sources) and _stamps(again) == _stamps(columns):
                raise
            return None
        folder, name = place.store.split()
        with folder.lock(name):
            if not force and self._is_sound(place := self._place(site), sources):
                return (place, False) if self._unchanged(site, sources) else None
            stands = self._store(place, made, sources)
        return (place._replace(pointer=None, attributes=made.attributes), True) if stands else None

    def _settle(self, site: Site, *, force: bool) -> tuple[Place, bool]:
        for _ in range(_ATTEMPTS):
            if (settled := self._attempt(site, force=force)) is not None:
                return settled
        raise ObjectChangedError(
            f"other writers keep changing the leaves under {self.recipe.derived(*site).name}; "
            "build the overviews when they are done"
        )

    def __call__(self, site: Site) -> bool:
        """Bring a site up to date, and tell whether it had to be built."""
        return self._settle(site, force=self.force)[1]
