"""How processes end."""

import os
import signal


def die_on(number: signal.Signals) -> None:
    """The default action, which the kernel withholds from a container's first process."""
    signal.signal(number, (lambda *_: os._exit(128 + number)) if os.getpid() == 1 else signal.SIG_DFL)


def describe_exit(status: int) -> str:
    """For a child's return code."""
    return f"{signal.strsignal(-status)}" if status < 0 else f"exit status {status}"
