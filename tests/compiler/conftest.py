import functools
import os
import re
import subprocess
from contextlib import closing

import pytest

from tests.compiler.device import Device


@pytest.fixture(scope="module")
def device():
    with closing(Device()) as device:
        yield device


@pytest.fixture(scope="module")
def validate(spirv_val):
    """Each module is checked once, if it is valid."""
    return functools.cache(lambda kernel: spirv_val(kernel.spirv, "vulkan1.2"))


@pytest.fixture(scope="module")
def validate_matrices(validate):
    """Debian 12's spirv-val is older than cooperative matrices. That is a skip, never a pass."""
    version = subprocess.run(["spirv-val", "--version"], capture_output=True, text=True, check=True).stdout
    if int(re.search(r"(\d{4})\.\d", version)[1]) < 2024:
        (pytest.fail if os.environ.get("VGF_TEST_REQUIRE_TOOLS") else pytest.skip)(
            "spirv-val is too old for cooperative matrices"
        )
    return validate
