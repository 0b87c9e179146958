"""A context around the application's device, with its buffers, images and command buffers."""

import numpy as np
import pytest

from tests.support.application import application, handles_of, wrap
from tests.support.images import EDGE, LINEAR, PICTURE, TEXELS, mirror, sampler
from tests.support.workloads import adder, bind_all, reverser, sandwich, sandwich_answer
from vgfserve.gpu.api import query, struct, vk
from vgfserve.gpu.images import Image, create_sampler
from vgfserve.gpu.memory import Memory, Need, allocate_spans
from vgfserve.gpu.submission import run_once
from vgfserve.runtime import (
    BufferBinding,
    Context,
    ExecutableKind,
    ImageBinding,
    Robustness,
    Session,
    SessionOptions,
    UnsupportedError,
    UsageError,
)

X = np.int32([1, 2, 3, 4])


@pytest.fixture(scope="module")
def app():
    with application() as scope:
        yield scope


@pytest.fixture
def wrapped(app):
    with wrap(app) as context:
        yield context


def test_the_applications_objects_outlive_each_context(app):
    for _ in range(2):
        with wrap(app) as context:
            assert list(vars(context.handles).values()) == handles_of(app)
            assert np.array_equal(Session(context, sandwich()).run({"x": X})["y"], sandwich_answer(X))
        assert (context.object_count, context.memory_used) == (0, 0)


def test_handles_may_be_addresses(app):
    with Context.wrap(*(int(vk.ffi.cast("uintptr_t", each)) for each in handles_of(app))) as context:
        assert Session(context, adder()).run({"x": X})["y"].tolist() == [11, 22, 33, 44]


def test_only_the_listed_features_are_used(app, wrapped):
    assert (wrapped.backend, wrapped.features, wrapped.info.cooperative_matrix) == ("compute", set(), False)
    with pytest.raises(UnsupportedError, match="pipelineRobustness, which is not enabled"):
        Session(wrapped, reverser(), SessionOptions(robustness=Robustness()))
    with pytest.raises(UsageError, match="enable and list them"):
        wrap(app, backend="data-graph")


def test_objects_that_do_not_belong_together_are_refused(app):
    instance, physical, device, family, queue = handles_of(app)
    with pytest.raises(UsageError, match="queue family 99 cannot run compute work"):
        Context.wrap(instance, physical, device, 99, queue)
    with pytest.raises(UsageError, match="does not belong to the instance"):
        Context.wrap(instance, device, physical, family, queue)


def test_the_applications_buffers_are_used_in_place(app, wrapped):
    x, y = allocate_spans(app, [Need(16), Need(32)], host=True)
    y.mapped[:] = 0xFF
    with Session(wrapped, sandwich()) as session:
        bindings = session.create_binding_set()
        bindings.bind_tensor("x", BufferBinding(x.buffer, x.offset))
        bindings.bind_tensor("y", BufferBinding(y.buffer, y.offset, y.size))
        execution = session.prepare(bindings)
        for values in (X, -X):
            x.mapped.view(np.int32)[:] = values
            execution.run()
            assert y.mapped.view(np.int32).tolist() == [*sandwich_answer(values), -1, -1, -1, -1]


def test_recording_submits_nothing_and_is_ordered_with_the_applications_commands(app, wrapped):
    host, x, y = allocate_spans(app, [Need(16)] * 3, host=True)
    host.mapped.view(np.int32)[:] = X
    y.mapped[:] = 0
    with Session(wrapped, sandwich()) as session:
        bindings = session.create_binding_set()
        bindings.bind_tensor("x", BufferBinding(x.buffer, x.offset))
        bindings.bind_tensor("y", BufferBinding(y.buffer, y.offset))
        execution = session.prepare(bindings)

        def write(recorder):
            recorder.copy(host, x)
            execution.record(recorder.handle)
            assert not y.mapped.any()
            recorder.copy(y, host)

        run_once(app.device, write)
    assert np.array_equal(host.mapped.view(np.int32), sandwich_answer(X))


def test_hooks_come_just_before_and_after_each_executable(app, wrapped, monkeypatch):
    events, dispatch = [], vk.vkCmdDispatch
    with Session(wrapped, sandwich()) as session:
        execution = session.prepare(bind_all(session)[0])

        def write(recorder):
            def hook(phase):
                return lambda commands, each: events.append(
                    (phase, commands is recorder.handle, each.index, each.name, each.kind)
                )

            execution.record(recorder.handle, before=hook("before"), after=hook("after"))

        monkeypatch.setattr(vk, "vkCmdDispatch", lambda *each: (events.append("dispatch"), dispatch(*each)))
        run_once(app.device, write)
    graph, compute = ExecutableKind.GRAPH, ExecutableKind.COMPUTE
    assert events == [
        event
        for each in ((0, "first", graph), (1, "reverse", compute), (2, "last", graph))
        for event in (("before", True, *each), "dispatch", ("after", True, *each))
    ]


def part_of_a_larger_image(app, resource):
    """Mip level 1 of array layer 2."""
    width, height, _ = resource.extent
    kind = {
        "format": resource.format,
        "usage": resource.usage(),
        "imageType": vk.VK_IMAGE_TYPE_2D,
        "samples": 1,
    }
    size = {"extent": (2 * width, 2 * height, 1), "mipLevels": 2, "arrayLayers": 3}
    handle = app.create("Image", struct("VkImageCreateInfo", **kind, **size))
    need = query(vk.vkGetImageMemoryRequirements, "VkMemoryRequirements", app.device.handle, handle)
    app.device.call("vkBindImageMemory", handle, Memory(app, Need.of(need)).handle, 0)
    part = {
        "viewType": vk.VK_IMAGE_VIEW_TYPE_2D,
        "subresourceRange": (vk.VK_IMAGE_ASPECT_COLOR_BIT, 1, 1, 2, 1),
    }
    view = app.create(
        "ImageView", struct("VkImageViewCreateInfo", image=handle, format=resource.format, **part)
    )
    return Image(handle, view, width, height, mip_level=1, array_layer=2)


@pytest.mark.parametrize("managed", [False, True], ids=["layout given", "layout managed by the application"])
def test_the_applications_image(app, wrapped, glslang, monkeypatch, managed):
    workload = mirror()
    resource = workload.resource("y")
    image = part_of_a_larger_image(app, resource)
    [host] = allocate_spans(app, [Need(PICTURE.nbytes)], host=True)
    undefined = vk.VK_IMAGE_LAYOUT_UNDEFINED
    if managed:
        run_once(app.device, lambda recorder: recorder.make_general(image, undefined))
    with Session(wrapped, workload) as session:
        bindings, allocations = bind_all(session)
        layout = None if managed else undefined
        bindings.bind_image(
            "y", ImageBinding(image.handle, image.view, mip_level=1, array_layer=2, layout=layout)
        )
        execution = session.prepare(bindings)
        transitions, barrier = [], vk.vkCmdPipelineBarrier

        def watch(*arguments):
            if moved := arguments[-1]:
                transitions.append((moved.image, moved.oldLayout, moved.newLayout))
            barrier(*arguments)

        monkeypatch.setattr(vk, "vkCmdPipelineBarrier", watch)
        with pytest.raises(ZeroDivisionError):
            run_once(app.device, lambda into: execution.record(into.handle, before=lambda *_: 1 / 0))
        transitions.clear()  # those commands never ran
        for picture in (PICTURE, -PICTURE):
            allocations["x"].write(picture)
            execution.run()
            run_once(app.device, lambda into: execution.record(into.handle))
            run_once(app.device, lambda recorder: recorder.copy_from_image(image, host, 0))
            assert np.array_equal(host.mapped.view(np.int32), picture[:, :, ::-1].ravel())
    assert transitions == ([] if managed else [(image.handle, undefined, resource.required_layout)])


def test_the_applications_sampler(app, wrapped, glslang):
    workload = sampler(None)
    image, y = wrapped.create_image(workload.resource("x")), wrapped.create_buffer(workload.resource("y"))
    image.write(TEXELS)
    session = Session(wrapped, workload)
    bindings = session.create_binding_set()
    smooth = create_sampler(app, LINEAR, LINEAR, EDGE, EDGE, 0)
    bindings.bind_image("x", ImageBinding(image.handle, image.view, sampler=smooth))
    bindings.bind_buffer("y", y)
    session.prepare(bindings).run()
    assert y.read().tolist() == [10, 16, 16]
