"""Encoded arrays as Zarr chunks, written so that a failure loses nothing."""
