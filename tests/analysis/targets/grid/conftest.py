import functools

import numpy as np
import pytest

from tests.analysis.targets.grid import scenes


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    """Give the hive at a named place, and its points; as counts, or as a flux of 1 for each."""

    @functools.cache
    def make(name="maryland", flux=False):
        points = scenes.cloud(scenes.PLACES[name])
        options = {"weights": np.ones(points[0].size), "weight_kind": "flux"} if flux else {}
        return scenes.write(tmp_path_factory.mktemp("site"), *points, **options), points

    return make
