"""Selecting tilings, sharing them, and what they mean for resources that alias each other."""

import numpy as np
import pytest

from tests.support.workloads import TENSOR, add_graph, add_reversal, adder, bind_all, load, run_bound
from vgfserve.runtime import (
    Access,
    CompiledExecution,
    InvalidWorkloadError,
    Requirements,
    ResourceDescription,
    Session,
    Tiling,
    UsageError,
    Workload,
)
from vgfserve.vgf import VgfBuilder

LINEAR, OPTIMAL = Tiling.LINEAR, Tiling.OPTIMAL
IMAGE_ALIASING = 0x10  # VK_TENSOR_USAGE_IMAGE_ALIASING_BIT_ARM
X = np.int32([1, 2, 3, 4])
SHAPE = (1, 2, 2, 4)
PEERS = {
    "tensor": Requirements.tensor(np.int32, SHAPE),
    "strided": Requirements.tensor(np.int32, SHAPE, (128, 64, 16, 4)),
    "aliasing": Requirements.tensor(np.int32, SHAPE, image_aliasing=True),
    "wide": Requirements.tensor(np.int32, (1, 2, 8)),
    "buffer": Requirements.buffer(np.int32, [16]),
    "image": Requirements.image("R32G32B32A32_SINT", 2, 2),
}


def group(names):
    """A workload whose resources all alias each other."""
    resources = [
        ResourceDescription(name, 0, at, Access.READ_WRITE, PEERS[name], alias_group=0)
        for at, name in enumerate(names.split())
    ]
    return Workload.from_compute_shader(None, resources, (1, 1, 1))


def graph_then_shader():
    """y = (x + 10 X)[::-1]. "sum" and "peer" alias each other, and only the shader touches "y"."""
    builder = VgfBuilder()
    x, y = builder.input("x", np.int32, [4], **TENSOR), builder.output("y", np.int32, [4], **TENSOR)
    total, peer = (builder.output(name, np.int32, [4], alias_group=0, **TENSOR) for name in ("sum", "peer"))
    add_graph(builder, "add", x, total, 10 * X)
    add_reversal(builder, peer, y, 4)
    return load(builder)


@pytest.mark.parametrize(
    ("names", "default"),
    [
        ("tensor", LINEAR),
        ("image", OPTIMAL),
        ("aliasing", OPTIMAL),
        ("tensor aliasing", OPTIMAL),
        ("tensor image", OPTIMAL),
        ("tensor image buffer", LINEAR),
        ("strided image", LINEAR),
    ],
)
def test_an_alias_group_has_one_default(context, names, default):
    with Session(context, group(names)) as session:
        for name in set(names.split()) - {"buffer"}:
            assert (session.image_tiling if name == "image" else session.tensor_tiling)(name) is default


def test_selecting_for_one_peer_selects_for_the_group_in_that_session_alone(context):
    workload = group("tensor image")
    with Session(context, workload) as session, Session(context, workload) as other:
        session.set_image_tiling("image", LINEAR)
        assert (session.tensor_tiling("tensor"), other.tensor_tiling("tensor")) == (LINEAR, OPTIMAL)
        with pytest.raises(UsageError, match="so it has no image tiling"):
            session.set_image_tiling("tensor", LINEAR)


@pytest.mark.parametrize(
    ("names", "tiling", "words"),
    [
        ("strided", OPTIMAL, "explicit strides"),
        ("tensor buffer", OPTIMAL, "storage buffer alias"),
        ("aliasing", LINEAR, "image aliasing"),
    ],
)
def test_a_tiling_that_a_peer_rules_out_is_refused(context, names, tiling, words):
    with Session(context, group(names)) as session:
        with pytest.raises(UsageError, match=words):
            session.set_tensor_tiling(0, tiling)
        assert session.tensor_tiling(0) is not tiling


@pytest.mark.parametrize(
    ("names", "words"),
    [
        ("wide image", "innermost dimension must be at most 4, not 8"),
        ("wide image buffer", "innermost dimension"),
        ("aliasing buffer", "needs optimal tiling to alias an image, but linear"),
        ("aliasing strided", "needs optimal tiling to alias an image, but linear"),
    ],
)
def test_impossible_groups_are_refused_at_load(names, words):
    with pytest.raises(InvalidWorkloadError, match=words):
        group(names)


def test_only_an_optimal_alias_of_an_image_needs_the_aliasing_usage():
    alias, alone = group("tensor image").resource(0), group("tensor").resource(0)
    assert alias.usage(OPTIMAL) == alias.usage(LINEAR) + IMAGE_ALIASING
    assert not (alone.usage(OPTIMAL) | alias.usage()) & IMAGE_ALIASING


def test_strides_need_a_linear_allocation(context):
    with pytest.raises(UsageError, match="must be linear"):
        context.create_tensor(group("strided").resource(0), OPTIMAL)


def test_optimal_tensors_give_the_same_answer(any_context):
    with Session(any_context, adder()) as session:
        session.set_tensor_tiling("x", OPTIMAL)
        session.set_tensor_tiling("y", OPTIMAL)
        for run in (run_bound, Session.run):
            assert run(session, {"x": X})["y"].tolist() == [11, 22, 33, 44]
        with pytest.raises(UsageError, match="already configured"):
            session.set_tensor_tiling("x", LINEAR)


def test_an_allocation_must_have_the_sessions_tiling(context):
    with Session(context, adder()) as session:
        bindings, _ = bind_all(session)
        session.set_tensor_tiling("x", OPTIMAL)
        with pytest.raises(UsageError, match="create it with the session's tiling"):
            session.prepare(bindings)


def test_shared_pipelines_fix_the_tiling_of_graph_tensors_and_their_peers(context):
    with CompiledExecution(context, graph_then_shader()) as compiled:
        earlier, first = Session(context, compiled), Session(context, compiled)
        first.set_tensor_tiling("sum", OPTIMAL)
        first.set_tensor_tiling("y", OPTIMAL)
        first.configure()
        later = Session(context, compiled)
    with earlier, first, later:
        assert [later.tensor_tiling(name) for name in ("sum", "peer", "y")] == [OPTIMAL, OPTIMAL, LINEAR]
        with pytest.raises(UsageError, match="built with optimal tiling for 'sum'"):
            later.set_tensor_tiling("peer", LINEAR)
        with pytest.raises(UsageError, match="select that tiling before configuring"):
            earlier.configure()
        earlier.set_tensor_tiling("peer", OPTIMAL)
        for session in (earlier, first, later):
            outputs = run_bound(session, {"x": X})
            assert outputs["y"][::-1].tolist() == outputs["peer"].tolist() == [11, 22, 33, 44]


def test_a_graph_may_write_over_its_own_input(any_context, run):
    assert run(any_context, adder(x={"alias_group": 0}, y={"alias_group": 0}), x=X).tolist() == [
        11,
        22,
        33,
        44,
    ]
