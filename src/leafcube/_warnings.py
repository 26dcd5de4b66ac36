"""Warnings that point at the user's own line, however deep in the package they arise."""

import inspect
import warnings

from leafcube._redaction import redacted
from leafcube.errors import LeafcubeWarning

_INNER = ("leafcube.", "contextlib")  # whose decorators wrap some public functions


def warn(message: str, category: type[LeafcubeWarning] = LeafcubeWarning) -> None:
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith(_INNER):
        frame, level = frame.f_back, level + 1
    warnings.warn(redacted(message), category, stacklevel=level)
