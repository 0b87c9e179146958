"""Takes the VGF out of an ExecuTorch program that is nothing but one call to it."""

import math
import struct
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from vgfserve.vgf._errors import VgfFormatError
from vgfserve.vgf._flatbuffer import FlatBuffer, reading, text
from vgfserve.vgf._generated import pte as schema
from vgfserve.vgf._reader import decode_vgf, within
from vgfserve.vgf._tables import Endpoint, Quantization, VgfFile

_IDENTIFIER = b"ET12"
_EXTENDED_HEADER = struct.Struct("<8x2s6x8xQ")  # tag, and where the segments start
_BACKEND = "VgfBackend"
_QUANTIZE = ("quantized_decomposed::quantize_per_tensor.out", "cortex_m::quantize_per_tensor.out")
_DEQUANTIZE = ("quantized_decomposed::dequantize_per_tensor.out", "cortex_m::dequantize_per_tensor.out")
_NUMBERS = {schema.Content.Integer: schema.Integer, schema.Content.Real: schema.Real}

# For a value at the delegate: the program's input or output that it stands for, and any conversion.
_Links = dict[int, tuple[int, Quantization | None]]


def is_program(data: memoryview) -> bool:
    return data[4:6] == _IDENTIFIER[:2] and bytes(data[6:8]).isdigit()


def decode_program(data: memoryview) -> VgfFile:
    """The delegate's VGF, with its inputs and outputs in the program's order and their quantization."""
    if data[4:8] != _IDENTIFIER:
        raise VgfFormatError(f"the ExecuTorch program has format {bytes(data[4:8]).decode()}, not ET12")
    with reading(data, "the ExecuTorch program") as buffer:
        program = buffer.root(schema.Program)
        methods = [_Method(buffer, table) for table in buffer.tables(program, "Methods")]
        method, delegate = _only_delegate(methods)
        file = decode_vgf(_delegate_data(buffer, data, program, delegate))
        arguments, sources, targets = method.follow_calls()
        count = len(file.inputs)
        if len(arguments) != count + len(file.outputs):
            raise ValueError(f"it passes {len(arguments)} tensors to a VGF with {count + len(file.outputs)}")
        for endpoint, value in zip(file.inputs + file.outputs, arguments, strict=True):
            method.check_size(value, endpoint.name, file.resources[endpoint.resource].shape)
        if not sources.keys() >= set(arguments[:count]):
            raise _refusal("it passes the delegate a tensor that is not an input, such as stored state")
        if not {targets[value][0] for value in arguments[count:] if value in targets} >= set(
            method.positions
        ):
            raise _refusal("one of its outputs does not come from the delegate")
        by_name = {item.name.removeprefix(f"{method.name}_"): item for item in methods}
        return replace(
            file,
            inputs=_arrange(file.inputs, arguments[:count], sources, by_name, "input"),
            outputs=_arrange(file.outputs, arguments[count:], targets, by_name, "output"),
        )


def _refusal(reason: str) -> VgfFormatError:
    return VgfFormatError(f"the ExecuTorch program is not just one VGF delegate: {reason}")


class _Method:
    def __init__(self, buffer: FlatBuffer, table: Any) -> None:
        self.name = text(table.Name())
        self.delegates = list(buffer.tables(table, "Delegates"))
        self._buffer = buffer
        self._table = table
        self._values = list(buffer.tables(table, "Values"))
        self._inputs = buffer.numbers(table, "Inputs")
        self._outputs = buffer.numbers(table, "Outputs")

    @property
    def positions(self) -> list[int]:
        """Of its distinct outputs."""
        return [position for position, _ in _links(self._outputs).values()]

    def constant(self) -> float:
        """What a method that only returns a number returns."""
        return self._number(_pick(self._outputs, 0, "output"))

    def follow_calls(self) -> tuple[tuple[int, ...], _Links, _Links]:
        """The delegate's arguments, and how values relate to the inputs and to the outputs."""
        buffer = self._buffer
        operators = [
            f"{text(op.Name())}.{text(op.Overload())}" for op in buffer.tables(self._table, "Operators")
        ]
        inputs, outputs = _links(self._inputs), _links(self._outputs)
        sources, targets, calls, others = dict(inputs), dict(outputs), [], []
        for chain in buffer.tables(self._table, "Chains"):
            for instruction in buffer.tables(chain, "Instructions"):
                if instruction.ActionType() == schema.Action.DelegateCall:
                    calls.append(
                        buffer.numbers(buffer.member(instruction.Action(), schema.DelegateCall), "Arguments")
                    )
                elif instruction.ActionType() == schema.Action.KernelCall:
                    call = buffer.member(instruction.Action(), schema.KernelCall)
                    name = _pick(operators, call.Target(), "operator")
                    values = buffer.numbers(call, "Arguments")  # tensor, scale, zero point, ..., result
                    if name in _QUANTIZE and len(values) > 3 and values[0] in inputs:
                        sources[values[-1]] = inputs[values[0]][0], self._quantization(values)
                    elif name in _DEQUANTIZE and len(values) > 3 and values[-1] in outputs:
                        targets[values[0]] = outputs[values[-1]][0], self._quantization(values)
                    else:
                        others.append(name)
                elif instruction.ActionType() != schema.Action.Free:
                    others.append("control flow")
        if others:
            raise _refusal(f"it is only partly delegated, and runs {_some(others)} on the CPU")
        if len(calls) != 1:
            raise _refusal(f"it calls the delegate {len(calls)} times")
        return calls[0], sources, targets

    def check_size(self, value: int, name: str, shape: Sequence[int]) -> None:
        """By element count, since a channels-last tensor has its dimensions reordered in the VGF."""
        entry = _pick(self._values, value, "value")
        if entry.ContentType() != schema.Content.Tensor:
            raise ValueError(f"what it passes as {name!r} is not a tensor")
        sizes = self._buffer.numbers(self._buffer.member(entry.Content(), schema.Tensor), "Sizes")
        if -1 not in shape and (len(sizes) > 32 or math.prod(sizes) != math.prod(shape)):
            raise ValueError(f"it passes shape {list(sizes[:32])} as {name!r}, which has shape {list(shape)}")

    def _quantization(self, arguments: Sequence[int]) -> Quantization:
        return _quantization(self._number(arguments[1]), self._number(arguments[2]))

    def _number(self, value: int) -> float:
        entry = _pick(self._values, value, "value")
        if entry.ContentType() not in _NUMBERS:
            raise ValueError("a scale or zero point is not a number")
        number: float = self._buffer.member(entry.Content(), _NUMBERS[entry.ContentType()]).Value()
        return number


def _quantization(scale: float, zero_point: float) -> Quantization:
    if not (0 < scale < math.inf and isinstance(zero_point, int) and -(2**31) <= zero_point < 2**31):
        raise ValueError(f"a tensor has scale {scale} and zero point {zero_point}")
    return Quantization(float(scale), zero_point)


def _links(values: Sequence[int]) -> _Links:
    return {value: (position, None) for position, value in reversed(list(enumerate(values)))}


def _pick(items: Sequence[Any], index: int, what: str) -> Any:
    if not 0 <= index < len(items):
        raise ValueError(f"{what} index {index} is out of range")
    return items[index]


def _some(names: Sequence[str]) -> str:
    distinct = list(dict.fromkeys(names))
    return ", ".join(name[:100] for name in distinct[:5]) + (" and more" if len(distinct) > 5 else "")


def _only_delegate(methods: Sequence[_Method]) -> tuple[_Method, Any]:
    found = [(method, delegate) for method in methods for delegate in method.delegates]
    backends = [text(delegate.Backend()) for _, delegate in found]
    if not found:
        raise _refusal("nothing in it is delegated. Export it with VgfPartitioner")
    if others := [backend for backend in backends if backend != _BACKEND]:
        raise _refusal(f"it delegates to {_some(others)}")
    if len(found) > 1:
        found[0][0].follow_calls()  # operators left on the CPU are the likelier cause, and more use to know
        raise _refusal(f"it has {len(found)} delegates, in {_some([method.name for method, _ in found])}")
    return found[0]


def _delegate_data(buffer: FlatBuffer, data: memoryview, program: Any, delegate: Any) -> memoryview:
    reference = buffer.table(delegate.Data())
    if reference is None:
        raise ValueError("its delegate has no data")
    if reference.Location() == schema.Location.Inline:
        return buffer.view(
            _pick(list(buffer.tables(program, "InlineData")), reference.Index(), "data"), "Data"
        )
    segment = _pick(list(buffer.tables(program, "Segments")), reference.Index(), "segment")
    tag, base = _EXTENDED_HEADER.unpack_from(data)
    if tag != b"eh":
        raise ValueError("it has segments but no extended header")
    return within(data, base + segment.Offset(), segment.Size(), "the delegate's segment")


def _arrange(
    endpoints: Sequence[Endpoint],
    values: Sequence[int],
    links: _Links,
    methods: dict[str, _Method],
    side: str,
) -> tuple[Endpoint, ...]:
    placed = []
    for endpoint, value in zip(endpoints, values, strict=True):
        position, quantization = links.get(
            value, (math.inf, None)
        )  # an output that the program drops is last
        # A program exported with integer inputs and outputs reports their quantization through methods.
        scale, zero_point = (methods.get(f"{side}{position}_{key}") for key in ("scale", "zp"))
        if quantization is None and scale and zero_point:
            quantization = _quantization(scale.constant(), zero_point.constant())
        placed.append((position, replace(endpoint, quantization=quantization)))
    return tuple(endpoint for _, endpoint in sorted(placed, key=lambda item: item[0]))
