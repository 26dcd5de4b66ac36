"""Reading encoded arrays back, whole or in part."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray

from leafcube.encoding.attributes import Attributes
from leafcube.encoding.blocks import Array
from leafcube.encoding.schemes import broadcast, references
from leafcube.encoding.schemes.direct import Direct
from leafcube.encoding.schemes.lut import Lut
from leafcube.encoding.schemes.quantizers import QUANTIZERS
from leafcube.encoding.schemes.scheme import Scheme, restore
from leafcube.encoding.storage.chunks import read_stored
from leafcube.encoding.storage.transaction import PREVIOUS, UNFINISHED
from leafcube.tiles.indexing import Outer

__all__ = ["ArrayDecoder", "decode_coordinate_columns"]

_SCHEMES: dict[str, type[Scheme]] = {
    **dict.fromkeys(Direct.names, Direct),
    **dict.fromkeys(Lut.names, Lut),
    **{f"{kind.stem}{bits}": kind for kind in QUANTIZERS for bits in (8, 16)},
}


class ArrayDecoder:
    """Decodes what ``ArrayEncoder`` or luxar wrote, in Zarr format 2 or 3.

    Examples
    --------
    >>> import numpy as np, zarr, leafcube as lc
    >>> root = zarr.group()
    >>> points = np.arange(3000, dtype="float32").reshape(1000, 3)
    >>> report = lc.encoding.ArrayEncoder().encode(points, root, "xyz", "coordinate")
    >>> lc.encoding.ArrayDecoder().decode(root["xyz"], selection=np.s_[10:12, 1:])
    array([[31., 32.],
           [34., 35.]], dtype=float32)
    """

    def decode(
        self,
        zarr_array: "zarr.Array[Any]",
        zarr_root: zarr.Group | None = None,
        *,
        selection: Any = ...,
    ) -> NDArray[Any]:
        """Return the array's values, reading only the chunks that ``selection`` touches.

        Parameters
        ----------
        zarr_array
            An array with an ``encoding`` attribute. One without is returned as stored.
        zarr_root
            The store's root group, needed if the array may be a reference to another.
        selection
            For each axis of the decoded array an integer, a slice, a list of integers or a mask.
            Each applies to its own axis, as with zarr's ``oindex``.

        Raises
        ------
        FormatError
            If the attributes or chunks are damaged, a code lies beyond its table, a broadcast
            would fill over 4 GiB, or a reference is circular or its target gone or changed.
        IndexError
            If ``selection`` does not fit the array.
        """
        if not isinstance(zarr_array, zarr.Array):
            raise TypeError(f"zarr_array must be a zarr.Array, got {type(zarr_array).__name__}")
        if not isinstance(zarr_root, zarr.Group | None):
            raise TypeError(f"zarr_root must be a zarr.Group, got {type(zarr_root).__name__}")
        chain = references.follow(Attributes(zarr_array), zarr_root)
        target = chain[-1]
        scheme = None if target.name == "broadcasted" else _parse(target)
        if scheme is None:
            shape = broadcast.decoded_shape(target)
        else:
            shape = scheme.decoded_shape(target.array.shape)
        for link in chain[:-1]:
            link.check_shape(shape)
        chosen = Outer.of(selection, shape)
        if scheme is None:
            references.verify(chain, None)
            values = broadcast.decode(target, chosen)
        else:
            values = _decode(scheme, chain, chosen)
        return values.squeeze(chosen.dropped)


def _parse(attributes: Attributes) -> Scheme:
    if attributes.name == UNFINISHED:
        raise attributes.damaged(
            f"it is being written, or its writer was stopped part-way; if it was replacing a "
            f"group, that is kept in its folder {PREVIOUS}"
        )
    if attributes.name not in _SCHEMES:
        raise attributes.damaged(f"unknown encoding {attributes.name!r}")
    return _SCHEMES[attributes.name].parse(attributes)


def _decode(scheme: Scheme, chain: list[Attributes], chosen: Outer) -> Array:
    target = chain[-1]
    stored = Outer(chosen.axes[: target.array.ndim])
    codes = read_stored(target, stored)
    references.verify(chain, codes if stored.is_whole(target.array.shape) else None)
    if scheme.code_count is None:
        return codes
    if chosen.size == 0:
        return np.empty(chosen.shape, scheme.dtype)
    _check_codes(target, codes, scheme.code_count)
    if scheme.columns > 1 or scheme.row_length is not None:
        scheme = scheme.take_columns(np.asarray(chosen.axes[-1]))
    return restore(scheme, codes)


def _check_codes(attributes: Attributes, codes: Array, count: int) -> None:
    if codes.dtype.kind not in "iu":
        raise attributes.damaged(f"{attributes.name} needs integer codes, not {codes.dtype}")
    limits = np.iinfo(codes.dtype)
    low = codes.min() if limits.min < 0 else 0
    high = codes.max() if limits.max >= count else 0
    if low < 0 or high >= count:
        code = low if low < 0 else high
        where = [int(place) for place in np.unravel_index(np.argmax(codes == code), codes.shape)]
        raise attributes.damaged(
            f"code {code}, at {where} of the part read, is beyond its table of {count} entries"
        )


def decode_coordinate_columns(
    zarr_array: "zarr.Array[Any]", columns: Sequence[int], zarr_root: zarr.Group | None = None
) -> NDArray[Any]:
    """Return some columns of a 2-D array, in the order given, reading only their chunks.

    The result has the shape (rows, len(columns)). Errors are those of ``ArrayDecoder.decode``.

    Examples
    --------
    >>> import numpy as np, zarr, leafcube as lc
    >>> root = zarr.group()
    >>> points = np.arange(6, dtype="float32").reshape(2, 3)
    >>> report = lc.encoding.ArrayEncoder().encode(points, root, "xyz", "coordinate")
    >>> lc.encoding.decode_coordinate_columns(root["xyz"], [2, 0])
    array([[2., 0.],
           [5., 3.]], dtype=float32)
    """
    return ArrayDecoder().decode(zarr_array, zarr_root, selection=(slice(None), list(columns)))
