"""The ``numcodecs.*`` codecs that zarr-python writes. Any other, such as pickle, stays unknown."""

import importlib
import math
import re
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leafcube._checks import optional_module
from leafcube.errors import FormatError
from leafcube.formats import compression
from leafcube.formats.compression import Buffer
from leafcube.formats.zarr.byte_codecs import (
    BLOSC_COMPRESSORS,
    ZSTD_LEVELS,
    Checksum,
    Compressor,
    Crc32c,
)
from leafcube.formats.zarr.codecs import (
    ArrayToArrayCodec,
    ArrayToBytesCodec,
    BytesToBytesCodec,
    Chunk,
    Codec,
)
from leafcube.formats.zarr.data_types import numpy_type, spell_dtype
from leafcube.formats.zarr.definitions import REQUIRED, Configuration, built_in
from leafcube.formats.zarr.problems import Problem, show

Array = NDArray[Any]

_NUMBER_TYPE = re.compile(r"[<>|=]?[biufc]\d\d?|(u?int|float|complex)\d+|bool|[<>]?[mM]8\[\w+\]")


def library_codec(codec: Codec) -> Any:
    import numcodecs

    try:
        return numcodecs.get_codec({**codec.configuration, "id": codec.name.partition(".")[2]})
    except (TypeError, ValueError, OverflowError) as error:
        raise FormatError(f"numcodecs refuses the configuration: {error}") from None


def _dtype(config: Configuration, key: str, default: Any = REQUIRED) -> Any:
    """Read a NumPy type string, where null stands for the default."""
    if default is None and config.value(key, None) is None:
        return None
    text = config.string(key)
    if text is None:
        return None
    try:
        if _NUMBER_TYPE.fullmatch(text) and spell_dtype(dtype := np.dtype(text)):
            return dtype
    except (TypeError, ValueError, OverflowError):
        pass
    message = f"expected a NumPy number type such as '<i2', got {show(text)}"
    return config.report(Problem((key,), message))


def _check_kind(chunk: Chunk, kinds: str, wanted: str) -> Iterator[Problem]:
    dtype = numpy_type(chunk.data_type)
    if chunk.data_type is not None and dtype is not None and dtype.kind not in kinds:
        yield Problem((), f"takes {wanted}, and is handed {chunk.data_type.name}")


class Filter(ArrayToArrayCodec):
    """A filter from ``decoded`` to ``encoded`` values; None stands for the type it is handed."""

    elementwise = True
    decoded: Any = None
    encoded: Any = None
    _decoded_key = "dtype"
    _takes = ("biufcmM", "numbers")

    def check_chunk(self, chunk: Chunk) -> Iterator[Problem]:
        refusals, dtype = list(_check_kind(chunk, *self._takes)), numpy_type(chunk.data_type)
        yield from refusals
        if refusals or dtype is None or self.decoded is None:
            return
        # Counts of the same width wrap alike, whatever their sign or unit.
        alike = dtype.kind == self.decoded.kind or {dtype.kind, self.decoded.kind} <= set("iumM")
        if not alike or dtype.itemsize != self.decoded.itemsize:
            message = f"is {self.decoded.name}, and the codec is handed {dtype.name}"
            yield Problem((self._decoded_key,), message)

    def hands_on(self, chunk: Chunk) -> Chunk:
        return chunk if self.encoded is None else Chunk(chunk.lengths, spell_dtype(self.encoded))

    def _run(self, method: Any, array: Array, given: Any, result: Chunk) -> Array:
        values = np.array(array, array.dtype if given is None else given, order="C").reshape(-1)
        with np.errstate(all="ignore"):
            coded = np.asarray(method(values))
            if isinstance(self, BitRound):  # it returns the bits as integers
                coded = coded.view(result.dtype)
            return coded.astype(result.dtype, copy=False).reshape(result.shape)

    def encode(self, array: Array, chunk: Chunk) -> Array:
        return self._run(library_codec(self).encode, array, self.decoded, self.hands_on(chunk))

    def decode(self, array: Array, chunk: Chunk) -> Array:
        given = self.decoded if self.encoded is None else self.encoded
        return self._run(library_codec(self).decode, array, given, chunk)


@built_in("numcodecs.delta")
class Delta(Filter):
    elementwise = False

    def configure(self, config: Configuration) -> None:
        self.decoded, self.encoded = _dtype(config, "dtype"), _dtype(config, "astype", None)


@built_in("numcodecs.fixedscaleoffset")
class FixedScaleOffset(Filter):
    def configure(self, config: Configuration) -> None:
        config.number("offset")
        if config.number("scale") == 0:
            config.report(Problem(("scale",), "is zero, so nothing could decode"))
        self.decoded, self.encoded = _dtype(config, "dtype"), _dtype(config, "astype", None)


@built_in("numcodecs.quantize")
class Quantize(Filter):
    _takes = ("f", "floats")

    def configure(self, config: Configuration) -> None:
        config.integer("digits", -300, 300)
        self.decoded, self.encoded = _dtype(config, "dtype"), _dtype(config, "astype", None)


@built_in("numcodecs.astype")
class AsType(Filter):
    _decoded_key = "decode_dtype"

    def configure(self, config: Configuration) -> None:
        self.encoded, self.decoded = _dtype(config, "encode_dtype"), _dtype(config, "decode_dtype")


@built_in("numcodecs.bitround")
class BitRound(Filter):
    _takes = ("f", "floats")

    def configure(self, config: Configuration) -> None:
        self.keepbits = config.integer("keepbits", 0)

    def check_chunk(self, chunk: Chunk) -> Iterator[Problem]:
        yield from super().check_chunk(chunk)
        dtype = numpy_type(chunk.data_type)
        if dtype is not None and dtype.kind == "f" and self.keepbits > np.finfo(dtype).nmant:
            yield Problem(("keepbits",), f"{dtype} has only {np.finfo(dtype).nmant} bits to keep")

    def decode(self, array: Array, chunk: Chunk) -> Array:
        return array


@built_in("numcodecs.packbits")
class PackBits(Filter):
    elementwise = False
    _takes = ("b", "bool")

    def hands_on(self, chunk: Chunk) -> Chunk:
        try:
            return Chunk([1 + (math.prod(chunk.shape) + 7) // 8], "uint8")
        except FormatError:
            return Chunk([None], "uint8")


class _NumberSerializer(ArrayToBytesCodec):
    """A compressor of numbers whose library is an extra."""

    def check_chunk(self, chunk: Chunk) -> Iterator[Problem]:
        return _check_kind(chunk, "iuf", "integers or floats")

    @property
    def _library(self) -> Any:
        return optional_module(self.name.partition(".")[2], "codecs", f"the codec {self.name}")

    def encode(self, array: Array, chunk: Chunk) -> Buffer:
        self._library  # noqa: B018 - says what to install
        return bytes(library_codec(self).encode(np.ascontiguousarray(array)))


@built_in("numcodecs.pcodec")
class PCodec(_NumberSerializer):
    def configure(self, config: Configuration) -> None:
        config.integer("level", 0, 12, None)
        config.integer("equal_pages_up_to", 1, default=None)
        config.value("delta_encoding_order", None)
        for key in ("mode_spec", "delta_spec", "paging_spec"):
            config.string(key, None)

    def decode(self, data: Buffer, chunk: Chunk) -> Array:
        values = np.empty(math.prod(chunk.shape), chunk.dtype)
        standalone = importlib.import_module(f"{self._library.__name__}.standalone")
        progress = standalone.simple_decompress_into(bytes(data), values)
        if not progress.finished or progress.n_processed != values.size:
            raise FormatError(f"pcodec data does not hold exactly {values.size} values")
        return values.reshape(chunk.shape)


@built_in("numcodecs.zfpy")
class Zfp(_NumberSerializer):
    def configure(self, config: Configuration) -> None:
        config.value("compression_kwargs", None)
        for key in ("mode", "tolerance", "rate", "precision"):
            config.number(key, None)

    def decode(self, data: Buffer, chunk: Chunk) -> Array:
        # The library reads on without looking for the end, so give it the most it could want.
        blocks = math.prod((length + 3) // 4 for length in chunk.shape)
        most = 64 + blocks * (4 ** len(chunk.shape) * (chunk.dtype.itemsize + 1) + 16)
        header = self._library.header(bytes(data[:64]).ljust(64, b"\0"))
        shape = tuple(header[axis] for axis in ("nw", "nz", "ny", "nx") if header[axis])
        if shape != (chunk.shape or (1,)) or np.dtype(header["type"]) != chunk.dtype:
            raise FormatError(f"zfp data holds {np.dtype(header['type'])} of shape {shape}")
        least = blocks * header["config"]["expert"]["minbits"] // 8
        if len(data) < least:
            raise FormatError("zfp data is truncated")
        values: Array = self._library.decompress_numpy(bytes(data).ljust(least + most, b"\0"))
        return values.reshape(chunk.shape)


@built_in("numcodecs.zlib", "numcodecs.gzip", "numcodecs.bz2")
class Leveled(Compressor):
    def _options(self, config: Configuration) -> dict[str, Any]:
        return {"level": config.integer("level", 1 if self.library == "bz2" else -1, 9, 1)}


@built_in("numcodecs.zstd")
class Zstd(Compressor):
    def _options(self, config: Configuration) -> dict[str, Any]:
        level = config.integer("level", *ZSTD_LEVELS, 0)
        return {"level": level, "checksum": config.boolean("checksum", False)}


@built_in("numcodecs.lz4")
class Lz4(Compressor):
    def _options(self, config: Configuration) -> dict[str, Any]:
        return {"acceleration": config.integer("acceleration", -(2**31), 2**31 - 1, 1)}


@built_in("numcodecs.blosc")
class Blosc(Compressor):
    def _options(self, config: Configuration) -> dict[str, Any]:
        sized = config.value("typesize", None) is not None
        return {
            "cname": config.choice("cname", BLOSC_COMPRESSORS, "lz4"),
            "level": config.integer("clevel", 0, 9, 5),
            "shuffle": config.integer("shuffle", -1, 2, 1),
            "blocksize": config.integer("blocksize", 0, default=0),
            "typesize": config.integer("typesize", 1) if sized else 1,
        }


@built_in("numcodecs.lzma")
class Lzma(Compressor):
    _RAW = 3

    def _options(self, config: Configuration) -> dict[str, Any]:
        preset, filters = (config.value(key, None) is not None for key in ("preset", "filters"))
        container = config.integer("format", 1, 3, 1)
        return {
            "format": container,
            "check": config.integer("check", -1, 15, -1),
            "preset": config.integer("preset", 0, 2**32 - 1) if preset else None,
            "filters": config.array("filters") if filters or container == self._RAW else None,
        }

    def decode(self, data: Buffer, limit: int) -> Buffer:
        filters = self.options["filters"] if self.options["format"] == self._RAW else None
        return compression.decompress("lzma", data, limit, filters=filters)


@built_in("numcodecs.shuffle")
class Shuffle(BytesToBytesCodec):
    fixed_size = True

    def configure(self, config: Configuration) -> None:
        config.integer("elementsize", 0, 2**31 - 1, 4)

    def encoded_size(self, size: int) -> int:
        return size

    def encode(self, data: Buffer) -> Buffer:
        return memoryview(library_codec(self).encode(data))

    def decode(self, data: Buffer, limit: int) -> Buffer:
        return memoryview(library_codec(self).decode(data))


def _leads(config: Configuration, default: str) -> bool:
    given = config.value("location", None) is not None
    return bool((config.choice("location", ("start", "end")) if given else default) == "start")


@built_in("numcodecs.crc32", "numcodecs.adler32")
class ZlibChecksum(Checksum):
    def configure(self, config: Configuration) -> None:
        self.leading = _leads(config, "start")

    def _sum(self, data: Buffer) -> int:
        return zlib.crc32(data) if self.name == "numcodecs.crc32" else zlib.adler32(data)


@built_in("numcodecs.crc32c")
class MovableCrc32c(Crc32c):
    def configure(self, config: Configuration) -> None:
        self.leading = _leads(config, "end")


@built_in("numcodecs.fletcher32", "numcodecs.jenkins_lookup3")
class LibraryChecksum(Checksum):
    def configure(self, config: Configuration) -> None:
        if self.name.endswith("lookup3"):
            config.integer("initval", 0, 2**32 - 1, 0)
            config.value("prefix", None)

    def _sum(self, data: Buffer) -> int:
        if not len(data):
            raise FormatError(f"{self.name} has no bytes to check")
        return int.from_bytes(bytes(library_codec(self).encode(bytes(data))[-4:]), "little")
