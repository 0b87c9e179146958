"""Reads and writes VGF files."""

from vgfserve.vgf._builder import VgfBuilder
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
from vgfserve.vgf._writer import write_vgf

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
    "VgfBuilder",
    "VgfFile",
    "VgfFormatError",
    "read_vgf",
    "write_vgf",
]
