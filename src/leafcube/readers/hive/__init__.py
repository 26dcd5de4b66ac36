"""Hives: which objects hold the cells, and the one road from them to batches of cells."""

from leafcube import _moved

__getattr__ = _moved.forwarder(f"{__name__}.catalog")  # released pickles name this package
