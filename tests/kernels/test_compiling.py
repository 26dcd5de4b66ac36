"""What the decorator promises, and what a person sees while it compiles."""

import gc
import os
import pty
import subprocess
import sys

import numba
import numpy as np
import pytest

from leafcube.kernels import kernel
from leafcube.kernels.compiling import NOTICE

TWO_KERNELS = """
import gc
from leafcube.kernels.morton import word_at
word_at(5, 3), word_at(5, True)
assert gc.isenabled()
"""


def said(cache, *, is_terminal):
    ours, theirs = pty.openpty() if is_terminal else os.pipe()
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache)}
    subprocess.run([sys.executable, "-c", TWO_KERNELS], stderr=theirs, env=environment, check=True)
    os.write(theirs, b".")
    try:
        return os.read(ours, 4096).decode().removesuffix(".").strip()
    finally:
        os.close(ours), os.close(theirs)


@pytest.mark.exhaustive
def test_a_terminal_is_told_once_and_only_while_compiling(tmp_path):
    assert said(tmp_path / "a", is_terminal=True) == NOTICE
    assert said(tmp_path / "a", is_terminal=True) == ""
    assert said(tmp_path / "b", is_terminal=False) == ""


def test_a_kernel_that_allocates_does_not_compile():
    @kernel
    def allocating(count):
        return np.zeros(count).sum()

    with pytest.raises(numba.TypingError, match="zeros"):
        allocating(3)
    assert gc.isenabled()
