from contextlib import closing

import pytest

from tests.compiler.device import Device


@pytest.fixture(scope="module")
def device():
    with closing(Device()) as device:
        yield device
