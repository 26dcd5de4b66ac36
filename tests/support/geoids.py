"""PROJ's geoid grids, for the tests that convert datums. The others have none."""

import contextlib

import pyproj
import pytest

from tests.support import needs


@contextlib.contextmanager
def installed():
    before = pyproj.datadir.get_data_dir()
    pyproj.datadir.append_data_dir(needs.data("lidar", "geoids"))
    try:
        yield
    finally:
        pyproj.datadir.set_data_dir(before)


@pytest.fixture
def geoids():
    with installed():
        yield
