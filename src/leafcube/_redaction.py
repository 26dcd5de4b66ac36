"""Messages without the passwords and signatures that URLs carry."""

import contextlib
import re
from collections.abc import Iterator

# pathlib leaves one slash after the scheme, and a secret key may hold slashes itself.
_LOGIN = re.compile(
    r"(\b[a-zA-Z][\w+.-]+:/{1,2})(?:[^/\s:@\[]{2,}:(?!:|\d{1,5}/)[^\s@]*@)?(?:[^/\s]*@)?"
)
_QUERY = re.compile(r"(\b[a-zA-Z][\w+.-]+:/[^\s?]*)\?[^\s'\"]*?(?=[:;,.)]*(?:[\s'\"]|$))")


def redacted(text: str) -> str:
    """Return ``text`` without the user, the password and the query of any URL in it."""
    return _LOGIN.sub(r"\1", _QUERY.sub(r"\1", text)) if ":/" in text else text


def _cleaned(error: BaseException) -> bool:
    """Redact an error in place, and return whether that was enough."""
    error.args = tuple(redacted(arg) if isinstance(arg, str) else arg for arg in error.args)
    for name in ("filename", "filename2", "strerror", "message"):
        if isinstance(text := getattr(error, name, None), str) and text != redacted(text):
            with contextlib.suppress(AttributeError):
                setattr(error, name, redacted(text))
    return str(error) == redacted(str(error))


@contextlib.contextmanager
def redacting() -> Iterator[None]:
    """Redact what a block or a function raises, and the causes that its traceback would show."""
    try:
        yield
    except Exception as error:
        if not _cleaned(error):
            raise OSError(redacted(str(error))) from None
        link: BaseException = error
        while cause := link.__cause__ or (None if link.__suppress_context__ else link.__context__):
            if not _cleaned(cause):
                link.__cause__ = None  # which also hides the context
                break
            link = cause
        raise
