"""Waiting for the device. The host waits nowhere else, so timeouts and loss are handled once."""

import math
import time
from contextlib import suppress

from vgfserve.gpu.api import struct, vk
from vgfserve.gpu.device import Scope
from vgfserve.gpu.errors import DeviceError, DeviceTimeoutError

_SLICE_SECONDS = 0.2  # how soon a wait notices a signal, or that the device was abandoned
# A thread that sleeps in the driver wakes 0.1 to 0.2 ms late, which matters only to a job as short as this.
POLL_SECONDS = 0.002


class Fence:
    """The end of one job at a time. Whoever submits a job with `handle` then sets `pending`.

    Closing its scope waits for that job. A scope frees its newest objects first, so create the fence after
    everything that the job uses.
    """

    def __init__(self, scope: Scope) -> None:
        self.handle = scope.create("Fence", struct("VkFenceCreateInfo"))
        self.pending = False
        self.poll_seconds = 0.0  # how long a wait keeps its core before it sleeps
        self._device = scope.device
        self._handles = vk.ffi.new("VkFence[]", [self.handle])
        scope.defer(self.drain)

    def reset(self) -> None:
        if result := vk.vkResetFences(self._device.handle, 1, self._handles):
            self._device.check(result, "vkResetFences")

    def finished(self, timeout: float = 0) -> bool:
        """Whether no job is in flight, after waiting at most this long. Raises if the device is lost."""
        if not self.pending:
            return True
        device, start, waited = self._device, time.monotonic(), 0.0
        while True:
            device.check_alive()
            sleep = min(timeout - waited, _SLICE_SECONDS) if self.poll_seconds <= waited < timeout else 0
            result = vk.vkWaitForFences(device.handle, 1, self._handles, 1, int(sleep * 1e9))
            if result != vk.VK_TIMEOUT:
                break
            if (waited := time.monotonic() - start) >= timeout:
                return False
        if result:
            device.check(result, "vkWaitForFences")
        self.pending = False
        return True

    def wait(self, timeout: float | None = None) -> None:
        if not self.finished(math.inf if timeout is None else timeout):
            raise DeviceTimeoutError(f"the device did not finish within {timeout:g} s")

    def drain(self) -> None:
        """Wait before freeing what the job uses. A lost device uses nothing any more."""
        with suppress(DeviceError):
            self.wait()
