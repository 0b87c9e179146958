"""Reads configurations and label files. Each function raises InvalidRequestError for what it cannot read."""

import codecs
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from google.protobuf import json_format, text_format
from google.protobuf.descriptor import Descriptor

from vgfserve.errors import InvalidRequestError
from vgfserve.supervisor.configuration.binding import Configuration, Labels, Tensor

from ._generated import model_config_pb2 as pb

_NEWLINE = re.compile(r"\r\n|\r|\n")
_MAX_MESSAGE_LENGTH = 300
_ONLY_CHECKED = "reshape"
# A string or a comment, which stay as they are; or the end of a name that a list follows with no colon.
_BARE_LIST = re.compile(r"""("(?:[^"\\\n]|\\.)*+"?|'(?:[^'\\\n]|\\.)*+'?|#.*)|(?<=\w)(?=(?:\s|#.*+)*+\[)""")


def parse_text(data: bytes) -> Configuration:
    """A `config.pbtxt`."""
    # Triton's files write `instance_group [...]`, but the parser can skip an unknown list only after a colon.
    lines = _BARE_LIST.sub(lambda found: found[1] or ":", _decode(data)).split("\n")
    unread, message = iter(lines), pb.ModelConfig()
    try:
        text_format.ParseLines(unread, message, allow_unknown_field=True)  # type: ignore[attr-defined]
    except text_format.ParseError as error:
        line = error.GetLine() or len(lines) - len(list(unread))  # not every error knows its line
        reason = re.sub(r"^\d+:\d+ : ('.*': )?", "", str(error))
        raise InvalidRequestError(f"line {line}: {reason[:_MAX_MESSAGE_LENGTH]}") from None
    except ValueError as error:  # a number that its field cannot hold
        raise InvalidRequestError(f"line {len(lines) - len(list(unread))}: {error}") from None
    except RecursionError:
        raise InvalidRequestError("it is nested too deeply") from None
    return _configuration(message, _unknown_in_text(lines))


def parse_json(text: str) -> Configuration:
    """The `config` of Triton's load call."""
    unknown: list[str] = []
    try:
        fields = json.loads(text.removeprefix("\ufeff"))
        if not isinstance(fields, dict):
            raise ValueError("expected an object")
        known = _without_unknown(fields, pb.ModelConfig.DESCRIPTOR, "", unknown)
        return _configuration(json_format.ParseDict(known, pb.ModelConfig()), unknown)
    except (ValueError, TypeError, RecursionError, json_format.ParseError, InvalidRequestError) as error:
        reason = " ".join(str(error)[:_MAX_MESSAGE_LENGTH].split())
        raise InvalidRequestError(f"the config is not a model configuration in JSON: {reason}") from None


def parse_labels(data: bytes) -> Labels:
    """One label a line. A blank line is a class without one."""
    text = _decode(data).removesuffix("\n")
    return tuple(text.split("\n")) if text else ()


def _decode(data: bytes) -> str:
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # as Windows PowerShell writes
    try:
        return _NEWLINE.sub("\n", data.decode("utf-16" if is_utf16 else "utf-8-sig"))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InvalidRequestError(f"line {line}: it is not UTF-8 text") from None


def _unknown_in_text(lines: list[str]) -> Iterator[str]:
    """The parser does not say what it skipped, so this goes over the tokens of a text that it has taken."""
    tokens = text_format.Tokenizer(lines)
    path = [""]  # the last field's name in each message that is open
    while not tokens.AtEnd():
        token = tokens.token
        tokens.NextToken()
        if token in ("{", "<"):
            path.append("")
        elif token in ("}", ">"):
            path.pop()
        elif tokens.token in (":", "{", "<") and token not in (":", "[", ",", "]"):
            path[-1] = token
            yield from _first_unknown(path)


def _first_unknown(path: list[str]) -> Iterator[str]:
    message: Any = pb.ModelConfig.DESCRIPTOR
    for depth, name in enumerate(path, 1):
        if name == _ONLY_CHECKED or name not in message.fields_by_name:
            yield ".".join(path[:depth])
            return
        message = message.fields_by_name[name].message_type


def _without_unknown(value: Any, message: Descriptor | Any, prefix: str, unknown: list[str]) -> Any:
    """Adds what it leaves out to `unknown`. The parser's own leniency would let a misspelt type through."""
    if message and isinstance(value, list):
        return [_without_unknown(each, message, prefix, unknown) for each in value]
    if not message or not isinstance(value, dict):
        return value
    known = {}
    for name, inner in value.items():
        field = message.fields_by_name.get(name) or message.fields_by_camelcase_name.get(name)
        if field:
            known[name] = _without_unknown(inner, field.message_type, f"{prefix}{field.name}.", unknown)
        if not field or name == _ONLY_CHECKED:
            unknown.append(prefix + name)
    return known


def _configuration(message: pb.ModelConfig, unknown: Iterable[str]) -> Configuration:
    policy = message.version_policy
    if message.max_batch_size < 0:
        raise InvalidRequestError(f"max_batch_size is {message.max_batch_size}; it must be 0 or more")
    if policy.HasField("latest") and not policy.latest.num_versions:
        raise InvalidRequestError("version_policy.latest needs a num_versions from 1 up")
    if policy.HasField("specific") and min(policy.specific.versions, default=0) < 1:
        raise InvalidRequestError("version_policy.specific needs versions, each from 1 up")
    return Configuration(
        name=message.name,
        max_batch_size=message.max_batch_size if message.HasField("max_batch_size") else None,
        latest=policy.latest.num_versions,
        specific=frozenset(policy.specific.versions),
        inputs=_tensors("input", message.input),
        outputs=_tensors("output", message.output),
        default_priority=message.dynamic_batching.default_priority_level,
        unsupported=tuple(dict.fromkeys(unknown)),
    )


def _tensors(kind: str, listed: Iterable[pb.Input | pb.Output]) -> tuple[Tensor, ...]:
    tensors: dict[str, Tensor] = {}
    for each in listed:
        if not each.name:
            raise InvalidRequestError(f"an {kind} has no name")
        if each.name in tensors:
            raise InvalidRequestError(f"{kind} {each.name!r} is listed twice")
        if each.data_type not in pb.DataType.values():
            raise InvalidRequestError(f"{kind} {each.name!r} has the unknown data_type {each.data_type}")
        shapes = [tuple(each.dims)] if each.dims else []
        shapes += [tuple(each.reshape.shape)] if each.HasField("reshape") else []
        data_type = pb.DataType.Name(each.data_type) if each.data_type else ""
        label_file = each.label_filename if isinstance(each, pb.Output) else ""
        tensors[each.name] = Tensor(each.name, data_type, tuple(shapes), label_file)
    return tuple(tensors.values())
