"""Between JSON and KServe's messages, except for the numbers of tensors."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import Any, TypeVar

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message

from vgfserve.errors import InvalidRequestError

MAX_DEPTH = 100  # Triton's
MAX_REST_BYTES = 1 << 20  # of a document, once its tensors and files have been cut out

_Value = TypeVar("_Value")

_MAX_VALUES = 1 << 16  # each becomes an object of up to thirty times its size
_NOT_BRACKETS = re.compile(r'"(?:[^"\\]++|\\.)*+"|[^"\[\]{}]+')
_KINDS: dict[type, str] = {
    str: "a string",
    int: "an integer",
    bool: "true or false",
    list: "an array",
    dict: "an object",
}
_PARAMETER_FIELDS = {bool: "bool_param", int: "int64_param", str: "string_param", float: "double_param"}


def parse_object(data: bytes | bytearray) -> dict[str, Any]:
    if (values := sum(map(data.count, b",[{"))) > _MAX_VALUES:
        raise InvalidRequestError(
            f"the JSON has over {_MAX_VALUES} values, or levels, outside a tensor's data"
        )
    try:
        text = data.decode("utf-8-sig")
        document = json.loads(text)
        if values > MAX_DEPTH and _depth(text) > MAX_DEPTH:
            raise RecursionError
    except RecursionError:
        raise InvalidRequestError(f"the JSON is nested more than {MAX_DEPTH} levels deep") from None
    except ValueError as error:
        # Its position would be of a text from which the tensors have been cut.
        reason = error.msg.removesuffix(" at") if isinstance(error, json.JSONDecodeError) else error
        raise InvalidRequestError(f"the body is not valid JSON: {reason}") from None
    if not isinstance(document, dict):
        raise InvalidRequestError("the body's JSON must be an object")
    return document


def _depth(text: str) -> int:
    return max(accumulate(1 if bracket in "[{" else -1 for bracket in _NOT_BRACKETS.sub("", text)))


def field(
    document: Mapping[str, Any], name: str, kind: type[_Value], default: _Value | None = None
) -> _Value:
    """It is required, unless it has a default. A null counts as absent."""
    value = default if document.get(name) is None else document[name]
    if type(value) is not kind:
        found = "it is missing" if value is None else f"got {value!r:.80}"
        raise InvalidRequestError(f"{name!r} must be {_KINDS[kind]}; {found}")
    return value


def objects(document: Mapping[str, Any], name: str, *, required: bool = False) -> list[dict[str, Any]]:
    values = field(document, name, list, None if required else [])
    if not all(isinstance(value, dict) for value in values):
        raise InvalidRequestError(f"{name!r} must be an array of objects")
    return values


@contextmanager
def filling_a_message() -> Iterator[None]:
    try:
        yield
    except ValueError as error:  # protobuf's, for a number out of range or a lone surrogate
        raise InvalidRequestError(f"the request has a value that it cannot hold: {error}") from None


def copy_parameters(document: Mapping[str, Any], target: Any, files: Sequence[bytes] = ()) -> None:
    """Into a message's map. A load's files go by their indexes."""
    for name, value in field(document, "parameters", dict, {}).items():
        parameter = target[name]
        kind = (
            "uint64_param" if type(value) is int and value >= 1 << 63 else _PARAMETER_FIELDS.get(type(value))
        )
        if name.startswith("file:") and hasattr(parameter, "bytes_param"):
            if type(value) is not int or not 0 <= value < len(files):
                raise InvalidRequestError(f"parameter {name[:80]!r} must be a string of base64")
            parameter.bytes_param = files[value]
        elif kind and hasattr(parameter, kind):
            setattr(parameter, kind, value)
        elif value is not None:
            raise InvalidRequestError(f"parameter {name[:80]!r} cannot be {value!r:.80}")


def as_document(message: Message) -> dict[str, Any]:
    """Not protobuf's own JSON: that makes strings of 64-bit numbers, and perf_analyzer needs numbers."""
    document: dict[str, Any] = {}
    for each in message.DESCRIPTOR.fields:
        value = getattr(message, each.name)
        if each.message_type and each.message_type.GetOptions().map_entry:
            document[each.name] = {key: as_document(value[key]) for key in sorted(value)}
        elif each.is_repeated:
            document[each.name] = [_plain(each, item) for item in value]
        elif not each.has_presence or message.HasField(each.name):
            document[each.name] = _plain(each, value)
    return document


def _plain(kind: FieldDescriptor | Any, value: Any) -> object:
    if kind.enum_type:
        return kind.enum_type.values_by_number[value].name
    return as_document(value) if kind.message_type else value
