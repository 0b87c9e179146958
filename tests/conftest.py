"""Fixtures that tests of every package use."""

import os
import subprocess
from pathlib import Path
from shutil import which

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"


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
