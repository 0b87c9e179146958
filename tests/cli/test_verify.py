import json
import sys

import ml_dtypes
import numpy as np
import pytest

from tests.support.workloads import reversing_code
from vgfserve.cli import main
from vgfserve.cli.verify import compare
from vgfserve.vgf import VgfBuilder


@pytest.fixture
def verify(tmp_path, monkeypatch, capsys):
    """Runs the command on y = x[::-1]. Returns its error message, or 0, and what it printed."""
    monkeypatch.chdir(tmp_path)
    builder = VgfBuilder()
    x, y = builder.input("x", np.int32, [4]), builder.output("y", np.int32, [4])
    spare = builder.output("spare", np.int32, [1])
    builder.shader("reverse", None, inputs=[x], outputs=[y, spare], dispatch=[1], push_constants=4)
    (tmp_path / "model.vgf").write_bytes(builder.to_bytes())
    (tmp_path / "reverse.spv").write_bytes(reversing_code(4))
    np.save("x.npy", np.int32([1, 2, 3, 4]))

    def run(expected, options=""):
        np.save("y.npy", expected)
        options += " --module reverse=reverse.spv --push-constants 0=00000000"
        line = f"vgf-serve verify model.vgf x.npy -e y.npy {options}"
        monkeypatch.setattr(sys, "argv", line.split())
        with pytest.raises(SystemExit) as end:
            main()
        return end.value.code, capsys.readouterr().out

    return run


def test_equal_outputs_pass_and_unchecked_ones_are_named(verify):
    error, table = verify(np.array([4, 3, 2, 1], ">i4"))
    assert not error
    assert "equal" in table
    assert "not checked" in table


def test_a_difference_fails_and_is_located(verify):
    error, text = verify(np.int32([4, 3, 5, 2]), "--json")
    report = json.loads(text)
    [y] = report["outputs"]
    assert (error, report["passed"], report["unchecked"]) == (
        "error: outside the tolerance: y",
        False,
        ["spare"],
    )
    assert (y["mismatches"], y["largest_error"], y["worst_index"]) == (2, 3, [2])
    assert "within tolerance" in verify(np.int32([4, 3, 5, 2]), "--atol 3")[1]
    assert verify(np.int32([4, 3, 5, 2]), "--atol nan")[0]


def test_an_expected_array_of_another_type_is_not_converted(verify):
    error, _ = verify(np.float32([4, 3, 2, 1]))
    assert error == "error: output 'y' is int32[4], but the expected array is float32[4]"


@pytest.mark.parametrize(
    ("dtype", "got", "expected", "mismatches", "largest"),
    [
        (np.float32, [np.nan, np.inf, -0.0], [np.nan, np.inf, 0], 0, 0),
        (np.float32, [np.nan, 1, np.inf], [1, np.inf, -np.inf], 3, None),
        (np.float32, [1 + 2**-14, 1 + 2**-10], [1, 1], 1, 2**-10),
        (ml_dtypes.bfloat16, [1 + 2**-6, 1.125], [1, 1], 1, 0.125),
        (np.int64, [2**62 + 1], [2**62], 1, 1),
        (np.int8, [-128], [127], 1, 255),
        (np.bool_, [True, False], [True, True], 1, 1),
    ],
)
def test_default_tolerances(dtype, got, expected, mismatches, largest):
    difference = compare("y", np.array(got, dtype), np.array(expected, dtype), None, None)
    assert (difference.mismatches, difference.largest_error) == (mismatches, largest)
