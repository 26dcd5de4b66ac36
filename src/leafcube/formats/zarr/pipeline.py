"""The codecs of one chunk, for callers who do their own I/O."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from leafcube._checks import integer
from leafcube.errors import FormatError
from leafcube.formats.compression import Buffer
from leafcube.formats.zarr.arguments import as_bytes, grid_index
from leafcube.formats.zarr.array import ArrayMetadata, layout_of, parsed
from leafcube.formats.zarr.chain import MAX_CHUNK_BYTES, Chain


class CodecPipeline:
    """Decodes and encodes one chunk of an array: the innermost, if the array is sharded.

    Chunks are in the array's own axes and data type, and edge chunks have the full ``shape``.
    A pipeline pickles, and may be used from several threads.

    Examples
    --------
    >>> import leafcube as lc
    >>> import numpy as np
    >>> meta = lc.metadata.default_array_metadata_v3((4, 6), "uint8", chunk_shape=(2, 3))
    >>> pipeline = lc.CodecPipeline.resolve(meta)
    >>> pipeline.decode(pipeline.encode(np.arange(6, dtype="uint8").reshape(2, 3)))
    array([[0, 1, 2],
           [3, 4, 5]], dtype=uint8)
    """

    def __init__(self, chain: Chain) -> None:
        self._chain = chain
        self.shape: tuple[int, ...] = chain.shape
        self.dtype: np.dtype[Any] = chain.dtype

    def __repr__(self) -> str:
        return f"<CodecPipeline {self.dtype} {self.shape}>"

    @classmethod
    def resolve(
        cls,
        meta: dict[str, Any] | ArrayMetadata,
        *,
        chunk_index: Sequence[int] | None = None,
        max_chunk_bytes: int = MAX_CHUNK_BYTES,
    ) -> "CodecPipeline":
        """Return the pipeline of an array document, or of its parsed form.

        ``chunk_index`` is needed only where a rectilinear grid makes chunks differ in shape. No
        chunk is decoded to more than ``max_chunk_bytes``. A document that is invalid or names an
        unknown codec is a ``FormatError``.
        """
        limit = integer("max_chunk_bytes", max_chunk_bytes, 1)
        meta = parsed(meta)
        layout, shape = layout_of(meta), meta.inner_shape
        if chunk_index is not None:
            index = grid_index("chunk_index", chunk_index, [a.count for a in layout.inner_grid])
            shape = shape or layout.object_shape(index)
        if shape is None:
            raise ValueError("the chunks of this grid differ in shape: give chunk_index")
        return cls(layout.chain(shape, limit))

    def decode(self, data: Buffer) -> NDArray[Any]:
        """Return the chunk as a new C-ordered array. Damaged bytes are a ``FormatError``."""
        try:
            return self._chain.decode_new(as_bytes("data", data))
        except FormatError as error:
            raise FormatError(f"the chunk cannot be decoded: {error}") from None

    def encode(self, array: ArrayLike) -> bytes:
        """Return the stored form of a chunk.

        Another shape is a ``ValueError``, and so is a value that the array's type, or a cast in
        its pipeline, cannot hold.
        """
        if isinstance(array, np.ma.MaskedArray):
            raise TypeError("a chunk cannot be masked: fill it first")
        # NumPy would guess a fixed width for a list of strings, and no fields for one of tuples.
        hint = object if self.dtype.hasobject else self.dtype if self.dtype.names else None
        given = np.asarray(array, None if isinstance(array, np.ndarray) else hint)
        if given.shape != self.shape:
            raise ValueError(f"a chunk has shape {self.shape}, got {given.shape}")
        return self._chain.encode(given if given.dtype == self.dtype else self._convert(given))

    def _convert(self, given: NDArray[Any]) -> NDArray[Any]:
        """Convert to the array's type, if that changes no value."""
        kinds = {given.dtype.kind, self.dtype.kind}
        texts = given.dtype.kind == "O" and all(isinstance(item, str) for item in given.flat)
        related = (set("biuf"), set("UT") | ({"O"} if texts else set()), set("SO"))
        widened = self.dtype.kind == "c" and given.dtype.kind in "iuf"
        if len(kinds) > 1 and not widened and not any(kinds <= group for group in related):
            raise TypeError(f"a chunk holds {self.dtype}, got {given.dtype}")
        with np.errstate(all="ignore"):
            values = given.astype(self.dtype)
            back = (values.real if widened else values).astype(given.dtype)
        if not np.can_cast(given.dtype, self.dtype, "equiv"):
            changed = (back != given) & ((back == back) | (given == given))
            if kinds <= set("iuf"):
                changed |= (values < 0) != (given < 0)
            if changed.any():
                value = given.reshape(-1)[changed.argmax()]
                raise ValueError(f"{self.dtype} cannot hold {value!s}; convert the chunk first")
        return values
