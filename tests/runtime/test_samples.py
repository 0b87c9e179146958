"""The samples in examples/library, and those in the manual, give the right answers."""

import re
import runpy
import sys
from pathlib import Path

import pytest

from tests.support.models import every_feature
from tests.support.programs import load_case
from tests.support.tosa import convert
from tests.support.workloads import adder_builder
from vgfserve.vgf import read_vgf

ROOT = Path(__file__).resolve().parents[2]
SAMPLES = ROOT / "examples/library"


@pytest.fixture
def sample(monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(str(SAMPLES / name), run_name="__main__")
        return capsys.readouterr().out.splitlines()

    return run


def test_inspect_vgf(sample, tmp_path):
    (tmp_path / "model.vgf").write_bytes(every_feature().to_bytes())
    assert {
        "image 0, picture: read, VK_FORMAT_R32G32B32A32_SFLOAT, extent (2, 2, 1)",
        "tensor 2, padded: write, float16[2, 3]",
        "shader 'later': module 'later' is a placeholder, and starts at main",
        "  set 2, binding 5: read picture",
    }.issubset(sample("inspect_vgf.py", str(tmp_path / "model.vgf")))


def test_run_shader(sample, glslang):
    assert sample("run_shader.py") == ["[100 101 102 103 104 105 106 107]"]


def test_bind_placeholder(sample, glslang):
    assert sample("bind_placeholder.py") == ["[102 203 305 407]"]


def test_record_commands(sample, glslang):
    answer, timing = sample("record_commands.py")
    assert answer == "[2 3 5 8]"
    assert float(timing.split()[-2]) > 0


def test_build_data_graph(sample, any_context):
    assert sample("build_data_graph.py", "--backend", any_context.backend) == ["[[ 5  7]", " [13 15]]"]


def test_the_samples_graph_is_what_its_source_converts_to():
    [module] = read_vgf(convert((SAMPLES / "max_pool.mlir").read_text())).modules
    assert bytes(module.code) == (SAMPLES / "max_pool.spv").read_bytes()


def test_the_manuals_code_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("model.vgf").write_bytes(adder_builder().to_bytes())
    Path("chat.pte").write_bytes(load_case("programs", "prefill_and_decode").program)
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/runtime.md").read_text(), re.DOTALL)
    assert blocks
    names = {}
    for block in blocks:
        exec(block, names)
        if "chat.pte" in block:
            assert names.pop("logits").shape == (1, 1, 10)
        else:
            assert names.pop("outputs")["y"].tolist() == [10, 20, 30, 40]
