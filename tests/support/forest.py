import sys

import pytest

import leafcube as lc


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    if "matplotlib.pyplot" in sys.modules:
        sys.modules["matplotlib.pyplot"].close("all")


@pytest.fixture(scope="session")
def forest_root(tmp_path_factory):
    root = tmp_path_factory.mktemp("forest")
    lc.write_demo_hive(root)
    return root


@pytest.fixture(scope="session")
def forest(forest_root):
    return lc.open_hive(forest_root)
