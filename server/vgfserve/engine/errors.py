"""The one place where the runtime's errors get their codes."""

from collections.abc import Iterator
from contextlib import contextmanager

from vgfserve import errors, runtime

_TRANSLATIONS: tuple[tuple[type[Exception], type[errors.ServiceError]], ...] = (
    (runtime.InvalidWorkloadError, errors.InvalidRequestError),
    (runtime.InvalidInputError, errors.InvalidRequestError),
    (runtime.MissingModuleError, errors.PreconditionError),
    (runtime.UnsupportedError, errors.PreconditionError),
    (runtime.LimitExceededError, errors.LimitError),
    (runtime.OutOfDeviceMemoryError, errors.LimitError),
    (runtime.DeviceError, errors.DeviceFaultError),
)


def translate(error: BaseException) -> errors.ServiceError:
    """A new error, with no traceback to keep the engine's objects alive."""
    for kind, translation in _TRANSLATIONS:
        if isinstance(error, kind):
            return translation(str(error))
    known = errors.as_service_error(error)
    return type(known)(str(known))


@contextmanager
def translating() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise translate(error) from None
