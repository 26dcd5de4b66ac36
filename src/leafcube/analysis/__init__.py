"""Cubes, canopy heights, pairing, plots and the training dataset."""

from leafcube import _moved

_moved.register(__name__)
