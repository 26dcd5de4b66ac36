"""Zarr arrays: their shards, and selections of them."""
