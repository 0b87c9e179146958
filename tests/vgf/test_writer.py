import struct
import subprocess

import numpy as np
import pytest

from tests.support.models import EMPTY_GLSL, convolution_vgf, every_feature
from tests.support.tosa import VGF_DUMP
from vgfserve.vgf import BindingSlot, DescriptorSet, Language, VgfBuilder, VgfFormatError, read_vgf, write_vgf


def test_what_is_written_is_read_back():
    builder = every_feature()
    assert read_vgf(builder.to_bytes()) == builder.build()


def test_sections_are_aligned():
    data = every_feature().to_bytes()
    assert [offset % 8 for offset, _ in struct.iter_unpack("<QQ", data[16:80])] == [0] * 4


def test_vgf_dump_sees_no_difference_in_a_rewritten_file(tmp_path):
    dumps = []
    for data in (convolution_vgf(), write_vgf(read_vgf(convolution_vgf()))):
        (tmp_path / "model.vgf").write_bytes(data)
        command = [VGF_DUMP, "-i", tmp_path / "model.vgf"]
        options = ([], ["--dump-spirv", "0"], ["--dump-constant", "0"])
        dumps.append([subprocess.check_output([*command, *option]) for option in options])
    assert dumps[0] == dumps[1]


def test_lists_are_bound_in_order_and_mappings_where_they_say():
    builder = VgfBuilder()
    a, b, c = (builder.intermediate(np.int32, [4]) for _ in range(3))
    builder.shader("list", EMPTY_GLSL, inputs=[b, a], outputs=[c], dispatch=[4])
    builder.shader("map", None, inputs={(1, 3): a, (0, 2): b}, outputs={(1, 3): a}, dispatch=[1, 2])

    file = builder.build()

    first, second = file.segments
    assert first.descriptor_sets == (
        DescriptorSet(0, (BindingSlot(0, b), BindingSlot(1, a), BindingSlot(2, c))),
    )
    assert second.descriptor_sets == (
        DescriptorSet(0, (BindingSlot(2, b),)),
        DescriptorSet(1, (BindingSlot(3, a),)),
    )
    assert (first.dispatch, second.dispatch) == ((4, 1, 1), (1, 2, 1))
    assert [module.language for module in file.modules] == [Language.GLSL, None]


def test_a_constant_is_stored_dense_and_little_endian():
    values = np.arange(6, dtype=np.int32).reshape(2, 3)
    builder = VgfBuilder()
    builder.constant(np.asfortranarray(values.astype(">i4")))
    assert read_vgf(builder.to_bytes()).constants[0].data == values.tobytes()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda builder: builder.shader("s", None, inputs=[], outputs=[], dispatch=[0]), "positive numbers"),
        (
            lambda builder: builder.shader("s", None, inputs=[], outputs=[], dispatch=[1 << 32]),
            "does not fit",
        ),
        (lambda builder: builder.shader("s", None, inputs=[3], outputs=[], dispatch=[1]), "out of range"),
        (lambda builder: builder.graph("g", None, inputs=[], outputs=[], constants={0: 5}), "not a constant"),
        (lambda builder: builder.graph("g", b"\3\2\x23\7\0", inputs=[], outputs=[]), "whole number"),
        (lambda builder: builder.shader("s", "", inputs=[], outputs=[], dispatch=[1]), "is empty"),
        (lambda builder: builder.input("x", np.int8, [4], alias_group=0xFFFFFFFF), "means none"),
    ],
)
def test_mistakes_are_named(mistake, message):
    builder = VgfBuilder()
    with pytest.raises(VgfFormatError, match=message):
        mistake(builder)
        builder.to_bytes()


def test_a_misspelt_option_is_not_ignored():
    with pytest.raises(TypeError, match="stride"):
        VgfBuilder().input("x", np.int8, [4], stride=[1])


def test_a_path_is_not_taken_for_source_text(tmp_path):
    with pytest.raises(TypeError, match="Path"):
        VgfBuilder().shader("s", tmp_path / "add.comp", inputs=[], outputs=[], dispatch=[1])
