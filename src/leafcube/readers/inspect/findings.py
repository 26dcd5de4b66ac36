"""What validation reports."""

import re
from typing import NamedTuple

from leafcube.formats.zarr.problems import Problem


class Finding(NamedTuple):
    """A problem of one object. A warning says what could not be checked, and is no fault."""

    name: str
    problem: Problem
    is_warning: bool = False

    def __str__(self) -> str:
        return f"{self.name}: {'warning: ' * self.is_warning}{self.problem}"


def from_error(name: str, error: Exception, kind: str) -> Finding:
    """Split an error, which starts with the name of the object at fault, at the end of that."""
    parts = re.fullmatch(rf"({re.escape(name)}[^\s:,]*)[:,]? (.*)", str(error), re.S)
    name, message = parts.groups() if parts else (name, str(error))
    return Finding(name, Problem((), message, kind))


def warning(name: str, message: str) -> Finding:
    return Finding(name, Problem((), message, "unchecked"), is_warning=True)
