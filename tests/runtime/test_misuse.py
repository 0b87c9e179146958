"""Easy mistakes get a UsageError that says what to give, before Vulkan sees anything."""

from pathlib import Path

import numpy as np
import pytest

from tests.support.workloads import bind_all, doubler, reverser, reversing_code
from vgfserve.runtime import (
    Access,
    BufferBinding,
    CompiledExecution,
    Context,
    GraphConstant,
    ModuleImplementation,
    Requirements,
    ResourceDescription,
    Session,
    UsageError,
    Workload,
)
from vgfserve.vgf import Language

FOUR = Requirements.buffer(np.int32, [4])


def wrap(session, **changes):
    return Context.wrap(**(vars(session.context.handles) | changes))


MISTAKES = {
    "a Workload or a CompiledExecution, not a str": lambda s: Session(s.context, "model.vgf"),
    "a Workload, not a str": lambda s: CompiledExecution(s.context, "model.vgf"),
    "max_shapes must be at least 1": lambda s: CompiledExecution(s.context, s.workload, max_shapes=0),
    "a dict of arrays by name, not a ndarray": lambda s: s.run(np.zeros(4, "i4")),
    "one of `workload.resources`, not a str": lambda s: s.context.create_buffer("x"),
    "None is not one of this workload's": lambda s: s.workload.resource(None),
    "a ModuleImplementation, not a bytes": lambda s: Session(
        s.context, reverser(placeholder=True)
    ).bind_module(0, reversing_code(4)),
    "a ModuleImplementation, not a str": lambda _: Workload.from_compute_shader(
        "#version 450", [], (1, 1, 1)
    ),
    "Language, not a str": lambda _: ModuleImplementation("glsl", "#version 450"),
    "an Access, not a str": lambda _: ResourceDescription("x", 0, 0, "Read", FOUR),
    "a NumPy array, not a list": lambda _: GraphConstant(0, [1, 2]),
    "the buffer in the binding of 'x' is null": lambda s: s.create_binding_set().bind_buffer(
        0, BufferBinding(0)
    ),
    "the command buffer is null": lambda s: s.prepare(bind_all(s)[0]).record(None),
    "must not be null": lambda s: wrap(s, device=0),
    "a list of names": lambda s: wrap(s, features="shaderInt8"),
    "a Context, not a NoneType": lambda s: Session(None, s.workload),
    "as Limits, not a dict": lambda s: CompiledExecution(s.context, s.workload, limits={"max_operators": 1}),
    "as SessionOptions, not a str": lambda s: Session(s.context, s.workload, "robust"),
    "`create_binding_set`, not a dict": lambda s: s.prepare({}),
    "a dict of bytes by executable": lambda s: s.run({"x": np.zeros(4, "i4")}, b"1234"),
    "the batch size in whole numbers": lambda s: s.stage(1.5),
    "the shape in whole numbers, not as 4": lambda _: Requirements.buffer(np.int32, 4),
    "the dispatch in whole numbers": lambda _: Workload.from_compute_shader(None, [], (256 / 64, 1, 1)),
    "PushConstantRange, not a tuple": lambda _: Workload.from_compute_shader(
        None, [], (1, 1, 1), push_constant_ranges=[(0, 4)]
    ),
    "with Requirements, not a type": lambda _: ResourceDescription("x", 0, 0, Access.READ, np.int32),
    "from_file": lambda _: ModuleImplementation(Language.GLSL, Path("add.comp")),
}


@pytest.mark.parametrize("words", MISTAKES)
def test_a_mistake_is_named(context, words):
    with Session(context, reverser()) as session, pytest.raises(UsageError, match=words):
        MISTAKES[words](session)


def test_numpy_integers_are_no_mistake(context):
    with Session(context, doubler()) as session:
        execution = session.stage(np.int64(2), {"x": np.array([3])})
        execution.inputs["x"][:] = [[1, 2, 3], [4, 5, 6]]
        execution.run()
        assert execution.outputs["y"].tolist() == [[2, 4, 6], [8, 10, 12]]


def test_nor_is_a_back_ends_letter_case():
    with Context.create(backend="Compute") as context:
        assert context.backend == "compute"
