"""The client of a vgf-serve server. It needs neither Vulkan nor the server's package."""

from ._async_client import AsyncClient
from ._channel import Tls
from ._client import Client
from ._errors import VgfError, VgfWarning
from ._files import InlineModel
from ._sequence import AsyncSequence, Sequence
from ._types import (
    BrokenModel,
    Device,
    Executable,
    KernelTime,
    Method,
    Model,
    Outputs,
    Profile,
    Quantization,
    Results,
    ServerInfo,
    TensorSpec,
    Timings,
)

__all__ = [
    "AsyncClient",
    "AsyncSequence",
    "BrokenModel",
    "Client",
    "Device",
    "Executable",
    "InlineModel",
    "KernelTime",
    "Method",
    "Model",
    "Outputs",
    "Profile",
    "Quantization",
    "Results",
    "Sequence",
    "ServerInfo",
    "TensorSpec",
    "Timings",
    "Tls",
    "VgfError",
    "VgfWarning",
]
