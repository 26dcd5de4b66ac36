"""Readers: plan byte ranges with a format, fetch them from a store, decode with kernels."""
