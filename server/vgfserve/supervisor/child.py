"""One process that the supervisor has started: a front end or an engine."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Callable, Container, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, NamedTuple

from vgfserve.errors import UnavailableError
from vgfserve.protocol.link import Link, LinkClosedError
from vgfserve.signals import describe_exit

BEAT_SECONDS = 1.0
_SILENT_BEATS = 15
# The first start may have a cold disk, and a driver that must wake the card.
_FIRST_START_SECONDS, _RESTART_SECONDS = 120, 30
_EXIT_SECONDS = 5.0


class Ending(NamedTuple):
    description: str  # such as "was killed"
    has_crashed: bool  # and was not ended from outside


def command(package: str) -> list[str]:
    """A new interpreter: neither gRPC nor a Vulkan driver survives a fork."""
    return [sys.executable, "-P", "-m", f"vgfserve.{package}"]


class Child:
    """Make it on the event loop, in the main thread: the kernel kills it when that thread ends."""

    def __init__(self, package: str, handler: object, logs: tuple[str, str], memories: Sequence[int]) -> None:
        ours, theirs = socket.socketpair()
        # It inherits the mask. A terminal or systemd signals the whole tree, but only the supervisor drains.
        before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
        try:
            with ours, theirs:
                self._process = subprocess.Popen(
                    [*command(package), str(theirs.fileno())],
                    stdin=subprocess.DEVNULL,
                    pass_fds=[theirs.fileno()],
                )
                self.link = Link(ours.detach(), handler)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)
        self.pid = self._process.pid
        self._is_silent = False
        self.link.hand_over("prepare", logs, descriptors=memories)

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    @asynccontextmanager
    async def starting(self, *, is_first: bool) -> AsyncIterator[None]:
        """Around all that is asked before `watch`. Raises UnavailableError if it ends or hangs."""
        try:
            async with asyncio.timeout(_FIRST_START_SECONDS if is_first else _RESTART_SECONDS):
                yield
        except (TimeoutError, LinkClosedError) as error:
            self._is_silent = isinstance(error, TimeoutError)
            raise UnavailableError(f"a new process {(await self.end()).description}") from None

    def report(self, take: Callable[..., object]) -> "asyncio.Future[Any]":
        """Passes its report to `take`, however late it comes: it holds counts that are given only once."""

        def finish(answer: "asyncio.Future[Any]") -> None:
            if not (answer.cancelled() or answer.exception()):
                take(*answer.result())

        answer = self.link.ask("report")
        answer.add_done_callback(finish)
        return answer

    async def watch(self, take: Callable[..., object]) -> None:
        """Takes a report at every beat. Returns once the process has ended, or stays silent."""
        while self.link.is_open:
            answer = self.report(take)
            # By beats and not by the clock, which runs on while the whole tree is suspended.
            for _ in range(_SILENT_BEATS):
                if (await asyncio.wait([answer], timeout=BEAT_SECONDS))[0]:
                    break
            else:
                self._is_silent = True
                return
            await asyncio.wait([self.link.closed], timeout=BEAT_SECONDS)

    async def end(self) -> Ending:
        """Kills it, if need be. It then touches no shared memory, even if a driver delays its exit."""
        self._process.kill()
        self.link.close()
        with suppress(TimeoutError):
            async with asyncio.timeout(_EXIT_SECONDS):
                while self.is_running:
                    await asyncio.sleep(0.005)
        status = self._process.returncode
        if status in (None, -signal.SIGKILL):
            return Ending("stopped answering" if self._is_silent else "was killed", has_crashed=False)
        return Ending(f"crashed ({describe_exit(status)})", has_crashed=True)


async def gather_reports(reports: Iterable["asyncio.Future[Any]"]) -> None:
    """A process that hangs holds up no scrape."""
    if pending := list(reports):
        await asyncio.wait(pending, timeout=BEAT_SECONDS)


def reap_orphans(children: Container[int]) -> None:
    """A container's first process inherits the compile workers of an engine that has ended."""
    with suppress(ChildProcessError):
        while (
            found := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        ) and found.si_pid not in children:
            os.waitpid(found.si_pid, 0)
