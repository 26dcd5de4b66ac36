"""Reference systems, datums, grids, shapes and surfaces."""
