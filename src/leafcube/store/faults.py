"""Whatever storage libraries raise, as an ``OSError`` that names the object and no credential."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from leafcube.errors import ObjectChangedError

_SECRET_OPTION = re.compile("key|secret|token|password|auth|credential|cookie", re.IGNORECASE)
_KINDS = (FileNotFoundError, PermissionError, TimeoutError, ObjectChangedError)
_PLAIN_DENIALS = (None, "", "403", "AccessDenied", "Forbidden")


class TransientError(OSError):
    """A fault that another attempt may not meet."""

    def __init__(self, message: str, *, throttled: bool = False, wait: float = 0) -> None:
        super().__init__(message)
        self.throttled = throttled
        self.wait = wait
        """Seconds that the server asked for."""


class ForbiddenError(PermissionError):
    """A 403 that does not blame the credentials, as a bucket may give for an absent key."""


class Refusal(NamedTuple):
    """A server's answer other than success."""

    status: int
    code: str | None
    """S3's word for the cause."""
    headers: Mapping[str, str]


class RefusedError(OSError):
    def __init__(self, message: str, refusal: Refusal) -> None:
        super().__init__(message)
        self.refusal = refusal


def refusal_behind(error: BaseException | None) -> Refusal | None:
    """Find the answer that caused an error of ours, of botocore or of aiohttp."""
    while error is not None:
        if isinstance(error, RefusedError):
            return error.refusal
        response = getattr(error, "response", None)
        if isinstance(response, dict) and (details := response.get("ResponseMetadata")):
            headers = {name.title(): text for name, text in details.get("HTTPHeaders", {}).items()}
            code = response.get("Error", {}).get("Code")
            return Refusal(details.get("HTTPStatusCode", 0), code, headers)
        if isinstance(status := getattr(error, "status", None), int):
            return Refusal(status, None, {})
        error = error.__cause__
    return None


def without_credentials(text: str) -> str:
    """Drop the user, password and query of every URL in ``text``."""
    text = re.sub(r"(?<=://)[^/\s]*@", "", text)
    return re.sub(r"(https?://[^\s?]*)\?[^\s'\"]*", r"\1", text)


def _secrets(options: Mapping[str, Any]) -> Iterator[str]:
    for name, value in options.items():
        if isinstance(value, Mapping):
            yield from _secrets(value)
        elif isinstance(value, str) and len(value) > 3 and _SECRET_OPTION.search(str(name)):
            yield value


def _kind(error: Exception) -> type[OSError]:
    refusal = refusal_behind(error)
    if refusal is not None:
        if refusal.status in (404, 410):
            return FileNotFoundError
        if refusal.status == 403 and refusal.code in _PLAIN_DENIALS:
            return ForbiddenError
        if refusal.status in (401, 403):
            return PermissionError
        if isinstance(error, FileNotFoundError):  # as fsspec calls any failure to get a size
            return OSError
    return next((kind for kind in _KINDS if isinstance(error, kind)), OSError)


def translated(error: Exception, label: str, options: Mapping[str, Any]) -> OSError:
    """Return ``error`` as one of the object ``label``, without the secrets among ``options``."""
    cause = without_credentials(str(error).partition("\n")[0] or type(error).__name__)
    for secret in _secrets(options):
        cause = cause.replace(secret, "***")
    return _kind(error)(f"{label}: {cause}")
