"""Reading ASDF files, tile by tile, from any store."""

from leafcube.readers.asdf.array import AsdfArray
from leafcube.readers.asdf.checking import check_asdf, is_asdf
from leafcube.readers.asdf.file import AsdfFile, open_asdf

__all__ = ["AsdfArray", "AsdfFile", "check_asdf", "is_asdf", "open_asdf"]
