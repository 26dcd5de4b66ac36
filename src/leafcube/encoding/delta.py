"""The ``luxar_delta_v1`` filter, for Zarr formats 2 and 3.

zarr and numcodecs load this module through entry points, so it leaves Numba alone until a chunk
is coded.
"""

from dataclasses import dataclass
from typing import Any, Self

import numcodecs
import numpy as np
import zarr
from numcodecs.compat import ensure_ndarray, ndarray_copy
from numpy.typing import NDArray
from zarr.abc.buffer import NDBuffer
from zarr.abc.codec import ArrayArrayCodec
from zarr.registry import register_codec

from leafcube._checks import integer
from leafcube.errors import FormatError

ArraySpec = Any  # zarr has no public name for what it hands its codecs

NAME = "luxar_delta_v1"


class LuxarDelta(numcodecs.abc.Codec):  # type: ignore[misc]
    """A lossless numcodecs filter that helps slowly changing uint8 or uint16 columns compress.

    A chunk is taken as rows of ``cols`` codes, each ``bits`` (8 or 16) wide. A chunk of another
    type, or one that is not whole rows, is a ``ValueError``.

    Examples
    --------
    >>> import numpy as np, leafcube as lc
    >>> rows = np.array([[10, 200], [12, 199], [11, 3]], "uint8")
    >>> lc.encoding.LuxarDelta(cols=2, bits=8).encode(rows).ravel().tolist()
    [20, 4, 1, 111, 1, 120]
    """

    codec_id = NAME

    def __init__(self, cols: int = 1, bits: int = 16) -> None:
        self.cols = integer("cols", cols, 1, 2**62)
        self.bits = integer("bits", bits)
        if self.bits not in (8, 16):
            raise ValueError(f"bits must be 8 or 16, got {bits}")

    def encode(self, buf: Any) -> NDArray[Any]:
        """Return the chunk's differences, column after column, in the shape (rows, cols)."""
        from leafcube.kernels.delta import to_differences

        chunk = ensure_ndarray(buf)
        if isinstance(buf, np.ndarray) and chunk.dtype.str[1:] != f"u{self.bits // 8}":
            raise ValueError(f"{NAME} with bits={self.bits} cannot filter {chunk.dtype}")
        return self._apply(to_differences, chunk, ValueError)

    def decode(self, buf: Any, out: Any = None) -> Any:
        """Return the chunk's codes in the shape (rows, cols), or copy them to ``out``."""
        from leafcube.kernels.delta import from_differences

        return ndarray_copy(self._apply(from_differences, ensure_ndarray(buf), FormatError), out)

    def _apply(self, kernel: Any, chunk: NDArray[Any], error: type[ValueError]) -> NDArray[Any]:
        dtype = np.dtype(f"u{self.bits // 8}")
        if chunk.nbytes % (self.cols * dtype.itemsize):
            raise error(f"{NAME}: {chunk.nbytes} bytes are not rows of {self.cols} {dtype} codes")
        native = np.ascontiguousarray(chunk, chunk.dtype.newbyteorder("="))
        codes = np.require(native.reshape(-1).view(dtype), requirements="A")
        codes.flags.writeable = False  # one compiled signature for every kind of buffer
        out = np.empty_like(codes)
        kernel(codes, self.cols, out)
        return out.reshape(-1, self.cols)


@dataclass(frozen=True)
class LuxarDeltaV3(ArrayArrayCodec):
    """The same filter as a Zarr 3 array-to-array codec."""

    cols: int = 1
    bits: int = 16
    is_fixed_size = True

    def __post_init__(self) -> None:
        LuxarDelta(self.cols, self.bits)

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        try:
            return cls(**data.get("configuration", {}))
        except (TypeError, ValueError) as error:
            raise FormatError(f"{NAME} has a bad configuration: {error}") from error

    def to_dict(self) -> dict[str, Any]:
        return {"name": NAME, "configuration": {"cols": int(self.cols), "bits": int(self.bits)}}

    def evolve_from_array_spec(self, array_spec: ArraySpec) -> Self:
        dtype = array_spec.dtype.to_native_dtype()
        if dtype.str[1:] != f"u{self.bits // 8}":
            raise FormatError(f"{NAME} with bits={self.bits} cannot filter {dtype}")
        return self

    def compute_encoded_size(self, input_byte_length: int, chunk_spec: ArraySpec) -> int:
        return input_byte_length

    def _encode_sync(self, chunk: NDBuffer, spec: ArraySpec) -> NDBuffer:
        differences = LuxarDelta(self.cols, self.bits).encode(chunk.as_numpy_array())
        return type(chunk).from_numpy_array(differences.reshape(chunk.shape))

    def _decode_sync(self, chunk: NDBuffer, spec: ArraySpec) -> NDBuffer:
        codes = LuxarDelta(self.cols, self.bits).decode(chunk.as_numpy_array())
        return type(chunk).from_numpy_array(codes.reshape(chunk.shape))

    async def _encode_single(self, chunk_data: NDBuffer, chunk_spec: ArraySpec) -> NDBuffer:
        return self._encode_sync(chunk_data, chunk_spec)

    async def _decode_single(self, chunk_data: NDBuffer, chunk_spec: ArraySpec) -> NDBuffer:
        return self._decode_sync(chunk_data, chunk_spec)


numcodecs.register_codec(LuxarDelta)
register_codec(NAME, LuxarDeltaV3)
# luxar provides this codec too, and zarr warns at every read unless its configuration picks one.
# As a default, the pick yields to the user's own.
zarr.config.update_defaults({"codecs": {NAME: f"{__name__}.{LuxarDeltaV3.__qualname__}"}})
