"""What can go wrong with a device."""


class DeviceError(Exception):
    """Vulkan or the device failed. The base of the errors below."""


class DeviceUnavailableError(DeviceError):
    """There is no Vulkan loader, or no device of the kind asked for."""


class DeviceLostError(DeviceError):
    """The device has stopped working. Nothing made from its context can run again."""


class DeviceTimeoutError(DeviceError):
    """Submitted work did not finish in time. It may still finish."""


class OutOfDeviceMemoryError(DeviceError):
    """An allocation failed. Whatever was half built has been freed."""
