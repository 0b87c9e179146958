"""`vgf-serve doctor --check`, on this machine's device."""

import json

from tests.cli.test_doctor import doctor
from tests.support.problems import NEEDS, PROBLEMS
from vgfserve.selftest import FAMILIES

TWO_PROBLEMS = """
from vgfserve.selftest import elements, products, rows, attention
elements.PROBLEMS, rows.PROBLEMS = (elements.rounding,), (rows.sums,)
products.PROBLEMS = attention.PROBLEMS = ()
"""
# As on a driver that was asked to round to the nearest fp16, and truncates.
TRUNCATING = """
from vgfserve.compiler.kernels import elements as forms
from vgfserve.spirv.values import FLOAT, INT
pack = forms._pack_halves
forms._pack_halves = lambda *pair: pack(*((x.bitcast(INT) & ~0x1FFF).bitcast(FLOAT) for x in pair))
"""
HANGING = """
from vgfserve.gpu.fence import Fence
from vgfserve.runtime import DeviceTimeoutError
from vgfserve.selftest import trial
trial._TIMEOUT_SECONDS, wait = 61, Fence.wait
def hang(fence, timeout=None):
    wait(fence, timeout)
    if timeout == 61 and next(waits):
        raise DeviceTimeoutError("the device did not finish")
Fence.wait, waits = hang, iter(range(99))
"""


def test_every_kernel_family_that_the_device_uses_gives_the_known_answers():
    result = doctor("--check", "--json")
    assert result.returncode == 0, result.stdout + result.stderr
    report = json.loads(result.stdout)
    check, limits = report["check"], report["check"]["limits"]
    assert report["ok"]
    assert [each["name"] for each in check["tests"]] == list(PROBLEMS)
    tests = check["tests"] + check["tests_without_matrices"]
    used = {family for family in FAMILIES if family not in NEEDS or limits[NEEDS[family]]}
    assert {family for each in tests for family in each["families"]} == used
    assert set(check["families_not_run"]) == set(FAMILIES) - used
    assert bool(check["tests_without_matrices"]) == bool(limits["matrix_shapes"])


def test_a_wrong_kernel_fails_it_and_the_report_has_all_that_a_bug_needs():
    result = doctor("--check", prelude=TWO_PROBLEMS + TRUNCATING)
    lines = [" ".join(line.split()) for line in result.stdout.splitlines()]
    assert result.returncode == 1
    assert "paste this report" in result.stderr
    assert {"Version:", "Device:", "Driver:", "Limits:"} < {line.partition(" ")[0] for line in lines}
    at = lines.index("rounding to fp16, bf16 and fp8 FAILED map")
    assert lines[at + 1].startswith("at batch 1, ")
    assert "elements of result 4 are wrong" in lines[at + 1]
    assert lines[at + 2].startswith("map: ")
    assert "int32 sums along each axis ok reduce" in lines
    assert lines[-1].startswith("1 passed and 1 failed")


def test_a_hang_ends_the_report():
    result = doctor("--check", prelude=TWO_PROBLEMS + HANGING)
    assert result.returncode == 1
    assert "did not finish" in result.stdout
    assert "The device is lost" in result.stdout
    assert "int32 sums" not in result.stdout


def test_without_a_device_the_findings_say_why():
    result = doctor("--check", "--json", "--device", "99")
    assert (result.returncode, json.loads(result.stdout)["ok"]) == (1, False)
    assert "see the line for 'Test model'" in result.stderr


def test_the_other_back_end_has_no_kernels_of_ours_to_check():
    result = doctor("--check", "--backend", "Data-Graph")
    assert result.returncode == 1
    assert "compute back end" in result.stderr
