"""Internal: the model store, the cache of compiled models, and the scheduler. It knows nothing of gRPC."""

from vgfserve.serving.content import Tensor, TensorSpec
from vgfserve.serving.errors import (
    DamagedError,
    ExpiredError,
    ForbiddenError,
    InvalidRequestError,
    LimitError,
    NotFoundError,
    PreconditionError,
    ServingError,
    UnavailableError,
    UnloadedError,
)
from vgfserve.serving.metrics import Usage
from vgfserve.serving.model import Model
from vgfserve.serving.request import Request
from vgfserve.serving.service import Service

__all__ = [
    "DamagedError",
    "ExpiredError",
    "ForbiddenError",
    "InvalidRequestError",
    "LimitError",
    "Model",
    "NotFoundError",
    "PreconditionError",
    "Request",
    "Service",
    "ServingError",
    "Tensor",
    "TensorSpec",
    "UnavailableError",
    "UnloadedError",
    "Usage",
]
