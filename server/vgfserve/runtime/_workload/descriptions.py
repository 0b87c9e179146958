"""How a caller describes the resources and constants of one shader or one graph."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from vgfserve.runtime._errors import expect, integers, translating
from vgfserve.runtime._workload.resources import Access, Shape
from vgfserve.vgf import DescriptorType, Format, SamplerConfig


@dataclass(frozen=True)
class Requirements:
    """What kind of thing a resource is. Make one with `tensor`, `buffer` or `image`."""

    descriptor_type: DescriptorType
    format: Format
    shape: Shape
    strides: Shape = ()
    sampler: SamplerConfig | None = None
    image_aliasing: bool = False

    @classmethod
    def tensor(
        cls,
        dtype: DTypeLike,
        shape: Sequence[int],
        strides: Sequence[int] = (),
        *,
        image_aliasing: bool = False,
    ) -> Self:
        """`strides` are in bytes. `image_aliasing` is for a tensor that will share memory with an image."""
        return cls(
            DescriptorType.TENSOR_ARM,
            _format(dtype),
            integers(shape, "the shape"),
            integers(strides, "the strides"),
            None,
            image_aliasing,
        )

    @classmethod
    def buffer(cls, dtype: DTypeLike, shape: Sequence[int]) -> Self:
        return cls(DescriptorType.STORAGE_BUFFER, _format(dtype), integers(shape, "the shape"))

    @classmethod
    def image(
        cls, format: Format | int | str, width: int, height: int, *, sampled: bool | SamplerConfig = False
    ) -> Self:
        """A storage image, unless it is `sampled`: with the given configuration, or if True, with a
        sampler that the caller binds."""
        with translating():
            texel = Format.of(format)
        kind = DescriptorType.COMBINED_IMAGE_SAMPLER if sampled else DescriptorType.STORAGE_IMAGE
        sampler = None if isinstance(sampled, bool) else sampled
        return cls(
            kind, texel, (1, *integers((height, width), "the size"), texel.components), sampler=sampler
        )


@dataclass(frozen=True)
class ResourceDescription:
    name: str
    set: int
    binding: int
    access: Access
    requirements: Requirements
    alias_group: int | None = None

    def __post_init__(self) -> None:
        expect(self.access, Access, f"give the access of {self.name!r} as an Access")
        expect(self.requirements, Requirements, f"describe {self.name!r} with Requirements")


@dataclass(frozen=True)
class GraphConstant:
    """The value of the graph's OpGraphConstantARM with this id. It is borrowed, and must not change."""

    id: int
    value: NDArray[Any] = field(repr=False)
    sparsity_dimension: int | None = None  # the axis along which it is 2:4 sparse

    def __post_init__(self) -> None:
        expect(self.value, np.ndarray | np.generic, f"give constant {self.id} as a NumPy array")


def _format(dtype: DTypeLike) -> Format:
    with translating():
        return Format.from_dtype(dtype)
