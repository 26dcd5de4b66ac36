"""Whatever storage libraries raise, as an ``OSError`` that names the object and no credential."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import PurePath
from typing import Any, NamedTuple

from leafcube._redaction import redacted
from leafcube.errors import ObjectChangedError

_SECRET_OPTION = re.compile("key|secret|token|password|auth|credential|cookie", re.IGNORECASE)
_KINDS = (FileNotFoundError, PermissionError, TimeoutError, ObjectChangedError)
_PLAIN_DENIALS = (None, "", "403", "AccessDenied", "Forbidden")
_NO_SUCH_KEY = (
    *(None, "", "404", "410", "NotFound", "NoSuchKey", "NoSuchObject", "ObjectNotFound"),
    *("BlobNotFound", "PathNotFound", "ResourceNotFound"),  # Azure's
)
"""The codes of a 404 that is about the object, and not about its bucket or account."""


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


def _secrets(options: Mapping[str, Any]) -> Iterator[str]:
    for name, value in options.items():
        if isinstance(value, Mapping):
            yield from _secrets(value)
        elif isinstance(value, str) and len(value) > 3 and _SECRET_OPTION.search(str(name)):
            yield value


def _is_about(error: FileNotFoundError, label: str) -> bool:
    """Tell a missing object from a missing bucket, program, certificate or key file."""
    if isinstance(error.filename, str | os.PathLike):
        return label.rstrip("/").endswith(PurePath(error.filename).name)
    return "NoSuchBucket" not in str(error)


def _kind(error: Exception, refusal: Refusal | None, label: str) -> type[OSError]:
    if refusal is not None:
        if refusal.status in (404, 410) and refusal.code in _NO_SUCH_KEY:
            return FileNotFoundError
        if refusal.status == 403 and refusal.code in _PLAIN_DENIALS:
            return ForbiddenError
        if refusal.status in (401, 403):
            return PermissionError
    # fsspec raises this for any failure to get a size, and s3fs for a missing bucket.
    if isinstance(error, FileNotFoundError) and (refusal or not _is_about(error, label)):
        return OSError
    return next((kind for kind in _KINDS if isinstance(error, kind)), OSError)


def translated(error: Exception, label: str, options: Mapping[str, Any]) -> OSError:
    """Return ``error`` as one of the object ``label``, without the secrets among ``options``."""
    cause = redacted(str(error).partition("\n")[0] or type(error).__name__)
    refusal = refusal_behind(error)
    if refusal and refusal.code and refusal.code not in cause:
        cause = f"{cause} ({refusal.code})"
    for secret in _secrets(options):
        cause = cause.replace(secret, "***")
    return _kind(error, refusal, label)(f"{label}: {cause}")
