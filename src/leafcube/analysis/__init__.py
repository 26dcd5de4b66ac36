"""Cubes, canopy heights, pairing, plots and the training dataset."""
