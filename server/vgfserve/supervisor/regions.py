"""The shared memory that clients on this machine have registered."""

import os
import stat
from pathlib import Path

from vgfserve.errors import InvalidRequestError, LimitError, PreconditionError
from vgfserve.protocol.control import Region
from vgfserve.supervisor.front_ends import FrontEnds

_FOLDER = Path("/dev/shm")
_MAX_REGIONS = 512  # each holds a file descriptor


class RegionTable:
    def __init__(self, front_ends: FrontEnds) -> None:
        self._front_ends = front_ends

    def register(self, name: str, key: str, offset: int, size: int) -> None:
        if not name:
            raise InvalidRequestError("a shared-memory region needs a name")
        if name in self._front_ends.regions:
            raise PreconditionError(f"a shared-memory region is already registered as {name!r}")
        if len(self._front_ends.regions) >= _MAX_REGIONS:
            raise LimitError(f"the limit on shared-memory regions is {_MAX_REGIONS}")
        file_name = key.removeprefix("/")
        if "/" in file_name or not file_name.isprintable():
            raise InvalidRequestError(f"a shared-memory key is a name such as '/input', not {key!r}")
        try:
            descriptor = os.open(_FOLDER / file_name, os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK)
        except OSError as error:
            raise InvalidRequestError(f"cannot open shared memory {key!r}: {error.strerror}") from None
        region = Region(name, key, offset, size, descriptor)
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            raise InvalidRequestError(f"{key!r} is not a shared-memory object")
        region.check_holds(offset + size)
        self._front_ends.set_region(name, region)

    def unregister(self, name: str) -> None:
        """An empty name stands for all of them."""
        for each in [each for each in self._front_ends.regions if name in ("", each)]:
            self._front_ends.set_region(each, None)
