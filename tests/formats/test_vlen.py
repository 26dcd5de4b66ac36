"""A vlen frame's rows, against numcodecs."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numcodecs import VLenBytes

from leafcube.errors import FormatError
from leafcube.formats import vlen

pytestmark = pytest.mark.kernels
ELEMENTS = st.lists(st.binary(max_size=70), min_size=1, max_size=9)


def framed(elements):
    return bytes(VLenBytes().encode(np.array(elements, object)))


@given(ELEMENTS, st.sampled_from([1, 2, 8, 2**70]))
def test_rows_are_whole_or_the_first_partial_one_is_named(elements, width):
    if partial := [cell for cell, element in enumerate(elements) if len(element) % width]:
        with pytest.raises(FormatError, match=f"of cell {partial[0]} are not a whole"):
            vlen.rows(framed(elements), len(elements), width)
        elements = [element[: len(element) // width * width] for element in elements]
    offsets, joined = vlen.rows(framed(elements), len(elements), width)
    assert offsets.tolist() == [0, *np.cumsum([len(element) // width for element in elements])]
    assert joined.tobytes() == b"".join(elements)


@given(ELEMENTS)
def test_a_frame_that_is_cut_or_padded_is_refused(elements):
    frame = framed(elements)
    for damaged in (*(frame[:size] for size in range(len(frame))), frame + b"\0", frame + bytes(4)):
        with pytest.raises(FormatError, match="vlen frame"):
            vlen.rows(damaged, len(elements), 1)
