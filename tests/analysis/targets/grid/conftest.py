import functools

import pytest

from tests.analysis.targets.grid import scenes


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    """Give the hive at a named place, and its points."""

    @functools.cache
    def make(name="maryland"):
        points = scenes.cloud(scenes.PLACES[name])
        return scenes.write(tmp_path_factory.mktemp("site"), *points), points

    return make
