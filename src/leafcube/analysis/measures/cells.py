"""A batch's cells, each measured alone."""

import numpy as np

from leafcube.analysis import passes
from leafcube.analysis.ground import waveforms
from leafcube.analysis.ground.photons import Noise, Photons
from leafcube.analysis.ground.sites import Found
from leafcube.analysis.ground.source import Ground
from leafcube.analysis.measures.stand import Fractions, Stand
from leafcube.analysis.once import once
from leafcube.cells import Indices
from leafcube.geo.surface import Heights
from leafcube.readers.hive.batch import Batch
from leafcube.tdigest import rules
from leafcube.tdigest.batch import Digests, Floats


class CellStand(Stand):
    """``is_signal`` says that the digests hold nothing else, as GEDI L2A's relative heights do."""

    def __init__(
        self,
        batch: Batch,
        source: Ground,
        rule: str,
        reference: Heights | None,
        *,
        is_signal: bool,
        profiled: bool,
    ) -> None:
        super().__init__(len(batch), batch.weights, source, profiled=profiled)
        self.batch, self._rule, self._is_signal = batch, rule, is_signal
        self._reference = reference

    @property
    def whole(self) -> "CellStand":
        """The stand that this is a `part` of."""
        return self

    def part(self, batch: Batch) -> "CellStand":
        """Return the stand of some of its cells, so that their ground is not found twice."""
        return self if batch is self.batch else _Part(self, batch)

    @once
    def _photons(self) -> Photons:
        return Photons(self.batch, None if self.source.finder == "photons" else self.found)

    @once
    def _waveforms(self) -> tuple[Found, Digests]:
        given = None if self.source.finder == "waveform" else self.found.height
        return waveforms.analysed(self.batch, given)

    @once
    def found(self) -> Found:
        if self.source.finder == "photons":
            return self._photons.ground()
        return self._waveforms[0] if self.source.finder else self.source.found(self.batch)

    @property
    def ground(self) -> Floats:
        return self.found.height

    @once
    def difference(self) -> Floats:
        """The ground less the reference, unless that was taken off every point already."""
        base = 0 if self._reference is None else self._reference(*self.batch.lonlat())
        return self.ground - base

    @property
    def _plane(self) -> Found | None:
        return self.found if self.source.finder == "photons" else None

    @property
    def noise(self) -> Noise | None:
        """None unless the digests are photons, which hold noise."""
        is_clean = self._is_signal or self.weights == "flux"
        return None if is_clean else self._photons.noise(self._plane)

    def base(self) -> tuple[Floats, Floats]:
        return self.found.height, self.found.relief

    def _find_signal(self) -> tuple[Indices, Digests]:
        if self._is_signal:
            digests = self.batch.digests
        elif self.weights == "flux":
            digests = self._waveforms[1]
        else:
            digests = self._photons.signal(self._plane)
        return self.batch.cells.searchsorted(digests.cells), digests

    def percentiles(self, fractions: Fractions) -> Floats:
        return rules.quantiles(self.batch.digests, fractions, self.weights, self._rule)

    def mean(self) -> Floats:
        digests = self.batch.digests
        products = np.multiply(*digests.centroids, dtype=np.float64)
        sums = np.add.reduceat(products, digests.offsets[:-1] - digests.offsets[0])
        return np.asarray(sums / digests.totals)

    def shots(self) -> Floats:
        """Count the waveforms in each cell by their times. Without times it holds one."""
        digests = self.batch.digests
        if (words := digests.centroid_times) is None:
            return np.ones(self.size)
        owners = np.arange(self.size).repeat(digests.sizes)
        keys = np.unique(owners << passes.MINUTE_BITS | passes.minutes_of(words))
        return np.bincount(keys >> passes.MINUTE_BITS).astype(np.float64)


class _Part(CellStand):
    def __init__(self, whole: CellStand, batch: Batch) -> None:
        kinds = {"is_signal": whole._is_signal, "profiled": whole._metres > 1}
        super().__init__(batch, whole.source, whole._rule, whole._reference, **kinds)
        self._whole, self._rows = whole, whole.batch.cells.searchsorted(batch.cells)

    @property
    def whole(self) -> CellStand:
        return self._whole

    @once
    def found(self) -> Found:
        return Found(*(own[self._rows] for own in self._whole.found))

    @property
    def noise(self) -> Noise | None:
        noise = self._whole.noise
        return noise and Noise(*(own[self._rows] for own in noise))

    def _find_signal(self) -> tuple[Indices, Digests]:
        rows, digests = self._whole.signal
        digests = digests.take(np.isin(rows, self._rows))
        return self.batch.cells.searchsorted(digests.cells), digests
