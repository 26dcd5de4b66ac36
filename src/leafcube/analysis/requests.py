"""A caller's arguments, checked into the scans to read and what to measure."""

import posixpath
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from leafcube import _checks
from leafcube._warnings import warn
from leafcube.analysis.arguments import Binning, Fields, GroundSource, Names, Where
from leafcube.analysis.ground.source import FINDERS, Ground
from leafcube.analysis.intersection import common_selection
from leafcube.analysis.measures import Measure
from leafcube.analysis.measures.cube import Cube
from leafcube.analysis.measures.dense import Dense, Joined, Method, Stored
from leafcube.analysis.measures.metrics import DEFAULT, Metrics, is_metric
from leafcube.analysis.summary import CELLS, Summary
from leafcube.formats.hive import datum
from leafcube.readers.hive.area import Selection
from leafcube.readers.hive.catalog import Catalog
from leafcube.readers.hive.commit import Commit
from leafcube.readers.hive.fields import DenseArray, RaggedArray
from leafcube.readers.hive.leaf import find_arrays
from leafcube.readers.hive.scan import Scan
from leafcube.readers.inspect.summary import hive_fields

_TAKEN = ("id", "lon", "lat", "x", "y", "mask", "doubtful_weight", CELLS)
"""Results use these names themselves."""
_METHODS: Mapping[str, Method] = {"sum": "sum", "min": "min", "max": "max"}


class Request(NamedTuple):
    """Some metrics or dense variables of one hive, for any target."""

    scan: Scan
    measure: Measure
    summary: Summary
    weights: str | None
    """As in the first leaf; None if it lacks the fields."""
    datum: str | None

    @property
    def selection(self) -> Selection:
        assert self.scan.selection is not None
        return self.scan.selection

    @property
    def definition(self) -> str:
        return self.summary.definition(self.measure)


def scan_of(catalog: Catalog, field: Fields, where: Where) -> Scan:
    return Scan.of_hive(catalog, field, catalog.select(*where))


def _kinds(catalog: Catalog) -> dict[str, str]:
    """Say what each array holds: ``"counts"``, ``"flux"``, ``"dense"`` or something unusable."""
    found = {
        field.name: field.weights
        or ("dense" if field.holds.isalnum() and field.holds[0] in "biuf" else field.holds)
        for field in hive_fields(catalog)
    }
    return dict.fromkeys(catalog.own_fields, "counts") | found


def _described(scan: Scan) -> tuple[str | None, str | None]:
    """Return the fields' weights and vertical datum, from the first leaf's documents alone."""
    catalog, arrays = scan.catalog, []
    if catalog.first_leaf is not None:
        commit = Commit(catalog.first_leaf.store)
        hashes = commit.stamp.hashes if commit.stamp else {}
        later = {catalog.field_path(name) for name in catalog.own_fields if hashes} - {*hashes}
        found, _ = find_arrays(commit, [path for path in scan.fields if path not in later])
        arrays = [RaggedArray(commit.store.child(path), document) for path, document in found]
    for array in arrays:
        array.require_digests()
    kinds = {array.element.weights for array in arrays}
    return scan.one_kind(kinds) if kinds else None, scan.datum_of(arrays)


def _refuse_pooled(scans: Sequence[Scan], what: str) -> None:
    own = min(scan.catalog.manifest.cell_order for scan in scans)
    if (order := scans[0].order) < own:
        raise ValueError(
            f"{what} cannot be had from cells that are pooled to order {order}: their relief would "
            f"count as trees. Read the hive at its own order, {own}, and pass pixel_size= for a "
            "coarser map, which measures each cell first"
        )


def _fields_for(catalog: Catalog, ground: GroundSource | None) -> dict[str, str]:
    """List the hive's arrays only if ``ground`` may name one."""
    return _kinds(catalog) if isinstance(ground, str) and ground not in FINDERS else {}


def ground_of(scans: Sequence[Scan], percentile: float, ground: GroundSource | None) -> Ground:
    """Check the ground under one scan, or under the two of a pair."""
    _refuse_pooled(scans, "heights above the ground")
    described = [] if ground is None else [_described(scan) for scan in scans]
    kinds, arrays = {w for w, _ in described}, [_fields_for(s.catalog, ground) for s in scans]
    return Ground.checked(
        percentile,
        ground,
        scans[0].order,
        scans[0].latitude,
        weights=kinds.pop() if len(kinds) == 1 else None,
        fields={name: kind for name, kind in arrays[0].items() if name in arrays[-1]},
        datums=[own for _, own in described],
    )


@dataclass(frozen=True, slots=True, kw_only=True)
class CubeOptions:
    """The height arguments of `Hive.cube` and `pair`, as they were given."""

    resolution: float
    z_range: tuple[float, float] | None
    above_ground: bool
    ground_percentile: float
    ground: GroundSource | None
    binning: Binning

    def measure(self, *scans: Scan) -> Cube:
        if self.above_ground not in (True, False):
            raise TypeError(f"above_ground must be True or False, got {self.above_ground!r}")
        if self.above_ground or self.ground is not None:
            base = ground_of(scans, self.ground_percentile, self.ground)
            return Cube.checked(self.resolution, self.z_range, self.binning, base)
        Ground.checked(self.ground_percentile, None, scans[0].order, scans[0].latitude)
        return Cube.checked(self.resolution, self.z_range, self.binning, None)


def paired_scans(
    sides: Sequence[tuple[Catalog, Fields]], names: tuple[str, str], where: Where
) -> dict[str, Scan]:
    """Return the scans of a pair, by the suffix of their variables."""
    listed = list(names) if isinstance(names, tuple | list) else []
    words = {
        name for name in listed if isinstance(name, str) and f"_{name}".isidentifier() and name
    }
    if not len(listed) == len(words) == 2:
        raise ValueError(f"names must be two different words, such as ('a', 'b'), got {names!r}")
    selection = common_selection(sides[0][0], sides[1][0], where)
    return {
        f"_{name}": Scan.of_hive(catalog, field, selection)
        for name, (catalog, field) in zip(names, sides, strict=True)
    }


def _listed(names: Names) -> tuple[str, ...]:
    listed = (
        tuple(names) if isinstance(names, Iterable) and not isinstance(names, str) else (names,)
    )
    if not all(isinstance(name, str) for name in listed):
        raise TypeError(f"names must be a name or a list of names, got {names!r:.60}")
    if not listed or len(set(listed)) < len(listed):
        raise ValueError(f"names must be one or more different names, got {names!r:.60}")
    return tuple(map(str, listed))


def _dense_arrays(catalog: Catalog, names: Sequence[str]) -> dict[str, DenseArray]:
    if catalog.first_leaf is None:
        raise ValueError(f"{catalog.store.name} has no committed leaves to describe its variables")
    commit = Commit(catalog.first_leaf.store)
    found, _ = find_arrays(commit, [catalog.field_path(name) for name in names])
    return {
        name: DenseArray(commit.store.child(path), document)
        for name, (path, document) in zip(names, found, strict=True)
    }


def _holds_times(array: DenseArray) -> bool:
    return "temporal" in array.meta.attributes


def _dense(catalog: Catalog, arrays: Mapping[str, DenseArray], *, as_floats: bool) -> Dense:
    declared, stored = catalog.pyramid.fields if catalog.pyramid else {}, {}
    for name, array in arrays.items():
        if name in _TAKEN or (name.endswith("_sd") and as_floats and name[:-3] in arrays):
            raise ValueError(f"the result has a {name!r} of its own; leave that variable out")
        if as_floats and _holds_times(array):
            raise ValueError(
                f"{name!r} holds time words, which cannot be averaged; read it on the native grid "
                "or with cell_metrics"
            )
        fold = declared.get(bare := posixpath.basename(name))
        method = _METHODS.get(fold.method or "") if fold else None
        method = method or ("sum" if bare == "count" else "mean")
        stored[name] = Stored.of_array(name, array, method, as_floats=as_floats)
    return Dense(stored)


def _can_fold(catalog: Catalog, name: str) -> bool:
    try:
        return bool(catalog.fold_of(name))
    except ValueError:
        return False


def _every_variable(catalog: Catalog, *, as_floats: bool) -> dict[str, DenseArray]:
    """Return the dense arrays that can be given, and say which cannot."""
    names = [name for name, kind in _kinds(catalog).items() if kind == "dense"]
    arrays = _dense_arrays(catalog, [name for name in names if name not in _TAKEN])
    arrays = {name: a for name, a in arrays.items() if not (as_floats and _holds_times(a))}
    if not arrays:
        raise ValueError(f"no dense variable of {catalog.store.name} could be listed; pass names")
    if catalog.order < catalog.manifest.cell_order or catalog.pools_windows:
        left = [name for name in arrays if not _can_fold(catalog, name)]
        if 0 < len(left) < len(arrays):
            warn(
                f"{catalog.store.name} declares no method to fold {', '.join(left)} over windows "
                "or into coarser cells, so the result goes without"
            )
            return {name: array for name, array in arrays.items() if name not in left}
    return arrays


def _summary(min_count: float, counted: str, *, spread: bool) -> Summary:
    if (least := _checks.finite("min_count", min_count)) < 0:
        raise ValueError(f"min_count must be at least 0, got {min_count!r}")
    return Summary(spread, least, counted)


def variables(
    catalog: Catalog,
    names: Names | None,
    selection: Selection,
    *,
    min_count: float = 0,
    spread: bool = False,
    as_floats: bool = False,
) -> Request:
    """Check some dense variables, or take all. The other arguments are as in `metrics`."""
    summary, as_floats = _summary(min_count, "count", spread=spread), as_floats or spread
    if names is None:
        arrays = _every_variable(catalog, as_floats=as_floats)
    else:
        arrays = _dense_arrays(catalog, _listed(names))
    if summary.min_count and "count" not in arrays:
        arrays |= _dense_arrays(catalog, ["count"])
    dense = _dense(catalog, arrays, as_floats=as_floats)
    scan = Scan.of_hive(catalog, (), selection, dense.needs)
    return Request(scan, dense, summary, None, datum.of_dataset(catalog.manifest.dataset))


def metrics(
    catalog: Catalog,
    field: Fields | None,
    names: Names | None,
    ground: GroundSource | None,
    selection: Selection,
    *,
    min_count: float = 0,
    spread: bool = False,
    as_floats: bool = False,
) -> Request:
    """Check the metrics of a field, and any dense variables among ``names``.

    With ``spread``, several cells will make one value. With that or ``as_floats``, every value is a
    float, so that it can be NaN.
    """
    if field is None:
        if wrong := [] if names is None else list(filter(is_metric, _listed(names))):
            raise ValueError(f"{wrong[0]!r} is measured from a t-digest field, but field is None")
        return variables(
            catalog, names, selection, min_count=min_count, spread=spread, as_floats=as_floats
        )
    summary = _summary(min_count, "weight", spread=spread)
    listed = DEFAULT if names is None else _listed(names)
    listed += ("weight",) * (summary.min_count > 0 and "weight" not in listed)
    scan, others = Scan.of_hive(catalog, field, selection), [n for n in listed if not is_metric(n)]
    weights, own_datum = _described(scan)
    kinds = _kinds(catalog) if others else _fields_for(catalog, ground)
    stored = [name for name in others if not kinds or kinds.get(name) == "dense"]
    parts: list[Measure] = []
    if measured := [name for name in listed if name not in stored]:
        heights = Metrics.checked(
            measured,
            ground,
            order=scan.order,
            latitude=scan.latitude,
            weights=weights,
            fields=kinds,
            datums=[own_datum],
        )
        if heights.needs_ground:
            _refuse_pooled([scan], "metrics that need a ground (all but weight and pNN)")
        parts.append(heights)
    if stored:
        parts.append(_dense(catalog, _dense_arrays(catalog, stored), as_floats=as_floats or spread))
    measure = parts[0] if len(parts) == 1 else Joined(listed, *parts)
    scan = Scan.of_hive(catalog, field, selection, measure.needs)
    return Request(scan, measure, summary, weights, own_datum)
