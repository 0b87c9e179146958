"""Writes ExecuTorch programs that call a delegate, as its exporter lays them out."""

import struct

import flatbuffers
import numpy as np

from vgfserve.pte._generated import pte as schema

QUANTIZE = "quantized_decomposed::quantize_per_tensor.out"
DEQUANTIZE = "quantized_decomposed::dequantize_per_tensor.out"


def _table(name, /, **fields):
    table = getattr(schema, f"{name}T")()
    vars(table).update(fields)
    return table


class Method:
    """Values are indices. Set `inputs` and `outputs` to lists of them."""

    def __init__(self, name="forward"):
        self.name, self.inputs, self.outputs = name, [], []
        self._values, self._instructions, self._operators, self._backends = [], [], [], []

    def tensor(self, shape, dim_order=None, **fields):
        return self._value("Tensor", sizes=list(shape), dimOrder=dim_order, **fields)

    def planned(self, shape, offset, **fields):
        """A float32 tensor at an address."""
        allocation = _table("Allocation", arena=1, offsetLow=offset)
        return self.tensor(shape, scalarType=6, allocation=allocation, **fields)

    def boolean(self, value):
        return self._value("Boolean", value=value)

    def list_of(self, kind, *items):
        return self._value(kind, items=list(items))

    def number(self, value):
        return self._value("Real" if isinstance(value, float) else "Integer", value=value)

    def kernel(self, operator, *arguments):
        name, overload = operator.split(".")
        self._operators.append(_table("Operator", name=name, overload=overload))
        self.instruction("KernelCall", target=len(self._operators) - 1, arguments=list(arguments))

    def convert(self, operator, source, scale, zero_point, result):
        self.kernel(operator, source, *map(self.number, (scale, zero_point, -128, 127, 1)), result, result)

    def delegate(self, *arguments, backend="VgfBackend"):
        self._backends.append(backend)
        self.instruction("DelegateCall", target=len(self._backends) - 1, arguments=list(arguments))

    def instruction(self, kind, **fields):
        action = {"actionType": getattr(schema.Action, kind), "action": _table(kind, **fields)}
        self._instructions.append(_table("Instruction", **action))

    def table(self, location):
        data = _table("DataReference", location=location, index=0)
        return _table(
            "Method",
            name=self.name,
            values=self._values,
            inputs=self.inputs,
            outputs=self.outputs,
            chains=[_table("Chain", instructions=self._instructions)],
            operators=self._operators,
            delegates=[_table("Delegate", backend=backend, data=data) for backend in self._backends],
        )

    def _value(self, kind, **fields):
        content = {"contentType": getattr(schema.Content, kind), "content": _table(kind, **fields)}
        self._values.append(_table("Value", **content))
        return len(self._values) - 1


def program(vgf, *methods, inline=False, constants=()):
    """`constants` are bytes, with the data indices 1 and up."""
    location = schema.Location.Inline if inline else schema.Location.Segment
    table = _table(
        "Program",
        methods=[method.table(location) for method in methods],
        inlineData=[_table("InlineData", data=np.frombuffer(vgf, np.uint8))] if inline else [],
        inlineConstants=[
            _table("InlineData", data=np.frombuffer(each, np.uint8)) for each in (b"", *constants)
        ],
        segments=[] if inline else [_table("Segment", offset=16, size=len(vgf))],
    )
    builder = flatbuffers.Builder()
    builder.Finish(table.Pack(builder), b"ET12")
    data = bytes(builder.Output())
    if inline:
        return data
    # The extended header goes in after the identifier. Offsets are relative, so only the root's changes.
    size = len(data) + 32
    header = struct.pack(
        "<I4s4sIQQQ", struct.unpack_from("<I", data)[0] + 32, b"ET12", b"eh00", 32, size, size, 0
    )
    return header + data[8:] + bytes(16) + vgf


def quantized_program(vgf, input_shape, output_shape):
    """Float in and out, around a VGF with one integer input and output."""
    method = Method()
    real_in, stored_in, stored_out, real_out = map(method.tensor, [input_shape] * 2 + [output_shape] * 2)
    method.inputs, method.outputs = [real_in], [real_out]
    method.convert(QUANTIZE, real_in, 0.5, -128, stored_in)
    method.delegate(stored_in, stored_out)
    method.convert(DEQUANTIZE, stored_out, 0.25, 3, real_out)
    return program(vgf, method)
