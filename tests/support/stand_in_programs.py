"""Whole programs for the stand-in engine: several methods, perhaps with state. A file is JSON."""

import json

import numpy as np

from vgfserve.errors import InvalidRequestError
from vgfserve.protocol.models import FORWARD, RUN, Description, Executable, Method
from vgfserve.protocol.tensors import TensorSpec

METADATA = {"get_limit": (1 << 60,), "get_mixed": (False, 0, 0.5, "text", None), "get_nothing": ()}


def _add(state, amounts):
    state["total"] = state["total"] + amounts
    return [state["total"]]


def _pick(state, index):
    if not 0 <= index < 2:
        raise InvalidRequestError("an index is out of range")
    return [state["total"][index]]


def _clear(state):
    state["total"] = np.zeros(2, np.int64)
    return []


# Each takes the state, and one row of each argument.
_FUNCTIONS = {"add": _add, "pick": _pick, "clear": _clear, FORWARD: lambda _, *arguments: arguments[::-1]}


def counter(start=0):
    """It has no `forward`. Its state is a total, which `add` adds to, `pick` indexes and `clear` zeroes."""
    pair, scalar = ("int64", [2]), ("int64", [])
    methods = {"add": ([pair], [pair]), "pick": ([scalar], [scalar]), "clear": ([], [])}
    return json.dumps({"methods": methods, "start": start}).encode()


def mirror(*types, warnings=()):
    """`forward` returns its arguments in reverse order. Each type is a dtype's name and a shape."""
    return json.dumps({"methods": {FORWARD: (types, types[::-1])}, "warnings": warnings}).encode()


def is_program(file):
    return file.startswith(b'{"methods"')


def _specs(prefix, types):
    return tuple(
        TensorSpec(f"{prefix}_{i}", np.dtype(dtype), tuple(shape)) for i, (dtype, shape) in enumerate(types)
    )


class StandInProgram:
    """One of the files above, read."""

    def __init__(self, digest, file):
        fields = json.loads(file)
        methods = {
            name: Method(_specs("input", takes), _specs("output", gives), (Executable(name),), True)
            for name, (takes, gives) in fields["methods"].items()
        }
        if FORWARD in methods:
            methods[RUN] = methods[FORWARD]
        self.initial_state = {"total": np.full(2, fields["start"], np.int64)} if "start" in fields else {}
        state = tuple(TensorSpec(name, x.dtype, x.shape) for name, x in self.initial_state.items())
        warnings = tuple(fields.get("warnings", ()))
        self.description = Description(digest, len(file), methods, state, METADATA, warnings)

    def build(self, shapes):
        """Its shapes are fixed."""

    def run(self, method, arguments, push_constants, state):
        return _FUNCTIONS[method or FORWARD](state, *arguments)
