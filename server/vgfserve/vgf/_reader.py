"""Bytes to validated VGF tables."""

from functools import partial
from typing import Any

from vgfserve.pte.flatbuffer import MAX_ENTRIES, FlatBuffer, reading, text, within
from vgfserve.vgf import _layout as layout
from vgfserve.vgf._errors import VgfFormatError
from vgfserve.vgf._formats import Format
from vgfserve.vgf._generated import vgf as schema
from vgfserve.vgf._tables import (
    CURRENT_VERSION,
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
    Resource,
    SamplerConfig,
    Segment,
    VgfFile,
)
from vgfserve.vgf._validation import validate

_within = partial(within, error=VgfFormatError)
_reading = partial(reading, error=VgfFormatError)


def decode_vgf(data: memoryview) -> VgfFile:
    if data[:4] not in (layout.MAGIC, layout.OLD_MAGIC):
        start = f"starts with {bytes(data[:8])!r}" if data else "is empty"
        raise VgfFormatError(f"not a VGF file: it {start}")
    _within(data, 0, layout.HEADER.size, "the header")
    _, vulkan_header_version, major, minor, patch, *ranges = layout.HEADER.unpack_from(data)
    if (major, minor) > CURRENT_VERSION[:2]:
        raise VgfFormatError(
            f"the file has a newer format, VGF {major}.{minor}.{patch}; "
            f"this release reads up to {CURRENT_VERSION[0]}.{CURRENT_VERSION[1]}"
        )
    module_data, sequence_data, resource_data, constant_data = (
        _within(data, offset, size, f"the {name} section")
        for name, offset, size in zip(layout.SECTIONS, ranges[::2], ranges[1::2], strict=True)
    )

    with _reading(module_data, "the module section") as buffer:
        root = buffer.root(schema.ModuleTable)
        modules = tuple(_module(buffer, entry) for entry in buffer.tables(root, "Modules"))
    with _reading(sequence_data, "the sequence section") as buffer:
        root = buffer.root(schema.SequenceTable)
        segments = tuple(_segment(buffer, entry) for entry in buffer.tables(root, "Segments"))
        inputs, outputs = _endpoints(buffer, root, "Input"), _endpoints(buffer, root, "Output")
        dropped_inputs = max(0, root.InputNamesLength() - len(inputs))
    with _reading(resource_data, "the resource section") as buffer:
        root = buffer.root(schema.ResourceTable)
        resources = tuple(_resource(buffer, entry) for entry in buffer.tables(root, "Resources"))
    is_raw = constant_data[: len(layout.CONSTANTS_TAG)] == layout.CONSTANTS_TAG
    constants = _raw_constants(constant_data) if is_raw else _legacy_constants(constant_data)

    version = major, minor, patch
    file = VgfFile(
        modules,
        resources,
        constants,
        segments,
        inputs,
        outputs,
        version,
        vulkan_header_version,
        dropped_inputs,
    )
    validate(file)
    return file


def _module(buffer: FlatBuffer, entry: Any) -> Module:
    language = Language(entry.CodeType()) if entry.CodeType() and entry.Code() else None
    code: bytes | memoryview = b""
    if language is Language.SPIRV:
        code = buffer.view(buffer.member(entry.Code(), schema.Spirv), "Words")
    elif language is not None:
        source = schema.Glsl if language is Language.GLSL else schema.Hlsl
        code = buffer.member(entry.Code(), source).Text() or b""
    name, entry_point = text(entry.Name()), text(entry.EntryPoint())
    return Module(ModuleKind(entry.Kind()), name, entry_point, language if code else None, code or b"")


def _slots(buffer: FlatBuffer, owner: Any, field: str) -> tuple[BindingSlot, ...]:
    return tuple(BindingSlot(slot.Binding(), slot.Resource()) for slot in buffer.tables(owner, field))


def _segment(buffer: FlatBuffer, entry: Any) -> Segment:
    sets = tuple(
        DescriptorSet(
            position if item.Index() == layout.ABSENT else item.Index(), _slots(buffer, item, "Bindings")
        )
        for position, item in enumerate(buffer.tables(entry, "DescriptorSets"))
    )
    constants = tuple(
        ConstantBinding(item.GraphId(), item.Constant()) for item in buffer.tables(entry, "ConstantBindings")
    ) or tuple(ConstantBinding(index, index) for index in buffer.numbers(entry, "Constants"))
    ranges = tuple(
        PushConstantRange(item.Offset(), item.Size(), item.Stages())
        for item in buffer.tables(entry, "PushConstantRanges")
    )
    return Segment(
        kind=ModuleKind(entry.Kind()),
        name=text(entry.Name()),
        module=entry.Module(),
        descriptor_sets=sets,
        inputs=_slots(buffer, entry, "Inputs"),
        outputs=_slots(buffer, entry, "Outputs"),
        constants=constants,
        dispatch=buffer.numbers(entry, "Dispatch") or (0, 0, 0),
        push_constant_ranges=ranges,
    )


def _endpoints(buffer: FlatBuffer, sequence: Any, side: str) -> tuple[Endpoint, ...]:
    slots = _slots(buffer, sequence, f"{side}s")
    names = [text(name) for name in buffer.items(sequence, f"{side}Names")] or [""] * len(slots)
    if side == "Input" and len(slots) < len(names) and all(slot.binding < len(names) for slot in slots):
        # The converter drops inputs that the graph does not use, but not their names.
        names = [names[slot.binding] for slot in slots]
    if len(names) != len(slots):
        raise ValueError(f"it has {len(names)} names for {len(slots)} {side.lower()}s")
    return tuple(
        Endpoint(name or f"{side.lower()}_{index}", slot.binding, slot.resource)
        for index, (name, slot) in enumerate(zip(names, slots, strict=True))
    )


def _resource(buffer: FlatBuffer, entry: Any) -> Resource:
    shape: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()
    if (description := buffer.table(entry.Layout())) is not None:
        shape, strides = buffer.numbers(description, "Shape"), buffer.numbers(description, "Strides")
    sampler = None
    if entry.ExtraType() == schema.Extra.Sampler:
        item = buffer.member(entry.Extra(), schema.Sampler)
        sampler = SamplerConfig(
            item.MinFilter(), item.MagFilter(), item.AddressModeU(), item.AddressModeV(), item.BorderColor()
        )
    elif entry.ExtraType():
        raise ValueError(f"a resource has extra settings of unknown type {entry.ExtraType()}")
    descriptor_type, alias_group = entry.DescriptorType(), entry.AliasGroup()
    return Resource(
        category=Category(entry.Category()),
        descriptor_type=None if descriptor_type == layout.ABSENT else DescriptorType(descriptor_type),
        format=Format.of(entry.Format()),
        shape=tuple(-1 if size == layout.OLD_DYNAMIC_SIZE else size for size in shape),
        strides=strides,
        sampler=sampler,
        alias_group=None if alias_group == layout.ABSENT else alias_group,
    )


def _constant(resource: int, data: memoryview, sparsity_dimension: int) -> Constant:
    return Constant(resource, data, None if sparsity_dimension == layout.NOT_SPARSE else sparsity_dimension)


def _raw_constants(section: memoryview) -> tuple[Constant, ...]:
    header = _within(section, 0, layout.CONSTANTS_HEADER.size, "the constant section's header")
    _, count = layout.CONSTANTS_HEADER.unpack(header)
    records = _within(section, len(header), count * layout.CONSTANT_RECORD.size, "the list of constants")
    if count > MAX_ENTRIES:
        raise VgfFormatError(f"the file has more than {MAX_ENTRIES:,} constants")
    payload = section[len(header) + len(records) :]
    return tuple(
        _constant(resource, _within(payload, offset, size, f"constant {index}"), sparsity)
        for index, (resource, sparsity, size, offset) in enumerate(
            layout.CONSTANT_RECORD.iter_unpack(records)
        )
    )


def _legacy_constants(section: memoryview) -> tuple[Constant, ...]:
    if not section:
        return ()
    with _reading(section, "the constant section") as buffer:
        return tuple(
            _constant(entry.Resource(), buffer.view(entry, "Data"), entry.SparsityDimension())
            for entry in buffer.tables(buffer.root(schema.LegacyConstantTable), "Constants")
        )
