"""Arrays on their way into a file: the node that each gets, and the block that it needs."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured
from numpy.typing import ArrayLike, NDArray

from leafcube._checks import choice
from leafcube.errors import FormatError
from leafcube.formats.asdf import codecs, datatypes, emit, inline, layout, limits
from leafcube.formats.asdf.layout import Buffer
from leafcube.formats.asdf.tree import NDARRAY_TAG, TaggedDict
from leafcube.readers.asdf.array import AsdfArray, AsdfQuantity

_OTHER_NAMES = {"none": None, "bzip2": "bzp2", "blosc": "blsc"}


def check_options(compression: str | None, storage: str | None) -> None:
    if compression is not None:
        choice("compression", compression, [*codecs.CODECS, *_OTHER_NAMES])
    if storage is not None:
        choice("storage", storage, ("internal", "inline", "external"))


@dataclasses.dataclass(frozen=True, eq=False)
class StoredAs:
    """An array in a tree to write, with its own ``compression`` or ``storage``.

    The values are those of :func:`write_asdf`. None takes the file's, and ``compression="none"``
    leaves this array uncompressed in a compressed file.

    Examples
    --------
    >>> import numpy as np, leafcube as lc
    >>> tree = {"image": np.zeros((8, 8)), "bands": lc.StoredAs([1, 2], storage="inline")}
    >>> lc.write_asdf("a.asdf", tree, compression="zlib")
    >>> with lc.open_asdf("a.asdf") as file:
    ...     [(array.storage, array.compression) for array in file.arrays.values()]
    [('internal', 'zlib'), ('inline', None)]
    """

    array: ArrayLike
    _: dataclasses.KW_ONLY
    compression: str | None = None
    storage: str | None = None

    def __post_init__(self) -> None:
        check_options(self.compression, self.storage)


class NewBlock(NamedTuple):
    """A block to write. Its array is read and compressed only when its turn comes."""

    values: NDArray[Any] | AsdfArray
    dtype: np.dtype[Any]
    compression: str | None
    threads: int | None

    def parts(self) -> list[Buffer]:
        """Return the header and then the stored bytes."""
        values = np.asarray(self.values).astype(self.dtype, order="C", copy=False)
        data = np.frombuffer(values, np.uint8).data if values.nbytes else memoryview(b"")
        parts = codecs.encode(self.compression, data, self.dtype.itemsize, self.threads)
        used, checksum = sum(map(len, parts)), layout.checksum_of(parts)
        return [layout.pack_header(self.compression, used, len(data), checksum), *parts]


EMPTY_BLOCK = NewBlock(np.empty(0, np.uint8), np.dtype(np.uint8), None, None)


@dataclasses.dataclass
class ArrayNodes:
    """Turns the arrays of a tree into ndarray nodes. The fields are the file's settings."""

    standard: tuple[int, ...]
    compression: str | None
    storage: str | None
    threads: int | None
    add_block: Callable[[NewBlock, bool], int | str]
    """Takes a block and whether it is external, and returns the ``source`` that names it."""

    def expand(self, value: Any, path: str) -> Any:
        """Return the node of an array, and any other value as it is."""
        if isinstance(value, np.ndarray | np.void | AsdfArray):
            value = StoredAs(value)
        if not isinstance(value, StoredAs):
            return value
        try:
            return self._node(value)
        except FormatError:
            raise  # from the file that an array is being copied out of
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"{path}: {error}") from None

    def _node(self, stored: StoredAs) -> TaggedDict:
        values: Any = stored.array
        storage = stored.storage or self.storage or "internal"
        if isinstance(values, AsdfQuantity) and values.unit is not None:
            raise TypeError(
                f"the array's unit {values.unit!r} would be lost; write the quantity from the "
                "file's tree, or the array's read_all()"
            )
        if not isinstance(values, AsdfArray) or values.masked or storage == "inline":
            values = np.asanyarray(values.read_all() if isinstance(values, AsdfArray) else values)
        has_unit = hasattr(type(values), "unit") and values.unit is not None
        if has_unit and not isinstance(values, AsdfArray):  # astropy's quantities
            raise TypeError("the array has a unit, which would be lost; write its .value")
        mask = _mask_of(values) if np.ma.isMaskedArray(values) else None
        values = values if isinstance(values, AsdfArray) else np.asarray(values)
        dtype = datatypes.packed(values.dtype)
        datatype = datatypes.to_datatype(dtype)
        if values.ndim > limits.DIMENSIONS:
            raise ValueError(f"an array may have at most {limits.DIMENSIONS} dimensions")
        node = TaggedDict()
        node.tag = NDARRAY_TAG + ("1.1.0" if self.standard >= (1, 6) else "1.0.0")
        if self.standard < (1, 6) and "'float16'" in repr(datatype):
            raise ValueError(
                "float16 needs ASDF standard 1.6.0, and this file follows an older one"
            )
        if storage == "inline" and (obstacle := _why_not_inline(values)):
            if stored.storage:
                raise ValueError(f"{obstacle} cannot be stored inline")
            storage = "internal"
        if storage == "inline":
            node["data"] = inline.to_lists(values)
            node["datatype"] = datatypes.to_datatype(dtype, ordered=False)
        else:
            label = stored.compression or self.compression or "none"
            block = NewBlock(values, dtype, _OTHER_NAMES.get(label, label), self.threads)
            node["source"] = self.add_block(block, storage == "external")
            node["datatype"] = datatype
            node["byteorder"] = datatypes.byteorder_of(dtype)
        node["shape"] = list(values.shape)
        if mask is not None:
            node["mask"] = dataclasses.replace(stored, array=mask, storage=storage)
        return node


def _mask_of(values: Any) -> NDArray[np.bool_]:
    mask: NDArray[Any] = np.ma.getmaskarray(values)
    if mask.dtype.names is None:
        return mask
    fields: NDArray[np.bool_] = structured_to_unstructured(mask)
    if (fields != fields[..., :1]).any():
        raise ValueError("ASDF masks whole records, and only some fields of one are masked")
    return fields[..., 0]


def _why_not_inline(values: NDArray[Any]) -> str | None:
    """Name what stops every reader from getting the same array back out of nested lists."""
    if values.ndim == 0:
        return "a 0-d array"
    if 0 in values.shape[:-1]:
        return "an empty array of several dimensions"
    if values.size > limits.EXPANSION:
        return f"an array of over {limits.EXPANSION:,} items"
    if names := values.dtype.names:
        # Python asdf guesses which level of lists holds the records, and errs on these.
        fields = [values[name] for name in names]
        if len(values) == len(names) or any(one.ndim > 1 or one.dtype.names for one in fields):
            return "a table with as many rows as fields, or with more than one level of either,"
        return next(filter(None, map(_why_not_inline, fields)), None)
    if values.dtype.kind in "iu" and not all(
        int(extreme) in emit.INTEGERS for extreme in (values.min(initial=0), values.max(initial=0))
    ):
        return "an integer that needs all 64 bits"
    if values.dtype.kind == "S" and not values.tobytes().isascii():
        return "a byte string that is not ASCII"
    return None
