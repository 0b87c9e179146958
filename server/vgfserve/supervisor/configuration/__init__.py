"""Triton's model configuration: a `config.pbtxt`, or the JSON of a load call."""

from vgfserve.supervisor.configuration.binding import Configuration
from vgfserve.supervisor.configuration.parsing import parse_json, parse_labels, parse_text

__all__ = ["Configuration", "parse_json", "parse_labels", "parse_text"]
