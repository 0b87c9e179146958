"""The names under which a KServe client may know a model's tensors.

They are those of a `config.pbtxt`; those that `run` takes; or Triton's positional INPUT__<i> and OUTPUT__<i>,
which make the request a call of `forward`.
"""

from collections.abc import Sequence

from vgfserve.protocol.models import FORWARD, RUN, Model
from vgfserve.protocol.tensors import TensorSpec

_INPUT, _OUTPUT = "INPUT__", "OUTPUT__"


class Interface:
    """One of a model's methods, under the client's names."""

    def __init__(
        self, model: Model, name: str, inputs: Sequence[str] = (), outputs: Sequence[str] = ()
    ) -> None:
        """With no names for a side, it keeps its own."""
        own = model.description.method(name)
        self.method_name = name
        self.method = own._replace(
            inputs=_renamed(own.inputs, inputs), outputs=_renamed(own.outputs, outputs)
        )
        self.own_inputs = _names(self.method.inputs, own.inputs)
        self.own_outputs = _names(self.method.outputs, own.outputs)

    def has(self, inputs: Sequence[str], outputs: Sequence[str]) -> bool:
        return self.own_inputs.keys() >= set(inputs) and self.own_outputs.keys() >= set(outputs)


def advertised(model: Model) -> Interface | None:
    """The one that its metadata describes. A program with no `forward` has none."""
    config = model.config
    if config.method not in model.description.methods:
        return None
    return Interface(model, config.method, config.inputs, config.outputs)


def interface_for(model: Model, method: str, inputs: Sequence[str], outputs: Sequence[str]) -> Interface:
    """The one that has all of a request's names; failing that, the one in whose terms to refuse it."""
    is_positional = next(iter([*inputs, *outputs]), "").startswith((_INPUT, _OUTPUT))
    candidates = [Interface(model, method)] if method else []
    if not method and (first := advertised(model)):
        candidates = [first, Interface(model, RUN)]
    if is_positional and not any(each.has(inputs[:1], () if inputs else outputs[:1]) for each in candidates):
        return _positional(model, method or FORWARD)
    if is_positional and (method or FORWARD) in model.description.methods:
        candidates.append(_positional(model, method or FORWARD))
    fitting = [each for each in candidates if each.has(inputs, outputs)]
    return next(iter(fitting + candidates), None) or Interface(model, RUN)


def _positional(model: Model, name: str) -> Interface:
    own = model.description.method(name)
    inputs = [f"{_INPUT}{position}" for position in range(len(own.inputs))]
    return Interface(model, name, inputs, [f"{_OUTPUT}{position}" for position in range(len(own.outputs))])


def _renamed(specs: tuple[TensorSpec, ...], names: Sequence[str]) -> tuple[TensorSpec, ...]:
    return (
        tuple(spec._replace(name=name) for spec, name in zip(specs, names, strict=True)) if names else specs
    )


def _names(keys: Sequence[TensorSpec], values: Sequence[TensorSpec]) -> dict[str, str]:
    return {key.name: value.name for key, value in zip(keys, values, strict=True)}
