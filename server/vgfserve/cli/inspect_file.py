"""A VGF's tables, for people and as JSON. The JSON has all the keys of Arm's vgf_dump, and a few more."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Any

from rich.filesize import decimal

from vgfserve.vgf import (
    BindingSlot,
    Category,
    Endpoint,
    Language,
    Module,
    ModuleKind,
    Resource,
    SamplerConfig,
    Segment,
    VgfFile,
)

from .display import console, print_facts, print_table

_LANGUAGES = {Language.SPIRV: "SPIR-V", Language.GLSL: "GLSL", Language.HLSL: "HLSL", None: "placeholder"}
_FILTERS = ("NEAREST", "LINEAR")
_ADDRESS_MODES = ("REPEAT", "MIRRORED_REPEAT", "CLAMP_TO_EDGE", "CLAMP_TO_BORDER", "MIRROR_CLAMP_TO_EDGE")
_BORDER_COLORS = [
    f"{kind}_{color}"
    for color in ("TRANSPARENT_BLACK", "OPAQUE_BLACK", "OPAQUE_WHITE")
    for kind in ("FLOAT", "INT")
]

Json = dict[str, Any]


def file_as_json(file: VgfFile) -> Json:
    return {
        "header": dict(zip(("major", "minor", "patch"), file.version, strict=True)),
        "modules": _numbered(map(_module, file.modules)),
        "resources": _numbered(map(_resource, file.resources)),
        "constants": _numbered(
            {
                "mrt_index": constant.resource,
                "sparsity_dimension": -1
                if constant.sparsity_dimension is None
                else constant.sparsity_dimension,
                "bytes": len(constant.data),
            }
            for constant in file.constants
        ),
        "model_sequence": {
            "inputs": _numbered(map(_endpoint, file.inputs)),
            "outputs": _numbered(map(_endpoint, file.outputs)),
            "segments": _numbered(map(_segment, file.segments)),
        },
    }


def _numbered(entries: Iterable[Json]) -> list[Json]:
    return [{"index": index, **entry} for index, entry in enumerate(entries)]


def _slot(slot: BindingSlot | Endpoint) -> Json:
    return {"binding": slot.binding, "mrt_index": slot.resource}


def _endpoint(endpoint: Endpoint) -> Json:
    return {
        "name": endpoint.name,
        **_slot(endpoint),
        **(asdict(endpoint.quantization) if endpoint.quantization else {}),
    }


def _module(module: Module) -> Json:
    return {
        "name": module.name,
        "type": module.kind.name,
        "entry_point": module.entry_point,
        "shader_type": _LANGUAGES[module.language or Language.SPIRV],
        "shader_code_available": not module.is_placeholder,
        "bytes": len(module.code),
    }


def _sampler(sampler: SamplerConfig) -> Json:
    return {
        "min_filter": f"VK_FILTER_{_FILTERS[sampler.min_filter]}",
        "mag_filter": f"VK_FILTER_{_FILTERS[sampler.mag_filter]}",
        "address_mode_u": f"VK_SAMPLER_ADDRESS_MODE_{_ADDRESS_MODES[sampler.address_mode_u]}",
        "address_mode_v": f"VK_SAMPLER_ADDRESS_MODE_{_ADDRESS_MODES[sampler.address_mode_v]}",
        "border_color": f"VK_BORDER_COLOR_{_BORDER_COLORS[sampler.border_color]}",
    }


def _resource(resource: Resource) -> Json:
    kind = resource.descriptor_type
    return {
        "category": resource.category.name,
        "vk_descriptor_type": "none" if kind is None else f"VK_DESCRIPTOR_TYPE_{kind.name}",
        "vk_format": resource.format.name,
        "dtype": resource.format.dtype.name,
        "shape": resource.shape,
        "stride": resource.strides,
        **({} if resource.alias_group is None else {"alias_group_id": resource.alias_group}),
        **({"sampler_config": _sampler(resource.sampler)} if resource.sampler else {}),
    }


def _segment(segment: Segment) -> Json:
    return {
        "name": segment.name,
        "type": segment.kind.name,
        "module_index": segment.module,
        "descriptor_set_infos": [
            {"set_index": item.index, "bindings": _numbered(map(_slot, item.bindings))}
            for item in segment.descriptor_sets
        ],
        "inputs": _numbered(map(_slot, segment.inputs)),
        "outputs": _numbered(map(_slot, segment.outputs)),
        "constants": [item.constant for item in segment.constants],
        "constant_bindings": [
            {"graph_constant_id": item.graph_id, "constant_table_index": item.constant}
            for item in segment.constants
        ],
        "dispatch_shape": segment.dispatch,
        "push_constant_ranges": _numbered(
            {"stage_flags": item.stages, "offset": item.offset, "size": item.size}
            for item in segment.push_constant_ranges
        ),
    }


def print_file(file: VgfFile) -> None:
    size = decimal(sum(len(constant.data) for constant in file.constants))
    sparse = sum(constant.sparsity_dimension is not None for constant in file.constants)
    print_facts(
        {
            "Format": f"VGF {'.'.join(map(str, file.version))}",
            "Constants": f"{len(file.constants)}, {size}"
            + (f", {sparse} of them 2:4 sparse" if sparse else ""),
        }
    )
    endpoints = {endpoint.resource: endpoint for endpoint in file.inputs + file.outputs}
    internal = [
        index
        for index, resource in enumerate(file.resources)
        if index not in endpoints and resource.category is not Category.CONSTANT
    ]
    console.print()
    print_table(
        (">Resource", "Role", "Name", "Kind", "Format", "Shape", "Notes"),
        (
            _resource_row(index, file.resources[index], endpoints.get(index))
            for index in (*endpoints, *internal)
        ),
    )
    console.print()
    print_table(
        ("Segment", "Kind", "Module", "Code", "Reads", "Writes", "Notes"),
        (_segment_row(segment, file.modules[segment.module]) for segment in file.segments),
    )


def printable(name: str) -> str:
    """A name from a file must not steer the terminal."""
    return name if name.isprintable() else ascii(name)


def _resource_row(index: int, resource: Resource, endpoint: Endpoint | None) -> Sequence[object]:
    notes = []
    if endpoint and endpoint.quantization:
        notes.append(
            f"scale {endpoint.quantization.scale:.9g}, zero point {endpoint.quantization.zero_point}"
        )
    if resource.strides:
        notes.append(f"strides {list(resource.strides)}")
    if resource.alias_group is not None:
        notes.append(f"alias group {resource.alias_group}")
    if resource.sampler:
        names = _FILTERS[resource.sampler.mag_filter], _ADDRESS_MODES[resource.sampler.address_mode_u]
        notes.append(f"sampler {', '.join(names).lower()}")
    kind = "" if resource.descriptor_type is None else resource.descriptor_type.name
    return (
        index,
        resource.category.name.lower(),
        printable(endpoint.name) if endpoint else "",
        kind.removesuffix("_ARM").replace("_", " ").lower(),
        resource.format.name.removeprefix("VK_FORMAT_"),
        list(resource.shape),
        "; ".join(notes),
    )


def _segment_row(segment: Segment, module: Module) -> Sequence[object]:
    notes = []
    if segment.kind is ModuleKind.COMPUTE:
        notes.append(f"dispatch {'x'.join(map(str, segment.dispatch))}")
    if segment.constants:
        notes.append(f"constants: {len(segment.constants)}")
    notes += [
        f"push constants {item.offset}..{item.offset + item.size}" for item in segment.push_constant_ranges
    ]
    return (
        printable(segment.name),
        segment.kind.name.lower(),
        printable(module.name),
        _LANGUAGES[module.language] + (f", {decimal(len(module.code))}" if module.code else ""),
        " ".join(str(slot.resource) for slot in segment.inputs),
        " ".join(str(slot.resource) for slot in segment.outputs),
        "; ".join(notes),
    )
