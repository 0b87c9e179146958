"""Which exceptions a command reports in one line, and how."""


class CommandError(Exception):
    """The command cannot do what was asked; the message says why."""


def user_message(error: Exception) -> str | None:
    """None for an exception that is a bug, whose traceback is worth having."""
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}" if error.filename else str(error)
    if isinstance(error, UnicodeEncodeError):
        return f"cannot write {error.object[:80]!a} as {error.encoding}"
    if isinstance(error, MemoryError):
        return "out of memory"
    # By package, so that reporting an error imports nothing.
    package = type(error).__module__.partition(".")[0]
    if package == "vgfclient":
        return f"{error} ({vars(error)['code'].name})"
    return str(error) if package == "vgfserve" else None
