"""Reads and writes VGF files."""

from vgfserve.vgf._errors import VgfFormatError
from vgfserve.vgf._files import read_vgf
from vgfserve.vgf._formats import Format
from vgfserve.vgf._tables import (
    BindingSlot,
    Category,
    Constant,
    ConstantBinding,
    DescriptorSet,
    DescriptorType,
    Endpoint,
    Language,
    Module,
    ModuleKind,
    PushConstantRange,
    Quantization,
    Resource,
    SamplerConfig,
    Segment,
    VgfFile,
)

__all__ = [
    "BindingSlot",
    "Category",
    "Constant",
    "ConstantBinding",
    "DescriptorSet",
    "DescriptorType",
    "Endpoint",
    "Format",
    "Language",
    "Module",
    "ModuleKind",
    "PushConstantRange",
    "Quantization",
    "Resource",
    "SamplerConfig",
    "Segment",
    "VgfFile",
    "VgfFormatError",
    "read_vgf",
]
