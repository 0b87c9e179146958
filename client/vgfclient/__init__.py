"""The client of a vgf-serve server. It needs neither Vulkan nor the server's package."""

from ._async_client import AsyncClient
from ._channel import Tls
from ._client import Client
from ._errors import VgfError
from ._files import InlineModel
from ._types import (
    BrokenModel,
    Device,
    Executable,
    Model,
    Outputs,
    Quantization,
    ServerInfo,
    TensorSpec,
    Timings,
)

__all__ = [
    "AsyncClient",
    "BrokenModel",
    "Client",
    "Device",
    "Executable",
    "InlineModel",
    "Model",
    "Outputs",
    "Quantization",
    "ServerInfo",
    "TensorSpec",
    "Timings",
    "Tls",
    "VgfError",
]
