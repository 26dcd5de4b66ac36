"""Reading ASDF files, tile by tile, from any store."""

from leafcube.readers.asdf.array import AsdfArray
from leafcube.readers.asdf.file import AsdfFile, open_asdf

__all__ = ["AsdfArray", "AsdfFile", "open_asdf"]
