"""Which of KServe's calls a path stands for."""

import re
from typing import NamedTuple
from urllib.parse import unquote

from .exchange import HttpError

# tritonclient leaves a name's slashes as they are, so a name is whatever the rest of the path allows.
_MODEL = r"/v2/models/(?P<name>.+?)(?:/versions/(?P<version>[^/]+))?"
_REGIONS = r"/v2/systemsharedmemory(?:/region/(?P<name>.+))?"


class Route(NamedTuple):
    method: str
    pattern: str  # its groups are named after fields of the call's request
    call: str


ROUTES = (
    Route("POST", _MODEL + "/infer", "ModelInfer"),
    Route("GET", "/v2", "ServerMetadata"),
    Route("GET", "/v2/health/live", "ServerLive"),
    Route("GET", "/v2/health/ready", "ServerReady"),
    Route("GET", "/v2/models/stats", "ModelStatistics"),
    Route("GET", _MODEL + "/ready", "ModelReady"),
    Route("GET", _MODEL + "/config", "ModelConfig"),
    Route("GET", _MODEL + "/stats", "ModelStatistics"),
    Route("GET", _MODEL, "ModelMetadata"),
    Route("POST", "/v2/repository/index", "RepositoryIndex"),
    Route("POST", "/v2/repository/models/(?P<model_name>.+)/load", "RepositoryModelLoad"),
    Route("POST", "/v2/repository/models/(?P<model_name>.+)/unload", "RepositoryModelUnload"),
    Route("GET", _REGIONS + "/status", "SystemSharedMemoryStatus"),
    Route("POST", _REGIONS + "/register", "SystemSharedMemoryRegister"),
    Route("POST", _REGIONS + "/unregister", "SystemSharedMemoryUnregister"),
    Route("POST", "/v2/cudasharedmemory(?:/region/(?P<name>.+))?/unregister", "CudaSharedMemoryUnregister"),
)
_COMPILED = [(re.compile(route.pattern + "/?"), route) for route in ROUTES]


def find_route(method: str, path: str) -> tuple[str, dict[str, str]]:
    """The call, and the fields of its request that the path gives. `path` is still percent-encoded."""
    for pattern, route in _COMPILED:
        if match := pattern.fullmatch(path):
            if route.method != ("GET" if method == "HEAD" else method):
                raise HttpError(f"this path takes {route.method}, not {method}", 405, {"Allow": route.method})
            try:
                fields = match.groupdict("").items()
                return route.call, {name: unquote(text.encode(), errors="strict") for name, text in fields}
            except UnicodeError:
                raise HttpError("the path is not valid UTF-8") from None
    raise HttpError(f"there is no route {path[:200]!r}; try /v2/models/NAME/infer", 404)
