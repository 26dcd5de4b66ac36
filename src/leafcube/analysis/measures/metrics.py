"""The one measure under the metrics, `canopy` and `quantiles`."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leafcube.analysis.estimates import jackknife
from leafcube.analysis.ground import photons, sites
from leafcube.analysis.ground.source import Ground
from leafcube.analysis.measures import Measure, Values, Variable, signal, trend
from leafcube.analysis.measures.cells import CellStand
from leafcube.analysis.measures.dense import Dense
from leafcube.analysis.measures.pooled import POOLING, Zones
from leafcube.analysis.measures.sample import SQUARES, WEIGHT, Sample
from leafcube.analysis.measures.sampling import Sampler
from leafcube.analysis.measures.stand import LAYER
from leafcube.analysis.measures.vocabulary import TREND, Metric, Quantity, RestsOn
from leafcube.analysis.summary import CELLS, PASSES
from leafcube.cells import Indices
from leafcube.geo.surface import Heights
from leafcube.kernels.foliage import METRES
from leafcube.readers.hive.batch import Batch, Needs
from leafcube.tdigest.batch import Floats


@dataclass(frozen=True, kw_only=True)
class Metrics(Measure):
    """Named values of the heights, and dense variables beside them."""

    table: Mapping[str, Metric | None]
    """In the result's order. None stands for one of ``dense``."""
    quantity: Quantity
    ground: Ground
    reference: Heights | None = None
    dense: Dense
    rule: str = "linear"
    labels: dict[str, Any] = field(default_factory=dict)
    """The coordinates of stacked metrics."""
    pools: bool = False
    """A zone's heights are pooled and then measured. Otherwise its cells' values are averaged."""
    with_errors: bool = False
    max_ground_error: float | None = None

    @property
    def _metrics(self) -> dict[str, Metric]:
        return {name: metric for name, metric in self.table.items() if metric}

    def _rests_on(self, level: RestsOn) -> bool:
        return any(metric.row.rests_on >= level for metric in self._metrics.values())

    @property
    def needs_ground(self) -> bool:
        return self._rests_on(RestsOn.GROUND) or self.max_ground_error is not None

    @property
    def by_pass(self) -> bool:
        return PASSES in self._metrics or TREND in self._metrics

    @property
    def _block_levels(self) -> int:
        """How many orders coarser the blocks are that tell a zone about its surroundings."""
        pooled = (self._metrics[name] for name in self._pooled_names(pools=True))
        has_profile = self.pools and any(own.row.rests_on >= RestsOn.SIGNAL for own in pooled)
        is_noisy = self.ground.weights != "flux" and not self.quantity.is_signal
        # A dense variable is read only for the cells that were asked for.
        is_due = has_profile and is_noisy and not self.ground.needs.dense
        return max(self.ground.order - signal.BLOCK_ORDER, 0) if is_due else 0

    @property
    def needs(self) -> Needs:
        needs = self.dense.needs | (self.ground.needs if self.needs_ground else Needs())
        if self._rests_on(RestsOn.SIGNAL) and self.ground.weights != "flux":
            halo = photons.halo(self.ground.order)
            needs |= Needs(halo, block_levels=self._block_levels)
        if TREND in self._metrics:
            needs |= Needs(sites.halo(trend.TREND.track_radius, self.ground.order))
        counts_shots = self.quantity.has_times and Metric("n_shots") in self.table.values()
        return needs | Needs(times=self.by_pass or counts_shots)

    @property
    def definition(self) -> str:
        parts = [f"percentiles by the {self.rule} rule"] if self._metrics else []
        if self.needs_ground:
            parts.append(f"ground: {self.ground}")
        if self.reference is not None:
            parts.append(f"reference: {self.reference.description}, at cells' centres")
        if self.max_ground_error is not None:
            parts.append(f"cells with a ground_error over {self.max_ground_error:g} m are left out")
        if self._rests_on(RestsOn.SIGNAL):
            height = 100 * (self.table.get("canopy_height") or Metric("")).fractions[0]
            rule = " by Hazen's rule" if self.pools and self.ground.weights != "flux" else ""
            parts.append(
                f"rh: percentiles of the signal above the ground{rule}, "
                "less a known slope's share; "
                f"canopy_height: rh{height:g}; top: ground + canopy_height; "
                "cover, pai, pavd, fhd: as in GEDI L2B"
            )
        return "; ".join(filter(None, [*parts, self.dense.definition]))

    def variables(self, weights: str) -> dict[str, Variable]:
        return {
            name: metric.variable(weights, self.quantity) if metric else self.dense.arrays[name]
            for name, metric in self.table.items()
        }

    def coordinates(self) -> dict[str, Any]:
        attrs = {"long_name": "height above the ground", "units": "m"}
        layers = {"layer": ("layer", np.arange(0.0, METRES, LAYER), attrs)}
        return self.labels | self.dense.coordinates() | (layers if "pavd" in self._metrics else {})

    def _stand(self, batch: Batch) -> CellStand:
        kinds = {"is_signal": self.quantity.is_signal, "profiled": self._rests_on(RestsOn.PROFILE)}
        return CellStand(batch, self.ground, self.rule, self.reference, **kinds)

    def _kept(self, stand: CellStand) -> NDArray[np.bool_]:
        if self.max_ground_error is None:
            return np.ones(stand.size, bool)
        return np.asarray(~(np.isnan(stand.ground) | (stand.found.error > self.max_ground_error)))

    def _surface(self, batch: Batch) -> Floats:
        """Return what ``trend`` is the rate of."""
        return np.where(self._kept(stand := self._stand(batch)), stand.difference, np.nan)

    def _of_cells(self, stand: CellStand) -> tuple[Values, NDArray[np.bool_]]:
        """Return each cell's own values, and which cells take part in their zones."""
        own = {name: m for name, m in self._metrics.items() if name not in (PASSES, TREND)}
        values = {name: metric.value(stand) for name, metric in own.items()}
        values |= self.dense.compute(stand.batch)
        if (kept := self._kept(stand)).all():
            return values, kept
        variables = self.variables(stand.weights)
        return {
            name: np.where(kept, own, variables[name].fill) for name, own in values.items()
        }, kept

    def _pooled_names(self, *, pools: bool) -> list[str]:
        """Return the metrics that are taken from pooled heights, for their values or errors."""
        is_due = pools or (self.with_errors and self.ground.weights != "flux")
        return [name for name, own in self._metrics.items() if own.row.is_pooled and is_due]

    def _averaged_names(self, *, pools: bool) -> list[str]:
        """Return the variables whose errors are those of a mean over cells."""
        variables, pooled = self.variables(self.ground.weights), self._pooled_names(pools=pools)
        means = (name for name, own in variables.items() if own.combine == "mean")
        return [name for name in means if self.with_errors and name not in pooled]

    def _sample(self, stand: CellStand, values: Values, kept: Any, *, pools: bool) -> Sample:
        sampler = Sampler(stand, kept, by_pass=self.by_pass)
        pooled = [self._metrics[name] for name in self._pooled_names(pools=pools)]
        if any(metric.row.rests_on >= RestsOn.SIGNAL for metric in pooled):
            sampler.add_profile()
            if levels := self._block_levels if pools else 0:
                sampler.add_surroundings(stand.whole, self._kept(stand.whole), levels)
        if any(metric.kind == "p" for metric in pooled):
            sampler.add_heights()
        if any(metric.kind == "mean" for metric in pooled):
            sampler.add_weighted_mean()
        if TREND in self._metrics:
            sampler.sample.spots = trend.spots_of(stand.batch, self._surface)
        averaged = {name: values[name] for name in self._averaged_names(pools=pools)}
        if averaged and stand.weights == "flux":
            shots = sampler.by_shot(averaged, lambda own: self._of_cells(self._stand(own))[0])
            for name, own in shots.items():
                sampler.add_shots(name, own)
            return sampler.sample
        for name, own in averaged.items():
            metric = self.table[name]
            moves = metric and metric.row.follows_ground and self.ground.finder == "photons"
            (sampler.add_ground if moves else sampler.add_mean)(name, own)
        return sampler.sample

    def compute(self, batch: Batch) -> Values:
        values, kept = self._of_cells(stand := self._stand(batch))
        if not self.by_pass:
            return values
        sample = self._sample(stand, values, kept, pools=False)
        sample.tallies[SQUARES] = sample.tallies[WEIGHT]  # each cell is the whole of its zone
        return values | replace(self, pools=False).of_zones(sample)[1]

    def sample(self, batch: Batch) -> tuple[Values, Sample | None]:
        blocks = batch.in_blocks(levels) if (levels := self._block_levels) else batch
        values, kept = self._of_cells(stand := self._stand(blocks).part(batch))
        if not (self.by_pass or self._pooled_names(pools=self.pools)):
            return values | {CELLS: kept}, None
        return values | {CELLS: kept}, self._sample(stand, values, kept, pools=self.pools)

    def _cases(self, zones: Zones) -> dict[str, list[Floats]]:
        """Return each metric's (steps, cases) values; for a percentile, smoothed ones too."""
        pooled = self._pooled_names(pools=self.pools)
        parts: dict[str, dict[float, list[Floats]]] = defaultdict(lambda: defaultdict(list))
        for stand in zones.stands(self.ground, profiled=self._rests_on(RestsOn.PROFILE)):
            for name in self._averaged_names(pools=self.pools):
                parts[name][0].append(stand.mean_of(name))
            for smoothing in (0, POOLING.smoothing) if self.with_errors else (0,):
                stand.smoothing = smoothing
                for name in (n for n in pooled if self._metrics[n].is_percentile or not smoothing):
                    value = self._metrics[name].value(stand)
                    parts[name][smoothing].append(np.atleast_2d(value))
        found = {name: [np.hstack(own) for own in ways.values()] for name, ways in parts.items()}
        return found | ({TREND: [trend.rates(zones)[None]]} if TREND in self._metrics else {})

    def of_zones(self, sample: Sample) -> tuple[Indices, Values]:
        zones = Zones(sample, by_pass=self.with_errors)
        variables = self.variables(self.ground.weights)
        replaced = [TREND, *(self._pooled_names(pools=True) if self.pools else ())]
        found: Values = {PASSES: zones.n_passes} if PASSES in variables else {}
        for name, ways in self._cases(zones).items():
            steps = slice(None) if variables[name].axis else 0
            if name in replaced:
                found[name] = ways[0][steps, : zones.ids.size]
            if self.with_errors:
                # A percentile moves in jumps, so its own jackknife is often too small.
                own, *smoothed = (jackknife(cases, zones.owners, zones.ids.size) for cases in ways)
                errors = [own, *(POOLING.widening * error for error in smoothed)]
                found[f"{name}_se"] = np.max(errors, axis=0)[steps]
        return zones.ids, found
