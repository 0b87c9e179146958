"""The runtime's own description of a model, as each importer builds it."""

from dataclasses import replace

import numpy as np
import pytest

from tests.support.workloads import TENSOR, adder_builder, graph_code, load, sandwich, spirv
from vgfserve.runtime import (
    Access,
    GraphConstant,
    InvalidWorkloadError,
    Requirements,
    ResourceDescription,
    Session,
    Workload,
)
from vgfserve.runtime._workload.workload import model_of
from vgfserve.runtime.hosting import is_batchable
from vgfserve.vgf import PushConstantRange, SamplerConfig, VgfBuilder, write_vgf

ADDEND = np.int32([10, 20, 30, 40])
FOUR = Requirements.tensor(np.int32, [4])


def outline(workload):
    model = model_of(workload)
    [(name, method)] = model.interface.methods.items()
    return {
        "method": (name, [each.name for each in method.arguments], [each.name for each in method.results]),
        "steps": [(str(step), [each.resource.name for each in step.bindings]) for step in method.steps],
        "constants": [(each.format.dtype, each.shape, bytes(each.data)) for each in model.constants],
        "bound": [
            {key: model.constants.index(constant) for key, constant in constants.items()}
            for constants in method.graph_constants.values()
        ],
        "storages": [([each.name for each in group.members], group.in_graph) for group in method.storages],
        "state": model.interface.state,
    }


def test_a_vgf_and_a_standalone_graph_import_to_the_same_model():
    resources = [
        ResourceDescription("x", 0, 0, Access.READ, FOUR),
        ResourceDescription("y", 0, 1, Access.WRITE, FOUR),
    ]
    standalone = Workload.from_data_graph(
        spirv(graph_code([4])), resources, [GraphConstant(0, ADDEND)], name="add"
    )
    expected = {
        "method": ("forward", ["x"], ["y"]),
        "steps": [("graph 'add'", ["x", "y"])],
        "constants": [(np.int32, (4,), ADDEND.tobytes())],
        "bound": [{0: 0}],
        "storages": [(["x"], True), (["y"], True)],
        "state": (),
    }
    assert outline(load(adder_builder())) == outline(standalone) == expected


def test_aliases_share_a_storage_across_steps():
    found = outline(sandwich())
    assert [name for name, _ in found["steps"]] == ["graph 'first'", "shader 'reverse'", "graph 'last'"]
    assert found["storages"][2:] == [
        (["resource 2", "resource 4"], True),
        (["resource 5", "resource 3"], True),
    ]
    assert found["bound"] == [{0: 0}, {0: 1}]


def test_a_second_name_for_a_result_is_no_alias(context):
    builder = VgfBuilder()
    x, y = builder.input("x", np.int32, [-1], **TENSOR), builder.output("y", np.int32, [-1], **TENSOR)
    builder.graph("double", graph_code([-1]), inputs=[x], outputs=[y])
    file = builder.build()
    names = (*file.outputs, replace(file.outputs[0], name="again"))
    workload = Workload.from_vgf(write_vgf(replace(file, outputs=names)))

    assert model_of(workload).default.synonyms == {workload.resource("again"): workload.resource("y")}
    assert is_batchable(workload, "compute")
    with Session(context, workload) as session:
        outputs = session.run({"x": np.int32([[1, 2, 3], [4, 5, 6]])})
    assert outputs["again"].tolist() == outputs["y"].tolist() == [[2, 4, 6], [8, 10, 12]]


@pytest.mark.parametrize(
    ("requirements", "words"),
    [
        (Requirements.buffer(np.int32, [-2]), "negative dimension"),
        (Requirements.buffer(np.int32, [1] * 33), "33 dimensions"),
        (Requirements.tensor(np.int32, [2, 2], [4]), "1 strides for 2 dimensions"),
        (Requirements.tensor(np.int32, [2], [-4]), "negative stride"),
        (Requirements.image("R8_UNORM", 2, 2, sampled=SamplerConfig(min_filter=9)), "unknown filter"),
    ],
)
def test_a_described_resource_follows_the_rules_of_a_file(requirements, words):
    with pytest.raises(InvalidWorkloadError, match=f"resource 'x' has.* {words}"):
        Workload.from_compute_shader(
            None, [ResourceDescription("x", 0, 0, Access.READ, requirements)], [1] * 3
        )


@pytest.mark.parametrize(
    ("constants", "words"),
    [
        ([GraphConstant(3, ADDEND)] * 2, "constant id 3 appears 2 times"),
        ([GraphConstant(0, ADDEND, sparsity_dimension=1)], "sparsity dimension 1 is out of range"),
        ([GraphConstant(0, np.zeros(2, np.complex64))], "no Vulkan format"),
    ],
)
def test_described_constants_are_checked(constants, words):
    with pytest.raises(InvalidWorkloadError, match=words):
        Workload.from_data_graph(None, [], constants)


def test_described_push_constants_are_whole_words():
    with pytest.raises(InvalidWorkloadError, match="multiples of 4"):
        Workload.from_compute_shader(None, [], [1, 1, 1], push_constant_ranges=[PushConstantRange(2, 4)])
