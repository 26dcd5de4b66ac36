"""What only a new process shows: import time, the first tensor, and a sweep's memory.

``python -m benchmarks.bench_process [CHECKOUT ...]`` times the first demo, here and in others.
"""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import harness
from benchmarks.bench_remote import LEAVES, served_hive
from benchmarks.bench_tensors import FIELD, leaf_path

_FIRST_TENSOR = f"""
import sys, leafcube as lc
next(lc.read_tensors(sys.argv[1], {FIELD!r}, fit="degrade_resolution"))
"""
_SWEEP = f"""
import re, sys, leafcube as lc
def memory(kind):
    return 1024 * int(re.search(kind + r":\\s*(\\d+)", open("/proc/self/status").read())[1])
blocks = lc.open_hive(sys.argv[1]).read_tensors({FIELD!r}, fit="degrade_resolution")
next(blocks)
after_first = memory("VmRSS")
for block in blocks:
    pass
print(memory("VmHWM") - after_first)
"""


def run(script, argument, **environment):
    command = [sys.executable, "-c", script, str(argument)]
    return subprocess.check_output(command, env=os.environ | environment)


def timeraw_import():
    return "import leafcube"


class FirstTensor:
    """From starting Python to having a tensor, and exiting."""

    timeout = 300
    number = 1

    def setup(self):
        self.leaf = leaf_path("atl03")
        self.time_warm_cache()

    def time_warm_cache(self):
        run(_FIRST_TENSOR, self.leaf)

    def time_cold_cache(self):
        with tempfile.TemporaryDirectory() as empty:
            run(_FIRST_TENSOR, self.leaf, NUMBA_CACHE_DIR=empty)


def first_demo(checkout=harness.REPOSITORY):
    """Return the seconds of ``leafcube demo`` with an empty cache of kernels."""
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"PYTHONPATH": str(Path(checkout, "src").absolute())}
        if not harness.QUICK:
            environment["NUMBA_CACHE_DIR"] = f"{folder}/cache"
        command = [sys.executable, "-m", "leafcube", "demo"]
        return harness.seconds(
            lambda: subprocess.check_output(command, cwd=folder, env=environment)
        )


class FirstDemo:
    timeout = 300

    def track_cold_cache(self):
        return first_demo()

    track_cold_cache.unit = "seconds"


class SweepMemory:
    params = (["local", "http"],)
    param_names = ("storage",)
    timeout = 900

    def setup(self, storage):
        if sys.platform != "linux":
            raise harness.UnavailableError("it reads /proc")
        local = harness.synthetic_hive("atl03", LEAVES)
        self.hive = local if storage == "local" else served_hive(0.0)

    def track_peak_above_first_tensor(self, storage):
        return int(run(_SWEEP, self.hive))

    track_peak_above_first_tensor.unit = "bytes"


if __name__ == "__main__":
    checkouts = harness.REPOSITORY, *sys.argv[1:]
    turns = [[first_demo(checkout) for checkout in checkouts] for _ in range(harness.ROUNDS)]
    for checkout, own in zip(checkouts, zip(*turns, strict=True), strict=True):
        print(f"{checkout}: the first demo takes {statistics.median(own):.1f} s")
