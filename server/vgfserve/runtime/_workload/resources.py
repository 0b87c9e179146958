"""The tensors, buffers and images of a workload, and how their elements lie in memory."""

import math
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vgfserve.vgf import DescriptorType, Quantization, SamplerConfig

Shape = tuple[int, ...]

_GENERAL_LAYOUT = 1
_BUFFER_TRANSFER = _IMAGE_TRANSFER = 0x1 | 0x2
_BUFFER_STORAGE = 0x20
_IMAGE_SAMPLED, _IMAGE_STORAGE = 0x4, 0x8
_TENSOR_SHADER, _TENSOR_TRANSFER, _TENSOR_IMAGE_ALIASING = 0x2, 0x4 | 0x8, 0x10
TENSOR_DATA_GRAPH = 0x20


class ResourceKind(StrEnum):
    TENSOR = "tensor"
    STORAGE_BUFFER = "storage buffer"
    IMAGE = "image"


class Access(StrEnum):
    READ = "read"
    WRITE = "write"
    READ_WRITE = "read-write"


class Tiling(StrEnum):
    LINEAR = "linear"
    OPTIMAL = "optimal"


@dataclass(frozen=True, eq=False, kw_only=True)
class Resource:
    """What a workload requires of one tensor, buffer or image.

    `shape`, `dtype` and `strides` describe it as an array: an image is (..., height, width, channels).
    Intermediates and constants are resources too, but with no `index`, and cannot be bound.
    """

    index: int | None
    name: str
    kind: ResourceKind
    access: Access
    dtype: np.dtype[Any]
    shape: Shape  # -1 is a dynamic dimension
    strides: Shape  # in bytes; empty when dense
    format: int  # a VkFormat
    format_name: str
    descriptor_type: DescriptorType
    alias_group: int | None
    sampler: SamplerConfig | None
    quantization: Quantization | None
    _in_graph: bool = field(repr=False)
    _aliases_image: bool = field(repr=False)

    @property
    def byte_size(self) -> int | None:
        """The size of a buffer that holds it, in whole words. None if its shape is dynamic."""
        return None if -1 in self.shape else buffer_size(self, self.shape)

    @property
    def extent(self) -> tuple[int, int, int] | None:
        """An image's width, height and depth."""
        return (*image_size(self.shape), 1) if self.kind is ResourceKind.IMAGE else None

    @property
    def requires_sampler(self) -> bool:
        """Whether the caller must bind a sampler with the image, because the workload describes none."""
        return self.descriptor_type is DescriptorType.COMBINED_IMAGE_SAMPLER and self.sampler is None

    @property
    def required_layout(self) -> int | None:
        """The VkImageLayout in which an image is used."""
        return _GENERAL_LAYOUT if self.kind is ResourceKind.IMAGE else None

    def usage(self, tiling: Tiling | None = None) -> int:
        """The usage flags to create it with: a VkBuffer's, a VkImage's or a VkTensorARM's."""
        if self.kind is ResourceKind.STORAGE_BUFFER:
            return _BUFFER_STORAGE | _BUFFER_TRANSFER
        if self.kind is ResourceKind.IMAGE:
            stored = self.descriptor_type is DescriptorType.STORAGE_IMAGE
            return _IMAGE_TRANSFER | (_IMAGE_STORAGE if stored else _IMAGE_SAMPLED)
        usage = _TENSOR_SHADER | _TENSOR_TRANSFER | (TENSOR_DATA_GRAPH if self._in_graph else 0)
        return usage | (_TENSOR_IMAGE_ALIASING if self._aliases_image and tiling == Tiling.OPTIMAL else 0)


def image_size(shape: Shape) -> tuple[int, int]:
    return shape[-2], shape[-3]


def dense_strides(shape: Shape, itemsize: int) -> Shape:
    return tuple(itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def padded_strides(resource: Resource, shape: Shape) -> Shape | None:
    """The resource's strides, unless they only spell out the dense layout."""
    dense = dense_strides(shape, resource.dtype.itemsize)
    return None if resource.strides in ((), dense) else resource.strides


def overlaps_itself(resource: Resource, shape: Shape) -> bool:
    covered = resource.dtype.itemsize
    for stride, size in sorted(zip(resource.strides, shape, strict=False)):
        if size > 1:
            if stride < covered:
                return True
            covered = stride * size
    return False


def pitch(resource: Resource, shape: Shape) -> int:
    """The bytes from one request's tensor to the next one's."""
    if not resource.strides:
        return math.prod(shape) * resource.dtype.itemsize
    spans = (size * stride for size, stride in zip(shape, resource.strides, strict=True))
    return max(resource.dtype.itemsize, *spans)


def buffer_size(resource: Resource, shape: Shape, batch: int = 1) -> int:
    size = batch * pitch(resource, shape)
    return size + -size % 4


def as_array(memory: NDArray[np.uint8], resource: Resource, shape: Shape, batch: int) -> NDArray[Any]:
    """A view of bytes as (batch, *shape)."""
    strides = resource.strides or dense_strides(shape, resource.dtype.itemsize)
    return np.ndarray((batch, *shape), resource.dtype, memory, strides=(pitch(resource, shape), *strides))
