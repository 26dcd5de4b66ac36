"""Building a hive's pyramid: a column beside each leaf, and overviews above them."""

import contextlib
import functools
from collections.abc import Iterable
from dataclasses import dataclass

from leafcube import _checks, pool
from leafcube.errors import ObjectChangedError
from leafcube.readers.hive.catalog import Missing
from leafcube.readers.hive.opening import read_catalog
from leafcube.store import StorageOptions, Store, StoreLike, open_store
from leafcube.store.stopping import unwinding_on_sigterm
from leafcube.writers.export.runners import Runner, open_runner
from leafcube.writers.overviews import upkeep
from leafcube.writers.overviews.builder import Builder, stages
from leafcube.writers.overviews.recipe import Recipe, Wishes
from leafcube.writers.progress import counted, progress_bar


@dataclass(frozen=True, slots=True)
class OverviewReport:
    """What `build_overviews` did."""

    levels: tuple[int, ...]
    """The cell orders of the pyramid, finest first."""
    fields: tuple[str, ...]
    """The fields that those levels hold."""
    columns: int
    """How many were built. Those that were up to date are not counted."""
    overviews: int

    def __str__(self) -> str:
        orders = f"orders {self.levels[0]} to {self.levels[-1]}"
        held = f"{orders if len(self.levels) > 1 else f'order {self.levels[0]}'}"
        built = f"Built {counted(self.columns, 'column')} and {counted(self.overviews, 'overview')}"
        done = built if self.columns or self.overviews else "Up to date"
        return f"{done}: {', '.join(self.fields)} at {held}."


def _wishes(
    orders: int | Iterable[int] | None, fields: str | Iterable[str] | None, delta: float | None
) -> Wishes:
    if orders is not None:
        each = orders if isinstance(orders, Iterable) else [orders]
        if not (orders := sorted({_checks.integer("orders", k) for k in each}, reverse=True)):
            raise ValueError("orders must name at least one order")
    if fields is not None:
        fields = [fields] if isinstance(fields, str) else list(fields)
        if not all(isinstance(name, str) for name in fields):
            raise TypeError(f"fields must be names, got {fields!r}")
    return Wishes(
        None if orders is None else tuple(orders),
        None if fields is None else tuple(fields),
        None if delta is None else _checks.integer("delta", delta, 1, 2**20),
    )


def _build(
    store: Store, wishes: Wishes, run: Runner, threads: int, force: bool, progress: bool
) -> OverviewReport:
    recipe = upkeep.declare(store, upkeep.find_leaves(Recipe.read(store)), wishes)
    # A leaf that came just before the declaration had no pyramid to keep fresh.
    leaves = upkeep.find_leaves(recipe)
    builder, plan = (
        Builder(recipe, upkeep.by_window(leaves), threads, force),
        stages(recipe, leaves),
    )
    with progress_bar("Overviews", sum(map(len, plan)), "nodes", shown=progress) as done:
        columns, *overviews = (sum(run(builder, stage, done)) for stage in plan)
    assert recipe.pyramid is not None
    return OverviewReport(
        tuple(recipe.pyramid.levels), tuple(recipe.folds), columns, sum(overviews)
    )


@unwinding_on_sigterm()
def build_overviews(
    root: StoreLike,
    *,
    orders: int | Iterable[int] | None = None,
    fields: str | Iterable[str] | None = None,
    delta: int | None = None,
    product: str | None = None,
    force: bool = False,
    missing: Missing = "raise",
    scheduler: str | None = None,
    threads: int | None = None,
    progress: bool = False,
    storage_options: StorageOptions = None,
) -> OverviewReport:
    """Declare and build a hive's pyramid (``zagg-pyramid/2``), so that coarse maps read quickly.

    Only what is missing or stale is built, so the same call resumes a run that was stopped. Other
    writers may be at work meanwhile, and later writes keep the pyramid fresh. A declaration that is
    there already stays as it is, but for the parts that are given here.

    Parameters
    ----------
    root : path, URL or store
        The hive. It must be writable.
    orders : int or consecutive ints, optional
        The cell orders to store beside each leaf, between the shard order and the cell order.
        Overviews of every coarser order follow. By default the order of a read chunk.
    fields : str or list of str, optional
        The fields to fold, besides ``count``. By default every digest with its locations and
        times, a composition, and dense arrays whose names end in ``count``, ``sum``, ``min`` or
        ``max``.
    delta : int, optional
        About the most centroids in a folded digest. By default 128 for counts and 512 for flux.
    product : str, optional
        One of a root's several hives.
    force : bool
        Also rebuild what seems up to date, such as a damaged column.
    missing : {"raise", "skip"}
        As in `open_hive`. With ``"skip"``, the pyramid is of the leaves that are left.
    scheduler : str, optional
        The address of a Dask scheduler, whose workers then do the work.
    threads : int, optional
        For each process.
    progress : bool
        Show a bar.
    storage_options : dict, optional
        For fsspec.

    Returns
    -------
    OverviewReport
        The pyramid's ``levels`` and ``fields``, and how many ``columns`` and ``overviews`` were
        built.

    Raises
    ------
    ValueError
        For orders or fields that the hive cannot have; nothing is changed then.
    FormatError
        If a leaf is missing or damaged. No overview is made above it.

    Examples
    --------
    >>> import leafcube as lc
    >>> _ = lc.write_hive("zoomable", [-76.56], [38.89], [12.0])
    >>> print(lc.build_overviews("zoomable"))
    Built 1 column and 9 overviews: count, h_tdigest at orders 13 to 4.
    """
    wishes, count = _wishes(orders, fields, delta), pool.thread_count(threads)
    catalog = read_catalog(open_store(root, storage_options), product, missing=missing)
    (store := catalog.store).require_writable()
    catalog.in_every_window().leaves(catalog.everything)  # refuses a hive that has lost a leaf
    with open_runner(scheduler, waits=store.waits or count > 1) as run:
        build = functools.partial(_build, store, wishes, run, count, bool(force), bool(progress))
        for _ in range(upkeep.ATTEMPTS - 1):
            with contextlib.suppress(ObjectChangedError):  # such as by a writer of a new field
                return build()
        return build()
