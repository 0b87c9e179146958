"""What a context gives the rest of the runtime."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from vgfserve.compiler import DiskCache
from vgfserve.gpu.device import Device, Scope, building
from vgfserve.runtime._errors import UsageError


class OpenDevice:
    """A device, how graphs are built for it, and a gate that keeps it open meanwhile. Thread-safe."""

    def __init__(self, device: Device, cache: DiskCache | None, *, native_tensors: bool) -> None:
        self.device = device
        self.target = device.target  # the limits that graphs are compiled for
        self.cache = cache
        self.native_tensors = native_tensors  # whether the back end is data-graph
        self._builders = 0
        self._closing = False
        self._quiet = threading.Condition()

    @contextmanager
    def building(self) -> Iterator[Scope]:
        """A new scope. The device cannot close under another thread that is still filling one."""
        with self._quiet:
            if self._closing:
                raise UsageError("this Context is closed; create another")
            self._builders += 1
        try:
            with building(self.device) as scope:
                yield scope
        finally:
            with self._quiet:
                self._builders -= 1
                self._quiet.notify_all()

    def close(self) -> None:
        with self._quiet:
            if self._closing:
                return
            self._closing = True
            self._quiet.wait_for(lambda: not self._builders or self.device.abandoned)
        self.device.close()
