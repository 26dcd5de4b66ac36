"""Height cubes, Zarr arrays and ASDF tiles, read from object storage at compiled speed.

Every name is imported on first use, so ``import leafcube`` loads neither NumPy nor Numba.
``__init__.pyi`` repeats them for type checkers and editors.
"""

import importlib

__version__ = "0.2.0"

_MODULES = ("encoding", "metadata", "morton", "plot", "shard", "tdigest", "times")
_HOMES = {
    "AsdfArray": "readers.asdf",
    "AsdfFile": "readers.asdf",
    "CodecPipeline": "formats.zarr.pipeline",
    "CubeDataset": "datasets",
    "FormatError": "errors",
    "Hive": "hive",
    "HiveLeaf": "hive",
    "LeafcubeWarning": "errors",
    "PairDataset": "datasets",
    "StoredAs": "writers.asdf",
    "Surface": "geo.surface",
    "TensorBlock": "readers.tensors",
    "ZarrArray": "readers.zarr.array",
    "block_rank": "morton",
    "build_overviews": "writers.overviews",
    "cell_index": "readers.ragged",
    "change": "analysis.change",
    "chunk_z_range": "tdigest",
    "export_tensors": "export",
    "has_exact_occupancy": "readers.hive.occupancy",
    "ingest": "writers.ingest",
    "open_array": "readers.arrays",
    "open_asdf": "readers.asdf",
    "open_hive": "hive",
    "pair": "hive",
    "rank_to_rowcol": "morton",
    "rasterize_cell": "tdigest",
    "read_cell": "readers.ragged",
    "read_ragged": "readers.ragged",
    "read_tensors": "readers.tensors",
    "remove": "writers.hive",
    "rowcol_to_rank": "morton",
    "update_asdf": "writers.asdf",
    "write_asdf": "writers.asdf",
    "write_demo_hive": "writers.demo",
    "write_hive": "writers.hive",
    "write_result": "writers.results",
}

__all__ = sorted([*_MODULES, *_HOMES])


def __getattr__(name: str) -> object:
    if name in _MODULES:
        return importlib.import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    globals()[name] = value
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
