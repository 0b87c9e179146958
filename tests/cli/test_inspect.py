import json
import subprocess
import sys

import numpy as np
import pytest

from tests.support.models import convolution_vgf, every_feature
from tests.support.pte import quantized_program
from tests.support.tosa import VGF_DUMP, Graph, convert
from vgfserve.cli import main
from vgfserve.vgf import VgfBuilder


@pytest.fixture
def inspect(tmp_path, monkeypatch, capsys):
    """Runs the command on some bytes. Returns what it printed, or its error message."""

    def run(data, *options):
        (tmp_path / "model").write_bytes(data)
        monkeypatch.setattr(sys, "argv", ["vgf-serve", "inspect", str(tmp_path / "model"), *options])
        with pytest.raises(SystemExit) as end:
            main()
        return end.value.code or capsys.readouterr().out

    return run


def restricted(ours, theirs):
    """Our report without the keys that theirs lacks."""
    if isinstance(theirs, dict):
        return {key: restricted(ours[key], value) for key, value in theirs.items()}
    if isinstance(theirs, list):
        return [restricted(*pair) for pair in zip(ours, theirs, strict=True)]
    return ours


@pytest.fixture
def check_against_vgf_dump(inspect, tmp_path):
    def check(data):
        ours = json.loads(inspect(data, "--json"))
        theirs = json.loads(subprocess.check_output([VGF_DUMP, "-i", tmp_path / "model"]))
        assert restricted(ours, theirs) == theirs

    return check


def test_json_agrees_with_vgf_dump(check_against_vgf_dump):
    check_against_vgf_dump(convolution_vgf())
    check_against_vgf_dump(every_feature().to_bytes())


def test_json_agrees_with_vgf_dump_on_old_and_unusual_files(check_against_vgf_dump, shared):
    paths = [*shared.glob("files/legacy/*.vgf"), *shared.glob("cases/formats/*/model.vgf")]
    assert paths
    for path in paths:
        check_against_vgf_dump(path.read_bytes())


def test_tables_for_people(inspect):
    lines = [" ".join(line.split()) for line in inspect(every_feature().to_bytes()).splitlines()]
    assert "Format VGF 0.5.0" in lines
    assert "4 output padded tensor R16_SFLOAT [2, 3] strides [8, 2]" in lines
    assert "2 intermediate storage buffer R32_SFLOAT [16] alias group 0" in lines
    assert "later compute later placeholder 1 5 dispatch 1x1x1; push constants 0..8" in lines


def test_a_program_shows_its_quantization_and_names_stay_text(inspect):
    builder = VgfBuilder()
    builder.input("[red]\x1b[2J", np.int8, [4])
    builder.output("y", np.int8, [4])
    data = quantized_program(builder.to_bytes(), [4], [4])

    text = inspect(data)

    assert r"[red]\x1b[2J" in text
    assert "scale 0.5, zero point -128" in text
    assert json.loads(inspect(data, "--json"))["model_sequence"]["outputs"][0]["zero_point"] == 3


def test_a_bad_file_is_one_line(inspect):
    assert inspect(convolution_vgf()[:200]).startswith("error: the file is cut short")


def test_the_plan_shows_fusion(inspect):
    plan = json.loads(inspect(convolution_vgf(), "--plan", "--json", "--batch=2"))["plan"]
    assert {"CONV2D", "ABS"} <= set(plan["steps"][-1]["operators"])
    assert plan["batch"] == 2
    assert "CONV2D" in inspect(convolution_vgf(), "--plan")


def test_the_plan_of_a_dynamic_model_shows_its_memory(inspect):
    graph = Graph()
    x = graph.input((1, -1, 8), "f32")
    weights, zero = graph.constant(np.arange(64).reshape(1, 8, 8), "f32"), graph.constant([0], "f32")
    for _ in range(2):
        x = graph.op("tanh", [graph.op("matmul", [x, weights, zero, zero], x.type)], x.type)
    data = convert(graph.mlir(x))

    assert "give --shape" in inspect(data, "--plan")
    assert "no input 'x'" in inspect(data, "--plan", "--shape=x=1")
    assert "a shape such as" in inspect(data, "--plan", "--shape=input_0=big")
    plan = json.loads(inspect(data, "--plan", "--json", "--shape=input_0=1x16x8"))["plan"]
    assert plan["output_shapes"] == {"output_0": [1, 16, 8]}
    (block,) = plan["memory"]
    assert (block["bytes"], block["written_by"], block["last_used_by"]) == (16 * 8 * 4, 0, 1)
    assert [step["barrier"] for step in plan["steps"]] == [False, True]
