"""Internal: KServe v2 over HTTP. It only translates: `frontend/kserve` answers for both transports."""

from .server import HttpServer

__all__ = ["HttpServer"]
