"""System shared memory: tensors that a client on this machine passes by reference.

Regions are read and written with pread and pwrite, and never mapped: a client can shrink its file at any
moment, and touching a mapping past the new end would kill the server with SIGBUS.
"""

import os
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from vgfserve.errors import InvalidRequestError
from vgfserve.frontend.control import Regions
from vgfserve.frontend.status import reports_errors
from vgfserve.protocol.control import Region

from ._generated import inference_pb2 as pb
from .parameters import Parameters, integer


@dataclass(slots=True)
class Span:
    """The part of a region that holds one tensor. `read` and `write` may be called from any thread."""

    region: Region
    start: int
    size: int

    def read(self, data: memoryview) -> None:
        done = 0
        while done < self.size:
            count = os.preadv(self.region.descriptor, [data[done:]], self.start + done)
            if not count:
                raise InvalidRequestError(f"shared memory {self.region.key!r} was cut short")
            done += count

    def check_fits(self, size: int) -> None:
        if size > self.size:
            raise InvalidRequestError(
                f"an output takes {size} bytes, but has {self.size} in region {self.region.name!r}"
            )

    def write(self, data: memoryview) -> None:
        self.check_fits(len(data))
        self.region.check_holds(self.start + len(data))
        done = 0
        while done < len(data):
            done += os.pwrite(self.region.descriptor, data[done:], self.start + done)


def span_of(regions: Regions, parameters: Parameters) -> Span | None:
    """Where a tensor's parameters place it, if in shared memory."""
    if "shared_memory_region" not in parameters:
        return None
    region = regions.find(parameters["shared_memory_region"].string_param)
    offset = integer(parameters, "shared_memory_offset", signed=True)
    size = integer(parameters, "shared_memory_byte_size", signed=True)
    if offset < 0 or size <= 0 or offset + size > region.size:
        raise InvalidRequestError(
            f"{size} bytes at offset {offset} are not within the {region.size} of region {region.name!r}"
        )
    return Span(region, region.offset + offset, size)


@lru_cache(maxsize=1024)
def placement(region: str, offset: int, size: int) -> bytes:
    """An output's parameters, serialized. Clients reuse a few places, and filling in a map is slow."""
    tensor = pb.ModelInferResponse.InferOutputTensor()
    tensor.parameters["shared_memory_region"].string_param = region
    tensor.parameters["shared_memory_offset"].int64_param = offset
    tensor.parameters["shared_memory_byte_size"].int64_param = size
    return tensor.SerializeToString()


class SharedMemory:
    def __init__(self, regions: Regions) -> None:
        self._regions = regions

    @reports_errors
    async def SystemSharedMemoryRegister(
        self, request: pb.SystemSharedMemoryRegisterRequest, context: Any
    ) -> pb.SystemSharedMemoryRegisterResponse:
        await self._regions.register(request.name, request.key, request.offset, request.byte_size)
        return pb.SystemSharedMemoryRegisterResponse()

    @reports_errors
    async def SystemSharedMemoryStatus(
        self, request: pb.SystemSharedMemoryStatusRequest, context: Any
    ) -> pb.SystemSharedMemoryStatusResponse:
        status = pb.SystemSharedMemoryStatusResponse.RegionStatus
        regions = [self._regions.find(request.name)] if request.name else self._regions.by_name.values()
        return pb.SystemSharedMemoryStatusResponse(
            regions={
                r.name: status(name=r.name, key=r.key, offset=r.offset, byte_size=r.size) for r in regions
            }
        )

    @reports_errors
    async def SystemSharedMemoryUnregister(
        self, request: pb.SystemSharedMemoryUnregisterRequest, context: Any
    ) -> pb.SystemSharedMemoryUnregisterResponse:
        await self._regions.unregister(request.name)
        return pb.SystemSharedMemoryUnregisterResponse()

    async def CudaSharedMemoryUnregister(
        self, request: pb.CudaSharedMemoryUnregisterRequest, context: Any
    ) -> pb.CudaSharedMemoryUnregisterResponse:
        return pb.CudaSharedMemoryUnregisterResponse()
