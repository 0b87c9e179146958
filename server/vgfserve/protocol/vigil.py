"""Keeps an event loop from sleeping between lone requests that follow each other closely.

A core that has gone idle takes up to 0.1 ms to wake, and a request would pay that in each process.
"""

import asyncio
import time

from vgfserve.protocol.engine import Device
from vgfserve.protocol.settings import Settings

_AWAKE_SECONDS = 0.003
_LEAST_CPUS = 4  # with fewer, or with a CPU as the device, the core is needed for the request itself


class Vigil:
    def __init__(self, settings: Settings, device: Device) -> None:
        self._is_affordable = settings.cpus >= _LEAST_CPUS and device.kind != "cpu"
        self._loop = asyncio.get_running_loop()
        self._until = 0.0
        self._is_awake = False

    def keep(self) -> None:
        """Call for each lone request. One that comes long after the last costs no polling."""
        now = time.monotonic()
        if now < self._until and self._is_affordable and not self._is_awake:
            self._stay_awake()
        self._until = now + _AWAKE_SECONDS

    def _stay_awake(self) -> None:
        self._is_awake = time.monotonic() < self._until
        if self._is_awake:
            self._loop.call_soon(self._stay_awake)
