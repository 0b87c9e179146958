"""The comparison's checks and its report. Nothing here depends on a time."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.support.programs import load_case

_SCRIPT = Path(__file__).parents[2] / "benchmarks" / "compare.py"


def write_case(folder, scale):
    """A program with state, whose expected result is `scale` times the right one."""
    case = load_case("sequences", "tally")
    call = case.calls[0]
    assert call.method == "forward"
    folder.mkdir()
    (folder / "model.pte").write_bytes(case.program)
    for index, argument in enumerate(call.arguments):
        np.save(folder / f"input_{index}.npy", argument)
    np.save(folder / "expected_0.npy", call.results[0] * scale)


def test_a_result_gets_its_error_and_a_wrong_one_is_not_timed(tmp_path):
    write_case(tmp_path / "near", 1.01)
    write_case(tmp_path / "wrong", 2)
    options = ["--batch", "2", "--peers", "none", "--seconds", "0.01", "--output", "."]
    command = [sys.executable, _SCRIPT, "near@Strict", "wrong", *options]

    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120, check=False)

    assert "error: vgf-serve failed on a case" in done.stderr
    rows = json.loads((tmp_path / "results.json").read_text())["rows"]
    assert [(row["precision"], row["batch"]) for row in rows[::2]] == [("strict", 1), ("strict", 2)]
    assert [row["ours"]["error"] for row in rows[::2]] == pytest.approx([0.01 / 1.01] * 2, rel=1e-3)
    assert all("its relative error is 0.5" in row["ours_failure"] for row in rows[1::2])
    assert "| wrong | 2 |  |  | failed |" in done.stdout
