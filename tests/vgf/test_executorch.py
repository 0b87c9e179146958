from dataclasses import replace

import numpy as np
import pytest

from tests.support.pte import DEQUANTIZE, QUANTIZE, Method, program
from vgfserve.vgf import Quantization, VgfBuilder, VgfFormatError, read_vgf


@pytest.fixture(scope="module")
def vgf():
    builder = VgfBuilder()
    inputs = [builder.input(name, np.int8, [2, 3]) for name in "ab"]
    outputs = [builder.output(name, np.int8, [2, 3]) for name in "xy"]
    builder.shader("step", None, inputs=inputs, outputs=outputs, dispatch=[1])
    return builder.to_bytes()


def plain_method(name="forward", **options):
    method = Method(name)
    values = [method.tensor([2, 3]) for _ in range(4)]
    method.inputs, method.outputs = values[:2], values[2:]
    method.delegate(*values, **options)
    return method


def interface(file):
    return [(endpoint.name, endpoint.quantization) for endpoint in file.inputs + file.outputs]


@pytest.mark.parametrize("inline", [False, True])
def test_a_float_program_is_its_vgf(vgf, inline):
    method = plain_method()
    method.instruction("Free")
    assert read_vgf(program(vgf, method, inline=inline)) == read_vgf(vgf)


@pytest.mark.parametrize(
    ("quantize", "dequantize"),
    [(QUANTIZE, DEQUANTIZE), ("cortex_m::quantize_per_tensor.out", "cortex_m::dequantize_per_tensor.out")],
)
def test_order_and_quantization_are_the_programs(vgf, quantize, dequantize):
    method = Method()
    first, second, a, b, x, y, real_x = (method.tensor([2, 3]) for _ in range(7))
    method.inputs, method.outputs = [first, second], [y, real_x]
    method.convert(quantize, first, 0.5, -128, b)
    method.convert(quantize, second, 2.0, 7, a)
    method.delegate(a, b, x, y)
    method.convert(dequantize, x, 0.125, 1, real_x)

    assert interface(read_vgf(program(vgf, method))) == [
        ("b", Quantization(0.5, -128)),
        ("a", Quantization(2.0, 7)),
        ("y", None),
        ("x", Quantization(0.125, 1)),
    ]


@pytest.mark.parametrize("prefix", ["", "forward_"])
def test_integer_interfaces_report_their_quantization_through_methods(vgf, prefix):
    methods = [plain_method()]
    for name, value in {"input1_scale": 0.5, "input1_zp": -3, "output0_scale": 4.0, "output0_zp": 0}.items():
        methods.append(Method(prefix + name))
        methods[-1].outputs = [methods[-1].number(value)]

    assert interface(read_vgf(program(vgf, *methods))) == [
        ("a", None),
        ("b", Quantization(0.5, -3)),
        ("x", Quantization(4.0, 0)),
        ("y", None),
    ]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda method: method.kernel("aten::sort.values", 2, 3),
            r"partly delegated, and runs aten::sort\.values",
        ),
        (lambda method: method.convert(DEQUANTIZE, 2, 1.0, 0, method.tensor([6])), "partly delegated"),
        (lambda method: method.instruction("Jump"), "control flow"),
        (lambda method: method.delegate(0, 1, 2, 3), "calls the delegate 2 times"),
        (lambda method: method.delegate(0, backend="XnnpackBackend"), "delegates to XnnpackBackend"),
        (lambda method: method.inputs.pop(), "a tensor that is not an input"),
        (lambda method: method.outputs.append(0), "outputs does not come from the delegate"),
        (lambda method: method.convert(QUANTIZE, 0, float("nan"), 0, 1), "scale nan"),
    ],
)
def test_anything_but_one_delegate_call_is_refused_with_the_reason(vgf, change, message):
    method = plain_method()
    change(method)
    with pytest.raises(VgfFormatError, match=message):
        read_vgf(program(vgf, method))


def test_no_delegate_or_one_in_each_of_two_methods(vgf):
    with pytest.raises(VgfFormatError, match="nothing in it is delegated"):
        read_vgf(program(vgf, Method()))
    with pytest.raises(VgfFormatError, match="2 delegates, in encode, decode"):
        read_vgf(program(vgf, plain_method("encode"), plain_method("decode")))


@pytest.mark.parametrize(
    ("shapes", "message"), [([[2, 3]] * 3, "passes 3 tensors"), ([[5]] * 4, r"shape \[5\]")]
)
def test_the_call_must_fit_the_vgf(vgf, shapes, message):
    method = Method()
    method.delegate(*map(method.tensor, shapes))
    with pytest.raises(VgfFormatError, match=message):
        read_vgf(program(vgf, method))


def test_a_damaged_program(vgf):
    data = program(vgf, plain_method())
    with pytest.raises(VgfFormatError, match="cut short: the delegate's segment"):
        read_vgf(data[:-1])
    with pytest.raises(VgfFormatError, match="format ET13"):
        read_vgf(data.replace(b"ET12", b"ET13"))


def test_programs_from_the_real_exporter(shared):
    assert read_vgf(shared / "files/pte/warp_fp32.pte").segments == (
        read_vgf(shared / "cases/models/warp_fp32/model.vgf").segments
    )
    file = read_vgf(shared / "files/pte/upscaler_int8.pte")
    plain = read_vgf(shared / "cases/models/upscaler_int8/model.vgf")
    assert file.constants == plain.constants
    assert file.inputs == (replace(plain.inputs[0], quantization=Quantization(0.0032106719445437193, -128)),)
    assert file.outputs[0].quantization == Quantization(0.0035760141909122467, -128)
