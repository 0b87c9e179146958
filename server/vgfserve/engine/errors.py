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
    """A new error. Neither it nor the old one then has a traceback.

    A traceback leads to requests' bytes and models' mappings, and often back to its own error. They would
    then stay until the garbage collector came by.
    """
    translation = next((new for old, new in _TRANSLATIONS if isinstance(error, old)), None)
    known = translation(str(error)) if translation else errors.as_service_error(error)
    error.__traceback__ = error.__context__ = error.__cause__ = None
    return type(known)(str(known))


@contextmanager
def translating() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise translate(error) from None
