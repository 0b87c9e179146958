"""Recording commands."""

from dataclasses import dataclass
from functools import cache

from vgfserve.gpu.api import Handle, Struct, struct, vk
from vgfserve.gpu.device import Device
from vgfserve.gpu.images import Image
from vgfserve.gpu.memory import Span
from vgfserve.gpu.pipelines import Pipeline
from vgfserve.gpu.tensors import Tensor


@dataclass(frozen=True)
class Launch:
    """One dispatch: of a compute pipeline over a grid, or of a data-graph pipeline in its session."""

    pipeline: Pipeline
    sets: tuple[Handle, ...]
    grid: tuple[int, int, int]
    after_barrier: bool = False
    graph_session: Handle | None = None


class Recorder:
    """Writes into a command buffer that is being recorded."""

    def __init__(self, device: Device, handle: Handle) -> None:
        self.device = device
        self.handle = handle
        self._unfinished = False

    def launch(self, launch: Launch, push_constants: bytes = b"") -> None:
        pipeline, layout = launch.pipeline, launch.pipeline.layout
        if launch.after_barrier:
            # Narrow, because a full barrier would also flush caches that kernels never touch.
            compute = vk.VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT
            access = vk.VK_ACCESS_SHADER_READ_BIT | vk.VK_ACCESS_SHADER_WRITE_BIT
            self._barrier(compute, vk.VK_ACCESS_SHADER_WRITE_BIT, compute, access)
        vk.vkCmdBindPipeline(self.handle, pipeline.bind_point, pipeline.handle)
        if launch.sets:
            vk.vkCmdBindDescriptorSets(
                self.handle, pipeline.bind_point, layout.handle, 0, len(launch.sets), launch.sets, 0, vk.NULL
            )
        if pushed := layout.push_range:
            data = vk.ffi.from_buffer(push_constants[pushed.start :])
            stage = vk.VK_SHADER_STAGE_COMPUTE_BIT
            vk.vkCmdPushConstants(self.handle, layout.handle, stage, pushed.start, len(pushed), data)
        if launch.graph_session is None:
            vk.vkCmdDispatch(self.handle, *launch.grid)
        else:
            self.device.function("vkCmdDispatchDataGraphARM")(self.handle, launch.graph_session, vk.NULL)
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
        vk.vkCmdFillBuffer(self.handle, span.buffer, span.offset, span.size, 0)
        self._unfinished = True

    def copy(self, source: Span, destination: Span) -> None:
        """Copy as many bytes as the smaller holds."""
        size = min(source.size, destination.size)
        region = struct("VkBufferCopy", srcOffset=source.offset, dstOffset=destination.offset, size=size)
        vk.vkCmdCopyBuffer(self.handle, source.buffer, destination.buffer, 1, region)
        self._unfinished = True

    def copy_to_image(self, source: Span, row_texels: int, image: Image) -> None:
        region = _image_region(source, row_texels, image)
        vk.vkCmdCopyBufferToImage(
            self.handle, source.buffer, image.handle, vk.VK_IMAGE_LAYOUT_GENERAL, 1, region
        )
        self._unfinished = True

    def copy_from_image(self, image: Image, destination: Span, row_texels: int) -> None:
        region = _image_region(destination, row_texels, image)
        vk.vkCmdCopyImageToBuffer(
            self.handle, image.handle, vk.VK_IMAGE_LAYOUT_GENERAL, destination.buffer, 1, region
        )
        self._unfinished = True

    def copy_tensor(self, source: Tensor, destination: Tensor) -> None:
        region = struct("VkTensorCopyARM", dimensionCount=len(source.shape), pExtent=source.shape)
        copy = struct(
            "VkCopyTensorInfoARM", srcTensor=source.handle, dstTensor=destination.handle, pRegions=[region]
        )
        self.device.function("vkCmdCopyTensorARM")(self.handle, copy)
        self._unfinished = True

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
