import gc
import os

import pytest
from hypothesis import HealthCheck, settings

pytest_plugins = ["tests.support.buckets", "tests.support.forest", "tests.support.geoids"]

# No test may find real credentials or look for them on the network.
os.environ.pop("AWS_PROFILE", None)
os.environ.pop("AWS_SESSION_TOKEN", None)
os.environ.update(
    AWS_ACCESS_KEY_ID="dummy-key",
    AWS_SECRET_ACCESS_KEY="dummy-secret",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_EC2_METADATA_DISABLED="true",
    PROJ_NETWORK="OFF",
    MPLBACKEND="Agg",
)

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=50,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")


@pytest.fixture
def no_collections():
    """Python drops an interrupt that lands in a collector's callback, and Hypothesis sets one."""
    gc.disable()
    yield
    gc.enable()
