"""Specialisation constants become plain ones, of the type that the module declares."""

import numpy as np
import pytest

from vgfserve.spirv.enums import Op
from vgfserve.spirv.glslang import compile_shader
from vgfserve.spirv.module import Module, SpirvError, assemble
from vgfserve.spirv.reflection import reflect
from vgfserve.spirv.specialization import specialize
from vgfserve.vgf import Language

TYPES = {
    "int8": (Op.TYPE_INT, (1, 8, 1)),
    "signless8": (Op.TYPE_INT, (1, 8, 0)),
    "int32": (Op.TYPE_INT, (1, 32, 1)),
    "int64": (Op.TYPE_INT, (1, 64, 1)),
    "float16": (Op.TYPE_FLOAT, (1, 16)),
    "float64": (Op.TYPE_FLOAT, (1, 64)),
    "bool": (Op.TYPE_BOOL, (1,)),
}


def module_with(kind):
    """Constant 7 has this type."""
    constant = (49, (1, 2)) if kind == "bool" else (Op.SPEC_CONSTANT, (1, 2, 0))
    return assemble(0x10000, 3, [(Op.DECORATE, (2, 1, 7)), TYPES[kind], constant])


@pytest.mark.parametrize(
    ("kind", "value", "words"),
    [
        ("int8", -2, (0xFFFFFFFE,)),
        ("signless8", -2, (0xFE,)),
        ("signless8", 255, (0xFF,)),
        ("int32", np.int64(5), (5,)),
        ("int64", -(1 << 32), (0, 0xFFFFFFFF)),
        ("float16", 1, (0x3C00,)),
        ("float64", np.float32(2), (0, 0x40000000)),
    ],
)
def test_a_value_takes_the_declared_type(kind, value, words):
    result = Module.parse(specialize(module_with(kind), {7: value}))
    assert result.instructions == [TYPES[kind], (Op.CONSTANT, (1, 2, *words))]


@pytest.mark.parametrize(
    ("kind", "value"), [("int8", 128), ("int32", 1.5), ("int32", "1"), ("float16", 1e6), ("bool", 2)]
)
def test_a_value_that_does_not_fit_is_refused(kind, value):
    with pytest.raises(SpirvError, match=f"constant 7 is .* cannot hold {value!r}"):
        specialize(module_with(kind), {7: value})


def test_an_unknown_id_lists_the_known_ones():
    with pytest.raises(SpirvError, match=r"no specialisation constant 8; the module has \[7\]"):
        specialize(module_with("bool"), {8: True})


def test_a_constant_without_a_type_is_malformed():
    code = assemble(0x10000, 3, [(Op.DECORATE, (2, 1, 7)), (Op.SPEC_CONSTANT, (1, 2, 0))])
    with pytest.raises(SpirvError, match="malformed"):
        specialize(code, {7: 1})


def test_sizes_follow_the_values_and_the_module_stays_valid(glslang, spirv_val):
    source = """#version 450
        layout(local_size_x_id = 0, local_size_y = 2) in;
        layout(constant_id = 1) const int count = 1;
        const ivec2 computed = ivec2(count + 1, 0);
        shared float tile[count];
        layout(binding = 0) buffer Y { ivec2 y; };
        void main() { y = computed + int(tile[y.x]); }"""
    code = specialize(compile_shader(source, Language.GLSL), {0: 16, 1: 10})
    spirv_val(code, "vulkan1.2")
    interface = reflect(code, "main")
    assert (interface.local_size, interface.shared_bytes) == ((16, 2, 1), 40)
