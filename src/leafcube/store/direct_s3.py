"""Reads from S3 as plain signed HTTP requests, at a small part of botocore's cost for each.

s3fs still finds the endpoint, the region and the credentials, and takes every request that this
module has no sure answer to.
"""

import functools
import hashlib
import hmac
import os
import re
import ssl
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

import aiohttp
import fsspec
from yarl import URL

from leafcube.store import web
from leafcube.store.answers import Answer, Question
from leafcube.store.filesystems import kept_by_children

_PLAIN_OPTIONS: dict[str, Any] = {
    **dict.fromkeys(["anon", "key", "secret", "token", "profile", "requester_pays"]),
    **dict.fromkeys(["endpoint_url", "use_ssl", "asynchronous", "use_listings_cache"]),
    **dict.fromkeys(["skip_instance_cache", "default_block_size", "default_cache_type"]),
    "client_kwargs": {"endpoint_url", "region_name"},
    "config_kwargs": {"max_pool_connections"},
}
"""Any other option may ask for something that only botocore does."""
_PLAIN_BUCKET = re.compile(r"(?!.*--)[a-z0-9][a-z0-9.-]+")
_AMAZON = re.compile(r"https://s3(\.[a-z0-9-]+)?\.amazonaws\.com/?")
_REGION = re.compile(r"[a-z0-9-]+")
_NO_PAYLOAD = hashlib.sha256().hexdigest()


def is_plain(options: Mapping[str, Any]) -> bool:
    """Whether s3fs's ``options`` ask for nothing that a direct request would leave out."""
    return all(
        name in _PLAIN_OPTIONS
        and (_PLAIN_OPTIONS[name] is None or set(value or ()) <= _PLAIN_OPTIONS[name])
        for name, value in options.items()
    )


def bucket_url(endpoint: str, region: str, bucket: str) -> str:
    if not _AMAZON.fullmatch(endpoint):
        return f"{endpoint.rstrip('/')}/{bucket}"
    host = f"s3.{region}.amazonaws.com"
    # Amazon's certificate covers no name with more dots.
    return f"https://{host}/{bucket}" if "." in bucket else f"https://{bucket}.{host}"


@functools.cache
def _trusting(bundle: str) -> ssl.SSLContext:
    if not Path(bundle).exists():
        raise OSError(f"the certificate bundle {bundle} is not there; see AWS_CA_BUNDLE")
    if Path(bundle).is_dir():
        return ssl.create_default_context(capath=bundle)
    return ssl.create_default_context(cafile=bundle)


@functools.lru_cache(16)
def _signing_key(secret: str, scope: str) -> bytes:
    key = f"AWS4{secret}".encode()
    for part in scope.split("/"):
        key = hmac.digest(key, part.encode(), "sha256")
    return key


def signed(
    method: str, path: str, headers: Mapping[str, str], region: str, keys: Any, now: float
) -> dict[str, str]:
    """Return ``headers``, whose names are in lower case, with those of AWS Signature Version 4."""
    access_key, secret, token = keys[:3]
    moment = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(now))
    scope = f"{moment[:8]}/{region}/s3/aws4_request"
    sent = {**headers, "x-amz-content-sha256": _NO_PAYLOAD, "x-amz-date": moment}
    if token:
        sent["x-amz-security-token"] = token
    names = sorted(sent)
    lines, listed = "".join([f"{name}:{sent[name]}\n" for name in names]), ";".join(names)
    request = f"{method}\n{path}\n\n{lines}\n{listed}\n{_NO_PAYLOAD}"
    text = f"AWS4-HMAC-SHA256\n{moment}\n{scope}\n{hashlib.sha256(request.encode()).hexdigest()}"
    signature = hmac.digest(_signing_key(secret, scope), text.encode(), "sha256").hex()
    sent["authorization"] = (
        f"AWS4-HMAC-SHA256 Credential={access_key}/{scope}, "
        f"SignedHeaders={listed}, Signature={signature}"
    )
    return sent


class DirectBucket:
    """The way to one bucket, for one process."""

    def __init__(self, filesystem: Any, bucket: str, credentials: Any) -> None:
        self._filesystem, self._bucket, self._credentials = filesystem, bucket, credentials
        http = fsspec.filesystem("http", client_kwargs={"auto_decompress": False})
        self._http = kept_by_children(http)
        region = filesystem.s3.meta.region_name
        self._aim("us-east-1" if region in (None, "aws-global") else region)

    @classmethod
    def open(cls, filesystem: Any, bucket: str) -> "DirectBucket | None":
        """Return None if only botocore can be trusted to reach ``bucket`` as it is set up to."""
        if not is_plain(filesystem.storage_options) or not _PLAIN_BUCKET.fullmatch(bucket):
            return None
        config, session = filesystem.connect().meta.config, filesystem.session
        if (config.s3 or {}).keys() - {"us_east_1_regional_endpoint"}:
            return None
        if filesystem.anon:
            return cls(filesystem, bucket, None)
        if filesystem.key and filesystem.secret:
            return cls(filesystem, bucket, (filesystem.key, filesystem.secret, filesystem.token))
        found = web.wait_for(session.get_credentials(), filesystem.loop)
        return cls(filesystem, bucket, found) if found else None

    def _aim(self, region: str) -> None:
        url = bucket_url(self._filesystem.s3.meta.endpoint_url, region, self._bucket)
        options: dict[str, Any] = {
            "timeout": web.PATIENCE,
            "allow_redirects": False,
            "proxy": web.proxy_for(url),
        }
        bundle = self._filesystem.session.get_config_variable("ca_bundle")
        if url.startswith("https:") and (bundle := bundle or os.environ.get("REQUESTS_CA_BUNDLE")):
            options["ssl"] = _trusting(bundle)
        self._target = region, urlsplit(url), options

    def ask(self, key: str, question: Question) -> Answer | None:
        """Return the bucket's answer, or None if the request could not be made this way."""
        try:
            region, answer = web.wait_for(self._ask(key, question), self._http.loop)
            home = answer.headers.get("x-amz-bucket-region", region)
            if answer.status in (301, 307, 400) and home != region and _REGION.fullmatch(home):
                self._aim(home)
                _, answer = web.wait_for(self._ask(key, question), self._http.loop)
        except aiohttp.ClientSSLError:  # botocore brings its own certificates
            return None
        return answer

    async def _ask(self, key: str, question: Question) -> tuple[str, Answer]:
        region, url, options = self._target
        path = f"{url.path}/{quote(key)}"
        headers = {"host": url.netloc}
        if wanted := question.range:
            headers["range"] = wanted
        else:
            headers["x-amz-checksum-mode"] = "ENABLED"
        if self._filesystem.req_kw:
            headers["x-amz-request-payer"] = "requester"
        if (keys := self._credentials) is not None:
            if not isinstance(keys, tuple):
                keys = await keys.get_frozen_credentials()  # which renews them when that is due
            headers = signed(question.method, path, headers, region, keys, time.time())
        headers["accept-encoding"] = "identity"  # unsigned, since a proxy may change it
        address = URL(f"{url.scheme}://{url.netloc}{path}", encoded=True)
        session = await self._http.set_session()
        return region, await web.ask(session, address, question, headers, options)
