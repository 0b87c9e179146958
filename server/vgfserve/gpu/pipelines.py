"""Compute pipelines, their layouts, and the descriptor sets that they read."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol

from vgfserve.gpu.api import Handle, Struct, array, struct, vk
from vgfserve.gpu.device import Device, Scope, temporary
from vgfserve.gpu.images import Image
from vgfserve.gpu.memory import Span
from vgfserve.gpu.tensors import Tensor

Bindable = Span | Image | Tensor
Slot = tuple[int, int]  # descriptor set and binding

_EMPTY_CACHE_BYTES = 32  # the header alone


class BlobCache(Protocol):
    def get(self, key: str) -> bytes | None: ...
    def put(self, key: str, data: bytes) -> None: ...


@dataclass(frozen=True)
class Layout:
    handle: Handle
    sets: tuple[Handle, ...]
    descriptor_types: Mapping[Slot, int]
    push_range: range


@dataclass(frozen=True)
class Pipeline:
    handle: Handle
    layout: Layout
    bind_point: int


@dataclass(frozen=True)
class Shader:
    spirv: bytes
    entry_point: str = "main"
    subgroup_size: int | None = None
    robustness: tuple[int, int] | None = None  # the behaviour of buffers, and of images

    def create_module(self, scope: Scope) -> Handle:
        description = struct("VkShaderModuleCreateInfo", codeSize=len(self.spirv), pCode=self.spirv)
        return scope.create("ShaderModule", description)


def create_layout(scope: Scope, descriptor_types: Mapping[Slot, int], push_range: range = range(0)) -> Layout:
    set_count = max((number + 1 for number, _ in descriptor_types), default=0)
    bindings: list[list[Struct]] = [[] for _ in range(set_count)]
    for (number, binding), kind in descriptor_types.items():
        bindings[number].append(
            struct(
                "VkDescriptorSetLayoutBinding",
                binding=binding,
                descriptorType=kind,
                descriptorCount=1,
                stageFlags=vk.VK_SHADER_STAGE_ALL
                if kind == vk.VK_DESCRIPTOR_TYPE_TENSOR_ARM
                else vk.VK_SHADER_STAGE_COMPUTE_BIT,
            )
        )
    sets = tuple(
        scope.create("DescriptorSetLayout", struct("VkDescriptorSetLayoutCreateInfo", pBindings=members))
        for members in bindings
    )
    pushed = struct(
        "VkPushConstantRange",
        stageFlags=vk.VK_SHADER_STAGE_COMPUTE_BIT,
        offset=push_range.start,
        size=len(push_range),
    )
    description = struct(
        "VkPipelineLayoutCreateInfo", pSetLayouts=sets, pPushConstantRanges=[pushed] if push_range else []
    )
    return Layout(scope.create("PipelineLayout", description), sets, descriptor_types, push_range)


@contextmanager
def pipeline_cache(device: Device, cache: Handle | BlobCache | None, shader: Shader) -> Iterator[Handle]:
    """The VkPipelineCache to build a shader with: the caller's own, or one that is kept on disk.

    On disk each pipeline has its own entry, so threads do not contend and saving never rewrites the rest.
    """
    if cache is None or isinstance(cache, vk.ffi.CData):
        yield cache or vk.NULL
        return
    properties = device.physical.properties
    identity = (
        bytes(properties.pipelineCacheUUID),
        properties.driverVersion,
        sorted(device.features),
        shader,
    )
    key = "pipeline-" + hashlib.sha256(repr(identity).encode()).hexdigest()
    saved = cache.get(key)
    with temporary(device) as scope:
        description = struct(
            "VkPipelineCacheCreateInfo", initialDataSize=len(saved or b""), pInitialData=saved
        )
        handle = scope.create("PipelineCache", description)
        yield handle
        if saved is None:
            size = vk.ffi.new("size_t*")
            device.call("vkGetPipelineCacheData", handle, size, vk.NULL)
            data = vk.ffi.new("char[]", size[0])
            device.call("vkGetPipelineCacheData", handle, size, data)
            if size[0] > _EMPTY_CACHE_BYTES:
                cache.put(key, vk.ffi.buffer(data, size[0])[:])


def create_compute_pipeline(
    scope: Scope, layout: Layout, shader: Shader, cache: Handle | BlobCache | None
) -> Pipeline:
    device = scope.device
    sized, robust = [], []
    holds_subgroups = shader.subgroup_size is not None and "subgroupSizeControl" in device.features
    if holds_subgroups and device.physical.can_choose_subgroup_size:
        name = "VkPipelineShaderStageRequiredSubgroupSizeCreateInfo"
        sized.append(struct(name, requiredSubgroupSize=shader.subgroup_size))
    if shader.robustness is not None:
        buffers, images = shader.robustness
        name = "VkPipelineRobustnessCreateInfoEXT"
        robust.append(struct(name, storageBuffers=buffers, uniformBuffers=buffers, images=images))
    created = vk.ffi.new("VkPipeline*")
    with temporary(device) as brief, pipeline_cache(device, cache, shader) as cache_handle:
        stage = struct(
            "VkPipelineShaderStageCreateInfo",
            pNext=sized,
            flags=vk.VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT if holds_subgroups else 0,
            stage=vk.VK_SHADER_STAGE_COMPUTE_BIT,
            module=shader.create_module(brief),
            pName=shader.entry_point,
        )
        description = struct("VkComputePipelineCreateInfo", pNext=robust, stage=stage, layout=layout.handle)
        device.call("vkCreateComputePipelines", cache_handle, 1, description, vk.NULL, created)
        return Pipeline(scope.own("Pipeline", created[0]), layout, vk.VK_PIPELINE_BIND_POINT_COMPUTE)


def create_descriptor_sets(
    scope: Scope, wanted: Sequence[tuple[Layout, Mapping[Slot, Bindable]]]
) -> list[tuple[Handle, ...]]:
    """The filled descriptor sets of each layout, all from one pool."""
    set_layouts = [handle for layout, _ in wanted for handle in layout.sets]
    if not set_layouts:
        return [() for _ in wanted]
    counts = Counter(kind for layout, _ in wanted for kind in layout.descriptor_types.values())
    sizes = [
        struct("VkDescriptorPoolSize", type=kind, descriptorCount=count) for kind, count in counts.items()
    ]
    pool = scope.create(
        "DescriptorPool", struct("VkDescriptorPoolCreateInfo", maxSets=len(set_layouts), pPoolSizes=sizes)
    )
    created = vk.ffi.new("VkDescriptorSet[]", len(set_layouts))
    request = struct("VkDescriptorSetAllocateInfo", descriptorPool=pool, pSetLayouts=set_layouts)
    scope.device.call("vkAllocateDescriptorSets", request, created)
    remaining = iter(created)
    sets = [tuple(next(remaining) for _ in layout.sets) for layout, _ in wanted]
    writes = [
        _write(own[number], binding, layout.descriptor_types[number, binding], bound)
        for own, (layout, contents) in zip(sets, wanted, strict=True)
        for (number, binding), bound in contents.items()
    ]
    scope.device.call(
        "vkUpdateDescriptorSets", len(writes), array("VkWriteDescriptorSet", writes), 0, vk.NULL
    )
    return sets


def _write(descriptor_set: Handle, binding: int, kind: int, bound: Bindable) -> Struct:
    match bound:
        case Span():
            info = struct(
                "VkDescriptorBufferInfo", buffer=bound.buffer, offset=bound.offset, range=bound.size
            )
            contents = {"pBufferInfo": info}
        case Image():
            layout = vk.VK_IMAGE_LAYOUT_GENERAL
            info = struct(
                "VkDescriptorImageInfo", sampler=bound.sampler, imageView=bound.view, imageLayout=layout
            )
            contents = {"pImageInfo": info}
        case Tensor():
            contents = {"pNext": [struct("VkWriteDescriptorSetTensorARM", pTensorViews=[bound.view])]}
    return struct(
        "VkWriteDescriptorSet",
        dstSet=descriptor_set,
        dstBinding=binding,
        descriptorCount=1,
        descriptorType=kind,
        **contents,
    )
