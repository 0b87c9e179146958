"""VGF tables to bytes."""

import struct
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Any

import flatbuffers
import numpy as np

from vgfserve.vgf import _layout as layout
from vgfserve.vgf._errors import VgfFormatError
from vgfserve.vgf._generated import vgf as schema
from vgfserve.vgf._tables import (
    CURRENT_VERSION,
    BindingSlot,
    Constant,
    Endpoint,
    Language,
    Module,
    Resource,
    Segment,
    VgfFile,
)
from vgfserve.vgf._validation import validate


def write_vgf(file: VgfFile) -> bytes:
    """Check the tables and encode them in the current format, whatever `file.version` says.

    A VGF has no place for an endpoint's quantization.
    """
    validate(file)
    try:
        sections: list[Sequence[bytes | memoryview]] = [
            [_pack(schema.ModuleTableT, modules=[_module(module) for module in file.modules])],
            [_sequence(file)],
            [_pack(schema.ResourceTableT, resources=[_resource(item) for item in file.resources])],
            _constants(file.constants),
        ]
        ranges: list[int] = []
        body: list[bytes | memoryview] = []
        offset = layout.HEADER.size
        for parts in sections:
            size = sum(map(len, parts))
            ranges += [offset, size]
            body += [*parts, _padding(size)]
            offset += size + len(body[-1])
        header = layout.HEADER.pack(layout.MAGIC, file.vulkan_header_version, *CURRENT_VERSION, *ranges)
    except (TypeError, struct.error) as error:  # flatbuffers raises TypeError for a number out of range
        raise VgfFormatError(f"a value does not fit its field: {error}") from error
    return b"".join([header, *body])


def _table(kind: Any, /, **fields: Any) -> Any:
    table = kind()
    vars(table).update(fields)
    return table


def _pack(kind: Any, **fields: Any) -> bytes:
    builder = flatbuffers.Builder()
    builder.Finish(_table(kind, **fields).Pack(builder))
    return bytes(builder.Output())


def _padding(size: int) -> bytes:
    return bytes(-size % layout.ALIGNMENT)


def _module(module: Module) -> Any:
    if module.language is None:
        code = None
    elif module.language is Language.SPIRV:
        code = _table(schema.SpirvT, words=np.frombuffer(module.code, "<u4"))
    else:
        code = _table(
            schema.GlslT if module.language is Language.GLSL else schema.HlslT, text=bytes(module.code)
        )
    return _table(
        schema.ModuleT,
        kind=module.kind,
        name=module.name,
        entryPoint=module.entry_point,
        codeType=module.language or Language.SPIRV,  # Arm's tools write a placeholder as SPIR-V without words
        code=code,
    )


def _slots(slots: Iterable[BindingSlot | Endpoint]) -> list[Any]:
    return [_table(schema.BindingSlotT, binding=slot.binding, resource=slot.resource) for slot in slots]


def _sequence(file: VgfFile) -> bytes:
    return _pack(
        schema.SequenceTableT,
        segments=[_segment(segment) for segment in file.segments],
        inputs=_slots(file.inputs),
        outputs=_slots(file.outputs),
        inputNames=[endpoint.name for endpoint in file.inputs],
        outputNames=[endpoint.name for endpoint in file.outputs],
    )


def _segment(segment: Segment) -> Any:
    return _table(
        schema.SegmentT,
        kind=segment.kind,
        name=segment.name,
        module=segment.module,
        descriptorSets=[
            _table(schema.DescriptorSetT, index=item.index, bindings=_slots(item.bindings))
            for item in segment.descriptor_sets
        ],
        inputs=_slots(segment.inputs),
        outputs=_slots(segment.outputs),
        constants=[item.constant for item in segment.constants],
        dispatch=segment.dispatch,
        pushConstantRanges=[
            _table(schema.PushConstantRangeT, **asdict(item)) for item in segment.push_constant_ranges
        ],
        constantBindings=[
            _table(schema.ConstantBindingT, graphId=item.graph_id, constant=item.constant)
            for item in segment.constants
        ],
    )


def _resource(resource: Resource) -> Any:
    table = _table(
        schema.ResourceT,
        descriptorType=layout.ABSENT if resource.descriptor_type is None else resource.descriptor_type,
        format=resource.format.value,
        category=resource.category,
        layout=_table(schema.LayoutT, shape=resource.shape, strides=resource.strides),
        aliasGroup=layout.ABSENT if resource.alias_group is None else resource.alias_group,
    )
    if sampler := resource.sampler:
        table.extraType = schema.Extra.Sampler
        table.extra = _table(
            schema.SamplerT,
            minFilter=sampler.min_filter,
            magFilter=sampler.mag_filter,
            addressModeU=sampler.address_mode_u,
            addressModeV=sampler.address_mode_v,
            borderColor=sampler.border_color,
        )
    return table


def _constants(constants: Sequence[Constant]) -> list[bytes | memoryview]:
    records: list[bytes | memoryview] = [layout.CONSTANTS_HEADER.pack(layout.CONSTANTS_TAG, len(constants))]
    payload: list[bytes | memoryview] = []
    offset = 0
    for constant in constants:
        size = len(constant.data)
        sparsity = layout.NOT_SPARSE if constant.sparsity_dimension is None else constant.sparsity_dimension
        records.append(layout.CONSTANT_RECORD.pack(constant.resource, sparsity, size, offset))
        payload += [constant.data, _padding(size)]
        offset += size + len(payload[-1])
    return records + payload
