"""Strided tiles moved between two flat byte arrays, as they are or through a cast.

A plan is an int64 table with one row per tile: the source offset, the target offset, then the
shape, the source strides and the target strides. Offsets and strides are in bytes and need no
alignment. :func:`first_stray_tile` must pass a plan before another kernel is given it.
"""

import ctypes
import threading
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, type_callable
from numpy.typing import NDArray

from leafcube.kernels import inline, kernel

Bytes = NDArray[np.uint8]
CopyPlan = NDArray[np.int64]
Counts = NDArray[np.int64]
F = TypeVar("F", bound=Callable[..., Any])

# Rows of a tile lie too far apart for the processor to guess the next, so it is told.
_ROWS_AHEAD = 16
_SMALL_PLANE = 128
_HINTED_BYTES = 512
_CACHE_LINE = 64
_BRIDGED_BYTES = 2**13
"""Copying this much of a file is quicker than another system call."""
_claiming = threading.Lock()


def _compiled_as(emit: Callable[..., Any], result: Callable[..., Any]) -> Callable[[F], F]:
    """Have kernels use the instructions of ``emit`` for a function that Numba cannot express.

    ``result`` maps argument types to the result's. The Python body runs when the JIT is off.
    """

    def register(function: F) -> F:
        type_callable(function)(lambda context: result)
        lower_builtin(function, types.VarArg(types.Any))(emit)  # type: ignore[no-untyped-call]
        return function

    return register


def _pointer(builder: Any, base: Any, at: Any) -> Any:
    return builder.gep(builder.inttoptr(base, ir.IntType(8).as_pointer()), [at])


def _item_pointer(builder: Any, args: Any, item_type: Any) -> Any:
    """Point at the item that the arguments ``(base, at, ...)`` name, as an integer."""
    pointer = _pointer(builder, args[0], args[1])
    return builder.bitcast(pointer, ir.IntType(item_type.bitwidth).as_pointer())


def _emit_move(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    source, target = _pointer(builder, *args[:2]), _pointer(builder, *args[2:4])
    kinds = [target.type, source.type, args[4].type]
    volatile = ir.IntType(1)(0)
    builder.call(
        builder.module.declare_intrinsic("llvm.memmove", kinds), [target, source, args[4], volatile]
    )
    return args[0]


def _emit_hint(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    address, flag = _pointer(builder, *args), ir.IntType(32)
    kind = ir.FunctionType(ir.VoidType(), [address.type, flag, flag, flag])
    prefetch = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
    builder.call(prefetch, [address, flag(0), flag(2), flag(1)])  # read, second level, data
    return args[0]


def _emit_load(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    item_type = signature.return_type
    bits = builder.load(_item_pointer(builder, args, item_type), align=1)
    if item_type.bitwidth > 8:
        bits = builder.select(args[3], builder.bswap(bits), bits)
    floats = {types.float32: ir.FloatType(), types.float64: ir.DoubleType()}
    return builder.bitcast(bits, floats.get(item_type, bits.type))


def _emit_store(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    item_type = signature.args[2]
    bits = builder.bitcast(args[2], ir.IntType(item_type.bitwidth))
    builder.store(bits, _item_pointer(builder, args, item_type), align=1)
    return args[0]


def _emit_width(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return ir.IntType(64)(signature.args[0].dtype.bitwidth // 8)


def _emit_call(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    function, *words = args
    kind = ir.FunctionType(function.type, [word.type for word in words])
    return builder.call(builder.inttoptr(function, kind.as_pointer()), words)


def _emit_claim(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    counter = builder.inttoptr(args[0], args[1].type.as_pointer())
    return builder.atomic_rmw("add", counter, args[1], "monotonic")


@_compiled_as(_emit_claim, lambda address, count: types.int64)
def _claim(address: int, count: int) -> int:
    """Add to the int64 at an address, which other threads add to as well; return what it was."""
    with _claiming:
        counter = ctypes.c_int64.from_address(address)
        counter.value += int(count)
        return counter.value - int(count)


@_compiled_as(_emit_call, lambda function, a, b, c, d, e: types.int64)
def _call(function: int, a: int, b: int, c: int, d: int, e: int) -> int:
    """Call the C function at an address, which takes up to five 64-bit words and returns one."""
    return int(ctypes.CFUNCTYPE(*[ctypes.c_int64] * 6)(function)(a, b, c, d, e))


@_compiled_as(_emit_width, lambda array: types.int64)
def _width(array: NDArray[Any]) -> int:
    """Return ``itemsize`` as a constant, which lets a loop over items use vector instructions."""
    return array.itemsize


@_compiled_as(_emit_move, lambda source, start, target, at, nbytes: source)
def _move_memory(source: int, start: int, target: int, at: int, nbytes: int) -> None:
    ctypes.memmove(target + int(at), source + int(start), int(nbytes))


@_compiled_as(_emit_hint, lambda base, at: base)
def _hint(base: int, at: int) -> None:
    """Start fetching the byte at ``base + at`` into the cache. Any address is harmless."""


@_compiled_as(_emit_load, lambda base, at, like, swap: like.dtype)
def _load_memory(base: int, at: int, like: NDArray[Any], swap: bool) -> Any:
    item = np.frombuffer(ctypes.string_at(base + int(at), like.itemsize), like.dtype)
    return (item.byteswap() if swap else item)[0]


@_compiled_as(_emit_store, lambda base, at, value: base)
def _store_memory(base: int, at: int, value: Any) -> None:
    ctypes.memmove(base + int(at), value.tobytes(), value.itemsize)


@kernel
def _address(array: Bytes, at: int, nbytes: int) -> int:
    """Return where ``array`` starts, for a use of ``nbytes`` from ``at``.

    The two reads are compiled away, unless NUMBA_BOUNDSCHECK=1 has them checked.
    """
    _ = array[np.uint64(at)], array[np.uint64(at + nbytes - 1)]
    return array.ctypes.data


@kernel
def _move(source: Bytes, start: int, target: Bytes, at: int, nbytes: int) -> None:
    _move_memory(_address(source, start, nbytes), start, _address(target, at, nbytes), at, nbytes)


@inline
def _fits(plan: CopyPlan, tile: int, side: int, size: int, itemsize: int) -> bool:
    """Whether a non-empty tile's source (side 0) or target (1) lies within ``size`` bytes."""
    ndim = plan.shape[1] // 3
    low = high = plan[tile, side]
    for axis in range(ndim):
        steps, stride = plan[tile, 2 + axis] - 1, plan[tile, 2 + (1 + side) * ndim + axis]
        if steps > 0:
            if not (0 <= low <= high <= size and -(size // steps) <= stride <= size // steps):
                return False  # before any product can wrap round
            low += min(steps * stride, 0)
            high += max(steps * stride, 0)
    return bool(0 <= low <= high <= size - itemsize)


@kernel
def first_stray_tile(
    plan: CopyPlan, source_size: int, source_itemsize: int, target_size: int, target_itemsize: int
) -> int:
    """Return the first tile with a negative length or a byte outside its buffers, or -1."""
    for tile in range(plan.shape[0]):
        shortest = 1
        for axis in range(plan.shape[1] // 3):
            shortest = min(shortest, plan[tile, 2 + axis])
        if shortest < 0:
            return tile
        for side in range(2 if shortest else 0):
            size = target_size if side else source_size
            if not _fits(plan, tile, side, size, target_itemsize if side else source_itemsize):
                return tile
    return -1


@kernel
def _fold(plan: CopyPlan, tile: int) -> tuple[int, int, int, int, int, int, int, int]:
    """See a tile as planes of rows, each row as long as even steps can make it.

    Returns the number of axes that count planes, the planes, and then the length, source step
    and target step of a plane (in rows) and of a row (in items).
    """
    ndim = plan.shape[1] // 3
    planes, rows, source_pitch, target_pitch, count, source_step, target_step = 1, 1, 0, 0, 1, 0, 0
    axes = 0
    for axis in range(ndim - 1, -1, -1):
        length = plan[tile, 2 + axis]
        source, target = plan[tile, 2 + ndim + axis], plan[tile, 2 + 2 * ndim + axis]
        if length == 1:
            continue
        if length == 0:
            planes = 0
        elif count == 1:
            count, source_step, target_step = length, source, target
        elif rows == 1 and source == count * source_step and target == count * target_step:
            count *= length
        elif rows == 1:
            rows, source_pitch, target_pitch = length, source, target
        else:
            axes = max(axes, axis + 1)
            planes *= length
    return axes, planes, rows, source_pitch, target_pitch, count, source_step, target_step


@kernel
def _plane_after(plan: CopyPlan, tile: int, axes: int, plane: int, planes: int) -> tuple[int, int]:
    """Return where the next plane starts in source and target; after the last, the next tile."""
    ndim = plan.shape[1] // 3
    plane += 1
    if plane == planes:
        tile, plane, axes = min(tile + 1, plan.shape[0] - 1), 0, 0
    start, at = plan[tile, 0], plan[tile, 1]
    for axis in range(axes - 1, -1, -1):
        index = plane % plan[tile, 2 + axis]
        plane //= plan[tile, 2 + axis]
        start += index * plan[tile, 2 + ndim + axis]
        at += index * plan[tile, 2 + 2 * ndim + axis]
    return start, at


@kernel
def _lookahead(rows: int, pitch: int, to_next_plane: int) -> int:
    """Return how far ahead of a row to hint: in a small plane, to the same row of the next."""
    return to_next_plane if to_next_plane and rows <= _SMALL_PLANE else _ROWS_AHEAD * pitch


@kernel
def copy_tiles(source: Bytes, target: Bytes, plan: CopyPlan, itemsize: int) -> None:
    """Copy every tile of ``plan``, whose items are ``itemsize`` bytes each."""
    for tile in range(plan.shape[0]):
        axes, planes, rows, pitch, target_pitch, count, step, target_step = _fold(plan, tile)
        run = itemsize
        if step == itemsize and target_step == itemsize:
            run, count = count * itemsize, 1
        hinted = min(run * count, _HINTED_BYTES) + _CACHE_LINE - 1
        following = plan[tile, 0], plan[tile, 1]
        for plane in range(planes):
            start, at = following
            following = _plane_after(plan, tile, axes, plane, planes)
            ahead = _lookahead(rows, pitch, following[0] - start)
            target_ahead = _lookahead(rows, target_pitch, following[1] - at)
            for _ in range(rows):
                for line in range(0, hinted, _CACHE_LINE):
                    _hint(source.ctypes.data, start + ahead + line)
                    _hint(target.ctypes.data, at + target_ahead + line)
                # A length known when compiling makes a move one instruction, not a call.
                if run == 1:
                    for i in range(count):
                        _move(source, start + i * step, target, at + i * target_step, 1)
                elif run == 2:
                    for i in range(count):
                        _move(source, start + i * step, target, at + i * target_step, 2)
                elif run == 4:
                    for i in range(count):
                        _move(source, start + i * step, target, at + i * target_step, 4)
                elif run == 8:
                    for i in range(count):
                        _move(source, start + i * step, target, at + i * target_step, 8)
                else:
                    for i in range(count):
                        _move(source, start + i * step, target, at + i * target_step, run)
                start += pitch
                at += target_pitch


@inline
def _run_end(extents: Counts, order: Counts, room: int) -> int:
    """Return where to end a read that starts at the first of some chunks, in ``room`` bytes."""
    start = stop = extents[order[0], 0]
    for i in order:
        if extents[i, 0] - stop > _BRIDGED_BYTES or extents[i, 1] > room - (extents[i, 0] - start):
            break
        stop = max(stop, extents[i, 0] + extents[i, 1])
    return int(stop)


@kernel
def _repeat(item: Bytes, target: Bytes) -> None:
    done = min(item.size, target.size)
    _move(item, 0, target, 0, done)
    while done < target.size:
        _move(target, 0, target, done, min(done, target.size - done))
        done *= 2


@kernel
def copy_zstd_tiles(
    decompress: int,
    context: int,
    pread: int,
    descriptor: int,
    frames: Bytes,
    scratch: Bytes,
    extents: Counts,
    end: int,
    order: Counts,
    edges: Counts,
    claimed: Counts,
    helping: int,
    target: Bytes,
    plan: CopyPlan,
    fill: Bytes,
) -> bool:
    """Decode chunk after chunk into ``scratch``, and copy its tiles while it is in the cache.

    ``decompress`` and ``pread`` are the addresses of ``ZSTD_decompressDCtx`` and of C's function.
    Chunk ``i`` has the tiles ``edges[i]:edges[i + 1]``. Its offset and length, ``extents[i]``, lie
    before ``end``: in ``frames``, or in any ``descriptor``'s file, which passes through ``frames``.
    ``order`` sorts the offsets. Threads that share the counter ``claimed`` share the chunks, a
    ``helping`` at a time. A length of -1 stands for a chunk of the item ``fill``.
    Returns False for a chunk that is damaged or does not fill ``scratch`` exactly.
    """
    is_filled = False
    address, size = int(np.int64(scratch.ctypes.data)), scratch.size
    inbox, first, last = int(np.int64(frames.ctypes.data)), 0, frames.size * (descriptor < 0)
    while True:
        turn = _claim(claimed.ctypes.data, helping)
        if turn >= order.size:
            return True
        own = order[turn : turn + helping]
        for done, i in enumerate(own):
            start, length = extents[i, 0], extents[i, 1]
            if length == -1:
                if not is_filled:
                    _repeat(fill, scratch)
            elif start < 0 or not 0 < length <= end - start:
                return False
            else:
                if descriptor >= 0 and start + length > last:
                    first, last = start, _run_end(extents, own[done:], frames.size)
                    if _call(pread, descriptor, inbox, last - first, first, 0) != last - first:
                        return False
                if start < first or length > last - start:
                    return False
                if _call(decompress, context, address, size, inbox + start - first, length) != size:
                    return False
            is_filled = length == -1
            copy_tiles(scratch, target, plan[edges[i] : edges[i + 1]], fill.size)


@kernel
def unzstd(decompress: int, context: int, frames: Bytes, out: NDArray[Any]) -> int:
    """Return how many bytes zstd wrote to ``out``; below 0 if they are damaged or too many."""
    target, source = int(np.int64(out.ctypes.data)), int(np.int64(frames.ctypes.data))
    return _call(decompress, context, target, out.size * out.itemsize, source, frames.size)


@kernel
def _half_value(bits: int) -> float:
    """Return the float16 with these bits, which Numba has no type for."""
    magnitude = np.int64(bits) & 0x7FFF
    rebias = 2047 - 31 if magnitude >= 0x7C00 else 1023 - 15  # infinity and NaN stay so
    normal = np.int64((magnitude << 42) + (rebias << 52)).view(np.float64)
    value = normal if magnitude >= 0x400 else magnitude * 2.0**-24
    return float(-value if bits & 0x8000 else value)


@kernel
def _half_bits(value: float) -> int:
    """Return the bits of the nearest float16, for a value within its range or not finite."""
    bits = np.float64(value).view(np.int64)
    sign, magnitude = (bits >> 48) & 0x8000, bits & 0x7FFF_FFFF_FFFF_FFFF
    if not abs(value) < np.inf:
        return int(sign | (0x7C00 if value == value else 0x7E00))
    if abs(value) < 2.0**-14:  # subnormal: a count of the smallest step
        return int(sign | np.int64(np.rint(abs(value) * 2.0**24)))
    rounded = (magnitude + (1 << 41) - 1 + ((magnitude >> 42) & 1)) >> 42  # ties go to even
    return int(sign | (rounded - ((1023 - 15) << 10)))


@kernel
def convert_tiles(
    source: Bytes,
    target: Bytes,
    plan: CopyPlan,
    stored: NDArray[Any],
    swap: bool,
    from_half: bool | None,
    limits: NDArray[Any],
    substitutes: NDArray[Any],
    keep_nonfinite: bool,
    to_half: bool | None,
) -> int:
    """Swap, check and cast every item of ``plan``; return the first tile out of range, or -1.

    ``stored`` lends the source's type. ``from_half`` and ``to_half`` mark uint16 as the bits of
    a float16; None compiles the step away. ``limits`` are the lowest and highest value that fit.
    ``substitutes``, of the target's type, stand in for a lower value, a higher one and NaN.
    """
    low, high = limits[0], limits[1]
    below, above, for_nan = substitutes[0], substitutes[1], substitutes[2]
    cast = substitutes.dtype.type

    def convert(start: int, at: int, index: int) -> bool:
        start, at = start + index * _width(stored), at + index * _width(substitutes)
        # As `_address`, whose call would count references and so forbid vector instructions.
        _ = source[np.uint64(start)], source[np.uint64(start + _width(stored) - 1)]
        _ = target[np.uint64(at)], target[np.uint64(at + _width(substitutes) - 1)]
        item = _load_memory(source.ctypes.data, start, stored, swap)
        value = _half_value(item) if from_half is not None else item
        fits = (low <= value) & (value <= high) | (keep_nonfinite & (value - value != 0))
        result = below if value < low else above if value > high else for_nan
        if fits:
            result = cast(_half_bits(float(value))) if to_half is not None else cast(value)
        _store_memory(target.ctypes.data, at, result)
        return bool(fits)

    first_unfit = -1
    for tile in range(plan.shape[0]):
        axes, planes, rows, pitch, target_pitch, count, step, target_step = _fold(plan, tile)
        hinted = min(count * stored.itemsize, _HINTED_BYTES) + _CACHE_LINE - 1
        all_fit = True
        following = plan[tile, 0], plan[tile, 1]
        for plane in range(planes):
            start, at = following
            following = _plane_after(plan, tile, axes, plane, planes)
            ahead = _lookahead(rows, pitch, following[0] - start)
            for _ in range(rows):
                if step == stored.itemsize and target_step == substitutes.itemsize:
                    for line in range(0, hinted, _CACHE_LINE):
                        _hint(source.ctypes.data, start + ahead + line)
                    for i in range(count):  # steps known when compiling: vector instructions
                        all_fit &= convert(start, at, i)
                else:
                    for i in range(count):
                        all_fit &= convert(start + i * step, at + i * target_step, 0)
                start += pitch
                at += target_pitch
        if first_unfit < 0 and not all_fit:
            first_unfit = tile
    return first_unfit
