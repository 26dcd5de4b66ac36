"""Servers as they really are: each bends a rule of HTTP, and the bytes still come out right."""

import email.utils
import itertools
import os
import threading
import time
import types

import numpy as np
import pytest
import zarr
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

import leafcube as lc
from leafcube import pool
from leafcube.errors import NoListingError, ObjectChangedError
from leafcube.store import direct_s3, open_store, remote, s3
from tests.support.proxy import FaultyProxy
from tests.support.webserver import WebServer

CONTENT = np.random.default_rng(0).bytes(100_000)
IMAGE = np.random.default_rng(0).integers(1, 999, (256, 256)).astype("u2")
THROUGH_BOTOCORE = {"config_kwargs": {"retries": {"total_max_attempts": 1}}}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("served")
    for name, data in {"a": CONTENT, "b": CONTENT[::-1], "short": b"abc", "empty": b""}.items():
        (root / name).write_bytes(data)
    layout = {"chunks": (32, 32), "shards": (128, 256), "compressors": None}
    zarr.create_array(root / "array", data=IMAGE, **layout)
    zarr.create_array(root / "sparse", shape=(4,), chunks=(2,), dtype="u1", fill_value=7)[:2] = 1
    return root


@pytest.fixture
def pauses(monkeypatch):
    """The pauses between attempts, which take no time."""
    asked = []
    monkeypatch.setattr(remote, "time", types.SimpleNamespace(sleep=asked.append))
    return asked


@pytest.fixture(scope="module")
def uploaded(folder, s3_endpoint):
    from tests.support import buckets, s3server

    return buckets.Bucket(s3_endpoint, s3server.PUBLIC).upload(folder)


@pytest.fixture(params=["http", "s3", "botocore"])
def served(request, folder, pauses):
    """(proxy, URL, storage options)"""
    if request.param == "http":
        with WebServer(folder) as server, FaultyProxy(server.url) as proxy:
            yield proxy, proxy.url, {}
        return
    bucket = request.getfixturevalue("uploaded")
    with FaultyProxy(bucket.endpoint) as proxy:
        more = THROUGH_BOTOCORE if request.param == "botocore" else {}
        yield proxy, bucket.url, {"endpoint_url": proxy.url, "anon": True, **more}


@pytest.fixture
def web(folder, pauses):
    with WebServer(folder) as server, FaultyProxy(server.url) as proxy:
        yield proxy


def is_suffix(headers):
    return "=-" in headers.get("Range", "")


def in_turn(*faults):
    waiting = iter(faults)
    return lambda *request: next(waiting, None)


def test_a_server_without_suffixes_is_asked_for_absolute_ranges(served):
    proxy, url, options = served
    for fault in ("ignore range", "suffix as prefix", 400, 416, 501):
        remote.without_suffixes.clear()
        proxy.requests.clear()
        proxy.fault = lambda _, headers, fault=fault: fault if is_suffix(headers) else None
        assert open_store(url, options).object("a").tail(100) == CONTENT[-100:]
        assert proxy.requests[-1][1]["Range"] == "bytes=99900-99999"

        proxy.requests.clear()
        store = open_store(url, options)
        tails = [store.object(key).tail(100) for key in ("b", "short", "empty")]
        assert tails == [CONTENT[99::-1], b"abc", b""]
        with pytest.raises(FileNotFoundError):
            store.object("absent").tail(100)
        array = lc.open_array(f"{url}/array", storage_options=options)
        np.testing.assert_array_equal(array[100:150, :9], IMAGE[100:150, :9])
        assert not any(is_suffix(headers) for _, headers in proxy.requests)


def test_an_empty_object_says_nothing_about_suffixes(web):
    store = open_store(web.url)
    assert (store.object("empty").tail(9), store.object("a").tail(9)) == (b"", CONTENT[-9:])
    assert is_suffix(web.requests[-1][1])


@pytest.mark.parametrize("slip", ["no Content-Range", "no size", "status 200"])
def test_a_range_that_is_labelled_loosely_reads(web, slip):
    def rewrite(status, headers):
        if status == 206 and slip == "no Content-Range":
            del headers["Content-Range"]
        if status == 206 and slip == "no size":
            headers["Content-Range"] = headers["Content-Range"].partition("/")[0] + "/*"
        return 200 if status == 206 and slip == "status 200" else None

    web.rewrite = rewrite
    store = open_store(web.url)
    assert store.object("a").read_range(5, 10) == CONTENT[5:15]
    assert store.object("a").read_upto(99_990, 50) == CONTENT[99_990:]
    assert (store.object("a").size(), store.object("short").tail(9)) == (len(CONTENT), b"abc")
    np.testing.assert_array_equal(lc.open_array(f"{web.url}/array")[:40], IMAGE[:40])

    web.fault = lambda _, headers: "shorten" if "Range" in headers else None
    with pytest.raises(OSError, match="was sent 5|5 bytes arrived"):
        store.object("a").read_upto(5, 10)


def test_a_range_that_is_refused_for_running_over_is_cut_short(web):
    web.fault = in_turn((416, {"Content-Range": "bytes */3"}, b""))
    assert open_store(web.url).object("short").read_upto(1, 50) == b"bc"


def test_a_server_is_waited_for_as_long_as_it_says(served, pauses):
    proxy, url, options = served
    proxy.fault = in_turn(*[(429, {"Retry-After": "2"}, b"")] * 7)
    assert open_store(url, options).read("a") == CONTENT
    assert len(pauses) == 7
    assert all(2 <= pause < 2.1 for pause in pauses)


def test_a_wait_may_be_a_date_and_is_bounded(web, pauses):
    date = email.utils.formatdate(time.time() + 40, usegmt=True)
    web.fault = in_turn((503, {"Retry-After": date}, b""), (429, {"Retry-After": "soon"}, b""))
    assert open_store(web.url).read("a") == CONTENT
    assert 10 < pauses[0] < 41
    for asked in ("25", "86400"):
        pauses.clear()
        web.fault = lambda *_, asked=asked: (429, {"Retry-After": asked}, b"")
        with pytest.raises(OSError, match="429.*past the limit of 60 s"):
            open_store(web.url).read("a")
        assert sum(pauses) <= 60


def test_what_is_transient_is_retried_and_nothing_else(served):
    proxy, url, options = served
    store = open_store(url, options)
    for status in (408, 429, 520, 522, 524):
        proxy.fault = in_turn(status, status)
        assert store.read("a") == CONTENT
    for status in (402, 418, 451, 526):
        proxy.fault = in_turn(status)
        with pytest.raises(OSError, match=str(status)):
            store.read("a")


def tagging(style):
    turns = itertools.count()

    def rewrite(status, headers):
        if "ETag" not in headers:
            return
        turn, tag = next(turns), headers["ETag"].strip('"')
        if style in ("by node", "ever new"):
            del headers["Last-Modified"]
        headers["ETag"] = {
            "weak": f'{"W/" * (turn % 2)}"{tag}"',
            "encoded": f'"{tag}{"-gzip" * (turn % 2)}"',
            "by node": f'"{tag}-{turn % 3}"',
            "ever new": f'"{tag}-{turn}"',
            "by node, dated": f'"{tag}-{min(turn, 1)}"',
        }[style]

    return rewrite


@pytest.mark.parametrize("style", ["weak", "encoded", "by node", "ever new", "by node, dated"])
def test_other_etags_read_and_a_replacement_is_still_caught(tmp_path, style):
    def put(data):
        open_store(tmp_path).write("a", data)
        os.utime(tmp_path / "a", (1e9, 1e9))  # as a copy that keeps times does

    put(CONTENT)
    with WebServer(tmp_path) as server, FaultyProxy(server.url) as proxy:
        proxy.rewrite = tagging(style)
        stored = open_store(proxy.url).object("a")
        for at in range(0, 5000, 1000):
            assert stored.read_range(at, 10) == CONTENT[at : at + 10]
        put(CONTENT[:3000] + CONTENT[3000:][::-1])
        os.utime(tmp_path / "a", ns=(10**18, 10**18 + 1))
        with pytest.raises(ObjectChangedError, match="replaced"):
            stored.read_range(9000, 10)


def test_a_replacement_within_the_second_that_keeps_what_was_read_is_caught(tmp_path):
    store = open_store(tmp_path)
    store.write("a", CONTENT)
    with WebServer(tmp_path) as server, FaultyProxy(server.url) as proxy:
        proxy.rewrite = lambda _, headers: headers.update({"Last-Modified": ""})
        stored = open_store(proxy.url).object("a")
        stored.tail(10)
        store.write("a", bytes(10) + CONTENT[10:])
        with pytest.raises(ObjectChangedError):
            stored.read_range(0, 10)


@pytest.mark.parametrize("scheme", ["http", "s3"])
def test_the_environments_proxy_is_used(folder, tmp_path, monkeypatch, scheme):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    with WebServer(tmp_path) as bare, WebServer(folder) as full, FaultyProxy(full.url) as proxy:

        def read():
            if scheme == "http":
                return open_store(bare.url).read("array/zarr.json")
            options = {"endpoint_url": bare.url, "anon": True}
            return open_store("s3://array", options).read("zarr.json")

        monkeypatch.setenv("http_proxy", proxy.url.replace("//", "//me:secret@"))
        assert read() == (folder / "array/zarr.json").read_bytes()
        assert proxy.requests[0][1]["Proxy-Authorization"] == "Basic bWU6c2VjcmV0"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        assert read() is None


def test_403_means_absent_only_if_the_user_says_so(served):
    proxy, url, options = served
    proxy.rewrite = lambda status, _: 403 if status == 404 else None
    proxy.fault = lambda path, _: 403 if path.endswith("c/1") or "list-type" in path else None
    with pytest.raises(PermissionError, match="forbidden_is_absent"):
        lc.open_array(f"{url}/sparse", storage_options=options)[:]

    options = options | {"forbidden_is_absent": True}
    array = lc.open_array(f"{url}/sparse", storage_options=options)
    assert array[:].tolist() == [1, 1, 7, 7]
    with pytest.raises(NoListingError):
        open_store(url, options).list("sparse/c/1")

    expired = 403, {}, b"<Error><Code>InvalidAccessKeyId</Code></Error>"
    for fault in (403, 401, expired):  # no longer about one key
        proxy.fault = lambda *_, fault=fault: fault
        with pytest.raises(PermissionError):
            array[:]


def test_32_requests_are_in_flight(served):
    proxy, url, options = served
    store, meeting = open_store(url, options), threading.Barrier(pool.WAITING_THREADS, timeout=60)
    store.read("short")
    proxy.rewrite = lambda status, _: [meeting.wait(), status][1]
    assert store.overlap(store.read, ["short"] * 32) == [b"abc"] * 32
    assert not meeting.broken


@pytest.mark.parametrize("token", [None, "a/token+="])
def test_requests_are_signed_as_botocore_signs_them(token):
    path, headers = "/bucket/a%20b/%C3%A9", {"host": "127.0.0.1:9", "range": "bytes=-5"}
    request = AWSRequest("GET", f"http://127.0.0.1:9{path}", headers)  # never sent
    S3SigV4Auth(Credentials("key", "secret", token), "s3", "eu-west-1").add_auth(request)
    moment = np.datetime64(time.strftime(
        "%Y-%m-%dT%H:%M:%S", time.strptime(request.headers["X-Amz-Date"], "%Y%m%dT%H%M%SZ")
    ))  # fmt: skip
    ours = direct_s3.signed(
        "GET", path, headers, "eu-west-1", ("key", "secret", token), int(moment.astype(int))
    )
    assert ours == {name.lower(): value for name, value in request.headers.items()}


@pytest.mark.parametrize("keys", [{}, {"key": "dummy-key", "secret": "dummy-secret"}])
def test_plain_reads_of_a_private_bucket_do_without_botocore(bucket, monkeypatch, keys):
    store = open_store(bucket.url, bucket.options | keys)
    store.write(key := "odd name?%41+[é]~=.bin", CONTENT)
    monkeypatch.setattr(s3.S3, "_ask_s3fs", None)
    assert (store.read(key), store.object(key).tail(7)) == (CONTENT, CONTENT[-7:])
    assert store.read("absent") is None


def test_a_bucket_in_another_region_is_signed_for_there(uploaded, monkeypatch):
    def pick(path, headers):
        if "/eu-west-1/" not in headers["Authorization"]:
            return 400, {"x-amz-bucket-region": "eu-west-1"}, b""
        return 200, {}, b"found"

    monkeypatch.setattr(s3.S3, "_ask_s3fs", None)
    with FaultyProxy(uploaded.endpoint, pick) as proxy:
        store = open_store(uploaded.url, {"endpoint_url": proxy.url})
        assert [store.read("a"), store.read("b"), len(proxy.requests)] == [b"found", b"found", 3]


def test_amazons_buckets_are_addressed_by_region():
    for bucket, expected in {
        "plain": "https://plain.s3.us-west-2.amazonaws.com",
        "with.dots": "https://s3.us-west-2.amazonaws.com/with.dots",
    }.items():
        assert direct_s3.bucket_url("https://s3.amazonaws.com", "us-west-2", bucket) == expected


def test_botocore_takes_over_what_a_direct_request_cannot_do(uploaded):
    def pick(path, headers):
        return None if "Botocore" in headers["User-Agent"].title() else 301

    with FaultyProxy(uploaded.endpoint, pick) as proxy:
        store = open_store(uploaded.url, {"endpoint_url": proxy.url, "anon": True})
        assert [store.read("a"), store.read("short"), len(proxy.requests)] == [CONTENT, b"abc", 3]


def test_a_checksum_that_the_server_gives_is_checked(web):
    web.rewrite = lambda _, headers: headers.update({"x-amz-checksum-crc32": "NSRBwg=="})
    assert open_store(web.url).read("short") == b"abc"
    with pytest.raises(OSError, match="do not match"):
        open_store(web.url).read("a")


def s3_error(status, code, message, **headers):
    body = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>"
    return status, headers, body.encode()


@pytest.mark.parametrize("options", [{}, THROUGH_BOTOCORE])
def test_a_bucket_that_is_gone_is_no_absent_chunk(uploaded, options):
    gone = s3_error(404, "NoSuchBucket", "The specified bucket does not exist")
    with FaultyProxy(uploaded.endpoint) as proxy:
        options = {"endpoint_url": proxy.url, "anon": True, **options}
        array = lc.open_array(f"{uploaded.url}/sparse", storage_options=options)
        store = open_store(uploaded.url, options)
        proxy.fault = lambda *_: gone
        for read in (lambda: array[:], store.list):
            with pytest.raises(OSError, match="The specified bucket does not exist") as caught:
                read()
            assert not isinstance(caught.value, FileNotFoundError)


@pytest.mark.parametrize("options", [{}, THROUGH_BOTOCORE])
@pytest.mark.parametrize("missing", ["credential_process", "AWS_CA_BUNDLE"])
def test_a_missing_local_file_is_no_absent_key(uploaded, tmp_path, monkeypatch, missing, options):
    options = {"endpoint_url": uploaded.endpoint, "skip_instance_cache": True, **options}
    if missing == "AWS_CA_BUNDLE":
        monkeypatch.setenv(missing, str(tmp_path / "a"))
        options["endpoint_url"] = uploaded.endpoint.replace("http:", "https:")
    else:
        (tmp_path / "config").write_text(f"[profile lab]\ncredential_process = {tmp_path}/a\n")
        monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
        options["profile"] = "lab"
    with pytest.raises(OSError, match="missing|not there|No such file"):
        open_store(uploaded.url, options).read("a")


@pytest.mark.parametrize("status", [429, 503])
def test_a_put_is_retried_like_a_read(moto_bucket, pauses, status):
    refusals = []
    with FaultyProxy(moto_bucket.endpoint) as proxy:
        proxy.fault = lambda *_: refusals.pop() if refusals else None
        store = open_store(moto_bucket.url, {"endpoint_url": proxy.url, **THROUGH_BOTOCORE})
        assert store.exclusion == "conditional"
        for key, condition in {"a": {}, "b": {"if_version": None}}.items():
            refusals += [s3_error(status, "Busy", "Later", **{"Retry-After": "2"})] * 6
            store.write(key, b"x", **condition)
            assert store.read(key) == b"x"
        assert len(pauses) == 12
        assert min(pauses) > 2
        refusals += [s3_error(status, "Busy", "Come back later")] * 5
        with pytest.raises(OSError, match=r"Come back later \(tried 5 times\)"):
            store.write("c", b"x")


def test_an_error_keeps_s3s_own_words(uploaded):
    frozen = s3_error(403, "InvalidObjectState", "It is in Glacier &amp; cold")
    with FaultyProxy(uploaded.endpoint, lambda *_: frozen) as proxy:
        for url, options in {proxy.url: None, uploaded.url: {"endpoint_url": proxy.url}}.items():
            with pytest.raises(PermissionError, match="It is in Glacier & cold") as caught:
                open_store(url, options).read("a")
            assert "InvalidObjectState" in str(caught.value)


def test_ranges_go_straight_to_where_the_first_was_redirected(folder):
    login, signatures = {"Authorization": "Bearer token"}, itertools.count()
    with WebServer(folder) as files, FaultyProxy(files.url) as cdn, FaultyProxy(files.url) as door:
        door.fault = lambda path, _: (
            303,
            {"Location": f"{cdn.url}{path}?s={next(signatures)}"},
            b"",
        )
        stored = open_store(door.url, {"client_kwargs": {"headers": login}}).object("a")
        for start in range(0, 500, 100):
            assert stored.read_range(start, 10) == CONTENT[start : start + 10]
        assert (len(door.requests), len(cdn.requests)) == (1, 5)
        cdn.fault = lambda path, _: 403 if path.endswith("s=0") else None
        for start in (600, 700):
            assert stored.read_range(start, 10) == CONTENT[start : start + 10]
        assert [headers["Authorization"] for _, headers in door.requests] == ["Bearer token"] * 2
        assert not any("Authorization" in headers for _, headers in cdn.requests)
