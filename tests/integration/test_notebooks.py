import sys

import nbformat
import pytest
from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpecManager
from nbclient import NotebookClient

import leafcube as lc
from tests.support.needs import REPOSITORY

NOTEBOOKS = [
    "1_explore_a_leaf",
    "2_photons_to_canopy",
    "3_pair_two_sensors",
    "4_change_between_periods",
    "5_tracks_to_a_map",
    "6_ice_snow_and_lakes",
]
LEFT = {
    "one_leaf",
    "hillside",
    "two_sensors",
    "changing_forest",
    "wall_to_wall",
    "ice",
    "snow",
    "lake",
}


def test_every_notebook_is_run():
    assert sorted(path.stem for path in REPOSITORY.glob("examples/*.ipynb")) == NOTEBOOKS


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", NOTEBOOKS)
def test_a_notebook_runs_and_draws_without_warnings_or_leftovers(name, tmp_path, monkeypatch):
    notebook = nbformat.read(REPOSITORY / "examples" / f"{name}.ipynb", as_version=4)
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)
    monkeypatch.delenv("MPLBACKEND")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    (folder := tmp_path / "work").mkdir()
    # With no installed kernels to choose from, Jupyter takes this interpreter's.
    manager = AsyncKernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    assert manager.kernel_spec.argv[0] in (sys.executable, "python")
    client = NotebookClient(notebook, manager, timeout=600)
    client.execute(cwd=str(folder), cleanup_kc=True)

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert sum("image/png" in output.get("data", ()) for output in outputs) >= 2
    assert not [output.text for output in outputs if "Warning" in output.get("text", "")]
    assert set() < {path.name for path in folder.iterdir()} <= LEFT
    if name == "1_explore_a_leaf":
        assert any("application/vnd.jupyter.widget-view+json" in o.get("data", ()) for o in outputs)
        assert lc.open_hive(folder / "one_leaf").leaves()
