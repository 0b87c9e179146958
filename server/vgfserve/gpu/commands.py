"""Recording commands."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from struct import pack

from vgfserve.gpu.api import Handle, Struct, struct, vk
from vgfserve.gpu.device import Device
from vgfserve.gpu.images import Image
from vgfserve.gpu.memory import Span
from vgfserve.gpu.pace import Grid
from vgfserve.gpu.pipelines import Pipeline
from vgfserve.gpu.tensors import Tensor

_WIDEST_ELEMENT_BYTES = 8


@dataclass(frozen=True)
class Launch:
    """One dispatch: of a compute pipeline over a grid, or of a data-graph pipeline in its session."""

    pipeline: Pipeline
    sets: tuple[Handle, ...]
    grid: Grid
    after_barrier: bool = False
    graph_session: Handle | None = None
    # Of one workgroup, if it is known. A kernel whose grid is cut gets each piece's start as push constants.
    work: int = 0


class Recorder:
    """Writes into a command buffer that is being recorded.

    When that holds as much as one submit may take, `turn_over` ends it and begins another. Barriers and
    queries follow a queue's order across submits, so nothing else changes at such a cut.
    """

    def __init__(
        self, device: Device, handle: Handle, turn_over: Callable[["Recorder"], Handle] | None = None
    ) -> None:
        self.device = device
        self.handle = handle
        self.seconds = 0.0  # the estimate for what is in this command buffer
        self._pace = device.pace
        self._turn_over = turn_over
        self._unfinished = False

    def launch(self, launch: Launch, push_constants: bytes = b"") -> None:
        for first, size in self._pace.cut_grid(launch.grid, launch.work):
            self._make_room(self._pace.dispatch_seconds(size, launch.work))
            # Pieces write different elements, but the validation layer sees only that they share a buffer.
            if launch.after_barrier or any(first):
                self._finish_kernels()
            self._bind(launch, pack("<3I", *first) if launch.work else push_constants)
            if launch.graph_session is not None:
                self.device.function("vkCmdDispatchDataGraphARM")(self.handle, launch.graph_session, vk.NULL)
            else:
                vk.vkCmdDispatch(self.handle, *size)

    def _finish_kernels(self) -> None:
        """Narrow, because a full barrier would also flush caches that kernels never touch."""
        compute = vk.VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT
        access = vk.VK_ACCESS_SHADER_READ_BIT | vk.VK_ACCESS_SHADER_WRITE_BIT
        self._barrier(compute, vk.VK_ACCESS_SHADER_WRITE_BIT, compute, access)

    def _bind(self, launch: Launch, push_constants: bytes) -> None:
        pipeline, layout = launch.pipeline, launch.pipeline.layout
        vk.vkCmdBindPipeline(self.handle, pipeline.bind_point, pipeline.handle)
        if launch.sets:
            vk.vkCmdBindDescriptorSets(
                self.handle, pipeline.bind_point, layout.handle, 0, len(launch.sets), launch.sets, 0, vk.NULL
            )
        if pushed := layout.push_range:
            data = vk.ffi.from_buffer(push_constants[pushed.start :])
            stage = vk.VK_SHADER_STAGE_COMPUTE_BIT
            vk.vkCmdPushConstants(self.handle, layout.handle, stage, pushed.start, len(pushed), data)

    def _make_room(self, seconds: float) -> None:
        """Comes before each command that does work."""
        if self._turn_over and self.seconds and self.seconds + seconds > self._pace.submit_seconds:
            self.handle, self.seconds = self._turn_over(self), 0.0
        self.seconds += seconds
        self._unfinished = True

    def finish_earlier(self, *, always: bool = False) -> None:
        """Make what comes next wait for, and see, everything recorded so far. `always` is for command
        buffers that others record into as well."""
        if self._unfinished or always:
            everything = vk.VK_PIPELINE_STAGE_ALL_COMMANDS_BIT
            access = vk.VK_ACCESS_MEMORY_READ_BIT | vk.VK_ACCESS_MEMORY_WRITE_BIT
            self._barrier(everything, vk.VK_ACCESS_MEMORY_WRITE_BIT, everything, access)
            self._unfinished = False

    def show_to_host(self) -> None:
        self._barrier(
            vk.VK_PIPELINE_STAGE_ALL_COMMANDS_BIT,
            vk.VK_ACCESS_MEMORY_WRITE_BIT,
            vk.VK_PIPELINE_STAGE_HOST_BIT,
            vk.VK_ACCESS_HOST_READ_BIT,
        )

    def zero(self, span: Span) -> None:
        for start, size in self._pace.cut_bytes(span.size):
            self._make_room(self._pace.copy_seconds(size))
            vk.vkCmdFillBuffer(self.handle, span.buffer, span.offset + start, size, 0)

    def copy(self, source: Span, destination: Span) -> None:
        """Copy as many bytes as the smaller holds."""
        for start, size in self._pace.cut_bytes(min(source.size, destination.size)):
            self._make_room(self._pace.copy_seconds(size))
            region = struct(
                "VkBufferCopy",
                srcOffset=source.offset + start,
                dstOffset=destination.offset + start,
                size=size,
            )
            vk.vkCmdCopyBuffer(self.handle, source.buffer, destination.buffer, 1, region)

    def copy_to_image(self, source: Span, row_texels: int, image: Image) -> None:
        self._make_room(self._pace.copy_seconds(source.size))
        region = _image_region(source, row_texels, image)
        vk.vkCmdCopyBufferToImage(
            self.handle, source.buffer, image.handle, vk.VK_IMAGE_LAYOUT_GENERAL, 1, region
        )

    def copy_from_image(self, image: Image, destination: Span, row_texels: int) -> None:
        self._make_room(self._pace.copy_seconds(destination.size))
        region = _image_region(destination, row_texels, image)
        vk.vkCmdCopyImageToBuffer(
            self.handle, image.handle, vk.VK_IMAGE_LAYOUT_GENERAL, destination.buffer, 1, region
        )

    def copy_tensor(self, source: Tensor, destination: Tensor) -> None:
        self._make_room(self._pace.copy_seconds(math.prod(source.shape) * _WIDEST_ELEMENT_BYTES))
        region = struct("VkTensorCopyARM", dimensionCount=len(source.shape), pExtent=source.shape)
        copy = struct(
            "VkCopyTensorInfoARM", srcTensor=source.handle, dstTensor=destination.handle, pRegions=[region]
        )
        self.device.function("vkCmdCopyTensorARM")(self.handle, copy)

    def make_general(self, image: Image, old_layout: int) -> None:
        barrier = struct(
            "VkImageMemoryBarrier",
            srcAccessMask=vk.VK_ACCESS_MEMORY_WRITE_BIT,
            dstAccessMask=vk.VK_ACCESS_MEMORY_READ_BIT | vk.VK_ACCESS_MEMORY_WRITE_BIT,
            oldLayout=old_layout,
            newLayout=vk.VK_IMAGE_LAYOUT_GENERAL,
            srcQueueFamilyIndex=vk.VK_QUEUE_FAMILY_IGNORED,
            dstQueueFamilyIndex=vk.VK_QUEUE_FAMILY_IGNORED,
            image=image.handle,
            subresourceRange=image.subresource_range(),
        )
        everything = vk.VK_PIPELINE_STAGE_ALL_COMMANDS_BIT
        vk.vkCmdPipelineBarrier(self.handle, everything, everything, 0, 0, vk.NULL, 0, vk.NULL, 1, barrier)

    def _barrier(self, source_stage: int, source_access: int, stage: int, access: int) -> None:
        barrier = _memory_barrier(source_access, access)
        vk.vkCmdPipelineBarrier(self.handle, source_stage, stage, 0, 1, barrier, 0, vk.NULL, 0, vk.NULL)


@cache
def _memory_barrier(source_access: int, access: int) -> Struct:
    return struct("VkMemoryBarrier", srcAccessMask=source_access, dstAccessMask=access)


def _image_region(span: Span, row_texels: int, image: Image) -> Struct:
    return struct(
        "VkBufferImageCopy",
        bufferOffset=span.offset,
        bufferRowLength=row_texels,
        imageSubresource=(vk.VK_IMAGE_ASPECT_COLOR_BIT, image.mip_level, image.array_layer, 1),
        imageExtent=(image.width, image.height, 1),
    )
