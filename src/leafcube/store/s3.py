"""Amazon S3 and its look-alikes: signed ranges and conditional writes."""

import contextlib
import uuid
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from leafcube import pool
from leafcube._warnings import warn
from leafcube.store import answers, faults, web
from leafcube.store.answers import Answer, Question
from leafcube.store.backend import (
    Buffer,
    Exclusion,
    content_version,
)
from leafcube.store.direct_s3 import DirectBucket
from leafcube.store.faults import TransientError
from leafcube.store.remote import Server, with_retries

R = TypeVar("R")

_RETRIED_BY_S3FS = frozenset({500, 502, 503, 504})


class S3(Server):
    """Amazon S3 and its look-alikes."""

    _conditional: bool | None = None
    _direct: dict[str, DirectBucket | None]

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_direct": {}}

    def _open(self) -> Any:
        self._direct = {}
        config = {"max_pool_connections": pool.WAITING_THREADS}
        config |= self._options.get("config_kwargs") or {}
        return self._kind(*self._arguments, **self._options | {"config_kwargs": config})

    def _origin(self, path: str) -> str:
        return f"{self.filesystem.s3.meta.endpoint_url}/{path.partition('/')[0]}"

    def _retried(self, call: Callable[..., R], *arguments: Any, **keywords: Any) -> R:
        def attempt() -> R:
            try:
                return call(*arguments, **keywords)
            except OSError as error:
                refusal = faults.refusal_behind(error)
                if refusal and refusal.code != "SlowDown":  # which s3fs has waited out at length
                    answers.raise_if_transient(f"HTTP {refusal.status}: {error.args[-1]}", refusal)
                raise

        return with_retries(attempt)

    def _direct_to(self, bucket: str) -> DirectBucket | None:
        if bucket not in self._direct:
            with self.lock(bucket, "opening"):
                if bucket not in self._direct:
                    plain = not self._arguments
                    self._direct[bucket] = (
                        DirectBucket.open(self._opened, bucket) if plain else None
                    )
        return self._direct[bucket]

    def _ask(self, path: str, question: Question) -> Answer:
        bucket, key, version_id = self.filesystem.split_path(path)
        if not key:
            raise FileNotFoundError("a bucket is no object")
        direct = None if version_id else self._direct_to(bucket)
        if direct is None:
            return self._ask_s3fs(path, question)
        try:
            answer = direct.ask(key, question)
        except TransientError:
            return self._ask_s3fs(path, question)  # which waits out a longer break
        if answer is None or 300 <= answer.status <= 401 or _blames_the_signature(answer):
            answer = self._ask_s3fs(path, question)
            if answer.status < 300:  # so botocore knows something about this bucket
                self._direct[bucket] = None
        elif answer.status in _RETRIED_BY_S3FS and "Retry-After" not in answer.headers:
            answer = self._ask_s3fs(path, question)  # which has the patience that SlowDown needs
        return answer

    def _ask_s3fs(self, path: str, question: Question) -> Answer:
        filesystem = self.filesystem
        bucket, key, version_id = filesystem.split_path(path)
        request = {"Bucket": bucket, "Key": key, "Range": question.range, "VersionId": version_id}
        request = {name: value for name, value in request.items() if value} | filesystem.req_kw
        try:
            response = filesystem.call_s3(f"{question.method.lower()}_object", **request)
        except (FileNotFoundError, PermissionError):
            raise
        except OSError as error:
            refusal = faults.refusal_behind(error)
            if refusal is None or refusal.status in _RETRIED_BY_S3FS:
                raise
            return Answer(refusal.status, str(error), refusal.headers, b"")
        details = response["ResponseMetadata"]
        status = details["HTTPStatusCode"]
        headers = {name.title(): text for name, text in details["HTTPHeaders"].items()}
        if "ETag" in response:
            headers["ETag"] = response["ETag"]

        async def body() -> bytes | None:
            with contextlib.closing(response["Body"]) as stream:
                try:
                    return None if question.declines(status, headers) else await stream.read()
                except Exception as error:
                    raise TransientError(f"the reply broke off: {error}") from None

        data = web.wait_for(body(), filesystem.loop) if "Body" in response else b""
        return Answer(status, "", headers, data)

    def exclusion(self, path: str) -> Exclusion:
        with self.lock("", "trial"):
            if self._conditional is None:
                # Twice, lest a request that arrived late and again cost the writer its safety.
                self._conditional = any(self._honours_conditions(path) for _ in range(2))
                if not self._conditional:
                    warn(
                        f"{self.label(path)}: the server does not honour conditional writes, "
                        "so writers take turns by marker objects, which is slower"
                    )
        return "conditional" if self._conditional else "none"

    def _honours_conditions(self, folder: str) -> bool:
        """Some servers take the headers and write regardless, which only a trial shows."""
        path = f"{folder}/.{uuid.uuid4().hex}.trial"
        self.put(path, [b"0"])
        try:
            version = self.get_versioned(path)[1]
            puts = (b"1", None), (b"2", version), (b"3", version)
            first, _, last = (self._try_put(path, data, wanted) for data, wanted in puts)
            # Only the content tells of the second: if its reply is lost, the retry is refused.
            return first is False and last is False and self.get_versioned(path)[0] == b"2"
        finally:
            with contextlib.suppress(PermissionError), self._calling(path) as filesystem:
                filesystem.rm_file(path)

    def _try_put(self, path: str, data: bytes, version: str | None) -> bool | None:
        """Return whether the server wrote, or None if it does not know the condition."""
        condition = {"IfNoneMatch": "*"} if version is None else {"IfMatch": version}
        with self._calling(path) as filesystem:
            bucket, key, _ = filesystem.split_path(path)
            request = {"Bucket": bucket, "Key": key, "Body": data, **condition}
            try:
                self._retried(filesystem.call_s3, "put_object", **request)
            except OSError as error:
                refusal = faults.refusal_behind(error)
                if refusal and (refusal.status in (409, 412) or refusal.code == "NoSuchKey"):
                    return False
                if refusal and refusal.status == 501:
                    return None
                raise
        return True

    def get_versioned(self, path: str) -> tuple[bytes, str]:
        reply = self.get(path, 0, None)
        data = bytes(reply.data)
        return data, str(reply.version or content_version(data)).removeprefix("W/")

    def put_if(self, path: str, parts: Iterable[Buffer], version: str | None) -> None:
        if self.exclusion(path.rpartition("/")[0]) == "none":
            super().put_if(path, parts, version)
        elif not self._try_put(path, b"".join(parts), version):
            raise self.conflict(path)


def _blames_the_signature(answer: Answer) -> bool:
    return answer.status == 403 and answer.code not in (None, "AccessDenied")
