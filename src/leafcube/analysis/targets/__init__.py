"""Where values land: a grid, the rows of a table, or training patches."""
