"""Writing ASDF files, and changing arrays in those that exist."""

from leafcube.writers.asdf.arrays import StoredAs
from leafcube.writers.asdf.files import update_asdf, write_asdf

__all__ = ["StoredAs", "update_asdf", "write_asdf"]
