"""Readers: plan byte ranges with a format, fetch them from a store, decode with kernels."""

from leafcube import _moved

_moved.register(__name__)
