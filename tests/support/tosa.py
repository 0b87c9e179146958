"""Fixtures from TOSA MLIR text: a VGF from Arm's converter, and answers from the TOSA reference model.

graph = Graph()
x = graph.input((1, 8), "i8")
y = graph.op("clamp", [x], x.type, min_val=np.int8(0), max_val=np.int8(6), nan_mode="PROPAGATE")
text = graph.mlir(y)
vgf = convert(text)                  # the tensors are named input_0... and output_0...
(expected,) = reference(text, [array])
"""

import functools
import json
import math
import os
import re
import subprocess
import sysconfig
import tempfile
from dataclasses import dataclass
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

DTYPES = {
    "i1": np.dtype(np.bool_),
    "i8": np.dtype(np.int8),
    "i4": np.dtype(np.int8),
    "i16": np.dtype(np.int16),
    "i32": np.dtype(np.int32),
    "i48": np.dtype(np.int64),
    "f16": np.dtype(np.float16),
    "f32": np.dtype(np.float32),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "f8E4M3FN": np.dtype(ml_dtypes.float8_e4m3fn),
    "f8E5M2": np.dtype(ml_dtypes.float8_e5m2),
}
_ELEMENTS = {dtype: element for element, dtype in DTYPES.items() if element != "i4"}
_ENUMS = {"nan_mode": "nan_mode", "rounding_mode": "rounding_mode", "mode": "resize_mode"}
_I64_ATTRIBUTES = {"dilation", "kernel", "out_pad", "pad", "stride"}
_PACKAGES = Path(sysconfig.get_path("platlib"))
CONVERTER = _PACKAGES / "model_converter/binaries/bin/model-converter"
VGF_DUMP = _PACKAGES / "vgf_lib/binaries/bin/vgf_dump"
_TOSA_TOOLS = _PACKAGES / "tosa_tools/bin"


class TosaError(Exception):
    """A tool refused the graph."""


class UnpredictableError(TosaError):
    """The data breaks a REQUIRE of the specification, so any result is allowed."""


@dataclass(frozen=True)
class Type:
    shape: tuple  # -1 is dynamic
    element: str  # a key of DTYPES

    @property
    def dtype(self):
        return DTYPES[self.element]

    def __str__(self):
        return (
            "tensor<" + "".join("?x" if size < 0 else f"{size}x" for size in self.shape) + f"{self.element}>"
        )


@dataclass(frozen=True)
class Value:
    name: str
    type: Type | str

    @property
    def shape(self):
        return self.type.shape

    @property
    def element(self):
        return self.type.element


@dataclass(frozen=True)
class Operation:
    name: str
    inputs: list
    results: list
    attributes: dict  # for a constant, its `values`


def tensor(shape, element):
    """A tensor type. The element is an MLIR name such as "i48", or a NumPy type."""
    name = element if isinstance(element, str) else _ELEMENTS[np.dtype(element)]
    return Type(tuple(int(size) for size in shape), name)


class Graph:
    """Builds the text of a TOSA graph."""

    def __init__(self):
        self.inputs = []
        self.operations = []

    def input(self, shape, element):
        self.inputs.append(Value(f"%arg{len(self.inputs)}", tensor(shape, element)))
        return self.inputs[-1]

    def constant(self, values, element=None):
        array = np.asarray(values, DTYPES.get(element))
        kind = tensor(array.shape, element or array.dtype)
        return self._add("const", [], [kind], {"values": array})[0]

    def shape(self, sizes):
        """A !tosa.shape operand, as RESHAPE, SLICE, PAD, TILE and RESIZE take."""
        return self._add("const_shape", [], [f"!tosa.shape<{len(sizes)}>"], {"values": np.int64(sizes)})[0]

    def op(self, name, inputs, out_type, **attributes):
        """Any operator. `out_type` is a Type, a (shape, element) pair, or a list of them for several results.

        Attributes: bool; int; a list of ints; a NumPy scalar (CLAMP's bounds); the name of an enum value
        (nan_mode, rounding_mode, mode); any other string as it is (acc_type="i32").
        """
        kinds = out_type if isinstance(out_type, list) else [out_type]
        kinds = [kind if isinstance(kind, Type) else tensor(*kind) for kind in kinds]
        results = self._add(name.lower(), inputs, kinds, attributes)
        return results if isinstance(out_type, list) else results[0]

    def mlir(self, *outputs):
        arguments = ", ".join(f"{value.name}: {value.type}" for value in self.inputs)
        header = f"func.func @main({arguments}) -> ({_types(outputs)}) {{"
        footer = f"return {_names(outputs)} : {_types(outputs)}"
        return "\n".join(["module {", header, *map(_line, self.operations), footer, "}", "}", ""])

    def _add(self, name, inputs, kinds, attributes):
        results = [Value(f"%v{len(self.operations)}_{index}", kind) for index, kind in enumerate(kinds)]
        self.operations.append(Operation(name, inputs, results, attributes))
        return results


def _line(operation):
    inputs, results = operation.inputs, operation.results
    if operation.name.startswith("const"):
        attributes = f"values = {_dense(operation.attributes['values'], results[0].type)}"
    else:
        attributes = ", ".join(f"{key} = {_attribute(key, x)}" for key, x in operation.attributes.items())
    return (
        f'{_names(results)} = "tosa.{operation.name}"({_names(inputs)}) {{{attributes}}}'
        f" : ({_types(inputs)}) -> ({_types(results)})"
    )


def _dense(array, kind):
    if not isinstance(kind, Type):
        return f"dense<{array.tolist() or ''}> : tensor<{array.size}xindex>"
    if kind.element in ("i1", "i4", "i48"):  # MLIR's hexadecimal form packs these differently
        return f"dense<{str(array.tolist()).lower()}> : {kind}"
    return f'dense<"0x{array.tobytes().hex()}"> : {kind}'


def _names(values):
    return ", ".join(value.name for value in values)


def _types(values):
    return ", ".join(str(value.type) for value in values)


def _attribute(key, value):
    if isinstance(value, str):
        return f"#tosa.{_ENUMS[key]}<{value}>" if key in _ENUMS else value
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if np.ndim(value):
        return f"array<{'i64' if key in _I64_ATTRIBUTES else 'i32'}: {', '.join(map(str, value))}>"
    if key not in ("min_val", "max_val"):
        return f"{value} : i32"
    literal = value if value.dtype.kind == "i" else f"0x{int.from_bytes(value.tobytes(), 'little'):X}"
    return f"{literal} : {_ELEMENTS[value.dtype]}"


def require_tool(path):
    """Skips the test where the tool is missing, unless VGF_TEST_REQUIRE_TOOLS is set."""
    if not path.exists():
        message = f"{path.name} is not installed"
        if os.environ.get("VGF_TEST_REQUIRE_TOOLS"):
            pytest.fail(message)
        pytest.skip(message, allow_module_level=True)


def _run(command, text=""):
    require_tool(command[0])
    result = subprocess.run(command, input=text.encode(), capture_output=True, check=False)
    log = result.stderr.decode(errors="replace")
    is_unpredictable = "unpredictable" in log.lower()
    if result.returncode or is_unpredictable:
        error = UnpredictableError if is_unpredictable else TosaError
        raise error(f"{command[0].name} exited with {result.returncode}: {log[:2000]}")
    return result.stdout


@functools.lru_cache(maxsize=256)
def convert(text, *options):
    """The VGF that Arm's converter makes of the text."""
    return _run([CONVERTER, *options], text)


def reference(text, inputs):
    """The reference model's outputs, in order. The text must have static shapes."""
    kinds, out_kinds = (_parse_types(part) for part in re.search(r"@main\((.*?)->(.*)", text).groups())
    sources = [f"TosaInput_{index}" for index in range(len(kinds))]
    results = [f"TosaOutput_{index}" for index in range(len(out_kinds))]
    description = {"tosa_file": "graph", "ifm_name": sources, "ofm_name": results}
    description |= {"ifm_file": [f"{name}.npy" for name in sources], "ofm_file": results}
    # A child process, because the model crashes on some inputs, such as a division by zero.
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "graph").write_bytes(_run([_TOSA_TOOLS / "tosa-translate", "--serialize"], text))
        (folder / "test.json").write_text(json.dumps(description))
        for source, array, kind in zip(sources, inputs, kinds, strict=True):
            assert (array.shape, array.dtype) == (kind.shape, kind.dtype), f"{source} is not a {kind}"
            stored = np.uint8 if kind.element == "f8E5M2" else kind.dtype  # as the model expects it
            np.save(folder / source, np.array(array, order="C").view(stored))
        _run([_TOSA_TOOLS / "tosa_reference_model", "--tosa_level=NONE", "--test_desc", folder / "test.json"])
        return [_load(folder / result, kind) for result, kind in zip(results, out_kinds, strict=True)]


def _parse_types(text):
    found = re.findall(r"tensor<((?:\d+x)*)(\w+)>", text)
    return [tensor(sizes.split("x")[:-1], element) for sizes, element in found]


def _load(path, kind):
    if kind.dtype.kind in "bi":
        return np.load(path).astype(kind.dtype).reshape(kind.shape)
    size = math.prod(kind.shape) * kind.dtype.itemsize  # NumPy cannot read the header of an fp8 file
    return np.frombuffer(path.read_bytes()[-size:], kind.dtype).reshape(kind.shape)
