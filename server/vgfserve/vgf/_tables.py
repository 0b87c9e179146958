"""The contents of a VGF file. Tables refer to each other by index, as they do on disk."""

from dataclasses import dataclass, field
from enum import IntEnum

from vgfserve.vgf._formats import Format

CURRENT_VERSION = (0, 5, 0)
COMPUTE_STAGE = 0x20


class ModuleKind(IntEnum):
    COMPUTE = 0
    GRAPH = 1


class Language(IntEnum):
    SPIRV = 1
    GLSL = 2
    HLSL = 3


class Category(IntEnum):
    INPUT = 0
    OUTPUT = 1
    INTERMEDIATE = 2
    CONSTANT = 3


class DescriptorType(IntEnum):
    """The values of VkDescriptorType that a compute or graph pipeline can bind."""

    SAMPLER = 0
    COMBINED_IMAGE_SAMPLER = 1
    SAMPLED_IMAGE = 2
    STORAGE_IMAGE = 3
    UNIFORM_TEXEL_BUFFER = 4
    STORAGE_TEXEL_BUFFER = 5
    UNIFORM_BUFFER = 6
    STORAGE_BUFFER = 7
    UNIFORM_BUFFER_DYNAMIC = 8
    STORAGE_BUFFER_DYNAMIC = 9
    TENSOR_ARM = 1000460000


@dataclass(frozen=True)
class Module:
    """A shader or a graph. A placeholder has neither language nor code."""

    kind: ModuleKind
    name: str
    entry_point: str
    language: Language | None = None
    code: bytes | memoryview = field(default=b"", repr=False)  # SPIR-V words, or source text

    @property
    def is_placeholder(self) -> bool:
        return self.language is None


@dataclass(frozen=True)
class SamplerConfig:
    """Values of VkFilter, VkSamplerAddressMode and VkBorderColor."""

    min_filter: int = 0
    mag_filter: int = 0
    address_mode_u: int = 0
    address_mode_v: int = 0
    border_color: int = 0


@dataclass(frozen=True)
class Resource:
    """A tensor, buffer or image."""

    category: Category
    descriptor_type: DescriptorType | None  # constants have none
    format: Format
    shape: tuple[int, ...]  # -1 is a dynamic dimension
    strides: tuple[int, ...] = ()  # in bytes; empty when dense
    sampler: SamplerConfig | None = None
    alias_group: int | None = None  # resources of one group share storage; 0 is a group


@dataclass(frozen=True)
class Constant:
    """The data of a constant resource. It is stored dense, even where it is 2:4 sparse."""

    resource: int
    data: memoryview = field(repr=False)  # a view of the file, not a copy
    sparsity_dimension: int | None = None


@dataclass(frozen=True)
class BindingSlot:
    binding: int
    resource: int


@dataclass(frozen=True)
class DescriptorSet:
    index: int
    bindings: tuple[BindingSlot, ...]


@dataclass(frozen=True)
class PushConstantRange:
    offset: int
    size: int
    stages: int = COMPUTE_STAGE


@dataclass(frozen=True)
class ConstantBinding:
    graph_id: int  # the id that the graph's SPIR-V uses
    constant: int


@dataclass(frozen=True)
class Segment:
    """One step of the model.

    Bind from `descriptor_sets`. `inputs` and `outputs` tell what is read and written, and their binding
    numbers may be model-wide.
    """

    kind: ModuleKind
    name: str
    module: int
    descriptor_sets: tuple[DescriptorSet, ...]
    inputs: tuple[BindingSlot, ...]
    outputs: tuple[BindingSlot, ...]
    constants: tuple[ConstantBinding, ...] = ()
    dispatch: tuple[int, int, int] = (0, 0, 0)
    push_constant_ranges: tuple[PushConstantRange, ...] = ()


@dataclass(frozen=True)
class Quantization:
    """real = (stored - zero_point) * scale"""

    scale: float
    zero_point: int


@dataclass(frozen=True)
class Endpoint:
    """An input or output of the whole model."""

    name: str  # "input_0", "output_0"... where the file has none
    binding: int
    resource: int
    quantization: Quantization | None = None  # only an ExecuTorch program has these


@dataclass(frozen=True)
class VgfFile:
    modules: tuple[Module, ...]
    resources: tuple[Resource, ...]
    constants: tuple[Constant, ...]
    segments: tuple[Segment, ...]
    inputs: tuple[Endpoint, ...]
    outputs: tuple[Endpoint, ...]
    version: tuple[int, int, int] = CURRENT_VERSION
    vulkan_header_version: int = 0
    # How many unused inputs the converter left out. The others' bindings still count them.
    dropped_inputs: int = field(default=0, compare=False)

    def graph_constants(self, segment: Segment) -> dict[int, memoryview]:
        """The data of a segment's constants, by the ids that its graph uses."""
        return {entry.graph_id: self.constants[entry.constant].data for entry in segment.constants}
