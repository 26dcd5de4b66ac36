"""Outside files and peer libraries. A missing one skips a test, or fails it in a full run."""

import importlib
import os
import sys
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).parents[2]
DATA = Path(os.environ.get("LEAFCUBE_TEST_DATA", REPOSITORY.parent / "shared" / "data")).absolute()
_NEED_PYTHON_3_12 = {"asdf_compression", "cast_value_rs", "earthaccess", "luxar", "zagg", "zarrs"}


def missing(reason):
    if os.environ.get("LEAFCUBE_TEST_NO_SKIPS"):
        pytest.fail(f"{reason}, and LEAFCUBE_TEST_NO_SKIPS is set", pytrace=False)
    pytest.skip(reason, allow_module_level=True)


def data(*parts):
    """Return a path in the outside test data. Works in a test or at the top of a module."""
    path = DATA.joinpath(*parts)
    if not path.exists():
        missing(f"{path} is not there; set LEAFCUBE_TEST_DATA")
    return path


def peer(module):
    """Import another implementation to compare with."""
    try:
        return importlib.import_module(module)
    except ImportError:
        if sys.version_info < (3, 12) and module.partition(".")[0] in _NEED_PYTHON_3_12:
            pytest.skip(f"{module} needs Python 3.12", allow_module_level=True)
        return missing(f"{module} is not installed; it is in the `peers` extra")
