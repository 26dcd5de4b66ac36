"""Results on a grid: surveyed, laid out, and made a tile at a time."""
