"""GDAL's own programs, which are what QGIS reads with."""

import json
import shutil
import subprocess

from tests.support import needs


def run(program, *words):
    """Return what a program prints. A warning is a failure."""
    path = shutil.which(program) or needs.missing(f"GDAL's {program} is not on the PATH")
    done = subprocess.run([path, *map(str, words)], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return done.stdout


def info(name):
    return json.loads(run("gdalinfo", "-json", name))
