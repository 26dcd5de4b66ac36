"""Bytes or JSON in, values or byte ranges out. Nothing here does I/O."""
