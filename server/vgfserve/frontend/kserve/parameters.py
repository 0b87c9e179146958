"""The parameters of a request, and of its tensors."""

from collections.abc import Mapping
from typing import TypeAlias

from vgfserve.errors import InvalidRequestError
from vgfserve.frontend.named_sequences import Step

from ._generated import inference_pb2 as pb

Parameters: TypeAlias = Mapping[str, pb.InferParameter]

_PUSH_CONSTANTS = "push_constants:"
_MAX_ID_LENGTH = 128


def value_of(parameters: Parameters, name: str) -> object:
    """None if it is not given."""
    parameter = parameters.get(name)
    field = parameter and parameter.WhichOneof("parameter_choice")
    return getattr(parameter, field) if field else None


def integer(parameters: Parameters, name: str, *, signed: bool = False) -> int:
    """0 if it is not given. Clients differ in which of the two integer fields they use."""
    value = value_of(parameters, name) or 0
    if type(value) is not int or (value < 0 and not signed):
        raise InvalidRequestError(f"parameter {name!r} must be an integer from 0 up, not {value!r:.80}")
    return value


def flag(parameters: Parameters, name: str, default: bool = False) -> bool:
    value = value_of(parameters, name)
    if value is not None and type(value) is not bool:
        raise InvalidRequestError(f"parameter {name!r} must be true or false, not {value!r:.80}")
    return default if value is None else value


def text(parameters: Parameters, name: str) -> str:
    value = value_of(parameters, name) or ""
    if not isinstance(value, str):
        raise InvalidRequestError(f"parameter {name!r} must be a string, not {value!r}")
    return value


def push_constants(parameters: Parameters) -> dict[str, bytes]:
    payloads = {}
    for key in parameters:
        if key.startswith(_PUSH_CONSTANTS):
            try:
                payload = bytes.fromhex(parameters[key].string_param)
            except ValueError:
                raise InvalidRequestError(
                    f"parameter {key!r} must be a string of hexadecimal bytes"
                ) from None
            payloads[key.removeprefix(_PUSH_CONSTANTS)] = payload
    return payloads


def step_of(request: pb.ModelInferRequest) -> Step | None:
    """To Triton, an id of 0 or the empty string means no sequence."""
    parameters = request.parameters
    identity = value_of(parameters, "sequence_id")
    starts, ends = flag(parameters, "sequence_start"), flag(parameters, "sequence_end")
    if not identity:
        if starts or ends:
            raise InvalidRequestError(
                "sequence_start and sequence_end need a sequence_id other than 0 and ''"
            )
        return None
    if not (type(identity) is int or (type(identity) is str and len(identity) <= _MAX_ID_LENGTH)):
        raise InvalidRequestError(
            f"a sequence_id is an integer, or a string of up to {_MAX_ID_LENGTH} characters; "
            f"got {identity!r:.80}"
        )
    name, version = request.model_name, request.model_version
    if name.lower().startswith("sha256:"):
        name, version = name.lower(), ""
    elif not version:
        name, _, version = name.partition(":")
    return Step(name, version, identity, starts, ends)
