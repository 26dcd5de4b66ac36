"""The example runs as it is shipped, and does what it says."""

import runpy

import pytest

from tests.support.needs import REPOSITORY


@pytest.mark.exhaustive
def test_the_flux_cube_shrinks_within_its_stated_error(capsys):
    names = runpy.run_path(str(REPOSITORY / "examples" / "store_flux_cube.py"))
    exact, small = names["exact"], names["small"]
    assert exact.max_abs_error == 0 < small.max_rel_error <= names["MAX_REL_ERROR"]
    assert small.stored_bytes < exact.stored_bytes / 2
    assert f"saved: {exact.stored_bytes - small.stored_bytes:,} bytes" in capsys.readouterr().out
