"""The interactive map, and saving a result.

``python -m benchmarks.bench_explore`` times the map in JupyterLab and headless Chromium.
"""

import tempfile
from pathlib import Path

import leafcube as lc
from benchmarks import harness

FIELD = "h_tdigest"


def _canopy(crs=None):
    """Return about 100,000 cells along tracks, or a sixteenth of them in a quick run."""
    hive = lc.open_hive(harness.synthetic_hive("atl03"))
    return hive.canopy(FIELD, ids=hive.leaves()[0].id + "11" * harness.QUICK, crs=crs)


class Pictures:
    def setup(self):
        harness.peer("ipyleaflet")
        self.canopy = _canopy()
        self.time_explore()

    def time_explore(self):
        lc.plot.explore(self.canopy, basemap=None)

    def time_transect_along_a_track(self):
        lc.plot.transect(self.canopy, ax=harness.peer("matplotlib.figure").Figure().subplots())


class Files:
    params = (("tif", "nc"),)
    param_names = ("format",)

    def setup(self, suffix):
        self.canopy, self.folder = _canopy("auto"), tempfile.TemporaryDirectory()

    def teardown(self, suffix):
        self.folder.cleanup()

    def time_write_result(self, suffix):
        lc.write_result(self.canopy, Path(self.folder.name, f"canopy.{suffix}"))


def in_a_browser():
    """Print the time from running a cell until the picture that fits the browser is shown."""
    from tests.support import jupyter

    root, cells = harness.synthetic_hive("atl03"), int((_canopy().mask == 2).sum())
    with tempfile.TemporaryDirectory() as folder, jupyter.lab(Path(folder)) as lab:
        lab.run(f"import leafcube as lc\ncanopy = lc.open_hive({str(root)!r}).canopy({FIELD!r})")
        for name in ("first", "second"):
            taken = harness.seconds(lambda: lab.show("lc.plot.explore(canopy, basemap=None)"))
            print(f"{cells:,} cells, the kernel's {name} map: {taken:.2f} s")


if __name__ == "__main__":
    in_a_browser()
