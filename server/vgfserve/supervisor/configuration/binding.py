"""What a configuration says, and what that means for one version of a model."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import NamedTuple, TypeAlias

from vgfserve.errors import InvalidRequestError
from vgfserve.protocol.models import FORWARD, RUN, Config, Description, Method
from vgfserve.protocol.tensors import TensorSpec
from vgfserve.signatures import Shape

Labels: TypeAlias = tuple[str, ...]

_INDEXED = re.compile(r".*__([0-9]{1,9})")


class Tensor(NamedTuple):
    """An input or output as a configuration lists it. What the configuration leaves out is empty."""

    name: str
    data_type: str = ""  # such as "TYPE_FP32"
    shapes: tuple[Shape, ...] = ()  # its `dims` and its `reshape`. The model may have either
    label_file: str = ""


@dataclass(frozen=True)
class Configuration:
    """The default says nothing."""

    name: str = ""
    max_batch_size: int | None = None
    latest: int = 0  # how many of the newest versions to serve. 0 is no limit
    specific: frozenset[int] = frozenset()  # the only versions to serve, if any
    inputs: tuple[Tensor, ...] = ()
    outputs: tuple[Tensor, ...] = ()
    default_priority: int = 0
    unsupported: tuple[str, ...] = ()  # the other settings, such as "instance_group" and "input.format"

    @property
    def label_files(self) -> set[str]:
        return {tensor.label_file for tensor in self.outputs if tensor.label_file}

    def bind(
        self,
        description: Description,
        labels: Mapping[str, Labels] = MappingProxyType({}),
        *,
        checks_types: bool = True,
    ) -> Config:
        """Raises InvalidRequestError if the tensors do not fit the model.

        `labels` has those of the `label_files` that could be read, and under "" those for any other output.
        """
        by_output = {"": labels[""]} if "" in labels else {}
        config = Config(
            max_batch_size=self.max_batch_size, default_priority=self.default_priority, labels=by_output
        )
        if not self.inputs and not self.outputs:
            return config

        has_own_names = RUN in description.methods and self._has_names_of(description.methods[RUN])
        method_name = FORWARD if FORWARD in description.methods and not has_own_names else RUN
        if method_name not in description.methods:
            raise InvalidRequestError(f"it lists tensors, but the model has no {FORWARD!r}")
        method = description.methods[method_name]
        inputs = _match("input", self.inputs, method.inputs)
        outputs = _match("output", self.outputs, method.outputs)
        uses_first_axis = False
        for kind, pairs in (("input", inputs), ("output", outputs)):
            for spec, tensor in pairs.items():
                try:
                    uses_first_axis |= _check(kind, tensor, spec, is_batched=bool(self.max_batch_size))
                except InvalidRequestError:
                    if checks_types:
                        raise
        for spec, tensor in outputs.items():
            if tensor.label_file and tensor.label_file in labels:
                by_output[spec.name if len(method.outputs) > 1 else ""] = labels[tensor.label_file]
        return config._replace(
            method=method_name,
            inputs=() if has_own_names else _names("input", inputs, method.inputs),
            outputs=() if has_own_names else _names("output", outputs, method.outputs),
            max_batch_size=self.max_batch_size or 0,
            first_axis_is_batch=uses_first_axis,
            labels=by_output,
        )

    def _has_names_of(self, method: Method) -> bool:
        return _are_own(self.inputs, method.inputs) and _are_own(self.outputs, method.outputs)


def _are_own(tensors: Sequence[Tensor], specs: Sequence[TensorSpec]) -> bool:
    return {tensor.name for tensor in tensors} <= {spec.name for spec in specs}


def _match(kind: str, tensors: Sequence[Tensor], specs: Sequence[TensorSpec]) -> dict[TensorSpec, Tensor]:
    """Which of the model's tensors each listed one is: by name, by `NAME__<index>`, or else by order."""
    own_names = [spec.name for spec in specs]
    has = f"the model has {len(specs)} ({', '.join(own_names)})"
    indices = [int(found[1]) for tensor in tensors if (found := _INDEXED.fullmatch(tensor.name))]
    if _are_own(tensors, specs):
        indices = [own_names.index(tensor.name) for tensor in tensors]
    elif len(indices) < len(tensors):
        # Every request has all the inputs, so a shorter list is for another model.
        if len(tensors) > len(specs) or (kind == "input" and len(tensors) < len(specs)):
            raise InvalidRequestError(f"it lists {len(tensors)} {kind}{'s' * (len(tensors) > 1)}, but {has}")
        indices = list(range(len(tensors)))
        for index, tensor in enumerate(tensors):
            # Beside a misspelt name, going by order would swap two tensors unnoticed.
            if tensor.name in own_names and own_names[index] != tensor.name:
                raise InvalidRequestError(
                    f"{tensor.name!r} is listed as {kind} {index}, but is the name of another {kind}: {has}"
                )

    pairs: dict[TensorSpec, Tensor] = {}
    for index, tensor in zip(indices, tensors, strict=True):
        if index >= len(specs):
            raise InvalidRequestError(f"{tensor.name!r} means {kind} {index}, counting from 0, but {has}")
        if other := pairs.get(specs[index]):
            raise InvalidRequestError(f"{other.name!r} and {tensor.name!r} both mean {kind} {index}")
        pairs[specs[index]] = tensor
    return pairs


def _names(kind: str, pairs: Mapping[TensorSpec, Tensor], specs: Sequence[TensorSpec]) -> tuple[str, ...]:
    listed = {tensor.name for tensor in pairs.values()}
    for spec in specs:
        if spec not in pairs and spec.name in listed:
            raise InvalidRequestError(f"{spec.name!r} is the name of another {kind} of the model")
    return tuple(pairs.get(spec, spec).name for spec in specs)


def _check(kind: str, tensor: Tensor, spec: TensorSpec, *, is_batched: bool) -> bool:
    """Returns whether the configuration takes the tensor's first axis for the batch axis."""
    subject = f"{kind} {tensor.name!r}"
    if tensor.data_type not in ("", data_type := _data_type(spec)):
        raise InvalidRequestError(f"{subject} is {tensor.data_type}, but the model's is {data_type}")
    for dims in tensor.shapes:
        if _fits(dims, spec.shape):
            return not is_batched and dims[:1] == (-1,) and spec.shape[0] == 1
        if is_batched and _fits((1, *dims), spec.shape):
            return True
    if tensor.shapes:
        hint = "" if is_batched else " (without a max_batch_size above 0, dims are the whole shape)"
        raise InvalidRequestError(
            f"{subject} has dims {list(tensor.shapes[0])}, but the model's shape is {list(spec.shape)}{hint}"
        )
    return False


def _fits(dims: Shape, shape: Shape) -> bool:
    return len(dims) == len(shape) and all(a == b or -1 in (a, b) for a, b in zip(dims, shape, strict=True))


def _data_type(spec: TensorSpec) -> str:
    name = spec.dtype.name
    if name.startswith("float8"):  # KServe has no such type, and carries it as bytes
        return "TYPE_UINT8"
    return "TYPE_" + name.replace("bfloat", "bf").replace("float", "fp").upper()
