"""Gives Vulkan the clock speed that CUDA gets, without changing a setting of the card."""

import ctypes
from uuid import UUID


def hold_clocks(device_uuid: str) -> bool:
    """Holds an idle CUDA context on that device until this process ends. False if it cannot.

    Under light Vulkan load, NVIDIA's driver slows the card within seconds, unless some process has one.
    """
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    count, device, found = ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(16)
    if cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)):
        return False
    for index in range(count.value):  # CUDA numbers the devices in its own way
        if cuda.cuDeviceGet(ctypes.byref(device), index) or cuda.cuDeviceGetUuid(found, device):
            continue
        if found.raw == UUID(device_uuid).bytes:
            return not cuda.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), device)
    return False
