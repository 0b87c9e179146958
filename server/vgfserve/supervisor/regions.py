"""The protocol's `Regions`: the shared memory that clients on this machine have registered."""

import os
import stat
import weakref
from pathlib import Path

from vgfserve.errors import InvalidRequestError, LimitError, NotFoundError, PreconditionError
from vgfserve.protocol.control import Region

_FOLDER = Path("/dev/shm")
_MAX_REGIONS = 512  # each holds a file descriptor


class RegionTable:
    def __init__(self, *, enabled: bool) -> None:
        self.enabled = enabled
        self._regions: dict[str, Region] = {}

    def find(self, name: str) -> Region:
        if name not in self._regions:
            self._check_enabled()
            raise NotFoundError(f"no shared-memory region is registered as {name!r}")
        return self._regions[name]

    def all(self) -> list[Region]:
        return list(self._regions.values())

    def register(self, name: str, key: str, offset: int, size: int) -> None:
        self._check_enabled()
        if not name:
            raise InvalidRequestError("a shared-memory region needs a name")
        if name in self._regions:
            raise PreconditionError(f"a shared-memory region is already registered as {name!r}")
        if len(self._regions) >= _MAX_REGIONS:
            raise LimitError(f"the limit on shared-memory regions is {_MAX_REGIONS}")
        file_name = key.removeprefix("/")
        if "/" in file_name or not file_name.isprintable():
            raise InvalidRequestError(f"a shared-memory key is a name such as '/input', not {key!r}")
        try:
            descriptor = os.open(_FOLDER / file_name, os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK)
        except OSError as error:
            raise InvalidRequestError(f"cannot open shared memory {key!r}: {error.strerror}") from None
        region = Region(name, key, offset, size, descriptor)
        weakref.finalize(region, os.close, descriptor)
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            raise InvalidRequestError(f"{key!r} is not a shared-memory object")
        region.check_holds(offset + size)
        self._regions[name] = region

    def unregister(self, name: str) -> None:
        for each in [name] if name else list(self._regions):
            self._regions.pop(each, None)

    def _check_enabled(self) -> None:
        if not self.enabled:
            raise PreconditionError("system shared memory is off; start the server with --shared-memory")
