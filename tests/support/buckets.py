import os
import uuid

import pytest

from tests.support import s3server


class Bucket:
    """A fresh prefix in one of the server's buckets."""

    def __init__(self, endpoint, name):
        import s3fs  # slow to import, and most tests need none

        self.endpoint = endpoint
        self.path = f"{name}/{uuid.uuid4().hex}"
        self.url = f"s3://{self.path}"
        self.options = {"endpoint_url": endpoint}
        self.files = s3fs.S3FileSystem(use_listings_cache=False, **self.options)

    def upload(self, folder):
        files = [path for path in folder.rglob("*") if path.is_file()]
        self.files.pipe({f"{self.path}/{p.relative_to(folder)}": p.read_bytes() for p in files})
        return self


@pytest.fixture(scope="session")
def s3_endpoint(tmp_path_factory):
    if running := os.environ.get(s3server.ENDPOINT_VARIABLE):
        yield running
    else:
        with s3server.s3_server(tmp_path_factory.mktemp("s3")) as endpoint:
            yield endpoint


@pytest.fixture
def bucket(s3_endpoint):
    return Bucket(s3_endpoint, s3server.PRIVATE)


@pytest.fixture
def public_bucket(s3_endpoint):
    return Bucket(s3_endpoint, s3server.PUBLIC)


@pytest.fixture(scope="session")
def moto_endpoint(tmp_path_factory):
    with s3server.s3_server(tmp_path_factory.mktemp("moto"), use_moto=True) as endpoint:
        yield endpoint


@pytest.fixture
def moto_bucket(moto_endpoint):
    return Bucket(moto_endpoint, s3server.PRIVATE)
