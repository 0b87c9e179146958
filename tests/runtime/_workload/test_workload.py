"""Making and inspecting workloads, which needs no device."""

import os
import subprocess
import sys

import numpy as np
import pytest

from tests.support.models import every_feature
from tests.support.workloads import TENSOR, adder, graph_code, load, reverser, sandwich, spirv
from vgfserve.runtime import (
    Access,
    ExecutableKind,
    InvalidInputError,
    InvalidWorkloadError,
    ModuleImplementation,
    Requirements,
    ResourceDescription,
    ResourceKind,
    UnsupportedError,
    UsageError,
    Workload,
)
from vgfserve.vgf import DescriptorType, Format, Language, SamplerConfig, VgfBuilder

FOUR = Requirements.buffer(np.int32, [4])


def names(items):
    return [item.name for item in items]


def standalone(*resources, dispatch=(1, 1, 1)):
    return Workload.from_compute_shader(None, resources, dispatch)


@pytest.mark.parametrize("form", [lambda path: path, str, lambda path: memoryview(path.read_bytes())])
def test_a_vgf_loads_from_a_file_or_from_memory(tmp_path, form):
    path = tmp_path / "model.vgf"
    path.write_bytes(every_feature().to_bytes())
    assert names(Workload.from_vgf(form(path)).resources) == ["picture", "größe", "padded", "scalar"]


def test_a_bad_file_is_an_invalid_workload():
    with pytest.raises(InvalidWorkloadError, match="not a VGF"):
        Workload.from_vgf(bytes(200))


def test_inspection_does_not_load_vulkan(tmp_path):
    (tmp_path / "model.vgf").write_bytes(every_feature().to_bytes())
    script = (
        "import sys; from vgfserve.runtime import Workload; sys.modules['vulkan'] = None;"
        "print([each.usage() for each in Workload.from_vgf('model.vgf').resources])"
    )
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=environment)
    assert output == b"[7, 14, 46, 14]\n"


def test_resources_show_identity_access_and_requirements():
    workload = load(every_feature())
    picture, rows, padded, scalar = workload.resources
    assert [each.index for each in workload.resources] == [0, 1, 2, 3]
    assert (workload.inputs, workload.outputs) == ((picture, rows), (padded, scalar))
    assert (picture.kind, picture.access, picture.extent) == (ResourceKind.IMAGE, Access.READ, (2, 2, 1))
    assert (picture.format_name, picture.sampler.border_color) == ("VK_FORMAT_R32G32B32A32_SFLOAT", 4)
    assert (rows.kind, rows.shape, rows.byte_size, rows.extent) == (ResourceKind.TENSOR, (-1, 3), None, None)
    assert (padded.access, padded.dtype, padded.strides, padded.byte_size) == (Access.WRITE, "f2", (8, 2), 16)
    assert (scalar.shape, scalar.byte_size) == ((), 4)
    assert workload.dynamic
    assert not workload.graph_only


def test_executables_show_their_module_and_bindings():
    glsl, hlsl, later, graph = load(every_feature()).executables
    assert (graph.index, graph.name, graph.kind) == (3, "graph", ExecutableKind.GRAPH)
    assert (hlsl.module.entry_point, hlsl.module.implementation.language) == ("run", Language.HLSL)
    assert (glsl.dispatch, glsl.push_constant_size, later.push_constant_size) == ((2, 3, 1), 20, 8)
    found = [(each.set, each.binding, each.resource.index, each.access) for each in glsl.bindings]
    assert found == [(0, 1, None, Access.WRITE), (2, 5, 0, Access.READ)]
    assert {each.access for each in hlsl.bindings} == {Access.READ_WRITE}
    assert glsl.bindings[0].resource.alias_group == 0


def test_things_are_found_by_name_index_or_themselves():
    workload = load(every_feature())
    padded, later = workload.resources[2], workload.modules[2]
    assert {workload.resource(key) for key in ("padded", 2, np.int64(2), padded)} == {padded}
    assert workload.executable("hlsl") is workload.executable(1)
    assert workload.placeholder_modules == (later,)
    assert workload.placeholder_module(0) is workload.placeholder_module("later") is later


@pytest.mark.parametrize("key", ["z", 2, -1])
def test_an_unknown_key_lists_what_there_is(key):
    with pytest.raises(UsageError, match="the workload has 'x', 'y'"):
        adder().resource(key)


def test_a_view_of_another_workload_is_refused():
    with pytest.raises(UsageError, match="not one of this workload's"):
        adder().resource(adder().resource("x"))


def test_intermediates_are_not_public():
    assert names(sandwich().resources) == ["x", "y"]


def test_standalone_resources_keep_their_order_and_access():
    workload = standalone(
        ResourceDescription("out", 1, 0, Access.WRITE, FOUR),
        ResourceDescription("both", 0, 3, Access.READ_WRITE, FOUR),
        ResourceDescription("in", 0, 0, Access.READ, FOUR),
    )
    assert [(each.name, each.access) for each in workload.resources] == [
        ("out", Access.WRITE),
        ("both", Access.READ_WRITE),
        ("in", Access.READ),
    ]
    assert (names(workload.inputs), names(workload.outputs)) == (["both", "in"], ["out", "both"])
    assert workload.resource("in").byte_size == 16
    assert workload.modules[0].is_placeholder


@pytest.mark.parametrize(
    ("sampled", "required"), [(False, False), (True, True), (SamplerConfig(), False)], ids=str
)
def test_a_sampler_is_required_only_where_the_workload_describes_none(sampled, required):
    image = Requirements.image("R8G8B8A8_UNORM", 3, 2, sampled=sampled)
    resource = standalone(ResourceDescription("image", 0, 0, Access.READ, image)).resource(0)
    assert (resource.requires_sampler, resource.shape, resource.extent) == (required, (1, 2, 3, 4), (3, 2, 1))


def test_descriptions_that_contradict_themselves_are_refused():
    first = ResourceDescription("a", 0, 0, Access.READ, FOUR)
    with pytest.raises(InvalidWorkloadError, match="name of its own"):
        standalone(first, ResourceDescription("a", 0, 1, Access.WRITE, FOUR))
    with pytest.raises(InvalidWorkloadError, match="binding"):
        standalone(first, ResourceDescription("b", 0, 0, Access.WRITE, FOUR))
    with pytest.raises(InvalidWorkloadError, match="three numbers"):
        standalone(first, dispatch=[1])
    with pytest.raises(InvalidWorkloadError, match="no Vulkan format"):
        Requirements.buffer(np.complex64, [1])


@pytest.mark.parametrize(
    ("element", "shape", "options", "error", "words"),
    [
        (np.int32, [2, 2], {"strides": [4, 4]}, InvalidWorkloadError, "apart"),
        (np.int32, [2], {"strides": [6]}, InvalidWorkloadError, "whole elements"),
        (Format.of("R8G8_SINT"), [3, 2], TENSOR, InvalidWorkloadError, "tensor, which cannot be"),
        (
            np.int32,
            [4],
            {"descriptor_type": DescriptorType.UNIFORM_BUFFER},
            UnsupportedError,
            "UNIFORM_BUFFER",
        ),
        (
            np.int32,
            [2, 2, 2, 1],
            {"descriptor_type": DescriptorType.STORAGE_IMAGE},
            UnsupportedError,
            "height",
        ),
    ],
)
def test_impossible_resources_are_refused_at_load(element, shape, options, error, words):
    builder = VgfBuilder()
    y = builder.output("y", element, shape, **options)
    builder.shader("shader", None, inputs=[], outputs=[y], dispatch=[1])
    with pytest.raises(error, match=words):
        load(builder)


@pytest.mark.parametrize(
    ("code", "language"),
    [
        (graph_code([1]), Language.SPIRV),
        (b"\xef\xbb\xbf// a comment\r\n#version 450\r\n", Language.GLSL),
        (b"[numthreads(1, 1, 1)] void main() {}", Language.HLSL),
    ],
    ids=["SPIR-V", "GLSL", "HLSL"],
)
def test_a_module_file_is_known_by_its_content(tmp_path, code, language):
    (tmp_path / "module").write_bytes(code)
    assert ModuleImplementation.from_file(tmp_path / "module") == ModuleImplementation(language, code)


def test_a_standalone_graph_has_its_module():
    tensor = Requirements.tensor(np.int32, [4])
    resources = [ResourceDescription("y", 0, 1, Access.WRITE, tensor)]
    workload = Workload.from_data_graph(spirv(graph_code([4])), resources, name="add")
    assert (workload.executable(0).name, workload.graph_only, workload.placeholder_modules) == (
        "add",
        True,
        (),
    )


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ({}, r"input 'x' is missing; expected 'x' int32\[4\]"),
        ({"z": np.zeros(4, "i4")}, "there is no input 'z'"),
        ({"x": np.zeros(4, "i8")}, r"is int64\[4\]; expected int32\[4\]"),
        ({"x": np.zeros(5, "i4")}, r"is int32\[5\]"),
        ({"x": np.zeros((0, 4), "i4")}, r"is int32\[0, 4\]"),
        ({"x": np.zeros((1, 1, 4), "i4")}, r"is int32\[1, 1, 4\]"),
    ],
)
def test_wrong_inputs_are_told_what_was_expected(inputs, words):
    with pytest.raises(InvalidInputError, match=words):
        reverser().check_inputs(inputs)


def test_a_batch_has_one_length():
    workload = standalone(
        *(ResourceDescription(name, 0, at, Access.READ, FOUR) for at, name in enumerate("ab"))
    )
    three = np.zeros((3, 4), "i4")
    assert workload.check_inputs({"a": three, "b": three}) == (3, {"a": (4,), "b": (4,)})
    with pytest.raises(InvalidInputError, match="'a' has 3, 'b' has none"):
        workload.check_inputs({"a": three, "b": three[0]})
