"""Gives Vulkan the clock speed that CUDA gets, without changing a setting of the card."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def held_clocks() -> Iterator[bool]:
    """Holds an idle context on the first CUDA device, and yields whether there is one.

    Under light Vulkan load, NVIDIA's driver slows the card within seconds, unless some process has one.
    """
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        yield False
        return
    device, context = ctypes.c_int(), ctypes.c_void_p()
    is_held = not (
        cuda.cuInit(0)
        or cuda.cuDeviceGet(ctypes.byref(device), 0)
        or cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), device)
    )
    try:
        yield is_held
    finally:
        if is_held:
            cuda.cuDevicePrimaryCtxRelease_v2(device)
