"""No error or warning shows a password or a signature."""

import traceback
from pathlib import Path

import pytest

from leafcube._redaction import redacted, redacting
from leafcube.store import open_store


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("https://me:SECRET@host/a.tif?sig=SECRET: HTTP 404", "https://host/a.tif: HTTP 404"),
        ("no file 'https:/me:SECRET@host/a.h5?sig=SECRET'", "no file 'https:/host/a.h5'"),
        ("s3://KEY:SEC/RET+@bucket/a", "s3://bucket/a"),
        ("ftp://me:SEC@RET@host:21/a", "ftp://host:21/a"),
        ("zip://a::https://TOKEN@host/a.zip?a=1&b=2.", "zip://a::https://host/a.zip."),
        ("az://a/b?sv=1&sig=SECRET and gs://c", "az://a/b and gs://c"),
        *[(text, text) for text in ("http://host:80/a@b", "http://[::1]:80/a@b", "C:/a@b? No")],
    ],
)
def test_urls_lose_their_secrets_and_nothing_else(text, shown):
    assert redacted(text) == shown


def test_a_traceback_shows_no_secret_in_any_cause():
    url = "https://me:" + "SECRET@host/a?sig=" + "SECRET"

    class OwnWordsError(Exception):
        def __str__(self):
            return url

    @redacting()
    def fail(cause):
        raise FileNotFoundError(2, "No such file", url) from cause

    for cause in (ValueError(url), OwnWordsError()):
        with pytest.raises(FileNotFoundError, match="https://host/a") as caught:
            fail(cause)
        assert "SECRET" not in "".join(traceback.format_exception(caught.value))


def test_keys_in_an_s3_url_are_refused_unshown():
    with pytest.raises(ValueError, match="cannot hold credentials") as caught:
        open_store("s3://KEY:12/hidden@bucket/hive")
    assert "hidden" not in str(caught.value)


def test_a_url_that_pathlib_has_spoilt_is_not_taken_for_a_folder():
    with pytest.raises(ValueError, match=r"^https:/host/a has lost a slash"):
        open_store(Path("https://me:hidden@host/a?sig=hidden"))
