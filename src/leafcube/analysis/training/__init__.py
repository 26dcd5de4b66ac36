"""Hives as training datasets."""
