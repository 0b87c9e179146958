"""`--precision`, on the commands other than `serve`."""

from typing import get_args

import numpy as np
import pytest

from vgfserve.cli.options import PrecisionName
from vgfserve.runtime import Precision


def test_the_option_has_the_compilers_levels():
    assert get_args(PrecisionName) == tuple(Precision)


@pytest.mark.parametrize(("option", "level"), [("", "default"), ("--precision STRICT", "strict")])
def test_commands_that_compile_here_report_their_level(cli, option, level):
    np.save("sum.npy", np.int32([6, 7, 8, 9]))
    reports = [
        cli(f"verify pair.vgf a.npy b.npy -e output_0=sum.npy --json {option}"),
        cli(f"bench pair.vgf --duration 0.01 --json {option}", remote=False),
        cli(f"inspect pair.vgf --plan --json {option}")["plan"],
    ]
    assert [report["precision"] for report in reports] == [level] * 3


def test_a_level_that_would_have_no_effect_is_refused(cli):
    assert "add --plan" in cli("inspect pair.vgf --precision fast", fails=True)
    assert "the server runs at default precision" in cli("bench pair.vgf --precision fast", fails=True)


def test_a_servers_level_is_shown(cli):
    digest = cli("upload pair.vgf --name levelled --json")["digest"]
    assert ["Precision", "default"] in [line.split() for line in cli(f"models {digest}").splitlines()]
    assert cli("bench levelled --duration 0.5 --precision Default --json")["precision"] == "default"
    cli("delete levelled")
