"""What only a new process shows: lazy imports, and the kernel cache cold, shared or missing."""

import ast
import importlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import leafcube as lc
from tests.support.leaves import write_leaf

FIRST_TENSOR = """
import sys, leafcube as lc
print(next(lc.read_tensors(sys.argv[1], "h_tdigest", dtype=sys.argv[2])).tensor.sum(), lc.__file__)
"""


def start(script, *arguments, **environment):
    command = [sys.executable, "-W", "error", "-c", script, *map(str, arguments)]
    return subprocess.Popen(
        command, env=os.environ | environment, stdout=subprocess.PIPE, text=True
    )


def output(process):
    text, _ = process.communicate(timeout=300)
    assert process.returncode == 0
    return text.split()


@pytest.fixture
def leaf(tmp_path):
    return write_leaf(tmp_path / "leaf", {3: np.float32([(10.2, 5)])})


def test_importing_loads_no_library():
    loaded = output(start("import sys, leafcube; print(*sys.modules)"))
    assert not {"numpy", "numba", "zarr", "fsspec", "xarray", "click"} & set(loaded)


def test_a_local_read_loads_none_of_the_heavy_libraries(leaf):
    loaded = output(start(FIRST_TENSOR + "print(*sys.modules)", leaf, "u4"))
    assert not {"zarr", "fsspec", "xarray", "pandas", "aiohttp"} & set(loaded)


def test_every_public_name_resolves_and_no_other():
    assert all(getattr(lc, name).__doc__ for name in lc.__all__)
    with pytest.raises(AttributeError, match="no attribute 'read_tensor'"):
        lc.read_tensor  # noqa: B018


def test_type_checkers_are_told_the_same_names():
    stub = ast.parse(Path(lc.__file__).with_suffix(".pyi").read_text())
    imports = [(node.module, node.names[0].name) for node in stub.body[:-1]]
    assert sorted(name for _, name in imports) == lc.__all__
    for module, name in imports:
        assert getattr(lc, name) is getattr(importlib.import_module(module), name)


@pytest.mark.exhaustive
def test_processes_that_start_at_once_on_a_cold_cache_all_succeed(leaf, tmp_path):
    cache = tmp_path / "cache"

    def race():
        dtypes = ("uint32", "uint16", "float32")
        racers = [start(FIRST_TENSOR, leaf, dtype, NUMBA_CACHE_DIR=str(cache)) for dtype in dtypes]
        assert [float(output(racer)[0]) for racer in racers] == [5] * 3

    race()
    assert len(list(cache.rglob("raster.cdf_differences*.nbc"))) == 3
    assert not any(cache.rglob("*.nbi")), "a shared index is what the processes would race for"
    written = {path: path.stat().st_mtime_ns for path in cache.rglob("*.nbc")}
    race()
    assert {path: path.stat().st_mtime_ns for path in cache.rglob("*.nbc")} == written
    next(cache.rglob("morton.mark_block*.nbc")).write_bytes(b"")
    race()


def test_an_install_where_no_cache_can_be_written(leaf, tmp_path):
    # A file in the place of each folder stops root too, as permissions would not.
    install, blocked = tmp_path / "site" / "leafcube", tmp_path / "blocked"
    shutil.copytree(Path(lc.__file__).parent, install, ignore=shutil.ignore_patterns("__pycache__"))
    (install / "kernels" / "__pycache__").touch()
    blocked.touch()
    homes = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked))
    total, origin = output(start(FIRST_TENSOR, leaf, "u4", PYTHONPATH=str(install.parent), **homes))
    assert (total, Path(origin).parent) == ("5", install)
    assert not any(tmp_path.rglob("*.nbc"))
