"""A real S3 server on loopback: SeaweedFS where ``weed`` is on the PATH, else moto."""

import contextlib
import importlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import botocore.config
import botocore.exceptions
import botocore.session

ENDPOINT_VARIABLE = "LEAFCUBE_TEST_S3_ENDPOINT"
PRIVATE, PUBLIC = "leafcube-private", "leafcube-public"
"""Buckets. Anyone may read the second."""


def _free_ports(count):
    with contextlib.ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [each.getsockname()[1] for each in sockets]


def _seaweedfs(folder, port, spare_ports):
    keys = {
        "accessKey": os.environ["AWS_ACCESS_KEY_ID"],
        "secretKey": os.environ["AWS_SECRET_ACCESS_KEY"],
    }
    identities = [
        {"name": "owner", "credentials": [keys], "actions": ["Admin", "Read", "Write", "List"]},
        {"name": "anonymous", "actions": [f"Read:{PUBLIC}", f"List:{PUBLIC}"]},
    ]
    (folder / "s3.json").write_text(json.dumps({"identities": identities}))
    services = [
        f"{name}.port{kind}" for name in ("master", "volume", "filer") for kind in ("", ".grpc")
    ]
    return [
        *("weed", "server", "-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"),
        *("-master.telemetry=false", "-master.volumeSizeLimitMB=256", "-volume.max=64"),
        *("-master.raftHashicorp", "-master.electionTimeout=1s", "-volume.minFreeSpace=0"),
        *(f"-dir={folder}", f"-s3.config={folder / 's3.json'}"),
        *(f"-s3.port={port}", "-s3.port.iceberg=0"),
        *(f"-{name}={n}" for name, n in zip([*services, "s3.port.grpc"], spare_ports, strict=True)),
    ]


def _make_buckets(endpoint, process, *, with_policy):
    once = botocore.config.Config(retries={"total_max_attempts": 1})
    client = botocore.session.get_session().create_client("s3", endpoint_url=endpoint, config=once)
    deadline = time.monotonic() + 120
    for bucket in (PRIVATE, PUBLIC):
        while True:
            try:
                with contextlib.suppress(client.exceptions.BucketAlreadyOwnedByYou):
                    client.create_bucket(Bucket=bucket)
                client.put_object(Bucket=bucket, Key="ready", Body=b"yes")
                break
            except (botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise
                time.sleep(0.2)
    if with_policy:
        resources = [f"arn:aws:s3:::{PUBLIC}", f"arn:aws:s3:::{PUBLIC}/*"]
        rule = {"Effect": "Allow", "Principal": "*", "Action": "s3:*", "Resource": resources}
        policy = {"Version": "2012-10-17", "Statement": [rule]}
        client.put_bucket_policy(Bucket=PUBLIC, Policy=json.dumps(policy))


@contextlib.contextmanager
def s3_server(folder, *, use_moto=False):
    """Start the server with its files in ``folder``, and yield its endpoint URL."""
    port, *spare_ports = _free_ports(8)
    if not use_moto and shutil.which("weed") is None:
        if os.environ.get("LEAFCUBE_TEST_NO_SKIPS"):
            raise RuntimeError("a full run needs SeaweedFS, and `weed` is not on the PATH")
        use_moto = True
    moto = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    command = moto if use_moto else _seaweedfs(folder, port, spare_ports)
    with (folder / "server.log").open("w") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log, cwd=folder)
    try:
        endpoint = f"http://127.0.0.1:{port}"
        _make_buckets(endpoint, process, with_policy=use_moto)
        yield endpoint
    finally:
        process.kill()
        process.wait()


if __name__ == "__main__":
    # One server for several test runs: print its endpoint, and serve until terminated.
    importlib.import_module("tests.conftest")  # the dummy keys
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with tempfile.TemporaryDirectory() as files, s3_server(Path(files)) as url:
        print(url, flush=True)
        signal.pause()
