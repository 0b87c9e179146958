"""Running a workload on objects that the caller has bound."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import product

from vgfserve.gpu.api import Handle, handle
from vgfserve.gpu.commands import Recorder
from vgfserve.gpu.device import Scope
from vgfserve.gpu.images import Image
from vgfserve.gpu.memory import Span
from vgfserve.gpu.pipelines import Bindable
from vgfserve.gpu.tensors import Tensor, view_tensor
from vgfserve.runtime._build.choices import Tilings, tiling_of
from vgfserve.runtime._build.variants import Variant
from vgfserve.runtime._context.allocations import Allocation, borrow_place
from vgfserve.runtime._context.places import tensor_description
from vgfserve.runtime._errors import UsageError
from vgfserve.runtime._execute.bindings import (
    Bound,
    BufferBinding,
    ImageBinding,
    TensorBinding,
)
from vgfserve.runtime._execute.execution import Execution
from vgfserve.runtime._execute.wiring import Hook, Wiring
from vgfserve.runtime._workload.executables import Executable, ExecutableKind
from vgfserve.runtime._workload.resources import Resource, Shape, Tiling, buffer_size, image_size

RecordHook = Callable[[Handle, Executable], object]


class PreparedExecution(Execution):
    """A snapshot of a binding set, with its descriptors, intermediates and barriers."""

    def __init__(
        self,
        scope: Scope,
        variant: Variant,
        tilings: Tilings,
        objects: Mapping[Resource, Bound],
        push_constants: Mapping[int, bytes],
    ) -> None:
        """Use `Session.prepare`."""
        self._push_constants = push_constants
        storage_of = variant.method.storage_of
        places = {
            resource: _resolve(
                scope, resource, bound, variant.shapes[resource], tiling_of(storage_of[resource], tilings)
            )
            for resource, bound in objects.items()
        }
        _check_graphs_apart(variant, places)
        # By subresource, because one image may be bound to several resources.
        self._old_layouts = {
            (place.handle, place.mip_level, place.array_layer): (place, bound.layout)
            for resource, bound in objects.items()
            if isinstance(bound, ImageBinding) and isinstance(place := places[resource], Image)
            if bound.layout not in (None, resource.required_layout)
        }
        super().__init__(scope, Wiring(scope, variant, tilings, places))

    def submit(self) -> None:
        """Start a run on the context's queue, after the work already there. Commands are recorded once."""
        self._check_idle()
        first = bool(self._old_layouts)
        if not self._submitter.has(first):
            self._submitter.record(first, [(self._scope.device.queue, self._write)])
        self._submitter.submit(first)

    def run(self, timeout: float | None = None) -> None:
        """`submit`, then `wait`, then raise any of the `failures`."""
        self.submit()
        self.wait(timeout)
        self._raise_failure()

    def record(
        self,
        command_buffer: Handle | int,
        *,
        before: RecordHook | None = None,
        after: RecordHook | None = None,
    ) -> None:
        """Record into the caller's command buffer, which the caller begins, ends, submits and waits for.

        The hooks get that command buffer and an executable, just before and after its dispatches.
        Keep this execution open, and do not run it otherwise, until that work is done.
        """
        self._check_open()
        if not command_buffer:
            raise UsageError("the command buffer is null")
        self._write(
            Recorder(self._scope.device, handle("VkCommandBuffer", command_buffer)),
            before and (lambda executable: before(command_buffer, executable)),
            after and (lambda executable: after(command_buffer, executable)),
        )

    def _write(self, recorder: Recorder, before: Hook | None = None, after: Hook | None = None) -> None:
        recorder.finish_earlier(always=True)
        for image, layout in self._old_layouts.values():
            recorder.make_general(image, layout or 0)
        self._wiring.record(recorder, self._push_constants, before=before, after=after)
        recorder.finish_earlier()
        for source, destination in self._flag_copies:
            recorder.copy(source, destination)
        recorder.show_to_host()
        self._old_layouts = {}  # only now, since a hook that raises makes the caller discard the commands


def _check_graphs_apart(variant: Variant, places: Mapping[Resource, Bindable]) -> None:
    """A graph's kernels write while others still read, so working in place would give wrong answers."""
    for stage in variant.stages:
        if stage.executable.kind is ExecutableKind.GRAPH:
            for output, other in product(stage.writes, (*stage.reads, *stage.writes)):
                if output is not other and _overlap(places.get(output), places.get(other)):
                    raise UsageError(
                        f"{stage.executable} cannot write {output.name!r} over {other.name!r}; "
                        "bind them to separate memory"
                    )


def _overlap(first: Bindable | None, second: Bindable | None) -> bool:
    if isinstance(first, Span) and isinstance(second, Span):
        start, end = (
            max(first.offset, second.offset),
            min(each.offset + each.size for each in (first, second)),
        )
        return bool(first.buffer == second.buffer) and start < end
    return isinstance(first, Tensor) and isinstance(second, Tensor) and bool(first.handle == second.handle)


def _resolve(scope: Scope, resource: Resource, bound: Bound, shape: Shape, tiling: Tiling) -> Bindable:
    match bound:
        case Allocation():
            place = borrow_place(bound, resource, scope)
            if (bound.shape, bound.tiling) != (shape, tiling):
                raise UsageError(
                    f"{resource.name!r} needs the shape {list(shape)} and {tiling} tiling, "
                    "but its allocation "
                    f"has {list(bound.shape)} and {bound.tiling}; create it with the session's tiling"
                )
            return place
        case BufferBinding():
            size, alignment = buffer_size(resource, shape), scope.device.target.binding_alignment
            if bound.offset < 0 or bound.offset % alignment:
                raise UsageError(f"the offset of {resource.name!r} must be a multiple of {alignment}")
            if bound.size is not None and bound.size < size:
                raise UsageError(f"{resource.name!r} needs {size} bytes, but its binding has {bound.size}")
            return Span(handle("VkBuffer", bound.buffer), bound.offset, size)
        case TensorBinding():
            return view_tensor(
                scope, handle("VkTensorARM", bound.tensor), tensor_description(resource, shape, tiling)
            )
        case ImageBinding():
            image = Image(
                handle("VkImage", bound.image), handle("VkImageView", bound.view), *image_size(shape)
            )
            sampler = handle("VkSampler", bound.sampler) if bound.sampler else None
            return replace(image, sampler=sampler, mip_level=bound.mip_level, array_layer=bound.array_layer)
