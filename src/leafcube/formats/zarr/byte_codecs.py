"""The compressors and the checksum of the Zarr specifications."""

from typing import Any

import google_crc32c

from leafcube.errors import FormatError
from leafcube.formats import compression
from leafcube.formats.compression import Buffer
from leafcube.formats.zarr.codecs import BytesToBytesCodec
from leafcube.formats.zarr.definitions import Configuration, built_in

BLOSC_COMPRESSORS = ("lz4", "lz4hc", "blosclz", "snappy", "zlib", "zstd")
ZSTD_LEVELS = (-131072, 22)
_BLOSC_SHUFFLES = {"noshuffle": 0, "shuffle": 1, "bitshuffle": 2}


class Compressor(BytesToBytesCodec):
    """A codec of :mod:`leafcube.formats.compression`, which has the same name there."""

    options: dict[str, Any]

    def configure(self, config: Configuration) -> None:
        self.library = self.name.removeprefix("numcodecs.")
        self.options = self._options(config)

    def _options(self, config: Configuration) -> dict[str, Any]:
        raise NotImplementedError

    def encode(self, data: Buffer) -> Buffer:
        return compression.compress(self.library, data, **self.options)

    def decode(self, data: Buffer, limit: int) -> Buffer:
        return compression.decompress(self.library, data, limit)


@built_in("gzip")
class Gzip(Compressor):
    def _options(self, config: Configuration) -> dict[str, Any]:
        return {"level": config.integer("level", 0, 9)}


@built_in("zstd")
class Zstd(Compressor):
    def _options(self, config: Configuration) -> dict[str, Any]:
        level = config.integer("level", *ZSTD_LEVELS)
        return {"level": level, "checksum": config.boolean("checksum", False)}


@built_in("blosc")
class Blosc(Compressor):
    def _options(self, config: Configuration) -> dict[str, Any]:
        options = {
            "cname": config.choice("cname", BLOSC_COMPRESSORS),
            "level": config.integer("clevel", 0, 9),
            "shuffle": _BLOSC_SHUFFLES.get(config.choice("shuffle", _BLOSC_SHUFFLES)),
            "blocksize": config.integer("blocksize", 0),
        }
        if options["shuffle"]:
            return options | {"typesize": config.integer("typesize", 1)}
        config.integer("typesize", default=None)
        return options


class Checksum(BytesToBytesCodec):
    """Four little-endian bytes after the data, or before it."""

    fixed_size = True
    leading = False

    def _sum(self, data: Buffer) -> int:
        raise NotImplementedError

    def encoded_size(self, size: int) -> int:
        return size + 4

    def encode(self, data: Buffer) -> Buffer:
        checksum = self._sum(data).to_bytes(4, "little")
        return b"".join([checksum, data] if self.leading else [data, checksum])

    def decode(self, data: Buffer, limit: int) -> Buffer:
        view = memoryview(data)
        if len(view) < 4:
            raise FormatError(f"{len(view)} bytes are too few to hold a {self.name} checksum")
        body, tag = (view[4:], view[:4]) if self.leading else (view[:-4], view[-4:])
        stored, computed = int.from_bytes(tag, "little"), self._sum(body)
        if stored != computed:
            raise FormatError(
                f"the {self.name} checksum fails: {stored:#010x} is stored, "
                f"and the bytes give {computed:#010x}"
            )
        return body


@built_in("crc32c")
class Crc32c(Checksum):
    def _sum(self, data: Buffer) -> int:
        return int(google_crc32c.value(data if isinstance(data, bytes) else bytes(data)))
