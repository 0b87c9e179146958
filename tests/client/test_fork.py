"""Both clients in a forked child, and its parent afterwards."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAMS = Path(__file__).with_name("forking_programs.py")


@pytest.mark.parametrize(
    ("program", "fork_support"),
    [
        ("unused_clients", None),
        ("used_client", None),
        ("closed_clients", None),
        ("busy_client", None),
        ("open_stream_and_sequence", None),
        ("open_async_client", None),
        ("other_programs", None),
        ("used_client", "1"),
        ("fork_support_off", "0"),
    ],
)
def test_a_child_works_or_says_why_not_and_its_parent_goes_on(server, program, fork_support):
    environment = os.environ | ({"GRPC_ENABLE_FORK_SUPPORT": fork_support} if fork_support else {})
    command = [sys.executable, PROGRAMS, program, server.address]
    result = subprocess.run(command, capture_output=True, text=True, env=environment, check=False)
    assert (result.returncode, result.stdout) == (0, "done\n"), result.stderr
    assert "Traceback" not in result.stderr
