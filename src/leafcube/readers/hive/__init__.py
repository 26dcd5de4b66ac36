"""Hives: which objects hold the cells, and the one road from them to batches of cells."""
