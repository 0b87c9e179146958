import pytest

from tests.support.minio import aws_variables, minio  # noqa: F401
from vgfserve.store.store import Store


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path, max_bytes=1000)


@pytest.fixture
def replica(store):
    return Store(store.root, max_bytes=1000)
