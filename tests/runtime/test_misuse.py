"""Easy mistakes get a UsageError that says what to give, before Vulkan sees anything."""

import numpy as np
import pytest

from tests.support.workloads import bind_all, reverser, reversing_code
from vgfserve.runtime import (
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
}


@pytest.mark.parametrize("words", MISTAKES)
def test_a_mistake_is_named(context, words):
    with Session(context, reverser()) as session, pytest.raises(UsageError, match=words):
        MISTAKES[words](session)
