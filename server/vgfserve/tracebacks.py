"""Letting go of what an error's frames hold."""


def detached(error: Exception) -> Exception:
    """For an error that a `contextmanager` catches and does not raise again.

    Since Python 3.12, its traceback leads back to it through `__exit__`'s frame. That cycle would keep a
    refused model's file mapped until the garbage collector came by.
    """
    return error.with_traceback(None)
