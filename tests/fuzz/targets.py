"""The readers under test. Each function returns (seed bytes, reader) pairs."""

import time
from functools import partial
from pathlib import Path

import numpy as np

from tests.aten.archive import families, read_archive
from tests.compiler.motion import SPIRAL, Search, every_result
from tests.support.models import convolution_vgf, every_feature
from tests.support.pte import Method, program, quantized_program
from tests.support.tensor_shader import shifting_shader
from vgfserve import cli, pte
from vgfserve.cli.inspect_file import file_as_json
from vgfserve.compiler import (
    Budget,
    CompileError,
    MatrixShape,
    Options,
    Target,
    aten,
    compile_graph,
    read_graph,
)
from vgfserve.spirv.glslang import can_compile, compile_shader
from vgfserve.spirv.module import SpirvError
from vgfserve.spirv.reflection import reflect
from vgfserve.spirv.tensors import TensorLayout, rewrite_tensors
from vgfserve.vgf import Language, ModuleKind, VgfBuilder, VgfFormatError, read_vgf

from .mutations import damage_bytes, damage_program, damage_spirv

_SMALL = 4096  # bytes; in a larger seed, most damage would hit weights
_DEVICE = Target(
    max_bindings=16, matrix_shapes=(MatrixShape("int8", 16, 16, 32), MatrixShape("fp16", 16, 16, 16))
)
_GLSL = """#version 450
layout(local_size_x_id = 0) in;
layout(push_constant) uniform P { mat2 m[2]; };
layout(binding = 0) buffer B { vec4 b[]; };
layout(binding = 1) uniform sampler2D images[2];
vec4 fetch() { return texture(images[1], m[1][0]); }
void main() { b[0] = fetch(); }
"""


def _read_file(data):
    file_as_json(read_vgf(data))  # follows every enum of what was accepted


def _read_shader(entry_point, layouts, code):
    reflect(code, entry_point)
    reflect(rewrite_tensors(code, entry_point, layouts), entry_point)


def _read_graph(entry_point, constants, code):
    budget = Budget(max_operators=1000, max_bytes=1 << 24, deadline=time.monotonic() + 1)
    module = read_graph(code, entry_point, constants, budget)
    shapes = [tuple(2 if size < 0 else size for size in port.shape) for port in module.inputs]
    module.output_shapes(shapes)
    compile_graph(module, shapes, _DEVICE, Options(verify=True), budget)


def _read_program(damaged):
    tables = damaged if isinstance(damaged, pte.Program) else pte.read_pte(memoryview(damaged))
    budget = Budget(max_operators=20_000, max_bytes=1 << 24, deadline=time.monotonic() + 1)
    for method in aten.import_program(tables).methods.values():
        for step in method.lower(budget).steps:
            if isinstance(step, aten.GraphStep):
                shapes = [port.shape for port in step.module.inputs]
                compile_graph(step.module, shapes, _DEVICE, Options(verify=True), budget)


def _segments(files, kind):
    for file in map(read_vgf, files):
        for segment in file.segments:
            module = file.modules[segment.module]
            if (
                segment.kind is kind
                and module.language is Language.SPIRV
                and 20 < len(module.code) < 4 * _SMALL
            ):
                yield file, segment, module


def vgf_seeds(corpus):
    files = [every_feature().to_bytes(), convolution_vgf()] * (1 + len(corpus) // 16) + corpus
    return [(data, _read_file) for data in files if len(data) < _SMALL]


def pte_seeds(corpus):
    builder = VgfBuilder()
    builder.input("x", np.int8, [4])
    builder.output("y", np.int8, [2])
    method, scale, zero_point = Method(), Method("input0_scale"), Method("input0_zp")
    method.inputs, method.outputs = [method.tensor([4])], [method.tensor([2])]
    method.delegate(0, 1)
    scale.outputs, zero_point.outputs = [scale.number(0.5)], [zero_point.number(1)]
    return [
        (quantized_program(builder.to_bytes(), [4], [2]), _read_file),
        (program(builder.to_bytes(), method, scale, zero_point, inline=True), _read_file),
    ]


def program_seeds(_):
    return [(case.program, _read_program) for family in families() for case in read_archive(family).values()]


def shader_seeds(corpus):
    layout = TensorLayout((4,), np.dtype(np.uint32))
    read = partial(_read_shader, "main", {(0, 0): layout, (0, 1): layout})
    seeds = [(shifting_shader(), read)] * 2
    if can_compile(Language.GLSL):
        seeds.append((compile_shader(_GLSL, Language.GLSL), read))
    for file, segment, module in _segments(corpus, ModuleKind.COMPUTE):
        resources = {
            (group.index, slot.binding): file.resources[slot.resource]
            for group in segment.descriptor_sets
            for slot in group.bindings
        }
        layouts = {
            key: TensorLayout(item.shape, item.format.dtype, item.strides) for key, item in resources.items()
        }
        seeds.append((bytes(module.code), partial(_read_shader, module.entry_point, layouts)))
    return seeds


def graph_seeds(corpus):
    digits = (Path(cli.__file__).parent / "demo_model/digits.vgf").read_bytes()
    motion = every_result(Search(search_pattern=SPIRAL), (1, 2, 4, 6), (1, 2, 4, 6))
    return [
        (bytes(module.code), partial(_read_graph, module.entry_point, file.graph_constants(segment)))
        for file, segment, module in _segments([convolution_vgf(), digits, motion, *corpus], ModuleKind.GRAPH)
    ]


# For each: its seeds, how they are damaged, and the errors that it may raise.
TARGETS = {
    "vgf": (vgf_seeds, damage_bytes, VgfFormatError),
    "pte": (pte_seeds, damage_bytes, VgfFormatError),
    "program": (program_seeds, damage_program, (pte.PteFormatError, CompileError)),
    "shader": (shader_seeds, damage_spirv, SpirvError),
    "graph": (graph_seeds, damage_spirv, CompileError),
}
