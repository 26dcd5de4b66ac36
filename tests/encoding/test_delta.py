"""The delta filter, against NumPy and through zarr's entry points."""

import json
import subprocess
import sys

import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import leafcube as lc

pytestmark = pytest.mark.kernels


@given(hnp.arrays(st.sampled_from(["u1", "u2"]), hnp.array_shapes(min_dims=2, max_dims=2)))
def test_the_filter_is_numpys_zigzag_and_reversible(codes):
    codec = lc.encoding.LuxarDelta(codes.shape[1], 8 * codes.itemsize)
    steps = np.diff(codes.T, prepend=codes.dtype.type(0)).view(f"i{codes.itemsize}").astype(int)
    filtered = codec.encode(np.asfortranarray(codes))
    assert (
        filtered.ravel().tolist() == np.where(steps < 0, -2 * steps - 1, 2 * steps).ravel().tolist()
    )
    np.testing.assert_array_equal(codec.decode(filtered.tobytes()), codes, strict=True)
    out = np.empty_like(codes)
    codec.decode(filtered, out=out)
    np.testing.assert_array_equal(out, codes)


def test_the_filter_refuses_what_it_cannot_undo():
    codec = lc.encoding.LuxarDelta(cols=3, bits=16)
    assert codec.get_config() == {"id": "luxar_delta_v1", "cols": 3, "bits": 16}
    with pytest.raises(ValueError, match="float32"):
        codec.encode(np.zeros((2, 3), "float32"))
    with pytest.raises(lc.FormatError, match="8 bytes"):
        codec.decode(bytes(8))
    for arguments in ((0, 8), (1, 32)):
        with pytest.raises(ValueError):
            lc.encoding.LuxarDelta(*arguments)


def smooth(folder, zarr_format):
    root = zarr.open_group(folder, mode="w", zarr_format=zarr_format)
    data, compressor = np.linspace(1, 300, 5000), lc.encoding.WIDTH_AWARE_DEFAULT
    lc.encoding.ArrayEncoder().encode(data, root, "x", "positive_scalar", compressor=compressor)
    assert len(root["x"].filters) == 1
    return folder / "x"


@pytest.mark.parametrize("configuration", [{"cols": 0}, {"bits": 8}, {"cols": "1"}, {"rows": 1}])
def test_a_bad_configuration_is_refused_on_opening(configuration, tmp_path):
    path = smooth(tmp_path, 3) / "zarr.json"
    document = json.loads(path.read_text())
    document["codecs"][0]["configuration"] |= configuration
    path.write_text(json.dumps(document))
    with pytest.raises(lc.FormatError, match="luxar_delta_v1"):
        zarr.open_array(path.parent, mode="r")


def test_plain_zarr_finds_the_filter_and_loads_numba_only_for_a_chunk(tmp_path):
    script = (
        "import sys, zarr\n"
        "arrays = [zarr.open_array(path, mode='r') for path in sys.argv[1:]]\n"
        "print('numba' in sys.modules, [int(array[-1]) for array in arrays])"
    )
    paths = [smooth(tmp_path / str(number), number) for number in (2, 3)]
    command = [sys.executable, "-W", "error::UserWarning", "-c", script, *paths]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("False [65535, 65535]\n", "")
