"""asv benchmarks, and side-by-side comparisons with other implementations."""
