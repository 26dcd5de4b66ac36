"""The fill value on its way through the array-to-array codecs."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leafcube.formats.zarr.array_codecs import CastValue, Transpose
from leafcube.formats.zarr.codecs import ArrayToArrayCodec, Chunk, Stage
from leafcube.formats.zarr.data_types import DataType, numpy_type
from leafcube.formats.zarr.problems import Location, Problem
from leafcube.formats.zarr.sharding import Sharding


def _same(one: NDArray[Any], other: NDArray[Any]) -> bool:
    return bool(one == other or (one != one and other != other))


def _coding_stages(
    stages: tuple[Stage, ...], loc: Location
) -> Iterator[tuple[ArrayToArrayCodec | None, Chunk, Location]]:
    """Yield each codec that changes the fill value, as far as that is known; None at a shard."""
    for i, (codec, chunk, inner) in enumerate(stages):
        at = (*loc, i, "configuration")
        if codec.status != "read" or chunk is None or numpy_type(chunk.data_type) is None:
            return
        if isinstance(codec, Sharding):
            yield None, chunk, at
            yield from _coding_stages(inner["codecs"], (*at, "codecs"))
        elif isinstance(codec, ArrayToArrayCodec) and codec.elementwise:
            alone = Chunk((), chunk.data_type)
            if numpy_type(codec.hands_on(alone).data_type) is None:
                return
            yield codec, alone, at
        elif not isinstance(codec, Transpose):
            return


def follow_fill(
    fill: NDArray[Any], stages: tuple[Stage, ...]
) -> tuple[list[NDArray[Any]], list[Problem]]:
    """Return what an absent slot reads as at each shard level, and where the fill value is lost.

    A shard fills its absent slots with the value that it is handed, which is then decoded.
    Levels that the value does not reach are left out.
    """
    slot_fills, problems = [], []
    passed: list[tuple[ArrayToArrayCodec, Chunk]] = []
    for codec, chunk, at in _coding_stages(stages, ("codecs",)):
        try:
            if codec is None:
                decoded = fill
                for earlier, handed in reversed(passed):
                    decoded = earlier.decode(decoded, handed)
                slot_fills.append(decoded)
                continue
            encoded = np.asarray(codec.encode(fill, chunk))
            if isinstance(codec, CastValue) and not _same(
                back := codec.decode(encoded, chunk), fill
            ):
                message = f"the fill value {fill} is stored as {encoded} and comes back as {back}"
                problems.append(Problem(at, message))
        except (ValueError, TypeError, OverflowError) as error:
            if not problems:
                problems.append(Problem(at, f"the fill value cannot be coded: {error}"))
            break
        passed.append((codec, chunk))
        fill = encoded
    return slot_fills, problems


def fill_problems(
    data_type: DataType | None, value: Any, stages: tuple[Stage, ...]
) -> list[Problem]:
    """Return where the fill value of a valid document is lost. Only numbers can be."""
    dtype = numpy_type(data_type)
    if data_type is None or dtype is None or dtype.kind not in "iufcmM":
        return []
    return follow_fill(data_type.scalar(value), stages)[1]
