"""When the choices of a compiled execution stop changing."""

import numpy as np
import pytest

from tests.support.workloads import SUB, TENSOR, adder, graph_code, load, reverser, reversing_code, spirv
from vgfserve.runtime import (
    CompiledExecution,
    InvalidWorkloadError,
    LimitExceededError,
    Limits,
    Session,
    Tiling,
    UsageError,
)
from vgfserve.runtime._build import code
from vgfserve.runtime._build.choices import Draft
from vgfserve.runtime._build.compiled import variants_of
from vgfserve.vgf import VgfBuilder

X = np.int32([1, 2, 3, 4])


def test_frozen_choices_are_a_copy_that_cannot_be_changed(context):
    workload, first, draft = reverser(placeholder=True), spirv(reversing_code(4)), Draft()
    [module] = workload.modules
    draft.bind_module(module, first)
    with CompiledExecution(context, workload) as compiled:
        choices = variants_of(compiled).choices(draft)
    draft.bind_module(module, spirv(reversing_code(4, 2)))
    assert choices.modules == {module: first}
    with pytest.raises(TypeError):
        choices.modules[module] = first


def test_a_failed_build_fixes_no_module_and_keeps_none_of_its_code(context):
    with (
        CompiledExecution(context, reverser(placeholder=True)) as compiled,
        Session(context, compiled) as session,
    ):
        session.bind_module(0, spirv(graph_code([4])))
        with pytest.raises(InvalidWorkloadError):
            session.configure()
        session.bind_module(0, spirv(reversing_code(4, 3)))
        assert session.run({"x": X})["y"].tolist() == [12, 9, 6, 3]


def test_a_failed_build_fixes_no_tiling(context):
    with CompiledExecution(context, adder(), limits=Limits(max_device_bytes=1000)) as compiled:
        with Session(context, compiled) as session, pytest.raises(LimitExceededError):
            session.set_tensor_tiling("x", Tiling.OPTIMAL)
            session.stage(batch=1000)
        with Session(context, compiled) as session:
            assert session.tensor_tiling("x") is Tiling.LINEAR
            session.configure()
        with Session(context, compiled) as session, pytest.raises(UsageError, match="built with linear"):
            session.set_tensor_tiling("x", Tiling.OPTIMAL)


def test_later_variants_are_built_from_the_fixed_choices(context):
    builder = VgfBuilder()
    x, y = builder.input("x", np.int32, [-1], **TENSOR), builder.output("y", np.int32, [-1], **TENSOR)
    builder.graph("double", None, inputs=[x], outputs=[y])
    with CompiledExecution(context, load(builder), max_shapes=1) as compiled:
        with Session(context, compiled) as session:
            session.bind_module(0, spirv(graph_code([-1])))
            session.run({"x": X})
        with Session(context, compiled) as session:
            assert session.run({"x": X[:2]})["y"].tolist() == [2, 4]
        with Session(context, compiled) as session, pytest.raises(UsageError, match="other modules"):
            session.bind_module(0, spirv(graph_code([-1], SUB)))
            session.run({"x": X[:3]})


def test_a_shader_is_compiled_once_for_all_shapes(context, monkeypatch):
    compiled_steps, spirv_of = [], code.spirv_of
    monkeypatch.setattr(
        code, "spirv_of", lambda step, source: (compiled_steps.append(step.name), spirv_of(step, source))[1]
    )
    builder = VgfBuilder()
    x, y = builder.input("x", np.int32, [-1]), builder.output("y", np.int32, [4])
    builder.shader("reverse", reversing_code(4), inputs=[x], outputs=[y], dispatch=[1])
    with Session(context, load(builder)) as session:
        for size in (4, 5, 6):
            assert session.run({"x": np.arange(size, dtype="i4")})["y"].tolist() == [3, 2, 1, 0]
    assert compiled_steps == ["reverse"]
