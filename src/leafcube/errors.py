"""The errors that leafcube adds to Python's own."""

import contextlib
from collections.abc import Iterator


class FormatError(ValueError):
    """Stored data is damaged, or uses something that leafcube does not support.

    The message names the object and the place in it.
    """


class LeafcubeWarning(UserWarning):
    """A result is right, but may surprise. Every warning of leafcube's is of this class.

    Examples
    --------
    >>> import warnings, leafcube as lc
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("ignore", lc.LeafcubeWarning)
    """


class ObjectChangedError(OSError):
    """An object was replaced or removed between two reads that had to see one version."""


class NoListingError(OSError):
    """The storage serves objects by name but does not list them."""


class ConflictError(OSError):
    """A conditional write was refused, because the object is not the version that was read."""


@contextlib.contextmanager
def blaming(place: str) -> Iterator[None]:
    """Put ``place`` before the message of any ``FormatError``."""
    try:
        yield
    except FormatError as error:
        raise FormatError(f"{place}: {error}") from None
