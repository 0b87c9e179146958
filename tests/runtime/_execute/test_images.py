"""Storage images, samplers, and images that alias tensors."""

import numpy as np
import pytest

from tests.support.images import (
    BORDER,
    EDGE,
    LINEAR,
    MIRROR,
    MIRRORING,
    NEAREST,
    PICTURE,
    REPEAT,
    RGBA,
    SHAPE,
    STORED,
    TEXELS,
    WHITE,
    mirror,
    sampler,
)
from tests.support.workloads import TENSOR, add_graph, load, run_bound
from vgfserve.runtime import ImageBinding, InvalidWorkloadError, Session, Tiling, UnsupportedError, UsageError
from vgfserve.vgf import SamplerConfig, VgfBuilder

pytestmark = pytest.mark.usefixtures("glslang")


def test_storage_images(any_context, run):
    assert np.array_equal(run(any_context, mirror(), x=PICTURE), PICTURE[:, :, ::-1])


def test_images_are_optimal_unless_linear_is_selected(context):
    workload = mirror()
    with Session(context, workload) as session, context.create_image(workload.resource("x")) as image:
        assert image.tiling is session.image_tiling("x") is Tiling.OPTIMAL
        session.set_image_tiling("x", Tiling.LINEAR)
        try:
            y = run_bound(session, {"x": PICTURE})["y"]
        except UnsupportedError as error:  # Vulkan promises nothing of linear images
            pytest.skip(str(error))
        assert np.array_equal(y, PICTURE[:, :, ::-1])


@pytest.mark.parametrize(
    ("filter", "address", "expected"),
    [
        (NEAREST, REPEAT, [8, 8, 16]),
        (NEAREST, MIRROR, [8, 16, 8]),
        (NEAREST, BORDER, [8, 1, 1]),
        (LINEAR, EDGE, [10, 16, 16]),
    ],
)
def test_the_workloads_sampler(context, run, filter, address, expected):
    config = SamplerConfig(filter, filter, address, EDGE, WHITE)
    assert run(context, sampler(config), x=TEXELS).tolist() == expected


def test_a_run_on_arrays_samples_nearest_and_repeating_where_nothing_else_is_said(context):
    with Session(context, sampler(None)) as session:
        assert session.run({"x": TEXELS})["y"].tolist() == [8, 8, 16]


def test_a_sampler_is_bound_exactly_where_the_workload_describes_none(context):
    for config, given, words in ((None, None, "describes no sampler"), (SamplerConfig(), 1, "leave it out")):
        workload = sampler(config)
        with Session(context, workload) as session, context.create_image(workload.resource("x")) as image:
            bindings = session.create_binding_set()
            with pytest.raises(UsageError, match=words):
                bindings.bind_image("x", ImageBinding(image.handle, image.view, sampler=given))
            with pytest.raises(UsageError, match="the view in the binding of 'x' is null"):
                bindings.bind_image("x", ImageBinding(image.handle, None))


@pytest.mark.parametrize("strides", [(), (128, 64, 16, 4)], ids=["dense", "padded rows"])
def test_graphs_and_a_shader_meet_through_images_that_alias_tensors(any_context, run, strides):
    builder = VgfBuilder()
    x = builder.input("x", np.int32, SHAPE, **TENSOR)
    builder.output("y", np.int32, SHAPE, alias_group=1, strides=strides, **TENSOR)
    total = builder.intermediate(np.int32, SHAPE, alias_group=0, strides=strides, **TENSOR)
    source, target = (builder.intermediate(RGBA, SHAPE, alias_group=at, **STORED) for at in range(2))
    add_graph(builder, "add", x, total, 100 * PICTURE)
    builder.shader("mirror", MIRRORING, inputs=[source], outputs=[target], dispatch=[1])
    assert np.array_equal(run(any_context, load(builder), x=PICTURE), 101 * PICTURE[:, :, ::-1])


def test_an_image_over_the_devices_limit_is_refused(context):
    with pytest.raises(UnsupportedError, match="limit on width and height"):
        context.create_image(mirror((1, 1, 1 << 17, 4)).resource("x"))


@pytest.mark.parametrize(
    ("declaration", "place", "seen"),
    [
        ("rgba32f) uniform image2D", "ivec2(0)", "2D float"),
        ("rgba32i) uniform iimage3D", "ivec3(0)", "3D integer"),
        ("rgba32i) uniform iimage2DArray", "ivec3(0)", "2D array integer"),
    ],
)
def test_a_shader_that_expects_another_kind_of_image_is_refused(cpu_context, declaration, place, seen):
    code = f"""#version 450
        layout(binding = 0, {declaration} x;
        layout(binding = 1) buffer Y {{ vec4 y; }};
        void main() {{ y = vec4(imageLoad(x, {place})); }}"""
    builder = VgfBuilder()
    x, y = builder.input("x", RGBA, SHAPE, **STORED), builder.output("y", np.float32, [4])
    builder.shader("load", code, inputs=[x], outputs=[y], dispatch=[1])
    with pytest.raises(InvalidWorkloadError, match=f"as a {seen} image, but x is a 2D integer one"):
        Session(cpu_context, load(builder)).configure()


def adding_in_place(image, buffer):
    """An image and a buffer that alias each other, in a shader that marks neither of them `readonly`."""
    return f"""#version 450
        layout(local_size_x = 3, local_size_y = 2) in;
        layout(binding = {image}, rgba32i) uniform iimage2D x;
        layout(binding = {buffer}) buffer Y {{ ivec4 y[]; }};
        void main() {{ y[gl_LocalInvocationIndex] = imageLoad(x, ivec2(gl_LocalInvocationID)) + 5; }}"""


@pytest.mark.parametrize(("image", "buffer"), [(0, 1), (1, 0)])
def test_the_workload_says_which_alias_a_shader_writes(context, run, image, buffer):
    builder = VgfBuilder()
    builder.input("x", np.int32, SHAPE, alias_group=0)
    x = builder.intermediate(RGBA, SHAPE, alias_group=0, **STORED)
    y = builder.output("y", np.int32, SHAPE, alias_group=0)
    code = adding_in_place(image, buffer)
    builder.shader("add", code, inputs={(0, image): x}, outputs={(0, buffer): y}, dispatch=[1])
    assert np.array_equal(run(context, load(builder), x=PICTURE), PICTURE + 5)


def test_writing_through_two_aliases_at_once_is_refused(context):
    builder = VgfBuilder()
    x = builder.intermediate(RGBA, SHAPE, alias_group=0, **STORED)
    y = builder.output("y", np.int32, SHAPE, alias_group=0)
    builder.shader("add", adding_in_place(0, 1), inputs=[], outputs=[x, y], dispatch=[1])
    with (
        Session(context, load(builder)) as session,
        pytest.raises(UnsupportedError, match="only one of them"),
    ):
        session.run({})
