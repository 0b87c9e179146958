import struct
import subprocess
import sys
import tracemalloc
from dataclasses import replace
from pathlib import Path

import flatbuffers
import numpy as np
import pytest

from tests.support.models import convolution_vgf, every_feature
from vgfserve.vgf import (
    BindingSlot,
    Category,
    ConstantBinding,
    DescriptorSet,
    Format,
    Language,
    ModuleKind,
    PushConstantRange,
    SamplerConfig,
    VgfBuilder,
    VgfFormatError,
    _writer,
    read_vgf,
    write_vgf,
)
from vgfserve.vgf._generated import vgf as schema

ROOT = Path(__file__).parents[2]
MODULES, SEQUENCE, RESOURCES, CONSTANTS = range(4)
INT64_MIN = -(2**63)


def sections(data):
    return [data[offset : offset + size] for offset, size in struct.iter_unpack("<QQ", data[16:80])]


def with_section(data, index, content, padding=b""):
    parts = sections(data)
    parts[index] = content
    header, body = bytearray(data[:128]), b""
    for position, part in enumerate(parts):
        body += padding
        struct.pack_into("<QQ", header, 16 + 16 * position, 128 + len(body), len(part))
        body += part
    return bytes(header) + body


def pack(table):
    builder = flatbuffers.Builder()
    builder.Finish(table.Pack(builder))
    return bytes(builder.Output())


def with_sequence(data, edit):
    table = schema.SequenceTableT.InitFromPackedBuf(sections(data)[SEQUENCE])
    edit(table)
    return with_section(data, SEQUENCE, pack(table))


def test_generated_code_is_current(tmp_path):
    environment = {"PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin"}
    subprocess.run([ROOT / "scripts/generate-schemas", tmp_path], check=True, env=environment)
    for name in ("vgf", "pte"):
        checked_in = ROOT / f"server/vgfserve/{name}/_generated/{name}.py"
        assert (tmp_path / f"{name}.py").read_text() == checked_in.read_text(), "run scripts/generate-schemas"


def test_reads_what_the_converter_writes(tmp_path):
    (tmp_path / "model.vgf").write_bytes(convolution_vgf())

    file = read_vgf(tmp_path / "model.vgf")

    (segment,) = file.segments
    assert file.version == (0, 5, 0)
    assert [endpoint.name for endpoint in file.inputs + file.outputs] == ["input_0", "output_0"]
    assert file.resources[file.inputs[0].resource].shape == (1, 4, 4, 4)
    assert (segment.kind, file.modules[segment.module].language) == (ModuleKind.GRAPH, Language.SPIRV)
    np.testing.assert_array_equal(np.frombuffer(file.graph_constants(segment)[0], "f4"), np.arange(144) / 64)


def test_constants_are_not_copied():
    builder = VgfBuilder()
    builder.constant(np.zeros(1 << 24, np.int8))
    data = builder.to_bytes()
    tracemalloc.start()
    file = read_vgf(data)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(file.constants[0].data) == 1 << 24
    assert peak < 1 << 22


def test_old_magic_unaligned_sections_and_legacy_constants():
    data = convolution_vgf()
    expected = read_vgf(data)
    table = schema.LegacyConstantTableT()
    table.constants = []
    for constant in expected.constants:
        entry = schema.LegacyConstantT()
        entry.resource, entry.sparsityDimension = constant.resource, -1
        entry.data = np.frombuffer(constant.data, np.uint8)
        table.constants.append(entry)
    data = with_sequence(data, lambda sequence: setattr(sequence.segments[0], "constantBindings", None))
    data = with_section(data, CONSTANTS, pack(table), padding=b"\xff")
    data = struct.pack("<I", 0xF0E1D2C3) + data[4:8] + bytes([0, 3, 0]) + data[11:]

    assert read_vgf(data) == replace(expected, version=(0, 3, 0))


def test_inputs_that_the_converter_dropped_are_counted():
    def edit(sequence):
        sequence.inputNames = ["a", "b", "c", "d"]
        sequence.inputs[0].binding, sequence.inputs[1].binding = 0, 2

    data = every_feature().to_bytes()
    file = read_vgf(with_sequence(data, edit))

    assert [endpoint.name for endpoint in file.inputs] == ["a", "c"]
    assert (file.dropped_inputs, read_vgf(data).dropped_inputs) == (2, 0)


def test_missing_names_and_set_indexes_come_from_positions():
    def edit(sequence):
        sequence.inputNames, sequence.outputNames = None, ["", "named"]
        for descriptor_set in sequence.segments[0].descriptorSets:
            descriptor_set.index = 0xFFFFFFFF

    file = read_vgf(with_sequence(every_feature().to_bytes(), edit))

    assert [endpoint.name for endpoint in file.inputs + file.outputs] == [
        "input_0",
        "input_1",
        "output_0",
        "named",
    ]
    assert [descriptor_set.index for descriptor_set in file.segments[0].descriptor_sets] == [0, 1]


def test_every_prefix_of_a_file_is_cut_short():
    data = convolution_vgf()
    for size in range(4, len(data)):
        with pytest.raises(VgfFormatError, match="cut short"):
            read_vgf(data[:size])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "not a VGF file: it is empty"),
        (lambda data: b"\x93NUMPY" + data, "not a VGF file.*NUMPY"),
        (lambda data: data[:9] + b"\6" + data[10:], r"newer format, VGF 0\.6\.0"),
        (lambda data: data[:8] + b"\1\0" + data[10:], r"newer format, VGF 1\.0\.0"),
        (lambda data: with_section(data, MODULES, b"\xff" * 64), "module section is damaged"),
        (lambda data: with_section(data, RESOURCES, b""), "resource section is damaged"),
        (lambda data: with_section(data, CONSTANTS, b"CONST00\0" + b"\xff" * 8), "list of constants"),
        (lambda data: with_section(data, CONSTANTS, sections(data)[CONSTANTS][:-8]), "cut short: constant 1"),
        (lambda data: data.replace(b"\7\0\0\0picture", b"\7\0\0\1picture"), "a string runs past its end"),
        (lambda data: data.replace(b"picture", b"pict\xffre"), "sequence section is damaged.*utf-8"),
        (lambda data: with_sequence(data, lambda table: table.inputNames.pop()), "1 names for 2 inputs"),
    ],
)
def test_damage_is_named(damage, message):
    with pytest.raises(VgfFormatError, match=message):
        read_vgf(damage(every_feature().to_bytes()))


@pytest.mark.parametrize(
    ("table", "index", "change", "message"),
    [
        ("segments", 0, {"module": 4}, "segment 0: module index 4 is out of range"),
        ("segments", 0, {"module": 3}, "its module is GRAPH"),
        ("segments", 1, {"inputs": (BindingSlot(0, 99),)}, "segment 1: resource index 99 is out of range"),
        ("segments", 1, {"outputs": (BindingSlot(0, 99),)}, "resource index 99"),
        ("segments", 1, {"descriptor_sets": (DescriptorSet(0, (BindingSlot(0, 99),)),)}, "resource index 99"),
        (
            "segments",
            1,
            {"descriptor_sets": (DescriptorSet(0, (BindingSlot(0, 0), BindingSlot(0, 1))),)},
            r"binding \(0, 0\) appears 2",
        ),
        ("segments", 3, {"constants": (ConstantBinding(0, 2),)}, "constant index 2 is out of range"),
        (
            "segments",
            3,
            {"constants": (ConstantBinding(0, 0), ConstantBinding(0, 1))},
            "id 0 appears 2 times",
        ),
        ("segments", 0, {"dispatch": (1, 1)}, "2 numbers, not 3"),
        ("segments", 0, {"push_constant_ranges": (PushConstantRange(2, 4),)}, "multiples of 4"),
        ("inputs", 0, {"resource": 99}, "input 0: resource index 99 is out of range"),
        ("outputs", 0, {"resource": 6}, "cannot be bound"),
        ("outputs", 0, {"name": "scalar"}, "output name 'scalar' appears 2 times"),
        ("constants", 0, {"resource": 99}, "constant 0: resource index 99 is out of range"),
        ("constants", 0, {"resource": 0}, "not a constant"),
        ("constants", 0, {"sparsity_dimension": -2}, "sparsity dimension -2"),
        ("constants", 0, {"sparsity_dimension": 1}, "sparsity dimension 1"),
        ("resources", 6, {"shape": (1 << 40,)}, "constant 0 is cut short"),
        ("resources", 6, {"shape": (-1,)}, "dynamic shape"),
        ("resources", 6, {"alias_group": 0}, "cannot be in an alias group"),
        ("resources", 1, {"shape": (-2, 3)}, "negative dimension"),
        ("resources", 1, {"shape": (1,) * 33}, "33 dimensions"),
        ("resources", 1, {"strides": (1,)}, "1 strides for 2 dimensions"),
        ("resources", 1, {"strides": (-3, 1)}, "negative stride"),
        ("resources", 1, {"descriptor_type": None}, "no descriptor type"),
        (
            "resources",
            0,
            {"sampler": SamplerConfig(border_color=6)},
            "unknown filter, address mode or border",
        ),
        ("modules", 3, {"language": Language.GLSL}, "must be SPIR-V"),
    ],
)
def test_reader_and_writer_refuse_inconsistent_tables(table, index, change, message, monkeypatch):
    file = every_feature().build()
    entries = list(getattr(file, table))
    entries[index] = replace(entries[index], **change)
    file = replace(file, **{table: tuple(entries)})
    with pytest.raises(VgfFormatError, match=message):
        write_vgf(file)

    monkeypatch.setattr(_writer, "validate", lambda file: None)
    data = write_vgf(file)
    with pytest.raises(VgfFormatError, match=message):
        read_vgf(data)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"format": 131}, "format 131 is not supported"), ({"category": 9}, "9 is not a valid Category")],
)
def test_unknown_enum_values(change, message):
    data = every_feature().to_bytes()
    table = schema.ResourceTableT.InitFromPackedBuf(sections(data)[RESOURCES])
    vars(table.resources[0]).update(change)
    with pytest.raises(VgfFormatError, match=message):
        read_vgf(with_section(data, RESOURCES, pack(table)))


def with_layout(index, **fields):
    data = every_feature().to_bytes()
    table = schema.ResourceTableT.InitFromPackedBuf(sections(data)[RESOURCES])
    vars(table.resources[index].layout).update(fields)
    return with_section(data, RESOURCES, pack(table))


def test_older_converters_write_a_dynamic_dimension_as_int64_min():
    file = read_vgf(with_layout(1, shape=[INT64_MIN, 3]))
    assert file.resources[1].shape == (-1, 3)
    assert write_vgf(file) == every_feature().to_bytes()


@pytest.mark.parametrize(
    ("index", "fields", "message"),
    [
        (1, {"shape": [INT64_MIN + 1, 3]}, "negative dimension"),
        (1, {"strides": [INT64_MIN, 1]}, "negative stride"),
        (6, {"shape": [INT64_MIN]}, r"constant 0 has the dynamic shape \[-1\]"),
    ],
)
def test_int64_min_stands_for_nothing_else(index, fields, message):
    with pytest.raises(VgfFormatError, match=message):
        read_vgf(with_layout(index, **fields))


def test_shared_offsets_cannot_unfold_into_a_billion_tables():
    builder = flatbuffers.Builder()

    def repeat(offset):
        builder.StartVector(4, 1000, 4)
        for _ in range(1000):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()

    child = schema.BindingSlotT().Pack(builder)
    for kind, field in (
        ("DescriptorSet", "Bindings"),
        ("Segment", "DescriptorSets"),
        ("SequenceTable", "Segments"),
    ):
        vector = repeat(child)
        getattr(schema, f"{kind}Start")(builder)
        getattr(schema, f"{kind}Add{field}")(builder, vector)
        child = builder.EndObject()
    builder.Finish(child)

    with pytest.raises(VgfFormatError, match="far more data than it holds"):
        read_vgf(with_section(convolution_vgf(), SEQUENCE, bytes(builder.Output())))


@pytest.mark.parametrize(
    ("name", "value", "dtype", "components"),
    [
        ("R8_SINT", 14, "int8", 1),
        ("R8G8B8A8_UNORM", 37, "uint8", 4),
        ("B8G8R8A8_SRGB", 50, "uint8", 4),
        ("R16G16_SFLOAT", 83, "float16", 2),
        ("R32G32B32A32_SFLOAT", 109, "float32", 4),
        ("R64_SINT", 111, "int64", 1),
        ("R16_SFLOAT_FPENCODING_BFLOAT16_ARM", 1000460001, "bfloat16", 1),
    ],
)
def test_formats(name, value, dtype, components):
    found = Format.of(value)
    assert found is Format.of(name.lower()) is Format.of(f"VK_FORMAT_{name}")
    assert (found.dtype.name, found.components) == (dtype, components)


def test_the_format_for_a_dtype_does_not_normalise():
    assert Format.from_dtype(np.uint8, 4).name == "VK_FORMAT_R8G8B8A8_UINT"
    assert Format.from_dtype(">u4").name == "VK_FORMAT_R32_UINT"
    with pytest.raises(VgfFormatError, match="complex64"):
        Format.from_dtype(np.complex64)


def test_every_file_of_the_corpus_is_read(shared):
    paths = [*shared.glob("cases/*/*/model.vgf"), *shared.glob("files/legacy/*.vgf")]
    assert paths
    for path in paths:
        file = read_vgf(path)
        assert {file.resources[endpoint.resource].category for endpoint in file.inputs} == {Category.INPUT}
