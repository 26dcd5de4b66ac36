"""The ground finders and the metrics, on production-sized leaves."""

import leafcube as lc
from benchmarks import harness

FIELD = "h_tdigest"
FRACTIONS = (0.02, 0.15, 0.5, 0.85, 0.98)
EVERYTHING = ("ground", "ground_quality", "rh50", "canopy_height", "cover", "pai", "pavd", "fhd")


def _hive(kind):
    hive = lc.open_hive(harness.synthetic_hive(kind))
    return hive.select(ids=hive.leaves()[0].id + "11") if harness.QUICK else hive


class Metrics:
    params = (("atl03", "gedi"), ("ground", "default", "everything"))
    param_names = ("leaf", "metrics")
    timeout = 300

    def setup(self, leaf, metrics):
        self.hive = _hive(leaf)
        self.names = {"ground": "ground", "default": None, "everything": EVERYTHING}[metrics]
        self.hive.pixel_metrics(FIELD, self.names, ids=self.hive.leaves()[0].id + "11")

    def time_one_leaf(self, leaf, metrics):
        self.hive.pixel_metrics(FIELD, self.names)

    def peakmem_one_leaf(self, leaf, metrics):
        self.time_one_leaf(leaf, metrics)


def _photons():
    moczarr, root = harness.peer("moczarr"), str(harness.synthetic_hive("atl03"))

    def theirs():
        cells = moczarr.open_hive(root)
        return moczarr.quantile_surface(
            cells.isel(cells=slice(4096 if harness.QUICK else None)), FIELD, FRACTIONS
        )

    return lambda: _hive("atl03").pixel_metrics(FIELD), {"moczarr": theirs}


COMPARISONS = (harness.Comparison("pixel_metrics against five quantiles, atl03 leaf", _photons, 1),)


class HeightRatios(harness.Ratios):
    comparisons = COMPARISONS
