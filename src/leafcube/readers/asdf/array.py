"""An array in an ASDF file: what it is, how it is stored, and the reads of its parts."""

import functools
import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from leafcube._checks import choice, integer
from leafcube.errors import FormatError, blaming
from leafcube.formats.asdf.layout import BlockHeader, Buffer
from leafcube.readers.asdf import masks
from leafcube.readers.asdf.block import Block
from leafcube.readers.asdf.document import Document
from leafcube.readers.asdf.elements import Elements
from leafcube.tiles.copy import check_conversion
from leafcube.tiles.indexing import Cutout, select

if TYPE_CHECKING:
    from leafcube.readers.asdf.file import AsdfFile

Overflow = Literal["raise", "clamp"]
Out = NDArray[Any] | None
_SIMPLE = (str, type(None), type, np.dtype)
"""Spellings of a dtype that are quick to compare."""


class AsdfArray:
    """An array whose bytes are read when asked for. Any number of threads may read it.

    Results are new, C-ordered and native-endian, and masked arrays if this one has a mask.
    The ``read_*`` methods share these arguments:

    - ``dtype``: the result's type; by default that of ``out``, or else the array's own. Bools and
      real numbers convert to any number type and complex only to complex, or it is a
      ``TypeError``. Floats become integers by dropping the fraction.
    - ``out``: a native-endian array of the result's shape to fill. After an error it may be
      partly filled.
    - ``overflow``: with ``"raise"`` a value out of range, or NaN to an integer, is an
      ``OverflowError``. With ``"clamp"`` an integer takes its nearest limit (0 for NaN) and a
      float becomes infinite.

    A tile that is not wholly inside the array is an ``IndexError``, and damage a ``FormatError``.

    Examples
    --------
    >>> import numpy as np, leafcube as lc
    >>> lc.write_asdf("a.asdf", {"image": np.arange(12, dtype=">i2").reshape(3, 4)})
    >>> with lc.open_asdf("a.asdf") as file:
    ...     image = file.get_ndarray("image")
    ...     image.read_tile((1, 2), (2, 2), "float32").tolist(), image[0, ::-2].tolist()
    ([[6.0, 7.0], [10.0, 11.0]], [3, 1])
    """

    def __init__(self, file: "AsdfFile", path: str, document: Document, node: Any) -> None:
        self._file = file
        self._path = path
        self._document = document
        self._node = node
        self._place = f"{document.name}: {path}"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self._file).get_ndarray, (self._file, self._path)

    def __repr__(self) -> str:
        try:
            return f"<AsdfArray {self._path!r} {self.shape} {self.dtype}>"
        except (ValueError, OSError):
            return f"<AsdfArray {self._path!r}, unreadable>"

    @functools.cached_property
    def _elements(self) -> Elements:
        with blaming(self._place):
            return Elements(self._document, self._node)

    @functools.cached_property
    def _masker(self) -> masks.Masker | None:
        elements = self._elements
        with blaming(self._place):
            return masks.masker(elements, self._node)

    def _block(self) -> Block | None:
        elements = self._elements
        with blaming(self._place):
            return elements.block()

    @property
    def path(self) -> str:
        """Where the array is in the tree."""
        return self._path

    @functools.cached_property
    def shape(self) -> tuple[int, ...]:
        """The lengths, slowest axis first. A ``*`` is the whole rows that the block holds."""
        elements = self._elements
        with blaming(self._place):
            return elements.shape

    @functools.cached_property
    def dtype(self) -> np.dtype[Any]:
        """The type of an element, native-endian as results are; see :attr:`byteorder`."""
        return self._elements.description.dtype.newbyteorder("=")

    @functools.cached_property
    def unit(self) -> str | None:
        """The unit as written, such as ``"km.s**-1"``, of a quantity's or a column's values."""
        return self._file._unit_at(self._path)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements; 1 for a 0-d array."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The bytes of all elements, not compressed."""
        return self.size * self.dtype.itemsize

    @property
    def masked(self) -> bool:
        """Whether reads give masked arrays."""
        return self._masker is not None

    @property
    def storage(self) -> Literal["internal", "inline", "external"]:
        """Whether the values are in a block of this file, in its tree, or in another file."""
        source = self.source
        return "inline" if source is None else "external" if isinstance(source, str) else "internal"

    @property
    def source(self) -> int | str | None:
        """The block's number or the other file's URI, as written; None for inline data."""
        return self._elements.description.source

    @property
    def byteorder(self) -> str | None:
        """``"big"`` or ``"little"`` as stored; None for inline data."""
        return self._elements.description.byteorder

    @property
    def offset(self) -> int:
        """The byte of the decoded block at which the first element starts."""
        return self._elements.description.view.offset

    @property
    def strides(self) -> tuple[int, ...]:
        """Bytes of the decoded block for one step along each axis."""
        return self._elements.description.view.strides

    @property
    def block_header(self) -> BlockHeader | None:
        """The header of the array's block; None for inline data."""
        block = self._block()
        return block.header if block else None

    @property
    def compression(self) -> str | None:
        """The block's compression label, such as ``"lz4"``; None if there is none."""
        header = self.block_header
        return header.compression if header else None

    def data(self) -> bytes:
        """Return the whole block, decoded but not converted; for inline data, the values' bytes."""
        block, limit = self._block(), self._document.settings.max_decoded_bytes
        with blaming(self._place):
            if block and block.header.compression and block.header.data_size > limit:
                raise FormatError(
                    f"the block decodes to {block.header.data_size:,} bytes, past the limit of "
                    f"{limit:,} (max_decoded_bytes)"
                )
            return _joined(block, block.decoded_parts()) if block else self._elements.inline_bytes

    def data_raw(self) -> bytes:
        """Return the whole block as it is stored, compressed or not."""
        block = self._block()
        return _joined(block, block.stored_parts()) if block else self._elements.inline_bytes

    def read_all(
        self, dtype: DTypeLike | None = None, *, out: Out = None, overflow: Overflow = "raise"
    ) -> NDArray[Any]:
        """Return the whole array."""
        return self.read_tile([0] * self.ndim, self.shape, dtype, out=out, overflow=overflow)

    def read_tile(
        self,
        origin: Iterable[int],
        shape: Iterable[int],
        dtype: DTypeLike | None = None,
        *,
        out: Out = None,
        overflow: Overflow = "raise",
    ) -> NDArray[Any]:
        """Return the tile of ``shape`` at ``origin``. Both give the slowest axis first."""
        is_plain = out is None and overflow in ("raise", "clamp") and isinstance(dtype, _SIMPLE)
        if is_plain and (tile := self._elements.cut_again(origin, shape, dtype)) is not None:
            return tile
        corner, lengths = self._per_axis("origin", origin), self._per_axis("shape", shape, 0)
        self._check_inside(corner, lengths)
        box = Cutout(corner, lengths, (1,) * len(lengths))
        tile = self._read(box, lengths, dtype, out, overflow)
        if is_plain and self._masker is None:
            self._elements.expect_more(tile, dtype)
        return tile

    def read_tiles(
        self,
        origins: ArrayLike,
        shape: Iterable[int],
        dtype: DTypeLike | None = None,
        *,
        out: Out = None,
        overflow: Overflow = "raise",
    ) -> NDArray[Any]:
        """Return a tile of ``shape`` for each of ``(n, ndim)`` origins, as ``(n, *shape)``.

        Tiles that lie close share requests, and no compressed chunk is decoded twice.
        """
        lengths, corners = self._per_axis("shape", shape, 0), np.asarray(origins)
        if corners.shape == (0,):
            corners = corners.reshape(0, self.ndim)
        if corners.ndim != 2 or corners.shape[1] != self.ndim:
            raise ValueError(f"origins must have shape (n, {self.ndim}), got {corners.shape}")
        if corners.size and corners.dtype.kind not in "iu":
            raise TypeError(f"origins must be integers of up to 64 bits, got {corners.dtype}")
        for axis in range(self.ndim if len(corners) else 0):
            for extreme in corners[:, axis].argmin(), corners[:, axis].argmax():
                self._check_inside(corners[extreme].tolist(), lengths)
        box = Cutout(corners.astype(np.int64), lengths, (1,) * len(lengths))
        return self._read(box, (len(corners), *lengths), dtype, out, overflow)

    def read_tile_2d(
        self,
        x: int,
        y: int,
        width: int,
        height: int,
        dtype: DTypeLike | None = None,
        *,
        plane_origin: Iterable[int] | None = None,
        out: Out = None,
        overflow: Overflow = "raise",
    ) -> NDArray[Any]:
        """Return ``(height, width)`` elements; ``x`` is on the last axis and ``y`` the one before.

        ``plane_origin`` gives the index on each axis before those; by default zeros.
        """
        if self.ndim < 2:
            raise IndexError(f"{self._place} has no 2-d tiles: its shape is {self.shape}")
        plane = [0] * (self.ndim - 2)
        if plane_origin is not None:
            plane = [*self._per_axis("plane_origin", plane_origin, axes=self.ndim - 2)]
        size = integer("height", height, 0), integer("width", width, 0)
        corner, lengths = (*plane, integer("y", y), integer("x", x)), (*[1] * len(plane), *size)
        self._check_inside(corner, lengths)
        return self._read(Cutout(corner, lengths, (1,) * self.ndim), size, dtype, out, overflow)

    def read_at(
        self,
        index: Iterable[int] | int,
        dtype: DTypeLike | None = None,
        *,
        overflow: Overflow = "raise",
    ) -> Any:
        """Return one element as a NumPy scalar, or ``numpy.ma.masked`` if it is missing."""
        corner, ones = self._per_axis("index", index), (1,) * self.ndim
        self._check_inside(corner, ones)
        return self._read(Cutout(corner, ones, ones), (), dtype, None, overflow)[()]

    def __getitem__(self, selection: Any) -> Any:
        """Select as NumPy does. Index arrays and masks read the whole box that holds them."""
        if isinstance(selection, str):
            return self.read_all()[selection].copy()
        box, rest = select(selection, self.shape)
        result = self._read(box, box.shape, None, None, "raise")[rest]
        if self.dtype.itemsize == 0 and result.itemsize:  # NumPy widens these, and sets no bytes
            return np.zeros_like(result)
        return result if result.flags.c_contiguous else result.copy(order="C")

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a 0-d array has no length")
        return self.shape[0]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("an ASDF array cannot be had without reading it")
        return np.asarray(self.read_all(), dtype)

    def _per_axis(
        self, name: str, values: Any, least: int | None = None, axes: int | None = None
    ) -> tuple[int, ...]:
        axes = len(self.shape) if axes is None else axes
        numbers = tuple(values) if np.iterable(values) else (values,)
        for number in numbers:
            if type(number) is not int or number < 0:  # the usual case needs no more looking at
                numbers = tuple(integer(name, number, least) for number in numbers)
                break
        if len(numbers) != axes:
            raise ValueError(f"{name} needs {axes} entries for shape {self.shape}, got {numbers}")
        return numbers

    def _check_inside(self, origin: tuple[int, ...], shape: tuple[int, ...]) -> None:
        for start, length, whole in zip(origin, shape, self.shape, strict=True):
            if not 0 <= start <= whole - length:
                raise IndexError(
                    f"{self._place}: the tile of shape {shape} at {tuple(origin)} is not inside "
                    f"the array's shape {self.shape}"
                )

    def _result_type(self, shape: tuple[int, ...], dtype: DTypeLike | None, out: Out) -> Any:
        wanted = None if dtype is None else np.dtype(dtype).newbyteorder("=")
        if out is not None:
            if not isinstance(out, np.ndarray) or np.ma.isMaskedArray(out):
                raise TypeError(f"out must be a plain NumPy array, got {type(out).__name__}")
            if out.dtype != (out.dtype.newbyteorder("=") if wanted is None else wanted):
                raise TypeError(
                    f"out must be native-endian and of the result's type, got {out.dtype}"
                )
            if out.shape != shape or not out.flags.writeable:
                raise ValueError(f"out must be writable and of shape {shape}, got {out.shape}")
            wanted = out.dtype
        if wanted is None:
            return self.dtype
        check_conversion(self.dtype, wanted)
        return wanted

    def _read(
        self, box: Cutout, shape: tuple[int, ...], dtype: DTypeLike | None, out: Out, overflow: str
    ) -> NDArray[Any]:
        clamp = choice("overflow", overflow, ("raise", "clamp")) == "clamp"
        wanted = self._result_type(shape, dtype, out)
        elements, masker = self._elements, self._masker
        try:
            elements.check_size(math.prod(shape))
            result = (
                out if out is not None and out.flags.c_contiguous else np.ndarray(shape, wanted)
            )
            if masker is None:
                elements.read(box, result, clamp)
            else:
                values = result if wanted == self.dtype else np.ndarray(shape, self.dtype)
                elements.read(box, values, clamp)
                missing = masker(box, values) if values.size else np.zeros(shape, bool)
                if values is not result:
                    masks.convert_masked(values, missing, result, clamp)
        except FormatError as error:
            raise FormatError(f"{self._place}: {error}") from None
        except OverflowError as error:
            raise OverflowError(f'{self._place}: {error}; overflow="clamp" saturates') from None
        if out is not None and result is not out:
            out[...] = result
            result = out
        return result if masker is None else np.ma.MaskedArray(result, missing)


class AsdfQuantity(AsdfArray):
    """An array that stands for a whole quantity or column, and not just for its values."""


def _joined(block: Block, parts: Iterable[Buffer]) -> bytes:
    data = b"".join(parts)
    block.check_unchanged()
    return data
