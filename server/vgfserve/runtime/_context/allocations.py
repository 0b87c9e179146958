"""Tensors, buffers and images that the runtime allocates for the caller."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vgfserve.gpu.api import Handle, vk
from vgfserve.gpu.device import Device, Scope, temporary
from vgfserve.gpu.images import Image
from vgfserve.gpu.memory import Memory, Need, Span, allocate_spans
from vgfserve.gpu.pipelines import Bindable
from vgfserve.gpu.submission import run_once
from vgfserve.gpu.tensors import Tensor
from vgfserve.runtime._context.closable import Closable, check_open, keep_alive
from vgfserve.runtime._context.places import (
    Mirror,
    create_place,
    lay_over,
    linear_tensor,
    mirror_of,
    row_texels,
)
from vgfserve.runtime._errors import InvalidInputError, UsageError, integers
from vgfserve.runtime._workload.resources import (
    Resource,
    ResourceKind,
    Shape,
    Tiling,
    as_array,
    buffer_size,
    overlaps_itself,
)
from vgfserve.signatures import describe, fits


class Allocation(Closable):
    """A Vulkan object and its device memory. Executions that it is bound to keep it alive.

    `handle` is a VkBuffer, VkImage or VkTensorARM, `view` is the view of an image or tensor, and `memory`
    is the VkDeviceMemory.
    """

    def __init__(
        self, scope: Scope, resource: Resource, shape: Shape, tiling: Tiling, place: Bindable, memory: Memory
    ) -> None:
        """Use the `create_` methods of `Context`."""
        super().__init__(scope)
        self.resource = resource
        self.shape = shape
        self.tiling = tiling
        self.handle: Handle = place.buffer if isinstance(place, Span) else place.handle
        self.view: Handle | None = None if isinstance(place, Span) else place.view
        self.memory: Handle = memory.handle
        self._place = place

    def write(self, values: ArrayLike) -> None:
        """Replace the contents, after any work already submitted to the context's queue."""
        array = np.asarray(values)
        if (array.dtype.newbyteorder("="), array.shape) != (self.resource.dtype, self.shape):
            raise InvalidInputError(
                f"{self.resource.name!r} holds {describe(self.resource.dtype, self.shape)}, "
                f"not {describe(array.dtype, array.shape)}"
            )
        with self._staging() as (staged, mirror):
            staged[0] = array
            run_once(self._scope.device, mirror.load)

    def read(self) -> NDArray[Any]:
        """A copy of the contents, after any work already submitted to the context's queue."""
        with self._staging() as (staged, mirror):
            run_once(self._scope.device, mirror.store)
            return staged[0, ...].copy()

    @contextmanager
    def _staging(self) -> Iterator[tuple[NDArray[Any], Mirror]]:
        self._check_open()
        with temporary(self._scope.device) as scope:
            need = Need(buffer_size(self.resource, self.shape))
            tensor = (
                linear_tensor(scope, self.resource, self.shape) if isinstance(self._place, Tensor) else None
            )
            [span] = allocate_spans(scope, [need | tensor.need if tensor else need], host=True)
            span.mapped[:] = 0
            mirror = mirror_of(
                self._place, span, lay_over(tensor, span) if tensor else None, row_texels(self.resource)
            )
            yield as_array(span.mapped, self.resource, self.shape, 1), mirror


def allocate(
    scope: Scope, resource: Resource, tiling: Tiling, shape: Shape | None, *, native_tensors: bool
) -> Allocation:
    shape = resource.shape if shape is None else integers(shape, "the shape")
    if -1 in shape or not fits(shape, resource.shape) or overlaps_itself(resource, shape):
        raise UsageError(
            f"{resource.name!r} is {list(resource.shape)}; pass a shape that fits it, with no -1"
        )
    if resource.kind is ResourceKind.TENSOR and resource.strides and tiling is Tiling.OPTIMAL:
        raise UsageError(f"{resource.name!r} has explicit strides, so its tiling must be linear")
    place, memory = create_place(scope, resource, shape, tiling, native_tensors=native_tensors)
    if isinstance(place, Image):
        run_once(scope.device, lambda recorder: recorder.make_general(place, vk.VK_IMAGE_LAYOUT_UNDEFINED))
    allocation = Allocation(scope, resource, shape, tiling, place, memory)
    allocation.write(np.zeros(shape, resource.dtype))
    return allocation


def check_bindable(allocation: Allocation, resource: Resource, device: Device) -> None:
    check_open(allocation)
    if allocation._scope.device is not device:
        raise UsageError(f"the allocation for {resource.name!r} was made by another context")
    made_for, tiling = allocation.resource, allocation.tiling
    has, needs = ((each.kind, each.format, each.strides) for each in (made_for, resource))
    if has != needs or resource.usage(tiling) & ~made_for.usage(tiling):
        raise UsageError(
            f"an allocation made for {made_for.name!r} does not suit {resource.name!r}: "
            "kind, format, strides and usage must agree"
        )


def borrow_place(allocation: Allocation, resource: Resource, holder: Scope) -> Bindable:
    """The Vulkan object that `resource` is bound to, which now lives at least as long as `holder`."""
    if not keep_alive(allocation, holder):
        raise UsageError(f"the allocation bound to {resource.name!r} is closed")
    return allocation._place
