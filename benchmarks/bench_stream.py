"""Many files into one hive in one call: the rate, the memory, and how the time grows.

``python -m benchmarks.bench_stream`` prints the figures. The files take 2 GB.
"""

import functools
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import leafcube as lc
from benchmarks import harness

FILES, POINTS = (10, 20_000) if harness.QUICK else (100, 1_000_000)
"""Each file is one pass of six beams, at some angle, over an area of more than 30 leaves."""


def one_pass(number):
    rng = np.random.default_rng(number)
    along = np.tile(np.linspace(0, 1, POINTS // 6 + 1), 6)[:POINTS]
    beam = np.array([0, 1, 38, 39, 76, 77])[np.arange(POINTS) * 6 // POINTS] * 1e-3
    size = 0.1 if harness.QUICK else 0.6
    start, end = rng.uniform(0, size, 2)
    lon, lat = -77 + start + (end - start) * along + beam, 38 + size * along
    return {"lon": lon, "lat": lat, "z": rng.normal(20, 8, POINTS).astype("f4")}


def folder():
    pyarrow, parquet = harness.peer("pyarrow"), harness.peer("pyarrow.parquet")

    def write(path):
        path.mkdir()
        for number in range(FILES):
            table = pyarrow.table(one_pass(number))
            parquet.write_table(table, path / f"{number:03}.parquet", use_dictionary=False)

    return harness.generated(f"passes-{FILES}x{POINTS}", write)


def _ingest():
    """Print the figures of a tenth of the files and of all, after one file to warm up."""
    import resource

    paths, figures = sorted(folder().iterdir()), {}
    for count in (1, FILES // 10, FILES):
        with tempfile.TemporaryDirectory() as root:
            start = time.perf_counter()
            written = lc.ingest(paths[:count], root)
            figures[count] = time.perf_counter() - start
        assert written.points == count * POINTS
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    found = {
        "leaves": len(written.leaves),
        "points a second": written.points / figures[FILES],
        "growth": figures[FILES] / figures[FILES // 10],
        "peak bytes": peak * (1 if sys.platform == "darwin" else 1024),
    }
    print(json.dumps(found))


@functools.cache
def measured():
    """Run in a process of its own, so that its peak memory is the ingest's."""
    folder()
    command = [sys.executable, "-c", "from benchmarks.bench_stream import _ingest; _ingest()"]
    return json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[1]))


class ManyFiles:
    timeout = 1200

    def setup(self):
        self.figures = measured()

    def track_points_a_second(self):
        return self.figures["points a second"]

    track_points_a_second.unit = "points/s"

    def track_peak_memory(self):
        return self.figures["peak bytes"]

    track_peak_memory.unit = "bytes"

    def track_time_for_ten_times_the_files(self):
        return self.figures["growth"]

    track_time_for_ten_times_the_files.unit = "times"


if __name__ == "__main__":
    print(measured())
