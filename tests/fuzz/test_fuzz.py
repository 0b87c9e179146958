import re
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("target", "inputs"), [("vgf", 2000), ("pte", 2000), ("program", 200), ("shader", 3000), ("graph", 400)]
)
def test_damaged_inputs_get_only_typed_errors(target, inputs):
    command = [sys.executable, "-m", "tests.fuzz", target, f"--inputs={inputs}"]
    result = subprocess.run(
        command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=False
    )

    assert result.returncode == 0, result.stdout + result.stderr
    # Damage that is never or always noticed would test little.
    accepted, refused = map(int, re.search(r"(\d+) accepted, (\d+) refused", result.stdout).groups())
    assert min(accepted, refused) > inputs // 50
