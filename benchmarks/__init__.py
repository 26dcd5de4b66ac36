"""asv benchmarks, and side-by-side comparisons with other implementations."""

import sys
from pathlib import Path

# The benchmarks use the tests' web server, and asv makes only this folder importable.
sys.path.insert(0, str(Path(__file__).parents[1]))
