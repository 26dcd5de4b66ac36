"""What an ASDF file may ask for. docs/asdf.md states the same figures."""

TREE_BYTES = 64 * 2**20
NESTING = 400
"""Levels of mappings and lists. Walks use one Python frame a level, so they stay in the stack."""
EXPANSION = 10_000_000
"""Nodes that aliases may add to a tree, and items that one inline array may reach through them."""
LISTED_PATHS = 1_000_000
REFERENCE_HOPS = 256
RECORD_FIELDS = 10_000
RECORD_NESTING = 16
DIMENSIONS = 32
DECODED_BYTES = 4 * 2**30
"""The default of ``max_decoded_bytes``."""
