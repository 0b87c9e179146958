"""Triton's positional names, INPUT__<i> and OUTPUT__<i>. A request that uses them is a call of `forward`."""

from collections.abc import Sequence

from vgfserve.errors import InvalidRequestError
from vgfserve.protocol.models import FORWARD, Model
from vgfserve.protocol.tensors import Header, TensorSpec
from vgfserve.signatures import check_inputs, check_names

from ._generated import inference_pb2 as pb

_INPUT, _OUTPUT = "INPUT__", "OUTPUT__"


class Positions:
    """Translates between those names and the method's own. Its messages use the client's names."""

    def __init__(self, model: Model) -> None:
        own = model.description.method(FORWARD)
        self.method = own._replace(
            inputs=_numbered(_INPUT, own.inputs), outputs=_numbered(_OUTPUT, own.outputs)
        )
        self._own_inputs = _names(self.method.inputs, own.inputs)
        self._own_outputs = _names(self.method.outputs, own.outputs)
        self._numbered_outputs = _names(own.outputs, self.method.outputs)

    def own_inputs(self, headers: Sequence[Header]) -> tuple[Header, ...]:
        check_inputs({each.name: each for each in headers}, self.method.inputs, InvalidRequestError)
        return tuple(each._replace(name=self._own_inputs[each.name]) for each in headers)

    def own_outputs(self, names: Sequence[str]) -> tuple[str, ...]:
        check_names(names, self.method.outputs, "output", InvalidRequestError, complete=False)
        return tuple(self._own_outputs[name] for name in names)

    def numbered(self, output: Header) -> Header:
        return output._replace(name=self._numbered_outputs[output.name])


def positions_in(request: pb.ModelInferRequest, model: Model) -> Positions | None:
    """The first tensor decides. A VGF that has such a name itself keeps its own meaning of it."""
    tensors = request.inputs or request.outputs
    name = tensors[0].name if tensors else ""
    if not name.startswith((_INPUT, _OUTPUT)):
        return None
    is_own = any(spec.name == name for spec in (*model.run_method.inputs, *model.run_method.outputs))
    return None if is_own else Positions(model)


def _numbered(prefix: str, specs: Sequence[TensorSpec]) -> tuple[TensorSpec, ...]:
    return tuple(spec._replace(name=f"{prefix}{position}") for position, spec in enumerate(specs))


def _names(keys: Sequence[TensorSpec], values: Sequence[TensorSpec]) -> dict[str, str]:
    return {key.name: value.name for key, value in zip(keys, values, strict=True)}
