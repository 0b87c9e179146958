"""System shared memory: tensors that a client on this machine passes by reference.

Regions are read and written with pread and pwrite, and never mapped: a client can shrink its file at any
moment, and touching a mapping past the new end would kill the server with SIGBUS.
"""

import os
import stat
import weakref
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from vgfserve.rpc.status import reports_errors
from vgfserve.serving import InvalidRequestError, LimitError, NotFoundError, PreconditionError

from ._generated import inference_pb2 as pb

_FOLDER = Path("/dev/shm")
_MAX_REGIONS = 512  # each holds a file descriptor


class _Region:
    """Its file stays open until it is unregistered and the requests that use it have finished."""

    def __init__(self, request: pb.SystemSharedMemoryRegisterRequest) -> None:
        self.name, self.key = request.name, request.key
        self.offset, self.size = request.offset, request.byte_size
        file_name = self.key.removeprefix("/")
        if "/" in file_name or not file_name.isprintable():
            raise InvalidRequestError(f"a shared-memory key is a name such as '/input', not {self.key!r}")
        try:
            self.descriptor = os.open(_FOLDER / file_name, os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK)
        except OSError as error:
            raise InvalidRequestError(f"cannot open shared memory {self.key!r}: {error.strerror}") from None
        weakref.finalize(self, os.close, self.descriptor)
        if not stat.S_ISREG(os.fstat(self.descriptor).st_mode):
            raise InvalidRequestError(f"{self.key!r} is not a shared-memory object")
        self.check_holds(self.offset + self.size)

    def check_holds(self, end: int) -> None:
        if end > (size := os.fstat(self.descriptor).st_size):
            raise InvalidRequestError(f"shared memory {self.key!r} has {size} bytes; expected {end} or more")


@dataclass(slots=True)
class Span:
    """The part of a region that holds one tensor. `read` and `write` may be called from any thread."""

    region: _Region
    start: int
    size: int

    def read(self) -> memoryview:
        data = np.empty(self.size, np.uint8).data
        done = 0
        while done < self.size:
            count = os.preadv(self.region.descriptor, [data[done:]], self.start + done)
            if not count:
                raise InvalidRequestError(f"shared memory {self.region.key!r} was cut short")
            done += count
        return data

    def write(self, data: bytes | memoryview) -> None:
        if len(data) > self.size:
            raise InvalidRequestError(
                f"an output takes {len(data)} bytes, but has {self.size} in region {self.region.name!r}"
            )
        self.region.check_holds(self.start + len(data))
        done = 0
        while done < len(data):
            done += os.pwrite(self.region.descriptor, memoryview(data)[done:], self.start + done)


def integer(parameter: pb.InferParameter | None) -> int:
    """Clients differ in which of the two integer fields they use."""
    return 0 if parameter is None else parameter.int64_param or parameter.uint64_param


class SharedMemory:
    def __init__(self, *, enabled: bool) -> None:
        self._enabled = enabled
        self._regions: dict[str, _Region] = {}

    def span(self, parameters: Mapping[str, pb.InferParameter]) -> Span | None:
        """Where a tensor's parameters place it, if in shared memory."""
        if "shared_memory_region" not in parameters:
            return None
        region = self._find(parameters["shared_memory_region"].string_param)
        offset = integer(parameters.get("shared_memory_offset"))
        size = integer(parameters.get("shared_memory_byte_size"))
        if offset < 0 or size <= 0 or offset + size > region.size:
            raise InvalidRequestError(
                f"{size} bytes at offset {offset} are not within the {region.size} of region {region.name!r}"
            )
        return Span(region, region.offset + offset, size)

    def _check_enabled(self) -> None:
        if not self._enabled:
            raise PreconditionError("system shared memory is off; start the server with --shared-memory")

    def _find(self, name: str) -> _Region:
        if name not in self._regions:
            self._check_enabled()
            raise NotFoundError(f"no shared-memory region is registered as {name!r}")
        return self._regions[name]

    @reports_errors
    async def SystemSharedMemoryRegister(
        self, request: pb.SystemSharedMemoryRegisterRequest, context: Any
    ) -> pb.SystemSharedMemoryRegisterResponse:
        self._check_enabled()
        if not request.name:
            raise InvalidRequestError("a shared-memory region needs a name")
        if request.name in self._regions:
            raise PreconditionError(f"a shared-memory region is already registered as {request.name!r}")
        if len(self._regions) >= _MAX_REGIONS:
            raise LimitError(f"the limit on shared-memory regions is {_MAX_REGIONS}")
        self._regions[request.name] = _Region(request)
        return pb.SystemSharedMemoryRegisterResponse()

    @reports_errors
    async def SystemSharedMemoryStatus(
        self, request: pb.SystemSharedMemoryStatusRequest, context: Any
    ) -> pb.SystemSharedMemoryStatusResponse:
        status = pb.SystemSharedMemoryStatusResponse.RegionStatus
        regions = [self._find(request.name)] if request.name else self._regions.values()
        return pb.SystemSharedMemoryStatusResponse(
            regions={
                r.name: status(name=r.name, key=r.key, offset=r.offset, byte_size=r.size) for r in regions
            }
        )

    async def SystemSharedMemoryUnregister(
        self, request: pb.SystemSharedMemoryUnregisterRequest, context: Any
    ) -> pb.SystemSharedMemoryUnregisterResponse:
        for name in [request.name] if request.name else list(self._regions):
            self._regions.pop(name, None)
        return pb.SystemSharedMemoryUnregisterResponse()

    async def CudaSharedMemoryUnregister(
        self, request: pb.CudaSharedMemoryUnregisterRequest, context: Any
    ) -> pb.CudaSharedMemoryUnregisterResponse:
        return pb.CudaSharedMemoryUnregisterResponse()
