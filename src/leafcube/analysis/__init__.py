"""From cells to results: the ground, measures of heights, and the targets that they land on."""
