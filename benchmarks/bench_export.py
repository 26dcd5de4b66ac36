"""``leafcube tensors`` on production-sized leaves: its speed, and how it grows from 4 to 40."""

import functools
import json
import subprocess
import sys
import tempfile

import numpy as np

import leafcube as lc
from benchmarks import harness

FIELD, SHARD = "19/h_tdigest", "4331422411"
OPTIONS = {"fit": "degrade_resolution"} | ({"subtree": SHARD + "232"} if harness.QUICK else {})
FEW, MANY = (1, 2) if harness.QUICK else (4, 40)

# A process of its own, whose peak memory is the export's. The first call loads the kernels.
_MEASURED = """
import json, resource, sys, tempfile, time
from leafcube import export_tensors
hive, ids = sys.argv[1], sys.argv[2:]
with tempfile.TemporaryDirectory() as folder:
    for name, cells in ("warm", [ids[0] + "232"]), ("timed", ids):
        start = time.perf_counter()
        output, area = f"{folder}/{name}.zarr", {"ids": cells}
        export_tensors(hive, "h_tdigest", output, area=area, fit="degrade_resolution")
    seconds = time.perf_counter() - start
try:  # on Linux, ru_maxrss starts at the parent's
    peak = 1024 * int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
except OSError:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
print(json.dumps({"seconds": seconds, "bytes": peak}))
"""


def export(name, **options):
    with tempfile.TemporaryDirectory() as folder:
        hive = harness.synthetic_hive("atl03")
        lc.export_tensors(hive, FIELD, f"{folder}/{name}", **OPTIONS, **options)


@functools.cache
def measured(leaves):
    hive = harness.synthetic_hive("atl03", MANY)
    ids = [leaf.id for leaf in lc.open_hive(hive).leaves()[:leaves]]
    command = [sys.executable, "-c", _MEASURED, str(hive), *ids]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def _against_moczarr(name):
    moczarr, zarr = harness.peer("moczarr"), harness.peer("zarr")
    leaf = moczarr.open_leaf(str(harness.synthetic_hive("atl03")), SHARD)

    def theirs():
        blocks = zip(*moczarr.read_tensors(leaf, FIELD, **OPTIONS), strict=True)
        stacks = dict(
            zip(("tensors", "masks", "windows", "morton"), map(np.array, blocks), strict=True)
        )
        with tempfile.TemporaryDirectory() as folder:
            if name.endswith(".npz"):
                np.savez(f"{folder}/{name}", **stacks)
                return
            for key, values in stacks.items():
                chunks = (1, *values.shape[1:]) if values.ndim > 2 else "auto"
                zarr.create_array(f"{folder}/{key}", data=values, chunks=chunks)

    return lambda: export(name), {"moczarr": theirs}


COMPARISONS = tuple(
    harness.Comparison(
        f"export an atl03 leaf to {kind}",
        functools.partial(_against_moczarr, f"out.{kind}"),
    )
    for kind in ("npz", "zarr")
)


class ExportRatios(harness.Ratios):
    comparisons = COMPARISONS


class ExportLeaf:
    params = (["out.npz", "out.zarr"],)
    param_names = ("output",)

    def setup(self, name):
        export(name)

    def time_export(self, name):
        export(name)

    def peakmem_export(self, name):
        export(name)


class ExportGrowth:
    """Both figures should be the same for few leaves and for many."""

    params = ([FEW, MANY],)
    param_names = ("leaves",)
    timeout = 1200

    def setup(self, leaves):
        harness.synthetic_hive("atl03", MANY)

    def track_seconds_a_leaf(self, leaves):
        return measured(leaves)["seconds"] / leaves

    def track_peak_memory(self, leaves):
        return measured(leaves)["bytes"]

    track_seconds_a_leaf.unit = "seconds"
    track_peak_memory.unit = "bytes"
