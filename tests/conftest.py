"""Fixtures that tests of every package use."""

import gc
import logging
import os
import subprocess
import sys
from logging.handlers import BufferingHandler
from pathlib import Path
from shutil import which

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"

os.environ.setdefault("VGF_TEST_VERIFY_IR", "1")
# NumPy's and the reference model's threads would spin for longer than these small tensors take.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")
gc.set_threshold(20_000)  # at Python's own, collecting takes a tenth of the compiler's time


def pytest_collection_finish():
    gc.freeze()  # full collections then skip the modules and the tests themselves


@pytest.fixture(autouse=True)
def validation_records():
    """With VGF_VULKAN_VALIDATION=1, a message from the validation layer fails the test that caused it."""
    messages, log = BufferingHandler(sys.maxsize), logging.getLogger("vgfserve.validation")
    log.addHandler(messages)
    yield messages.buffer  # a test that expects some clears it
    log.removeHandler(messages)
    assert not [record.getMessage() for record in messages.buffer]


@pytest.fixture(scope="session")
def shared():
    """The optional corpus of real models, in a folder beside the checkout."""
    if not (SHARED / "cases").is_dir():
        pytest.skip(f"there is no corpus in {SHARED}")
    return SHARED


@pytest.fixture(scope="session")
def spirv_val():
    """A function that fails the test unless the module is valid for Vulkan."""
    program = which("spirv-val")
    if program is None:
        (pytest.fail if os.environ.get("VGF_TEST_REQUIRE_TOOLS") else pytest.skip)(
            "spirv-val is not installed"
        )

    def validate(code, environment="vulkan1.3"):
        command = [program, "--target-env", environment, "-"]
        result = subprocess.run(command, input=bytes(code), capture_output=True, check=False)
        assert result.returncode == 0, (result.stdout + result.stderr).decode()

    return validate
