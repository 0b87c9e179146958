"""Models for the stand-in engine. A file is JSON that names a NumPy function and gives its signature."""

import json
import math

import numpy as np

from vgfserve.errors import InvalidRequestError, PreconditionError
from vgfserve.protocol.models import FORWARD, RUN, Description, Executable, Method
from vgfserve.protocol.tensors import TensorSpec

# Each takes the file's argument, the first executable's push constants, and one row of each input.
_FUNCTIONS = {
    "add": lambda value, _, x: [x + x.dtype.type(value)],
    "tile": lambda multiples, _, x: [np.tile(x, multiples)],
    "absolute": lambda _, __, x: [np.abs(x)],
    "reverse": lambda _, __, x: [x[::-1]],
    "sum_and_difference": lambda _, __, a, b: [a + b, a - b],
    "scale": lambda _, push, x: [x * np.frombuffer(push, np.float32)[0]],
}
_GRAPH = (Executable("main"),)


def _file(function, argument, inputs, outputs, dtype="int32", executables=_GRAPH, **extras):
    """`inputs` and `outputs` map names to shapes."""
    fields = {"function": function, "argument": argument, "inputs": inputs, "outputs": outputs}
    return json.dumps(fields | {"dtype": dtype, "executables": executables} | extras).encode()


def adder(value, shape=(4,), most_elements=None):
    """output_0 = input_0 + value. The file is as large as a constant of the input's size would make it.

    Only a request finds out that the model cannot be built for more than `most_elements`.
    """
    file = _file("add", value, {"input_0": shape}, {"output_0": shape}, most_elements=most_elements)
    return file + b" " * 4 * math.prod(max(size, 1) for size in shape)


def tiling(shape, multiples):
    """output_0 repeats input_0, so a small request gets a large answer."""
    result = [size * times if size > 0 else -1 for size, times in zip(shape, multiples, strict=True)]
    return _file("tile", multiples, {"input_0": shape}, {"output_0": result})


def absolute(shape=(4,)):
    """output_0 = |input_0|"""
    return _file("absolute", None, {"input_0": shape}, {"output_0": shape})


def reverse(dtype, length=4):
    """output_0 = input_0[::-1]"""
    return _file("reverse", None, {"input_0": [length]}, {"output_0": [length]}, np.dtype(dtype).name)


def sum_and_difference(first=(4,), second=(4,)):
    """output_0 = input_0 + input_1 and output_1 = input_0 - input_1, which have the first's shape."""
    inputs, outputs = {"input_0": first, "input_1": second}, {"output_0": first, "output_1": first}
    return _file("sum_and_difference", None, inputs, outputs)


def shader_adder(value):
    """An `adder` that says that it is a shader."""
    steps = [Executable("kernel", is_graph=False)]
    return _file("add", value, {"input_0": [4]}, {"output_0": [4]}, executables=steps)


def scale_placeholder():
    """y = factor * x over float32[4], once anything is bound to the module "scale". The factor is pushed."""
    steps = [Executable("scale", is_graph=False, push_constant_bytes=4)]
    return _file("scale", None, {"x": [4]}, {"y": [4]}, "float32", steps, placeholders=["scale"])


def unbuildable():
    """It can be described, but neither warmed nor run."""
    return adder(0, most_elements=0)


class StandInModel:
    """One of the files above, read."""

    def __init__(self, digest, file, modules, max_batch_size):
        """`modules` gives the size of each bound module, by name."""
        if not file:
            raise InvalidRequestError("the model's file is empty")
        try:
            self._fields = fields = json.loads(file)
            self._function = _FUNCTIONS[fields["function"]]
        except (ValueError, KeyError, TypeError):
            raise InvalidRequestError("the file is not a model of the stand-in") from None
        if sorted(modules) != (placeholders := fields.get("placeholders", [])):
            raise PreconditionError(f"the model's placeholder modules are {placeholders}")
        inputs, outputs = (
            tuple(TensorSpec(name, np.dtype(fields["dtype"]), tuple(shape)) for name, shape in each.items())
            for each in (fields["inputs"], fields["outputs"])
        )
        steps = tuple(Executable(*step) for step in fields["executables"])
        batchable = max_batch_size > 1 and all(step.is_graph for step in steps)
        self.initial_state = {}
        self.forward = Method(inputs, outputs, steps, batchable)
        size = len(file) + sum(modules.values())
        self.description = Description(digest, size, {RUN: self.forward, FORWARD: self.forward})

    def input_shapes(self, shapes):
        """The shape of a row of each input, given those of a request's layout."""
        return {spec.name: spec.shape for spec in self.forward.inputs} | dict(shapes)

    def build(self, shapes):
        most = self._fields.get("most_elements")
        if most is not None and any(math.prod(shape) > most for shape in self.input_shapes(shapes).values()):
            raise InvalidRequestError(f"the model cannot be built for more than {most} elements")

    def output_shapes(self, shapes):
        first = next(iter(self.input_shapes(shapes).values()))
        if self._fields["function"] == "tile":
            first = tuple(size * times for size, times in zip(first, self._fields["argument"], strict=True))
        return {spec.name: first for spec in self.forward.outputs}

    def run(self, method, arguments, push_constants, state):
        return self._function(self._fields["argument"], (push_constants or {}).get(0), *arguments)
