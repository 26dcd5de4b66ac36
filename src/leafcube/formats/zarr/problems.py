"""What validation reports, and the check that a value is JSON at all."""

import math
from typing import Any, NamedTuple

Location = tuple[str | int, ...]

ARRAYS = (list, tuple)
"""What may stand for a JSON array: zarr-python's documents hold tuples."""
MAX_DEPTH = 256


class Problem(NamedTuple):
    """One fault in a document. It prints as ``codecs.0.configuration.order: ...``."""

    loc: Location
    """Keys and indices from the root of the document."""
    message: str
    kind: str = "invalid_value"
    """missing_key, unknown_key, invalid_type, invalid_value or invalid_json."""

    def __str__(self) -> str:
        steps = (show(step) if not str(step).isprintable() else str(step) for step in self.loc)
        return f"{'.'.join(steps)}: {self.message}" if self.loc else self.message

    def under(self, *loc: str | int) -> "Problem":
        """Return this problem as seen from an enclosing value."""
        return Problem((*loc, *self.loc), self.message, self.kind)


def show(value: Any, depth: int = 2) -> str:
    """Spell a value for a message, briefly whatever its size."""
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    if isinstance(value, str):
        return repr(value if len(value) <= 60 else f"{value[:57]}...")
    if isinstance(value, int) and value.bit_length() > 128:
        return f"an integer of {value.bit_length()} bits"
    if type(value) in (int, float):
        return repr(value)
    if isinstance(value, ARRAYS):
        items = [show(item, depth - 1) for item in value[:8]] if depth else []
        return f"[{', '.join(items + ['...'] * (len(items) < len(value)))}]"
    return "an object" if isinstance(value, dict) else f"a Python {type(value).__name__}"


def wrong_type(loc: Location, expected: str, value: Any) -> Problem:
    return Problem(loc, f"expected {expected}, got {show(value)}", "invalid_type")


def is_integer(value: Any) -> bool:
    return isinstance(value, int) and not isinstance(value, bool)


def integer_problem(
    loc: Location, value: Any, low: int | None = None, high: int | None = None
) -> Problem | None:
    """Return what keeps ``value`` from being an integer in ``low..high``, if anything."""
    if type(value) is not int and not is_integer(value):
        return wrong_type(loc, "an integer", value)
    if (low is None or value >= low) and (high is None or value <= high):
        return None
    wanted = f">= {low}" if high is None else f"<= {high}" if low is None else f"in {low}..{high}"
    return Problem(loc, f"expected an integer {wanted}, got {show(value)}")


class TooDeepError(Exception):
    """Its argument is the problem of a value nested past ``MAX_DEPTH``."""


_PLAIN = frozenset([str, int, bool, type(None)])


def json_problems(value: Any, loc: Location = ()) -> list[Problem]:
    """Find what JSON cannot spell, or raise ``TooDeepError``. Attributes may hold NaN."""
    problems = []
    pending = [(value, loc)]
    while pending:
        value, loc = pending.pop()
        items: Any = ()
        if isinstance(value, dict):
            items = value.items()
            if not all(isinstance(key, str) for key in value):
                problems.append(Problem(loc, "every key must be a string", "invalid_json"))
                items = [(key, item) for key, item in items if isinstance(key, str)]
        elif isinstance(value, ARRAYS):
            items = enumerate(value)
        elif isinstance(value, float):
            if not math.isfinite(value) and loc[:1] != ("attributes",):
                message = f'{value} is not JSON: write "NaN", "Infinity" or "-Infinity" in quotes'
                problems.append(Problem(loc, message, "invalid_json"))
        elif not (value is None or isinstance(value, str | int)):
            problems.append(Problem(loc, f"{show(value)} is not JSON", "invalid_json"))
        if len(loc) > MAX_DEPTH:
            raise TooDeepError(Problem(loc[:1], f"nested more than {MAX_DEPTH} levels deep"))
        for key, item in items:
            if type(item) not in _PLAIN:
                pending.append((item, (*loc, key)))
    return problems[::-1]
