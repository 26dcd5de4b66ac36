import shlex
import shutil
import subprocess
import sys

import matplotlib.pyplot as plt
import numpy as np
import pytest
from click.testing import CliRunner

import leafcube as lc
from leafcube.cli import main

WITHOUT_EXTRAS = """
import sys
extras = "matplotlib shapely pyproj rioxarray rasterio h5py h5netcdf dask distributed"
sys.modules.update(dict.fromkeys(extras.split()))
from leafcube.cli import main
main(["demo"])
"""


def run(*words):
    return CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo") / "it's here"
    result = run("demo", "--output", folder)
    assert result.exit_code == 0, result.output
    return folder, result.output


def test_it_leaves_a_hive_its_tensors_and_a_picture(first_run):
    folder, _ = first_run
    blocks = list(lc.open_hive(folder / "hive").read_tensors("h_tdigest"))
    with np.load(folder / "tensors.npz") as saved:
        np.testing.assert_array_equal(saved["tensors"], [block.tensor for block in blocks])
        assert saved["tensors"].sum() > 500_000
    red, green, _ = plt.imread(folder / "canopy.png")[..., :3].transpose(2, 0, 1)
    assert (green > red + 0.1).mean() > 0.1


def test_what_it_suggests_works(first_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shell, python = first_run[1].partition("Try next:\n")[2].split("or, in Python:\n")
    assert [run(*shlex.split(line)[1:]).exit_code for line in shell.splitlines()] == [0, 0]
    exec("\n".join(map(str.strip, python.splitlines())), {})
    assert sorted(path.name for path in tmp_path.iterdir()) == ["cube.png", "ground.png"]


def test_a_second_run_works_and_keeps_other_files(first_run, tmp_path):
    folder = shutil.copytree(first_run[0], tmp_path / "again")
    for path in (folder / "notes.txt", folder / "hive" / ".DS_Store"):
        path.write_text("mine")
    (folder / "canopy.png").unlink()
    assert run("demo", "-o", folder).exit_code == 0
    assert (folder / "notes.txt").read_text() == "mine"
    assert (folder / "canopy.png").read_bytes() == (first_run[0] / "canopy.png").read_bytes()
    assert len(contents(folder / "hive")) == len(contents(first_run[0] / "hive")) + 1


@pytest.mark.parametrize("name", ["hive", "tensors.npz", "canopy.png"])
@pytest.mark.parametrize("after_a_run", [False, True])
def test_it_never_replaces_what_is_not_its_own(first_run, tmp_path, name, after_a_run):
    if after_a_run:
        shutil.copytree(first_run[0], tmp_path, dirs_exist_ok=True)
    if name == "hive":
        lc.write_hive(tmp_path / name, [-76.5527], [38.9032], [1.0], if_exists="append")
    else:
        (tmp_path / name).write_text("mine")
    before = contents(tmp_path)
    result = run("demo", "-o", tmp_path)
    assert result.exit_code == 1
    assert name in result.stderr
    assert "--output" in result.stderr
    assert contents(tmp_path) == before


def test_without_extras_it_makes_the_tensors_and_says_what_to_install(tmp_path):
    command = [sys.executable, "-c", WITHOUT_EXTRAS]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "pip install matplotlib" in done.stdout
    assert sorted(path.name for path in tmp_path.glob("demo-output/[!.]*")) == [
        "hive",
        "tensors.npz",
    ]
