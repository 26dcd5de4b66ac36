"""Results as rows: one for each cell, point or polygon."""
