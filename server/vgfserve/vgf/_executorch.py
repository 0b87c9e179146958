"""Takes the VGF out of an ExecuTorch program that is nothing but one call to it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from vgfserve import pte
from vgfserve.vgf._errors import VgfFormatError
from vgfserve.vgf._reader import decode_vgf
from vgfserve.vgf._tables import Endpoint, Quantization, VgfFile
from vgfserve.vgf.rules import MAX_RANK

_BACKEND = "VgfBackend"
_QUANTIZE = ("quantized_decomposed::quantize_per_tensor.out", "cortex_m::quantize_per_tensor.out")
_DEQUANTIZE = ("quantized_decomposed::dequantize_per_tensor.out", "cortex_m::dequantize_per_tensor.out")

# For a value at the delegate: the position of the input or output that it stands for, and any conversion.
_Links = dict[int, tuple[int, Quantization | None]]


class _Call(NamedTuple):
    """A method's one call of its delegate."""

    arguments: tuple[int, ...]
    inputs: _Links
    outputs: _Links


def decode_program(data: memoryview) -> VgfFile:
    """The delegate's VGF, with its inputs and outputs in the program's order and their quantization."""
    try:
        program = pte.read_pte(data)
    except pte.PteFormatError as error:
        raise VgfFormatError(str(error)) from error
    method, delegate = _only_delegate(program)
    file = decode_vgf(delegate.data)
    call = _only_call(method)
    _check_arguments(method, call.arguments, file)
    given, returned = call.arguments[: len(file.inputs)], call.arguments[len(file.inputs) :]
    if not call.inputs.keys() >= set(given):
        raise _refusal("it passes the delegate a tensor that is not an input, such as stored state")
    written = {call.outputs[value][0] for value in returned if value in call.outputs}
    if not written >= {position for position, _ in _links(method.outputs).values()}:
        raise _refusal("one of its outputs does not come from the delegate")
    by_name = {each.name.removeprefix(f"{method.name}_"): each for each in program.methods}
    return replace(
        file,
        inputs=_arrange(file.inputs, given, call.inputs, by_name, "input"),
        outputs=_arrange(file.outputs, returned, call.outputs, by_name, "output"),
    )


def _refusal(reason: str) -> VgfFormatError:
    return VgfFormatError(f"the ExecuTorch program is not just one VGF delegate: {reason}")


def _damage(reason: str) -> VgfFormatError:
    return VgfFormatError(f"the ExecuTorch program is damaged: {reason}")


def _only_delegate(program: pte.Program) -> tuple[pte.Method, pte.Delegate]:
    found = [(method, delegate) for method in program.methods for delegate in method.delegates]
    if not found:
        raise _refusal("nothing in it is delegated. Export it with VgfPartitioner")
    if others := [delegate.backend for _, delegate in found if delegate.backend != _BACKEND]:
        raise _refusal(f"it delegates to {_some(others)}")
    if len(found) > 1:
        _only_call(found[0][0])  # operators left on the CPU are the likelier cause, and more use to know
        raise _refusal(f"it has {len(found)} delegates, in {_some([method.name for method, _ in found])}")
    return found[0]


def _only_call(method: pte.Method) -> _Call:
    inputs, outputs = _links(method.inputs), _links(method.outputs)
    sources, targets, calls, others = dict(inputs), dict(outputs), [], []
    for instruction in method.instructions:
        match instruction:
            case pte.DelegateCall(_, arguments):
                calls.append(arguments)
            case pte.KernelCall(name, [real, scale, zero_point, *_, stored]) if (
                name in _QUANTIZE and real in inputs
            ):
                quantization = _quantization(method.values[scale], method.values[zero_point])
                sources[stored] = inputs[real][0], quantization
            case pte.KernelCall(name, [stored, scale, zero_point, *_, real]) if (
                name in _DEQUANTIZE and real in outputs
            ):
                quantization = _quantization(method.values[scale], method.values[zero_point])
                targets[stored] = outputs[real][0], quantization
            case pte.KernelCall(name, _):
                others.append(name)
            case pte.ControlFlow():
                others.append("control flow")
    if others:
        raise _refusal(f"it is only partly delegated, and runs {_some(others)} on the CPU")
    if len(calls) != 1:
        raise _refusal(f"it calls the delegate {len(calls)} times")
    return _Call(calls[0], sources, targets)


def _check_arguments(method: pte.Method, arguments: Sequence[int], file: VgfFile) -> None:
    """By element count, since a channels-last tensor has its dimensions reordered in the VGF."""
    endpoints = file.inputs + file.outputs
    if len(arguments) != len(endpoints):
        raise _damage(f"it passes {len(arguments)} tensors to a VGF with {len(endpoints)}")
    for endpoint, value in zip(endpoints, arguments, strict=True):
        name, shape, tensor = endpoint.name, file.resources[endpoint.resource].shape, method.values[value]
        if not isinstance(tensor, pte.Tensor):
            raise _damage(f"what it passes as {name!r} is not a tensor")
        sizes = tensor.sizes
        if -1 not in shape and (len(sizes) > MAX_RANK or math.prod(sizes) != math.prod(shape)):
            raise _damage(
                f"it passes shape {list(sizes[:MAX_RANK])} as {name!r}, which has shape {list(shape)}"
            )


def _arrange(
    endpoints: Sequence[Endpoint],
    values: Sequence[int],
    links: _Links,
    methods: Mapping[str, pte.Method],
    side: str,
) -> tuple[Endpoint, ...]:
    dropped = math.inf, None  # an output that the program does not return goes last
    placed = []
    for endpoint, value in zip(endpoints, values, strict=True):
        position, quantization = links.get(value, dropped)
        # A program exported with integer inputs and outputs reports their quantization through methods.
        scale, zero_point = (methods.get(f"{side}{position}_{key}") for key in ("scale", "zp"))
        if quantization is None and scale and zero_point:
            quantization = _quantization(_first_result(scale), _first_result(zero_point))
        placed.append((position, replace(endpoint, quantization=quantization)))
    return tuple(endpoint for _, endpoint in sorted(placed, key=lambda item: item[0]))


def _first_result(method: pte.Method) -> pte.Value:
    if not method.outputs:
        raise _damage("output index 0 is out of range")
    return method.values[method.outputs[0]]


def _quantization(scale_value: pte.Value, zero_point_value: pte.Value) -> Quantization:
    scale, zero_point = _number(scale_value), _number(zero_point_value)
    if not (0 < scale < math.inf and isinstance(zero_point, int) and -(2**31) <= zero_point < 2**31):
        raise _damage(f"a tensor has scale {scale} and zero point {zero_point}")
    return Quantization(float(scale), zero_point)


def _number(value: pte.Value) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise _damage("a scale or zero point is not a number")
    return value


def _links(values: Sequence[int]) -> _Links:
    """A value that is listed twice stands for its first position."""
    return {value: (position, None) for position, value in reversed(list(enumerate(values)))}


def _some(names: Sequence[str]) -> str:
    distinct = list(dict.fromkeys(names))
    return ", ".join(name[:100] for name in distinct[:5]) + (" and more" if len(distinct) > 5 else "")
