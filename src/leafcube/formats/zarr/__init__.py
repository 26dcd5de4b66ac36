"""Zarr arrays: their documents, codecs and shards. Nothing here does I/O."""

# Importing a module of definitions registers them.
from leafcube.formats.zarr import array_codecs, byte_codecs, numcodecs_codecs, sharding

__all__ = ["array_codecs", "byte_codecs", "numcodecs_codecs", "sharding"]
