"""A caller's arguments, checked into a scan to read and what to measure in it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from types import EllipsisType
from typing import Any, NamedTuple

import numpy as np

from leafcube import _checks
from leafcube._warnings import warn
from leafcube.analysis.arguments import Binning, Fields, GroundSource, Names
from leafcube.analysis.datums import in_one_datum
from leafcube.analysis.ground.source import Ground, described, surface_under
from leafcube.analysis.measures import Measure, Variable, listed_numbers, weight_variable
from leafcube.analysis.measures.cube import Cube
from leafcube.analysis.measures.dense import Dense
from leafcube.analysis.measures.height_axis import HeightAxis
from leafcube.analysis.measures.metrics import Metrics
from leafcube.analysis.measures.vocabulary import (
    DEFAULT,
    DEFAULT_OF_VALUES,
    NAMES,
    TREND,
    Metric,
    Quantity,
    is_metric,
)
from leafcube.analysis.passes import PERIODS, TimeAxis
from leafcube.analysis.summary import CELLS, COMBINED, DOUBT, ENDINGS, PASSES, Summary
from leafcube.formats.hive.datum import GROUND
from leafcube.geo.surface import Heights, SurfaceLike
from leafcube.readers.hive.area import Area, Selection
from leafcube.readers.hive.batch import Batch, Needs
from leafcube.readers.hive.catalog import Catalog
from leafcube.readers.hive.scan import Scan
from leafcube.readers.tensors.options import binning_for, checked_binning
from leafcube.tdigest.rules import RULES

_TAKEN = ("id", "lon", "lat", "x", "y", "time", "mask", DOUBT, CELLS)
"""Results use these names themselves."""


class Request(NamedTuple):
    """What to measure in one hive, for any target."""

    scan: Scan
    measure: Measure
    summary: Summary
    timeline: TimeAxis | None = None
    """With ``by=``, once the times have been read."""
    areas: tuple[Area, ...] = ()
    """Those that the caller chose. A target may narrow the scan further."""

    @property
    def definition(self) -> str:
        return "; ".join([self.measure.definition, *self.summary.definition])

    def coordinates(self) -> dict[str, Any]:
        times = {} if self.timeline is None else {"time": self.timeline.coordinate()}
        return self.measure.coordinates() | times

    def split(self, batch: Batch) -> Iterable[tuple[int, Batch]]:
        """Return a batch's cells in each period that has some; without ``by=`` there is one."""
        if not len(batch):
            return []
        return [(0, batch)] if self.timeline is None else self.timeline.split(batch)

    @property
    def variables(self) -> dict[str, Variable]:
        """The measure's, with those that the summary and a period add."""
        scan = self.scan
        found = self.summary.variables(self.measure.variables(scan.weights))
        if scan.catalog.period is not None and scan.fields and not self.summary.by:
            name = f"{scan.weights} in merged centroids that straddle a bound of the period"
            found[DOUBT] = weight_variable(name, scan.weights)
        return found


def scan_of(catalog: Catalog, field: Fields | EllipsisType | None, selection: Selection) -> Scan:
    """Return the scan of a field, which may be left out if the hive has just one."""
    if field is None or field is ...:
        field = catalog.schema.only_digest_field()
    return Scan.of_hive(catalog, field, selection)


def _request(scan: Scan, measure: Measure, summary: Summary) -> Request:
    needs = measure.needs | Needs(times=summary.by is not None)
    return Request(replace(scan, needs=needs), measure, summary, areas=scan.selection.areas)


def _quantity(scan: Scan) -> Quantity:
    if not (fields := described(scan)):
        return Quantity(has_times=bool(scan.fields))
    if len({(field.holds_heights, field.units, field.reference) for field in fields}) > 1:
        raise ValueError(f"{scan.name} hold different things, or in different units; choose one")
    first = fields[0]
    return Quantity(
        None if first.holds_heights else first.name,
        first.units,
        first.is_vertical and first.reference is None and first.datum != GROUND,
        first.whole_shots and first.ground is not None,
        all(field.has_times for field in fields),
    )


def _refuse_values(scan: Scan) -> None:
    if (values := _quantity(scan).values) is not None:
        raise ValueError(
            f"{values} holds values and not heights, so it has no ground or canopy; its metrics "
            "are weight, mean, and percentiles such as p50"
        )


def _refuse_pooled(scan: Scan, own_order: int, what: str) -> None:
    if scan.order < own_order:
        raise ValueError(
            f"{what} cannot be had from cells that are pooled to order {scan.order}: their relief "
            f"would count as trees. Read the hive at its own order, {own_order}, and pass "
            "pixel_size= for a coarser map, which takes each cell's ground off first"
        )


def ground_under(scan: Scan, ground: GroundSource | None, own_order: int) -> Ground:
    """Check the ground of a cube or a patch, whose cells must be of ``own_order`` or finer."""
    _refuse_values(scan)
    _refuse_pooled(scan, own_order, "heights above the ground")
    return Ground.checked(ground, scan)


def cubes(
    scans: Mapping[str, Scan],
    *,
    resolution: float = 0.5,
    z_range: tuple[float, float] | None = None,
    above_ground: bool = False,
    ground: GroundSource | None = None,
    binning: Binning | None = None,
) -> dict[str, Request]:
    """Check the cube of one scan, or those of a pair."""
    if above_ground not in (True, False):
        raise TypeError(f"above_ground must be True or False, got {above_ground!r}")
    step, given = _checks.positive("resolution", resolution), checked_binning(binning)
    axis = None if z_range is None else HeightAxis.fixed(z_range, step)
    coarsest = min(scan.catalog.manifest.cell_order for scan in scans.values())
    above_ground = above_ground or ground is not None
    sides = in_one_datum(list(scans.values()), above_ground=above_ground)
    datums, found = {scan.datum for scan in sides}, {}
    for suffix, scan in zip(scans, sides, strict=True):
        base = ground_under(scan, ground, coarsest) if above_ground else None
        datum = scan.datum if len(datums) == 1 else None
        cube = Cube(step, axis, binning_for(given, scan.weights), base, datum, _quantity(scan))
        found[suffix] = _request(scan, cube, Summary())
    return found


def _listed(names: Names) -> tuple[str, ...]:
    listed = (
        tuple(names) if isinstance(names, Iterable) and not isinstance(names, str) else (names,)
    )
    if not all(isinstance(name, str) for name in listed):
        raise TypeError(f"names must be a name or a list of names, got {names!r:.60}")
    if not listed or len(set(listed)) < len(listed):
        raise ValueError(f"names must be one or more different names, got {names!r:.60}")
    return tuple(map(str, listed))


def _every_variable(catalog: Catalog, *, as_floats: bool) -> list[str]:
    """Return the dense variables that can be given, and say which cannot."""
    usable = {
        name: field
        for name, field in catalog.schema.fields.items()
        if field.kind == "dense"
        and name not in _TAKEN
        and not (as_floats and field.holds_time_words)
    }
    if not usable:
        raise ValueError(f"no dense variable of {catalog.store.name} could be listed; pass names")
    if catalog.order < catalog.manifest.cell_order or catalog.pools_windows:
        left = [name for name, field in usable.items() if not field.fold]
        if 0 < len(left) < len(usable):
            warn(
                f"{catalog.store.name} declares no method to fold {', '.join(left)} over windows "
                "or into coarser cells, so the result goes without"
            )
            return [name for name in usable if name not in left]
    return list(usable)


def _dense(catalog: Catalog, names: Sequence[str], *, as_floats: bool) -> Dense:
    for name in names:
        if name in _TAKEN or (
            as_floats and name.endswith(ENDINGS) and name.rpartition("_")[0] in names
        ):
            raise ValueError(f"the result has a {name!r} of its own; leave that variable out")
    return Dense.of({name: catalog.schema.dense(name) for name in names}, as_floats=as_floats)


def _table(catalog: Catalog, names: Sequence[str]) -> dict[str, Metric | None]:
    dense = [name for name, field in catalog.schema.fields.items() if field.kind == "dense"]
    for name in names:
        if dense and not is_metric(name) and name not in dense:
            raise ValueError(
                f"there is no metric {name!r}; the names are {', '.join([*NAMES, *dense])}, "
                "and p or rh with a percentile from 0 to 100, such as p50 or rh75"
            )
    return {name: Metric.named(name) if is_metric(name) else None for name in names}


def _counted(scan: Scan, table: dict[str, Metric | None]) -> tuple[str, Metric | None]:
    """Return the sum that ``min_count`` applies to: of points, or of waveforms and not flux."""
    if not scan.fields:
        return "count", None
    metric = Metric("n_shots" if scan.weights == "flux" else "weight")
    return next((name for name in table if table[name] == metric), metric.kind), metric


def _are_shots(scan: Scan) -> bool:
    fields = described(scan) if scan.fields else list(scan.catalog.schema.digests.values())
    return bool(fields) and all(field.kind == "flux" or field.whole_shots for field in fields)


def _checked_summary(
    scan: Scan, *, in_zones: bool, combine: Any, min_count: Any, interval: Any, by: Any
) -> Summary:
    if (least := _checks.finite("min_count", min_count)) < 0:
        raise ValueError(f"min_count must be at least 0, got {min_count!r}")
    if interval is not None and not 0 < (interval := _checks.finite("interval", interval)) < 1:
        raise ValueError(f"interval must lie between 0 and 1, such as 0.95, got {interval:g}")
    usual = "pool" if scan.fields and scan.weights == "counts" else "mean"
    combine = _checks.choice("combine", usual if combine is None else combine, COMBINED)
    return Summary(
        combine=combine if in_zones else None,
        whole_cells=in_zones and _are_shots(scan),
        min_count=least,
        interval=interval,
        by=None if by is None else _checks.choice("by", by, PERIODS),
    )


def _subtracted(scan: Scan) -> str | None:
    """Return the surface that `ingest` took off every point, if it did."""
    return next((field.reference for field in described(scan)), None)


def _reference(
    scan: Scan, given: SurfaceLike | None, table: dict[str, Metric | None]
) -> Heights | None:
    if given is None:
        if Metric("dh") in table.values() and _subtracted(scan) is None:
            raise ValueError("dh is the ground less a surface; give that as reference=")
        return None
    if not scan.fields:
        raise ValueError("reference= needs a t-digest field, from whose ground it is taken")
    if (subtracted := _subtracted(scan)) is not None:
        raise ValueError(
            f"{subtracted} was taken off {scan.name} when it was ingested, so it gives dh "
            "without reference="
        )
    return surface_under(scan, given, "reference")


def _measured(
    scan: Scan,
    table: dict[str, Metric | None],
    *,
    in_zones: bool = False,
    spread: bool = True,
    as_floats: bool = False,
    rule: str = "linear",
    labels: dict[str, Any] | None = None,
    ground: GroundSource | None = None,
    reference: SurfaceLike | None = None,
    max_ground_error: float | None = None,
    min_count: float = 0,
    combine: str | None = None,
    interval: float | None = None,
    by: str | None = None,
) -> Request:
    """Check a table of metrics.

    If it is ``in_zones``, several cells will make one value, whose ``spread`` may be given. Then,
    or with ``as_floats``, every value is a float, so that it can be NaN.
    """
    own = {"combine": combine, "min_count": min_count, "interval": interval, "by": by}
    summary = _checked_summary(scan, in_zones=in_zones, **own)
    if reference is not None and not any(own and own.row.takes_reference for own in table.values()):
        table = table | {"dh": Metric("dh")}
    counted, tally = _counted(scan, table)
    table = table | ({counted: tally} if summary.min_count else {})
    table |= {PASSES: Metric(PASSES)} if summary.interval else {}
    stored = [name for name, metric in table.items() if metric is None]
    if max_ground_error is not None:
        max_ground_error = _checks.positive("max_ground_error", max_ground_error)
    measure = Metrics(
        table=table,
        quantity=_quantity(scan),
        ground=Ground.checked(ground, scan),
        reference=_reference(scan, reference, table),
        dense=_dense(scan.catalog, stored, as_floats=as_floats or in_zones),
        rule=rule,
        labels=labels or {},
        pools=summary.combine == "pool",
        with_errors=summary.interval is not None,
        max_ground_error=max_ground_error,
    )
    _refuse_impossible(scan, measure, summary)
    return _request(scan, measure, replace(summary, spread=spread and in_zones, counted=counted))


def _refuse_impossible(scan: Scan, measure: Metrics, summary: Summary) -> None:
    own_order = scan.catalog.manifest.cell_order
    if measure.needs_ground:
        if not scan.fields:
            raise ValueError("max_ground_error= needs a t-digest field, whose ground it judges")
        _refuse_values(scan)
        _refuse_pooled(scan, own_order, "metrics that need a ground (all but weight, mean and pNN)")
    if TREND in measure.table and (measure.ground.surface or measure.ground.needs.dense):
        raise ValueError(
            "trend is the rate of the ground that each pass shows, and this ground= never moves; "
            "pass an elevation model as reference="
        )
    if "n_shots" in measure.table and (scan.weights != "flux" or scan.order < own_order):
        raise ValueError(
            "n_shots, to which min_count= applies for flux, counts waveforms in cells of the "
            "hive's own order; for points, weight is their number"
        )
    if (measure.by_pass or summary.by) and not scan.fields:
        raise ValueError(
            "interval= and by= tell passes apart by the times of a t-digest field, and dense "
            "variables have none"
        )
    if summary.by in ("pass", "month") and TREND in measure.table:
        raise ValueError(f"trend needs passes over about a year, so by={summary.by!r} gives none")
    if (measure.by_pass or summary.by) and not measure.quantity.has_times:
        raise ValueError(
            f"interval=, by=, trend and {PASSES} tell passes apart by each point's time, and "
            f"{scan.name} of {scan.catalog.store.name} has none. Ingest it with its times, or "
            "pass times= to write_hive"
        )
    if summary.by and measure.dense.arrays:
        raise ValueError(f"by= cannot split {', '.join(measure.dense.arrays)}, which has no times")


def metrics(
    catalog: Catalog,
    field: Fields | EllipsisType | None,
    names: Names | None,
    selection: Selection,
    **options: Any,
) -> Request:
    """Check the metrics of a field, and any dense variables among ``names``.

    A ``field`` of None asks for dense variables alone. ``options`` are those of `_measured`.
    """
    listed = None if names is None else _listed(names)
    needs_field = any(map(is_metric, listed)) if listed else bool(catalog.schema.digests)
    if field is not None and (field is not ... or needs_field):
        first = field[0] if isinstance(field, list | tuple) and field else field
        if isinstance(first, str) and is_metric(first) and first not in catalog.schema.fields:
            raise ValueError(f"{first!r} is a metric and not a field; pass metrics as names=")
        scan = scan_of(catalog, field, selection)
        usual: tuple[str, ...] = DEFAULT_OF_VALUES if _quantity(scan).values else DEFAULT
        usual += ("dh",) * (_subtracted(scan) is not None)
        return _measured(scan, _table(catalog, listed or usual), **options)
    if listed and needs_field:
        wrong = next(filter(is_metric, listed))
        raise ValueError(f"{wrong!r} is measured from a t-digest field, but field is None")
    as_floats = bool(options.get("as_floats") or options.get("in_zones"))
    stored = listed or _every_variable(catalog, as_floats=as_floats)
    scan = Scan.of_hive(catalog, (), selection, _dense(catalog, stored, as_floats=False).needs)
    return _measured(scan, dict.fromkeys(stored), **options)


def canopy(
    scan: Scan, top_percentile: float, percentiles: Sequence[float], **options: Any
) -> Request:
    """Check the metrics that `Hive.canopy` names."""
    (top,) = listed_numbers("top_percentile", _checks.finite("top_percentile", top_percentile), 100)
    if top <= 1:
        raise ValueError(f"percentiles run from 0 to 100; top_percentile must be above 1: {top:g}")
    levels = listed_numbers("percentiles", percentiles, 100)
    table: dict[str, Metric | None] = {
        "canopy_height": Metric("canopy_height", (top / 100,)),
        "ground": Metric("ground"),
        "top": Metric("top", (top / 100,)),
        "rh": Metric("rh", tuple(level / 100 for level in levels), "percentile"),
        "total_weight": Metric("weight"),
    }
    attrs = {"long_name": "percentile of the weight", "units": "percent"}
    return _measured(
        scan,
        table,
        labels={"percentile": ("percentile", [*levels], attrs)},
        spread=False,
        **options,
    )


def quantiles(scan: Scan, q: float | Sequence[float], rule: str, *, in_zones: bool) -> Request:
    """Check the metrics that `Hive.quantiles` names."""
    fractions, axis = listed_numbers("q", q, 1), "quantile" if np.ndim(q) else None
    attrs = {"long_name": "fraction of the weight", "units": "1"}
    return _measured(
        scan,
        {
            "height": Metric("p", fractions, axis, "height at the quantile"),
            "total_weight": Metric("weight"),
        },
        in_zones=in_zones,
        spread=False,
        combine="mean" if rule == "reference" else None,  # that rule is moczarr's, for one cell
        rule=_checks.choice("rule", rule, RULES),
        labels={"quantile": (axis, [*fractions], attrs) if axis else ((), fractions[0], attrs)},
    )
